"""Finds the values that a function's sizes may come from, and changes them: arguments, config fields, globals."""

import argparse
import dataclasses
import enum
import inspect
import operator
import os
import re
import sys
import types
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...dryrun.sharing import is_users_module
from ..rows import entries_of

_DEEPEST = 4
_MOST_ITEMS = 8
_SCALARS = (int, bool, float, str, type(None))
_NO_SIZES = re.compile(
    r"^eps|_eps|^lr|_lr$|learning_rate|momentum|decay|seed|epoch|interval|workers|temperature|^__|^training$"
    r"|device|dtype|^bias$|inplace|verbose",
    re.IGNORECASE,
)


class Setting(NamedTuple):
    """Whatever has this name and this value changes as one, like a config's field and the argument that it fills."""

    name: str
    value: Any


class Walker:
    """Hands each setting to `visit`, and puts what that gives in its place."""

    def __init__(self, visit: Callable[[Setting], Any], words: Collection[str], sizes: Collection[int]) -> None:
        """A field counts if the code spells its name, or if it has one of the call's sizes."""
        self.opaque_sizes: set[int] = set()  # of data, which can't be changed
        self.has_met_data = False  # or an object of a library's, whose sizes we can't list
        self.has_met_code = False  # a layer or a function that was handed in
        self._visit, self._words, self._sizes = visit, words, sizes

    def value(self, name: str, value: Any, depth: int = 0) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return value if _NO_SIZES.search(name) else self._visit(Setting(name, value))
        self._note_opaque(value)
        if depth >= _DEEPEST or issubclass(kind, Tensor | nn.Module | enum.Enum):
            return value
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            changed = self._changed(value._asdict(), depth)
            return value._replace(**changed) if changed else value
        if kind in (tuple, list) and len(value) <= _MOST_ITEMS:
            items = [self.value(f"{name}[{index}]", item, depth + 1) for index, item in enumerate(value)]
            if items and all(type(item) is int for item in items):  # one more stage
                length = self._visit(Setting(f"len({name})", len(items)))
                items += [items[-1]] * (length - len(items))
            is_same = len(items) == len(value) and all(map(operator.is_, items, value))
            return value if is_same else kind(items)
        self.fields(value, depth)
        return value

    def argument(self, value: Any, is_handed_in: bool) -> None:
        """One of the call's own, of which only the fields are settings."""
        self.has_met_code |= is_handed_in and _is_code(value)
        self._note_opaque(value)
        if not isinstance(value, Tensor):
            self.fields(value)

    def constructor_argument(self, name: str, value: Any) -> Any:
        self.has_met_code |= isinstance(value, nn.Module)
        return self.value(name, value)

    def variables(self, namespace: dict[str, Any], names: list[str]) -> None:
        for name in filter(namespace.__contains__, names):
            if not issubclass(type(dict.get(namespace, name)), nn.Module):  # reading a copy's globals copies them
                namespace.update(self._differences({name: namespace[name]}, depth=0))

    def fields(self, owner: Any, depth: int = 0) -> None:
        if isinstance(owner, dict):
            for name, value in self._changed(owner, depth).items():
                owner[name] = value
            return
        put: Any = setattr if isinstance(owner, type | types.ModuleType) else object.__setattr__
        for name, value in self._changed(self._fields_of(owner), depth).items():
            put(owner, name, value)

    def _changed(self, fields: Mapping[Any, Any], depth: int) -> dict[str, Any]:
        return self._differences({name: fields[name] for name in list(fields) if self._is_wanted(name, fields)}, depth)

    def _differences(self, wanted: Mapping[str, Any], depth: int) -> dict[str, Any]:
        visited = {name: self.value(name, value, depth + 1) for name, value in wanted.items()}
        return {name: value for name, value in visited.items() if value is not wanted[name]}

    def _is_wanted(self, name: object, fields: Mapping[Any, Any]) -> bool:
        if type(name) is not str or not name.isidentifier():
            return False
        value = dict.get(fields, name) if isinstance(fields, dict) else fields[name]
        return name in self._words or (type(value) is int and value > 1 and value in self._sizes)

    def _fields_of(self, owner: Any) -> Mapping[str, Any]:
        if isinstance(owner, types.ModuleType):
            return vars(owner) if is_users_module(owner) else {}
        if isinstance(owner, type):
            return _class_fields(owner)
        if isinstance(owner, types.FunctionType | types.MethodType):
            return {}
        fields = dataclasses.fields(owner) if dataclasses.is_dataclass(owner) else ()
        slots = {field.name: getattr(owner, field.name, None) for field in fields}
        return {**_class_fields(type(owner)), **slots, **getattr(owner, "__dict__", {})}

    def _note_opaque(self, value: Any) -> None:
        self.has_met_data |= not _is_transparent(value)
        if isinstance(value, Tensor) or type(value).__module__.partition(".")[0] in ("numpy", "pandas"):
            self.opaque_sizes.update(size for size in getattr(value, "shape", ()) if type(size) is int)
        elif isinstance(value, tuple | list | dict | set | frozenset | range):
            self.opaque_sizes.add(len(value))
            for _, item in (entries_of(value, 0) or [])[:1]:
                if type(item) in (tuple, list):
                    self.opaque_sizes.add(len(item))


def _is_code(value: Any) -> bool:
    """A class such as `nn.ReLU` or `BasicBlock` is a setting like a flag."""
    return callable(value) and not isinstance(value, type)


def _is_transparent(value: Any) -> bool:
    if type(value) in (tuple, list, dict):
        return len(value) <= _MOST_ITEMS or type(value) is dict
    is_code = isinstance(value, type | types.ModuleType | types.FunctionType | types.BuiltinFunctionType)
    if isinstance(value, enum.Enum) or value is os:  # its environment may hold sizes
        return False
    is_plain = isinstance(value, (*_SCALARS, argparse.Namespace, types.SimpleNamespace, torch.device, torch.dtype))
    return is_code or is_plain or is_users_module(sys.modules.get(type(value).__module__))


def _class_fields(cls: type) -> dict[str, Any]:
    """As in `class Config: width = 64`."""
    if not is_users_module(sys.modules.get(cls.__module__)) or issubclass(cls, enum.Enum):
        return {}
    names = [name for name in dir(cls) if not name.startswith("_")]
    members = {name: inspect.getattr_static(cls, name, None) for name in names}
    return {name: member for name, member in members.items() if type(member) in (int, bool, float, tuple, list)}
