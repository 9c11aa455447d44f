"""What is known of a value, or of the whole state, when any of several ways may have been taken."""

import functools
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from ..heap import MISSING, WHOLE, State, Variables, read
from ..marks import ANY_DTYPE, blank, marks_of, sizes_of, twin
from ..sizes.size import is_measured
from .base import ITEMS_PER_STEP, Args, Kwargs, Value
from .series import Series, all_items
from .unknown import Form, Number, Unknown, is_integer, is_number

if TYPE_CHECKING:
    from ..run import Run

_DIFFERS = "it differs between the branches or the rounds of a loop"
_MOST_OPTIONS = 4
_DEEPEST = 4


class OneOf(Value):
    """One of a few known objects. Which one may be tied to other unknowns, so no failure in it counts."""

    title = "one of several objects"
    takes_hidden = True

    def __init__(self, options: Sequence[Any]) -> None:
        self.options = options

    def attribute(self, run: "Run", name: str) -> Any:
        return run.for_each(self.options, lambda option: run.attribute(option, name))

    def set_attribute(self, run: "Run", name: str, value: Any) -> None:
        run.for_each(self.options, lambda option: run.set_attribute(option, name, value))

    def call(self, run: "Run", args: Args, kwargs: Kwargs) -> Any:
        return run.for_each(self.options, lambda option: run.call(option, args, kwargs))

    def item(self, run: "Run", index: Any) -> Any:
        return run.for_each(self.options, lambda option: run.item(option, index))

    def set_item(self, run: "Run", index: Any, value: Any) -> None:
        run.for_each(self.options, lambda option: run.set_item(option, index, value))

    def iterate(self, run: "Run") -> Series:
        items = [item for option in self.options for item in all_items(run, option)]
        return run.series(run.join_all(items))

    def truth(self, run: "Run") -> bool | Unknown:
        return run.truth(run.for_each(self.options, run.truth))

    def parts(self) -> Iterable[Any]:
        return self.options


class Joiner:
    """`may_guard`: the ways were told apart by shapes. `in_loop`: give up sooner, so that the loop settles.

    `of_items`: the values are a container's, such as sequences of several lengths.
    """

    def __init__(self, run: "Run", may_guard: bool = False, in_loop: bool = False, of_items: bool = False) -> None:
        self.run, self.may_guard, self.in_loop, self.of_items = run, may_guard, in_loop, of_items
        self.tag = ""  # tells apart the unknowns that are made at one place
        self._lengths = 0  # the same for the free lengths

    def all(self, values: Sequence[Any]) -> Any:
        if not values:
            return self.run.unknown("it is an item of an empty sequence")
        return functools.reduce(self.join, {id(value): value for value in values}.values())

    def join(self, one: Any, other: Any, depth: int = 0) -> Any:
        """`one` itself, if that already covers `other`."""
        if one is other:
            return one
        self.run.spend()
        left, right = self.run.current(one), self.run.current(other)
        joined = left if left is right else self._common(left, right, depth)
        if joined is None and not (left is None and right is None):
            return self._unknown(left, right)
        return one if joined is left else joined

    def _common(self, one: Any, other: Any, depth: int) -> Any:
        if isinstance(one, Unknown) or isinstance(other, Unknown) or depth > _DEEPEST:
            return None
        if isinstance(one, Tensor) and isinstance(other, Tensor):
            return self._tensor(one, other)
        if isinstance(one, int | float | str) and isinstance(other, int | float | str) and one == other:
            return one
        if self.run.is_device(one) and self.run.is_device(other):
            return self.run.device
        if isinstance(one, list | tuple | Series) and isinstance(other, list | tuple | Series):
            return self._sequence(one, other, depth + 1)
        if isinstance(one, dict) and isinstance(other, dict):
            return self._dict(one, other, depth + 1)
        if isinstance(one, Value) and type(one) is type(other) and (joined := one.joined(self.run, other)) is not None:
            return joined
        return self._one_of(one, other)

    def _tensor(self, one: Tensor, other: Tensor) -> Tensor | None:
        shape = sizes_of(one)
        if one.shape != other.shape:
            if not self.of_items or not one.dim() or one.shape[1:] != other.shape[1:] or not other.dim():
                return None
            self._lengths += 1
            length = self.run.assumptions.free_size(f"{self.tag}{one.dim()}", "time")
            shape[0] = self.run.probe.apart(length, self._lengths)
        marks = marks_of(one) | marks_of(other)
        if one.dtype != other.dtype:
            marks |= {ANY_DTYPE}
        if shape != list(one.shape):
            return blank(shape, one.dtype, marks)
        return one if marks == marks_of(one) else twin(one, marks)

    def _sequence(self, one: Any, other: Any, depth: int) -> Any:
        if Series not in (type(one), type(other)) and len(one) == len(other):
            self.run.spend(len(one) // ITEMS_PER_STEP)
            items = [self.join(a, b, depth) for a, b in zip(one, other, strict=True)]
            if all(item is before for item, before in zip(items, one, strict=True)):
                return one
            return tuple(items) if isinstance(one, tuple) else self.run.heap.born(items)
        if isinstance(one, tuple) or isinstance(other, tuple):  # such as shapes of different ranks
            return None
        items = [*all_items(self.run, one), *all_items(self.run, other)]
        element = functools.reduce(lambda a, b: self.join(a, b, depth), items)
        is_covered = isinstance(one, Series) and isinstance(one.count, Unknown) and _covers(one.element, element)
        if not is_covered:
            return self.run.series(element)
        one.extends = None  # it now stands for the other too
        return one

    def _dict(self, one: dict[Any, Any], other: dict[Any, Any], depth: int) -> Any:
        entries = {}
        for key in {**one, **other}:
            is_in_both = key in one and key in other
            entries[key] = self.join(one[key], other[key], depth) if is_in_both else self._optional(one.get(key))
        if all(key in one and _covers(one[key], value) for key, value in entries.items()):
            return one
        return self.run.heap.born(entries)

    def _one_of(self, one: Any, other: Any) -> Any:
        groups = [value.options if isinstance(value, OneOf) else [value] for value in (one, other)]
        options = list({id(option): option for group in groups for option in group}.values())
        if len(options) == len(groups[0]):
            return one
        are_objects = all(isinstance(option, nn.Module | Value) for option in options)
        return OneOf(options) if are_objects and len(options) <= _MOST_OPTIONS and not self.in_loop else None

    def _optional(self, value: Any) -> Unknown:
        unknown = self._unknown(value, None)
        unknown.may_be_absent = True
        return unknown

    def _unknown(self, one: Any, other: Any) -> Unknown:
        both = one, other
        are_numbers = all(map(is_number, both))
        kind = Number if are_numbers else Unknown
        unknowns = [value for value in both if isinstance(value, Unknown)]
        if unknowns:
            joined = unknowns[0].derived(self.run, kind, self.run.here() + self.tag)
        else:
            joined = self.run.unknown(_DIFFERS, kind, self.tag)
        if len(unknowns) == 2 and one.form is other.form:
            joined.form = one.form
        joined.may_guard = self.may_guard or any(map(is_measured, both)) or any(u.may_guard for u in unknowns)
        joined.is_integer = all(map(is_integer, both))
        joined.may_be_absent = any(unknown.may_be_absent for unknown in unknowns)
        joined.is_tensor = any(isinstance(value, Tensor) or getattr(value, "is_tensor", False) for value in both)
        joined.is_harmless = all(v is None or (isinstance(v, Unknown) and v.is_harmless) for v in both)
        known = [value for value in both if isinstance(value, list | dict | nn.Module | Value)]
        aliases = [alias for value in known for alias in (value.aliases if isinstance(value, Unknown) else [value])]
        joined.aliases = tuple({id(alias): alias for alias in aliases}.values())
        return joined

    def merge(self, mark: int, states: Sequence[State]) -> bool:
        """Go on from what all the states agree on. Whether less is known than was at the mark."""
        heap = self.run.heap
        heap.undo(mark)
        newborn = {key: value for state in states for key, value in state.born.items()}
        for value in newborn.values():
            heap.born(value)
        slots = {slot: entry[:2] for state in states for slot, entry in state.slots.items()}
        has_changed = False
        # Objects are settled before the variables that hold them.
        for slot, (holder, key) in sorted(slots.items(), key=lambda item: self._turn(newborn, *item[1])):
            owner = key if holder is heap.replaced else id(holder)
            before = read(holder, key)
            ways = [state for state in states if owner not in newborn or owner in state.born]
            values = [state.slots[slot][2] if slot in state.slots else before for state in ways]
            self.tag = key if isinstance(key, str) else ""
            has_changed |= self._settle(holder, key, before, values) and owner not in newborn
        return has_changed

    def _turn(self, newborn: dict[int, Any], holder: Any, key: Hashable) -> tuple[bool, bool, bool]:
        is_replacement = holder is self.run.heap.replaced
        is_new = (key if is_replacement else id(holder)) in newborn
        return isinstance(holder, Variables), not is_new, not (key is WHOLE or is_replacement)

    def _settle(self, holder: Any, key: Any, before: Any, values: list[Any]) -> bool:
        heap = self.run.heap
        if key is WHOLE:
            return self._settle_list(holder, values) if isinstance(holder, list) else self._settle_layer(holder, values)
        if holder is heap.replaced:
            return self._settle_replacement(heap.objects[key], before, values)
        present = [value for value in values if value is not MISSING]
        joined = self.all(present) if present else MISSING
        # Where a variable or a layer isn't set, using it fails anyway. Other things may have a default to fall back on.
        is_optional = not isinstance(holder, Variables) and not isinstance(joined, nn.Module | Tensor)
        if is_optional and 0 < len(present) < len(values):
            joined = self._optional(joined)
        heap.set(holder, key, joined)
        return before is not MISSING and not _covers(before, joined)

    def _settle_list(self, holder: list[Any], versions: list[tuple[Any, ...]]) -> bool:
        self.run.spend(sum(map(len, versions)) // ITEMS_PER_STEP)
        if len(set(map(len, versions))) > 1:
            element = self.all([item for version in versions for item in version])
            self.run.heap.replace(holder, self.run.series(element))
            return True
        items = [self.all(column) for column in zip(*versions, strict=True)]
        has_changed = len(items) != len(holder) or not all(map(_covers, holder, items))
        self.run.heap.restore(holder, items)
        return has_changed

    def _settle_layer(self, layer: nn.Module, versions: list[tuple[dict[str, Any], ...]]) -> bool:
        identities = {
            tuple((name, id(part)) for table in version for name, part in table.items()) for version in versions
        }
        if len(identities) > 1:
            self.run.spoil(layer, _DIFFERS)
            return True
        self.run.heap.restore(layer, versions[0])
        return False

    def _settle_replacement(self, original: Any, before: Any, values: list[Any]) -> bool:
        heap = self.run.heap
        if isinstance(original, Unknown | Form):  # an assumption holds where all ways have made it
            is_common = all(value is not MISSING and self.join(values[0], value) is values[0] for value in values)
            heap.replace(original, values[0] if is_common else MISSING)
            return False
        present = self.run.current(original)
        joined = self.all([original if value is MISSING else value for value in values])
        if isinstance(joined, OneOf):  # it would hold the object that it replaces
            joined = self.run.unknown(_DIFFERS)
        if joined is not original and self.run.current(joined) is not present:
            heap.replace(original, joined)
        return not isinstance(original, Tensor) and not _covers(present, self.run.current(joined))


def _covers(before: Any, joined: Any) -> bool:
    if isinstance(before, tuple) and isinstance(joined, tuple) and len(before) == len(joined):
        return all(map(_covers, before, joined))
    return before is joined or isinstance(before, Unknown)
