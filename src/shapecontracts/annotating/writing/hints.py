"""Spells a form as a jaxtyping hint. Names from other modules stand as `${module:name}` until a file spells them."""

import re
from collections.abc import Callable, Collection, Iterable

import torch

from ..inferring.axes import Axes, Axis, Slot
from ..inferring.forms import Container, Form, Leaf
from ..rows import NONE

TENSOR = "${torch:Tensor}"
_ANY = "${typing:Any}"
_BUILTINS = ("int", "float", "bool", "str", "bytes", NONE.kind)
_MOST_ARMS = 6
_SIGNED = {torch.int8, torch.int16, torch.int32, torch.int64}


class Unwritable(Exception):
    """Says why."""


def spelled(text: str, member: Callable[[str, str], str]) -> str:
    return re.sub(r"\$\{([\w.]+):(\w+)\}", lambda match: member(*match.groups()), text)


def hint_for(form: Form, axes: Axes) -> str:
    return " | ".join(_arms(form, axes))


def _arms(form: Form, axes: Axes) -> list[str]:
    strangers = [other.kind for other in form.others if other.kind not in _BUILTINS]
    if strangers and any(form.leaves()):
        raise Unwritable(f"it is a tensor in some calls and {strangers[0]} in others")
    if strangers or not (form.tensors or form.containers or form.others):
        return [_ANY]
    arms = [leaf_hint(leaf, axes, TENSOR) for leaf in form.tensors]
    arms += [_container_hint(container, axes) for container in form.containers]
    return [*arms, *(_builtin(kind) for kind in _BUILTINS if any(other.kind == kind for other in form.others))]


def _container_hint(container: Container, axes: Axes) -> str:
    if container.is_fixed:
        return f"{_builtin('tuple')}[{', '.join(hint_for(part, axes) for part in container.parts) or '()'}]"
    items = values_hint(container, axes)
    if container.kind == "dict":
        is_plain = container.key_kind in _BUILTINS
        return f"{_builtin('dict')}[{_builtin(container.key_kind) if is_plain else _ANY}, {items}]"
    ending = "" if container.kind == "list" else ", ..."
    return f"{_builtin(container.kind)}[{items}{ending}]"


def _builtin(name: str) -> str:
    return name if name == NONE.kind else f"${{builtins:{name}}}"


def values_hint(container: Container, axes: Axes) -> str:
    """One hint for all of its items."""
    arms = list(dict.fromkeys(arm for part in container.parts for arm in _arms(part, axes)))
    has_tensors = any(leaf for part in container.parts for leaf in part.leaves())
    others = (other.kind for part in container.parts for other in part.others if other != NONE)
    if has_tensors and container.kind == "dict" and (other := next(others, None)):
        raise Unwritable(f"it is a dict that holds {other} beside tensors, which takes a TypedDict")
    if len(arms) > _MOST_ARMS:
        raise Unwritable(f"it is a {container.kind} of {len(arms)} kinds of value")
    return " | ".join(sorted(arms, key=lambda arm: arm == NONE.kind)) or _ANY


def leaf_hint(leaf: Leaf, axes: Axes, tensor: str) -> str:
    words = (_word(slot, axes.of_slot(slot)) for slot in axes.slots[leaf])
    return array_hint(leaf.dtypes, words, tensor)


def array_hint(dtypes: Collection[torch.dtype], words: Iterable[str], tensor: str = TENSOR) -> str:
    """With no dtypes, any will do."""
    return f'${{jaxtyping:{_category(dtypes) if dtypes else "Shaped"}}}[{tensor}, "{" ".join(words)}"]'


def _word(slot: Slot, axis: Axis) -> str:
    if axis.number is not None:
        return str(axis.number)
    if axis.is_variadic:
        return "..." if axis.is_anonymous else f"*{axis.name}"
    if axis.is_anonymous:
        return f"_{axis.name}"
    operands = (f"{{{operand}}}" if isinstance(operand, str) else operand.name for operand in axis.operands)
    word = axis.template.format(*operands) if axis.template else axis.name
    return f"#{word}" if slot.broadcasts else word


def _category(dtypes: Collection[torch.dtype]) -> str:
    """The narrowest of jaxtyping's that also takes the other precisions."""
    kinds = set(map(_kind, dtypes))
    if len(kinds) == 1:
        return kinds.pop()
    wider = {"Integer": {"Int", "UInt8"}, "Inexact": {"Float", "Complex"}, "Real": {"Float", "Int", "UInt8"}}
    return next((name for name, members in wider.items() if kinds <= members), "Shaped")


def _kind(dtype: torch.dtype) -> str:
    if dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        return "Float"
    if dtype in (torch.complex64, torch.complex128):
        return "Complex"
    return "Int" if dtype in _SIGNED else {torch.bool: "Bool", torch.uint8: "UInt8"}.get(dtype, "Shaped")
