"""What `check` costs, in CPU time and peak memory, beside a bare import of torch.

Usage: checking.py [FOLDER], where the folder is transformers' package. By default, the installed one is copied.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import print_machine, print_table

DATA = Path(__file__).parent.parent / "tests/data"
CHECK = [sys.executable, "-m", "shapecontracts", "check"]
ROUNDS = 5
# A child's peak memory starts from its parent's, so a small process starts each command.
MEASURE = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(status)
"""


def cost(root, command):
    """Seconds and megabytes."""
    environment = os.environ | {"SHAPECONTRACTS_CACHE_DIR": str(root / "cache")}
    output = subprocess.check_output([sys.executable, "-c", MEASURE, *command], cwd=root, env=environment, text=True)
    return tuple(map(float, output.split()))


def main(root):
    source = sys.argv[1] if sys.argv[1:] else Path(importlib.util.find_spec("transformers").origin).parent
    shutil.copytree(source, root / "library/transformers", ignore=shutil.ignore_patterns("__pycache__"))
    (root / "project").mkdir()
    programs = sorted(DATA.glob("*/*/fixed.py"))
    for program in programs:
        shutil.copy(program, root / f"project/{program.parent.name}.py")
    bert = "library/transformers/models/bert/modeling_bert.py"
    commands = {
        '`python -c "import torch"`': [sys.executable, "-c", "import torch"],
        "One small training script": [*CHECK, "--no-cache", "project/fault_cnn.py"],
        f"{len(programs)} programs": [*CHECK, "--no-cache", "project"],
        "The same again, unchanged": [*CHECK, "project"],
        "`modeling_bert.py` in a copy of transformers": [*CHECK, "--no-cache", bert],
    }
    cost(root, [*CHECK, "project"])
    rounds = [{name: cost(root, command) for name, command in commands.items()} for _ in range(ROUNDS)]
    best = {name: min(costs[name] for costs in rounds) for name in commands}
    base = next(iter(best.values()))[0]
    rows = [(name, f"{seconds:.2f}", f"{seconds / base:.2f}x", f"{peak:.0f}") for name, (seconds, peak) in best.items()]
    print_table(["", "CPU seconds", "Against the import", "Peak MB"], rows)


if __name__ == "__main__":
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
