"""The way back from probe sizes to names."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ...rules.operation import Layer, Operand, Operation
from .probes import Probe

_MOST_NAMES = 20


class Formula(NamedTuple):
    """A size in terms of free ones. `template` has a `{}` for each of `names`."""

    template: str
    names: tuple[str, ...]


class Product(NamedTuple):
    """`factor` times the product of some free sizes."""

    factor: int
    names: tuple[str, ...]

    def formula(self) -> Formula:
        shown = [] if self.factor == 1 and self.names else [str(self.factor)]
        return Formula("*".join(shown + ["{}"] * len(self.names)), self.names)


def _free(probes: Sequence[Probe]) -> list[str]:
    """The names that vary between the probes, those of annotations first."""
    first = probes[0]
    shared = [name for name in first.sizes if all(name in probe.sizes for probe in probes)]
    varying = [name for name in shared if len({probe.sizes[name] for probe in probes}) > 1]
    return sorted(varying, key=lambda name: (name in first.world.pins, first.kinds[name] != "name"))


def as_term(values: Sequence[int], probes: Sequence[Probe]) -> Product | None:
    """The simplest product that gives these values, one for each probe."""
    pairs = list(zip(values, probes, strict=True))
    dividing = [n for n in _free(probes) if all(p.sizes[n] and value % p.sizes[n] == 0 for value, p in pairs)]
    for count in range(4):
        for names in itertools.combinations_with_replacement(dividing[:_MOST_NAMES], count):
            products = [math.prod(probe.sizes[name] for name in names) for probe in probes]
            factor = values[0] // products[0]
            if all(value == factor * product for value, product in zip(values, products, strict=True)):
                return Product(factor, names)
    return None


def _formulas(values: Sequence[int], probes: Sequence[Probe]) -> Iterator[Formula]:
    if term := as_term(values, probes):
        yield term.formula()
    sizes = {name: [probe.sizes[name] for probe in probes] for name in _free(probes)[:_MOST_NAMES]}
    for name, divisor in itertools.product(sizes, (1, 2, 4, 8, 16, 32)):
        offset, *others = {value - size // divisor for size, value in zip(sizes[name], values, strict=True)}
        if not others:
            quotient = "{}" if divisor == 1 else f"{{}}//{divisor}"
            yield Formula(f"{quotient}{offset:+}" if offset else quotient, (name,))
    for one, other in itertools.permutations(sizes, 2):
        triples = list(zip(sizes[one], sizes[other], values, strict=True))
        if all(a + b == value for a, b, value in triples):
            yield Formula("{}+{}", (one, other))
        for offset in (-1, 1):
            if all((a + offset) * b == value for a, b, value in triples):
                yield Formula(f"({{}}{offset:+})*{{}}", (one, other))
        if all(b and a // b == value for a, b, value in triples):
            yield Formula("{}//{}", (one, other))


def as_formula(values: Sequence[int], probes: Sequence[Probe]) -> Formula | None:
    return next(_formulas(values, probes), None)


def in_words(values: Sequence[int], probes: Sequence[Probe]) -> str | None:
    """A size in the notation: `2*d`, `h//2`, `seq-1`, `a+b`. None if it is nothing so simple, or has no name."""
    formula, labels = as_formula(values, probes), probes[0].labels
    if formula is None or not all(name in labels for name in formula.names):
        return None
    return formula.template.format(*(labels[name] for name in formula.names))


def shape_in_words(shapes: Sequence[tuple[int, ...]], probes: Sequence[Probe]) -> tuple[str, ...] | None:
    """One shape for each probe, as a word for each axis. None if they have no common form."""
    start = None
    if len(set(map(len, shapes))) > 1:  # the axes of a `*name`
        spans = [tuple(size for name, size in probe.sizes.items() if name.startswith("*")) for probe in probes]
        pairs = list(zip(shapes, spans, strict=True))
        positions = range(min(map(len, shapes)) + 1)
        start = next((at for at in positions if all(shape[at : at + len(span)] == span for shape, span in pairs)), None)
        if start is None:
            return None
        shapes = [shape[:start] + shape[start + len(span) :] for shape, span in pairs]
    words = [in_words(sizes, probes) or "_" for sizes in zip(*shapes, strict=False)]
    if start is not None:
        words.insert(start, probes[0].variadic_name)
    return tuple(words)


class Wording(NamedTuple):
    """How to show sizes. A rule decides by those of the probe `leading`. Nameless ones show as `unnamed`, if given."""

    probes: Sequence[Probe]
    leading: int
    unnamed: str | None = None

    def size(self, values: Sequence[int]) -> int:
        if len(set(values)) == 1:
            return values[0]
        size = Varying(values[self.leading])
        size.values, size.wording = tuple(values), self
        return size

    def merged(self, versions: Sequence[Any]) -> Any:
        """The same data from each probe as one, whose sizes print as names."""
        lead = versions[self.leading]
        if isinstance(lead, int) and all(isinstance(version, int) for version in versions):
            return lead if isinstance(lead, bool) else self.size([int(version) for version in versions])
        if all(version is lead for version in versions) or any(type(version) is not type(lead) for version in versions):
            return lead
        if isinstance(lead, Layer):
            return self._merged_layer(versions)
        if isinstance(lead, Operand | Operation):
            return dataclasses.replace(lead, **self.merged([vars(version) for version in versions]))
        if isinstance(lead, dict):
            return {key: self.merged([version.get(key, lead[key]) for version in versions]) for key in lead}
        if isinstance(lead, tuple | list) and len(set(map(len, versions))) == 1:
            items = [self.merged(parts) for parts in zip(*versions, strict=True)]
            return getattr(lead, "_make", tuple)(items)
        return lead

    def _merged_layer(self, layers: Sequence[Layer]) -> Layer:
        """Rules read a layer's sizes from the layer itself. Its run is over, so they are replaced in place."""
        lead = layers[self.leading]
        if all(layer.module is not None for layer in layers):
            own = vars(lead.module)
            for name in [name for name, value in own.items() if isinstance(value, int | tuple) and name[0] != "_"]:
                own[name] = self.merged([vars(layer.module).get(name) for layer in layers])
        return lead


def _across_probes(function: Callable[[int, int], int], reflected: bool = False) -> Any:
    def apply(size: "Varying", other: Any) -> Any:
        if not isinstance(other, int):
            return NotImplemented
        others = other.values if isinstance(other, Varying) else (other,) * len(size.values)
        lefts, rights = (others, size.values) if reflected else (size.values, others)
        return size.wording.size(list(map(function, lefts, rights)))

    return apply


class Varying(int):
    """A size that differs between the probes. It computes like a number, and prints as its formula."""

    values: tuple[int, ...]
    wording: Wording

    def __repr__(self) -> str:
        return in_words(self.values, self.wording.probes) or self.wording.unnamed or int.__repr__(self)

    __str__ = __repr__
    __add__ = __radd__ = _across_probes(operator.add)
    __mul__ = __rmul__ = _across_probes(operator.mul)
    __sub__, __rsub__ = _across_probes(operator.sub), _across_probes(operator.sub, reflected=True)
    __floordiv__, __rfloordiv__ = _across_probes(operator.floordiv), _across_probes(operator.floordiv, reflected=True)
