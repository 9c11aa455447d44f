"""Where a new import goes: in isort's order, and never so that torch is imported sooner than it was."""

import ast
import itertools
import sys
from collections.abc import Sequence

from ...dryrun.sharing import is_users_module
from ...edits.document import Document
from ...findings.finding import Edit
from ...findings.parsing import parse_module
from ...findings.source import Function, first_line

Import = ast.Import | ast.ImportFrom
_FUTURE, _STANDARD, _INSTALLED, _OWN = range(4)


def joining(document: Document, statement: ast.ImportFrom, name: str) -> Edit:
    """One more name, on a line of its own if the others are."""
    later = next((alias for alias in statement.names if _member_order(alias.name) > _member_order(name)), None)
    indent = document.indent(later or statement.names[-1])
    gap = " " if indent is None else f"\n{indent}"
    if later:
        return document.inserting(document.start(later), f"{name},{gap}")
    return document.inserting(document.end(statement.names[-1]), f",{gap}{name}")


def adding(document: Document, texts: Sequence[str], before_line: int) -> list[Edit]:
    statements = sorted((parse_module(text).body[0] for text in texts), key=_order)
    earlier = [node for node in document.tree.body if (node.end_lineno or 0) < before_line]
    sections = itertools.groupby(statements, lambda statement: _order(statement)[0])
    return [edit for _, section in sections for edit in _placed(document, list(section), earlier)]


def _placed(document: Document, new: list[ast.stmt], earlier: list[ast.stmt]) -> list[Edit]:
    """All are of one section."""
    section, text = _order(new[0])[0], "".join(f"{ast.unparse(statement)}\n" for statement in new)
    runs = itertools.groupby(earlier, lambda node: isinstance(node, Import) and _is_alone(document, node))
    blocks = [list(run) for is_block, run in runs if is_block]
    torchs = next(filter(_imports_torch, earlier), None) if section == _INSTALLED else None
    block = next((block for block in blocks if torchs is None or torchs in block), None)
    if block is None and torchs is not None:
        return [document.inserting((_line_after(document, torchs), 0), text)]
    if block is None:
        return [document.inserting((_first_free_line(document), 0), f"{text}\n")]
    if peers := [node for node in block if _order(node)[0] == section]:
        return [_among(document, peers, statement) for statement in new]
    if ahead := [node for node in block if _order(node)[0] < section]:
        return [document.inserting((_line_after(document, ahead[-1]), 0), f"\n{text}")]
    return [document.inserting((block[0].lineno, 0), f"{text}\n")]


def _among(document: Document, peers: list[ast.stmt], new: ast.stmt) -> Edit:
    ahead = [node for node in peers if _order(node) <= _order(new)]
    line = _line_after(document, ahead[-1]) if ahead else peers[0].lineno
    return document.inserting((line, 0), f"{ast.unparse(new)}\n")


def _line_after(document: Document, statement: ast.stmt) -> int:
    """And after what follows it behind a semicolon."""
    last = statement.end_lineno or 0
    for node in document.tree.body:
        last = max(last, node.end_lineno or 0) if node.lineno <= last else last
    return last + 1


def _first_free_line(document: Document) -> int:
    body = document.tree.body
    opening = body[:1] if ast.get_docstring(document.tree) is not None else []
    opening += [node for node in body if getattr(node, "module", None) == "__future__"]
    free_from = _line_after(document, opening[-1]) if opening else 0
    first = next(node for node in body if node.lineno >= free_from)
    return first_line(first) if isinstance(first, Function | ast.ClassDef) else first.lineno


def _is_alone(document: Document, statement: ast.stmt) -> bool:
    return document.indent(statement) == "" and _line_after(document, statement) == (statement.end_lineno or 0) + 1


def _imports_torch(statement: ast.stmt) -> bool:
    nodes = () if isinstance(statement, Function | ast.ClassDef) else ast.walk(statement)
    return any(_module_of(node).partition(".")[0] == "torch" for node in nodes if isinstance(node, Import))


def _module_of(statement: Import) -> str:
    return getattr(statement, "module", None) or statement.names[0].name


def _order(statement: ast.stmt) -> tuple[int, bool, str]:
    """The section; `import` before `from`; the name."""
    assert isinstance(statement, Import)
    package = _module_of(statement).partition(".")[0]
    if package == "__future__":
        section = _FUTURE
    elif getattr(statement, "level", 0) or (package != "shapecontracts" and is_users_module(sys.modules.get(package))):
        section = _OWN
    else:
        section = _STANDARD if package in sys.stdlib_module_names else _INSTALLED
    return section, isinstance(statement, ast.ImportFrom), _module_of(statement).lower()


def _member_order(name: str) -> tuple[int, str]:
    """Constants, classes, and then the rest."""
    if name.isupper() and len(name) > 1:
        return 0, name.lower()
    return 1 if name[0].isupper() else 2, name.lower()
