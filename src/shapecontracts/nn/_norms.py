"""The normalisation layers."""

from collections.abc import Sequence
from types import EllipsisType

import torch
from torch import Tensor, nn

from ._base import Device, Size, given
from ._basic import OneInput


class _ChannelNorm(OneInput):
    _size_name = "num_features"
    num_features: int

    def _size_shown(self, x: Tensor) -> int:
        return x.shape[1]

    def _fits(self, x: Tensor) -> bool:
        shape = x.shape
        return len(shape) > 1 and shape[1] == self.num_features


class _BatchNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: Size,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        bias: bool = True,
        dims: str | None = None,
    ) -> None:
        self._construct(**given(locals()))


class _InstanceNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: Size,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        bias: bool = True,
        dims: str | None = None,
    ) -> None:
        self._construct(**given(locals()))

    def _size_shown(self, x: Tensor) -> int:
        is_one_sample = x.dim() == self._get_no_batch_dim()  # type: ignore[operator]
        return x.shape[0 if is_one_sample else 1]

    def _fits(self, x: Tensor) -> bool:
        return x.dim() > 1 and self._size_shown(x) == self.num_features


class BatchNorm1d(_BatchNorm, nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d`; `num_features` may be `...`."""


class BatchNorm2d(_BatchNorm, nn.BatchNorm2d):
    """`torch.nn.BatchNorm2d`; `num_features` may be `...`."""


class BatchNorm3d(_BatchNorm, nn.BatchNorm3d):
    """`torch.nn.BatchNorm3d`; `num_features` may be `...`."""


class InstanceNorm1d(_InstanceNorm, nn.InstanceNorm1d):
    """`torch.nn.InstanceNorm1d`; `num_features` may be `...`."""


class InstanceNorm2d(_InstanceNorm, nn.InstanceNorm2d):
    """`torch.nn.InstanceNorm2d`; `num_features` may be `...`."""


class InstanceNorm3d(_InstanceNorm, nn.InstanceNorm3d):
    """`torch.nn.InstanceNorm3d`; `num_features` may be `...`."""


class LayerNorm(OneInput, nn.LayerNorm):
    """`torch.nn.LayerNorm`; `normalized_shape` may be `...`, for the last axis."""

    _size_name = "normalized_shape"

    def __init__(
        self,
        normalized_shape: int | Sequence[int] | EllipsisType,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        dims: str | None = None,
    ) -> None:
        self._construct(**given(locals()))

    def _size_stored(self, stored: Tensor, axis: int) -> tuple[int, ...]:
        return tuple(stored.shape)


class GroupNorm(OneInput, nn.GroupNorm):
    """`torch.nn.GroupNorm`; `num_channels` may be `...`."""

    _size_name = "num_channels"

    def __init__(
        self,
        num_groups: int,
        num_channels: Size,
        eps: float = 1e-5,
        affine: bool = True,
        device: Device = None,
        dtype: torch.dtype | None = None,
        *,
        bias: bool = True,
        dims: str | None = None,
    ) -> None:
        self._construct(**given(locals()))

    def _size_shown(self, x: Tensor) -> int:
        return x.shape[1]
