"""Two aides of a trial: one writes down how each number comes about, and one changes the batch size."""

import ast
import functools
import re
from typing import Any

from ..edits.document import extent
from ..edits.ledger import Ledger, Number
from ..findings.source import last_name, text_of
from ..rules.facts import facts_of
from ..static.aides import Aide
from ..static.frames import Frame
from ..static.run import Run
from ..static.sizes.size import Origin, Size, is_whole, written
from ..static.values.instances import Instance

_MOST_EVALUATIONS = 32
_MOST_REMEMBERED = 40
_NAMEABLE = (ast.Constant, ast.Name, ast.Attribute, ast.Subscript, ast.BinOp)
_BATCH_SIZE = re.compile(r"batch(_?size)?\W*$|\bbs$", re.IGNORECASE)


class Bookkeeper(Aide):
    def __init__(self) -> None:
        self.ledger = Ledger()
        self._latest: dict[ast.AST, Number] = {}
        self._earlier: dict[Frame, dict[str, int]] = {}

    def evaluated(self, run: Run, node: ast.expr, value: Any) -> Any:
        path = run.frame.source.path
        if isinstance(node, ast.Call):
            passed = (*node.args, *(keyword.value for keyword in node.keywords))
            parts = (part for argument in passed for part in getattr(argument, "elts", [argument]))
            self.ledger.arguments.update((path, extent(part)) for part in parts)
        if not is_whole(value):
            self._latest.pop(node, None)
            return value
        number = self._latest[node] = Number(path, node, int(value), self._parts(node, value))
        earlier = self._earlier.setdefault(run.frame, {})
        evaluations = self.ledger.numbers.setdefault(number.key, [])
        if len(evaluations) < _MOST_EVALUATIONS:
            number.earlier = dict(list(earlier.items())[-_MOST_REMEMBERED:])
            number.settings = _settings(run)
            evaluations.append(number)
        if isinstance(node, _NAMEABLE):
            earlier.pop(text_of(node), None)
            earlier[text_of(node)] = int(value)
        size = written(value, value.origin if isinstance(value, Size) else Origin("literal"))
        size.number = number
        return size

    def _parts(self, node: ast.expr, value: Any) -> tuple[Number | None, ...]:
        if isinstance(node, ast.BinOp):
            return self._latest.get(node.left), self._latest.get(node.right)
        if isinstance(node, ast.Constant) or not isinstance(value, Size):
            return ()
        site = value.origin.site
        default = site.node() if site and value.number is None and value.origin.kind == "default" else None
        if site and isinstance(default, ast.Constant) and default.value == value:  # a default isn't evaluated
            return (Number(site.path, default, int(value)),)
        return (value.number,)


def _settings(run: Run) -> dict[str, int]:
    """The whole numbers among the running function's arguments, and in its configs."""
    found: dict[str, int] = {}
    for name, value in run.frame.arguments.items():
        if is_whole(value):
            found[name] = int(value)
        if isinstance(config := run.answering(value), Instance):
            found |= {f"{name}.{key}": int(own) for key, own in config.attributes.items() if is_whole(own)}
    return found


class OtherBatch(Aide):
    """Gives one more sample wherever the program asks for a batch of `size`. The run ends after so many operations."""

    def __init__(self, size: int, operations: int) -> None:
        self.size, self._operations = size, operations

    def evaluated(self, run: Run, node: ast.expr, value: Any) -> Any:
        if run.operations > self._operations:
            run.most_steps = run.outcome.steps
        if not is_whole(value) or value != self.size:
            return value
        is_batch = node in _leading_sizes(run.frame.source.tree) or _BATCH_SIZE.search(text_of(node))
        return self.size + 1 if is_batch else value


@functools.lru_cache(maxsize=16)
def _leading_sizes(tree: ast.Module) -> frozenset[ast.expr]:
    """The expressions for a loader's batch size, and for the first axis of a new tensor."""
    found: list[ast.expr] = []
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        name = last_name(call.func)
        found += [keyword.value for keyword in call.keywords if keyword.arg == "batch_size"]
        if name == "DataLoader":
            found += call.args[1:2]
        elif facts_of(name).family in ("factory", "filled_factory"):
            shapes = [argument.elts for argument in call.args if isinstance(argument, ast.Tuple | ast.List)]
            found += (shapes[0] if shapes else call.args)[:1]
    return frozenset(found)
