"""What is known of each live tensor: its axes' names and the steps to its shape."""

import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from ..rules.fakes import is_fake
from ..rules.operation import Kind, Names, Operand, Sizes, Step

_LONGEST_TRAIL = 24  # a list and not a graph, so that a long loop doesn't build up history

Slots = Mapping[int, tuple[int | str, ...]]  # id of a tensor -> where it stands among a call's arguments


class Record(NamedTuple):
    shape: Sizes
    names: Names
    trail: tuple[Step, ...] = ()
    kind: Kind = None
    scope: int = 0  # the call whose contract gave the names; names of different calls can't be compared
    suspicion: Any = None  # a warning to give if this tensor is reduced to a scalar
    over_batch: Any = None  # one to give if it is read as each sample's probabilities


def extended(trail: tuple[Step, ...], step: Step) -> tuple[Step, ...]:
    return (*trail, step) if len(trail) < _LONGEST_TRAIL else (*trail[1:], step)


def as_input(shape: Sizes, names: Names = (), scope: int = 0) -> Record:
    names = names or (None,) * len(shape)
    return Record(shape, names, (Step("input", shape, names),), None, scope)


class _Reference(weakref.ref[torch.Tensor]):
    __slots__ = ("key", "record")
    key: int
    record: Record


class Records:
    """Keyed by identity, and gone with the tensor. An attribute on the tensor would end up in checkpoints."""

    def __init__(self) -> None:
        references: dict[int, _Reference] = {}
        self._references = references
        self._forget = lambda reference: references.pop(reference.key, None)

    def clear(self) -> None:
        self._references.clear()

    def get(self, tensor: object) -> Record | None:
        reference = self._references.get(id(tensor))
        return None if reference is None else reference.record

    def set(self, tensor: torch.Tensor, record: Record) -> None:
        reference = self._references.get(key := id(tensor))
        if reference is None:
            if isinstance(tensor, torch.nn.Parameter):  # torch can't swap a parameter that has a weak reference
                return
            reference = self._references[key] = _Reference(tensor, self._forget)
            reference.key = key
        reference.record = record

    def of(self, tensor: torch.Tensor) -> Record:
        """The tensor's record, or that of an input if it hasn't been seen with this shape."""
        record, shape = self.get(tensor), tuple(tensor.shape)
        if record is None or record.shape != shape:
            record = as_input(shape)
            if shape[-1:] == (1,) and tensor._base is not None and tensor._base.dim() != len(shape):
                record = record._replace(kind="column")
            self.set(tensor, record)
        return record

    def describe(self, value: Any, slots: Slots, read_indices: bool = False) -> Any:
        """The value with each tensor replaced by an Operand."""
        if type(value) in (list, tuple):
            return tuple(self.describe(item, slots, read_indices) for item in value)
        if not isinstance(value, torch.Tensor):
            return None if isinstance(value, tuple) and not isinstance(value, torch.Size) else value
        record = self.of(value)
        return Operand(
            record.shape,
            value.dtype,
            str(value.device),
            record.names,
            record.trail,
            record.kind,
            slot=slots.get(id(value), ()),
            is_parameter=isinstance(value, torch.nn.Parameter),
            values=_values_of(value) if read_indices else (),
        )


def _values_of(indices: torch.Tensor) -> tuple[int, ...]:
    if type(indices) is not torch.Tensor or is_fake(indices) or not indices.is_cpu or not indices.numel():
        return ()
    return tuple(indices.unique().tolist()) if indices.dtype in (torch.int64, torch.int32, torch.uint8) else ()


def slots_of(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Slots:
    slots: dict[int, tuple[int | str, ...]] = {}
    passed: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
    for key, value in passed:
        slots.setdefault(id(value), (key,))
        for index, item in enumerate(value if type(value) in (list, tuple) else ()):
            slots.setdefault(id(item), (key, index))
    return slots
