"""What is known of each live tensor: its axes' names and the steps to its shape."""

import weakref
from typing import Any, NamedTuple

import torch

from ..rules.fakes import is_fake
from ..rules.operation import Kind, Names, Operand, Sizes, Step
from .arguments import Slots
from .modes import no_dispatch_modes

_LONGEST_TRAIL = 24  # a list and not a graph, so that a long loop doesn't build up history


class Record(NamedTuple):
    shape: Sizes
    names: Names
    trail: tuple[Step, ...] = ()
    kind: Kind = None
    scope: int = 0  # the call whose contract gave the names; names of different calls can't be compared
    suspicion: Any = None  # a warning to give if this tensor is reduced to a scalar
    over_batch: Any = None  # one to give if it is read as each sample's probabilities
    is_unwatched: bool = False  # it shows as an input, but may have been made while nobody looked


def extended(trail: tuple[Step, ...], step: Step) -> tuple[Step, ...]:
    return (*trail, step) if len(trail) < _LONGEST_TRAIL else (*trail[1:], step)


def as_input(shape: Sizes, names: Names = (), scope: int = 0) -> Record:
    names = names or (None,) * len(shape)
    return Record(shape, names, (Step("input", shape, names),), None, scope)


class Entry(weakref.ref[object]):
    __slots__ = ("key", "record")
    key: int
    record: Record


def _anchor(tensor: Any) -> object:
    """What lives as long as the tensor. torch refuses to swap a tensor that itself has a weak reference."""
    if type(tensor) is not torch.Tensor:
        return tensor
    try:
        return tensor.untyped_storage()
    except RuntimeError:  # it is sparse, or under vmap
        return tensor


class Records:
    """Keyed by identity, and gone with the tensor's data. An attribute on the tensor would end up in checkpoints."""

    def __init__(self) -> None:
        self._entries: dict[int, Entry] = {}
        self._dead: list[Entry] = []  # a callback that is written in Python would swallow a Ctrl-C that comes during it
        self.has_gaps = False  # operations have gone unwatched
        self.unwatched_results: dict[int, Record] = {}  # by id, which is all that a settled step has time to note
        self._has_seen_columns = False

    def _forget_the_dead(self) -> None:
        while self._dead:
            entry = self._dead.pop()
            if self._entries.get(entry.key) is entry:
                del self._entries[entry.key]

    def entry(self, tensor: object) -> Entry | None:
        entry = self._entries.get(id(tensor))
        return entry if entry is not None and entry() is _anchor(tensor) else None

    def get(self, tensor: object) -> Record | None:
        entry = self.entry(tensor)
        if entry is None and id(tensor) in self.unwatched_results and type(tensor) is torch.Tensor:
            record = self.unwatched_results[id(tensor)]
            is_that = tensor.grad_fn is not None and not tensor.is_nested and tensor.shape == record.shape
            if is_that:
                self.set(tensor, record)
                return record
        return None if entry is None else entry.record

    def set(self, tensor: torch.Tensor, record: Record | None) -> None:
        """None is for a new tensor of which nothing is known: a view may have the id of an earlier one."""
        self._forget_the_dead()
        key = id(tensor)
        if record is None or isinstance(tensor, torch.nn.Parameter):  # which is its own anchor
            self._entries.pop(key, None)
            return
        entry, anchor = self._entries.get(key), _anchor(tensor)
        if entry is None or entry() is not anchor:
            entry = Entry(anchor, self._dead.append)
            entry.key = key
        entry.record = record
        self._entries[key] = entry
        if record.kind == "column":
            self._has_seen_columns = True

    def of(self, tensor: torch.Tensor) -> Record:
        """The tensor's record, or that of an input if it hasn't been seen with this shape."""
        record, shape = self.get(tensor), tuple(tensor.shape)
        if record is None or record.shape != shape:
            record = as_input(shape)._replace(is_unwatched=self.has_gaps)
            if shape[-1:] == (1,) and self._may_be_meant_as_a_column(tensor):
                record = record._replace(kind="column")
            self.set(tensor, record)
        return record

    def _may_be_meant_as_a_column(self, tensor: torch.Tensor) -> bool:
        was_made_unwatched = self.has_gaps and self._has_seen_columns
        return was_made_unwatched or (tensor._base is not None and tensor._base.dim() != tensor.dim())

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
    is_whole = indices.dtype in (torch.int64, torch.int32, torch.uint8)
    if type(indices) is not torch.Tensor or is_fake(indices) or indices.is_meta or not is_whole:
        return ()
    try:
        with no_dispatch_modes():
            return tuple(indices.unique().tolist())
    except RuntimeError:  # as on a GPU whose kernel has failed
        return ()
