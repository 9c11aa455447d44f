"""Reads what one run has seen, once it has ended and its unknowns have become what they will."""

import ast
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torch import Tensor

from .. import allowed
from ..frames import OverBudget
from ..losses import HINT
from ..marks import TooLarge
from ..sizes.size import Size
from ..source import Source
from ..values.unknown import Unknown
from .known import Gap, KnownShape, LayerCall
from .naming import Meanings, Namer
from .sights import Seen, Sight, Sights, Use, may_be_a_tensor

if TYPE_CHECKING:
    from ..run import Run

_MOST_LAYER_CALLS = 12


@dataclass
class Found:
    """At one node."""

    is_assigned: bool = False
    function: ast.AST | None = None
    others: frozenset[str] = frozenset()
    shapes: dict[KnownShape, None] = field(default_factory=dict)
    assumed: dict[KnownShape, None] = field(default_factory=dict)  # for unknown tensors, by the layers that they meet
    gap: Gap | None = None
    is_lost: bool = False  # in some call, nothing is even assumed of it


@dataclass
class Reading:
    tensors: dict[ast.AST, Found] = field(default_factory=dict)
    layers: dict[ast.AST, tuple[str, list[LayerCall]]] = field(default_factory=dict)


def read(run: "Run", source: Source) -> Reading:
    assert run.sights is not None
    reader, steps = _Reader(run, run.sights), run.outcome.steps
    run.outcome.steps = -run.most_steps  # resolving a formula takes steps, which are no part of the run
    try:
        with run.prepared():
            reader.read(source)
    except (OverBudget, TooLarge):
        return Reading()
    finally:
        run.outcome.steps = steps
    return reader.reading


class _Reader:
    def __init__(self, run: "Run", sights: Sights) -> None:
        self._run, self._sights = run, sights
        self.reading = Reading()
        self._own: dict[Sight, Meanings] = {}
        self._in_sight: dict[Sight, Meanings] = {}
        self._namers: dict[Sight, Namer] = {}

    def read(self, source: Source) -> None:
        distinct: dict[object, Sight] = {}
        uses: dict[int, list[tuple[Sight, Use]]] = {}
        for sight in self._sights.all:
            for use in sight.uses:
                uses.setdefault(id(use.layer), []).append((sight, use))
            key = id(sight.receiver), tuple(sight.tensors), tuple(node for node, _ in sight.unknowns)
            if sight.source is source:
                distinct.setdefault(key, sight)
        for sight in distinct.values():
            for node, seen in sight.tensors:
                self._found(sight, node).shapes[self._namer(sight).shape(seen)] = None
        for sight in distinct.values():
            self._read_unknowns(sight)
        for (own_source, node), layers in self._sights.layers.items():
            own = [pair for key in layers for pair in uses.get(key, ())]
            if own and own_source is source and getattr(node, "id", "") != "self":
                self._read_layer(node, own)

    def _found(self, sight: Sight, node: ast.AST) -> Found:
        if node not in self.reading.tensors:
            others = frozenset(self._sights.others.get(node, ()))
            self.reading.tensors[node] = Found(node in self._sights.assigned, sight.function, others)
        return self.reading.tensors[node]

    def _read_unknowns(self, sight: Sight) -> None:
        for (node, _), unknown in sight.unknowns.items():
            now = self._run.current(unknown)
            if isinstance(now, Tensor):
                found, shape = self._found(sight, node), self._namer(sight).shape(self._sights.seen(now))
                if unknown.cause.kind == "input":
                    found.shapes[shape] = None
                else:
                    found.assumed[shape] = None
                    found.gap = found.gap or _gap(unknown)
            elif isinstance(now, Unknown) and self._is_taken_for_a_tensor(sight, node, now):
                found = self._found(sight, node)
                found.gap, found.is_lost = _gap(now), True

    def _is_taken_for_a_tensor(self, sight: Sight, node: ast.AST, unknown: Unknown) -> bool:
        if node in self.reading.tensors:
            return True
        if getattr(sight.function, "name", "") == "__init__":  # where a layer that can't be built is lost too
            return False
        if unknown.is_tensor:
            return True
        if unknown.receiver is not None or not may_be_a_tensor(unknown):  # such as a method, or a setting
            return False
        is_in_forward = getattr(sight.function, "name", "") == "forward"
        is_used_as_one = bool(unknown.form.axes) or not allowed.ONLY_OF_TENSORS.isdisjoint(unknown.members_read)
        return is_used_as_one or (is_in_forward and (node in self._sights.assigned or isinstance(node, ast.arg)))

    def _read_layer(self, node: ast.AST, uses: list[tuple[Sight, Use]]) -> None:
        """Where it is called, that call alone counts."""
        here = [(sight, use) for sight, use in uses if getattr(use.node, "func", None) is node]
        distinct = {
            (id(sight.receiver), *(part if isinstance(part, Seen) else None for part in use.inputs)): (sight, use)
            for sight, use in here or uses
        }
        calls = [
            LayerCall(self._shapes(sight, use.inputs), self._shapes(sight, use.outputs))
            for sight, use in list(distinct.values())[:_MOST_LAYER_CALLS]
        ]
        self.reading.layers[node] = type(uses[0][1].layer).__name__, list(dict.fromkeys(calls))

    def _shapes(self, sight: Sight, parts: tuple[Any, ...]) -> tuple[KnownShape | None, ...]:
        seen = (self._as_seen(part) for part in parts)
        return tuple(own and self._namer(sight).shape(own) for own in seen)

    def _as_seen(self, part: Seen | Unknown) -> Seen | None:
        if isinstance(part, Seen):
            return part
        now = self._run.current(part)
        return self._sights.seen(now) if isinstance(now, Tensor) and part.cause.kind == "input" else None

    def _namer(self, sight: Sight) -> Namer:
        if sight not in self._namers:
            known = [seen for node, seen in sight.tensors if isinstance(node, ast.arg)]
            unknown = [value for (node, _), value in sight.unknowns.items() if isinstance(node, ast.arg)]
            later = [self._sights.seen(now) for now in map(self._run.current, unknown) if isinstance(now, Tensor)]
            self._namers[sight] = Namer(self._meanings(sight), self._sights.follower, [*known, *later])
        return self._namers[sight]

    def _meanings(self, sight: Sight) -> Meanings:
        """A model's settings come before a call's own variables, but a variable hides the setting of its name."""
        if sight not in self._in_sight:
            settings: Meanings = {}
            for constructor in self._sights.constructors.get(id(sight.receiver), ()):
                settings |= self._own_words(constructor)
            outer = self._meanings(sight.caller) if sight.caller else {}
            own = self._own_words(sight)
            in_order = dict.fromkeys([*sight.declared, *settings, *own, *outer])
            self._in_sight[sight] = in_order | outer | settings | own | sight.declared
        return self._in_sight[sight]

    def _own_words(self, sight: Sight) -> Meanings:
        if sight not in self._own:
            meanings = self._own[sight] = {}
            for word, values in sight.words.items():
                numbers = [value for value in map(self._run.current, values.values()) if isinstance(value, Size)]
                terms = {number.term for number in numbers}
                if terms:
                    term = terms.pop()
                    meanings[word] = None if terms or isinstance(term, int) else term
        return self._own[sight]


def _gap(unknown: Unknown) -> Gap:
    cause = unknown.cause
    return Gap(cause.reason, cause.site.place(), cause.hint or HINT.format(unknown.label or "x"))
