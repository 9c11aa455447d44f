"""Sequences that are too long, or too little known, to hold item by item."""

import dataclasses
import enum
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..heap import MISSING, Slot
from ..sizes.size import is_whole
from .base import LONGEST_SEQUENCE, Args, Value, dotted_of
from .unknown import Integer, Unknown

if TYPE_CHECKING:
    from ..run import Run


class Position(enum.Enum):
    FIRST = enum.auto()
    TYPICAL = enum.auto()
    LAST = enum.auto()


@dataclass(eq=False)
class Series(Value):
    """`make` gives a new item each time, as a loader does. A list that has grown in a loop has one `element`."""

    make: Callable[[Position], Any]
    count: Any
    has_odd_last: bool = False  # such as a short last batch
    may_be_empty: bool = False
    element: Any = MISSING
    is_batches: bool = False
    extends: "Series | None" = None  # the one that it was before its last append

    title = "a sequence of unknown length"
    is_mutable = True

    def typical(self) -> Any:
        return self.make(Position.TYPICAL)

    def mapped(self, change: Callable[[Any], Any]) -> "Series":
        return dataclasses.replace(self, make=lambda position: change(self.make(position)), element=MISSING)

    def iterate(self, run: "Run") -> "Series":
        return self

    def length(self, run: "Run") -> Any:
        return self.count

    def truth(self, run: "Run") -> bool | Unknown:
        return run.truth(self.count)

    def item(self, run: "Run", index: Any) -> Any:
        if isinstance(index, slice):
            return run.series(self.typical())
        item = self.make(Position.LAST) if self.has_odd_last and is_whole(index) and index == -1 else self.typical()
        run.draws.picked_from_list(item, index)
        return item

    def set_item(self, run: "Run", index: Any, value: Any) -> None:
        self._grow(run, all_items(run, value) if isinstance(index, slice) else [value])

    def operate(self, run: "Run", name: str, operands: Args) -> Any:
        if name != "add" or not all(isinstance(operand, list | tuple | Series) for operand in operands):
            return NotImplemented
        return run.series(run.join_all([item for operand in operands for item in all_items(run, operand)]))

    def is_a(self, run: "Run", kind: Any) -> bool | None:
        return False if dotted_of(kind) == "torch.Tensor" else None

    def parts(self) -> Iterable[Any]:
        return () if self.element is MISSING else (self.element,)

    def _grow(self, run: "Run", added: Sequence[Any]) -> None:
        run.heap.replace(self, run.series(run.join_all([self.typical(), *added])))

    def call_append(self, run: "Run", item: Any) -> None:
        self._grow(run, [item])
        run.current(self).extends = self

    def appends_since(self, earlier: "Series") -> int | None:
        """None if anything else has happened to it since."""
        count, series = 0, self
        while series is not earlier:
            if series.extends is None:
                return None
            count, series = count + 1, series.extends
        return count

    def call_extend(self, run: "Run", items: Any) -> None:
        self._grow(run, all_items(run, items))

    def call_insert(self, run: "Run", index: Any, item: Any) -> None:
        self._grow(run, [item])

    def call_pop(self, run: "Run", index: Any = -1) -> Any:
        self._grow(run, [])
        return self.typical()

    call_popleft = call_pop

    def call_appendleft(self, run: "Run", item: Any) -> None:
        self._grow(run, [item])

    def call___delitem__(self, run: "Run", index: Any) -> None:
        self._grow(run, [])

    def call_clear(self, run: "Run") -> None:
        run.heap.replace(self, run.heap.born([]))


def all_items(run: "Run", value: Any) -> list[Any]:
    """Items that between them stand for all of the value's."""
    items = run.iterate(value)
    if isinstance(items, Series):
        return [items.typical(), items.make(Position.LAST)] if items.has_odd_last else [items.typical()]
    return [run.unknown("it counts through a range", Integer)] if isinstance(items, range) and items else list(items)


def as_series(run: "Run", items: Sequence[Any] | Series) -> Series:
    if isinstance(items, Series):
        return items
    typical = run.join_all(all_items(run, items))
    return Series(lambda position: items[0] if position is Position.FIRST else typical, len(items))


def listed(run: "Run", value: Any) -> list[Any] | None:
    """Every item, if that is known and there aren't too many."""
    items = run.iterate(value)
    return None if isinstance(items, Series) or items[LONGEST_SEQUENCE:] else list(items)


def counter(run: "Run", start: Any, count: Any) -> Callable[[Position], Any]:
    """The index of each position."""

    def index(position: Position) -> Any:
        if position is Position.FIRST:
            return start
        if position is Position.LAST and is_whole(start) and is_whole(count):
            return start + count - 1
        return run.unknown("it counts the rounds of a loop", Integer, "#")

    return index


class Cursor(Value):
    """An iterator."""

    title = "an iterator"
    is_mutable = True

    def __init__(self, run: "Run", items: Sequence[Any] | Series) -> None:
        self.items = items
        self.position: Any = 0
        run.heap.born(vars(self))
        run.heap.born(self)

    def call___next__(self, run: "Run") -> Any:
        """MISSING at the end."""
        items, position = self.items, self.position
        if is_whole(position):
            run.heap.set(vars(self), "position", position + 1)
        if isinstance(items, Series):
            return items.make(Position.FIRST if is_whole(position) and position == 0 else Position.TYPICAL)
        if is_whole(position):
            return items[position] if items[position : position + 1] else MISSING
        return run.join_all(all_items(run, items)) if items else MISSING

    call_next = call___next__

    def iterate(self, run: "Run") -> Sequence[Any] | Series:
        if is_whole(self.position) and not isinstance(self.items, Series):
            rest = self.items[self.position :]
            run.heap.set(vars(self), "position", run.number("an iterator has been used"))  # perhaps not to its end
            return rest
        is_fresh = is_whole(self.position) and self.position == 0
        return self.items if is_fresh or not self.items else run.series(as_series(run, self.items).typical())

    def length(self, run: "Run") -> Any:
        return run.length(self.items)

    def parts(self) -> Iterable[Any]:
        return self.items.parts() if isinstance(self.items, Series) else all_known(self.items)

    def joined(self, run: "Run", other: "Cursor") -> Any:
        """A loader's iterator that has been started again."""
        if not (isinstance(self.items, Series) and isinstance(other.items, Series)):
            return None
        typical = self.items.typical()
        return self if run.join_all([typical, other.items.typical()]) is typical else None


class Generated(Cursor):
    """A generator's items, worked out ahead. They are unknown once anything that it has read changes."""

    def __init__(self, run: "Run", items: Sequence[Any] | Series, reads: set[Slot]) -> None:
        super().__init__(run, items)
        self._reads, self._clock = reads, run.heap.clock

    def _if_stale(self, run: "Run") -> Any:
        is_fresh = run.heap.is_unchanged(self._reads, self._clock)
        return None if is_fresh else run.unknown("what a generator reads is changed while it runs")

    def call___next__(self, run: "Run") -> Any:
        unknown = self._if_stale(run)
        return super().call___next__(run) if unknown is None else unknown

    def iterate(self, run: "Run") -> Sequence[Any] | Series:
        unknown = self._if_stale(run)
        return super().iterate(run) if unknown is None else run.iterate(unknown)


def all_known(items: Sequence[Any]) -> Sequence[Any]:
    return () if isinstance(items, range) else items
