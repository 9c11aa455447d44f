"""Puts together what the runs of a file have seen. Real calls outrank made-up ones, and no probe is ever shown."""

import ast
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal

from ...findings.finding import Place, Span
from ...findings.sites import Site
from ...findings.source import Function
from ..report import Report
from ..sizes.probes import SHALLOW_PROBE, World
from ..source import Source, statements_in
from .known import Gap, KnownShape, LayerCall, LayerSpot, TensorSpot, distinct, shared
from .spots import Found, Reading, read

if TYPE_CHECKING:
    from ..run import Run

RunIn = Callable[[int, World], "Run"]  # the run with a probe, in a world
Start = Literal["script", "forward", "helper"]  # the last two are calls that we have made up

_MOST_GUESSES_TRIED_ALONE = 2
_UNREACHED = "no call that we follow reaches this line"
_REACH_IT = "a call that reaches it would help"
_BLIND = "no call that we could follow gives this function's tensors, and its code doesn't tell their axes"
_CALL_IT = 'a call in a script of the project would help, or hints such as `x: Float[Tensor, "batch d"]`'


class Survey:
    """Of one file."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._real, self._made_up = Reading(), Reading()
        self._has_guessed = False
        self._reached: set[ast.AST] = set()
        self._waiting: list[tuple[RunIn, World, Start]] = []

    def add(self, run_in: RunIn, world: World, start: Start) -> None:
        """Its further runs are left for `fill`, so that they neither delay the findings nor spend their budget."""
        self._waiting.append((run_in, world, start))

    def _read(self, run_in: RunIn, world: World, start: Start) -> None:
        first = run_in(0, world)
        assert first.sights is not None
        self._reached |= first.sights.assigned
        reading = read(first, self._source)
        if not reading.tensors:
            return
        has_probes = bool(first.probe.sizes)
        self._has_guessed |= start == "forward" and bool(first.outcome.defaults)
        pool = self._real if start == "script" else self._made_up
        if len(first.sights.blind_guesses) > 1:  # other guesses may only work together, and they are too many to try
            self._has_guessed = True
            _pool(pool, _as_unknown(reading, self._source), may_lose=False)
            return
        if has_probes or first.has_asked_for_features:
            reading = _confirmed(reading, read(_second_run(first, run_in, world), self._source), has_probes)
        for other in _other_guesses(first, run_in, world):
            self._has_guessed = True
            _widen(reading, _confirmed(read(other, self._source), Reading(), has_probes=True))
        _pool(pool, reading, may_lose=start != "helper")

    def fill(self, report: Report, forwards: Iterable[Function] = ()) -> None:
        while self._waiting:
            self._read(*self._waiting.pop(0))
        for node, found in {**self._real.tensors, **self._made_up.tensors}.items():
            real, made_up = self._real.tensors.get(node), self._made_up.tensors.get(node)
            spot = _spot(real or found, is_made_up=real is None)
            if spot.gap and made_up and (other := _spot(made_up, is_made_up=True)).shape:
                spot = other
            if span := self._span(node):
                report.shapes[span] = spot
            report.depends_on_callers |= _depends_on_callers(found, spot)
        report.depends_on_callers |= self._has_guessed
        for node, (kind, calls) in {**self._made_up.layers, **self._real.layers}.items():
            if span := self._span(node):
                report.layers[span] = LayerSpot(kind, tuple(calls))
        for target in (target for forward in forwards for target in _assigned_names(forward)):
            span = self._span(target)
            if span and target not in self._reached and span not in report.shapes:
                report.shapes[span] = TensorSpot(gap=Gap(_UNREACHED, span.place(), _REACH_IT))

    def _span(self, node: ast.AST) -> Span | None:
        return Site(self._source.path, node).extent()


def _depends_on_callers(found: Found, spot: TensorSpot) -> bool:
    """Whether another file may know more of a function's line, or call it with other shapes than this file does."""
    if found.function is None or getattr(found.function, "name", "") == "__init__":
        return False
    is_vague = spot.is_assigned and (spot.shape is None or not spot.shape.is_full)
    return is_vague or not spot.is_made_up


def _second_run(first: "Run", run_in: RunIn, world: World) -> "Run":
    """It tells the probes from the true sizes, and takes the branches that are there for an older torch."""
    world = world._replace(lacks_features=first.has_asked_for_features)
    shallow = run_in(SHALLOW_PROBE, world)
    assert first.sights is not None and shallow.sights is not None
    has_gone_as_far = world.lacks_features or first.sights.assigned <= shallow.sights.assigned
    is_as_good = has_gone_as_far and shallow.mishaps <= first.mishaps and not shallow.outcome.is_blocked
    return shallow if is_as_good or 1 not in shallow.probe.sizes.values() else run_in(1, world)


def _other_guesses(first: "Run", run_in: RunIn, world: World) -> Iterator["Run"]:
    """The runs whose axes work out just as well with other guesses, such as one more in front of a Linear's input."""
    assert first.sights is not None
    choices, blind = first.probe.choices, first.sights.blind_guesses
    next_ones = {name: (world.choices.get(name, 0) + 1) % own.usual for name, own in choices.items() if own.usual > 1}
    tries = [next_ones]
    if len(next_ones) <= _MOST_GUESSES_TRIED_ALONE:
        tries += [{name: option} for name, option in next_ones.items()]
    tries += [{name: option} for name in blind for option in range(choices[name].options)]
    worlds = {repr(own): own for own in map(world.choosing, tries)}
    for other in (run_in(0, own) for own in worlds.values() if own.choices != world.choices):
        if other.has_wrong_rank <= first.has_wrong_rank and other.outcome.is_blocked <= first.outcome.is_blocked:
            yield other


def _as_unknown(reading: Reading, source: Source) -> Reading:
    unknown = Reading()
    for node, found in reading.tensors.items():
        gap = Gap(_BLIND, Place(source.path, getattr(found.function, "lineno", 1)), _CALL_IT)
        if getattr(found.function, "name", "") != "__init__":
            unknown.tensors[node] = dataclasses.replace(found, shapes={}, assumed={}, gap=gap)
    return unknown


def _confirmed(first: Reading, second: Reading, has_probes: bool) -> Reading:
    """What is the same for both probes. Where only one has come by, a number needs a known source."""
    if not has_probes:
        return Reading(second.tensors | first.tensors, second.layers | first.layers)
    both = Reading()
    for node, found in (second.tensors | first.tensors).items():
        one, other = (reading.tensors.get(node, Found()) for reading in (first, second))
        shapes, assumed = _agreed(one.shapes, other.shapes), _agreed(one.assumed, other.assumed)
        both.tensors[node] = dataclasses.replace(found, shapes=shapes, assumed=assumed)
    for node, (kind, calls) in (second.layers | first.layers).items():
        twins = second.layers[node][1] if node in first.layers and node in second.layers else []
        both.layers[node] = kind, _agreed_calls(calls, twins)
    return both


def _agreed(ones: Iterable[KnownShape], others: Iterable[KnownShape]) -> dict[KnownShape, None]:
    own, theirs = ({(shape.words, shape.dtype): shape for shape in shapes} for shapes in (ones, others))
    if not own or not theirs:
        return dict.fromkeys(map(_traced_part, [*ones, *others]))
    common = [shape for shape in ones if (shape.words, shape.dtype) in theirs]
    only_own = [shape for key, shape in own.items() if key not in theirs]
    only_theirs = [shape for key, shape in theirs.items() if key not in own]
    if only_own and only_theirs:
        return dict.fromkeys([*common, shared([*only_own, *only_theirs])])
    return dict.fromkeys([*common, *map(_traced_part, [*only_own, *only_theirs])])


def _traced_part(shape: KnownShape) -> KnownShape:
    return shape._replace(axes=tuple(axis if axis.is_traced else axis._replace(size=None) for axis in shape.axes))


def _agreed_calls(calls: Sequence[LayerCall], others: Sequence[LayerCall]) -> list[LayerCall]:
    def agreed(own: Sequence[KnownShape | None], theirs: Sequence[KnownShape | None]) -> tuple[KnownShape | None, ...]:
        twins = theirs if len(own) == len(theirs) else [None] * len(own)
        pairs = zip(own, twins, strict=True)
        return tuple(one and (shared([one, twin]) if twin else _traced_part(one)) for one, twin in pairs)

    twins = [*others, *[LayerCall((), ())] * len(calls)]
    pairs = zip(calls, twins, strict=False)
    return [LayerCall(agreed(call.inputs, twin.inputs), agreed(call.outputs, twin.outputs)) for call, twin in pairs]


def _widen(reading: Reading, other: Reading) -> None:
    for node in reading.tensors.keys() & other.tensors.keys():
        reading.tensors[node].shapes |= other.tensors[node].shapes
        reading.tensors[node].assumed |= other.tensors[node].assumed
    for node in reading.layers.keys() & other.layers.keys():
        reading.layers[node][1].extend(other.layers[node][1])


def _pool(pool: Reading, reading: Reading, may_lose: bool) -> None:
    """`may_lose`: where this start doesn't know a shape, what the others know needn't hold."""
    for node, found in reading.tensors.items():
        kept = pool.tensors.setdefault(node, Found(found.is_assigned, found.function))
        kept.shapes |= found.shapes
        kept.assumed |= found.assumed
        kept.others |= found.others
        kept.gap = kept.gap or found.gap
        kept.is_lost |= found.is_lost and may_lose
    for node, (kind, calls) in reading.layers.items():
        known = pool.layers.get(node, (kind, []))[1]
        pool.layers[node] = kind, list(dict.fromkeys([*known, *calls]))


def _spot(found: Found, is_made_up: bool) -> TensorSpot:
    """What is only assumed is no knowledge by itself, but it widens what other calls have shown."""
    shapes = distinct([*found.shapes, *found.assumed]) if found.shapes else ()
    gap = None if shapes and not found.is_lost else found.gap
    return TensorSpot(shapes, gap, found.is_assigned, is_made_up, found.others)


def _assigned_names(function: Function) -> Iterator[ast.Name]:
    statements = (node for node in statements_in(function) if isinstance(node, ast.Assign))
    for target in (target for statement in statements for target in statement.targets):
        yield from (name for name in getattr(target, "elts", [target]) if isinstance(name, ast.Name) and name.id != "_")
