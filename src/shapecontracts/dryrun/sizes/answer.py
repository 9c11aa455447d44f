"""The records that `Trace.valid_sizes` returns, and how they print."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...dims.display import count

_MOST_SPELT_OUT = 3  # stretches of sizes, beyond which a rule reads better


@dataclass(frozen=True, repr=False)
class AxisSizes:
    """The sizes that work for one axis, or for several that were changed together.

    `works` and `fails` were run. The rule that they all follow is: from `start` to the largest that works, the sizes
    that leave one of `remainders` when divided by `step`. If the search has settled on no rule, `step` is None.
    """

    names: tuple[str, ...]
    dims: tuple[int, ...]  # where they are in the first of the inputs
    inputs: tuple[str, ...]  # the parameters of `forward` that were resized; none if there is only one tensor
    works: tuple[int, ...]
    fails: tuple[int, ...]
    start: int | None = None
    step: int | None = None
    remainders: tuple[int, ...] = ()
    condition: str = ""  # such as "if equal" or "at width=64"

    def __contains__(self, size: int) -> bool:
        """By the rule. A size beyond those tried is never in it."""
        return size in self.works or (self._follows_rule(size) and size <= self.works[-1])

    @property
    def tried(self) -> tuple[int, ...]:
        return tuple(sorted(self.works + self.fails))

    def _follows_rule(self, size: int) -> bool:
        return self.step is not None and size >= (self.start or 1) and size % self.step in self.remainders

    def __str__(self) -> str:
        inputs = f"of {_listed(self.inputs, 'and')}" if self.inputs else ""
        subject = " ".join(filter(None, (_listed(self.names, "and"), inputs, self.condition)))
        tried = self.tried
        extent = f"{count(len(tried), 'size')} from {tried[0]} to {tried[-1]}" if tried else "no size"
        return f"{subject}: {self._in_words()} (tried {extent})"

    __repr__ = __str__

    def _in_words(self) -> str:
        if not self.works:
            return "none found"
        if self.step is None or self.start is None:
            return f"{_listed(_stretches(self.works), 'or')}, and perhaps others"
        largest = self.works[-1]
        has_end = any(size > largest and self._follows_rule(size) for size in self.fails)
        stretches = _stretches(size for size in range(self.works[0], largest + 1) if size in self)
        if has_end and len(stretches) <= _MOST_SPELT_OUT:
            return f"only {largest}" if len(self.works) == 1 else _listed(stretches, "or")
        rule = self._rule_in_words(self.start, self.step, largest if has_end else None)
        exceptions = _stretches(size for size in self.works if size < self.start)
        return f"{rule}; also {_listed(exceptions, 'or')}" if exceptions else rule

    def _rule_in_words(self, start: int, step: int, end: int | None) -> str:
        if step == 1 and end:
            return f"{start} to {end}"
        if step == 1:
            return "any" if start == 1 else f"{start} or more"
        words = f"multiples of {step}"
        if self.remainders != (0,):
            words += f" plus {_listed(_stretches(self.remainders), 'or')}"
        if end:
            return f"{words}, from {start} to {end}"
        starts_late = any(size % step in self.remainders for size in range(1, start))
        return f"{words}, from {start}" if starts_late else words


@dataclass(frozen=True, repr=False)
class ValidSizes:
    """Which sizes of its inputs a model takes, as far as they were tried. `note` says why a search fell short."""

    axes: tuple[AxisSizes, ...] = ()
    note: str = ""

    def __str__(self) -> str:
        return "\n".join(filter(None, [*map(str, self.axes), self.note]))

    __repr__ = __str__


def _stretches(sizes: Iterable[int]) -> list[str]:
    """`32 to 35`, `40`"""
    ends: list[list[int]] = []
    for size in sizes:
        if ends and ends[-1][1] == size - 1:
            ends[-1][1] = size
        else:
            ends.append([size, size])
    return [str(first) if first == last else f"{first} to {last}" for first, last in ends]


def _listed(words: Sequence[str], conjunction: str) -> str:
    return f" {conjunction} ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))
