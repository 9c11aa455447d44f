"""`shapecontracts trace`"""

import argparse
import functools
import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from types import ModuleType
from typing import Any

import torch

from ..dims.signature import parse_signature
from ..dryrun.samples import DimString
from ..dryrun.tracing import trace
from ..findings.errors import ContractError
from . import UsageError
from .terminal import write


def main(options: argparse.Namespace) -> int:
    dtype = getattr(torch, options.dtype.removeprefix("torch."), None) if options.dtype else None
    if options.dtype and not isinstance(dtype, torch.dtype):
        raise UsageError(f"{options.dtype!r} is not a torch dtype")
    try:
        parts = parse_signature(", ".join(options.samples)).inputs
        model = _load_model(options.model)
        names = iter(inspect.signature(model.forward).parameters)
        values = [DimString(part.dims.text) for part in parts]
        by_name = {part.label or next(names, ""): value for part, value in zip(parts, values, strict=True)}
        sample = by_name if any(part.label for part in parts) else tuple(values)
        table = trace(model, sample, dtype=dtype, training=options.training)
    except ContractError as error:
        raise UsageError(error) from None
    write(table, sys.stdout)
    return int(bool(table.findings))


def _load_model(target: str) -> torch.nn.Module:
    source, _, name = target.rpartition(":")
    if not source or not name:
        raise UsageError(f"name the model as model.py:Net or package.module:factory, not {target!r}")
    try:
        found: Any = functools.reduce(_member, name.split("."), _load_module(source))
        if callable(found) and not isinstance(found, torch.nn.Module):
            _check_takes_nothing(found, name)
            found = found()
    except UsageError:
        raise
    except Exception as error:
        traceback.print_exception(error)
        raise UsageError(f"{target} could not be loaded") from None
    if not isinstance(found, torch.nn.Module):
        raise UsageError(f"{name} gives a {type(found).__name__}, not a torch.nn.Module")
    return found


def _member(owner: object, name: str) -> Any:
    if not hasattr(owner, name):
        raise UsageError(f"{getattr(owner, '__name__', owner)} has no {name}")
    return getattr(owner, name)


def _check_takes_nothing(factory: Any, name: str) -> None:
    try:
        inspect.signature(factory).bind()
    except TypeError as error:
        raise UsageError(f"{name}() is {error}; name a function without arguments that makes the model") from None


def _load_module(source: str) -> ModuleType:
    if not source.endswith(".py"):
        sys.path.insert(0, os.getcwd())
        try:
            return importlib.import_module(source)
        except ModuleNotFoundError as error:
            if f"{source}.".startswith(f"{error.name}."):
                raise UsageError(f"there is no module {source}") from None
            raise
    if not os.path.isfile(source):
        raise UsageError(f"there is no file {source}")
    folder, file = os.path.split(os.path.abspath(source))
    sys.path.insert(0, folder)
    name = file[:-3] if file[:-3] not in sys.modules else f"_traced_{file[:-3]}"
    spec = importlib.util.spec_from_file_location(name, os.path.join(folder, file))
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
