"""Takes a value apart along its hint, down to the claims that `dims` can decide.

torch.compile traces this file.
"""

import numbers
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch.fx import Proxy

from ..dims.expressions import evaluate
from ..dims.matching import Bindings, Choice, Claim, Given, Shape, solve
from ..dims.notation import Dims
from ..findings.errors import ContractError
from ..rules.conversions import dtype_name
from .dtypes import Dtypes
from .nodes import ANYTHING, Array, Each, Either, Entries, Every, Fields, Items, Node, Plain, Recursion
from .tracing import may_hold

Claims = list[Claim | Choice]
_NUMBERS = (numbers.Real, torch.SymInt, torch.SymFloat)
_NOT_THERE = object()


class Misfit(NamedTuple):
    """A value that is wrong whatever its sizes: its class, its dtype, its length or a missing part."""

    label: str
    rule: str
    expected: str
    actual: str
    wanted_dtypes: tuple[str, ...] = ()
    value: Any = None


def shape_of(value: Any) -> Shape | None:
    """The sizes of a tensor or another array; None for anything else."""
    if isinstance(value, torch.Tensor):
        if value.is_nested and value.layout is torch.strided:  # `.shape` raises, and so does a ragged `.size`
            return tuple(_regular_size(value, axis) for axis in range(value.dim()))
        return tuple(value.shape)
    if isinstance(getattr(value, "shape", None), tuple) and hasattr(value, "dtype"):
        return tuple(value.shape)
    return None


def _regular_size(tensor: torch.Tensor, axis: int) -> int | None:
    try:
        return tensor.size(axis)
    except RuntimeError:
        return None


def read_values(dims: Dims, names: Mapping[str, Any]) -> dict[str, Any] | None:
    """What each `{...}` stands for; None if a tracer hides one."""
    values = {}
    for part in dims.values:
        try:
            value = evaluate(part.operands[0], names, {})
        except (AttributeError, LookupError, TypeError, ArithmeticError) as error:
            reason = f"{type(error).__name__}: {error}"
            raise ContractError(f"cannot read {part.leaf} in {dims.text!r} ({reason})") from None
        if isinstance(value, (Proxy, torch.Tensor)):  # jit.trace turns sizes into tensors; reading one would sync
            return None
        if not isinstance(value, _NUMBERS):
            raise ContractError(f"{part.leaf} in {dims.text!r} must be a number, not {type(value).__name__}")
        values[part.leaf] = value
    return values


class Walker:
    """`arguments` feeds `{...}`. With `shapes_only`, hints with no shape only tell a union's arms apart."""

    def __init__(self, arguments: Mapping[str, Any], shapes_only: bool) -> None:
        self.arguments = arguments
        self.shapes_only = shapes_only

    def has_dtype(self, value: Any, dtypes: Dtypes) -> bool:
        return dtypes.accepts(value.dtype)

    def bindings(self, given: Given) -> Bindings:
        """What decides the claims."""
        return Bindings(given, may_hold)

    def walk(self, node: Node, value: Any, label: str, claims: Claims) -> Misfit | None:
        """Add the value's claims to `claims`, or say why it can't fit."""
        if isinstance(value, Proxy):
            return None
        if isinstance(node, Plain):
            fits = self.shapes_only or node.test is None or node.test(value)
            return None if fits else _wrong_class(node, value, label)
        if isinstance(node, Either):
            return self._either(node, value, label, claims)
        if isinstance(node, Recursion):
            return self.walk(node.target, value, label, claims)
        if node.classes and not isinstance(value, node.classes):
            return _wrong_class(node, value, label)
        if isinstance(node, Array):
            return self._array(node, value, label, claims)
        parts = _parts(node, value, label)
        if isinstance(parts, Misfit):
            return parts
        start = len(claims)
        for part_node, part, part_label in parts:
            misfit = self.walk(part_node, part, part_label, claims)
            if misfit is not None:
                return misfit
        if isinstance(node, Fields) and node.stands_alone and solve(claims[start:], [self.bindings({})]):
            del claims[start:]  # they hold, and bind nothing for the rest of the call
        return None

    def _array(self, node: Array, value: Any, label: str, claims: Claims) -> Misfit | None:
        shape = shape_of(value)
        if shape is None:
            return _wrong_class(node, value, label)
        if node.dtypes is not None and not self.has_dtype(value, node.dtypes):
            return Misfit(label, "contract-dtype", node.text, dtype_name(value.dtype), node.dtypes.names, value)
        values = read_values(node.dims, self.arguments)
        dims = node.dims.without_values() if values is None else node.dims
        claims.append(Claim(label, dims, shape, values or {}, value))
        return None

    def _either(self, node: Either, value: Any, label: str, claims: Claims) -> Misfit | None:
        fitting, near_misses = [], []
        for arm in node.arms:
            of_its_class = not arm.classes or isinstance(value, arm.classes)
            if isinstance(arm, Plain) and (self.shapes_only or arm.test is None):
                if _could_be(arm, value):
                    return None
                continue
            arm_claims: Claims = []
            misfit = self.walk(arm, value, label, arm_claims)
            if misfit is None and not arm_claims:
                return None
            if misfit is None:
                fitting.append(tuple(arm_claims))
            elif of_its_class:
                near_misses.append(misfit)
        if fitting:
            claims.extend(fitting[0] if len(fitting) == 1 else (Choice(tuple(fitting)),))
            return None
        if len(near_misses) == 1:
            return near_misses[0]
        if near_misses and all(miss.rule == "contract-dtype" and miss.label == label for miss in near_misses):
            return near_misses[0]._replace(expected=node.text)
        return _wrong_class(node, value, label)


def _could_be(arm: Plain, value: Any) -> bool:
    """A rough test for an arm that isn't checked. It only has to keep arrays with the arms that have shapes."""
    if arm is ANYTHING or isinstance(value, arm.classes):
        return True
    holds_no_array = shape_of(value) is None and not isinstance(value, (list, tuple, dict))
    return holds_no_array and arm.classes != (type(None),)


def _wrong_class(node: Node, value: Any, label: str) -> Misfit:
    return Misfit(label, "contract-type", node.text, "None" if value is None else type(value).__name__, (), value)


def _parts(node: Node, value: Any, label: str) -> list[tuple[Node, Any, str]] | Misfit:
    if isinstance(node, Every):
        return [(part, value, label) for part in node.parts]
    if isinstance(node, Items):
        count = len(node.items)
        if len(value) < count or (len(value) > count and not node.leading_only):
            expected = f"{node.text} of at least {count} items" if node.leading_only else node.text
            return Misfit(label, "contract-type", expected, f"{type(value).__name__} of length {len(value)}")
        return [(item, value[index], f"{label}[{index}]") for index, item in enumerate(node.items)]
    if isinstance(node, Each):
        if not isinstance(value, Collection):  # looking into an iterator would use it up
            return []
        return [(node.item, item, f"{label}[{index}]") for index, item in enumerate(value)]
    if isinstance(node, Entries):
        keys = [(node.key, key, f"a key of {label}") for key in value]
        return keys + [(node.value, item, f"{label}[{_key_text(key)}]") for key, item in value.items()]
    assert isinstance(node, Fields)
    return _fields(node, value, label)


def _key_text(key: object) -> str:
    return repr(key) if isinstance(key, (str, int)) else f"<{type(key).__name__}>"


def _fields(node: Fields, value: Any, label: str) -> list[tuple[Node, Any, str]] | Misfit:
    parts = []
    for field in node.fields:
        by_key = node.by_key or (node.by_key is None and isinstance(value, Mapping) and field.name in value)
        part = value.get(field.name, _NOT_THERE) if by_key else getattr(value, field.name, _NOT_THERE)
        if part is _NOT_THERE and not field.may_be_absent:
            keys = f" with the keys {', '.join(map(_key_text, value))}" if isinstance(value, Mapping) else ""
            return Misfit(label, "contract-type", f"something with {field.name!r}", type(value).__name__ + keys)
        if part is not _NOT_THERE and not (part is None and field.may_be_none):
            parts.append((field.node, part, f"{label}[{field.name!r}]" if by_key else f"{label}.{field.name}"))
    return parts
