"""Searches along one line of sizes: for one that works, and for the rule that all such sizes follow. No torch."""

import enum
import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

_LONGEST_SHORT_STEP = 32  # each of its remainders is tried; of a longer step, only some
_STEPS = sorted({*range(1, _LONGEST_SHORT_STEP + 1), *(odd << n for odd in (1, 3, 5, 7) for n in range(10))})
_GAPS = (*range(1, 11), 12, 14, 16, 18, 24, 27, 32, 64, 128, 256)  # products of usual strides
_USUAL_SIZES = (28, 96, 160, 192, 224, 240, 288, 299, 320, 336, 384, 448, 518, 640, *(1 << n for n in range(11)))
_IRREGULAR_BELOW = 16  # small sizes may work by accident, as when a side of 1 broadcasts
_WIDE = 128  # a rule that has held this far is not expected to resume beyond its end
_IN_A_ROW = 8
_SPOT_CHECKS = 12


class Verdict(enum.Enum):
    WORKS = enum.auto()
    TOO_SMALL = enum.auto()
    TOO_LARGE = enum.auto()
    FAILS = enum.auto()
    UNKNOWN = enum.auto()  # the run would cost too much


class Rule(NamedTuple):
    start: int
    end: int
    step: int
    remainders: frozenset[int]


class Line:
    def __init__(self, judge: Callable[[int], Verdict], origin: int, limit: int) -> None:
        self.origin = origin
        self.bounds = range(1, limit + 1)
        self._judge = judge
        self._verdicts: dict[int, Verdict] = {}

    def verdict(self, size: int) -> Verdict:
        if size not in self.bounds:
            return Verdict.UNKNOWN
        if size not in self._verdicts:
            self._verdicts[size] = self._judge(size)
            if self._verdicts[size] is Verdict.UNKNOWN:  # the search goes no further that way
                bounds = self.bounds
                shorter = range(bounds.start, max(size // 2, self.origin) + 1)
                self.bounds = shorter if size > self.origin else range(size + 1, bounds.stop)
        return self._verdicts[size]

    @property
    def works(self) -> list[int]:
        return sorted(size for size, verdict in self._verdicts.items() if verdict is Verdict.WORKS)

    @property
    def fails(self) -> list[int]:
        not_failures = (Verdict.WORKS, Verdict.UNKNOWN)
        return sorted(size for size, verdict in self._verdicts.items() if verdict not in not_failures)

    def by_halving(self) -> int | None:
        """Where features grow with the input, as before a Linear, the near edge of the range that works."""
        wrong = self.verdict(self.origin)
        if wrong not in (Verdict.TOO_SMALL, Verdict.TOO_LARGE):
            return None
        near = self.origin
        far = 1 if wrong is Verdict.TOO_LARGE else near * 2
        while far > near and self.verdict(far) is wrong:
            near, far = far, far * 2
        while abs(far - near) > 1:
            middle = (near + far) // 2
            near, far = (middle, far) if self.verdict(middle) is wrong else (near, middle)
        return far if self.verdict(far) is Verdict.WORKS else None

    def by_steps(self, direction: int) -> int | None:
        """Where sides must halve evenly, as in a U-Net, the next multiple of a power of 2 that works."""
        for multiple in (1, 2, 4, 8, 16, 32, 64, 128):
            above, below = (self.origin // multiple + 1) * multiple, (self.origin - 1) // multiple * multiple
            size = above if direction > 0 else below
            if self.verdict(size) is Verdict.WORKS:
                return size
        return None

    def any_working(self) -> int | None:
        if self.verdict(self.origin) is Verdict.WORKS:
            return self.origin
        found = self.by_halving() or self.by_steps(1) or self.by_steps(-1)
        return found or next((size for size in self._guesses() if self.verdict(size) is Verdict.WORKS), None)

    def _guesses(self) -> Iterator[int]:
        yield from sorted(_USUAL_SIZES, key=lambda size: abs(size - self.origin))
        yield from range(self.origin + 1, self.origin + _LONGEST_SHORT_STEP + 1)
        # A range that works may hide among sizes that fail before they are seen to be too small or too large.
        small = [size for size, verdict in self._verdicts.items() if verdict is Verdict.TOO_SMALL]
        start = max(small, default=0) + 1
        yield from range(start, start + 2 * _LONGEST_SHORT_STEP)

    def settled_rule(self) -> Rule | None:
        """Takes the simplest rule that fits all verdicts so far, and tests it, until one stands. The origin works."""
        size = self.origin
        while self.verdict(size) is Verdict.WORKS:  # from below, so as to stop where runs get too costly
            size *= 2
        while True:
            rule = self._simplest_rule()
            tests = self._tests_of(rule) if rule else self._spread
            test = next((size for size in tests if size in self.bounds and size not in self._verdicts), None)
            if test is None:
                return rule
            self.verdict(test)

    def _simplest_rule(self) -> Rule | None:
        works, fails = self.works, self.fails
        for step in _STEPS if works else ():
            accidents = sum(size < max(_IRREGULAR_BELOW, 2 * min(step, _LONGEST_SHORT_STEP)) for size in works)
            for start in works[: accidents + 1]:
                good = {size % step for size in works if size >= start}
                bad = {size % step for size in fails if start < size < works[-1]}
                if good.isdisjoint(bad) and step <= _LONGEST_SHORT_STEP:
                    return Rule(start, works[-1], step, frozenset(good))
                if good.isdisjoint(bad) and works[-1] - start >= step:
                    return Rule(start, works[-1], step, _bridged(good, bad, step))
        return None

    def _tests_of(self, rule: Rule) -> Iterator[int]:
        """Those that most likely refute it come first."""
        start, end, step, remainders = rule
        members = [size for size in self.bounds if size % step in remainders]
        inside = [size for size in members if start < size < end]
        if len(inside) <= _SPOT_CHECKS:
            yield from inside
        yield from range(start, end) if end - start <= _LONGEST_SHORT_STEP else self._within(rule)
        yield from self._next_halving([size for size in members if size > end])
        yield from self._next_halving([size for size in reversed(members) if size < start])
        if members and end < members[-1]:
            yield from (end + gap for gap in _GAPS if gap <= 2 or gap > end - start or end - start < _WIDE)
            yield from (size for size in _USUAL_SIZES if end < size <= 4 * end)
        if members and start > members[0]:
            yield from (start - gap for gap in _GAPS)
        last_accident = max((size for size in self.works if size < start), default=0)
        yield from range(1, min(start, last_accident + _IN_A_ROW))

    def _within(self, rule: Rule) -> Iterator[int]:
        start, end, step, remainders = rule
        first = max(start, min(self.origin, end - max(step, _IN_A_ROW)))
        seen = {size % step for size in self._verdicts if start <= size <= end}
        wanted = range(step) if step <= _LONGEST_SHORT_STEP else _telling_remainders(remainders, seen, step)
        yield from (first + (remainder - first) % step for remainder in wanted if remainder not in seen)
        yield from range(first, first + _IN_A_ROW)
        yield from range(start, start + _IN_A_ROW)
        for size in self._spread:
            member = next(near for near in range(size, size + step) if near % step in remainders)
            yield from (near for near in (member, size) if start < near < end)

    @property
    def _spread(self) -> list[int]:
        """Over all orders of magnitude, and with no regard to round numbers."""
        draw, lowest = random.Random(0).random, min(_IN_A_ROW, self.bounds.stop)
        growth = self.bounds.stop / lowest
        return [int(lowest * growth ** ((index + draw()) / _SPOT_CHECKS)) for index in range(_SPOT_CHECKS)]

    def _next_halving(self, beyond: list[int]) -> Iterator[int]:
        """Toward the edge, among the sizes that follow the rule beyond those that work. The nearest come first."""
        failing = next((index for index, size in enumerate(beyond) if size in self._verdicts), None)
        if failing is None:
            yield from beyond[-1:]
        elif failing:
            yield beyond[0] if failing > _IN_A_ROW and _is_round(beyond[0] - 1) else beyond[failing // 2]


def _neighbours(remainders: Iterable[int], step: int) -> Iterator[tuple[int, int]]:
    """Around the circle: the last is followed by the first, one step on."""
    ordered = sorted(remainders)
    return itertools.pairwise([*ordered, ordered[0] + step])


def _bridged(good: set[int], bad: set[int], step: int) -> frozenset[int]:
    """Of a long step, the remainders between two that work are taken to work."""
    spans = [range(low, high) for low, high in _neighbours(good | bad, step) if {low, high % step} <= good]
    return frozenset(good).union(between % step for span in spans for between in span)


def _telling_remainders(good: frozenset[int], seen: set[int], step: int) -> Iterator[int]:
    """Those at the edges of what works, and those that a shorter step would have."""
    for low, high in _neighbours(seen, step):
        if (low in good) != (high % step in good):
            nearest = low + 1 if low in good else high - 1
            yield (nearest if len(good) == 1 else (low + high) // 2) % step
    yield from ((min(good) + step // parts) % step for parts in (2, 3, 4, 5, 7))


def _is_round(size: int) -> bool:
    """A limit is most often a power of 2."""
    return size.bit_count() == 1
