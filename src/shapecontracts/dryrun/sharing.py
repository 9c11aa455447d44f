"""Says what a copy of a model may share with the original, and which code is the user's own."""

import contextvars
import enum
import logging
import numbers
import os
import re
import sys
import types
from typing import Any

import torch
from torch import nn

from ..findings.frames import GENERATED_PREFIX, Owner, owner_of
from ..findings.source import written_function

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device, torch.Size})
_UNCHANGING = (
    *ATOMS,
    enum.Enum,
    numbers.Number,
    range,
    re.Pattern,
    types.CodeType,
    types.EllipsisType,
    types.GenericAlias,
    types.NotImplementedType,
    types.UnionType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    types.FrameType,
    types.TracebackType,
    torch.fx.Graph,
    contextvars.ContextVar,  # its value is in the context, of which the run has a copy
    logging.Filterer,  # loggers and their handlers, which print
)
# Their objects describe types, operators or devices, and hold nothing of a model's.
_DESCRIPTIONS = tuple(
    f"{name}."
    for name in "shapecontracts beartype jaxtyping typing typing_extensions _abc torch._ops torch._dynamo "
    "torch.library torch._library torch.backends torch.cuda.streams".split()
)


def is_unchanging(kind: type) -> bool:
    """Whether no run can change an object of this class."""
    if issubclass(kind, nn.Module):
        return False
    return kind is object or issubclass(kind, _UNCHANGING) or f"{kind.__module__}.".startswith(_DESCRIPTIONS)


def has_librarys_recipe(kind: type) -> bool:
    """A library that says how to pickle a class, as pandas does, knows which of its fields are only caches."""
    return _is_librarys_method(kind, "__reduce__") and not hasattr(kind, "__del__") and not issubclass(kind, nn.Module)


def has_librarys_state(kind: type) -> bool:
    """It may know how to make again a field that can't be copied, as PIL does an image's pixels."""
    return _is_librarys_method(kind, "__setstate__")


def _is_librarys_method(kind: type, name: str) -> bool:
    """It knows nothing of the fields of a user's subclass."""
    code = getattr(getattr(kind, name, None), "__code__", None)
    is_subclassed = is_users_module(sys.modules.get(kind.__module__))
    return code is not None and owner_of(code.co_filename) is Owner.LIBRARY and not is_subclassed


def is_users_module(module: object) -> bool:
    names: dict[str, Any] = getattr(module, "__dict__", {})
    if path := names.get("__file__"):
        return owner_of(path) is Owner.USER
    if names.get("__name__") == "__main__":  # a notebook
        return True
    is_namespace_package = type(names.get("__path__")).__name__ == "_NamespacePath"
    return is_namespace_package and any(owner_of(folder + os.sep) is Owner.USER for folder in names["__path__"])


def is_users_function(function: types.FunctionType) -> bool:
    """By its globals where they tell, since a dataclass's methods have no file of their own."""
    path = function.__code__.co_filename
    if path == "<string>":
        path = function.__globals__.get("__file__") or path
    return owner_of(path) is Owner.USER


def leads_to_users_code(member: object) -> bool:
    """Whether it is a function of the user's, perhaps under a library's decorators."""
    if type(member) is not types.FunctionType:
        return False
    return is_users_function(member) or is_users_function(written_function(member))


def is_contract_wrapper(function: types.FunctionType) -> bool:
    """It finds the decorated function among its globals."""
    return function.__code__.co_filename.startswith(GENERATED_PREFIX)


class LibraryGlobals:
    """A library's code is not copied, and may compare what it is given with its own globals, such as a sentinel."""

    def __init__(self) -> None:
        self._ids: dict[str, frozenset[int]] = {}

    def hold(self, value: object, module_name: str) -> bool:
        if module_name not in self._ids:
            module = sys.modules.get(module_name)
            is_library = module is not None and module_name != "builtins" and not is_users_module(module)
            self._ids[module_name] = frozenset(map(id, list(vars(module).values())) if is_library else ())
        return id(value) in self._ids[module_name]

    def hold_function(self, function: types.FunctionType) -> bool:
        return self.hold(function, function.__module__) and not leads_to_users_code(function)
