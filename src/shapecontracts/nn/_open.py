"""Empties a layer's weights, and fills them in again without replacing the parameter objects.

So an optimizer that was made while the layer was open trains the weights that it gets later.
"""

import torch
from torch import nn
from torch.nn.parameter import UninitializedParameter, is_lazy

_SIZES = frozenset(
    "in_features in_channels num_features num_channels normalized_shape input_size embed_dim kdim vdim head_dim "
    "out_features".split()
)


def leave_open(layer: nn.Module, device: torch.device | str | int | None, dtype: torch.dtype | None) -> None:
    for module in layer.modules():
        for name, _ in list(module.named_parameters(recurse=False)):
            setattr(module, name, UninitializedParameter(device=device, dtype=dtype))  # type: ignore[call-arg]
        for name, buffer in list(module.named_buffers(recurse=False)):
            kind = dtype if buffer.is_floating_point() else buffer.dtype
            setattr(module, name, torch.zeros((0,) * buffer.dim(), device=device, dtype=kind))


def adopt(layer: nn.Module, twin: nn.Module) -> None:
    """Give a layer the sizes and the missing weights of a sized twin. Weights that it has are kept."""
    for module, sized in zip(layer.modules(), twin.modules(), strict=False):
        for name, tensor in (*sized.named_parameters(recurse=False), *sized.named_buffers(recurse=False)):
            own = getattr(module, name, None)
            if own is None or not (is_lazy(own) or own.numel() == 0):
                continue
            if is_lazy(own) and (own.device.type == "meta") == tensor.is_meta:
                own.materialize((0,), tensor.device, tensor.dtype)
                own.data = tensor.data
            else:  # a buffer, or a move to or from the meta device, which torch itself makes by replacing
                setattr(module, name, tensor)
        for name, value in vars(sized).items():
            if name in _SIZES or (type(value) is int and not vars(module).get(name) and not name.startswith("_")):
                setattr(module, name, value)
    if isinstance(layer, nn.RNNBase):
        nn.RNNBase.flatten_parameters(layer)
