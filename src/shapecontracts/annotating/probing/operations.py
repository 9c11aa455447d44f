"""Runs torch's operations in a replay: on the CPU, without training, and counted."""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...diagnose.operations import op_of
from ...dryrun.sizes.indices import Indices
from ...rules.facts import CLASS_LOSSES, facts_of
from ...rules.fakes import NEEDS_VALUES, is_fake
from .fence import Stopped

_ANY_FLOAT = 0.5
_READ_A_NUMBER = frozenset({"item", "__float__", "tolist"})
_UNCOUNTED = frozenset({"__get__", "__set__", "size", "dim", "numel", "is_floating_point", "__len__"})
_MASK_AT = {"__getitem__": 1, "__setitem__": 1, "masked_select": 1, "nonzero": 0, "argwhere": 0}


class TooLong(Stopped):
    pass


class NeedsValues(Stopped):
    pass


class Operations(TorchFunctionMode):
    def __init__(
        self, most: int, takes_gradients: bool, thins_masks: bool, look: Callable[[str, tuple[Any, ...]], None]
    ) -> None:
        super().__init__()
        self.count = 0
        self.most_elements = 0
        self._most = most
        self._takes_gradients = takes_gradients
        self._thins_masks = thins_masks
        self._indices = Indices()
        self._look = look

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in _UNCOUNTED:
            return func(*args, **kwargs)
        profile = sys.getprofile()
        sys.setprofile(None)  # a fake operation is hundreds of calls, and none of them the user's
        try:
            return self._operate(name, func, args, kwargs)
        except NEEDS_VALUES:
            raise NeedsValues("it reads the values of its tensors") from None
        finally:
            sys.setprofile(profile)

    def _operate(self, name: str, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        first: Any = args[0] if args else kwargs.get("tensor")
        if name == "backward" and not self._takes_gradients:  # so an optimizer finds nothing to do either
            return None
        if name in ("numpy", "__array__"):  # from there, C code could write it to a file
            raise Stopped("it hands a tensor to numpy")
        if name == "from_file":
            raise Stopped("it maps a file")
        if name in ("cuda", "pin_memory") or (is_fake(first) and _fills_in_place(name)):
            return first
        if is_fake(first) and name in _READ_A_NUMBER and first.is_floating_point() and first.dim() <= 1:
            return [_ANY_FLOAT] * len(first) if name == "tolist" and first.dim() else _ANY_FLOAT  # a loss or a rate
        self.count += 1
        if self.count > self._most:
            raise TooLong("it takes too many operations")
        if name == "to":
            args = tuple("cpu" if isinstance(part, torch.device | str | int) else part for part in args[:2]) + args[2:]
        if kwargs.get("device") is not None:
            kwargs = kwargs | {"device": "cpu"}
        if self._thins_masks and (name in _MASK_AT or (name == "where" and len(args) == 1)):
            args = _thinned(args, at=_MASK_AT.get(name, 0))
        op = op_of(func)
        if not _fits(name, args) or (is_fake(first) and self._indices.overruns(op, args, kwargs)):
            raise RuntimeError(f"the operands of {name} don't fit")
        result = func(*args, **kwargs)
        if is_fake(result):
            self._indices.follow(op, func, args, kwargs, result)
        self._look(name, args)
        if isinstance(result, Tensor):
            self.most_elements = max(self.most_elements, result.numel())
        return result


def _fits(name: str, args: tuple[Any, ...]) -> bool:
    """What the fake kernels don't check."""
    if name in CLASS_LOSSES and len(args) > 1 and args[0].dim() > max(1, args[1].dim()):
        return bool(args[1].shape == (args[0].shape[0], *args[0].shape[2:]))
    if name == "scaled_dot_product_attention" and len(args) > 2:
        return bool(args[1].shape[-2] == args[2].shape[-2])
    return True


def _thinned(args: tuple[Any, ...], at: int) -> tuple[Any, ...]:
    """Each mask loses its first element. If all passed in the run, only this shows that the size depends on it."""

    def thinned(part: Any) -> Any:
        if type(part) is tuple:
            return tuple(map(thinned, part))
        if not isinstance(part, Tensor) or part.dtype is not torch.bool:
            return part
        return part & (part.flatten().cumsum(0) != 1).view(part.shape)

    return (*args[:at], thinned(args[at]), *args[at + 1 :]) if at < len(args) else args


def _fills_in_place(name: str) -> bool:
    return name.endswith("_") and facts_of(name.strip("_")).family == "fill"
