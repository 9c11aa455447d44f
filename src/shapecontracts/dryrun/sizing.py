"""Sizes a layer that waits for its input, whether it is one of ours or one of torch's lazy ones."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import is_lazy

from ..diagnose.modes import no_modes
from ..nn._base import Checked, is_open
from ..nn._open import adopt
from ..rules.fakes import Fakes, fakes_paused
from .copies import Copier


class Sizing(NamedTuple):
    """What a dry run has learnt of one layer's input."""

    size: Any  # None for a lazy layer of a kind that we don't know
    args: tuple[Any, ...]  # the call, with meta tensors
    kwargs: dict[str, Any]
    dtype: torch.dtype
    device: torch.device


def first_tensor(value: object) -> Tensor | None:
    """The tensor that stands for a structured value."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, dict):
        value = [value.get("logits"), value.get("pooler_output"), *value.values()]
    elif hasattr(value, "__dataclass_fields__"):
        value = [getattr(value, name, None) for name in value.__dataclass_fields__]
    items = value if isinstance(value, tuple | list) else ()
    return next((tensor for tensor in map(first_tensor, items) if tensor is not None), None)


def waits_for_size(layer: nn.Module) -> bool:
    return is_open(layer) or (isinstance(layer, LazyModuleMixin) and hasattr(layer, "_initialize_hook"))


def size_needed(layer: nn.Module, x: Tensor) -> Any:
    if isinstance(layer, Checked):
        return layer._size_shown(x)
    if isinstance(layer, nn.Linear):
        return x.shape[-1]
    if hasattr(layer, "in_channels") and hasattr(layer, "kernel_size"):
        return x.shape[-len(getattr(layer, "kernel_size", ())) - 1]
    return x.shape[1] if hasattr(layer, "num_features") else None


def sized_twin(layer: nn.Module, sizing: Sizing, device: Any, dtype: torch.dtype | None) -> nn.Module:
    """A new layer like this one, sized and initialised. None keeps the layer's own device or dtype."""
    if isinstance(layer, Checked):
        return layer._sized_twin(sizing.size, device, dtype)

    def placed(tensor: Tensor) -> Tensor:
        kind = dtype if dtype and tensor.dtype.is_floating_point else tensor.dtype
        return tensor.detach().to(device or tensor.device, kind, copy=True)

    twin: Any = Copier(placed, lazy_placement=(device, dtype)).model(layer)
    twin.initialize_parameters(*sizing.args, **sizing.kwargs)
    # torch leaves them at 0 if the weights came from a state_dict.
    for name in ("in_features", "in_channels", "num_features"):
        if getattr(twin, name, None) == 0:
            setattr(twin, name, sizing.size)
    sized: nn.Module = twin
    return sized


def take_on(layer: Any, twin: nn.Module, sizing: Sizing) -> None:
    """Make the layer what its sized twin is. Nothing here can fail."""
    if isinstance(layer, Checked):
        layer._become(twin)
    else:
        adopt(layer, twin)
        layer._infer_parameters(layer, sizing.args, sizing.kwargs)  # only drops the hooks and changes the class now


def size_in_copy(layer: nn.Module, x: Tensor, args: Any, kwargs: Any, fakes: Fakes | None) -> Sizing:
    """Size a layer of the dry run's copy."""
    with fakes_paused(), no_modes(), torch.no_grad():
        meta = Copier(lambda tensor: torch.empty(tensor.shape, dtype=tensor.dtype, device="meta"))
        sizing = Sizing(size_needed(layer, x), meta.value(args), meta.value(kwargs), x.dtype, x.device)
        dtype = x.dtype if x.dtype.is_floating_point or x.dtype.is_complex else None
        twin = sized_twin(layer, sizing, "meta" if fakes else x.device, dtype)
        if fakes:
            _fake_unsized_tensors(layer, twin, fakes, x.device)
        if isinstance(layer, Checked):
            layer._become(twin)
        else:
            adopt(layer, twin)  # torch's own hook runs next, and does the rest
    return sizing


def _fake_unsized_tensors(layer: nn.Module, twin: nn.Module, fakes: Fakes, device: torch.device) -> None:
    """They are replaced by fakes of the twin's sizes, as a real parameter can't take on fake data."""
    for path, module in layer.named_modules():
        for name, tensor in (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)):
            if is_lazy(tensor) or not tensor.numel():
                sized = getattr(twin.get_submodule(path), name)
                fake = fakes.empty(sized.shape, sized.dtype, device)
                setattr(module, name, nn.Parameter(fake) if isinstance(tensor, nn.Parameter) else fake)
