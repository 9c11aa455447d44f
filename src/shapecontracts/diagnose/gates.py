"""Hands a thread's calls of modules, and of a few more of torch's methods, to the watcher that listens on it.

Global forward hooks would slow every layer down, and change what torch.compile and export trace. A gate puts a
stand-in in the method's place, for as long as anyone listens.
"""

import contextlib
import sys
import threading
import weakref
from collections.abc import Container, Iterator
from functools import partial, wraps
from types import CodeType, FunctionType, MethodType
from typing import Any, Protocol

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as global_hooks
from torch.utils.data import dataloader
from torch.utils.data._utils import fetch, worker

from .builds import is_torchs, note_built
from .modes import is_in_compiled_call, put_back, set_aside_down_to, uncompiled
from .relays import passed_over


class Listener(Protocol):
    """It has a method for each of its gates, which takes torch's own method and then that call's arguments."""

    gates: tuple["Gate", ...]
    passing: Container[int]  # the ids of the objects whose calls it doesn't want to see


class _ThisThread(threading.local):
    listener: Any = None


_this_thread = _ThisThread()


class Gate:
    """A method of torch's, whose calls by `caller` go to the listener's `handler`. Without one, all calls do."""

    def __init__(self, owner: type, name: str, handler: str, caller: CodeType | None = None) -> None:
        self.handler, self.caller = handler, caller
        self._owner, self._name = owner, name
        # A test's patch may put an earlier stand-in back, so each keeps the method that it was made for.
        self._methods: weakref.WeakKeyDictionary[Any, FunctionType] = weakref.WeakKeyDictionary()
        self._stand_in: Any = None  # used again, or compiled code that has met it would be compiled again

    def open(self) -> None:
        method = vars(self._owner)[self._name]
        if type(method) is not FunctionType or method in self._methods:
            return
        if self._stand_in is None or self._methods[self._stand_in] is not method:
            self._stand_in = _Descriptor(self, method) if self.caller else _wrapper(self, method)
            self._methods[self._stand_in] = method
        setattr(self._owner, self._name, self._stand_in)

    def close(self) -> None:
        present = vars(self._owner)[self._name]
        if present in self._methods:  # else another tool has put its own method there
            setattr(self._owner, self._name, self._methods[present])


class _Descriptor:
    """For a method that only torch calls. To all else, such as its compiler, it gives the method itself."""

    def __init__(self, gate: Gate, method: FunctionType) -> None:
        self._gate, self._method = gate, method

    @uncompiled
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self._method
        if is_dynamo_compiling():
            return partial(self._method, instance)  # it can't trace the making of a method
        listener = _this_thread.listener
        if listener is not None and id(instance) not in listener.passing:
            gate = self._gate
            if sys._getframe(1).f_code is gate.caller and gate in listener.gates and not is_in_compiled_call():
                return partial(getattr(listener, gate.handler), self._method, instance)
        return MethodType(self._method, instance)


def _wrapper(gate: Gate, method: FunctionType) -> Any:
    """For a public method, which people keep, inspect and mock."""

    @passed_over
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        listener = None if is_dynamo_compiling() or is_in_compiled_call() else _this_thread.listener
        if listener is None or gate not in listener.gates:
            return method(*args, **kwargs)
        return getattr(listener, gate.handler)(method, *args, **kwargs)

    return wraps(method)(stand_in)


# The optimizers' own hooks come too early: within a profiler's region, whose end is an operation too.
_STEPS_AN_OPTIMIZER = torch.optim.Optimizer.profile_hook_step(print).__code__

LAYER_GATES = (Gate(nn.Module, "_call_impl", "call_layer", nn.Module._wrapped_call_impl.__code__),)
STEP_GATES = (
    *LAYER_GATES,
    Gate(dataloader._BaseDataLoaderIter, "__next__", "load_batch"),
    Gate(fetch._MapDatasetFetcher, "fetch", "load_batch", worker._worker_loop.__code__),
    Gate(fetch._IterableDatasetFetcher, "fetch", "load_batch", worker._worker_loop.__code__),
)
TRIPWIRE_GATES = (
    *STEP_GATES,
    Gate(torch.autograd.profiler.record_function, "__exit__", "end_step", _STEPS_AN_OPTIMIZER),
    Gate(torch.optim.Optimizer, "zero_grad", "zero_grad"),
    Gate(nn.Module, "zero_grad", "zero_grad"),
)

_installing = threading.Lock()
_listening: list[tuple[threading.Thread, Listener]] = []
_handles: list[Any] = []


def dataset_of(source: Any) -> object:
    """That of a loader's iterator, or of a worker's fetcher."""
    return source._dataset if isinstance(source, dataloader._BaseDataLoaderIter) else source.dataset


def current_listener() -> Any:
    return _this_thread.listener


def start_listening(listener: Listener) -> None:
    with _installing:
        if not _handles:
            _handles.append(global_hooks.register_module_parameter_registration_hook(_on_new_tensor))
            _handles.append(global_hooks.register_module_buffer_registration_hook(_on_new_tensor))
        _listening.append((threading.current_thread(), listener))
        _settle_gates()
    _this_thread.listener = listener


def listen_at(listener: Listener, gates: tuple[Gate, ...]) -> None:
    if gates is not listener.gates:
        with _installing:
            listener.gates = gates
            _settle_gates()


def _settle_gates() -> None:
    wanted = {gate for _, listener in _listening for gate in listener.gates}
    for gate in TRIPWIRE_GATES:
        if gate in wanted:
            gate.open()
        else:
            gate.close()


def stop_listening(listener: Listener, before: Listener | None = None) -> None:
    _this_thread.listener = before
    with _installing:
        _listening[:] = [(thread, other) for thread, other in _listening if other is not listener and thread.is_alive()]
        _settle_gates()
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
