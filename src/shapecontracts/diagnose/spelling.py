"""Calls an operation's tensors what the user's line calls them."""

import ast
import dataclasses
from typing import Any

from ..findings.source import as_receiver
from ..rules.facts import LOSSES
from ..rules.operation import Operand, Operation

_MODULES = ("torch", "F", "nn", "functional", "linalg", "th", "T")
_ATTENTION = ("query", "key", "value", "mask", "", "mask")
_USUAL_NAMES = {
    **dict.fromkeys(LOSSES, ("x", "target")),
    **dict.fromkeys(("multi_head", "scaled_dot_product_attention"), _ATTENTION),
    "recurrent": ("x", "state"),
    "setitem": ("x", "index", "value"),
}
_LONGEST = 60


def spelled(operation: Operation, node: ast.AST | None, through_layer: bool) -> Operation:
    """`node` is the expression that made the call: of the operation itself, or else of a layer around it."""
    written = _arguments(node, None if through_layer else operation.name)
    usual = _USUAL_NAMES.get(operation.name, ("x", "y", "z"))

    def spell(value: Any, fallback: str) -> Any:
        if type(value) is tuple:
            return tuple(spell(item, fallback) for item in value)
        return value.called(_text(written, value.slot) or fallback) if isinstance(value, Operand) else value

    args = tuple(spell(value, usual[min(index, len(usual) - 1)]) for index, value in enumerate(operation.args))
    return dataclasses.replace(operation, args=args, kwargs={k: spell(v, k) for k, v in operation.kwargs.items()})


def _arguments(node: ast.AST | None, name: str | None) -> dict[int | str, ast.expr]:
    """The expressions by position and keyword. Empty if the node made some other call, which led to this one."""
    match node:
        case ast.BinOp(left=left, right=right) | ast.Compare(left=left, comparators=[right]) if name:
            return {0: left, 1: right}
        case ast.AugAssign(target=left, value=right) | ast.Subscript(value=left, slice=right) if name:
            return {0: left, 1: right}
        case ast.Call(func=func, args=args, keywords=keywords) if not any(isinstance(a, ast.Starred) for a in args):
            called = getattr(func, "attr", getattr(func, "id", "")).strip("_")
            if name and called not in name and name not in called:
                return {}
            is_method = (
                name and isinstance(func, ast.Attribute) and ast.unparse(func.value).split(".")[0] not in _MODULES
            )
            positional = [func.value, *args] if is_method and isinstance(func, ast.Attribute) else args
            return {**dict(enumerate(positional)), **{k.arg: k.value for k in keywords if k.arg}}
    return {}


def _text(written: dict[int | str, ast.expr], slot: tuple[int | str, ...]) -> str | None:
    node = written.get(slot[0]) if slot else None
    if node is None or isinstance(node, ast.Constant):
        return None
    if len(slot) == 1:
        text = as_receiver(node)
    elif isinstance(node, ast.List | ast.Tuple) and not any(isinstance(item, ast.Starred) for item in node.elts):
        text = as_receiver(node.elts[int(slot[1])])
    else:
        text = f"{ast.unparse(node)}[{slot[1]}]" if isinstance(node, ast.Name | ast.Attribute) else ""
    return text if 0 < len(text) <= _LONGEST else None
