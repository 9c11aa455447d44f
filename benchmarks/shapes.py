"""Counts the tensors of `forward` methods that `check --shapes` gives in full, and runs the programs to compare.

Usage: shapes.py [-v] [FOLDER ...]. Each folder has NAME/fixed.py, whose hints are taken out, or NAME/train.py with
the rest of its project. By default, those of tests/data.
"""

import contextlib
import multiprocessing
import os
import shutil
import sys
import tempfile
from pathlib import Path

import torch._dynamo  # noqa: F401 (once, for all the forked runs)
from hints import DATA, without_hints
from timing import print_table

sys.path.append(str(DATA.parent))
from hinted_run import run


def tally(program):
    with tempfile.TemporaryDirectory() as copy, contextlib.chdir(copy), open(os.devnull, "w") as nowhere:
        if (program / "fixed.py").exists():
            Path("train.py").write_text(without_hints((program / "fixed.py").read_text()))
        else:
            shutil.copytree(program, copy, dirs_exist_ok=True)
        with contextlib.redirect_stdout(nowhere), contextlib.redirect_stderr(nowhere):
            return run("train.py", [])


def main(folders, verbose):
    rows = []
    for folder in folders:
        programs = sorted(path.absolute() for path in folder.iterdir() if path.is_dir())
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            tallies = pool.map(tally, programs, chunksize=1)
        for program, own in zip(programs, tallies, strict=True):
            for where, text in {**(own["not_full"] if verbose else {}), **own["contradicted"]}.items():
                print(f"{'CONTRADICTED ' if where in own['contradicted'] else ''}{program.name}/{where}: {text}")
        assignments = sum(own["assignments"] for own in tallies)
        full = assignments - sum(len(own["not_full"]) for own in tallies)
        contradicted = sum(len(own["contradicted"]) for own in tallies)
        rows.append([folder.name, len(programs), f"{full} of {assignments} ({full / assignments:.0%})", contradicted])
    print_table(["Set", "Programs", "Full shapes in `forward`", "Hints contradicted"], rows)


if __name__ == "__main__":
    named = [Path(argument) for argument in sys.argv[1:] if argument != "-v"]
    main(named or [DATA / "bugs", DATA / "scripts"], "-v" in sys.argv)
