"""Reads annotations from source into the same nodes as contracts use at run time."""

import ast
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jaxtyping
import torch

from ..contracts.dtypes import Dtypes, from_option, is_category
from ..contracts.nodes import ANYTHING, Array, Each, Either, Items, Node, Plain, has_shape
from ..dims.notation import parse_dims
from ..findings.errors import ContractError
from ..findings.parsing import parse_quietly
from ..findings.source import text_of
from .allowed import torch_object
from .frames import Scope
from .values.base import dotted_of
from .values.classes import Class
from .values.functions import Function, is_generator
from .values.modules import Alias, External

if TYPE_CHECKING:
    from .run import Run

NONE = Plain("None", (type(None),))
_SCALARS = {f"builtins.{cls.__name__}": Plain(cls.__name__, (cls,)) for cls in (int, float, bool)}
_SEQUENCES = ("builtins.list", "typing.List", "typing.Sequence", "collections.abc.Sequence")
_TUPLES = ("builtins.tuple", "typing.Tuple")


@dataclass(eq=False)
class OfClass(Plain):
    cls: Class | None = None


def category(value: object) -> Any:
    """The jaxtyping category that a name stands for."""
    home, _, name = dotted_of(value).partition(".")
    found = getattr(jaxtyping, name, None) if home == "jaxtyping" else None
    return found if is_category(found) else None


def read_hint(run: "Run", node: ast.expr | None, scope: Scope, depth: int = 0) -> Node:
    """What can't be understood, malformed dims included, allows anything."""
    try:
        return ANYTHING if node is None or depth > 12 else _Reader(run, scope, depth + 1).read(node)
    except (ContractError, SyntaxError, ValueError):
        return ANYTHING


def hints_of(run: "Run", function: Function) -> dict[str, Node]:
    if function.hints is None:
        node = function.node
        written = {
            argument.arg: argument.annotation
            for argument in ast.iter_child_nodes(node.args)
            if isinstance(argument, ast.arg)
        }
        is_suspendable = isinstance(node, ast.AsyncFunctionDef) or is_generator(node)
        written["return"] = None if is_suspendable else getattr(node, "returns", None)
        function.hints = {name: read_hint(run, hint, function.scope) for name, hint in written.items()}
    return function.hints


class _Reader:
    def __init__(self, run: "Run", scope: Scope, depth: int) -> None:
        self.run, self.scope, self.depth = run, scope, depth

    def inner(self, node: ast.expr) -> Node:
        return read_hint(self.run, node, self.scope, self.depth)

    def read(self, node: ast.expr) -> Node:
        match node:
            case ast.Constant(value=None):
                return NONE
            case ast.Constant(value=str() as text):
                (statement,) = parse_quietly(text.strip()).body
                return self.inner(statement.value) if isinstance(statement, ast.Expr) else ANYTHING
            case ast.BinOp(left=left, op=ast.BitOr(), right=right):
                return _either([self.inner(left), self.inner(right)])
            case ast.Subscript(value=head, slice=inside):
                parts = inside.elts if isinstance(inside, ast.Tuple) else [inside]
                return self._subscript(self.run.aside(head, self.scope), parts, text_of(node))
            case ast.Name() | ast.Attribute():
                value = self.run.aside(node, self.scope)
                if isinstance(value, Alias):
                    return read_hint(self.run, value.node, value.scope, self.depth)
                if isinstance(value, Class):
                    return OfClass(value.node.name, (), cls=value)
                return _SCALARS.get(value.dotted, ANYTHING) if isinstance(value, External) else ANYTHING
        return ANYTHING

    def _subscript(self, head: object, parts: list[ast.expr], text: str) -> Node:
        name = head.dotted if isinstance(head, External) else ""
        if (found := category(head)) and len(parts) == 2:
            return self._array(parts[0], self.run.aside(parts[1], self.scope), from_option(found), text)
        if name == "typing.Annotated":
            for part in parts[1:]:
                if isinstance(part, ast.Call) and part.args:
                    if dotted_of(self.run.aside(part.func, self.scope)) == "shapecontracts.shape":
                        dtype = [*part.args[1:], *(keyword.value for keyword in part.keywords)]
                        dims = self.run.aside(part.args[0], self.scope)
                        return self._array(parts[0], dims, self._dtypes(dtype[0]) if dtype else None, text)
            return self.inner(parts[0])
        if name in ("typing.Optional", "typing.Union"):
            arms = list(map(self.inner, parts))
            return _either([*arms, NONE] if name == "typing.Optional" else arms)
        if not parts:
            return ANYTHING
        is_open = isinstance(parts[-1], ast.Constant) and parts[-1].value is ...
        if name in _SEQUENCES or (name in _TUPLES and is_open):
            return Each(text, (list, tuple), self.inner(parts[0]))
        return Items(text, (tuple,), tuple(map(self.inner, parts))) if name in _TUPLES else ANYTHING

    def _array(self, array_type: ast.expr, dims: object, dtypes: Dtypes | None, text: str) -> Node:
        value = self.run.aside(array_type, self.scope)
        cls = torch_object(value.dotted) if isinstance(value, External) else None
        if not isinstance(dims, str):
            return ANYTHING
        if isinstance(value, Alias) and isinstance(inner := self.inner(array_type), Array):
            return Array(text, inner.classes, parse_dims(f"{dims} {inner.dims.text}"), dtypes or inner.dtypes)
        is_tensor = cls is torch.Tensor or cls is torch.nn.Parameter
        # An array of another class has a shape, but not torch's operations.
        return Array(text, (torch.Tensor,) if is_tensor else (), parse_dims(dims), dtypes)

    def _dtypes(self, node: ast.expr) -> Dtypes | None:
        value = self.run.aside(node, self.scope)
        plain = {"builtins.float": float, "builtins.int": int, "builtins.bool": bool}
        options = [category(v) or plain.get(dotted_of(v)) or v for v in (value if type(value) is tuple else [value])]
        return from_option(options) if all(isinstance(option, type | torch.dtype) for option in options) else None


def _either(arms: list[Node]) -> Node:
    flat = [inner for arm in arms for inner in (arm.arms if isinstance(arm, Either) else [arm])]
    return Either(" | ".join(arm.text for arm in flat), (), tuple(flat))


def sole_arm(node: Node) -> Node:
    """What an Optional holds. Of other unions, a class of the user's if that is the only arm that we know."""
    if not isinstance(node, Either):
        return node
    arms = [arm for arm in node.arms if arm is not NONE]
    classes = [arm for arm in arms if isinstance(arm, OfClass)]
    if len(arms) > 1 and len(classes) == 1 and not has_shape(node):
        return classes[0]
    return arms[0] if len(arms) == 1 else ANYTHING
