"""Packages import in one direction only."""

import ast
import sys

import pytest
from helpers import ROOT

PACKAGE = ROOT / "src/shapecontracts"
LAYERS = [
    "findings",
    "dims",
    "edits",
    "rules",
    "contracts",
    "diagnose",
    "nn",
    "dryrun",
    "static",
    "mending",
    "annotating",
]
FRONT_ENDS = ["mypy", "cli", "notebook", "server", "pytest_plugin"]
DEPENDENCIES = {"torch", "jaxtyping", "beartype"}
EXTRAS = {"mypy": {"mypy"}, "pytest_plugin": {"pytest", "pluggy"}, "server": {"pygls", "lsprotocol"}}
FILES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py") if not path.match("shapecontracts/__*__.py"))


def imports_of(file):
    """Each import's top-level package; ours are marked with a leading dot."""
    for node in ast.walk(ast.parse((PACKAGE / file).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level in (0, len(file.parts)):
            modules = [node.module] if node.module else [alias.name for alias in node.names]
            yield from ("." * bool(node.level) + module.partition(".")[0] for module in modules)


@pytest.mark.parametrize("file", FILES, ids=str)
def test_a_file_imports_only_from_the_packages_above_it(file):
    package, imported = file.with_suffix("").parts[0], set(imports_of(file))
    above = LAYERS if package in FRONT_ENDS else LAYERS[: LAYERS.index(package)]
    above = [*above, "server"] if file.as_posix() == "cli/server.py" else above  # the command that starts it
    assert {name[1:] for name in imported if name.startswith(".")} <= {*above, "__version__"}
    assert "shapecontracts" not in imported
    assert "torch" not in imported or package not in ("findings", "dims", "edits")
    assert "mypy" not in imported or package == "mypy"


def test_only_declared_libraries_are_imported():
    """torch itself runs without numpy, for one."""
    for file in FILES:
        declared = DEPENDENCIES | EXTRAS.get(file.with_suffix("").parts[0], set())
        libraries = {name for name in imports_of(file) if not name.startswith(".")} - sys.stdlib_module_names
        assert libraries <= declared, file


def test_one_file_parses_code():
    """It alone keeps the garbage collector out of a parse."""
    ways = ("ast.parse(", "PyCF_ONLY_AST")
    parsing = [file for file in FILES if any(way in (PACKAGE / file).read_text(encoding="utf-8") for way in ways)]
    assert [file.as_posix() for file in parsing] == ["findings/parsing.py"]
