"""Tells, from one failure as each probe has met it, whether other sizes could have avoided it."""

import itertools
import math
from collections.abc import Sequence

from ...rules.operation import UNTOLD, Clash
from .failures import Failure, Premise
from .probes import PROBES, Pin, Pins, Probe
from .words import as_formula, as_term

# Here the two numbers need not be equal, so neither says what the other should be.
_NO_EQUATION = ("no-such-axis", "layer-arguments", "input-too-small")
_MATTERS_OF_DIVIDING = ("view", "view-size")
_MOST_CHANNELS = 4


def is_unavoidable(versions: Sequence[Failure], probes: Sequence[Probe], heeds_conditions: bool = True) -> bool:
    first, clashes = versions[0], [failure.clash for failure in versions if failure.clash]
    pins = probes[0].world.pins
    if any(pin.is_forced or name in first.shared for name, pin in pins.items()):  # what one needed was put on another
        return False
    if len({frozenset(mark for mark in failure.marks if isinstance(mark, Premise)) for failure in versions}) > 1:
        return False
    if len(clashes) < len(versions):
        return not clashes
    if UNTOLD in clashes:
        return bool(first.numbers) and len({failure.numbers for failure in versions}) == 1
    ones, others = zip(*clashes, strict=True)
    if ones == others:
        return False
    if len(set(clashes)) == 1 or _never_divides(versions, others):
        return True
    # An unknown condition may be just what keeps such sizes out of its branch.
    if (first.conditions and heeds_conditions) or first.rule in (*_NO_EQUATION, *_MATTERS_OF_DIVIDING):
        return False
    formulas = [as_formula(sizes, probes) for sizes in (ones, others)]
    names = [name for formula in formulas if formula for name in formula.names]
    if all(formulas) and len(names) == 1 and _is_never_that(names[0], clashes[0], probes[0]):
        return True
    if any(first.shared.intersection(formula.names) for formula in formulas if formula):
        return False
    if offset_of(versions) is not None or _lacks_whole_rows(ones, others, probes):
        return not first.shared
    return _ties_axes_of_one_tensor(ones, others, probes) or _needs_equal_names(ones, others, probes)


def is_an_equation(failure: Failure) -> bool:
    """Whether its two sizes must be equal. Beside a view's -1, one only has to divide the other."""
    has_open_size = failure.rule in _MATTERS_OF_DIVIDING and -1 in failure.numbers
    return failure.rule not in _NO_EQUATION and not has_open_size


def offset_of(versions: Sequence[Failure]) -> int | None:
    """By how much two varying sizes differ, if that is the same in every version."""
    clashes = {failure.clash for failure in versions if failure.clash}
    offsets = {one - other for one, other in clashes}
    return offsets.pop() if len(clashes) > 1 and len(offsets) == 1 else None


def _is_never_that(name: str, clash: tuple[int, int], probe: Probe) -> bool:
    """A size that is drawn at random is no constant, and a picture's side is no number of channels."""
    is_a_side = probe.uses[name] == "picture" and max(clash) >= probe.sizes[name] // 2
    return name in probe.drawn or (is_a_side and min(clash) <= _MOST_CHANNELS)


def _lacks_whole_rows(ones: Sequence[int], others: Sequence[int], probes: Sequence[Probe]) -> bool:
    """`(seq-1)*batch` is never `seq*batch`."""
    gap = as_term([abs(one - other) for one, other in zip(ones, others, strict=True)], probes)
    terms = filter(None, (as_term(sizes, probes) for sizes in (ones, others)))
    return gap is not None and bool(gap.names) and any(set(gap.names) < set(term.names) for term in terms)


def _never_divides(versions: Sequence[Failure], wanted: Sequence[int]) -> bool:
    """A map of 16 channels never flattens to 1,000 features, whatever its sides."""
    if len(set(wanted)) > 1 or len({len(failure.flattened) for failure in versions}) > 1:
        return False
    axes = zip(*(failure.flattened for failure in versions), strict=True)
    fixed = math.prod(sizes[0] for sizes in axes if len(set(sizes)) == 1)
    return fixed > 0 and wanted[0] % fixed != 0


def _needs_equal_names(ones: Sequence[int], others: Sequence[int], probes: Sequence[Probe]) -> bool:
    one, other = as_term(ones, probes), as_term(others, probes)
    if not (one and other and one.names and other.names):
        return False
    if one.names == other.names:
        return True
    differing = set(one.names) ^ set(other.names)
    are_independent = _are_declared(differing, probes[0]) and not probes[0].names_may_be_related
    return bool(differing) and are_independent and one.factor == other.factor


def _are_declared(names: set[str], probe: Probe) -> bool:
    return all(probe.kinds[name] == "name" and name not in probe.world.pins for name in names)


def _ties_axes_of_one_tensor(ones: Sequence[int], others: Sequence[int], probes: Sequence[Probe]) -> bool:
    """One input may well be twice as high as another. Its channels are not half its own width."""
    one, other = as_formula(ones, probes), as_formula(others, probes)
    if not (one and other and one.names and other.names) or set(one.names) & set(other.names):
        return False
    names, first = {*one.names, *other.names}, probes[0]
    is_one_name = "{}" in (one.template, other.template)
    return is_one_name and _are_declared(names, first) and any(names <= together for together in first.side_by_side)


def pin_for(clashes: Sequence[Clash], probes: Sequence[Probe], shared: frozenset[str] = frozenset()) -> Pins | None:
    """The size that one free name must have for two sizes to agree. `shared`: as in a Failure."""
    pairs = [clash for clash in clashes if clash and clash != UNTOLD]
    if len(pairs) < len(probes):
        return None
    ones, others = zip(*pairs, strict=True)
    settled = {*probes[0].world.pins, *probes[0].drawn}
    for mine, theirs in ((ones, others), (others, ones)):
        term = as_term(mine, probes)
        if term and len(term.names) == 1 and term.names[0] not in settled and term.factor > 0:
            if all(size > 0 and size % term.factor == 0 for size in theirs):
                sizes = [size // term.factor for size in theirs]
                factor, names = as_term(sizes, probes) or (0, ())
                return {term.names[0]: Pin(sizes, factor, names, term.names[0] in shared)}
    return None


def clashing_names(failure: Failure, probe: Probe) -> list[str]:
    """The free names whose probes are among the two sizes that disagree."""
    return [name for size in failure.clash or () if (name := probe.name_of(size))]


def evident_pins(failures: Sequence[Failure], probe: Probe) -> Pins:
    """Where an axis that we have made up meets another free size, one run shows that the two are the same."""
    pins: dict[str, Pin] = {}
    for failure in (failure for failure in failures if not failure.conditions):
        names = clashing_names(failure, probe)
        if failure.rule == "unpack" and failure.clash:
            if (name := probe.name_of(failure.clash[0])) and probe.kinds[name] != "name":
                return pins | {name: Pin([failure.clash[1]] * PROBES, is_forced=name in failure.shared)}
        if not names or failure.rule in (*_NO_EQUATION, *_MATTERS_OF_DIVIDING):
            break
        *earlier, later = sorted(names, key=list(probe.sizes).index)
        earlier = earlier or _merged_axes(failure, later, probe)
        if not earlier or probe.kinds[later] != "data" or probe.uses[later] == "picture" or pins.keys() & earlier:
            break
        size = math.prod(probe.sizes[name] for name in earlier)
        pins.setdefault(later, Pin([size] * PROBES, 1, tuple(earlier), later in failure.shared))
    return pins


def _merged_axes(failure: Failure, name: str, probe: Probe) -> list[str]:
    """The batch and the steps, where flattened targets of unknown length meet the scores of both."""
    if failure.rule != "loss-batch" or not failure.clash:
        return []
    before = list(probe.sizes)[: list(probe.sizes).index(name)]
    free = [other for other in before if probe.uses[other] in ("batch", "time") and probe.name_of(probe.sizes[other])]
    wanted = sum(failure.clash) - probe.sizes[name]
    pairs = [
        [one, other]
        for one, other in itertools.combinations(free, 2)
        if probe.sizes[one] * probe.sizes[other] == wanted
    ]
    return pairs[0] if len(pairs) == 1 else []


def is_beyond_judging(failure: Failure, probe: Probe) -> bool:
    """A free size under an unknown condition can neither be blamed nor pinned, so more runs would tell nothing."""
    names = clashing_names(failure, probe)
    return bool(failure.conditions) and any(probe.uses[name] == "width" for name in names) and not failure.flattened
