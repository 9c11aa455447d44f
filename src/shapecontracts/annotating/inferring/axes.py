"""Works out the axes of one function's tensors: which are one and the same, which are fixed, which follow others."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..rows import Path
from .arithmetic import formula_for
from .forms import Leaf

Size = int | tuple[int, ...]  # the latter for `*name`


@dataclass(eq=False)
class Axis:
    """What one name stands for in one function."""

    slots: list["Slot"]
    number: int | None = None
    template: str = ""  # arithmetic on the operands: other axes, or the names of whole-number parameters
    operands: list["Axis | str"] = field(default_factory=list)
    parameter: str = ""  # the whole number that it has its size from
    name: str = ""
    is_anonymous: bool = False  # its name is only for readers

    @property
    def is_variadic(self) -> bool:
        return self.slots[0].is_variadic

    @property
    def is_ragged(self) -> bool:
        return self.slots[0].is_ragged

    @property
    def is_in_arguments(self) -> bool:
        return not self.slots[0].leaf.is_result

    @property
    def sizes(self) -> dict[int, Size]:
        return {row: size for slot in self.slots if not slot.broadcasts for row, size in slot.sizes.items()}

    @property
    def constant(self) -> int | None:
        """Its size, if it never had another."""
        sizes = set(self.sizes.values())
        only = sizes.pop() if len(sizes) == 1 else None
        return only if isinstance(only, int) and not self.is_ragged else None

    def seen(self, rows: int) -> set[Size]:
        return {size for row, size in self.sizes.items() if row < rows}

    def agrees_with(self, other: "Axis") -> bool:
        mine = self.sizes
        is_ragged = self.is_ragged or other.is_ragged
        return not is_ragged and all(mine.get(row, size) == size for row, size in other.sizes.items())


@dataclass(eq=False)
class Slot:
    """One word of one hint."""

    leaf: Leaf
    start: int  # from the end if negative
    stop: int | None  # for `*name`, and else None
    sizes: dict[int, Size]
    is_ragged: bool  # the items of a list differ in it
    broadcasts: bool = False

    @property
    def is_variadic(self) -> bool:
        return self.stop is not None

    def position(self, rank: int) -> int:
        return self.start if self.start >= 0 else rank + self.start

    def end(self, rank: int) -> int:
        return self.position(rank) + 1 if self.stop is None else rank + self.stop


class Layout(NamedTuple):
    """For a tensor of several ranks: where the `*name` stands, and how many axes it covers at least."""

    is_leading: bool
    least: int
    most_named: int = 64


_LAYOUTS = [
    Layout(is_leading=True, least=1, most_named=1),
    Layout(is_leading=True, least=1),
    Layout(is_leading=True, least=0),
    Layout(is_leading=False, least=1),
    Layout(is_leading=False, least=0),
]


class Evidence(NamedTuple):
    """What the replays add to the rows."""

    seen: int  # how many of the rows are the run's own
    is_probed: bool
    doubts: Collection[int]  # the sizes that data or a setting may have given
    settings: Collection[int]  # the values of those that may be sizes
    parameters: Mapping[str, Sequence[int]]  # each that is a whole number in all rows
    takes_arithmetic: bool


class Axes:
    def __init__(self, leaves: Sequence[Leaf], layout: Layout, evidence: Evidence) -> None:
        self.slots = {leaf: list(_slots_of(leaf, layout)) for leaf in leaves}
        self.all: list[Axis] = []
        self.is_unbound = False
        for slot in itertools.chain(*self.slots.values()):
            tied = next((axis for axis in self.all if _is_tied(slot, axis, evidence.is_probed)), None)
            if tied:
                tied.slots.append(slot)
            else:
                self.all.append(Axis([slot]))
        self._find_broadcasts()
        for at, axis in enumerate(self.all):
            _find_formula(axis, self.all[:at], evidence)

    def of_slot(self, slot: Slot) -> Axis:
        return next(axis for axis in self.all if slot in axis.slots)

    def at(self, path: Path, position: int, rank: int) -> Axis | None:
        leaves = (leaf for leaf in self.slots if path in leaf.paths and rank in leaf.ranks)
        for slot in (slot for leaf in leaves for slot in self.slots[leaf]):
            if not slot.is_variadic and not slot.is_ragged and slot.position(rank) == position:
                return self.of_slot(slot)
        return None

    def unbind(self) -> None:
        """Leaves the ranks and the numbers, and names only for readers."""
        self.is_unbound = True
        for axis in self.all:
            axis.is_anonymous = True

    def _find_broadcasts(self) -> None:
        for axis in [axis for axis in self.all if len(axis.slots) == 1]:
            (slot,) = axis.slots
            others = (other for other in self.all if other is not axis and other.is_in_arguments)
            if wider := next((other for other in others if _broadcasts(slot, other)), None):
                slot.broadcasts = True
                wider.slots.append(slot)
                self.all.remove(axis)


def axes_of(leaves: Sequence[Leaf], evidence: Evidence) -> Axes:
    def shortfall(axes: Axes) -> tuple[int, int, int]:
        """An axis is worth a word of its own if it is fixed, has a setting's size, or is in a tensor of one rank."""
        unexplained = [axis for axis in axes.all if not (axis.is_in_arguments or axis.template or axis.constant)]
        configured = [axis for axis in axes.all if all(size in evidence.settings for size in axis.seen(evidence.seen))]
        fixed = [axis for axis in axes.all if axis.constant]
        shared = [axis for axis in axes.all if {len(slot.leaf.ranks) > 1 for slot in axis.slots} == {True, False}]
        return sum(axis.is_variadic for axis in unexplained), len(unexplained), -len({*configured, *fixed, *shared})

    layouts = _LAYOUTS if any(len(leaf.ranks) > 1 for leaf in leaves) else _LAYOUTS[:1]
    return min((Axes(leaves, layout, evidence) for layout in layouts), key=shortfall)


def _slots_of(leaf: Leaf, layout: Layout) -> Iterator[Slot]:
    def slot(start: int, stop: int | None = None) -> Slot:
        def size(shape: tuple[int, ...]) -> Size:
            return shape[start] if stop is None else shape[start : len(shape) + stop]

        sizes = {row: set(map(size, shapes)) for row, shapes in leaf.shapes.items()}
        is_ragged = any(len(own) > 1 for own in sizes.values())
        return Slot(leaf, start, stop, {row: min(own) for row, own in sizes.items()}, is_ragged)

    if len(leaf.ranks) == 1:
        yield from map(slot, range(min(leaf.ranks)))
        return
    named = min(max(0, min(leaf.ranks) - layout.least), layout.most_named)
    if layout.is_leading:
        yield from (slot(0, -named), *map(slot, range(-named, 0)))
    else:
        yield from (*map(slot, range(named)), slot(named, 0))


def _is_tied(slot: Slot, axis: Axis, is_probed: bool) -> bool:
    """Sizes that never changed may be equal by chance, and so may the sides of all of a run's images."""
    if not is_probed and any(other.leaf is slot.leaf for other in axis.slots):
        return False
    sizes = axis.sizes
    return Axis([slot]).agrees_with(axis) and len({size for row, size in slot.sizes.items() if row in sizes}) > 1


def _broadcasts(slot: Slot, axis: Axis) -> bool:
    sizes = axis.sizes
    wide = {row: size for row, size in slot.sizes.items() if size != 1}
    fits = all(sizes.get(row) == size for row, size in wide.items())
    is_evident = len(set(wide.values())) > 1 and len(wide) < len(slot.sizes)
    return fits and is_evident and not slot.is_ragged and not axis.is_ragged


def _find_formula(axis: Axis, earlier: list[Axis], evidence: Evidence) -> None:
    sizes = {row: size for row, size in axis.sizes.items() if isinstance(size, int)}
    if len(set(sizes.values())) < 2 or axis.is_ragged:
        return
    followed = (name for name, values in evidence.parameters.items() if _follows(sizes, values, evidence.seen))
    axis.parameter = next(followed, "")
    if axis.parameter or not evidence.takes_arithmetic:  # the name is plainer than any rounding
        return
    columns: dict[Axis | str, list[int]] = {}
    for other in earlier:
        if _is_bound(other) and other.slots[0].leaf is not axis.slots[0].leaf:
            columns[other] = [size for size in map(other.sizes.get, sizes) if isinstance(size, int)]
    parameters = {name: [values[row] for row in sizes] for name, values in evidence.parameters.items()}
    for candidates in (columns, columns | parameters):
        if formula := formula_for(list(sizes.values()), list(candidates.values()), evidence.doubts):
            axis.template, axis.operands = formula.template, [list(candidates)[at] for at in formula.operands]
            return


def _follows(sizes: Mapping[int, int], values: Sequence[int], seen: int) -> bool:
    """In all of the run's calls and at another value too, and it never changes while the parameter stays."""
    pairs = {(values[row], size) for row, size in sizes.items()}
    alike = {size for row, size in sizes.items() if size == values[row]}
    has_one_size_for_a_value = len(pairs) == len(dict(pairs))
    was_equal_in_the_run = all(size == values[row] for row, size in sizes.items() if row < seen)
    return len(alike) > 1 and has_one_size_for_a_value and was_equal_in_the_run


def _is_bound(axis: Axis) -> bool:
    """By an argument of every call, as jaxtyping needs of the names in arithmetic."""
    first = axis.slots[0]
    return axis.is_in_arguments and not (axis.is_variadic or axis.template or first.leaf.may_be_missing)
