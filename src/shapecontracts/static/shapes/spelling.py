"""Spells a term as one word, simplified: `4*n_embd`, `seq-1`, `(height+3)//4`."""

import collections
import math
from collections.abc import Callable
from typing import NamedTuple

from ..sizes.terms import Derived, Symbol, Term, value_of


class _Floor(NamedTuple):
    top: "_Sum"
    bottom: "_Sum"


_Factors = tuple[str | _Floor, ...]
_Sum = tuple[tuple[_Factors, int], ...]  # each product with its coefficient; the constant has no factors

NameOf = Callable[[Symbol | Derived], str | None]


class _Nameless(Exception):
    """A symbol has neither a name nor a number that may be shown."""


def spelled(term: Derived, name_of: NameOf) -> str | int | None:
    """A number if no name is left in it. None if a part of it has neither."""
    try:
        whole = _computed(term, name_of)
    except _Nameless:
        return None
    constant = _constant(whole)
    return _text(whole) if constant is None else constant


def _read(term: Term, name_of: NameOf) -> _Sum:
    name = None if isinstance(term, int) else name_of(term)
    if name:
        return (((name,), 1),)
    if isinstance(term, Derived):
        return _computed(term, name_of)
    if isinstance(term, Symbol) and not term.is_sure:
        raise _Nameless
    return _number(value_of(term))


def _computed(term: Derived, name_of: NameOf) -> _Sum:
    left, right = _read(term.left, name_of), _read(term.right, name_of)
    match term.operator:
        case "add":
            return _sum(*left, *right)
        case "sub":
            return _sum(*left, *_times(right, _number(-1)))
        case "mul":
            return _times(left, right)
    return _over(left, right)


def _number(value: int) -> _Sum:
    return _sum(((), value))


def _constant(whole: _Sum) -> int | None:
    return None if any(factors for factors, _ in whole) else sum(count for _, count in whole)


def _sum(*parts: tuple[_Factors, int]) -> _Sum:
    counts: dict[_Factors, int] = collections.defaultdict(int)
    for factors, count in parts:
        counts[tuple(sorted(factors, key=_factor_order))] += count
    return tuple(sorted(((factors, count) for factors, count in counts.items() if count), key=_product_order))


def _product_order(part: tuple[_Factors, int]) -> tuple[object, ...]:
    """What is added comes before what is taken away, and the constant comes last."""
    factors, count = part
    return not factors, count < 0, -len(factors), list(map(_factor_order, factors))


def _factor_order(factor: str | _Floor) -> tuple[bool, str]:
    return (False, factor) if isinstance(factor, str) else (True, _text(factor.top) + _text(factor.bottom))


def _times(left: _Sum, right: _Sum) -> _Sum:
    return _sum(*((one + other, count * times) for one, count in left for other, times in right))


def _over(top: _Sum, bottom: _Sum) -> _Sum:
    """Whole multiples of the divisor come out of the division, and a division of a division is one."""
    if top == bottom:
        return _number(1)
    if len(bottom) != 1 or bottom[0][1] < 0:
        return (((_Floor(top, bottom),), 1),)
    divisors, divisor = bottom[0]
    outside, inside = [], []
    for factors, count in top:
        left = collections.Counter(factors)
        left.subtract(divisors)
        is_divisible = min(left.values(), default=0) >= 0
        if is_divisible and (count % divisor == 0 or not factors):
            outside.append((tuple(left.elements()), count // divisor))
            inside.append((factors, count % divisor))
        else:
            inside.append((factors, count))
    rest = _sum(*inside)
    if not rest or (not divisors and _constant(rest) is not None):
        return _sum(*outside)
    if inner := _as_floor(rest):
        rest, bottom = inner.top, _times(inner.bottom, bottom)
    return _sum(*outside, ((_reduced(rest, bottom),), 1))


def _reduced(top: _Sum, bottom: _Sum) -> _Floor:
    common = math.gcd(*(count for _, count in (*top, *bottom)))
    top, bottom = (tuple((factors, count // common) for factors, count in side) for side in (top, bottom))
    return _Floor(top, bottom)


def _as_floor(whole: _Sum) -> _Floor | None:
    """`a//b+1` as `(a+b)//b`."""
    (factors, count), *rest = whole
    constant = _constant(tuple(rest))
    if count != 1 or len(factors) != 1 or isinstance(floor := factors[0], str) or constant is None:
        return None
    return _Floor(_sum(*floor.top, *_times(floor.bottom, _number(constant))), floor.bottom)


def _text(whole: _Sum) -> str:
    words = [("-" if count < 0 else "+") + _product_text(factors, abs(count)) for factors, count in whole]
    return "".join(words).removeprefix("+") or "0"


def _product_text(factors: _Factors, count: int) -> str:
    words = [] if count == 1 and factors else [str(count)]
    is_alone = len(words) + len(factors) == 1
    for factor in factors:
        if isinstance(factor, str):
            words.append(factor if is_alone or factor.isidentifier() else f"({factor})")
        else:
            words.append(_floor_text(factor) if is_alone else f"({_floor_text(factor)})")
    return "*".join(words)


def _floor_text(floor: _Floor) -> str:
    top, bottom = _text(floor.top), _text(floor.bottom)
    top = top if all(word.isidentifier() or word.isdigit() for word in top.split("*")) else f"({top})"
    bottom = bottom if bottom.isidentifier() or bottom.isdigit() else f"({bottom})"
    return f"{top}//{bottom}"
