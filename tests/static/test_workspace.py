import importlib.metadata
import os

import pytest
from helpers import ROOT, python, write

from shapecontracts.mending import mend
from shapecontracts.static import checker
from shapecontracts.static.project import Interrupted
from shapecontracts.static.workspace import Workspace

MAIN = "import torch\nfrom sizes import WIDTH\nx = torch.ones(2, WIDTH)\ntorch.nn.Linear(4, 1)(x)\n"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "main.py", MAIN)
    write(tmp_path / "sizes.py", "WIDTH = 3")
    return tmp_path


@pytest.fixture
def cached(project, monkeypatch):
    """Checks main.py as a new process would. Gives its findings, and whether they came from the cache."""
    analysed, check_source = [], checker.check_source
    monkeypatch.setattr(checker, "check_source", lambda *args: analysed.append(check_source(*args)))

    def run(**options):
        analysed.clear()
        report = Workspace(cache_folder=project / ".cache", **options).check("main.py")
        return report, not analysed

    assert not run()[1]
    return run


def test_unsaved_text_stands_in_for_a_file(project):
    workspace = Workspace()
    assert len(workspace.check("main.py").findings) == 1
    workspace.set_text("sizes.py", b"WIDTH = 4")
    assert workspace.check("main.py").findings == []
    workspace.set_text("sizes.py", None)
    assert len(workspace.check("main.py").findings) == 1
    assert (project / "sizes.py").read_text() == "WIDTH = 3"


def test_the_shape_at_each_span(check):
    program = """
        class Net(nn.Module):
            def __init__(self, width):
                super().__init__()
                self.fc = nn.Linear(8, 2 * width)
            def forward(self, x):
                größe = self.fc(x).argmax(1)
    """
    shapes = check(program, with_shapes=True).shapes
    first = {span: spot.shapes[0] for span, spot in shapes.items() if span.line == max(shapes).line}
    assert {(span.column, span.end_column): (shape.words, shape.dtype) for span, shape in first.items()} == {
        (24, 25): (("batch", "8"), None),
        (8, 13): (("batch",), "int64"),
        (16, 26): (("batch", "2*width"), "float32"),
        (16, 36): (("batch",), "int64"),
    }


def test_a_finding_has_the_columns_of_its_expression(project):
    (finding,) = Workspace().check("main.py").findings
    assert (finding.line, finding.column, finding.end_line, finding.end_column) == (4, 0, 4, 24)


def test_the_cache_gives_the_same_report(cached):
    assert cached() == (Workspace().check("main.py"), True)


@pytest.mark.parametrize("name", ["main.py", "sizes.py", "sizes/__init__.py"])
def test_a_file_that_changes_or_appears_is_noticed(name, cached, project):
    before = (project / "sizes.py").stat()
    write(project / name, "WIDTH = 4")
    os.utime(project / name, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cached()[0].findings == []


def test_a_setting_that_changes_is_noticed(cached, project):
    assert [cached(arguments=["--fast"])[1] for _ in range(2)] == [False, True]
    write(project / "shapes/vendor.pyi", "")
    write(project / "pyproject.toml", '[tool.shapecontracts]\nstubs = ["shapes"]')
    assert not cached(arguments=["--fast"])[1]


def test_a_new_version_of_a_library_is_noticed(cached, monkeypatch):
    version = importlib.metadata.version
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "99" if name == "timm" else version(name))
    assert not cached()[1]


@pytest.mark.parametrize("content", ["", "[]", '{"key": 1'])
def test_a_damaged_cache_only_costs_time(content, cached, project):
    (entry,) = (project / ".cache").iterdir()
    entry.write_text(content)
    assert len(cached()[0].findings) == 1


def test_an_unchanged_project_needs_no_torch_or_other_slow_import(project):
    script = (
        "import sys; from shapecontracts.cli import main; print(main(['check', '.']), 'torch' in sys.modules);"
        "print(*{'numpy', 'jaxtyping', 'beartype'} & set(sys.modules), file=sys.stderr)"
    )
    first, second = (python("-c", script, cwd=project) for _ in range(2))
    assert (first.stdout[-7:], second.stdout) == ("1 True\n", first.stdout.replace("1 True", "1 False"))
    assert {"numpy", "jaxtyping", "beartype"} & set(first.stderr.split())
    assert second.stderr.split() == []


def test_a_frameworks_own_set_up_is_given_up_and_few_files_are_read(project):
    for index in range(50):
        write(project / f"framework/zoo/model{index}.py", "from torch import nn\nclass Base(nn.Module): ...\nlen = 1")
    write(project / "framework/zoo/__init__.py", "\n".join(f"from .model{index} import *" for index in range(50)))
    base = """
        from torch import nn
        from .zoo import *
        def search(depth):
            return len([depth]) and depth and search(depth - 1) + search(depth - 1)
        class Model(nn.Module):
            def finish(self):
                self.found = search(20)
    """
    write(project / "framework/__init__.py", base)
    model = """
        from framework import Model, nn
        class Net(Model):
            def __init__(self):
                super().__init__()
                self.one, self.two = nn.Linear(3, 4), nn.Linear(5, 1)
                self.finish()
            def forward(self, x):
                return self.two(self.one(x))
    """
    write(project / "main.py", model)
    workspace = Workspace()
    assert [finding.rule for finding in workspace.check("main.py").findings] == ["linear-size"]
    assert not [path for path in workspace.files_read("main.py") if "zoo/model" in path]


def test_a_check_may_be_interrupted_at_any_step(tmp_path):
    """Also in the trial of a fix, and in the runs for the shapes."""
    path, steps, last = str(write(tmp_path / "train.py", (ROOT / "examples/mistake.py").read_text())), 0, None

    def check_in():
        nonlocal steps
        steps += 1
        if steps == last:
            raise Interrupted

    def outcome():
        report = workspace.check(path, with_shapes=True)
        return list(map(str, report.findings)), report.shapes

    workspace = Workspace(str(tmp_path), mend=mend, check_in=check_in)
    whole = outcome()
    assert "+ self.head = nn.Linear(2 * filters, classes)" in whole[0][0]
    workspace.forget(path)
    steps = 0
    outcome()  # the first check has taken more steps, to build each layer once
    for last in range(1, steps, steps // 12):  # noqa: B007 (check_in reads it)
        workspace.forget(path)
        steps = 0
        with pytest.raises(Interrupted):
            outcome()
        assert outcome() == whole


def test_a_fault_among_the_callers_is_a_note(tmp_path, monkeypatch):
    model = write(tmp_path / "model.py", "import torch\nx = torch.ones(2)\ndef double(x): return 2 * x")
    write(tmp_path / "train.py", "import model\nmodel.double(model.x)")
    monkeypatch.delenv("SHAPECONTRACTS_RAISE_FAULTS")
    monkeypatch.setattr(checker, "survey_calls", lambda *args: 1 / 0)
    report = Workspace(str(tmp_path)).with_callers(str(model))
    assert [finding.rule for finding in report.findings] == ["internal"]
    assert {spot.shape.text for spot in report.shapes.values() if spot.is_assigned} == {"2"}
