"""Merges the values of many calls into the one form that a hint describes."""

import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from ..rows import NONE, RESULT, Array, Items, Number, Other, Path, Row, Seen, Step, outline

_LONGEST_FIXED_TUPLE = 6
_MOST_TUPLE_LENGTHS = 3


class Entry(NamedTuple):
    row: int
    path: Path
    seen: Seen


@dataclass(eq=False)
class Leaf:
    """The tensors at one place in the calls."""

    paths: list[Path]
    shapes: dict[int, list[tuple[int, ...]]]  # by the number of the row; several where it is in a list
    dtypes: list[torch.dtype]
    is_listed: bool
    may_be_missing: bool = False

    @property
    def parameter(self) -> str:
        return str(self.paths[0][0])

    @property
    def is_result(self) -> bool:
        return self.parameter == RESULT

    @property
    def ranks(self) -> set[int]:
        return {len(shape) for shapes in self.shapes.values() for shape in shapes}


@dataclass(eq=False)
class Container:
    kind: str
    parts: list["Form"]  # a tuple's items, a dict's values for each key, or else one for all
    is_fixed: bool = False  # a tuple of just these items
    key_kind: str = ""


@dataclass(eq=False)
class Form:
    """A union."""

    tensors: list[Leaf] = field(default_factory=list)  # one, or else one for each rank
    containers: list[Container] = field(default_factory=list)
    others: list[Other] = field(default_factory=list)

    def leaves(self) -> Iterator[Leaf]:
        yield from self.tensors
        for container in self.containers:
            for part in container.parts:
                yield from part.leaves()


def forms_of(rows: Sequence[Row], real: int, starred: str | None) -> dict[str, Form]:
    """The first `real` rows were seen in the run. The others are replays, which add no kind of argument but None."""
    entries = collections.defaultdict(list)
    for number, row in enumerate(rows):
        for name, seen in row.values:
            if name == starred and isinstance(seen, Items):  # one hint covers all of `*args`
                seen = seen._replace(kind="list", steps=(Step.EACH,) * len(seen.items))
            entries[name].append(Entry(number, (name,), seen))
    results = entries.pop(RESULT)
    forms = {name: _Merger(real).form(own, is_listed=False) for name, own in entries.items()}
    # A result's ranks are worth a `*name` if they follow an argument's. Else they are a flag's, or a `squeeze`'s.
    has_ranks = any(len(leaf.ranks) > 1 for form in forms.values() for leaf in form.leaves())
    forms[RESULT] = _Merger(real, is_result=True, splits_by_rank=not has_ranks).form(results, is_listed=False)
    for leaf in (leaf for form in forms.values() for leaf in form.leaves()):
        leaf.may_be_missing = leaf.is_listed or len(leaf.shapes) < len(rows)
    return forms


def _kind(seen: Seen) -> str:
    if isinstance(seen, Array):
        return "Tensor"
    return "int" if isinstance(seen, Number) else seen.kind


class _Merger:
    def __init__(self, real: int, is_result: bool = False, splits_by_rank: bool = False) -> None:
        self._real, self._is_result, self._splits_by_rank = real, is_result, splits_by_rank

    def form(self, entries: list[Entry], is_listed: bool) -> Form:
        real_kinds = {_kind(entry.seen) for entry in entries if entry.row < self._real} | {NONE.kind}
        entries = [entry for entry in entries if self._is_result or _kind(entry.seen) in real_kinds]
        arrays = collections.defaultdict(list)
        for entry in entries:
            if isinstance(entry.seen, Array):
                rank = len(entry.seen.shape) if self._splits_by_rank and not is_listed else None
                arrays[rank].append(entry)
        others = (Other("int") if isinstance(entry.seen, Number) else entry.seen for entry in entries)
        form = Form([self._leaf(own, is_listed) for own in arrays.values()])
        form.others = [other for other in dict.fromkeys(others) if isinstance(other, Other)]
        containers = [(entry, entry.seen) for entry in entries if isinstance(entry.seen, Items)]
        for kind in ("tuple", "list", "dict"):
            if of_kind := [(entry, items) for entry, items in containers if items.kind == kind]:
                form.containers += self._containers(kind, of_kind, is_listed)
        return form

    def _leaf(self, entries: list[Entry], is_listed: bool) -> Leaf:
        shapes, dtypes = collections.defaultdict(list), dict[torch.dtype, None]()
        has_real = entries[0].row < self._real
        for row, _, array in entries:
            assert isinstance(array, Array)
            shapes[row].append(array.shape)
            if row < self._real or self._is_result or not has_real:
                dtypes[array.dtype] = None
        return Leaf(list(dict.fromkeys(entry.path for entry in entries)), dict(shapes), list(dtypes), is_listed)

    def _containers(self, kind: str, entries: list[tuple[Entry, Items]], is_listed: bool) -> list[Container]:
        inside = [
            (len(items.items), Entry(entry.row, (*entry.path, step), item))
            for entry, items in entries
            for step, item in zip(items.steps, items.items, strict=True)
        ]
        all_items = [item for _, item in inside]
        steps = list(dict.fromkeys(item.path[-1] for item in all_items))
        key_kind = " | ".join(dict.fromkeys(items.key_kind for _, items in entries if items.key_kind))
        if kind != "tuple" and steps:
            by_step = {step: [item for item in all_items if item.path[-1] == step] for step in steps}
            parts = [self.form(items, is_listed or step is Step.EACH) for step, items in by_step.items()]
            return [Container(kind, parts, key_kind=key_kind)]
        lengths = sorted({len(items.items) for _, items in entries})
        if kind != "tuple" or _is_open_ended(lengths, all_items):
            return [Container(kind, [self.form(all_items, is_listed=True)], key_kind=key_kind)]
        tuples = []
        for length in lengths:
            as_long = [item for its_length, item in inside if its_length == length]
            parts = [self.form([item for item in as_long if item.path[-1] == at], is_listed) for at in range(length)]
            tuples.append(Container(kind, parts, is_fixed=True))
        return tuples


def _is_open_ended(lengths: list[int], items: list[Entry]) -> bool:
    if len(lengths) > _MOST_TUPLE_LENGTHS or not all(isinstance(item.path[-1], int) for item in items):
        return True
    are_alike = len({outline(item.seen) for item in items}) == 1
    return are_alike and (len(lengths) > 1 or lengths[0] > _LONGEST_FIXED_TUPLE)
