"""Knows which layers are running."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from torch import nn

from ..findings.frames import outward
from ..rules.operation import Layer
from .builds import is_librarys, is_torchs

_RUNS_A_MODULE = nn.Module._call_impl.__code__
_MOST_LAYERS = 100_000


class LayerCall(NamedTuple):
    layer: Layer
    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    is_torchs: bool
    library: Layer | None  # the library's model that has run since the user's code last did


class CallStack(list[LayerCall]):
    def __init__(self, has_run_before: Callable[[nn.Module], bool] = lambda module: False) -> None:
        """`has_run_before` tells of the calls that came before the first that is pushed here."""
        super().__init__()
        self.has_run_before = has_run_before
        self._layers: dict[int, Layer] = {}

    def push(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> LayerCall:
        root = self[0].module if self else module
        layer = self._layers.get(id(module))
        if layer is None or layer.module is not module or layer.root is not root:
            if len(self._layers) > _MOST_LAYERS:
                self._layers.clear()
            layer = self._layers[id(module)] = Layer(module, root)
            layer.has_run = self.has_run_before(module)
        is_own, library = is_torchs(module), self.library()
        if not is_own:
            library = (library or layer) if is_librarys(module) else None
        self.append(call := LayerCall(layer, module, args, kwargs, is_own, library))
        return call

    def has_run(self, module: nn.Module) -> bool:
        layer = self._layers.get(id(module))
        return layer is not None and layer.module is module and layer.has_run

    def library(self) -> Layer | None:
        return self[-1].library if self else None

    def pop_to(self, module: nn.Module) -> LayerCall | None:
        """Also drops the calls that an interrupt has ended."""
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
    def from_frames(cls, watched: "CallStack | None") -> "CallStack":
        """The same, worked out after the fact."""
        stack = cls() if watched is None else cls(watched.has_run)
        for call in reversed(list(filter(None, map(module_call, outward(sys._getframe(1)))))):
            stack.push(*call)
        return stack


def module_call(frame: FrameType) -> tuple[nn.Module, tuple[Any, ...], dict[str, Any]] | None:
    """The module and its arguments, if the frame is that of a module's call."""
    if frame.f_code is not _RUNS_A_MODULE:
        return None
    return frame.f_locals["self"], frame.f_locals["args"], frame.f_locals["kwargs"]
