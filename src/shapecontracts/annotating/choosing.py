"""Which of the functions that ran get hints, and where each is defined."""

import ast
from collections.abc import Sequence
from pathlib import Path

from ..contracts.scope import looks_like_a_shape
from ..edits.document import Document
from ..findings.source import Function, as_started, first_line
from .declared import annotations_of
from .observing.history import History
from .reading import named_definitions, word_of
from .rows import FunctionId
from .writing.signatures import decorator_names

# These read a function's annotations, or forbid them.
_HANDS_OFF = frozenset(
    "register custom_op triton_op script script_if_tracing script_method export ignore unused jit njit "
    "validate_call no_type_check".split()
)


class Sources:
    """The files as they were when the program loaded them."""

    def __init__(self) -> None:
        self.documents: dict[str, Document] = {}
        self._definitions: dict[str, dict[FunctionId, Function]] = {}

    def definitions(self, path: str) -> dict[FunctionId, Function]:
        if path not in self._definitions:
            self._definitions[path] = {}
            if path in as_started:
                self.documents[path] = Document(path, as_started[path])
                named = named_definitions(self.documents[path].tree)
                self._definitions[path] = {FunctionId(path, first_line(node), name): node for name, node in named}
        return self._definitions[path]


def awaits_hints(definition: Function) -> bool:
    """Whether it plainly deals in tensors, and has no shape yet."""
    texts = [ast.unparse(hint) for hint in annotations_of(definition).values() if hint]
    has_tensors = definition.name == "forward" or any("Tensor" in text for text in texts)
    return has_tensors and not any(map(looks_like_a_shape, texts))


def is_inside(path: str, roots: Sequence[Path]) -> bool:
    """A hidden folder holds caches and environments."""
    inside = (Path(path).relative_to(root).parts for root in roots if Path(path).is_relative_to(root))
    return any(not any(part.startswith(".") for part in parts) for parts in inside)


def reason_against(history: History, definition: Function, document: Document) -> str:
    if decorator := next((name for name in decorator_names(definition) if name in _HANDS_OFF), None):
        return f"@{decorator} goes by its annotations"
    around = [definition, *(node for node in document.ancestors(definition) if isinstance(node, ast.ClassDef))]
    owners = around if definition.name == "forward" else around[:1]
    if any(_has_signature(decorator) for node in owners for decorator in node.decorator_list):
        return "its contract has a signature string"
    header = document.lines[definition.lineno - 1 : definition.body[0].lineno]
    if any("# type: (" in line for line in header):
        return "it has a type comment"
    return history.obstacle or ("" if history.rows() else "none of its calls finished")


def _has_signature(decorator: ast.expr) -> bool:
    return isinstance(decorator, ast.Call) and word_of(decorator.func) == "contract" and bool(decorator.args)
