"""Copies what torch's compiler, TorchScript and parallel wrappers hold. It uses their private attributes."""

import contextlib
import copy
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

_PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)
_NATIVE: Any = torch._C


def uncompiled(function: types.FunctionType) -> Any:
    """What `torch.compile` was given, or None. A dry run would use up its recompiles, or have it skipped for good."""
    is_compilers = function.__globals__.get("__name__") == "torch._dynamo.eval_frame"
    return getattr(function, "_torchdynamo_orig_callable", None) if is_compilers else None


def unwrap(twin: nn.Module) -> None:
    """Has a copy run in this thread alone, uncompiled, and without a word to other processes."""
    vars(twin).pop("_compiled_call_impl", None)
    if isinstance(twin, _PARALLEL) and type(twin).forward in [kind.forward for kind in _PARALLEL]:
        vars(twin)["forward"] = lambda *args, **kwargs: twin.module(*args, **kwargs)


def as_kind(tensor: torch.Tensor, kind: type, requires_grad: bool) -> torch.Tensor:
    """Without the subclass's constructor, whose arguments are its own."""
    return _NATIVE.TensorBase._make_subclass(kind, tensor, requires_grad)  # type: ignore[no-any-return]


def is_scripted(kind: type) -> bool:
    return issubclass(kind, torch.jit._script.RecursiveScriptModule)


def scripted_twins(module: nn.Module) -> Iterator[tuple[nn.Module, nn.Module]]:
    """It and each layer in it, with their copies. The state is in C++, so the weights are copied as they are."""
    return zip(module.modules(), copy.deepcopy(module).modules(), strict=False)


def scripts_unoptimized() -> contextlib.AbstractContextManager[object]:
    """In this thread. A script's copy shares its profile, from which the optimizer would learn the run's shapes."""
    return torch.jit._fuser.optimized_execution(False)


def is_native(kind: type) -> bool:
    """One of torch's own C++ objects."""
    return kind.__module__ == "torch" or f"{kind.__module__}.".startswith("torch._C.")


def native_twin(value: Any) -> Any:
    """Other than these, they stand for a device, a stream or a group of processes, and are shared."""
    if isinstance(value, torch.Generator):
        return value.clone_state()
    if isinstance(value, _NATIVE.ScriptMethod):
        return copy.deepcopy(value.owner)._get_method(value.name)
    return copy.deepcopy(value) if isinstance(value, _NATIVE.ScriptObject | _NATIVE.ScriptModule) else value


def global_hook_tables() -> list[dict[int, Any]]:
    return [nn.modules.module._global_forward_pre_hooks, nn.modules.module._global_forward_hooks]
