"""What a replay does differently from the call that was seen, and the arguments that it then gets."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...rules.fakes import Fakes
from ..observing.samples import Kept, Sample, mapped, unchanged
from ..rows import Array, Items, Path, Seen, Step, is_record
from .settings import Setting

VALUE, LENGTH = -1, -2


class Knob(NamedTuple):
    """A size that the caller chooses. In a list, it stands for each item that has this size there."""

    path: Path
    axis: int  # or the VALUE of an int, or the LENGTH of a list
    size: int
    rank: int = 0


class Change(NamedTuple):
    sizes: Mapping[Knob, int] = MappingProxyType({})
    settings: Mapping[Setting, Any] = MappingProxyType({})
    arguments: Mapping[str, Any] = MappingProxyType({})
    is_rebuilt: bool = False  # `self` is made anew, and not copied
    flips_training: bool = False
    zeroed: float = 0  # this share of the tensors' values, and then each mask selects less too
    first_items: Mapping[Knob, int] = MappingProxyType({})  # sizes for the first item of a list alone

    def resized(self, sizes: Mapping[Knob, int]) -> "Change":
        return self._replace(sizes={**self.sizes, **sizes})

    def with_sizes_of(self, other: "Change", base: "Change") -> "Change":
        """But for those in which it differs from the base."""
        own = {knob: size for knob, size in self.sizes.items() if size != base.sizes.get(knob)}
        settings = {**self.settings, **other.settings}
        return self._replace(
            sizes={**other.sizes, **own}, settings=settings, is_rebuilt=self.is_rebuilt or other.is_rebuilt
        )

    @property
    def stage(self) -> tuple[Any, ...]:
        """Changes that agree in this can be tried on one copy."""
        return self.settings, self.is_rebuilt, self.flips_training


def is_lookup(sample: Sample) -> bool:
    """Its argument is an index, and no size. The first item is there however long the dataset gets."""
    return sample.call.code.co_name == "__getitem__"


def knobs_of(sample: Sample) -> list[Knob]:
    knobs = []
    for path, part in sample.parts():
        if isinstance(part, Kept):
            knobs += [Knob(path, axis, size, len(part.shape)) for axis, size in enumerate(part.shape) if size]
        elif type(part) is int and part >= 0 and Step.EACH not in path and not is_lookup(sample):
            knobs.append(Knob(path, VALUE, part))
        elif type(part) is list and part and not is_record(part):
            knobs.append(Knob(path, LENGTH, len(part)))
    return list(dict.fromkeys(knobs))


def blank_like(seen: Seen) -> Any:
    """An argument of the same form as a value that was seen."""
    if isinstance(seen, Array):
        return Kept(seen.shape, seen.dtype, requires_grad=False, values=None)
    if isinstance(seen, Items) and seen.kind != "dict":
        items = [blank_like(item) for item in seen.items]
        return tuple(items) if seen.kind == "tuple" else items
    return None


def arguments_for(sample: Sample, change: Change, fakes: Fakes | None, twin_of: Callable[[Any], Any]) -> dict[str, Any]:
    made: set[Path] = set()

    def make(part: Any, path: Path) -> Any:
        if type(part) is int:
            return 0 if is_lookup(sample) and change.settings else change.sizes.get(Knob(path, VALUE, part), part)
        if not isinstance(part, Kept):
            return twin_of(part)
        sizes = change.sizes if path in made else {**change.sizes, **change.first_items}
        made.add(path)
        shape = [sizes.get(Knob(path, axis, size, len(part.shape)), size) for axis, size in enumerate(part.shape)]
        tensor = fakes.empty(shape, part.dtype) if fakes else _with_values(part, shape, change.zeroed)
        return tensor.requires_grad_().clone() if part.requires_grad else tensor  # a leaf can't be changed in place

    def resize(container: Any, path: Path) -> Any:
        length = change.sizes.get(Knob(path, LENGTH, len(container)))
        return container if length is None else [container[index % len(container)] for index in range(length)]

    given = {**sample.call.arguments, **change.arguments}
    resized = {name: mapped(value, (name,), unchanged, resize) for name, value in given.items()}
    return {name: mapped(value, (name,), make) for name, value in resized.items()}


def _with_values(kept: Kept, shape: list[int], zeroed: float) -> Tensor:
    """The values that were seen, repeated to fill the shape, so that ids stay in range."""
    if kept.values is None:
        is_whole = not kept.dtype.is_floating_point and not kept.dtype.is_complex
        return torch.ones(shape, dtype=kept.dtype) if is_whole else torch.rand(shape).to(kept.dtype)
    values = kept.values.clone()
    for axis, (old, new) in enumerate(zip(kept.shape, shape, strict=True)):
        if old != new:
            values = values.index_select(axis, torch.arange(new) % old)
    return values.masked_fill(torch.rand(shape) < zeroed, 0) if zeroed else values
