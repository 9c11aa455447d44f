"""Tells the failures of fake tensors that real ones share from those that they may not."""

from typing import Any

import torch
from torch import Tensor

from ..diagnose.arguments import converted
from ..diagnose.modes import no_modes
from ..diagnose.refusals import attached_finding
from ..diagnose.watcher import tensors_in
from ..rules.fakes import fakes_paused
from ..rules.models import UNEXPLAINED
from .kernels import RealKernels

STRIDES = "view-strides"
_MOST_REPLAYED = 2**20  # elements


def rule_of(error: BaseException) -> str | None:
    finding = attached_finding(error)
    return finding.rule if finding else None


def is_confirmed(error: BaseException, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a rule explains the failure, and the real kernel refuses such operands too, unless they are large.

    Strides come from all the kernels before, so no single operation can confirm them.
    """
    return rule_of(error) not in (None, UNEXPLAINED, STRIDES) and is_refused_for_real(func, args, kwargs)


def is_refused_for_real(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Of an operation that has failed on fakes. With large operands, that is taken on trust."""
    with fakes_paused(), no_modes(), torch.no_grad(), RealKernels().active():
        tensors = tensors_in(args, kwargs)
        if sum(tensor.numel() for tensor in tensors) > _MOST_REPLAYED:
            return True
        try:
            args, kwargs = converted(_real, args, kwargs)
            func(*args, **kwargs)
        except Exception:
            return True
    return False


def _real(value: Any) -> Any:
    return torch.zeros(value.shape, dtype=value.dtype, device=value.device) if isinstance(value, Tensor) else value
