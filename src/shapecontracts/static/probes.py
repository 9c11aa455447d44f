"""Concrete sizes for what the source leaves free, and the way back from sizes to names."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from ..dims.display import role_of

# name: from an annotation, and so independent of the others. setting: an argument or a `_`.
# data: only known at run time.
Kind = Literal["name", "setting", "data"]
Pins = Mapping[str, Sequence[int]]  # sizes that the code has turned out to need, for each probe

PROBES = 3
ODD_PROBE = 3  # the first one with odd sizes and more leading axes, for code that needs them
BARE_PROBE = 4  # the second one with no axes for a `*name`
_PRIMES = [n for n in range(3, 4000) if all(n % d for d in range(2, math.isqrt(n) + 1))]
_SMALL = (
    (re.compile(r"kernel"), (3, 5, 7)),
    (re.compile(r"heads?$|head_index|nhead|groups|stride|patch_size|factor|ratio|scale|expan|mult"), (2, 4, 8)),
    (re.compile(r"layers|depth|blocks|levels|stages|dilation|padding|degree|order|top_?k|experts"), (2, 3, 4)),
)
_VARIADIC_RANKS = (1, 2, 1, 3, 0)
LOOKS_LIKE_A_SIZE = re.compile(
    r"(dim|size|chan(nel)?s?|features|hidden|width|classes|vocab|embed|embd|heads?|layers|planes|len|length)$|^(n|d|num|c)_|_ch$"
)


class Probe:
    """One choice of sizes. They are distinct, and most are multiples of 32 so that strides and heads divide them."""

    def __init__(self, index: int, pins: Pins) -> None:
        self.index = index
        self.pins = pins
        self.variadic_name = ""
        self.side_by_side: list[set[str]] = []  # the names of each made-up tensor
        self.names_may_be_related = False  # by an offset that has been left at 0, as with a cache of earlier steps
        self.sizes: dict[str, int] = {}
        self.kinds: dict[str, Kind] = {}

    def size(self, name: str, kind: Kind) -> int:
        if name not in self.sizes:
            column = self.index % PROBES
            self.sizes[name] = self.pins[name][column] if name in self.pins else self._fresh(name, kind, column)
        if kind == "name" or name not in self.kinds:
            self.kinds[name] = kind
        return self.sizes[name]

    def _fresh(self, name: str, kind: Kind, column: int) -> int:
        small = next((sizes for pattern, sizes in _SMALL if pattern.search(name.lower())), None)
        is_a_side = kind == "name" and name == "depth"
        if small and kind != "data" and not is_a_side and not name.startswith("d_"):
            return small[column]
        count = len(self.sizes) + 1
        # The last probe has its sizes in falling order, for code that needs one to be the larger.
        prime = _PRIMES[(count, 2 * count + 1, 40 - count)[column] % len(_PRIMES)]
        role = "batch" if name.startswith("*") else role_of(name)
        return prime * {"batch": 1, "time": 4}.get(role or "", 32) + (self.index == ODD_PROBE)

    def variadic(self, name: str) -> tuple[int, ...]:
        """All `*names` get the same axes, as code often needs them to broadcast."""
        self.variadic_name = self.variadic_name or name
        return tuple(self.size(f"*{axis}", "name") for axis in reversed(range(_VARIADIC_RANKS[self.index])))


class Term(NamedTuple):
    """`factor` times the product of some free sizes."""

    factor: int
    names: tuple[str, ...]

    def __str__(self) -> str:
        return "*".join([str(self.factor)] * (self.factor != 1 or not self.names) + list(self.names))


def _free(probes: Sequence[Probe]) -> list[str]:
    """The names that vary between the probes, those of annotations first."""
    shared = [name for name in probes[0].sizes if all(name in probe.sizes for probe in probes)]
    varying = [name for name in shared if len({probe.sizes[name] for probe in probes}) > 1]
    return sorted(varying, key=lambda name: (name in probes[0].pins, probes[0].kinds[name] != "name"))[:16]


def as_term(values: Sequence[int], probes: Sequence[Probe]) -> Term | None:
    """The simplest product that gives these values, one for each probe."""
    free = _free(probes)
    for count in range(4):
        for names in itertools.combinations_with_replacement(free, count):
            products = [math.prod(probe.sizes[name] for name in names) for probe in probes]
            factor = values[0] // products[0] if all(products) else 0
            if all(value == factor * product for value, product in zip(values, products, strict=True)):
                return Term(factor, names)
    return None


def in_words(values: Sequence[int], probes: Sequence[Probe]) -> str | None:
    """A size in the notation: `2*d`, `h//2`, `seq-1`, `a+b`. None if it is nothing so simple, or has no name."""
    spelled = [str(term)] if (term := as_term(values, probes)) else []
    pairs = {
        name: [(probe.sizes[name], value) for probe, value in zip(probes, values, strict=True)]
        for name in _free(probes)
    }
    for name, sizes in pairs.items():
        for divisor in (1, 2, 4, 8, 16, 32):
            if len(offsets := {value - size // divisor for size, value in sizes}) == 1:
                offset = offsets.pop()
                spelled.append(name + f"//{divisor}" * (divisor > 1) + f"{offset:+}" * bool(offset))
    for one, other in itertools.permutations(pairs, 2):
        both = [(a, b, value) for (a, value), (b, _) in zip(pairs[one], pairs[other], strict=True)]
        spelled += [f"{one}+{other}"] * all(a + b == value for a, b, value in both)
        spelled += [f"{one}//{other}"] * all(b and a // b == value for a, b, value in both)
    return spelled[0] if spelled and not re.search(r"@|(?<!\w)\*", spelled[0]) else None
