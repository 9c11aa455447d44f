"""Concrete sizes and choices for what the source leaves free."""

import math
import re
from collections.abc import Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import Literal, NamedTuple, TypeVar

from ...dims.display import role_of
from ...findings.sites import Site
from ...rules.roles import OF_DATA
from . import terms
from .size import Origin, Size
from .terms import Symbol, Term, product

T = TypeVar("T")

# name: from an annotation, and so independent of the others. setting: an argument, or a field of a config.
# data: only known at run time.
Kind = Literal["name", "setting", "data"]
_KINDS: dict[Kind, terms.Kind] = {"name": "declared", "setting": "setting", "data": "data"}
_MADE_UP_ROLES = OF_DATA | {"features", "channels"}


class Pin(NamedTuple):
    """The size that the code has turned out to need for a name: `factor` times the product of the `others`."""

    sizes: Sequence[int]  # for each probe, in case that can't be worked out
    factor: int = 0
    others: tuple[str, ...] = ()
    is_forced: bool = False  # one of several unknowns with this name needs it, and the earlier ones may not


Pins = Mapping[str, Pin]

PROBES = 3
ODD_PROBE = 3  # the first one with odd sizes and more leading axes, for code that needs them
BARE_PROBE = 4  # the second one with no axes for a `*name`
ROUND_PROBE = 5  # the first one with sizes that halve ten times, as a deep U-Net needs
SHALLOW_PROBE = 6  # the second one with a single layer, which is quick to follow

_PRIMES = [n for n in range(3, 4000) if all(n % d for d in range(2, math.isqrt(n) + 1))]
_VARIADIC_RANKS = (1, 2, 1, 3, 0, 1, 2)
_COLUMNS = (0, 1, 2, 0, 1, 0, 1)  # for each probe, which of the first three it is a variant of
# What a size is used for decides how large its probe is. These uses need a small one, given for each probe.
_SMALL = {
    "kernel": (3, 5, 7, 3, 5, 3, 5),
    "padding": (1, 2, 3, 0, 2, 1, 2),
    "stride": (1, 2, 4, 1, 2, 1, 2),
    "divisor": (2, 4, 8, 2, 4, 2, 4),
    "count": (2, 3, 4, 2, 3, 2, 3),
}
LARGEST_COUNT = max(_SMALL["count"])
# The others are a prime times the first number, or times the second in a round probe.
_MULTIPLES = {
    "batch": (1, 24),
    "time": (4, 32),
    "length": (1024, 3072),
    **dict.fromkeys(("width", "side", "picture"), (32, 3072)),  # the last is a side of an image from a file
}
# Where the use doesn't tell, as for the names in an annotation, the spelling may.
_SPELLINGS = (
    (re.compile(r"kernel"), "kernel"),
    (re.compile(r"heads?$|head_index|nhead|groups|stride|patch_size|factor|ratio|scale|expan|mult"), "divisor"),
    (re.compile(r"layers?$|^depth|blocks|levels|stages|dilation|degree|order|top_?k|experts"), "count"),
    (re.compile(r"^(h|w|height|width)$"), "side"),
)
_LAYERS = re.compile(r"layers?$")


class World(NamedTuple):
    """What is settled before a run starts."""

    pins: Pins = MappingProxyType({})
    choices: Mapping[str, int] = MappingProxyType({})
    is_round: bool = False
    forgets_defaults: bool = False  # of a call that we have made up
    refused_defaults: tuple[str, ...] = ()  # those that the code itself doesn't accept, such as `vocab_size=-1`
    lacks_features: bool = False  # torch is an older one, which lacks what the code asks it for with `hasattr`
    orders: Sequence[Sequence[str]] = ((),) * PROBES  # names that keep their sizes, as the pins were made to fit them

    def pinning(self, pins: Pins) -> "World":
        return self._replace(pins={**self.pins, **pins})

    def choosing(self, choices: Mapping[str, int]) -> "World":
        changed = {**self.choices, **choices}
        return self._replace(choices={name: changed[name] for name in sorted(changed) if changed[name]})


class Choice(NamedTuple):
    """A guess among a few options. Those past `usual` are only tried to excuse a wrong number of axes."""

    options: int
    usual: int
    is_rank: bool


class Probe:
    """One choice of sizes. They are distinct, and most are multiples of 32 so that strides and heads divide them."""

    def __init__(self, index: int, world: World) -> None:
        self.index = index
        self.world = world
        self.sizes: dict[str, int] = {}
        self.kinds: dict[str, Kind] = {}
        self.uses: dict[str, str] = {}
        self.labels: dict[str, str] = {}  # what messages call a size; not all have a name
        self.terms: dict[str, Term] = {}
        self.roles: dict[Term, str] = {}  # of the axes that we have made up
        self.short_batches: set[int] = set()  # the sizes of batches that may be shorter in a real run
        self.defaults: set[int] = set()  # that a made-up call has left as they are
        self.choices: dict[str, Choice] = {}
        self.shared: set[str] = set()  # names that stand for several unknowns, which may really differ
        self.tied: set[str] = set()  # unless an assert says that they don't
        self.drawn: dict[str, tuple[int, ...]] = {}  # names that take each of these sizes in a real run
        self.variadic_name = ""
        self.side_by_side: list[set[str]] = []  # the names of each made-up tensor
        self.names_may_be_related = False  # by an offset that has been left at 0, as with a cache of earlier steps
        self.order = list(world.orders[_COLUMNS[index]])
        self._owners: dict[str, object] = {}

    @property
    def has_guessed(self) -> bool:
        return bool(self.sizes or self.choices)

    def size(
        self,
        name: str,
        kind: Kind,
        site: Site,
        use: str = "",
        label: str = "",
        owner: object = None,
        draws: Sequence[int] = (),
    ) -> Size:
        """`owner` is the unknown value that the size stands in for, and `draws` are values that it really takes."""
        if owner is not None and self._owners.setdefault(name, owner) is not owner:
            self.shared.add(name)
        if draws:
            self.drawn[name] = tuple(draws)
        if name not in self.order:
            self.order.append(name)
        if name not in self.sizes:
            self.uses[name] = use or _use_by_spelling(label or name, kind)
            pin = Pin(draws) if draws else self.world.pins.get(name)
            self.sizes[name] = self._pinned(pin) if pin else self._fresh(name, self.uses[name])
            if label or name.isidentifier():
                self.labels[name] = label or name
            self.terms[name] = self._term(name, kind, site, None if draws else pin)
        if kind == "name" or name not in self.kinds:
            self.kinds[name] = kind
        return Size.of(self.terms[name], Origin("probe", site, label))

    def _term(self, name: str, kind: Kind, site: Site, pin: Pin | None) -> Term:
        if kind == "data" and pin and pin.others and all(other in self.terms for other in pin.others):
            return product([pin.factor, *(self.terms[other] for other in pin.others)])
        # Other sides may fit a flattened map too.
        is_fixed = pin is not None and len(set(pin.sizes)) == 1 and not pin.others and self.uses[name] != "side"
        is_sure = is_fixed and not self.may_differ(self.sizes[name])
        label = self.labels.get(name, "")
        kind = "data" if kind == "setting" and name.startswith("<") else kind  # an axis of a made-up input
        is_a_role = kind == "data" and label in _MADE_UP_ROLES
        own_name = "" if is_a_role or not label.isidentifier() else label
        symbol = Symbol(self.sizes[name], is_sure, _KINDS[kind], site.path, site.node(), own_name, name)
        if is_a_role:
            self.roles[symbol] = label
        return symbol

    def may_differ(self, size: int, is_of_a_layer: bool = False) -> bool:
        """Whether a number whose source is unknown may be another in a real run."""
        is_of_a_batch = not is_of_a_layer and any(size % batch == 0 for batch in self.short_batches if batch > 1)
        return is_of_a_batch or (size in self.defaults and size > 2)  # or every pair would be in doubt

    def apart(self, size: Size, key: Hashable) -> Size:
        """The same probe, for an axis that need not really have the same size."""
        if not isinstance(size.term, Symbol) or size.term.is_sure:
            return size
        term = size.term._replace(key=(size.term.key, key))
        if size.term in self.roles:
            self.roles[term] = self.roles[size.term]
        return Size.of(term, size.origin)

    def _pinned(self, pin: Pin) -> int:
        if pin.others and all(other in self.sizes for other in pin.others):
            return pin.factor * math.prod(self.sizes[other] for other in pin.others)
        return pin.sizes[_COLUMNS[self.index]]

    def name_of(self, size: int) -> str | None:
        """The one free name whose probe this is, unless that is a small number that could be anything."""
        free = [name for name, own in self.sizes.items() if own == size and name not in self.world.pins]
        is_telling = len(free) == 1 and self.uses[free[0]] not in _SMALL and free[0] not in self.drawn
        return free[0] if is_telling else None

    def _fresh(self, name: str, use: str) -> int:
        if use == "count" and self.index == SHALLOW_PROBE and _LAYERS.search(name):
            return 1
        if use in _SMALL:
            return _SMALL[use][self.index]
        count = self.order.index(name) + 1
        # The last probe has its sizes in falling order, for code that needs one to be the larger.
        positions = count, 2 * count + 1, 40 - count
        prime = _PRIMES[positions[_COLUMNS[self.index]] % len(_PRIMES)]
        usual, rounder = _MULTIPLES[use]
        if self.index == ODD_PROBE:
            return prime * usual + 1
        return prime * (rounder if self.world.is_round or self.index == ROUND_PROBE else usual)

    def variadic(self, name: str, site: Site) -> tuple[int, ...]:
        """All `*names` get the same axes, as code often needs them to broadcast."""
        self.variadic_name = self.variadic_name or name
        axes = reversed(range(_VARIADIC_RANKS[self.index]))
        return tuple(self.size(f"*{axis}", "name", site, "batch") for axis in axes)

    def choose(self, name: str, options: Sequence[T], usual: int | None = None, is_rank: bool = False) -> T:
        """The first option, unless the world says otherwise. A failure counts only if no other one avoids it."""
        if len(options) > 1:
            self.choices.setdefault(name, Choice(len(options), usual or len(options), is_rank))
        return options[self.world.choices.get(name, 0) % len(options)]


def _use_by_spelling(name: str, kind: Kind) -> str:
    role = role_of(name)
    if role in ("batch", "time"):
        return role
    is_a_side = kind == "name" and name == "depth"
    if kind == "data" or is_a_side or name.startswith("d_"):
        return "width"
    return next((use for pattern, use in _SPELLINGS if pattern.search(name.lower())), "width")
