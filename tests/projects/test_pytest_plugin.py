import pytest
from helpers import python, write

FILES = {
    "pkg/__init__.py": """
        from jaxtyping import Float
        from torch import Tensor
        def total(x: Float[Tensor, "n"], unchecked: int = 0):
            return x.sum()
    """,
    "conftest.py": "import pkg",
    "test_it.py": """
        import pkg, torch
        def test_fine():
            pkg.total(torch.ones(2), "any")
        def test_hint():
            pkg.total(torch.ones(2, 2))
        def test_torch():
            torch.ones(3, 4) @ torch.ones(5, 4)
    """,
}


@pytest.mark.parametrize(
    ("ini", "options"), [("", ["--shapecontracts=pkg,other"]), ("shapecontracts = pkg", ["-n1", "--cov=pkg"])]
)
def test_hints_are_enforced_and_failures_explained(ini, options, tmp_path):
    for name, source in (FILES | {"pytest.ini": f"[pytest]\n{ini}"}).items():
        write(tmp_path / name, source)
    output = python("-m", "pytest", *options, cwd=tmp_path, check=False).stdout
    assert "2 failed, 1 passed" in output
    assert "test_it.py:5: error: total: x has 2 axes" in output
    assert "fix: torch.ones(5, 4).T" in output
    assert ("100%\n" in output) == bool(ini)


def test_without_the_option_nothing_heavy_is_imported(tmp_path):
    test = (
        "import sys\ndef test():\n    assert 'shapecontracts' in sys.modules and not "
        "{'torch', 'beartype'} & set(sys.modules)"
    )
    write(tmp_path / "test_it.py", test)
    assert "1 passed" in python("-m", "pytest", cwd=tmp_path).stdout


PASSING = r"""
import pytest, torch
import shapecontracts as sc

@pytest.fixture
def meta():
    with torch.device("meta"):
        yield

def test_a_fixtures_device(meta):
    assert torch.ones(1).is_meta

def test_the_end_of_a_message():
    with pytest.raises(RuntimeError, match=r"\(2x3 and 4x5\)$"):
        torch.zeros(2, 3) @ torch.zeros(4, 5)

def test_a_silent_bug_is_not_among_its_warnings(recwarn):
    (torch.ones(3, 1) - torch.ones(3)).mean()
    assert not recwarn

def test_its_own_block_is_as_ever():
    with pytest.raises(RuntimeError, match="broadcast-size"), sc.explain():
        torch.ones(2) + torch.ones(3)
    with pytest.warns(sc.ShapeWarning), sc.explain():
        (torch.ones(3, 1) - torch.ones(3)).mean()
"""


def test_passing_tests_still_pass_and_warnings_are_in_the_report(tmp_path):
    write(tmp_path / "test_it.py", PASSING)
    output = python("-m", "pytest", "--shapecontracts=pkg", "-W", "error::UserWarning", cwd=tmp_path).stdout
    assert "4 passed, 1 warning" in output
    assert "test_it.py:17: warning: " in output


def test_a_filter_that_names_our_warning_fails_the_test(tmp_path):
    write(tmp_path / "test_it.py", "import torch\ndef test():\n    (torch.ones(3, 1) - torch.ones(3)).mean()")
    options = ["--shapecontracts=pkg", "-W", "error::shapecontracts.ShapeWarning"]
    assert "1 failed" in python("-m", "pytest", *options, cwd=tmp_path, check=False).stdout
