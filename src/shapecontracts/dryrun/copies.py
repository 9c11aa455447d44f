"""Copies a model and all that it can reach, with other tensors in it, so that a run can't touch the original."""

import collections
import contextlib
import copyreg
import functools
import sys
import threading
import types
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ..diagnose.modes import no_modes
from ..rules.fakes import fakes_paused, is_fake
from . import wrappers
from .bulk import Bulk
from .deferred import DeferredDict, DeferredList
from .layouts import Layout
from .references import REFERENCES
from .sharing import ATOMS, LibraryGlobals, has_librarys_recipe, has_librarys_state, is_unchanging
from .standins import Unsafe, Untouchable, is_standard_stream, stand_in_for

T = TypeVar("T")

_LONGEST_COPIED = 1000  # a longer list or dict is data
_DEEPEST = 20  # what lies deeper is put off, so that a long chain of objects costs no recursion
_OFTEN_EMPTY = frozenset({collections.OrderedDict, dict, set, list})


class Copier:
    """Like `deepcopy`, with each tensor passed through `convert`.

    Unlike it, this copies closures, bound methods and weak references, and has stand-ins for what can't be copied.
    It reads a Python object's fields itself, since a `__deepcopy__` or `__getstate__` may share or drop them.
    """

    def __init__(
        self,
        convert: Callable[[Tensor], Tensor],
        lazy_placement: tuple[Any, Any] = (None, None),
        bulk: Bulk | None = None,
    ) -> None:
        """`lazy_placement` is a device and a dtype for uninitialised tensors, in place of their own."""
        self.bulk = bulk or Bulk(lends_arrays=True)
        self.library_globals = LibraryGlobals()
        self.layout_of: Callable[[type], Layout] = functools.cache(Layout)
        self.copies_gradients = False
        self._convert = convert
        self._lazy_placement = lazy_placement
        self._twins: dict[int, Any] = {}
        self._originals: list[Any] = []  # kept, so that their ids stay theirs
        self._ways: dict[type, Callable[[Any], Any]] = {}
        self._layer_ids: dict[int, int] = {}
        self._put_off: list[Callable[[], object]] = []
        self._depth = 0
        self._copying_in: int | None = None  # the thread, as the model may start some
        self._lock = threading.Lock()
        self._is_closed = False

    def is_running(self) -> bool:
        return False

    def globals_for(self, function: types.FunctionType) -> dict[str, Any]:
        return function.__globals__

    def _class_or_module(self, code: type | types.ModuleType) -> Any:
        return code

    def model(self, model: nn.Module) -> nn.Module:
        def copy_layers() -> None:
            layers = [layer for layer in model.modules() if not isinstance(layer, torch.jit.ScriptModule)]
            for layer in layers:  # up front, as a dict may be keyed by their ids
                self._layer_ids[id(layer)] = id(self.pair(layer, self.layout_of(type(layer)).blank_like(layer)))
            for layer in layers:
                self._fill(self._twins[id(layer)], layer)

        self._unobserved(copy_layers)
        return self.value(model)

    def value(self, value: T) -> T:
        if type(value) in ATOMS or self._is_closed:
            return value
        if self._copying_in != threading.get_ident():
            if id(value) not in self._twins or self._copying_in is not None:
                self._unobserved(lambda: self.value(value))
        elif id(value) not in self._twins:
            self._copy(value)
        twin: T = self._twins[id(value)]
        return twin

    def pair(self, original: object, twin: T) -> T:
        """From now on, the twin stands for the original."""
        self._twins[id(original)] = twin
        self._originals.append(original)
        return twin

    def has_twin(self, original: object) -> bool:
        return id(original) in self._twins

    def close(self) -> None:
        """Lets go of the originals and their copies at once, and not at the next collection of garbage."""
        self._is_closed = True
        self._twins.clear()
        self._originals.clear()

    def soon(self, fill: Callable[[], object]) -> None:
        if self._depth >= _DEEPEST:
            self._put_off.append(fill)
            return
        self._depth += 1
        try:
            fill()
        finally:
            self._depth -= 1

    def copy_fields(self, twin: Any, original: Any) -> None:
        layout = self.layout_of(self.value(type(original)))
        if fields := layout.fields_of(original):
            layout.set_fields(twin, {place: self.value(item) for place, item in fields.items()})

    def _unobserved(self, copy: Callable[[], object]) -> None:
        """Copying also takes place in the middle of a run."""
        with self._lock, fakes_paused(), no_modes():
            self._copying_in = threading.get_ident()
            try:
                copy()
                while self._put_off:
                    self._put_off.pop()()
            except Exception as error:
                if not self.is_running():
                    raise
                raise Unsafe(f"a part of the model can't be copied ({type(error).__name__}: {error})") from error
            finally:
                self._copying_in = None

    def _copy(self, value: Any) -> None:
        kind = type(value)  # `isinstance` would believe a proxy, and run its code
        if kind in _OFTEN_EMPTY and not value and not getattr(value, "__dict__", None):  # a dozen in each layer
            self.pair(value, kind())
            return
        if kind not in self._ways:
            self._ways[kind] = self._way_for(kind)
        twin = self._ways[kind](value)
        if id(value) not in self._twins:  # else it has been reached again, from inside itself
            self.pair(value, twin)

    def _way_for(self, kind: type) -> Callable[[Any], Any]:
        numpy = sys.modules.get("numpy")
        if issubclass(kind, Tensor):
            return self._tensor
        if numpy and issubclass(kind, numpy.ndarray):
            return self._array
        if issubclass(kind, type | types.ModuleType):
            return self._class_or_module
        if reference := next((way for kinds, way in REFERENCES if issubclass(kind, kinds)), None):
            return functools.partial(reference, self)
        if is_unchanging(kind) or (numpy and issubclass(kind, numpy.dtype)):
            return lambda value: value
        if wrappers.is_scripted(kind):
            return self._scripted
        if stand_in := stand_in_for(kind):
            return lambda value: value if is_standard_stream(value) else stand_in(value, self)
        if self.layout_of(kind).base is None or has_librarys_recipe(kind):
            return self._by_recipe
        return self._plain

    def _all(self, values: Iterable[Any]) -> list[Any]:
        values = list(values)
        return values if ATOMS.issuperset(map(type, values)) else [self.value(value) for value in values]

    def _plain(self, value: Any) -> Any:
        """A container, or an object that is written in Python."""
        kind = type(value)
        layout = self.layout_of(kind)
        if layout.has_fields and (self.library_globals.hold(value, kind.__module__) or is_standard_stream(value)):
            return value
        if kind is list and len(value) > _LONGEST_COPIED:
            return DeferredList(value, self.value)
        if kind is dict and len(value) > _LONGEST_COPIED and self._has_plain_keys(value):
            return DeferredDict(value, self.value)
        items = self._all(layout.base.__iter__(value)) if layout.base in (tuple, frozenset) else ()
        if id(value) not in self._twins:
            twin = self.pair(value, layout.blank_like(value, items))
            self.soon(lambda: self._fill(twin, value))
        return self._twins[id(value)]

    def _has_plain_keys(self, entries: dict[Any, Any]) -> bool:
        keys = list(entries)
        return ATOMS.issuperset(map(type, keys)) and self._layer_ids.keys().isdisjoint(keys)

    def _fill(self, twin: Any, original: Any) -> None:
        layout = self.layout_of(type(original))
        base: Any = layout.base or object
        if layout.has_fields:
            self.copy_fields(twin, original)
        if base in (dict, collections.OrderedDict, collections.defaultdict):
            for key, item in list(base.items(original)):
                key = self._layer_ids.get(key, key) if type(key) is int else self.value(key)
                base.__setitem__(twin, key, self.value(item))
        elif base in (list, collections.deque):
            base.extend(twin, self._all(base.__iter__(original)))
        elif base is set:
            base.update(twin, self._all(base.__iter__(original)))
        elif issubclass(layout.kind, nn.Module):
            wrappers.unwrap(twin)
        elif has_librarys_state(layout.kind) and Untouchable in map(type, layout.fields_of(twin).values()):
            with contextlib.suppress(Exception):
                twin.__setstate__(self.value(original.__getstate__()))

    def _by_recipe(self, value: Any) -> Any:
        """An object that has to say itself how it is made, as some of its state is in C."""
        kind = type(value)
        if is_standard_stream(value):
            return value
        depth, self._depth = self._depth, 0  # its parts must be whole when it gets them
        try:
            return wrappers.native_twin(value) if wrappers.is_native(kind) else self._rebuilt(value)
        except Exception:
            self._twins.pop(id(value), None)  # half made
        finally:
            self._depth = depth
        if self.layout_of(kind).base is not None:
            return self._plain(value)
        is_function = hasattr(kind, "__get__") or (callable(value) and hasattr(value, "__name__"))
        return value if is_function else Untouchable(value, self.is_running)

    def _rebuilt(self, value: Any) -> Any:
        """By pickle's protocol."""
        reduce = copyreg.dispatch_table.get(type(value))
        recipe: Any = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(recipe, str):  # the name of a global
            return value
        state, items, pairs = (*recipe[2:], None, None, None)[:3]
        twin = recipe[0](*self._all(recipe[1]))
        if twin is value or id(value) in self._twins:
            return twin
        self.pair(value, twin)
        takes_state = state is not None and hasattr(twin, "__setstate__")
        if takes_state:
            twin.__setstate__(self.value(state))
        for item in items or ():
            twin.append(self.value(item))
        for key, item in pairs or ():
            twin[self.value(key)] = self.value(item)
        may_lack_fields = self.layout_of(type(value)).base is None or (state is not None and not takes_state)
        if may_lack_fields:
            self.copy_fields(twin, value)
        return twin

    def _tensor(self, tensor: Tensor) -> Tensor:
        if is_lazy(tensor):
            uninitialized: Callable[..., Tensor] = type(tensor)
            device, dtype = self._lazy_placement
            return uninitialized(tensor.requires_grad, device or tensor.device, dtype or tensor.dtype)
        twin = self._convert(tensor)
        kind = self.value(type(tensor))
        if type(twin) is Tensor and kind is not Tensor and not is_fake(tensor):
            twin = wrappers.as_kind(twin, kind, isinstance(tensor, nn.Parameter) and tensor.requires_grad)
        elif isinstance(tensor, nn.Parameter):
            twin = nn.Parameter(twin, tensor.requires_grad)
        self.pair(tensor, twin)
        if self.copies_gradients and tensor.is_leaf and tensor.requires_grad:
            twin.requires_grad_().grad = self.value(tensor.grad)
        for name, item in list(vars(tensor).items()):
            if name not in vars(twin):
                vars(twin)[name] = self.value(item)
        return twin

    def _array(self, array: Any) -> Any:
        twin = self.pair(array, self.bulk.array(array))
        if array.dtype == object and twin.flags.writeable:
            for index, item in enumerate(array.flat):
                twin.flat[index] = self.value(item)
        return twin

    def _scripted(self, module: nn.Module) -> nn.Module:
        for layer, twin in wrappers.scripted_twins(module):
            self.pair(layer, twin)
        return self.value(module)
