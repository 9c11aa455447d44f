"""What the plugin adds to mypy, and `check` beside a peer. That needs `pip install --no-deps torchtyc`.

Usage: static.py [with_mypy] [with_torchtyc]
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import best_seconds, print_machine, print_table

BUGS = Path(__file__).parent.parent / "tests/data/bugs"
BIN = Path(sys.executable).parent


def run(folder, command, *arguments):
    done = subprocess.run([BIN / command, *arguments], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode < 2, done.stdout + done.stderr
    return done.stdout


def project(folder, programs, plugin=False):
    folder.mkdir()
    for program in programs:
        (folder / f"{program.parent.name}_{program.stem}.py").write_text(program.read_text())
    (folder / "mypy.ini").write_text("[mypy]\n" + "plugins = shapecontracts.mypy\n" * plugin)
    return folder


def recheck(folder):
    """Edits a size in one model, and asks the daemon again."""
    model, widths = folder / "lenet_glyphs_fixed.py", itertools.count(121)
    source = model.read_text()

    def edit_and_check():
        model.write_text(source.replace("120", str(width := next(widths))))
        os.utime(model, (time.time() + 2 * width,) * 2)
        run(folder, "dmypy", "run", "--", ".")

    return edit_and_check


def with_mypy(root):
    folders = {name: project(root / name, BUGS.glob("*/fixed.py"), name == "plugin") for name in ("plain", "plugin")}
    warm = best_seconds({name: lambda folder=folder: run(folder, "mypy", ".") for name, folder in folders.items()}, 10)
    try:
        daemon = best_seconds({name: recheck(folder) for name, folder in folders.items()}, 10)
    finally:
        for folder in folders.values():
            run(folder, "dmypy", "stop")
    rows = [("mypy, warm and unchanged", warm), ("dmypy, one model edited", daemon)]
    rows = [(name, f"{t['plain']:.2f}", f"{t['plugin']:.2f}", f"{t['plugin'] / t['plain']:.2f}x") for name, t in rows]
    print_table(["34 models, in seconds", "Plain", "With the plugin", "Ratio"], rows)


def seconds(folder, *command):
    start = time.perf_counter()
    run(folder, *command)
    return f"{time.perf_counter() - start:.1f}"


def with_torchtyc(root):
    cases = project(root / "peer", BUGS.glob("*/*.py"))
    print(f"check on the 68 programs: {seconds(cases, 'shapecontracts', 'check', '--no-cache', '.')} s")
    print(f"torchtyc on the 68 programs: {seconds(cases, 'torchtyc', 'check', '--timeout', '3000', '.')} s")


if __name__ == "__main__":
    print_machine()
    with tempfile.TemporaryDirectory() as root:
        for part in (with_mypy, with_torchtyc):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part(Path(root))
