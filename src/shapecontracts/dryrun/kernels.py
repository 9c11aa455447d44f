"""Looks on at the kernels of a real run. The one file here that touches torch's private dispatch modes."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode, _pop_mode, _push_mode

from .bulk import Bulk

_CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


class RealKernels(TorchDispatchMode):
    """Hands each random kernel a private generator, and keeps all kernels off the arrays that the run was lent."""

    def __init__(self, bulk: Bulk | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._bulk = bulk
        self._generators: dict[torch.device, torch.Generator] = {}

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """`with self` would also set flags that torch.compile reads in every thread."""
        _push_mode(self)
        try:
            yield
        finally:
            _pop_mode()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.aten.lift_fresh.default and self._bulk and self._bulk.is_lent(args[0]):
            return args[0].clone()
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return func(*args, **kwargs)
        tensors = [value for value in args if isinstance(value, Tensor)]
        device = torch.device(kwargs.get("device") or (tensors[0].device if tensors else "cpu"))
        if device.type == "meta":
            return func(*args, **kwargs)
        names = [argument.name for argument in func._schema.arguments]
        if "generator" in names:
            if device not in self._generators:
                self._generators[device] = torch.Generator(device)
            return func(*args[: names.index("generator")], **kwargs | {"generator": self._generators[device]})
        if device.type != "cpu":
            return _with_state_put_back(device, lambda: func(*args, **kwargs))
        if types or any(tensor.is_nested or tensor.layout is not torch.strided for tensor in tensors):
            return func(*args, **kwargs)
        with self.active():  # such as `rand`, whose kernel calls `uniform_`, which takes one
            return func.redispatch(_CPU_KERNEL, *args, **kwargs)


def _with_state_put_back(device: torch.device, kernel: Callable[[], Any]) -> Any:
    """An accelerator's fused kernels take no generator."""
    backend = torch.get_device_module(device)
    state = backend.get_rng_state(device)
    try:
        return kernel()
    finally:
        backend.set_rng_state(state, device)


@contextlib.contextmanager
def as_usual(name: str) -> Iterator[None]:
    """Steps aside for an operation that draws nothing. Under any mode, some take other kernels with other strides."""
    mode = _get_current_dispatch_mode()
    if not isinstance(mode, RealKernels) or _may_draw(name):
        yield
        return
    _pop_mode()
    try:
        yield
    finally:
        _push_mode(mode)


@functools.lru_cache(maxsize=1024)
def _may_draw(name: str) -> bool:
    operator = getattr(torch.ops.aten, name, None)
    if not isinstance(operator, torch._ops.OpOverloadPacket) or name.startswith("fractional_"):  # drawn in Python
        return True
    return any(torch.Tag.nondeterministic_seeded in getattr(operator, form).tags for form in operator.overloads())
