"""Copies a model with other tensors in it, so that a run can't touch the original."""

import copy
import types
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from ..contracts.attached import AttachedContract, AttachedResult

T = TypeVar("T")

_SHARED = (
    type(None),
    AttachedContract,
    AttachedResult,
    types.EllipsisType,
    bool,
    int,
    float,
    str,
    bytes,
    type,
    types.ModuleType,
    torch.dtype,
    torch.device,
)


class Copier(TorchFunctionMode):
    """Like `deepcopy`, with each tensor passed through `convert`.

    Unlike it, this copes with tensors that have a history, shares what can't be copied (a lock, an open
    file), and points closures over the model at the copy.
    """

    def __init__(
        self, convert: Callable[[torch.Tensor], torch.Tensor], lazy_placement: tuple[Any, Any] = (None, None)
    ) -> None:
        """`lazy_placement` is a device and a dtype for uninitialised tensors, in place of their own."""
        super().__init__()
        self._lazy_placement = lazy_placement
        self._convert = convert
        self._memo: dict[int, Any] = {}
        self._modules: set[int] = set()

    def model(self, model: nn.Module) -> nn.Module:
        modules = list(model.modules())
        self._modules = {id(module) for module in modules}
        for module in modules:  # up front, so that the depth of the model costs no recursion
            self._memo[id(module)] = object.__new__(type(module))
            for parameter in module.parameters(recurse=False):  # their __deepcopy__ bypasses this mode
                self.value(parameter)
        for module in modules:
            state = {name: self.value(item) for name, item in vars(module).items()}
            state.pop("_compiled_call_impl", None)  # `module.compile()` binds it to the original
            vars(self._memo[id(module)]).update(state)
        return self.value(model)

    def value(self, value: T) -> T:
        if isinstance(value, _SHARED):
            return value
        if id(value) not in self._memo:
            self._memo[id(value)] = self._copy(value)
        copied: T = self._memo[id(value)]
        return copied

    def _copy(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if type(value) in (dict, OrderedDict):
            entries = self._memo[id(value)] = type(value)()
            entries.update((key, self.value(item)) for key, item in value.items())
            return entries
        if type(value) is list:
            items: list[Any] = []
            self._memo[id(value)] = items
            items.extend(map(self.value, value))
            return items
        if type(value) in (tuple, set):
            return type(value)(map(self.value, value))
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, types.MethodType):
            return types.MethodType(self.value(value.__func__), self.value(value.__self__))
        known = len(self._memo)
        try:
            with self:
                return copy.deepcopy(value, self._memo)
        except Exception:
            for key in list(self._memo)[known:]:  # half-made copies
                del self._memo[key]
            return value

    def _tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if is_lazy(tensor):
            uninitialized: Callable[..., torch.Tensor] = type(tensor)
            device, dtype = self._lazy_placement
            return uninitialized(tensor.requires_grad, device or tensor.device, dtype or tensor.dtype)
        converted = self._convert(tensor)
        return nn.Parameter(converted, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else converted

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        """A lambda such as `lambda x: self.fc(x)` would otherwise run the original's layer."""
        self._memo[id(function)] = function
        old = function.__closure__ or ()
        cells = tuple(map(self._cell, old))
        if all(cell is before for cell, before in zip(cells, old, strict=True)):
            return function
        twin = types.FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)
        twin.__kwdefaults__ = function.__kwdefaults__
        return twin

    def _cell(self, cell: types.CellType) -> types.CellType:
        try:
            content = cell.cell_contents
        except ValueError:
            return cell
        leads_to_model = id(getattr(content, "__self__", content) if callable(content) else content) in self._modules
        if leads_to_model or type(content) in (list, dict, types.FunctionType):  # such as a hook's list of outputs
            copied = self.value(content)
            return cell if copied is content else types.CellType(copied)
        return cell

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.value(args[0]) if func is torch.Tensor.__deepcopy__ else func(*args, **(kwargs or {}))
