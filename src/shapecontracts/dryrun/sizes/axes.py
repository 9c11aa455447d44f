"""Picks the axes of a sample whose sizes are worth a search, and ties those that must change together."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ...dims.display import role_of
from ...rules.operation import Sizes
from ..samples import Blank, Inputs

if TYPE_CHECKING:
    from ..table import Row

_MOST_COLOURS = 4
_STATES = frozenset({"h", "c", "hx", "h0", "c0", "hidden", "state", "cache", "past", "past_key_values"})
_SIDES = ("depth", "height", "width")


@dataclass(eq=False)
class Axis:
    name: str
    size: int
    places: list[tuple[int, int]] = field(default_factory=list)  # which of the sample's tensors, and which axis of it


@dataclass(eq=False)
class Family:
    """The sides of an image, or the length of a sequence."""

    axes: list[Axis]
    inputs: list[str] = field(default_factory=list)

    def sizes(self) -> Sizes:
        return tuple(axis.size for axis in self.axes)

    def tie(self, label: str, index: int, dims: Sequence[int]) -> None:
        for axis, dim in zip(self.axes, dims, strict=True):
            axis.places.append((index, dim))
        if label not in self.inputs:
            self.inputs.append(label)


def families_of(model: nn.Module, inputs: Inputs, rows: Sequence["Row"]) -> list[Family]:
    """Images and sequences lead. Masks and targets follow one whose sizes they share."""
    tensors = [(index, *pair) for index, pair in enumerate(inputs.labelled_tensors())]
    tensors = [(index, label, x) for index, label, x in tensors if not (index and label in _STATES)]
    leaders = [(index, label, x) for index, label, x in tensors if _leads(label, x)]
    leaders = leaders or [(index, label, x) for index, label, x in tensors if len(x.shape) > 1][:1]
    if not leaders:
        return []
    layout = _Layout(model, rows)
    families: dict[object, Family] = {}
    for index, label, x in leaders:
        is_listed = not any(x is value for value in inputs.values())
        for roles in layout.free_axes(x, is_listed):
            names = x.names if isinstance(x, Blank) else (None,) * len(x.shape)
            axes = [Axis(names[dim] or role, x.shape[dim]) for dim, role in roles.items()]
            family = families.setdefault(tuple((axis.name, axis.size) for axis in axes), Family(axes))
            family.tie(label, index, list(roles))
    for index, label, x in tensors:
        if all(index != leader for leader, _, _ in leaders):
            _follow(list(families.values()), label, index, x, tuple(leaders[0][2].shape))
    return list(families.values())


def _is_mask(label: str, x: Blank | Tensor) -> bool:
    return "mask" in label or x.dtype is torch.bool


def _leads(label: str, x: Blank | Tensor) -> bool:
    if _is_mask(label, x):
        return False
    return len(x.shape) > 2 if x.dtype.is_floating_point or x.dtype is torch.uint8 else len(x.shape) == 2


def _follow(families: list[Family], label: str, index: int, x: Blank | Tensor, leading: Sizes) -> None:
    shape = tuple(x.shape)
    for family in families:
        sides = len(family.axes)
        if 1 < sides < len(shape) and shape[-sides:] == family.sizes():
            family.tie(label, index, range(len(shape) - sides, len(shape)))
            return
    if x.dtype.is_floating_point and not _is_mask(label, x) and shape != leading[:2]:
        return
    for dim, size in enumerate(shape):
        is_batch = dim == 0 and size == leading[0] and not any(_is_first_axis(family) for family in families[:1])
        lengths = [family for family in families if family.sizes() == (size,)]
        if lengths and not is_batch and (size > 1 or dim == len(shape) - 1):
            lengths[0].tie(label, index, [dim])


def _is_first_axis(family: Family) -> bool:
    return family.axes[0].places[0][1] == 0


class _Layout:
    """What the layers that ran say of the order of an input's axes."""

    def __init__(self, model: nn.Module, rows: Sequence["Row"]) -> None:
        layers = dict(model.named_modules())
        self._calls = [(layers[row.name], row.inputs[0].shape) for row in rows if row.name in layers and row.inputs]

    def free_axes(self, x: Blank | Tensor, is_listed: bool) -> list[dict[int, str]]:
        """The role of each, by families."""
        shape = tuple(x.shape)
        declared = [role_of(name) for name in x.names] if isinstance(x, Blank) else []
        if "time" in declared and len(shape) <= 3:
            return [{declared.index("time"): "length"}]
        if len(shape) == 3 and is_listed and shape[0] in (1, 3):  # an image for a detection model
            return [{1: "height", 2: "width"}]
        if len(shape) <= 3:
            return [self._of_a_sequence(shape, x.dtype)]
        if len(shape) == 5 and shape[2] in (1, 3) and shape[1] not in (1, 3):
            return [{3: "height", 4: "width"}, {1: "frames"}]
        sides = min(len(shape) - 2, len(_SIDES))
        is_slid_over = any(_slides(layer) and seen == shape for layer, seen in self._calls)
        ends_narrow = shape[-1] <= _MOST_COLOURS < min(shape[1:-1])
        has_colours_last = (ends_narrow and not is_slid_over) or declared[-1:] == ["channels"]
        end = len(shape) - 1 if has_colours_last else len(shape)
        roles = dict(zip(range(end - sides, end), _SIDES[-sides:], strict=True))
        if sides == 3 and shape[end - 3] != shape[end - 2] == shape[end - 1]:  # a clip, or a few slices
            return [{end - 2: "height", end - 1: "width"}, {end - 3: "depth"}]
        return [roles]

    def _of_a_sequence(self, shape: Sizes, dtype: torch.dtype) -> dict[int, str]:
        weighted = [(layer, seen) for layer, seen in self._calls if _has_weights(layer)]
        first, seen = weighted[0] if weighted else (None, ())
        if len(shape) == 2 and isinstance(first, nn.Linear) and seen == shape:
            return {1: "features"}
        if len(shape) == 3 and isinstance(first, nn.Conv2d) and seen[-2:] == shape[1:]:
            return {1: "height", 2: "width"}
        if len(shape) == 3 and shape[1] == shape[2] and seen == (shape[0], shape[1] * shape[2]):  # a flattened square
            return {1: "height", 2: "width"}
        if len(shape) == 3 and (self._has_channels_first(shape) or not dtype.is_floating_point):
            return {2: "length"}
        layer, seen = next(((layer, seen) for layer, seen in weighted if hasattr(layer, "batch_first")), (None, ()))
        has_steps_first = layer is not None and not layer.batch_first and seen[:2] == shape[:2]
        return {0 if has_steps_first else 1: "length"}

    def _has_channels_first(self, shape: Sizes) -> bool:
        """By the first layer that slides along the input, or whose weights fix one of its sizes."""
        for layer, seen in self._calls:
            slides = _slides(layer)
            if slides and seen == shape:
                return True
            if _has_weights(layer) and len(seen) > 1 and not isinstance(layer, nn.Embedding):
                fixed = seen[1] if slides else seen[-1]
                if fixed in shape[1:]:
                    return fixed != shape[2]
                break
        return shape[1] <= _MOST_COLOURS < shape[2]


def _slides(layer: nn.Module) -> bool:
    return hasattr(layer, "kernel_size") or hasattr(layer, "num_features")


def _has_weights(layer: nn.Module) -> bool:
    return next(layer.parameters(recurse=False), None) is not None
