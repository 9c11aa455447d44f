"""Decides whether shapes agree with their dims and with each other.

torch.compile traces this file, so it keeps to plain loops, dicts and tuples.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .expressions import evaluate
from .notation import Axis, Dims

Shape = tuple[Any, ...]  # ints, torch's symbolic ints, or None where a nested tensor is ragged
Holds = Callable[[Any], bool]  # decides a comparison of sizes, which may be symbolic


class Claim(NamedTuple):
    """That the value called `label`, which has `shape`, should have `dims`."""

    label: str
    dims: Dims
    shape: Shape
    values: Mapping[str, Any]  # what each `{...}` in the dims stood for
    array: Any = None


class Choice(NamedTuple):
    """A union: the claims of one arm must hold."""

    arms: tuple[tuple["Claim | Choice", ...], ...]


class Span(NamedTuple):
    """What a `*name` stands for. While only `*#name` has been seen, it may still grow."""

    shape: Shape
    may_grow: bool


class Conflict(NamedTuple):
    """Why a claim fails. With no axis, the number of axes is wrong."""

    claim: Claim
    axis: Axis | None = None
    start: int = 0
    stop: int = 0
    expected: Any = None


class Origin(NamedTuple):
    """Who first gave a name its size. `position` is None if that was not an axis of a value."""

    label: str
    position: int | None = None

    @property
    def text(self) -> str:
        return self.label if self.position is None else f"axis {self.position} of {self.label}"


Given = Mapping[str, tuple[Any, str]]  # name -> its size and where that came from


def join(known: Span | None, shape: Shape, broadcast: bool, holds: Holds = bool) -> Span | None:
    """What a `*name` stands for after it has met `shape`; None if the two disagree."""
    if known is None:
        return Span(shape, broadcast)
    if (len(shape) > len(known.shape) and not known.may_grow) or (len(shape) < len(known.shape) and not broadcast):
        return None
    rank = max(len(shape), len(known.shape))
    old_sizes = (1,) * (rank - len(known.shape)) + tuple(known.shape)
    new_sizes = (1,) * (rank - len(shape)) + tuple(shape)
    joined = []
    for old, new in zip(old_sizes, new_sizes, strict=True):
        if old is None or (known.may_grow and holds(old == 1)):
            joined.append(new)
        elif new is None or (broadcast and holds(new == 1)) or holds(old == new):
            joined.append(old)
        else:
            return None
    return Span(tuple(joined), broadcast and known.may_grow)


class Bindings:
    """The sizes that names have taken so far in one call."""

    def __init__(self, given: Given, holds: Holds = bool) -> None:
        self.holds = holds
        self.sizes: dict[str, Any] = {name: size for name, (size, _) in given.items()}
        self.origins: dict[str, Origin] = {name: Origin(source) for name, (_, source) in given.items()}
        self.waiting: list[tuple[Claim, Axis, int]] = []  # arithmetic, until its names are known

    def copy(self) -> "Bindings":
        twin = Bindings({}, self.holds)
        twin.sizes, twin.origins, twin.waiting = dict(self.sizes), dict(self.origins), list(self.waiting)
        return twin

    def bind(self, claim: Claim) -> Conflict | None:
        """Take a claim in. After a conflict the bindings are only good for explaining it."""
        if not claim.dims.fits_rank(len(claim.shape)):
            return Conflict(claim)
        for axis, start, stop in claim.dims.spans(len(claim.shape)):
            conflict = self._bind_span(claim, axis, start, stop) if axis.variadic else self._bind(claim, axis, start)
            if conflict is not None:
                return conflict
        return self._work_out_waiting()

    def _bind(self, claim: Claim, axis: Axis, position: int) -> Conflict | None:
        size = claim.shape[position]
        if size is None or (axis.broadcast and self.holds(size == 1)):
            return None
        expected = axis.size
        if axis.expr is not None:
            self.waiting.append((claim, axis, position))
        elif axis.name is not None and axis.name in self.sizes:
            expected = self.sizes[axis.name]
        elif axis.name is not None:
            self.sizes[axis.name], self.origins[axis.name] = size, Origin(claim.label, position)
        if expected is None or self.holds(size == expected):
            return None
        return Conflict(claim, axis, position, position + 1, expected)

    def _bind_span(self, claim: Claim, axis: Axis, start: int, stop: int) -> Conflict | None:
        if axis.name is None:
            return None
        known = self.sizes.get(axis.name)
        joined = join(known, claim.shape[start:stop], axis.broadcast, self.holds)
        if joined is None:
            return Conflict(claim, axis, start, stop, self.sizes[axis.name].shape)
        self.sizes[axis.name] = joined
        if known is None or (known.may_grow and not axis.broadcast):
            self.origins[axis.name] = Origin(claim.label)
        return None

    def _work_out_waiting(self) -> Conflict | None:
        waiting, self.waiting = self.waiting, []
        for claim, axis, position in waiting:
            if axis.expr is None or any(name not in self.sizes for name in axis.needs):
                self.waiting.append((claim, axis, position))
                continue
            try:
                expected = evaluate(axis.expr, self.sizes, claim.values)
            except (ArithmeticError, ValueError):
                return Conflict(claim, axis, position, position + 1)
            if not self.holds(claim.shape[position] == expected):
                return Conflict(claim, axis, position, position + 1, expected)
        return None


def solve(items: Sequence[Claim | Choice], states: list[Bindings]) -> list[Bindings]:
    """Every way in which the items can hold, starting from (and using up) the given states."""
    for item in items:
        if isinstance(item, Claim):
            states = [state for state in states if state.bind(item) is None]
            continue
        outcomes: list[Bindings] = []
        for arm in item.arms:
            for state in solve(arm, [state.copy() for state in states]):
                # Without this, a long list of unions would double the states at each element.
                if not any(_same(state, other) for other in outcomes):
                    outcomes.append(state)
        states = outcomes
    return states


def _same(one: Bindings, other: Bindings) -> bool:
    return _outline(one) == _outline(other)


def _outline(state: Bindings) -> tuple[Any, ...]:
    return state.sizes, [(axis.text, claim.shape[position]) for claim, axis, position in state.waiting]


def likeliest(items: Sequence[Claim | Choice], state: Bindings) -> list[Claim]:
    """The claims with one arm picked from each union: one that fits, else one of the right rank."""
    claims: list[Claim] = []
    for item in items:
        if isinstance(item, Claim):
            state.bind(item)
            claims.append(item)
            continue
        arms = [arm for arm in item.arms if solve(arm, [state.copy()])]
        arms += [arm for arm in item.arms if all(_rank_fits(inner) for inner in arm)]
        claims += likeliest(arms[0] if arms else item.arms[0], state)
    return claims


def _rank_fits(item: Claim | Choice) -> bool:
    return isinstance(item, Choice) or item.dims.fits_rank(len(item.shape))


def first_conflict(claims: Sequence[Claim], state: Bindings) -> Conflict | None:
    for claim in claims:
        conflict = state.bind(claim)
        if conflict is not None:
            return conflict
    return None
