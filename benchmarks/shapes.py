"""Counts the tensors of `forward` methods that `check --shapes` gives in full, and runs the programs to compare.

Usage: shapes.py [-v] [FOLDER ...]. Each folder has NAME/fixed.py, whose hints are taken out, or NAME/train.py with
the rest of its project. By default, those of tests/data.
"""

import sys
from pathlib import Path

from timing import print_table

TESTS = Path(__file__).parent.parent / "tests"
sys.path.append(str(TESTS))
from hinted_run import tallies  # noqa: E402


def main(folders, verbose):
    rows = []
    for folder in folders:
        programs = tallies(sorted(path for path in folder.iterdir() if path.is_dir()))
        for name, own in programs.items():
            for where, text in {**(own["not_full"] if verbose else {}), **own["contradicted"]}.items():
                print(f"{'CONTRADICTED ' if where in own['contradicted'] else ''}{name}/{where}: {text}")
        assignments = sum(own["assignments"] for own in programs.values())
        full = assignments - sum(len(own["not_full"]) for own in programs.values())
        contradicted = sum(len(own["contradicted"]) for own in programs.values())
        rows.append([folder.name, len(programs), f"{full} of {assignments} ({full / assignments:.0%})", contradicted])
    print_table(["Set", "Programs", "Full shapes in `forward`", "Hints contradicted"], rows)


if __name__ == "__main__":
    named = [Path(argument) for argument in sys.argv[1:] if argument != "-v"]
    main(named or [TESTS / "data" / name for name in ("bugs", "scripts", "projects")], "-v" in sys.argv)
