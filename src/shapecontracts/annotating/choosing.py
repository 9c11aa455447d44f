"""Which of the functions that ran get hints, and why the others don't."""

import ast
import contextlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from torch import nn

from ..contracts.scope import looks_like_a_shape
from ..edits.document import Document
from ..findings.finding import Place, short_path
from ..findings.source import Function, as_started, first_line, word_of
from .declared import annotations_of
from .observing.history import History
from .observing.recorder import Recorder
from .outcome import Remark
from .reading import decorator_names, named_definitions
from .rows import FunctionId

# These read a function's annotations, or forbid them.
_HANDS_OFF = re.compile(r"\bjit\b|(^|\.)(script|script_method|custom_op|triton_op|njit|validate_call|no_type_check)$")
_TAKE_A_FUNCTION = frozenset({"custom_op", "script"})


class Choice:
    def __init__(self, recorder: Recorder, roots: Sequence[Path]) -> None:
        self._recorder = recorder
        self.documents = _documents_under(roots)
        self.definitions = {
            FunctionId(path, first_line(node), name): node
            for path, document in self.documents.items()
            for name, node in named_definitions(document.tree)
        }
        self.remarks: list[Remark] = []
        self._handed_over = {word_of(call.args[0]): word_of(call.func) for _, call in self._calls(_TAKE_A_FUNCTION)}
        self.histories = [history for history in list(recorder.histories.values()) if self._is_wanted(history)]
        self._spare_for_torchscript()
        for function, definition in self.definitions.items():
            if function not in recorder.histories and _awaits_hints(definition):
                self._leave_out(function, recorder.readers.reasons.get(function, "it did not run"))

    def _leave_out(self, function: FunctionId, reason: str) -> None:
        line = self.definitions[function].lineno if function in self.definitions else function.line
        self.remarks.append(Remark(Place(function.path, line), f"{function.name}: no hints, as {reason}"))

    def _calls(self, words: frozenset[str]) -> Iterator[tuple[str, ast.Call]]:
        for path, document in self.documents.items():
            for node in ast.walk(document.tree):
                if isinstance(node, ast.Call) and word_of(node.func) in words and node.args:
                    yield path, node

    def _is_wanted(self, history: History) -> bool:
        function = history.id
        if not history.has_tensors:
            return False
        if function.path not in self.documents:
            remark = Remark(Place(function.path, 1), "no hints, as this file is outside the project")
            if remark not in self.remarks:
                self.remarks.append(remark)
            return False
        if function in self.definitions and _is_part_of_a_test(function, self.definitions[function]):
            return False
        if reason := self._reason_against(history):
            self._leave_out(function, reason)
        return not reason

    def _reason_against(self, history: History) -> str:
        definition, document = self.definitions.get(history.id), self.documents[history.id.path]
        if definition is None:
            return "the code that ran was rewritten from its source"
        if reader := annotation_reader(definition) or self._handed_over.get(history.id.name):
            return self._recorder.readers.reasons.get(history.id, f"`{reader}` goes by its annotations")
        classes = [node for node in document.ancestors(definition) if isinstance(node, ast.ClassDef)]
        owners = [definition, *classes] if definition.name == "forward" else [definition]
        if any(_has_signature(decorator) for node in owners for decorator in node.decorator_list):
            return "its contract has a signature string"
        if any("# type: (" in line for line in document.lines[definition.lineno - 1 : definition.body[0].lineno]):
            return "it has a type comment"
        if any(name.startswith("__") for name in annotations_of(definition)) and classes:
            return "Python renames its parameter that starts with two underscores"
        if reason := self._recorder.readers.reasons.get(history.id) or history.obstacle:
            return reason
        return "" if history.rows() else "none of its calls finished"

    def _spare_for_torchscript(self) -> None:
        """An export after training is just what a short run doesn't come to."""
        reached = self._recorder.readers.scripted_at
        for path, call in self._calls(frozenset({"script", "to_torchscript"})):
            lines = range(call.lineno, (call.end_lineno or call.lineno) + 1)
            is_torchs = "jit" in ast.unparse(call.func) or word_of(call.func) != "script"
            if is_torchs and reached.isdisjoint(Place(path, line) for line in lines):
                for history in self._reached_from_forward():
                    self.histories.remove(history)
                    where = f"{short_path(path)}:{call.lineno}"
                    self._leave_out(history.id, f"{where} may hand it to TorchScript, which refuses shape hints")

    def _reached_from_forward(self) -> list[History]:
        """By the names that each calls."""
        found = [history for history in self.histories if _is_forward(history)]
        for history in found:
            calls = (node for node in ast.walk(self.definitions[history.id]) if isinstance(node, ast.Call))
            words = {word_of(call.func) for call in calls}
            found += [own for own in self.histories if self.definitions[own.id].name in words and own not in found]
        return found


def annotation_reader(definition: Function) -> str | None:
    """The decorator that goes by the function's annotations, if there is one."""
    decorators = (ast.unparse(getattr(node, "func", node)) for node in definition.decorator_list)
    return next(filter(_HANDS_OFF.search, decorators), None)


def _documents_under(roots: Sequence[Path]) -> dict[str, Document]:
    """As they were when the program loaded them."""
    documents = {}
    for path in list(as_started):
        if _is_inside(path, roots) and not path.endswith(".pyc"):
            with contextlib.suppress(SyntaxError, ValueError):  # the program may have run its text in another form
                documents[path] = Document(path, as_started[path])
    return documents


def _is_inside(path: str, roots: Sequence[Path]) -> bool:
    """A hidden folder holds caches and environments."""
    real = Path(path).resolve()
    inside = (real.relative_to(root).parts for root in roots if real.is_relative_to(root))
    return str(real) == path and any(not any(part.startswith(".") for part in parts) for parts in inside)


def _is_forward(history: History) -> bool:
    return history.id.name.endswith(".forward") and all(isinstance(own.owner, nn.Module) for own in history.samples)


def _is_part_of_a_test(function: FunctionId, definition: Function) -> bool:
    is_test = definition.name.startswith("test") and re.search(r"^test_|_test$", Path(function.path).stem) is not None
    return is_test or "fixture" in decorator_names(definition)


def _awaits_hints(definition: Function) -> bool:
    """Whether it plainly deals in tensors, and has no shape yet."""
    texts = [ast.unparse(hint) for hint in annotations_of(definition).values() if hint]
    has_tensors = definition.name == "forward" or any("Tensor" in text for text in texts)
    return has_tensors and not any(map(looks_like_a_shape, texts))


def _has_signature(decorator: ast.expr) -> bool:
    return isinstance(decorator, ast.Call) and word_of(decorator.func) == "contract" and bool(decorator.args)
