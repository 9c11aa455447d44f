"""Keeps a call so that it can be made again."""

import inspect
import time
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..rows import RESULT, Path, Row, entries_of, is_array
from .frames import arguments_of

_MOST_VALUES = 2**18


class Kept(NamedTuple):
    """In place of a tensor. Small ones keep their values, for code that reads them."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    requires_grad: bool
    values: Tensor | None


Convert = Callable[[Any, Path], Any]


def unchanged(part: Any, _: Path) -> Any:
    return part


def mapped(value: Any, path: Path, convert: Convert, convert_container: Convert = unchanged) -> Any:
    """A copy of the containers, with `convert` applied to all else."""
    entries = entries_of(value, len(path) - 1)
    if entries is None or len(entries) != len(value):
        return convert(value, path)
    items = [mapped(item, (*path, step), convert, convert_container) for step, item in entries]
    if isinstance(value, dict):
        twin = value.copy()
        twin.update(zip(value, items, strict=True))
        return convert_container(twin, path)
    return convert_container(type(value)(items), path)


def _kept(value: Any, _: Path) -> Any:
    """A sparse tensor comes back dense, which products take just as well."""
    if not is_array(value):
        return value
    is_small = type(value) in (Tensor, nn.Parameter) and value.numel() <= _MOST_VALUES
    values = value.detach().to("cpu", copy=True) if is_small and _has_values(value) else None
    return Kept(tuple(value.shape), value.dtype, value.requires_grad, values)


def _outlined(value: Any, _: Path) -> Any:
    return Kept(tuple(value.shape), value.dtype, value.requires_grad, None) if is_array(value) else value


def _has_values(tensor: Tensor) -> bool:
    try:
        tensor.untyped_storage()
    except RuntimeError:  # it is sparse, or under vmap and without meaning once the call is over
        return False
    return not tensor.is_meta


@dataclass
class Call:
    """The function is made from its code, so that its decorators stay out of it."""

    code: types.CodeType
    namespace: dict[str, Any]
    free_variables: dict[str, Any]
    arguments: dict[str, Any]
    started: float = field(default_factory=time.monotonic)
    seconds: float = 0

    @classmethod
    def of(cls, frame: types.FrameType, arguments: dict[str, Any]) -> "Call":
        variables = frame.f_locals
        free = {name: variables[name] for name in frame.f_code.co_freevars if name in variables}
        return cls(frame.f_code, frame.f_globals, free, arguments)

    def end(self) -> None:
        self.seconds = time.monotonic() - self.started

    def function(self) -> types.FunctionType:
        free = self.free_variables
        cells = (types.CellType(free[name]) if name in free else types.CellType() for name in self.code.co_freevars)
        return types.FunctionType(self.code, self.namespace, closure=tuple(cells))


def invoke(function: types.FunctionType, arguments: dict[str, Any]) -> Any:
    bound = inspect.signature(function).bind_partial()
    bound.arguments.update(arguments)
    return function(*bound.args, **bound.kwargs)


def construction(frame: types.FrameType) -> Call:
    """The call of an `__init__`, without the object, which it must not keep alive."""
    _, *others = arguments_of(frame).items()
    return Call.of(frame, {name: mapped(value, (name,), unchanged) for name, value in others})


def owner_in(code: types.CodeType, arguments: dict[str, Any]) -> Any:
    """`self`, if it is a method that has one."""
    is_method = "." in code.co_qualname.rpartition("<locals>.")[2] and code.co_argcount > 0
    first = next(iter(arguments.values()), None)
    is_static = issubclass(type(first), Tensor | Kept) or type(first).__module__ == "builtins"
    return first if is_method and not is_static else None


@dataclass
class Sample:
    call: Call
    is_training: bool | None  # of the module whose method it is
    has_gradients: bool
    row: Row = field(init=False)
    result: Any = None

    @classmethod
    def of(cls, frame: types.FrameType, arguments: dict[str, Any]) -> "Sample":
        owner = owner_in(frame.f_code, arguments)
        is_training = vars(owner).get("training") if issubclass(type(owner), nn.Module) else None
        kept = {name: mapped(value, (name,), _kept) for name, value in arguments.items()}
        return cls(Call.of(frame, kept), is_training, torch.is_grad_enabled())

    @property
    def owner(self) -> Any:
        return owner_in(self.call.code, self.call.arguments)

    def example_of(self, name: str) -> Any:
        """An argument or the result, with tensors that have no data."""

        def blank(part: Any, _: Path) -> Any:
            return torch.empty(part.shape, dtype=part.dtype, device="meta") if isinstance(part, Kept) else part

        return mapped(self.result if name == RESULT else self.call.arguments[name], (name,), blank)

    def end(self, row: Row, result: Any) -> None:
        self.row, self.result = row, mapped(result, (RESULT,), _outlined)
        self.call.end()

    def parts(self) -> Iterator[tuple[Path, Any]]:
        found: list[tuple[Path, Any]] = []

        def note(part: Any, path: Path) -> Any:
            found.append((path, part))
            return part

        for name, value in self.call.arguments.items():
            mapped(value, (name,), note, note)
        return iter(found)
