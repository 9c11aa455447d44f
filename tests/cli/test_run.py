import pytest
from helpers import python, write

SHOW = """
import pickle, sys
import helper
class Local: ...
pickle.dumps(Local())
print(__name__, __file__, sys.argv, sys.path[0], helper.double("hints with no shape are left alone"))
sys.exit(3)
"""
HELPER = """
from jaxtyping import Float
from torch import Tensor
def double(k: int, x: Float[Tensor, "2"] = None):
    return len(k)
"""


def run(folder, *words):
    return python("-m", "shapecontracts", "run", *words, cwd=folder, check=False)


@pytest.mark.parametrize("start", [["sub/show.py"], ["-m", "show"], ["broken.py"], ["absent.py"]])
def test_a_program_runs_as_under_python(start, tmp_path):
    for folder in (tmp_path, tmp_path / "sub"):
        write(folder / "show.py", SHOW)
        write(folder / "helper.py", HELPER)
    write(tmp_path / "broken.py", "def f(:\n")
    words = [*start, "-m", "--help", "--", "x"]
    ours = run(tmp_path, *words)
    assert not list(tmp_path.rglob("*.pyc"))
    theirs = python(*words, cwd=tmp_path, check=False)
    assert (ours.returncode, ours.stdout, ours.stderr) == (theirs.returncode, theirs.stdout, theirs.stderr)


def test_findings_go_to_standard_error(tmp_path):
    write(tmp_path / "helper.py", HELPER)
    write(tmp_path / "quiet.py", "import torch\n(torch.ones(3, 1) - torch.ones(3)).mean()\nprint('done')")
    write(tmp_path / "loud.py", "import torch, helper\nhelper.double('k', torch.ones(3))")
    quiet, loud = run(tmp_path, "quiet.py"), run(tmp_path, "loud.py")
    assert (quiet.returncode, quiet.stdout, loud.returncode, loud.stdout) == (1, "done\n", 1, "")
    assert quiet.stderr.startswith("quiet.py:2: warning: ")
    assert "\nloud.py:2: error: double: axis 0 of x is 3" in loud.stderr
    assert loud.stderr.splitlines()[1].endswith('loud.py", line 2, in <module>')
