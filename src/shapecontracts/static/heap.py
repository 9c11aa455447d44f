"""Every change to the checked program's state goes through here, so that a branch can be followed and then undone."""

import contextlib
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from torch import nn

MISSING: Any = object()
WHOLE = object()  # the key under which a list or one of torch's layers changes as a whole
_BIRTH = object()
LAYERS = (0, "layers")  # the slot that stands for every change to a layer

Slot = tuple[int, Hashable]


class Variables(dict[str, Any]):
    """The names of a scope."""


class State(NamedTuple):
    """How one way through the code has left things, relative to a mark."""

    slots: dict[Slot, tuple[Any, Hashable, Any]]  # the holder, the key and the value
    born: dict[int, Any]


UNCHANGED = State({}, {})


def tables_of(layer: nn.Module) -> tuple[dict[str, Any], ...]:
    """Where torch keeps a module's layers, tensors and other attributes."""
    return layer._modules, layer._parameters, layer._buffers, vars(layer)


def registered_in(layer: nn.Module) -> tuple[dict[str, Any], ...]:
    """The tables of its layers, parameters and buffers."""
    return layer._modules, layer._parameters, layer._buffers


def layers_in(layer: nn.Module) -> dict[str, Any]:
    """The table itself. Unlike `named_children`, it has repeated layers and those set to None."""
    return layer._modules


def read(holder: Any, key: Hashable) -> Any:
    if key is not WHOLE:
        return holder.get(key, MISSING)
    return tuple(holder) if isinstance(holder, list) else tuple(map(dict, tables_of(holder)))


class Heap:
    def __init__(self) -> None:
        self.replaced: dict[int, Any] = {}  # what an object has become: spoiled, grown, reshaped or assumed
        self.objects: dict[int, Any] = {}  # keeps those objects, and so their ids, alive
        self.clock = 0
        self.stamps: dict[Slot, int] = {}  # when each slot last changed
        self._trail: list[tuple[Any, Hashable, Any]] = []

    def set(self, holder: dict[Any, Any], key: Hashable, value: Any) -> None:
        """MISSING deletes."""
        before = holder.get(key, MISSING)
        if before is not value:
            self._trail.append((holder, key, before))
            self._write(holder, key, value)

    def changing(self, holder: list[Any] | nn.Module) -> None:
        """Call this just before changing a list or one of torch's layers in place."""
        self._trail.append((holder, WHOLE, read(holder, WHOLE)))
        self._stamp(holder, WHOLE)

    def restore(self, holder: Any, content: Any) -> None:
        self.changing(holder)
        self._write(holder, WHOLE, content)

    def replace(self, old: object, new: Any) -> None:
        self.objects[id(old)] = old
        self.set(self.replaced, id(old), new)

    def born(self, value: Any) -> Any:
        """Note a new mutable object. The ways that have never seen it have no say in what it holds."""
        self._trail.append((value, _BIRTH, None))
        return value

    def _write(self, holder: Any, key: Any, value: Any) -> None:
        if key is WHOLE and isinstance(holder, list):
            holder[:] = value
        elif key is WHOLE:
            for table, content in zip(tables_of(holder), value, strict=True):
                table.clear()
                table.update(content)
        elif value is MISSING:
            holder.pop(key, None)
        else:
            holder[key] = value
        self._stamp(holder, key)

    def _stamp(self, holder: Any, key: Any) -> None:
        self.clock += 1
        changed = self.objects[key] if holder is self.replaced else holder
        self.stamps[id(holder), key] = self.stamps[id(changed), WHOLE] = self.clock
        if isinstance(changed, nn.Module):
            self.stamps[LAYERS] = self.clock

    def is_unchanged(self, slots: Iterable[Slot], clock: int) -> bool:
        return all(self.stamps.get(slot, 0) <= clock for slot in slots)

    def mark(self) -> int:
        return len(self._trail)

    def capture(self, mark: int) -> State:
        state = State({}, {})
        for holder, key, _ in self._trail[mark:]:
            if key is _BIRTH:
                state.born[id(holder)] = holder
            elif (id(holder), key) not in state.slots:
                state.slots[id(holder), key] = holder, key, read(holder, key)
        return state

    def undo(self, mark: int) -> None:
        while len(self._trail) > mark:
            holder, key, before = self._trail.pop()
            if key is not _BIRTH:
                self._write(holder, key, before)

    def forget(self, mark: int, variables: Variables) -> None:
        """A finished call's variables need no undoing."""
        self._trail[mark:] = [entry for entry in self._trail[mark:] if entry[0] is not variables]

    @contextlib.contextmanager
    def for_good(self) -> Iterator[None]:
        """For what has really happened at import, and is only worked out now: no branch undoes it."""
        mark = self.mark()
        try:
            yield
        finally:
            del self._trail[mark:]
