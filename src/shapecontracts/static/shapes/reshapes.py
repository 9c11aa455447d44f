"""The terms of a tensor's axes once they are regrouped, as by `view`, `flatten` or `unflatten`."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence

from ..sizes.terms import Derived, Symbol, Term, combined, factors_of, is_sure, product, value_of

Terms = list[Term | None]


def regrouped(before: Sequence[Term], shape: Sequence[int], asked: Terms) -> Terms:
    """`asked` has the sizes that the code has passed, and None for a -1 and for what it hasn't said."""
    if 0 in shape:
        return asked
    terms = list(asked)
    for old, new in _groups([value_of(term) for term in before], shape):
        terms[new] = _within_group(before[old], shape[new], asked[new])
    if asked.count(None) == 1 and len(shape) > 1:  # what the others leave, wherever they stand
        at = asked.index(None)
        others = [term for term in asked if term is not None]
        factors = [factor for term in before for factor in (term, *factors_of(term))]
        if any(term in factors for term in others):
            terms[at] = _rest(before, others[:at], others[at:])
    return terms


def _groups(before: Sequence[int], after: Sequence[int]) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes that hold the same elements on both sides."""
    ends = [{total: at for at, total in reversed(_running_products(sizes))} for sizes in (before, after)]
    shared = sorted(ends[0].keys() & ends[1].keys() - {1})
    cuts = [(0, 0), *((ends[0][total], ends[1][total]) for total in shared), (len(before), len(after))]
    for (old_start, new_start), (old_end, new_end) in itertools.pairwise(cuts):
        yield slice(old_start, old_end), slice(new_start, new_end)


def _running_products(sizes: Sequence[int]) -> list[tuple[int, int]]:
    return list(enumerate(itertools.accumulate(sizes, operator.mul), 1))


def _within_group(before: Sequence[Term], shape: Sequence[int], asked: Terms) -> Terms:
    is_one = [size == 1 and term is None for size, term in zip(shape, asked, strict=True)]
    terms: Terms = [1 if one else term for one, term in zip(is_one, asked, strict=True)]
    wide = [at for at, size in enumerate(shape) if size > 1]
    sources = [term for term in before if value_of(term) > 1]
    if len(wide) == 1 == len(sources) and _is_only_a_number(terms[wide[0]]) and is_sure(sources[0]):
        terms[wide[0]] = sources[0]
    holes = [at for at, term in enumerate(terms) if term is None]
    if len(holes) == 1:
        known = [term for term in terms if term is not None]
        terms[holes[0]] = _rest(before, known[: holes[0]], known[holes[0] :])
    elif holes:
        _take_apart(before, shape, terms)
    return terms


def _is_only_a_number(term: Term | None) -> bool:
    return isinstance(term, int) or (isinstance(term, Symbol) and term.kind == "literal")


def _take_apart(before: Sequence[Term], shape: Sequence[int], terms: Terms) -> None:
    """Library code passes plain numbers. Where it undoes a merge, the factors come back."""
    factors = [factor for term in before for factor in factors_of(term)]
    unsure = [factor for factor in factors if not is_sure(factor)]
    holes = [at for at, term in enumerate(terms) if term is None]
    places: dict[int, Term] = {}
    for factor in (factor for factor in unsure if factor not in terms):
        at = next((at for at in holes if shape[at] == value_of(factor) and at not in places), None)
        if at is None:
            return
        places[at] = factor
    for at in holes:
        terms[at] = places.get(at, shape[at])


def _rest(before: Sequence[Term], ahead: Sequence[Term], behind: Sequence[Term]) -> Term:
    """The size that stands between those `ahead` and those `behind`."""
    left = [term for term in before if term != 1]
    ahead, behind = _cancelled(left, ahead), _cancelled(left, behind[::-1])
    ahead = _cancelled_by_place(left, ahead)
    left.reverse()
    behind = _cancelled_by_place(left, behind)
    left.reverse()
    divisors = [*ahead, *behind]
    if divisors:
        left = [factor for term in left for factor in factors_of(term)]
        divisors = _cancelled(left, divisors)
    return combined("floordiv", merged(left), product(divisors))


def _cancelled(left: list[Term], divisors: Sequence[Term]) -> list[Term]:
    """Takes the divisors out of `left`, and gives those that weren't there."""
    kept = []
    for divisor in divisors:
        factors = factors_of(divisor)
        if divisor in left:
            left.remove(divisor)
        elif all(left.count(factor) >= factors.count(factor) for factor in factors):
            for factor in factors:
                left.remove(factor)
        elif value_of(divisor) != 1:
            kept.append(divisor)
    return kept


def _cancelled_by_place(left: list[Term], divisors: list[Term]) -> list[Term]:
    """The 400 of `view(-1, 400)` stands for the last axes, if they multiply to it."""
    for done in range(len(divisors), 0, -1):
        wanted = math.prod(map(value_of, divisors[:done]))
        ends = [end for end, total in _running_products([value_of(term) for term in left]) if total == wanted]
        if ends:
            del left[: ends[0]]
            return divisors[done:]
    return divisors


def merged(axes: Sequence[Term]) -> Term:
    """Several axes as one. `heads` and `width//heads` are `width` again."""
    left = list(axes)
    for share in axes:
        is_a_share = isinstance(share, Derived) and share.operator == "floordiv"
        if is_a_share and isinstance(share, Derived) and share in left and share.right in left:
            if share.value * value_of(share.right) == value_of(share.left):
                left[left.index(share)] = share.left
                left.remove(share.right)
    return product(left)
