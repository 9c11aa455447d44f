"""`shapecontracts trace`"""

import argparse
import ast
import functools
import importlib
import importlib.util
import inspect
import os
import re
import sys
import traceback
from types import ModuleType
from typing import Any

import torch

from ..dims.signature import parse_signature
from ..dryrun.samples import DimString
from ..dryrun.tracing import trace
from ..findings.errors import ContractError
from ..findings.parsing import expression_in
from . import UsageError
from .terminal import write

# A path may hold colons and brackets, and so may the arguments.
_TARGET = re.compile(r"(.+?):([\w.]+)\s*(\(.*)?", re.DOTALL)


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
        table = trace(model, sample, dtype=dtype, training=options.training, depth=options.depth)
    except ContractError as error:
        raise UsageError(error) from None
    write(table, sys.stdout)
    if options.valid_sizes:
        sys.stdout.flush()  # the search takes a while
        write(f"\n{table.valid_sizes}", sys.stdout)
    return 1 if table.findings else 0


def _load_model(target: str) -> torch.nn.Module:
    parts = _TARGET.fullmatch(target.strip())
    if parts is None:
        raise UsageError(f"name the model as model.py:Net, package.module:factory or model.py:Net(3), not {target!r}")
    source, name, call = parts.groups()
    args, kwargs = _literal_arguments(name, call or "()")
    try:
        found: Any = functools.reduce(_member, name.split("."), _load_module(source))
        if callable(found) and not isinstance(found, torch.nn.Module):
            _check_arguments(found, name, args, kwargs)
            found = found(*args, **kwargs)
        elif call:
            raise UsageError(f"{name} is a {type(found).__name__} and takes no arguments; name a class or a function")
    except UsageError:
        raise
    except Exception as error:
        traceback.print_exception(error)
        raise UsageError(f"{target} could not be loaded") from None
    if not isinstance(found, torch.nn.Module):
        raise UsageError(f"{name} gives a {type(found).__name__}, not a torch.nn.Module")
    return found


def _literal_arguments(name: str, text: str) -> tuple[list[Any], dict[str, Any]]:
    """`text` is the brackets of a call. Nothing in it is run."""
    try:
        call = expression_in(f"f{text}")
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{name}{text} is not a call in Python's syntax: {error.args[0]}") from None
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
        raise UsageError(f"{name}{text} is more than one call; name a function that makes the model")
    kwargs: dict[str, Any] = {}
    for keyword in call.keywords:
        if keyword.arg is None:
            raise UsageError(f"write out {ast.unparse(keyword)} as name=value")
        if keyword.arg in kwargs:
            raise UsageError(f"{keyword.arg} is given twice")
        kwargs[keyword.arg] = _literal(keyword.value)
    return list(map(_literal, call.args)), kwargs


def _literal(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        text = ast.unparse(node)
        advice = "for other values, name a function that makes the model"
        quotes = f"if it is text, write {text!r}; " if isinstance(node, ast.Name) else ""
        raise UsageError(f"{text} is not a literal such as 3, 'relu', None or [64, 128]; {quotes}{advice}") from None


def _member(owner: object, name: str) -> Any:
    if not hasattr(owner, name):
        raise UsageError(f"{getattr(owner, '__name__', owner)} has no {name}")
    return getattr(owner, name)


def _check_arguments(factory: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> None:
    signature = inspect.signature(factory)
    try:
        signature.bind_partial(*args, **kwargs)  # a misspelt name says more than the one that it leaves missing
        signature.bind(*args, **kwargs)
    except TypeError as error:
        takes = ", ".join(signature.parameters)
        raise UsageError(f"{name}({takes}): {error}; give its arguments as literals, in brackets") from None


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
    stem = file.removesuffix(".py")
    name = f"_traced_{stem}" if stem in sys.modules else stem
    spec = importlib.util.spec_from_file_location(name, os.path.join(folder, file))
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
