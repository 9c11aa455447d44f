"""`with`, and the user's own context managers."""

import ast
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from ...findings.source import last_name
from ..frames import Frame, Scope
from ..heap import Variables
from ..values.base import Value
from ..values.functions import Function, is_generator
from . import branches

if TYPE_CHECKING:
    from ..run import Run

_EXPECT_FAILURE = ("raises", "assertRaises", "assertRaisesRegex", "warns", "assertWarns", "mode")


def follow_with(run: "Run", node: ast.With | ast.AsyncWith, start: int = 0) -> None:
    if start == len(node.items):
        run.execute(node.body)
        return
    item = node.items[start]
    manager = run.answering(run.evaluate(item.context_expr))
    inside = functools.partial(follow_with, run, node, start + 1)
    if isinstance(item.context_expr, ast.Call) and last_name(item.context_expr.func) in _EXPECT_FAILURE:
        with run.doubting():
            branches.guarded(run, inside, [], [lambda: None])
        return
    entered, silenced = manager.entered(run), manager.silenced(run)
    if item.optional_vars:
        run.assign(item.optional_vars, entered)
    with branches.followed_by(run, functools.partial(manager.exited, run)):
        branches.guarded(run, inside, silenced, [lambda: None] if silenced else [])


class _Halves(NamedTuple):
    before: list[ast.stmt]
    given: ast.expr | None
    after: list[ast.stmt]


def _around_yield(body: Sequence[ast.stmt]) -> _Halves | None:
    """None unless the `yield` is a statement that is reached through nothing but `try` and `with`."""
    at = next((index for index, line in enumerate(body) if is_generator(ast.Module([line], []))), None)
    if at is None:
        return None
    line, before, after = body[at], list(body[:at]), list(body[at + 1 :])
    if isinstance(line, ast.Expr) and isinstance(line.value, ast.Yield):
        return _Halves(before, line.value.value, after)
    inner = _around_yield(line.body) if isinstance(line, ast.Try | ast.With) else None
    if inner is None:
        return None
    if isinstance(line, ast.Try):
        return _Halves([*before, *inner.before], inner.given, [*inner.after, *line.orelse, *line.finalbody, *after])
    assert isinstance(line, ast.With)
    entering = ast.copy_location(ast.With(line.items, inner.before), line)
    return _Halves([*before, entering], inner.given, [*inner.after, *after])


@dataclass(eq=False)
class _Managed(Value):
    """A call of a function with `@contextmanager`."""

    frame: Frame
    halves: _Halves

    title = "a context manager"

    def entered(self, run: "Run") -> Any:
        with run.within(self.frame):
            run.execute(self.halves.before)
            return self.halves.given and run.evaluate(self.halves.given)

    def exited(self, run: "Run") -> None:
        with run.within(self.frame):
            run.execute(self.halves.after)

    def silenced(self, run: "Run") -> list[type]:
        assert self.frame.function is not None
        has_handler = any(isinstance(node, ast.ExceptHandler) for node in ast.walk(self.frame.function.node))
        return [BaseException] if has_handler else []

    def parts(self) -> Any:
        return self.frame.function, *self.frame.arguments.values()


def managed(run: "Run", function: Function, arguments: dict[str, Any]) -> Any:
    node, source = function.node, function.scope.source
    has_return = any(isinstance(inner, ast.Return) for inner in ast.walk(node))
    halves = None if has_return or isinstance(node, ast.Lambda) else _around_yield(node.body)
    if halves is None:
        return run.not_followed([function], arguments)
    scope = Scope(source, function.scope, run.heap.born(Variables(arguments)))
    return _Managed(Frame(scope, source, function, arguments=arguments), halves)
