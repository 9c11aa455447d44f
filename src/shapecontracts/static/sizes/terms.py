"""How a size came about: a symbol, or arithmetic on symbols. Equal terms have one source, not just one value."""

import ast
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

# setting: an argument or a config's field that no call gives. declared: a name in a hint. data: only a run tells it.
# batch: of a DataLoader. result: of an operation or of arithmetic that isn't spelled out.
Kind = Literal["literal", "default", "field", "option", "setting", "declared", "data", "batch", "result"]

ARITHMETIC = ("add", "sub", "mul", "floordiv")
_MOST_PARTS = 48  # a loop's counter would grow without end


class Symbol(NamedTuple):
    value: int
    is_sure: bool  # the program as written has this value, so it may be shown
    kind: Kind
    path: str = ""
    node: ast.AST | None = None
    name: str = ""
    key: Hashable = None  # tells apart those of one node


class Derived(NamedTuple):
    value: int
    is_sure: bool
    operator: str  # one of ARITHMETIC
    left: "Term"
    right: "Term"
    parts: int


Term = Symbol | Derived | int


def value_of(term: Term) -> int:
    return term if isinstance(term, int) else term.value


def is_sure(term: Term) -> bool:
    return isinstance(term, int) or term.is_sure


def is_untraced(term: Term) -> bool:
    return isinstance(term, Symbol) and term.kind == "result"


def symbols_in(term: Term) -> Iterator[Symbol]:
    if isinstance(term, Symbol):
        yield term
    elif isinstance(term, Derived):
        yield from symbols_in(term.left)
        yield from symbols_in(term.right)


def opaque(value: int, operands: Sequence[Term]) -> Symbol:
    """What comes of these terms in a way that can't be spelled."""
    symbols = tuple(dict.fromkeys(symbol for operand in operands for symbol in symbols_in(operand)))
    return Symbol(value, all(map(is_sure, operands)), "result", key=hash(symbols))


def combined(operator: str, left: Term, right: Term) -> Term:
    one, other = value_of(left), value_of(right)
    match operator:
        case "add":
            value = one + other
        case "sub":
            value = one - other
        case "mul":
            value = one * other
        case _:
            value = one // other
    if isinstance(left, int) and isinstance(right, int):
        return value
    neutral = 0 if operator in ("add", "sub") else 1
    if right == neutral:
        return left
    if left == neutral and operator in ("add", "mul"):
        return right
    parts = 1 + _parts(left) + _parts(right)
    if parts > _MOST_PARTS:
        return opaque(value, [left, right])
    return Derived(value, is_sure(left) and is_sure(right), operator, left, right, parts)


def _parts(term: Term) -> int:
    return term.parts if isinstance(term, Derived) else 1


def total(terms: Iterable[Term]) -> Term:
    result: Term = 0
    for term in terms:
        result = combined("add", result, term)
    return result


def product(terms: Iterable[Term]) -> Term:
    result: Term = 1
    for term in terms:
        result = combined("mul", result, term)
    return result


def factors_of(term: Term) -> list[Term]:
    if isinstance(term, Derived) and term.operator == "mul":
        return [*factors_of(term.left), *factors_of(term.right)]
    return [term]
