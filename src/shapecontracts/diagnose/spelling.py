"""Calls an operation's tensors what the user's line calls them."""

import ast
import dataclasses
from typing import Any

from ..findings.sites import Site
from ..findings.source import as_receiver, assigned_to, last_name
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


def spelled(operation: Operation, site: Site | None) -> Operation:
    """`site` is the expression that made the call: of the operation itself, or else of a layer around it."""
    call = site.node() if site else None
    written = _arguments(call, None if operation.layer else operation.name)
    if site and operation.name == "setitem" and isinstance(call, ast.Subscript):
        if assigned := assigned_to(call, site.path):
            written[2] = assigned
    is_inner = operation.layer is not None and operation.name != "model"  # so the line has made some other call
    usual = _USUAL_NAMES.get(operation.name, ("x", "y", "z"))

    def spell(value: Any, fallback: str, position: int | str | None = None) -> Any:
        if type(value) is tuple:
            return tuple(spell(item, fallback) for item in value)
        if not isinstance(value, Operand):
            return value
        # A slot only knows the first place of a tensor that is passed twice, as in `z @ z`.
        slot = (position,) if position in written and position is not None and not is_inner else value.slot
        node = _node(written, slot)
        return value.called(_text(written, slot) or fallback, Site(site.path, node) if site and node else None)

    args = tuple(spell(value, usual[min(index, len(usual) - 1)], index) for index, value in enumerate(operation.args))
    return dataclasses.replace(operation, args=args, kwargs={k: spell(v, k, k) for k, v in operation.kwargs.items()})


def _arguments(node: ast.AST | None, name: str | None) -> dict[int | str, ast.expr]:
    """The expressions by position and keyword. Empty if the node made some other call, which led to this one."""
    match node:
        case ast.BinOp(left=left, right=right) | ast.Compare(left=left, comparators=[right]) if name:
            return {0: left, 1: right}
        case ast.AugAssign(target=left, value=right) | ast.Subscript(value=left, slice=right) if name:
            return {0: left, 1: right}
        case ast.Call(func=func, args=args, keywords=keywords) if not any(isinstance(a, ast.Starred) for a in args):
            called = last_name(func).strip("_")
            if name and called not in name and name not in called:
                return {}
            if name and isinstance(func, ast.Attribute) and not _is_module(func.value):  # a method
                args = [func.value, *args]
            return {**dict(enumerate(args)), **{k.arg: k.value for k in keywords if k.arg}}
    return {}


def _is_module(node: ast.expr) -> bool:
    """`torch.linalg` is one, and `torch.zeros(3)` is not."""
    return _is_module(node.value) if isinstance(node, ast.Attribute) else getattr(node, "id", "") in _MODULES


def _node(written: dict[int | str, ast.expr], slot: tuple[int | str, ...]) -> ast.expr | None:
    """The tensor's own expression. An item of a list that is passed by name has none."""
    node = written.get(slot[0]) if slot else None
    if len(slot) < 2:
        return None if isinstance(node, ast.Constant) else node
    if not isinstance(node, ast.List | ast.Tuple) or any(isinstance(item, ast.Starred) for item in node.elts):
        return None
    return node.elts[int(slot[1])]


def _text(written: dict[int | str, ast.expr], slot: tuple[int | str, ...]) -> str | None:
    node, text = _node(written, slot), ""
    if node is not None:
        text = as_receiver(node)
    elif len(slot) > 1 and isinstance(holder := written.get(slot[0]), ast.Name | ast.Attribute):
        text = f"{ast.unparse(holder)}[{slot[1]}]"
    return text if 0 < len(text) <= _LONGEST else None
