"""torch's layers and losses, with a built-in contract, `dims=` for your own names, and `...` for an open size."""

from ._basic import Embedding, Flatten, Linear
from ._convolutions import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from ._losses import HuberLoss, L1Loss, MSELoss, SmoothL1Loss
from ._norms import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    GroupNorm,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
    LayerNorm,
)
from ._sequences import GRU, LSTM, RNN, MultiheadAttention

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "Embedding",
    "Flatten",
    "GroupNorm",
    "HuberLoss",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "L1Loss",
    "LayerNorm",
    "Linear",
    "MSELoss",
    "MultiheadAttention",
    "SmoothL1Loss",
]

for _name in __all__:
    globals()[_name].__module__ = __name__  # the path that pickles record
