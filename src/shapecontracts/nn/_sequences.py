"""Recurrent layers and attention."""

from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from ..findings.errors import ContractError
from ._base import Checked, Device, Size, given

Steps = TypeVar("Steps", Tensor, PackedSequence)


class _Recurrent(Checked):
    _size_name, _size_in = "input_size", ("weight_ih_l0", 1)

    def flatten_parameters(self) -> None:
        if self._open_arguments is None:
            super().flatten_parameters()  # type: ignore[misc]

    def forward(self, input: Any, hx: Any = None) -> Any:
        __tracebackhide__ = True
        return self._run(super().forward, (input, hx))


class RNN(_Recurrent, nn.RNN):
    """`torch.nn.RNN`; `input_size` may be `...`."""

    def __init__(
        self,
        input_size: Size,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dims: str | None = None,
    ) -> None:
        self._construct(**given(locals()))

    if TYPE_CHECKING:

        def __call__(self, input: Steps, hx: Tensor | None = None) -> tuple[Steps, Tensor]: ...


class LSTM(_Recurrent, nn.LSTM):
    """`torch.nn.LSTM`; `input_size` may be `...`."""

    def __init__(
        self,
        input_size: Size,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dims: str | None = None,
    ) -> None:
        self._construct(**given(locals()))

    if TYPE_CHECKING:

        def __call__(
            self, input: Steps, hx: tuple[Tensor, Tensor] | None = None
        ) -> tuple[Steps, tuple[Tensor, Tensor]]: ...


class GRU(_Recurrent, nn.GRU):
    """`torch.nn.GRU`; `input_size` may be `...`."""

    def __init__(
        self,
        input_size: Size,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dims: str | None = None,
    ) -> None:
        self._construct(**given(locals()))

    if TYPE_CHECKING:

        def __call__(self, input: Steps, hx: Tensor | None = None) -> tuple[Steps, Tensor]: ...


class MultiheadAttention(Checked, nn.MultiheadAttention):
    """`torch.nn.MultiheadAttention`; `embed_dim` may be `...` if `kdim` and `vdim` aren't given."""

    _size_name, _size_in = "embed_dim", ("in_proj_weight", 1)

    def __init__(
        self,
        embed_dim: Size,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dims: str | None = None,
    ) -> None:
        if embed_dim is ... and (kdim, vdim) != (None, None):
            raise ContractError("with kdim or vdim, embed_dim cannot be open: which weights exist depends on it")
        self._construct(**given(locals()))

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        __tracebackhide__ = True
        args = query, key, value, key_padding_mask, need_weights, attn_mask, average_attn_weights, is_causal
        result: tuple[Tensor, Tensor | None] = self._run(super().forward, args)
        return result

    if TYPE_CHECKING:

        def __call__(
            self,
            query: Tensor,
            key: Tensor,
            value: Tensor,
            key_padding_mask: Tensor | None = None,
            need_weights: bool = True,
            attn_mask: Tensor | None = None,
            average_attn_weights: bool = True,
            is_causal: bool = False,
        ) -> tuple[Tensor, Tensor | None]: ...
