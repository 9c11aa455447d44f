"""Nothing goes unchecked in silence, and no file stops the others."""

import json

import pytest
from helpers import python, write

from shapecontracts.cli import main
from shapecontracts.findings.faults import RAISE_FAULTS
from shapecontracts.static import checker
from shapecontracts.static.syntax import statements

BUG = "import torch\ntorch.zeros(2, 3) @ torch.zeros(4, 5)\n"


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """The exit status and the output of `check .` on these files."""
    monkeypatch.chdir(tmp_path)

    def run(files, *options):
        for name, text in files.items():
            write(tmp_path / name, text)
        status = main(["check", *options, "."])
        return status, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    "text",
    ["# coding: hex\n", "x = " + "-" * 7000 + "1\n", "x = 1\0\n", 'print "x"\n', "x = " + "(" * 300 + ")" * 300],
    ids=["coding", "deep", "null", "python2", "brackets"],
)
def test_an_unreadable_file_does_not_stop_the_next(text, check):
    findings = json.loads(check({"a.py": text, "b.py": BUG}, "--format", "json")[1])["findings"]
    assert [(finding["path"], finding["rule"]) for finding in findings] == [
        ("a.py", "unreadable"),
        ("b.py", "matmul-size"),
    ]


def test_very_long_chains(check):
    branches = "def f(k):\n    if k == 0: return 0\n" + "    elif k == 1: return 1\n" * 900
    assert "a.py:2: error" in check({"a.py": BUG + branches + "total = 1" + " + 1" * 900})[1]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"pyproject.toml": "[[tool]]\na = 1"}, "`tool` must be a table"),
        ({"pyproject.toml": "[tool"}, "pyproject.toml cannot be read"),
        ({"pyproject.toml": '[tool.shapecontracts]\nstubs = ["s"]', "s/v.pyi": "def f(x -> :"}, "v.pyi cannot be read"),
    ],
)
def test_bad_settings_are_named(files, cause, check):
    status, output = check({**files, "a.py": BUG})
    assert (status, cause in output) == (2, True), output


@pytest.mark.parametrize("mark", ["conda-meta/history", "pyvenv.cfg"])
def test_an_environment_is_skipped(mark, check):
    assert check({f"env/{mark}": "", "env/lib/old.py": BUG, "a.py": ""})[0] == 0


def test_a_file_that_reaches_torch_through_another(check):
    files = {"p/__init__.py": "", "p/a.py": "import torch\nx = torch.ones(2, 3)", "c.py": "from p import a\na.x @ a.x"}
    assert "c.py:2: error" in check(files)[1]


def test_a_spent_budget_is_told_without_asking(check):
    output = check({"a.py": "import torch\ndef f(n):\n    return n and f(n - 1) + f(n - 1)\ntorch.ones(f(20))"})[1]
    assert "a.py is followed not at all: it takes more than 200,000 steps" in output


def test_a_files_spent_budget_is_told_once(check, monkeypatch):
    monkeypatch.setattr(checker, "STEPS_FOR_HELPERS", 10)
    functions = "".join(f"def make{index}():\n    return torch.ones(2) + 1\n" for index in range(5))
    assert check({"a.py": f"import torch\n{functions}"}, "--no-cache")[1].count("its file has taken 10 steps") == 1


def test_a_fault_of_ours_is_a_note_and_the_rest_is_checked(check, monkeypatch):
    monkeypatch.setitem(statements._STATEMENTS, statements.ast.Pass, lambda run, node: 1 / 0)
    files = {"a.py": BUG + "def f():\n    pass\n"}
    with pytest.raises(ZeroDivisionError):
        check(files)
    monkeypatch.delenv(RAISE_FAULTS)
    output = check(files)[1]
    assert "a.py:2: error" in output
    assert "a.py:3: note: `f` is not checked, through a fault of shapecontracts  [internal]" in output


def test_nothing_is_allocated_computed_or_imported(tmp_path):
    program = """
        import einops, torch
        torch.tensor(0.0).repeat(20000, 20000)
        torch.div(torch.tensor(-2**63), torch.tensor(-1), rounding_mode="trunc")
        einops.rearrange(torch.ones(2), "a -> a")
    """
    write(tmp_path / "a.py", program)
    write(tmp_path / "einops/__init__.py", "print('the code has run')")
    script = """if True:
        import resource, torch
        from shapecontracts.cli import main
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(main(["check", "a.py"]), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 2 * before)
    """
    output = python("-c", script, cwd=tmp_path).stdout
    assert ("has run" in output, output.splitlines()[-1]) == (False, "0 True")
