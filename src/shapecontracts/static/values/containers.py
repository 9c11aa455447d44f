"""Tuples, lists and dicts, whose items may be unknown."""

import math
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch

from ...dims.display import as_tuple
from ...findings.finding import Finding, finding_at
from ..heap import MISSING
from ..sizes.failures import Failure
from ..sizes.size import MEASURED, is_whole, written
from .base import LONGEST_SEQUENCE, Args, Value, dotted_of, is_plain
from .plain import Native, is_too_large, natively
from .series import Series, all_items, all_known, listed
from .unknown import Number, Unknown, formula

if TYPE_CHECKING:
    from ..run import Run


class Shape(tuple[Any, ...]):
    """A tensor's `shape`."""


class Capped(list[Any]):
    """An empty deque with a `maxlen`."""


def shape_of(sizes: Iterable[int]) -> Shape:
    return Shape(written(size, MEASURED) for size in sizes)


def resolved(run: "Run", items: Iterable[Any]) -> list[Any]:
    return [run.current(item) for item in items]


def is_key(value: Any) -> bool:
    return (is_plain(value) and not isinstance(value, list | dict | slice)) or isinstance(value, torch.dtype)


class Sequence(Native):
    """A tuple, a range or a set of constants."""

    title = "a tuple"

    def iterate(self, run: "Run") -> Any:
        if isinstance(self.value, frozenset):
            return sorted(self.value, key=repr)
        return self.value if isinstance(self.value, range) else resolved(run, self.value)

    def length(self, run: "Run") -> Any:
        return natively(run, len, self.value)

    def truth(self, run: "Run") -> bool:
        return bool(self.value)

    def other_attribute(self, run: "Run", name: str) -> Any:
        is_field = name in getattr(self.value, "__match_args__", ())
        return getattr(self.value, name) if is_field else super().other_attribute(run, name)

    def item(self, run: "Run", index: Any) -> Any:
        if is_plain(index):
            return natively(run, lambda: self.value[index])
        if not self.value:
            return run.at_run_time([index])
        element = run.join_all(all_items(run, self.value))
        run.draws.picked_from_list(element, index)
        return run.series(element) if isinstance(index, slice) else element

    def contains(self, run: "Run", member: Any) -> Any:
        if isinstance(self.value, range):
            return member in self.value if is_whole(member) else run.at_run_time([member])
        items = resolved(run, self.value)
        if is_key(member) and any(is_key(item) and item == member for item in items):
            return True
        return False if not items or all(map(is_key, [member, *items])) else run.at_run_time([member, items])

    def operate(self, run: "Run", name: str, operands: Args) -> Any:
        sequences = [operand for operand in operands if isinstance(operand, list | tuple)]
        if name == "add" and len(sequences) == 2:
            items = [*sequences[0], *sequences[1]]
            return self._like(run, items) if len(items) <= LONGEST_SEQUENCE else run.series(run.join_all(items))
        count: Any = next((operand for operand in operands if operand is not self.value), None)
        if name == "mul" and len(sequences) == 1 and (is_whole(count) or isinstance(count, Unknown)):
            if isinstance(count, Unknown) and count.cause.kind == "setting":
                count = run.as_size(count, "count")
            if is_whole(count) and not is_too_large(name, [self.value, count]):
                return self._like(run, list(self.value) * count)
            return run.series(run.join_all(self.value), count if len(self.value) == 1 else None)
        if name in ("eq", "ne") and len(sequences) == 2:
            operands = [type(part)(resolved(run, part)) if type(part) in (list, Shape) else part for part in operands]
        return super().operate(run, name, operands)

    def _like(self, run: "Run", items: list[Any]) -> Any:
        return run.heap.born(items) if isinstance(self.value, list) else tuple(items)

    def call_index(self, run: "Run", item: Any) -> Any:
        is_known = is_plain([self.value, item])
        return natively(run, self.value.index, item) if is_known else run.at_run_time([item], Number)

    def call_count(self, run: "Run", item: Any) -> Any:
        return self.value.count(item) if is_plain([self.value, item]) else run.at_run_time([item], Number)

    def parts(self) -> Iterable[Any]:
        return all_known(self.value)

    def copied(self, run: "Run", copy_part: Callable[[Any], Any]) -> Any:
        return self._like(run, list(map(copy_part, self.value))) if type(self.value) in (list, tuple) else self.value

    def escaped(self, run: "Run", reason: str) -> Iterable[Any]:
        if isinstance(self.value, frozenset):  # it stands for a set
            run.spoil(self.value, reason)
        return super().escaped(run, reason)


class ShapeOf(Sequence):
    title = "a shape"

    def item(self, run: "Run", index: Any) -> Any:
        shape = self.value
        if is_whole(index) and not -len(shape) <= index < len(shape):
            site = run.site()

            def render(sizes: tuple[int, ...]) -> Finding:
                message = f"this line reads axis {index} of a shape, but the tensor is {as_tuple(sizes)}"
                return finding_at(site.span(), "no-such-axis", message)

            return run.fail(Failure("no-such-axis", (index, len(shape) - 1), tuple(shape), render), (IndexError,))
        found = super().item(run, index)
        if isinstance(found, Unknown):
            found.may_guard = True
        return Shape(found) if type(found) is tuple else found

    def call_numel(self, run: "Run") -> Any:
        return product(run, self.value)

    def is_a(self, run: "Run", kind: Any) -> bool | None:
        return True if dotted_of(kind) == "torch.Size" else super().is_a(run, kind)


def _product(*numbers: float) -> float:
    return math.prod(numbers)


def product(run: "Run", factors: Iterable[Any]) -> Any:
    known = resolved(run, factors)
    if is_plain(known):
        return natively(run, _product, *known)
    if not all(isinstance(factor, Unknown | int | float) for factor in known):
        return run.at_run_time(known)
    return formula(run, "prod", lambda *numbers: product(run, numbers), known)


class List(Sequence):
    title = "a list"
    is_mutable = True

    def _change(self, run: "Run", method: str, *args: Any) -> Any:
        run.heap.changing(self.value)
        try:
            return getattr(self.value, method)(*args)
        except (LookupError, TypeError, ValueError):
            return self._grow(run, [])

    def _change_if(self, is_known: bool, run: "Run", method: str, *args: Any, added: Args | None = None) -> Any:
        return self._change(run, method, *args) if is_known else self._grow(run, added or [])

    def _grow(self, run: "Run", added: list[Any]) -> Any:
        """From now on its length is unknown."""
        element = run.join_all([*self.value, *added])
        run.heap.replace(self.value, run.series(element))
        return element

    def set_item(self, run: "Run", index: Any, value: Any) -> None:
        if isinstance(index, slice):
            items = listed(run, value) if is_plain(index) else None
            if items is None:
                self._grow(run, all_items(run, value))
            else:
                self._change(run, "__setitem__", index, items)
        elif is_whole(index):
            self._change(run, "__setitem__", index, value)
        else:
            run.heap.restore(self.value, [run.join_all([item, value]) for item in self.value])

    def call_append(self, run: "Run", item: Any) -> None:
        run.draws.appending(self.value, item)
        self.call_extend(run, (item,))

    def call_extend(self, run: "Run", more: Any) -> None:
        items = listed(run, more)
        if items is None or isinstance(self.value, Capped) or len(self.value) + len(items) > LONGEST_SEQUENCE:
            self._grow(run, all_items(run, more))
        else:
            self._change(run, "extend", items)

    def call_insert(self, run: "Run", index: Any, item: Any) -> None:
        self._change_if(is_whole(index), run, "insert", index, item, added=[item])

    def call_pop(self, run: "Run", index: Any = -1) -> Any:
        return self._change_if(is_whole(index), run, "pop", index)

    def call_appendleft(self, run: "Run", item: Any) -> None:
        self._change_if(not isinstance(self.value, Capped), run, "insert", 0, item, added=[item])

    def call_popleft(self, run: "Run") -> Any:
        return self.call_pop(run, 0)

    def call_remove(self, run: "Run", item: Any) -> None:
        self._change_if(is_plain([self.value, item]), run, "remove", item)

    def call___delitem__(self, run: "Run", index: Any) -> None:
        self._change_if(is_plain(index), run, "__delitem__", index)

    def call_reverse(self, run: "Run") -> None:
        self._change(run, "reverse")

    def call_clear(self, run: "Run") -> None:
        self._change(run, "clear")

    def call_sort(self, run: "Run", **options: Any) -> None:
        run.heap.restore(self.value, in_order(run, self.value, **options))

    def call_copy(self, run: "Run") -> Any:
        return run.heap.born(list(self.value))


def in_order(run: "Run", items: list[Any], key: Any = None, reverse: Any = False, **_: Any) -> list[Any]:
    """Sorted if that can be done, and else with any item in any place."""
    found = natively(run, sorted, items, reverse=reverse) if key is None and is_plain([items, reverse]) else None
    return found if isinstance(found, list) else [run.join_all(items)] * len(items)


class Dict(Native):
    title = "a dict"
    is_mutable = True

    def _entries(self, run: "Run") -> dict[Any, Any]:
        return {key: run.current(value) for key, value in self.value.items()}

    def item(self, run: "Run", index: Any) -> Any:
        if is_key(index):
            return self.value[index] if index in self.value else run.unknown(f"a dict lacks the key {index!r:.40}")
        return run.join_all(list(self.value.values())) if self.value else run.at_run_time([index])

    def set_item(self, run: "Run", index: Any, value: Any) -> None:
        if is_key(index):
            run.heap.set(self.value, index, value)
        else:
            run.spoil(self.value, "the keys of a dict are only known at run time")

    def iterate(self, run: "Run") -> Any:
        return list(self.value)

    def length(self, run: "Run") -> int:
        return len(self.value)

    def truth(self, run: "Run") -> bool:
        return bool(self.value)

    def contains(self, run: "Run", member: Any) -> Any:
        if not is_key(member):
            return run.at_run_time([member]) if self.value else False
        is_optional = getattr(self.value.get(member), "may_be_absent", False)
        return run.at_run_time([self.value[member]]) if is_optional else member in self.value

    def operate(self, run: "Run", name: str, operands: Args) -> Any:
        if name == "or" and all(isinstance(operand, dict) for operand in operands):
            return run.heap.born(operands[0] | operands[1])
        return super().operate(run, name, operands)

    def call_get(self, run: "Run", key: Any, default: Any = None) -> Any:
        if is_key(key):
            return self.value.get(key, default)
        return run.join_all([*self.value.values(), default])

    def call_keys(self, run: "Run") -> Any:
        return tuple(self.value)

    def call_values(self, run: "Run") -> Any:
        return tuple(self._entries(run).values())

    def call_items(self, run: "Run") -> Any:
        return tuple(self._entries(run).items())

    def call_copy(self, run: "Run") -> Any:
        return run.heap.born(dict(self.value))

    def call_pop(self, run: "Run", key: Any, default: Any = None) -> Any:
        found = self.call_get(run, key, default)
        self.set_item(run, key, MISSING)
        return found

    def call_setdefault(self, run: "Run", key: Any, default: Any = None) -> Any:
        found = self.call_get(run, key, default)
        self.set_item(run, key, found)
        return found

    def call_update(self, run: "Run", entries: Any = (), /, **more: Any) -> None:
        added = as_dict(run, entries)
        if added is None:
            run.spoil(self.value, "it is updated with unknown entries")
        for key, value in ((added or {}) | more).items():
            run.heap.set(self.value, key, value)

    def parts(self) -> Iterable[Any]:
        return list(self.value.values())

    def copied(self, run: "Run", copy_part: Callable[[Any], Any]) -> Any:
        return run.heap.born({key: copy_part(value) for key, value in self.value.items()})


def as_dict(run: "Run", value: Any) -> dict[Any, Any] | None:
    """A new dict of a mapping's entries, or of pairs. None if a key is unknown."""
    value = run.current(value)
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, Value) and (entries := value.entries(run)) is not None:
        return dict(entries)
    pairs = None if isinstance(value, Unknown | Series) else listed(run, value)
    return dict(pairs) if pairs is not None and all(map(_is_entry, pairs)) else None


def _is_entry(pair: Any) -> bool:
    return isinstance(pair, tuple | list) and len(pair) == 2 and is_key(pair[0])
