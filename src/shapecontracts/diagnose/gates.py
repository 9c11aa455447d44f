"""Hands a thread's calls of modules, and of a few more of torch's methods, to the watcher that listens on it.

Global forward hooks would slow every layer down, and change what torch.compile and export trace. A gate is a
descriptor in the method's place, for as long as anyone listens. To all but a listened-to call, it gives the method.
"""

import contextlib
import dis
import sys
import threading
from collections.abc import Container, Iterator
from functools import partial
from types import CodeType, FrameType, MethodType
from typing import Any, Protocol

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as global_hooks
from torch.utils.data._utils import fetch

from .builds import is_torchs, note_built
from .modes import is_in_compiled_call, put_back, set_aside_down_to, uncompiled


class Listener(Protocol):
    """It has a method for each of its gates, which takes torch's own method and then that call's arguments."""

    gates: tuple["Gate", ...]
    passing: Container[int]  # the ids of the objects whose calls it doesn't want to see


class _ThisThread(threading.local):
    listener: Any = None


_this_thread = _ThisThread()


class Gate:
    def __init__(self, owner: type, name: str, handler: str, caller: CodeType | None = None) -> None:
        """It lets through only what `caller` asks for, or else a method that is called at once, as in `a.b()`."""
        self._owner, self._name, self._handler, self._caller = owner, name, handler, caller
        self._method: Any = None

    @uncompiled
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self._method
        if is_dynamo_compiling():
            return partial(self._method, instance)  # it can't trace the making of a method
        listener = _this_thread.listener
        if listener is not None and id(instance) not in listener.passing and self in listener.gates:
            frame = sys._getframe(1)
            is_call = frame.f_code is self._caller if self._caller else _loads_a_method(frame)
            if is_call and not is_in_compiled_call():
                return partial(getattr(listener, self._handler), self._method, instance)
        return MethodType(self._method, instance)

    def open(self) -> None:
        if vars(self._owner)[self._name] is not self:
            self._method = vars(self._owner)[self._name]
            setattr(self._owner, self._name, self)

    def close(self) -> None:
        if vars(self._owner)[self._name] is self:  # else another tool has put its own method there
            setattr(self._owner, self._name, self._method)


def _loads_a_method(frame: FrameType) -> bool:
    code, offset = frame.f_code.co_code, frame.f_lasti
    if sys.version_info < (3, 12):
        return code[offset] == dis.opmap["LOAD_METHOD"]
    return code[offset] == dis.opmap["LOAD_ATTR"] and bool(code[offset + 1] & 1)


# The optimizers' own hooks come too early: within a profiler's region, whose end is an operation too.
_STEPS_AN_OPTIMIZER = torch.optim.Optimizer.profile_hook_step(print).__code__

LAYER_GATES = (Gate(nn.Module, "_call_impl", "call_layer", nn.Module._wrapped_call_impl.__code__),)
STEP_GATES = (
    *LAYER_GATES,
    Gate(fetch._MapDatasetFetcher, "fetch", "fetch"),
    Gate(fetch._IterableDatasetFetcher, "fetch", "fetch"),
    Gate(torch.autograd.profiler.record_function, "__exit__", "end_step", _STEPS_AN_OPTIMIZER),
    Gate(torch.optim.Optimizer, "zero_grad", "zero_grad"),
    Gate(nn.Module, "zero_grad", "zero_grad"),
)

_installing = threading.Lock()
_listening: list[tuple[threading.Thread, Listener]] = []
_handles: list[Any] = []


def current_listener() -> Any:
    return _this_thread.listener


def start_listening(listener: Listener) -> None:
    with _installing:
        if not _handles:
            _handles.append(global_hooks.register_module_parameter_registration_hook(_on_new_tensor))
            _handles.append(global_hooks.register_module_buffer_registration_hook(_on_new_tensor))
        _listening.append((threading.current_thread(), listener))
        for gate in listener.gates:
            gate.open()
    _this_thread.listener = listener


def stop_listening(listener: Listener, before: Listener | None = None) -> None:
    _this_thread.listener = before
    with _installing:
        _listening[:] = [(thread, other) for thread, other in _listening if other is not listener and thread.is_alive()]
        for gate in set(STEP_GATES).difference(*(other.gates for _, other in _listening)):
            gate.close()
        while _handles and not _listening:
            _handles.pop().remove()


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    before = current_listener()
    start_listening(listener)
    try:
        yield
    finally:
        stop_listening(listener, before)


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Hides our own work from the watcher of an enclosing `explain`."""
    listener, _this_thread.listener = current_listener(), None
    modes = set_aside_down_to(listener)
    try:
        yield
    finally:
        put_back(modes)
        _this_thread.listener = listener


def _on_new_tensor(module: nn.Module, name: str, tensor: torch.Tensor | None) -> None:
    if not is_dynamo_compiling() and current_listener() is not None and is_torchs(module):
        note_built(module)
