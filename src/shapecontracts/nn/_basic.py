"""Linear, Embedding and Flatten."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ._base import Checked, Device, Size, given


class OneInput(Checked):
    def forward(self, input: Tensor) -> Tensor:
        __tracebackhide__ = True
        result: Tensor = self._run(super().forward, input)
        return result

    if TYPE_CHECKING:

        def __call__(self, input: Tensor) -> Tensor: ...


class Linear(OneInput, nn.Linear):
    """`torch.nn.Linear`; `in_features` may be `...`."""

    _size_name, _size_in = "in_features", ("weight", 1)

    def __init__(
        self,
        in_features: Size,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dims: str | None = None,
    ) -> None:
        self._construct(**given(locals()))


class Embedding(OneInput, nn.Embedding):
    """`torch.nn.Embedding`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dims: str | None = None,
    ) -> None:
        self._construct(**given(locals()))


class Flatten(OneInput, nn.Flatten):
    """`torch.nn.Flatten`."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1, *, dims: str | None = None) -> None:
        self._construct(**given(locals()))
