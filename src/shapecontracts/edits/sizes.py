"""The ways to give a size another value, best first: where it was written, and in the user's own terms."""

import ast
import math
import re
from collections.abc import Iterator
from typing import NamedTuple, TypeGuard

from ..findings.candidates import SetArgument
from ..findings.parsing import expression_in
from ..findings.source import text_of
from .ledger import Ledger, Number

_NO_SIZES = re.compile(r"batch|epoch|seed|worker|step|iter|every|interval|^(bs|[ijk_])$", re.IGNORECASE)
_SMALLEST_TELLING = 4  # below this, two equal numbers are more often an accident
_FACTORS = (2, 3, 4)
_DEEPEST = 12


class Rewrite(NamedTuple):
    path: str
    node: ast.expr
    text: str


class _Goal(NamedTuple):
    """If this part had that value, the whole would be right."""

    number: Number
    value: int
    is_indirect: bool  # a variable stands between it and the argument

    @property
    def is_literal(self) -> bool:
        return isinstance(self.number.node, ast.Constant)

    def rewrite(self, text: object) -> Rewrite:
        return Rewrite(self.number.path, self.number.node, str(text))


def size_rewrites(path: str, argument: ast.expr, change: SetArgument, ledger: Ledger) -> Iterator[Rewrite]:
    """A size that varies with the data or with a probe is a subclass of int, and is never written as a number."""
    is_fixed = type(change.value) is int
    numbers = ledger.evaluations(path, argument, change.old) or [_constants(path, argument, change.old)]
    for number in reversed(numbers[-2:]):
        goals = list(_goals(_Goal(number, int(change.value), is_indirect=False), _DEEPEST))
        literals = [goal for goal in goals if goal.is_literal and is_fixed]
        if change.is_at_source:
            yield from (goal.rewrite(goal.value) for goal in literals)
            continue
        fitting = [goal for goal in literals if not change.factors or goal.value in (change.value, *change.factors)]
        variables = [goal for goal in goals if isinstance(goal.number.node, ast.Name | ast.Attribute | ast.Subscript)]
        yield from _forgotten_terms(variables, ledger)
        yield from (
            goal.rewrite(goal.value) for goal in fitting if goal.is_indirect and ledger.serves_only(goal.number, number)
        )
        if name := _name_for(number, change.value):
            yield goals[0].rewrite(name)
        if len(change.factors) > 1 and (product := _product(number, change.factors)):
            yield goals[0].rewrite(product)
        yield from (goal.rewrite(text) for goal in variables[:3] for text in _in_own_terms(goal))
        if text := _extended(goals[0]):
            yield goals[0].rewrite(text)
        if goals[0].is_literal and (doubled := _twice_a_name(number, change)):
            yield goals[0].rewrite(doubled)
        yield from (goal.rewrite(goal.value) for goal in sorted(fitting, key=lambda goal: goal.is_indirect))
    if is_fixed and not change.is_at_source:
        yield Rewrite(path, argument, str(change.value))


def _constants(path: str, node: ast.expr, value: int) -> Number:
    """For an argument that the checker hasn't seen being worked out. Only a product of literals can be read."""
    factors = [own.value for own in _factor_nodes(node) if isinstance(own, ast.Constant) and isinstance(own.value, int)]
    if not isinstance(node, ast.BinOp) or len(factors) < len(_factor_nodes(node)) or math.prod(factors) != value:
        return Number(path, node, value)
    right = math.prod(factors[-len(_factor_nodes(node.right)) :])
    return Number(path, node, value, (_constants(path, node.left, value // right), _constants(path, node.right, right)))


def is_product(node: ast.AST) -> TypeGuard[ast.BinOp]:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)


def _factor_nodes(node: ast.expr) -> list[ast.expr]:
    return [*_factor_nodes(node.left), *_factor_nodes(node.right)] if is_product(node) else [node]


def _goals(goal: _Goal, depth: int) -> Iterator[_Goal]:
    """Sums and products are solved. A division is not, as that would bend the size that it starts from."""
    if goal.value < 1 or not depth:
        return
    yield goal
    node, parts = goal.number.node, goal.number.parts
    if not isinstance(node, ast.BinOp):
        for part in filter(None, parts):
            yield from _goals(_Goal(part, goal.value, is_indirect=True), depth - 1)
        return
    for own, other in (parts, parts[::-1]) if len(parts) == 2 else ():
        if own is None or other is None:
            continue
        if isinstance(node.op, ast.Add):
            yield from _goals(_Goal(own, goal.value - other.value, goal.is_indirect), depth - 1)
        elif isinstance(node.op, ast.Mult) and other.value and goal.value % other.value == 0:
            yield from _goals(_Goal(own, goal.value // other.value, goal.is_indirect), depth - 1)


def _forgotten_terms(variables: list[_Goal], ledger: Ledger) -> Iterator[Rewrite]:
    """A setting that nothing uses, and that is just what is missing."""
    for goal in reversed(variables):
        for name, value in goal.number.settings.items():
            if goal.number.value + value == goal.value and not _NO_SIZES.search(name) and ledger.is_unused(name):
                yield goal.rewrite(f"{text_of(goal.number.node)} + {name}")


def _name_for(number: Number, value: int) -> str | None:
    """What the same function has last written for this value, as a rule the size of the layer before."""
    texts = [text for text, own in number.earlier.items() if own == value and not _NO_SIZES.search(text)]
    is_telling = bool(texts) and value >= _SMALLEST_TELLING and not texts[-1].isdigit()
    return texts[-1] if is_telling else None


def _twice_a_name(number: Number, change: SetArgument) -> str | None:
    """As after an RNN in two directions, or a join of two branches."""
    is_new = change.value not in number.earlier.values() and not change.factors and change.value % 2 == 0
    name = _name_for(number, change.value // 2) if is_new else None
    return name and f"{_as_factor(name)} * 2"


def _product(number: Number, factors: tuple[int, ...]) -> str | None:
    """`channels * height * width`, with each factor that was right as it stands."""
    written = _factors_of(number)
    if len(written) < 2 and not _name_for(number, factors[0]):
        return None
    texts: list[str] = []
    for factor in (factor for factor in factors if factor > 1):
        kept = next((part for part in written if part.value == factor), None)
        name = None if texts else _name_for(number, factor)  # a side that equals some variable does so by chance
        if kept is not None:
            name = text_of(kept.node)
            written.remove(kept)
        if name is None and type(factor) is not int:
            return None
        texts.append(_as_factor(name or str(factor)))
    return " * ".join(texts)


def _factors_of(number: Number) -> list[Number]:
    if not is_product(number.node) or not all(number.parts):
        return [number]
    return [factor for part in filter(None, number.parts) for factor in _factors_of(part)]


def _as_factor(text: str) -> str:
    node = expression_in(text)
    return f"({text})" if isinstance(node, ast.BinOp) and not isinstance(node.op, ast.Mult | ast.Pow) else text


def _in_own_terms(goal: _Goal) -> Iterator[str]:
    """For a variable: a multiple of it, or another variable."""
    number = goal.number
    multiple, remainder = divmod(goal.value, number.value or 1)
    if goal.is_indirect and (text := _extended(goal)) and multiple not in _FACTORS:
        yield text
    if name := _name_for(number, goal.value):
        yield name
    elif multiple in _FACTORS and not remainder:
        yield f"{text_of(number.node)} * {multiple}"


def _extended(goal: _Goal) -> str | None:
    """The expression with a term or a factor that it has left out."""
    number = goal.number
    if isinstance(number.node, ast.Constant):
        return None
    known = reversed([*number.settings.items(), *number.earlier.items()])
    names = [(name, value) for name, value in known if not name.isdigit() and not _NO_SIZES.search(name) and value > 1]
    own = text_of(number.node)
    sums = (f"{own} + {name}" for name, value in names if number.value + value == goal.value)
    products = (
        f"{_as_factor(own)} * {_as_factor(name)}" for name, value in names if number.value * value == goal.value
    )
    return next(sums, None) or next(products, None)
