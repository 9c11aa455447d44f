"""Real mypy, dmypy and a language server, on one small project. They share a cache, so they run in one process."""

import os
import re
import sys

import pytest
from editing import Editor
from helpers import python, write

pytestmark = pytest.mark.xdist_group("mypy")

FILES = {
    "layers.py": """
        from torch import nn
        def make_head() -> nn.Linear:
            return nn.Linear(8, 2)
    """,
    "model.py": """
        from jaxtyping import Float
        from torch import Tensor, nn
        import layers
        def prepare(x: Float[Tensor, "batch 4"]) -> Tensor:
            return x
        class Net(nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.body = nn.Linear(4, 8)
                self.head = layers.make_head()
            def forward(self, x: Tensor) -> Tensor:
                hidden: Tensor = self.head(self.body(x))
                return hidden
    """,
    "main.py": """
        import torch
        from model import Net, prepare
        def main():
            x = prepare(torch.ones(3, 4))
            Net()(x)
    """,
}
# The file, the edit that breaks main.py, and the lines that get an error.
EDITS = [
    ("model.py", "batch 4", "batch 55", [("main.py", "4")]),
    ("model.py", "Linear(4,", "Linear(66,", [("main.py", "5")]),
    ("layers.py", "(8,", "(77,", [("main.py", "5"), ("model.py", "12")]),  # no input could work
]


@pytest.fixture
def project(tmp_path, mypy_cache):
    for name, source in FILES.items():
        write(tmp_path / name, source)
    write(
        tmp_path / "mypy.ini",
        f"[mypy]\nplugins = shapecontracts.mypy\ncache_dir = {mypy_cache}\n",
    )
    return tmp_path


def output_of(project, tool, *options):
    """A crash must not pass for a run that found no errors."""
    done = python("-m", tool, *options, cwd=project, check=False)
    assert done.returncode in (0, 1) and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout


def mypy(project, *options):
    return output_of(project, "mypy", *options)


def errors(output):
    return re.findall(r"^(\w+\.py):(\d+): error: .*\[([\w-]+)\]$", output, re.MULTILINE)


def edit(path, old, new):
    before = path.stat().st_mtime
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, (before + 2, before + 2))


def follows_each_edit(project, run):
    assert errors(run()) == []
    for name, old, new, places in EDITS:
        edit(project / name, old, new)
        assert sorted(errors(run())) == [(*place, "shape") for place in places]
        edit(project / name, new, old)
        assert errors(run()) == []


def test_batch_mypy_follows_edits_elsewhere(project):
    follows_each_edit(project, lambda: mypy(project, "main.py"))
    script = "import sys; from mypy import api; print(api.run(['main.py'])[2], 'torch' in sys.modules)"
    assert python("-c", script, cwd=project).stdout == "0 False\n"


@pytest.fixture
def dmypy(project):
    yield lambda: output_of(project, "mypy.dmypy", "run", "--timeout", "120", "--", "main.py")
    python("-m", "mypy.dmypy", "stop", cwd=project, check=False)


def test_dmypy_follows_edits_elsewhere(project, dmypy):
    follows_each_edit(project, dmypy)
    edit(project / "main.py", "(3, 4)", "(3, 5)")
    dmypy()
    edit(project / "layers.py", "(8, 2)", "(8, 3)")
    assert errors(dmypy()) == [("main.py", "4", "shape")]


def test_dmypy_follows_edits_while_it_retries_an_import_of_the_standard_library(project, dmypy):
    """torch 2.6's own imports lead it there. A skipped import does so too, with no need to read torch."""
    settings = """
        [mypy]
        plugins = shapecontracts.mypy
        no_site_packages = True
        ignore_missing_imports = True
        [mypy-colorsys]
        follow_imports = skip
        follow_imports_for_stubs = True
    """
    write(project / "mypy.ini", settings)
    edit(project / "layers.py", "from torch", "import colorsys\nfrom torch")
    follows_each_edit(project, dmypy)


def test_unsaved_text_ignores_and_the_layout_of_a_finding(project):
    unsaved = """
        import torch, shapecontracts as sc
        fc, head = torch.nn.Linear(3, 1), torch.nn.Linear(3, 2)
        head(torch.ones(2, 4))
        fc(torch.ones(2, 5))  # type: ignore[shape]
        (fc(torch.ones(2, 3)) - torch.ones(2)).mean()
        (fc(torch.ones(2, 3)) - torch.ones(2)).mean()  # type: ignore[shape-suspect]
        sc.reveal_shape(fc.weight)
        # mypy: warn-unused-ignores
    """
    write(project / "unsaved.txt", unsaved)
    output = mypy(project, "--shadow-file", "main.py", "unsaved.txt", "main.py")
    assert errors(output) == [("main.py", "3", "shape"), ("main.py", "5", "shape-suspect")]
    assert output.splitlines()[:6] == [
        "main.py:3: error: Linear expects 3 features but receives 4 (linear-size)  [shape]",
        "main.py:3: note:     input  2 4",
        "main.py:2: note: Linear is built here",
        "main.py:3: note: fix: torch.nn.Linear(4, 2)",
        "main.py:3: note:   - fc, head = torch.nn.Linear(3, 1), torch.nn.Linear(3, 2)",
        "main.py:3: note:   + fc, head = torch.nn.Linear(3, 1), torch.nn.Linear(4, 2)",
    ]
    assert 'main.py:7: note: Revealed shape is "1 3"' in output


def test_only_calls_of_the_users_modules_get_other_types(project, mypy_cache):
    program = """
        import torch
        from model import Net, prepare
        x = torch.ones(3, 4)
        reveal_type(prepare)
        reveal_type(torch.nn.Identity()((x, x)))
        name: str = 3
        reveal_type(Net()(x))
        Net()("text")
    """
    write(project / "typed.py", program)
    ours = mypy(project, "typed.py").splitlines()
    edit(project / "mypy.ini", "plugins = shapecontracts.mypy", "")
    assert ours[:3] == mypy(project, "--cache-dir", f"{mypy_cache}-plain", "typed.py").splitlines()[:3]
    assert ours[3] == 'typed.py:7: note: Revealed type is "torch._tensor.Tensor"'
    assert errors(ours[4]) == [("typed.py", "8", "arg-type")]


def test_without_torch_there_is_one_note(project):
    script = "import sys; sys.modules['torch'] = None; from mypy import api; print(api.run(['main.py'])[0])"
    assert python("-c", script, cwd=project).stdout.count("torch is not installed") == 1


def test_a_language_server_shows_the_diagnostic(project):
    edit(project / "main.py", "(3, 4)", "(3, 5)")
    write(project / "pyproject.toml", '[tool.pylsp-mypy]\nfollow-imports = "normal"')  # so that it can use our cache
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    with Editor(project, [sys.executable, "-m", "pylsp"], {}, env=os.environ | {"PATH": path}) as editor:
        uri = editor.open(project / "main.py")
        editor.wait_for(lambda: uri in editor.diagnostics)
        diagnostics = editor.diagnostics[uri]
    (error,) = [item for item in diagnostics if item.get("code") == "shape"]
    assert (error["range"]["start"], error["severity"]) == ({"line": 3, "character": 8}, 1)
    assert "axis 1 of x is 5, but must be 4" in error["message"]
