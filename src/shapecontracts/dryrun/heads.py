"""Follows a dry run to its Linear layers, and notes what reaches each."""

import math
import weakref
from typing import Any, NamedTuple

import torch
from torch import nn

from ..dims.display import as_tuple
from ..findings.errors import ShapeError
from ..findings.finding import Finding, Place, finding_at
from ..findings.frames import user_place
from .runner import Probe
from .samples import Inputs

_CONVOLUTIONS = {f"conv{kind}{n}d": n for kind in ("", "_transpose") for n in (1, 2, 3)}
_KEEPS_LAYOUT = ("pool", "interpolate", "upsample", "pad", "cat", "shuffle")
_MOVES_AXES = ("permute", "transpose", "movedim", "moveaxis", "swapaxes", "swapdims", "view", "reshape", "einsum")


class Reshape(NamedTuple):
    """A `view(-1, N)` whose N isn't the size of one sample."""

    written: int
    per_sample: int
    place: Place
    is_surely_wrong: bool  # else it may fold several axes into the batch on purpose


class Arrival(NamedTuple):
    name: str
    layer: nn.Module
    shape: tuple[int, ...]
    is_feature_map: bool  # a convolution's output, with its axes as they were
    reshape: Reshape | None
    place: Place

    def unflattened(self) -> Finding:
        features = math.prod(self.shape[1:])
        message = f"{self.name} (Linear) receives a convolution's output {as_tuple(self.shape)}, which is not flattened"
        fix = f"flatten it first, with x.flatten(1) or nn.Flatten(); then in_features is {features}"
        return finding_at(self.place, "linear-flatten", message, fix=fix)


class _Marks:
    """A note on each of some tensors, without keeping them alive."""

    def __init__(self) -> None:
        self._notes: dict[int, tuple[weakref.ref[torch.Tensor], Any]] = {}

    def get(self, tensor: object) -> Any:
        reference, note = self._notes.get(id(tensor), (None, None))
        return note if reference is not None and reference() is tensor else None

    def set(self, tensor: torch.Tensor, note: object) -> None:
        if note:
            self._notes[id(tensor)] = weakref.ref(tensor), note


class HeadProbe(Probe):
    """With `mends_reshapes`, a `view(-1, N)` that can't work is run as a flatten, to learn what comes after it."""

    mends_reshapes = False

    def __init__(self, model: nn.Module, inputs: Inputs) -> None:
        super().__init__(model, inputs)
        self.after_last_wide_tensor: Arrival | None = None
        self.failed_reshape: tuple[Reshape, Exception] | None = None
        self._feature_maps = _Marks()
        self._reshapes = _Marks()

    def arrival(self, name: str, layer: nn.Module, tensor: torch.Tensor) -> Arrival:
        is_map, reshape = bool(self._feature_maps.get(tensor)), self._reshapes.get(tensor)
        return Arrival(name or "the model", layer, tuple(tensor.shape), is_map, reshape, user_place())

    def operate(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", "")
        first = args[0] if args else None
        if name == "cat" and first:
            first = first[0]
        if not isinstance(first, torch.Tensor) or first.is_nested:
            return func(*args, **kwargs)
        if first.dim() == _CONVOLUTIONS.get(name, -2) + 1:
            self._refuse_unbatched_sample(first, args[1], name)
        output = self._reshape(func, args, kwargs) if name in ("view", "reshape") else func(*args, **kwargs)
        for tensor in output if isinstance(output, tuple) else (output,):
            if isinstance(tensor, torch.Tensor) and not tensor.is_nested:
                self._follow(name, first, tensor)
        return output

    def _follow(self, name: str, source: torch.Tensor, output: torch.Tensor) -> None:
        if output.dim() > 2:
            self.after_last_wide_tensor = None
        is_pointwise = output.shape == source.shape and name not in (*_MOVES_AXES, "linear")
        keeps_layout = is_pointwise or (output.dim() == source.dim() and any(part in name for part in _KEEPS_LAYOUT))
        self._feature_maps.set(output, name in _CONVOLUTIONS or (keeps_layout and self._feature_maps.get(source)))
        if is_pointwise:
            self._reshapes.set(output, self._reshapes.get(source))

    def _reshape(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tensor, *sizes = (*args, *kwargs.values())
        sizes = list(sizes[0]) if len(sizes) == 1 and isinstance(sizes[0], tuple | list) else sizes
        if len(sizes) != 2 or not all(type(size) is int for size in sizes) or tensor.dim() < 2 or sizes[1] < 1:
            return func(*args, **kwargs)
        per_sample = math.prod(tensor.shape[1:])
        if sizes[1] == per_sample:
            return func(*args, **kwargs)
        folds = any(math.prod(tensor.shape[start:]) == sizes[1] for start in range(tensor.dim()))
        reshape = Reshape(sizes[1], per_sample, user_place(), is_surely_wrong=not folds)
        try:
            output = func(*args, **kwargs)
        except (RuntimeError, ValueError) as error:
            if not self.mends_reshapes or self.failed_reshape or sizes[0] not in (-1, tensor.shape[0]):
                raise
            reshape = reshape._replace(is_surely_wrong=True)
            self.failed_reshape = reshape, error
            output = tensor.flatten(1)
        if reshape.is_surely_wrong or self._feature_maps.get(tensor):
            self._reshapes.set(output, reshape)
        return output

    def _refuse_unbatched_sample(self, tensor: torch.Tensor, weight: torch.Tensor, name: str) -> None:
        """A convolution takes one sample as well as a batch, but all that follows would be sized wrongly."""
        shapes = [tuple(sample.shape) for sample in self.inputs.tensors()]
        shape = next((shape for shape in shapes if len(shape) == tensor.dim()), None)
        if shape is None or any(len(other) > len(shape) for other in shapes):
            return
        channels = weight.shape[0 if "transpose" in name else 1]
        if channels == 1 and shape[0] != 1:
            missing, mended = "channel", (shape[0], 1, *shape[1:])
        elif shape != tuple(tensor.shape) or shape[0] % channels == 0:
            missing, mended = "batch", (1, *shape)
        else:
            return
        message = f"the sample {as_tuple(shape)} has no {missing} axis, as {name} takes a batch of {len(mended)} axes"
        fix = f"use a sample of shape {as_tuple(mended)}"
        raise ShapeError(finding_at(user_place(), "sample-batch", message, fix=fix))


def first_tensor(value: object) -> torch.Tensor | None:
    """The tensor that stands for a structured value."""
    if isinstance(value, torch.Tensor):
        return value
    if isinstance(value, dict):
        value = [value.get("logits"), value.get("pooler_output"), *value.values()]
    elif hasattr(value, "__dataclass_fields__"):
        value = list(vars(value).values())
    items = value if isinstance(value, tuple | list) else ()
    return next((tensor for tensor in map(first_tensor, items) if tensor is not None), None)
