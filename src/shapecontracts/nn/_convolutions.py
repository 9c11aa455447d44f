"""Convolutions and their transposes."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ._base import Checked, Device, Size, given
from ._basic import OneInput

Sides = int | tuple[int, ...]


class _Convolution(Checked):
    _size_name = "in_channels"
    in_channels: int
    groups: int
    kernel_size: tuple[int, ...]

    def _size_shown(self, x: Tensor) -> int:
        return x.shape[-len(self.kernel_size) - 1]


class _Conv(_Convolution, OneInput):
    def __init__(
        self,
        in_channels: Size,
        out_channels: int,
        kernel_size: Sides,
        stride: Sides = 1,
        padding: Sides | str = 0,
        dilation: Sides = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dims: str | None = None,
    ) -> None:
        self._construct(**given(locals()))

    def _size_stored(self, stored: Tensor, axis: int) -> int:
        return stored.shape[1] * self.groups


class _ConvTranspose(_Convolution):
    def __init__(
        self,
        in_channels: Size,
        out_channels: int,
        kernel_size: Sides,
        stride: Sides = 1,
        padding: Sides = 0,
        output_padding: Sides = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sides = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dims: str | None = None,
    ) -> None:
        self._construct(**given(locals()))

    def _fits(self, x: Tensor, output_size: Any) -> bool:
        return x.dim() > len(self.kernel_size) and self._size_shown(x) == self.in_channels

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        __tracebackhide__ = True
        result: Tensor = self._run(super().forward, (input, output_size))
        return result

    if TYPE_CHECKING:

        def __call__(self, input: Tensor, output_size: list[int] | None = None) -> Tensor: ...


class Conv1d(_Conv, nn.Conv1d):
    """`torch.nn.Conv1d`; `in_channels` may be `...`."""


class Conv2d(_Conv, nn.Conv2d):
    """`torch.nn.Conv2d`; `in_channels` may be `...`."""


class Conv3d(_Conv, nn.Conv3d):
    """`torch.nn.Conv3d`; `in_channels` may be `...`."""


class ConvTranspose1d(_ConvTranspose, nn.ConvTranspose1d):
    """`torch.nn.ConvTranspose1d`; `in_channels` may be `...`."""


class ConvTranspose2d(_ConvTranspose, nn.ConvTranspose2d):
    """`torch.nn.ConvTranspose2d`; `in_channels` may be `...`."""


class ConvTranspose3d(_ConvTranspose, nn.ConvTranspose3d):
    """`torch.nn.ConvTranspose3d`; `in_channels` may be `...`."""
