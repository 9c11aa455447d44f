"""`strip`."""

from typing import TypeVar

from torch import nn

from ..contracts.attached import detach
from ..findings.errors import ContractError
from ..rules.constructors import torch_class
from ._base import Checked, is_open

M = TypeVar("M", bound=nn.Module)


def strip(model: M) -> M:
    """Remove attached contracts and turn our layers into torch's own, in place, and return the model.

    Quantizing and fusing need this, as they go by a layer's exact class. Your own subclasses keep theirs.
    """
    if not isinstance(model, nn.Module):
        raise ContractError(f"strip needs a torch.nn.Module, not {type(model).__name__}")
    if unbuilt := [name or "the model" for name, module in model.named_modules() if is_open(module)]:
        raise ContractError(f"{', '.join(unbuilt)} must be sized first: call build(model, sample)")
    for module in model.modules():
        detach(module)
        if isinstance(module, Checked):
            vars(module).pop("_dims_contract", None)
            if type(module).__module__ == __package__:
                module.__class__ = torch_class(module)
    return model
