"""Knows which layers are running, from torch's global module hooks, and steps in and out of its function modes."""

import contextlib
import sys
import threading
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple, Protocol

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as global_hooks
from torch.overrides import (
    TorchFunctionMode,
    _get_current_function_mode,
    _get_current_function_mode_stack,
    _pop_mode,
    _push_mode,
)

from ..contracts.tracing import never_compiled_alone
from ..findings.frames import outward
from ..rules.operation import Layer
from .builds import is_librarys, is_torchs, note_built

_MOST_LAYERS = 100_000


class LayerCall(NamedTuple):
    layer: Layer
    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    is_torchs: bool
    library: Layer | None  # the library's model that has run since the user's code last did


class Listener(Protocol):
    def enter_layer(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None: ...

    def leave_layer(self, module: nn.Module, result: Any, error: BaseException | None) -> None: ...


class CallStack(list[LayerCall]):
    def __init__(self) -> None:
        super().__init__()
        self._layers: dict[int, Layer] = {}

    def push(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> LayerCall:
        root = self[0].module if self else module
        layer = self._layers.get(id(module))
        if layer is None or layer.module is not module or layer.root is not root:
            if len(self._layers) > _MOST_LAYERS:
                self._layers.clear()
            layer = self._layers[id(module)] = Layer(module, root)
        is_own, library = is_torchs(module), self.library()
        if not is_own:
            library = (library or layer) if is_librarys(module) else None
        self.append(call := LayerCall(layer, module, args, kwargs, is_own, library))
        return call

    def library(self) -> Layer | None:
        return self[-1].library if self else None

    def pop_to(self, module: nn.Module) -> LayerCall | None:
        """Also drops the calls that an interrupt ended without their hooks."""
        for depth in reversed(range(len(self))):
            if self[depth].module is module:
                call = self[depth]
                del self[depth:]
                return call
        return None

    @contextlib.contextmanager
    def rehearsal(self) -> Iterator[None]:
        """A call in here doesn't count as one that the layer has run."""
        layers, self._layers = self._layers, {}
        try:
            yield
        finally:
            self._layers = layers

    def torch_layer(self) -> Layer | None:
        """The layer of torch's that is making the current operation."""
        return self[-1].layer if self and self[-1].is_torchs else None

    def entry(self) -> LayerCall | None:
        """The call that the user's line made, if torch's own layers have taken over since."""
        entry = None
        for call in reversed(self):
            if not call.is_torchs:
                break
            entry = call
        return entry

    def attribute_holding(self, tensor: object) -> str | None:
        module = self[-1].module if self else nn.Module()
        stored = (*module.named_parameters(recurse=False), *module.named_buffers(recurse=False))
        return next((f"self.{name}" for name, value in stored if value is tensor), None)

    @classmethod
    def from_frames(cls) -> "CallStack":
        """The same, worked out after the fact."""
        stack = cls()
        for call in reversed(list(filter(None, map(module_call, outward(sys._getframe(1)))))):
            stack.push(*call)
        return stack


def module_call(frame: FrameType) -> tuple[nn.Module, tuple[Any, ...], dict[str, Any]] | None:
    """The module and its arguments, if the frame is that of a module's call."""
    if frame.f_code is not nn.Module._call_impl.__code__:
        return None
    return frame.f_locals["self"], frame.f_locals["args"], frame.f_locals["kwargs"]


_this_thread = threading.local()
_installing = threading.Lock()
_handles: list[Any] = []
_listeners = 0


def current_listener() -> Any:
    return getattr(_this_thread, "listener", None)


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """Hides our own work from the watcher of an enclosing `explain`."""
    listener, _this_thread.listener = current_listener(), None
    modes = []
    while listener is not None and listener in _get_current_function_mode_stack():
        modes.append(_pop_mode())
    try:
        yield
    finally:
        for mode in reversed(modes):
            _push_mode(mode)
        _this_thread.listener = listener


def pause(mode: TorchFunctionMode) -> bool:
    """Take the mode off torch's stack, if it is the one on top. `resume` puts it back."""
    is_on_top = _get_current_function_mode() is mode
    if is_on_top:
        _pop_mode()
    return is_on_top


def resume(mode: TorchFunctionMode) -> None:
    _push_mode(mode)


def no_modes() -> contextlib.AbstractContextManager[object]:
    """Inside, no function mode sees what we ask of tensors."""
    return torch._C.DisableTorchFunction()


@never_compiled_alone
def _before(module: nn.Module, args: tuple[Any, ...]) -> None:
    if not is_dynamo_compiling() and (listener := current_listener()) is not None:
        # Global pre-hooks aren't given the keywords, and nor is any hook when `forward` raises.
        listener.enter_layer(module, args, sys._getframe(1).f_locals.get("kwargs") or {})


@never_compiled_alone
def _after(module: nn.Module, args: tuple[Any, ...], result: Any) -> None:
    if not is_dynamo_compiling() and (listener := current_listener()) is not None:
        has_raised = sys._getframe(1).f_code is nn.Module._call_impl.__code__
        listener.leave_layer(module, result, sys.exception() if has_raised else None)


def _on_new_tensor(module: nn.Module, name: str, tensor: torch.Tensor | None) -> None:
    if not is_dynamo_compiling() and current_listener() is not None and is_torchs(module):
        note_built(module)


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """The hooks are shared by all threads, and each thread's calls go to its own listener."""
    global _listeners
    before, _this_thread.listener = current_listener(), listener
    with _installing:
        _listeners += 1
        if _listeners == 1:
            warnings.filterwarnings("ignore", r"Using `torch.compile\(module\)` when there are global hooks")
            _handles[:] = [
                global_hooks.register_module_forward_pre_hook(_before),
                global_hooks.register_module_forward_hook(_after, always_call=True),
                global_hooks.register_module_parameter_registration_hook(_on_new_tensor),
                global_hooks.register_module_buffer_registration_hook(_on_new_tensor),
            ]
    try:
        yield
    finally:
        _this_thread.listener = before
        with _installing:
            _listeners -= 1
            if _listeners == 0:
                global_hooks._global_forward_hooks_always_called.pop(_handles[1].id, None)
                for handle in _handles:
                    handle.remove()
