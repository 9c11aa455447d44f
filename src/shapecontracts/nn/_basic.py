"""Linear, Embedding and Flatten."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

from ..contracts.tracing import is_jit_tracing
from ..findings.errors import ShapeError
from ._base import Checked, Device, Size, given


class OneInput(Checked):
    def forward(self, input: Tensor) -> Tensor:
        __tracebackhide__ = True
        # What `_run` does for the usual call, in one frame: these layers can take only a few microseconds.
        forward: Callable[[Tensor], Tensor] = super().forward
        contract, fits, args = self._dims_contract, self._fits, (input,)
        is_usual = not is_dynamo_compiling() and type(input) is Tensor and self._open_arguments is None
        if is_usual and fits is not None:
            is_usual = not is_jit_tracing() and fits(input)
        sizes = contract.accept_arguments(self, args, None) if is_usual and contract is not None else ()
        if not is_usual or sizes is None:
            return self._run(forward, args)
        try:
            result = forward(input)
        except Exception as error:
            refusal = self._refusal(error, args)
            if refusal is None:
                raise
        else:
            if contract is not None and not contract.accepts_result(sizes, result, self, args, None):
                contract.check_result(sizes, result, self, args, None)
            return result
        raise ShapeError(refusal)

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
