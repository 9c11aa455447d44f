"""Arithmetic in a dim string, such as `h//2` or `{self.width}+1`.

The text is parsed into a small tree of known operations. It is never run as Python.
"""

import ast
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ..findings.parsing import expression_in

MAX_DEPTH = 32
DEPTH_CHANGE = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_MAX_POWER_BITS = 256


class Malformed(Exception):
    """The reason why a token cannot be read. The parser adds where it stands."""


class Expr(NamedTuple):
    """An operation and its operands, or a leaf.

    Leaves: "number" (`leaf` is the constant), "name" (a dim name, or inside braces a parameter) and
    "value" (`leaf` is the text with its braces, and the one operand reads it from the call).
    "attribute" and "item" read `leaf` from their operand.
    """

    op: str
    operands: tuple["Expr", ...] = ()
    leaf: Any = None


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and base.bit_length() * exponent > _MAX_POWER_BITS:
        raise OverflowError("no axis is this long")
    return base**exponent


OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": _power,
    "negate": operator.neg,
    "min": min,
    "max": max,
    "abs": abs,
    "int": int,
    "round": round,
    "len": len,
}
_BINARY: dict[type[ast.operator], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
}
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep"


def parse_expression(text: str) -> Expr:
    depth = 0
    for character in text:
        depth += DEPTH_CHANGE.get(character, 0)
        if depth > MAX_DEPTH:
            raise Malformed(_TOO_DEEP)
    if "#" in text:
        raise Malformed("'#' goes at the start of an axis")
    try:
        tree = expression_in(text)
    except (RecursionError, MemoryError):
        raise Malformed(_TOO_DEEP) from None
    except (SyntaxError, ValueError):
        if text[0] in "+-/%" or text[-1] in "+-*/%,(":
            raise Malformed("a space starts a new axis, so write arithmetic without any, as in 'n+1'") from None
        raise Malformed("it is not a name, a size or arithmetic; names hold only letters, digits and '_'") from None
    return _convert(tree, in_braces=False, depth=0)


def _convert(node: ast.expr, in_braces: bool, depth: int) -> Expr:
    if depth > MAX_DEPTH:
        raise Malformed(_TOO_DEEP)

    def convert(*children: ast.expr) -> tuple[Expr, ...]:
        return tuple(_convert(child, in_braces, depth + 1) for child in children)

    match node:
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            return Expr("number", leaf=number)
        case ast.Name(id=name):
            return Expr("name", leaf=name)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _BINARY:
            return Expr(_BINARY[type(op)], convert(left, right))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return Expr("negate", convert(operand))
        case ast.Call(func=ast.Name(id="min" | "max" as name), args=[_, _, *_] as args, keywords=[]):
            return Expr(name, convert(*args))
        case ast.Call(func=ast.Name(id="abs" | "int" | "round" as name), args=[argument], keywords=[]):
            return Expr(name, convert(argument))
        case ast.Call(func=ast.Name(id="len"), args=[argument], keywords=[]) if in_braces:
            return Expr("len", convert(argument))
        case ast.Set(elts=[inner]) if not in_braces:
            return Expr("value", (_convert(inner, True, depth + 1),), ast.unparse(node))
        case ast.Attribute(value=owner, attr=name) if in_braces and not name.startswith("__"):
            return Expr("attribute", convert(owner), name)
        case ast.Subscript(value=owner, slice=ast.Constant(value=int() | str() as key)) if in_braces:
            return Expr("item", convert(owner), key)
        case ast.Subscript(value=owner, slice=ast.UnaryOp(ast.USub(), ast.Constant(value=int() as back))) if in_braces:
            return Expr("item", convert(owner), -back)
        case ast.Attribute(value=ast.Name(id="torch" | "np" | "numpy")):
            raise Malformed("a dtype does not belong among the axes")
        case ast.Attribute() if not in_braces:
            raise Malformed(f"a value of the call goes in braces, as in '{{{ast.unparse(node)}}}'")
        case ast.Call():
            raise Malformed("only min(a,b), max(a,b), abs, int, round and, inside braces, len can be called")
        case ast.Tuple():
            raise Malformed("axes are parted by spaces, not commas")
    raise Malformed("only numbers, names, + - * / // % ** and {values of the call} can be used")


def leaves(expr: Expr, op: str) -> Iterator[Expr]:
    """The "name" or "value" leaves of an expression, without looking inside braces."""
    if expr.op == op:
        yield expr
    elif expr.op != "value":
        for operand in expr.operands:
            yield from leaves(operand, op)


def names_in_braces(expr: Expr) -> list[str]:
    """The `self` and `k` of `{self.width}+{k}`."""
    return [name.leaf for value in leaves(expr, "value") for name in leaves(value.operands[0], "name")]


def evaluate(expr: Expr, names: Mapping[str, Any], values: Mapping[str, Any]) -> Any:
    """Work an expression out. `values` holds what each pair of braces stands for, by its text."""
    if expr.op == "number":
        return expr.leaf
    if expr.op == "name":
        return names[expr.leaf]
    if expr.op == "value":
        return values[expr.leaf]
    operands = [evaluate(operand, names, values) for operand in expr.operands]
    if expr.op == "attribute":
        return getattr(operands[0], expr.leaf)
    if expr.op == "item":
        return operands[0][expr.leaf]
    for operand in operands:
        if expr.op != "len" and isinstance(operand, (str, bytes, list, tuple)):
            raise TypeError(f"arithmetic needs numbers, not {type(operand).__name__}")
    return OPERATIONS[expr.op](*operands)
