"""Loops. They are unrolled while that teaches something, and a loop whose shapes have stopped changing is done."""

import ast
import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from torch import nn

from ...findings.source import excerpt_of, text_of
from ..calling import is_interpreted
from ..frames import Loop, Stop
from ..heap import UNCHANGED, Variables, registered_in
from ..sizes.size import is_whole
from ..source import stored_names
from ..values.base import leaves
from ..values.joining import Joiner
from ..values.series import Position, Series, as_series
from ..values.unknown import Unknown
from .branches import clean_up, decide
from .detours import give_up_if_idle

if TYPE_CHECKING:
    from ..run import Run

Body = Callable[[Any], None]

LONGEST_LOOP = 64  # of rounds that each build or call another layer
_CHEAP_STEPS = 5000  # rounds that only repeat are still unrolled if all the rest take no more
_CHEAP_STEPS_OVER_LAYERS = 40_000
_ROUNDS_TO_SETTLE = 4


def leave(run: "Run", is_break: bool) -> None:
    loop = run.frame.loops[-1]
    clean_up(run, loop.cleanups)
    if is_break:
        loop.breaks.append(run.heap.capture(loop.mark))
    else:
        loop.continues.append(run.heap.capture(loop.round_mark))
    raise Stop


def follow_for(run: "Run", node: ast.For | ast.AsyncFor) -> None:
    source = run.unknown("a generator reads what its loop sets") if _feeds_back(node) else run.evaluate(node.iter)
    run.frame.node = node.iter
    items = run.iterate(source)
    noun = "batches" if isinstance(items, Series) and items.is_batches else "items"
    subject = f"the {noun} of `{_innermost(node.iter)}` are"

    def body(item: Any) -> None:
        for leaf in leaves(item):
            if isinstance(leaf, Unknown) and not leaf.subject and not leaf.is_numeric:
                leaf.subject = subject
        run.frame.node = node.target
        run.assign(node.target, item)
        run.execute(node.body)

    repeat(run, items, body, lambda: run.execute(node.orelse))


def _feeds_back(node: ast.For | ast.AsyncFor) -> bool:
    if not isinstance(node.iter, ast.GeneratorExp):
        return False
    read = {name.id for name in ast.walk(node.iter.elt) if isinstance(name, ast.Name)} - stored_names(node.iter)
    return not read.isdisjoint(stored_names(*node.body))


def _innermost(node: ast.expr) -> str:
    """`loader` for `enumerate(tqdm(loader))`."""
    while isinstance(node, ast.Call) and node.args and text_of(node.func).endswith(("enumerate", "tqdm", "iter")):
        node = node.args[0]
    return excerpt_of(node)


def repeat(run: "Run", items: Sequence[Any] | Series, body: Body, orelse: Callable[[], None] = lambda: None) -> None:
    rounds = _Rounds(run, body)
    rounds.follow(lambda: rounds.over_series(items) if isinstance(items, Series) else rounds.over_known(items), orelse)


def follow_while(run: "Run", node: ast.While) -> None:
    def finish() -> None:
        run.execute(node.orelse)
        leave(run, is_break=True)

    def body(_: Any) -> None:
        condition = run.evaluate(node.test)
        run.frame.node = node
        decide(run, condition, lambda: None, finish)
        run.execute(node.body)

    rounds = _Rounds(run, body)
    rounds.follow(rounds.without_end, lambda: None)


def _has_state(layer: nn.Module) -> bool:
    """Unlike a loss or an activation, which may well be built anew in each round."""
    return is_interpreted(layer) or any(registered_in(layer))


class _Rounds:
    def __init__(self, run: "Run", body: Body) -> None:
        self.run, self.body = run, body
        self.frame, self.node = run.frame, run.frame.node
        self.loop = Loop(run.heap.mark(), len(run.frame.cleanups))
        self.returns = len(self.frame.returns)
        self.layers: set[int] = set()

    @property
    def exits(self) -> int:
        return len(self.loop.breaks) + len(self.frame.returns) - self.returns

    def follow(self, rounds: Callable[[], None], orelse: Callable[[], None]) -> None:
        run, frame, loop = self.run, self.frame, self.loop
        sureness = run.doubt, run.conditions
        frame.loops.append(loop)
        frame.forks += 1
        try:
            try:
                rounds()
            finally:
                frame.loops.pop()
            orelse()
        except Stop:
            if not loop.breaks:
                raise
        else:
            if loop.breaks:
                loop.breaks.append(run.heap.capture(loop.mark))
        finally:
            frame.forks -= 1
        if len(frame.returns) == self.returns:
            run.doubt, run.conditions = sureness
        if loop.breaks:
            frame.node = self.node
            Joiner(run).merge(loop.mark, loop.breaks)

    def once(self, make_item: Callable[[], Any]) -> None:
        """Raises Stop if no path gets to another round."""
        run, loop = self.run, self.loop
        sureness, exits = (run.doubt, run.conditions), self.exits
        loop.round_mark, self.frame.node = run.heap.mark(), self.node
        try:
            run.spend()
            give_up_if_idle(run)
            self.body(run.current(make_item()))
        except Stop:
            if not loop.continues:
                raise
        else:
            if loop.continues:
                loop.continues.append(run.heap.capture(loop.round_mark))
        self.frame.node = self.node
        if loop.continues:
            Joiner(run).merge(loop.round_mark, loop.continues)
            loop.continues = []
        if self.exits == exits:
            run.doubt, run.conditions = sureness

    def _measured(self, make_item: Callable[[], Any]) -> tuple[int, bool, bool]:
        """One round: its cost, whether it has met new layers, and whether it was a step of training."""
        run = self.run
        steps, met, passes = run.outcome.steps, len(run.layers_met), run.backward_passes
        self.once(make_item)
        known = len(self.layers)
        self.layers.update(id(layer) for layer in run.layers_met[met:] if _has_state(layer))
        return run.outcome.steps - steps, len(self.layers) > known, run.backward_passes > passes

    def over_known(self, items: Sequence[Any]) -> None:
        run, count = self.run, self.run.length(items)
        if not is_whole(count):  # a range too long for Python to measure
            self.over_series(run.series(run.number("it counts through a range")))
            return
        has_layers = any(isinstance(leaf, nn.Module) for leaf in leaves(items[:1]))
        allowance = _CHEAP_STEPS_OVER_LAYERS if has_layers else _CHEAP_STEPS
        for index in range(count):
            cost, is_new, has_trained = self._measured(functools.partial(items.__getitem__, index))
            left = count - index - 1
            may_teach = is_new and not has_trained and left <= LONGEST_LOOP
            is_cheap = left * cost <= (_CHEAP_STEPS if has_trained else allowance)
            if left > 2 and not may_teach and not is_cheap:
                self._over_rest(items[index + 1 :])
                return

    def _over_rest(self, items: Sequence[Any]) -> None:
        run = self.run
        changed = (holder for holder, _, _ in run.heap.capture(self.loop.round_mark).slots.values())
        lengths = [(one, len(one)) for one in changed if type(one) is list and run.current(one) is one]
        self.settle(as_series(run, items).typical, is_sure=True)
        if self.exits:
            return
        growth = self._growth([holder for holder, _ in lengths], as_series(run, items).typical)
        if not run.probe.sizes:  # as with a short last batch; a probe would make one up
            self.once(lambda: items[-1])
        for (holder, length), appends in zip(lengths, growth, strict=True):
            if appends and isinstance(series := run.current(holder), Series):
                run.heap.replace(series, run.series(series.typical(), length + appends * len(items), False))

    def _growth(self, lists: list[Any], make_item: Callable[[], Any]) -> list[int | None]:
        """How many items every round appends to each list, so that its length is still known after the loop."""
        run, mark = self.run, self.run.heap.mark()
        before = list(map(run.current, lists))
        growth: list[int | None] = [None] * len(lists)
        if any(isinstance(series, Series) for series in before):
            with run.doubting(), contextlib.suppress(Stop):
                self.once(make_item)
                pairs = zip(before, map(run.current, lists), strict=True)
                growth = [new.appends_since(old) if isinstance(new, Series) else None for old, new in pairs]
            run.heap.undo(mark)
        return growth

    def over_series(self, series: Series) -> None:
        run = self.run
        count = run.current(series.count)
        if is_whole(count) and count <= 0:
            return
        if series.may_be_empty and not is_whole(count):
            self.loop.breaks.append(run.heap.capture(self.loop.mark))
        exits = self.exits
        self.once(lambda: series.make(Position.FIRST))
        rounds_apart = 2 if series.has_odd_last else 1
        if not is_whole(count) or count > rounds_apart:
            self.settle(series.typical, is_sure=is_whole(count))
        if series.has_odd_last and self.exits == exits and not (is_whole(count) and count == 1):
            self.once(lambda: series.make(Position.LAST))

    def without_end(self) -> None:
        spent = 0
        for _ in range(LONGEST_LOOP):
            cost, is_new, has_trained = self._measured(lambda: None)
            spent += cost
            if self.exits or has_trained or (spent > _CHEAP_STEPS and not is_new):
                break
        self.settle(lambda: None, is_sure=False)
        raise Stop  # only a break leads on

    def settle(self, make_item: Callable[[], Any], is_sure: bool) -> None:
        """Follow rounds until one changes nothing that is known. `is_sure`: there really is another round."""
        run, heap = self.run, self.run.heap
        for attempt in range(_ROUNDS_TO_SETTLE):
            mark, failures, conditions = heap.mark(), len(run.outcome.failures), run.conditions
            try:
                self.once(make_item)
            except Stop:
                heap.undo(mark)  # the loop may have ended before this round
                del run.outcome.failures[failures:]
                return
            after = heap.capture(mark)
            if not Joiner(run, in_loop=True).merge(mark, [UNCHANGED, after]):
                if is_sure:
                    Joiner(run).merge(mark, [after])
                return
            # This round's shapes may never meet the branch that an unknown index has let them into.
            is_next_round = is_sure and attempt == 0
            new = run.outcome.failures[failures:]
            run.outcome.failures[failures:] = [f for f in new if is_next_round and f.conditions == conditions]
        for holder, key, value in after.slots.values():
            if id(holder) not in after.born and isinstance(holder, Variables):
                heap.set(holder, key, run.at_run_time([value]))
