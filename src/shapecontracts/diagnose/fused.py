"""Keeps torch's transformer layers on their fused path for inference, whose results differ from the usual one's.

They leave it if they find any function mode. Around a module's call ours is simply taken off. A direct `forward` is
first seen in one of its operations, where a mode can't remove itself, so a profiler's hook does that a moment later.
"""

import sys
from types import FrameType

import torch
from torch import nn
from torch.overrides import TorchFunctionMode, has_torch_function

from .modes import insert, withdraw

_FUSED = (nn.TransformerEncoder, nn.TransformerEncoderLayer, nn.MultiheadAttention)
FUSED_FORWARDS = frozenset(id(cls.forward.__code__) for cls in _FUSED)


def may_be_fused(module: nn.Module) -> bool:
    if not isinstance(module, _FUSED) or module.training:
        return False
    return not (torch.is_grad_enabled() and any(parameter.requires_grad for parameter in module.parameters()))


def hide_from(forward: FrameType, mode: TorchFunctionMode) -> None:
    """Until this running `forward` returns, it doesn't find the mode when it asks for one."""
    if sys.getprofile() is not None or not may_be_fused(forward.f_locals["self"]):
        return
    is_hidden = False

    def follow(frame: FrameType, event: str, function: object) -> None:
        nonlocal is_hidden
        if frame is not forward:
            return
        if is_hidden:
            insert(mode)
        is_hidden = event == "c_call" and function is has_torch_function and withdraw(mode)
        if event == "return":
            sys.setprofile(None)

    sys.setprofile(follow)
