"""Regression losses that don't broadcast."""

from typing import TYPE_CHECKING

from torch import Tensor, nn

from ..contracts.decorator import contract
from ..contracts.tracing import is_captured
from ._base import Checked, given


@contract("*shape, *shape")
def loss(input: Tensor, target: Tensor) -> None:
    """The check as torch's tracers can run it."""


class _PairwiseLoss(Checked):
    def _fits(self, x: Tensor, target: Tensor) -> bool:
        return not hasattr(target, "shape") or x.shape == target.shape

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        __tracebackhide__ = True
        if is_captured():
            loss(input, target)
        result: Tensor = self._run(super().forward, (input, target))
        return result

    if TYPE_CHECKING:

        def __call__(self, input: Tensor, target: Tensor) -> Tensor: ...


class MSELoss(_PairwiseLoss, nn.MSELoss):
    """`torch.nn.MSELoss`, which refuses a target of another shape than its input."""

    def __init__(
        self,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
        *,
        dims: str | None = None,
    ) -> None:
        self._construct(**given(locals()))


class L1Loss(_PairwiseLoss, nn.L1Loss):
    """`torch.nn.L1Loss`, which refuses a target of another shape than its input."""

    def __init__(
        self,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
        *,
        dims: str | None = None,
    ) -> None:
        self._construct(**given(locals()))


class SmoothL1Loss(_PairwiseLoss, nn.SmoothL1Loss):
    """`torch.nn.SmoothL1Loss`, which refuses a target of another shape than its input."""

    def __init__(
        self,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
        beta: float = 1.0,
        *,
        dims: str | None = None,
    ) -> None:
        self._construct(**given(locals()))


class HuberLoss(_PairwiseLoss, nn.HuberLoss):
    """`torch.nn.HuberLoss`, which refuses a target of another shape than its input."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0, *, dims: str | None = None) -> None:
        self._construct(**given(locals()))
