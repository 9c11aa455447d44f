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
