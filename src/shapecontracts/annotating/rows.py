"""A call as plain data: the shapes of what went in and of what came out. No tensor is kept."""

import collections
import dataclasses
import enum
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeGuard

import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

RESULT = "return"
_MOST_ITEMS = 256
_MOST_NUMBERS = 8  # a longer list of numbers is data, and no list of sizes
_MOST_KEYS = 32
_DEEPEST = 4
_KINDS: dict[type, str] = {
    **dict.fromkeys((tuple, torch.Size), "tuple"),
    list: "list",
    **dict.fromkeys((dict, collections.OrderedDict, collections.defaultdict), "dict"),
}


class Step(enum.Enum):
    EACH = "any item of a list"


Path = tuple[str | int | Step, ...]  # a parameter or RESULT, then indexes and keys


class FunctionId(NamedTuple):
    path: str
    line: int  # of its first decorator, or else its `def`
    name: str


class Array(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype


class Number(NamedTuple):
    value: int


class Items(NamedTuple):
    kind: str  # tuple, list or dict
    steps: tuple[str | int | Step, ...]
    items: tuple["Seen", ...]
    key_kind: str = ""


class Other(NamedTuple):
    kind: str  # the name of its class
    has_tensor_fields: bool = False


Seen = Array | Number | Items | Other
Values = tuple[tuple[str, Seen], ...]  # each with its name
NONE = Other("None")


class Row(NamedTuple):
    values: Values  # each parameter, and then RESULT
    line: int  # where the call ended

    @property
    def arguments(self) -> Values:
        return self.values[:-1]

    @property
    def result(self) -> Seen:
        return self.values[-1][1]

    def parts(self) -> Iterator[tuple[Path, Seen]]:
        for name, seen in self.values:
            yield from parts_of(seen, (name,))

    def arrays(self) -> Iterator[tuple[Path, Array]]:
        return ((path, part) for path, part in self.parts() if isinstance(part, Array))

    def sizes(self) -> set[int]:
        return {size for _, array in self.arrays() for size in array.shape}


def parts_of(seen: Seen, path: Path) -> Iterator[tuple[Path, Seen]]:
    """The value, and all that is inside it."""
    yield path, seen
    if isinstance(seen, Items):
        for step, item in zip(seen.steps, seen.items, strict=True):
            yield from parts_of(item, (*path, step))


def outline(seen: Seen) -> frozenset[tuple[Path, object]]:
    """What stays the same when only sizes change."""
    return frozenset((path, _kind_of(part)) for path, part in parts_of(seen, ()))


def _kind_of(seen: Seen) -> object:
    if isinstance(seen, Array):
        return len(seen.shape), seen.dtype
    return "int" if isinstance(seen, Number) else seen.kind


def is_array(value: object) -> TypeGuard[Tensor]:
    """Whether it is a tensor with a shape. `isinstance` would run a proxy's code."""
    tensor: Any = value
    return issubclass(type(value), Tensor) and not tensor.is_nested and not is_lazy(tensor)


def entries_of(value: Any, depth: int) -> list[tuple[str | int | Step, Any]] | None:
    """The items of a container that is worth looking into, each with its step in a path."""
    kind = _KINDS.get(type(value))
    if kind is None or depth >= _DEEPEST:
        return None
    items = value.values() if kind == "dict" else value
    if len(value) > _MOST_NUMBERS and not any(map(_may_hold_arrays, itertools.islice(items, _MOST_KEYS))):
        return None
    if (kind == "tuple" and len(value) <= _MOST_KEYS) or (kind == "list" and is_record(value)):
        return list(enumerate(value))
    if kind == "dict" and len(value) <= _MOST_KEYS and all(type(key) is str for key in value):
        return list(value.items())
    return [(Step.EACH, item) for item in itertools.islice(items, 0, None, 1 + len(value) // _MOST_ITEMS)]


def is_record(items: list[Any]) -> bool:
    """A DataLoader gives `[images, labels]`, where each place has its own kind of value."""
    if not 1 < len(items) <= _MOST_NUMBERS:
        return False
    return len({(item.dim(), item.dtype) if is_array(item) else type(item) for item in items}) > 1


def _may_hold_arrays(value: object) -> bool:
    return type(value) in _KINDS or issubclass(type(value), Tensor)


def describe(value: Any, found: list[tuple[Path, Tensor]], path: Path) -> Seen:
    """Adds its tensors to `found`."""
    if type(value) is int:
        return Number(value)
    if is_array(value):
        found.append((path, value))
        return Array(tuple(value.shape), value.dtype)
    entries = entries_of(value, len(path) - 1)
    if entries is None:
        return _other(value)
    kind = _KINDS[type(value)]
    items = tuple(describe(item, found, (*path, step)) for step, item in entries)
    key_kinds = {type(key).__name__ for key in value} if kind == "dict" else set()
    return Items(kind, tuple(step for step, _ in entries), items, " | ".join(sorted(key_kinds)))


def describe_all(values: Mapping[str, Any], found: list[tuple[Path, Tensor]]) -> Values:
    return tuple((name, describe(value, found, (name,))) for name, value in values.items())


def _other(value: Any) -> Other:
    kind = type(value)
    if value is None:
        return NONE
    if issubclass(kind, float):  # numpy's too
        return Other("float")
    fields: Iterable[object] = ()
    if issubclass(kind, tuple) and kind is not tuple:
        fields = value
    elif dataclasses.is_dataclass(kind):
        fields = getattr(value, "__dict__", {}).values()
    name = f"{kind.__module__}.{kind.__name__}" if kind.__module__ == "torch.return_types" else kind.__name__
    return Other(name, any(issubclass(type(field), Tensor) for field in fields))
