"""Steps in and out of torch's function modes, and asks torch what it is busy with. All of this is private API."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext

from ..contracts.tracing import skip_frame

F = TypeVar("F", bound=Callable[..., Any])

_native: Any = torch._C
_push, _pop = _native._push_on_torch_function_stack, _native._pop_torch_function_stack
count_modes: Callable[[], int] = _native._len_torch_function_stack

# Inside, no function mode sees what we ask of tensors.
no_modes: Callable[[], contextlib.AbstractContextManager[object]] = _native.DisableTorchFunction
# Inside, nor does a dispatch mode, such as a counter of operations.
no_dispatch_modes: Callable[[], contextlib.AbstractContextManager[object]] = _native._DisableTorchDispatch
_frames = _native._dynamo.eval_frame
_set_compiler = _frames.set_eval_frame


def uncompiled(function: F) -> F:
    """torch.compile only ever inlines it. What it calls is compiled as it would be without it."""
    skip_frame(function.__code__, callees_too=False)
    return function


@uncompiled
def _has_compiler() -> bool:
    compiler = _set_compiler(None)
    if compiler is not None:
        _set_compiler(compiler)
    return bool(compiler)


# True also in the parts that Python runs; ask from an `uncompiled` function. An old torch's getter frees its result.
is_in_compiled_call = _frames.get_eval_frame_callback if torch.__version__ >= "2.13" else _has_compiler
backward_pass: Callable[[], int] = _native._current_graph_task_id  # -1 outside of one


def insert(mode: TorchFunctionMode) -> None:
    """Below the program's own modes, each of which pops the top one when it ends. A default device must stay lowest."""
    if not count_modes():
        _push(mode)
        return
    stack = [other for other in _emptied() if other is not mode]
    stack.insert(1 if stack and _is_default_device(stack[0]) else 0, mode)
    put_back(stack)


def _is_default_device(mode: object) -> bool:
    """Not that of `with torch.device(...)`, which is pushed and popped like any other mode, without being entered."""
    return isinstance(mode, DeviceContext) and hasattr(mode, "old_device")


def withdraw(mode: TorchFunctionMode) -> bool:
    """Take it off the stack, wherever it is. False if it wasn't there."""
    if not count_modes():
        return False
    top = _pop()
    was_below = bool(count_modes()) and withdraw(mode)
    if top is not mode:
        _push(top)
    return was_below or top is mode


def set_aside_down_to(mode: object) -> list[TorchFunctionMode]:
    """Take it off the stack with all that is above it, for `put_back`."""
    stack = _emptied()
    kept = stack.index(mode) if mode in stack else len(stack)
    put_back(stack[:kept])
    return stack[kept:]


def put_back(modes: list[TorchFunctionMode]) -> None:
    for mode in modes:
        _push(mode)


def _emptied() -> list[Any]:
    """Lowest first."""
    stack: list[Any] = []
    while count_modes():
        stack.insert(0, _pop())
    return stack
