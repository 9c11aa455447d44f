import py_compile
import zipapp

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


MAIN = """
import dataclasses, multiprocessing, sys

@dataclasses.dataclass
class Batch:
    size: int

def work(queue):
    queue.put(Batch(1))

if __name__ == "__main__":
    __builtins__.print(sorted(name for name in globals() if name != "__shapecontracts__"), sys.argv, sys.path[0])
    context = multiprocessing.get_context("spawn")
    child = context.Process(target=work, args=(queue := context.Queue(),))
    child.start()
    print(queue.get(timeout=60))
    child.join()
    raise SystemExit("")
"""


@pytest.mark.parametrize("start", [["app/work.py"], ["-m", "app.work"]])
def test_the_main_module_its_children_and_its_exit_are_as_under_python(start, tmp_path):
    write(tmp_path / "app/work.py", MAIN)
    ours, theirs = run(tmp_path, *start), python(*start, cwd=tmp_path, check=False)
    assert theirs.stdout.endswith("Batch(size=1)\n")
    assert (ours.returncode, ours.stdout, ours.stderr) == (theirs.returncode, theirs.stdout, theirs.stderr)


@pytest.mark.parametrize("start", ["app", "app.pyz", "app.pyc"])
def test_a_folder_an_archive_and_bytecode_run_as_under_python(start, tmp_path):
    main = write(
        tmp_path / "app/__main__.py", "import sys\n__builtins__.print(sorted(globals()), sys.argv, sys.path[:2])"
    )
    zipapp.create_archive(main.parent)
    py_compile.compile(main, tmp_path / "app.pyc")
    assert run(tmp_path, start).stdout == python(start, cwd=tmp_path).stdout


def test_full_watches_what_a_settled_run_passes_over(tmp_path):
    source = """
        import torch
        class Net(torch.nn.Module):
            def forward(self, x, step):
                return (x[:, :1] * 2 - torch.ones(3)).mean() if step == 25 else x
        model = Net()
        for step in range(30):
            model(torch.ones(3, 2), step)
    """
    write(tmp_path / "once.py", source)
    assert run(tmp_path, "once.py").returncode == 0
    assert run(tmp_path, "--full", "once.py").stderr.startswith("once.py:4: warning: ")


def test_a_wrong_hint_on_an_assignment_stops_no_program_that_makes_warnings_errors(tmp_path):
    source = """
        import torch, warnings
        from jaxtyping import Float
        warnings.simplefilter("error")
        x: Float[torch.Tensor, "2 3"] = torch.ones(3, 2)
        print("done")
    """
    write(tmp_path / "strict.py", source)
    done = run(tmp_path, "strict.py")
    assert (done.returncode, done.stdout) == (1, "done\n")
    assert done.stderr.startswith("strict.py:4: warning: ")
