"""Where a condition is unknown, every way is followed, and what they agree on is kept."""

import ast
import builtins
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ..frames import Dead, Stop
from ..heap import UNCHANGED
from ..source import stored_names
from ..values.base import dotted_of
from ..values.joining import Joiner
from ..values.unknown import Unknown
from .names import may_be_missing, store

if TYPE_CHECKING:
    from ..run import Run

_ONLY_AT_IMPORT = (ImportError, ModuleNotFoundError)
_RAISE_OVER_SHAPES = ("shapecontracts.", "einops.", "jaxtyping.", "beartype.")


def either(run: "Run", ways: Sequence[Callable[[], Any]], may_guard: bool) -> Any:
    """What the ways give, joined. `may_guard`: the condition may be there to keep the sizes at hand out of a way."""
    frame, node, mark, exits = run.frame, run.frame.node, run.heap.mark(), run.frame.exits
    states, values = [], []
    last_stop = Stop()
    for way in ways:
        with _unsure(run, may_guard):
            try:
                value = run.current(way())
            except Stop as stop:
                last_stop = stop
            else:
                states.append(run.heap.capture(mark))
                values.append(value)
        run.heap.undo(mark)
        frame.node = node
    if not states:
        raise last_stop
    if frame.exits > exits:  # so what follows may not run
        run.conditions += 1
        if may_guard:
            run.doubt += 1
    joiner = Joiner(run, may_guard)
    joiner.merge(mark, states)
    return joiner.all(values)


@contextlib.contextmanager
def _unsure(run: "Run", doubt: bool) -> Iterator[None]:
    before = run.doubt, run.conditions
    if doubt:
        run.doubt += 1
    run.conditions += 1
    run.frame.forks += 1
    try:
        yield
    finally:
        run.frame.forks -= 1
        run.doubt, run.conditions = before


def decide(run: "Run", condition: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    truth = run.truth(condition)
    if isinstance(truth, Unknown):
        return either(run, [if_true, if_false], truth.may_guard)
    return if_true() if truth else if_false()


def follow_if(run: "Run", node: ast.If) -> None:
    while True:  # a long chain of `elif`s costs no recursion while its tests are known
        run.outcome.last_inequality = None
        truth = run.truth(run.evaluate(node.test))
        run.outcome.last_test = node.test
        if truth is not False or len(node.orelse) != 1 or not isinstance(node.orelse[0], ast.If):
            break
        node = node.orelse[0]
    run.frame.node = node
    decide(run, truth, lambda: run.execute(node.body), lambda: run.execute(node.orelse))


def follow_match(run: "Run", node: ast.Match) -> None:
    subject = run.evaluate(node.subject)

    def from_case(index: int) -> None:
        if index == len(node.cases):
            return
        case = node.cases[index]
        for pattern in ast.walk(case.pattern):
            if name := getattr(pattern, "name", None) or getattr(pattern, "rest", None):
                is_whole_subject = pattern is case.pattern and isinstance(pattern, ast.MatchAs)
                store(run, name, subject if is_whole_subject else run.at_run_time([subject]))
        truth = _matches(run, subject, case.pattern)
        if case.guard and truth is True:
            truth = run.evaluate(case.guard)
        decide(run, truth, lambda: run.execute(case.body), lambda: from_case(index + 1))

    from_case(0)


def _matches(run: "Run", subject: Any, pattern: ast.pattern) -> bool | Unknown:
    if isinstance(pattern, ast.MatchAs) and pattern.pattern is None:
        return True
    if isinstance(pattern, ast.MatchValue):
        return run.truth(run.operate("eq", [subject, run.evaluate(pattern.value)]))
    if isinstance(pattern, ast.MatchOr):
        answers = [_matches(run, subject, option) for option in pattern.patterns]
        if any(answer is True for answer in answers):
            return True
        return next((answer for answer in answers if isinstance(answer, Unknown)), False)
    unknown = run.at_run_time([subject])
    unknown.may_guard = True
    return unknown


def follow_try(run: "Run", node: ast.Try | ast.TryStar) -> None:
    """An `except` silences only what it could catch, and only if it doesn't raise again."""
    kinds = {handler: _caught_by(run, handler) for handler in node.handlers}
    silenced = [
        kind for handler in node.handlers if not isinstance(handler.body[-1], ast.Raise) for kind in kinds[handler]
    ]
    handlers = node.handlers
    if not any(may_be_missing(run, statement) for statement in node.body):
        handlers = [handler for handler in handlers if not all(kind in _ONLY_AT_IMPORT for kind in kinds[handler])]
    ways = [functools.partial(_handle, run, handler) for handler in handlers]
    with followed_by(run, lambda: run.execute(node.finalbody)):
        guarded(run, lambda: run.execute(node.body), silenced, ways, node.orelse)


@contextlib.contextmanager
def followed_by(run: "Run", cleanup: Callable[[], None]) -> Iterator[None]:
    """`cleanup` runs on the way that gets to the end. A way that leaves early runs it through `clean_up`."""
    cleanups = run.frame.cleanups
    cleanups.append(cleanup)
    try:
        yield
    finally:
        cleanups.pop()
    cleanup()


def clean_up(run: "Run", down_to: int) -> None:
    cleanups = run.frame.cleanups
    waiting = cleanups[:]
    try:
        while len(cleanups) > down_to:
            cleanups.pop()()
    finally:
        cleanups[:] = waiting


def guarded(
    run: "Run",
    body: Callable[[], None],
    silenced: Sequence[type],
    handlers: Sequence[Callable[[], None]],
    orelse: Sequence[ast.stmt] = (),
) -> None:
    """Follow code that may be left for one of the handlers at any point."""
    if not handlers:
        body()
        run.execute(orelse)
        return
    frame, heap, mark, caught = run.frame, run.heap, run.heap.mark(), run.caught
    stop: Stop | None = None
    run.caught = (*caught, *silenced)
    frame.forks += 1
    try:
        body()
    except Stop as stopped:
        stop = stopped
    finally:
        frame.forks -= 1
        run.caught = caught
    reached = heap.capture(mark)

    def goes_on() -> None:
        Joiner(run).merge(heap.mark(), [reached])
        run.execute(orelse)

    def is_handled(handler: Callable[[], None]) -> None:
        Joiner(run, may_guard=True).merge(heap.mark(), [UNCHANGED, reached])
        with _unsure(run, doubt=True):
            handler()

    heap.undo(mark)
    ways = [functools.partial(is_handled, handler) for handler in handlers]
    conditions = run.conditions
    either(run, ways if stop else [goes_on, *ways], may_guard=False)
    run.conditions = conditions  # the usual way is no less sure for having a handler
    if stop is not None and not isinstance(stop, Dead):  # only a handler leads on from here
        run.doubt += 1


def _handle(run: "Run", handler: ast.ExceptHandler) -> None:
    if handler.name:
        store(run, handler.name, run.harmless("it is an exception"))
    run.execute(handler.body)


def _caught_by(run: "Run", handler: ast.ExceptHandler) -> list[type]:
    return [BaseException] if handler.type is None else exception_classes(run.aside(handler.type, run.frame.scope))


class _Other(Exception):
    """Stands for an exception that torch doesn't raise over shapes."""


def exception_classes(value: Any) -> list[type]:
    if isinstance(value, tuple):
        return [cls for item in value for cls in exception_classes(item)]
    dotted = dotted_of(value)
    builtin = getattr(builtins, dotted.removeprefix("builtins."), None)
    if isinstance(builtin, type):
        return [builtin]
    may_be_about_shapes = isinstance(value, Unknown) or dotted.startswith(_RAISE_OVER_SHAPES)
    return [BaseException if may_be_about_shapes else _Other]


def forget_names(run: "Run", node: ast.AST) -> None:
    """For a statement that isn't interpreted."""
    for name in stored_names(node):
        store(run, name, run.unknown(f"a {type(node).__name__} statement is not followed", tag=name))
