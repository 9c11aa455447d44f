"""Copies the objects that only lead to others, and that `deepcopy` shares or refuses: one function for each kind."""

import functools
import gc
import types
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import wrappers

if TYPE_CHECKING:
    from .copies import Copier

CACHED_FUNCTION = type(functools.cache(len))
_DICT_VIEWS: dict[type, str] = {type(getattr({}, name)()): name for name in ("keys", "values", "items")}


def _function(copier: "Copier", function: types.FunctionType) -> Any:
    if (inner := wrappers.uncompiled(function)) is not None:
        return copier.value(inner)
    if copier.library_globals.hold_function(function):
        return function
    cells = function.__closure__ and tuple(map(copier.value, function.__closure__))
    twin = types.FunctionType(function.__code__, copier.globals_for(function), closure=cells)
    if copier.has_twin(function):  # its closure leads back to it
        return copier.value(function)
    copier.pair(function, twin)
    for label in functools.WRAPPER_ASSIGNMENTS:
        setattr(twin, label, getattr(function, label))
    for name in ("__defaults__", "__kwdefaults__", "__dict__"):
        setattr(twin, name, copier.value(getattr(function, name)))
    return twin


def _cell(copier: "Copier", cell: types.CellType) -> types.CellType:
    twin = copier.pair(cell, types.CellType())
    if contents := gc.get_referents(cell):  # none if its variable has no value yet
        copier.soon(lambda: setattr(twin, "cell_contents", copier.value(contents[0])))
    return twin


def _cached_function(copier: "Copier", function: Any) -> Any:
    """With an empty cache of its own."""
    if copier.library_globals.hold(function, function.__module__):
        return function
    return functools.lru_cache(**function.cache_parameters())(copier.value(function.__wrapped__))


def _method(copier: "Copier", method: types.MethodType) -> types.MethodType:
    return types.MethodType(copier.value(method.__func__), copier.value(method.__self__))


def _builtin_method(copier: "Copier", method: Any) -> Any:
    owner = method.__self__
    if isinstance(owner, type | types.ModuleType | None) or not hasattr(type(owner), method.__name__):
        return method  # a function
    return getattr(copier.value(owner), method.__name__)


def _class_member(copier: "Copier", member: Any) -> Any:
    is_property = isinstance(member, property)
    functions = [member.fget, member.fset, member.fdel] if is_property else [member.__func__]
    base: Any = next(base for base in (property, staticmethod, classmethod) if isinstance(member, base))
    twin = base.__new__(type(member))
    base.__init__(twin, *map(copier.value, functions))
    copier.copy_fields(copier.pair(member, twin), member)
    return twin


def _view(copier: "Copier", view: Any) -> Any:
    mapping = copier.value(gc.get_referents(view)[0])
    name = next((name for kind, name in _DICT_VIEWS.items() if isinstance(view, kind)), None)
    return getattr(mapping, name)() if name else types.MappingProxyType(mapping)


def _weak_reference(copier: "Copier", reference: Any) -> Any:
    """It gets no callback, which would be called for the copy's death."""
    target = weakref.ref.__call__(reference)
    if target is None:
        return reference
    twin = copier.pair(reference, weakref.ref.__new__(type(reference), copier.value(target)))
    copier.copy_fields(twin, reference)
    layout = copier.layout_of(type(reference))
    ids = [place for place, item in layout.fields_of(reference).items() if type(item) is int and item == id(target)]
    layout.set_fields(twin, dict.fromkeys(ids, id(copier.value(target))))  # as in torch's WeakIdKeyDictionary
    return twin


def _weak_proxy(copier: "Copier", proxy: Any) -> Any:
    try:
        target = getattr(proxy.__getattribute__, "__self__", None)
    except ReferenceError:
        return proxy
    return proxy if target is None else copier.value(target)


REFERENCES: list[tuple[Any, Callable[["Copier", Any], Any]]] = [
    (types.FunctionType, _function),
    (types.CellType, _cell),
    (CACHED_FUNCTION, _cached_function),
    (types.MethodType, _method),
    ((types.BuiltinMethodType, types.MethodWrapperType), _builtin_method),
    ((property, staticmethod, classmethod), _class_member),
    ((types.MappingProxyType, *_DICT_VIEWS), _view),
    (weakref.ref, _weak_reference),
    (weakref.ProxyTypes, _weak_proxy),
]
