"""Keeps a replay from reaching beyond the process. The user's function may save, log or upload."""

import contextlib
import functools
import io
import logging
import os
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch import nn

from ...findings.frames import Owner, owner_of

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
_READS = frozenset({"open", "os.listdir", "os.scandir", "os.walk", "os.fwalk", "os.getxattr", "os.listxattr"})
_OUTSIDE = ("os.", "shutil.", "subprocess.", "socket.", "sqlite3.", "syslog.", "webbrowser.", "builtins.input")
# Beside those that define layers, these libraries only compute. What they write, Python's audit events report.
_COMPUTING = frozenset(
    "PIL attr attrs easydict ml_collections numpy omegaconf opt_einsum packaging pandas pydantic scipy sklearn "
    "tqdm typeguard typing_extensions yacs yaml _pytest pytest".split()
)
_ACTING = ("torch.distributed.", "torch.utils.tensorboard.", "torchvision.io.", "torchaudio.", "safetensors.")
_QUESTIONS = ("is_", "get_")

_inside = threading.local()


class Stopped(BaseException):
    """Ends a replay, and says why. Not an Exception, which the function's own handlers could swallow."""


@contextlib.contextmanager
def fenced() -> Iterator[None]:
    _install_audit_hook()
    with contextlib.ExitStack() as undo:
        undo.callback(setattr, sys, "dont_write_bytecode", sys.dont_write_bytecode)
        undo.callback(logging.disable, logging.root.manager.disable)
        undo.callback(setattr, _inside, "is_fenced", False)
        sys.dont_write_bytecode = _inside.is_fenced = True
        _inside.has_read = False
        logging.disable()
        undo.enter_context(contextlib.redirect_stdout(io.StringIO()))
        undo.enter_context(contextlib.redirect_stderr(io.StringIO()))
        yield


def has_read_files() -> bool:
    """Since the fence went up."""
    return bool(_inside.has_read)


@functools.cache
def _install_audit_hook() -> None:
    """It can't be removed again."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not getattr(_inside, "is_fenced", False):
        return
    if event == "open" and arguments[2] & _WRITES:
        raise Stopped("it writes a file")
    if event in _READS and not str(arguments[0]).endswith((".py", ".pyc")):
        _inside.has_read = True
    if event.startswith("_thread.start_"):
        raise Stopped("it starts a thread")
    if event.startswith(_OUTSIDE) and event not in _READS:
        raise Stopped(f"it calls {event}")


def check_call(frame: FrameType, is_from_user: bool) -> None:
    """Stops at the library calls that may act with no audit event: in C, or over a connection that is open."""
    module, function = frame.f_globals.get("__name__") or "", frame.f_code.co_name
    if module == torch.serialization.__name__ and function == "save":
        raise Stopped("it writes a file")
    if not is_from_user or function.startswith(_QUESTIONS) or function == "__del__":
        return
    package = module.partition(".")[0]
    is_unknown = owner_of(frame.f_code.co_filename) is Owner.LIBRARY and not _only_computes(package)
    if is_unknown or (f"{module}.".startswith(_ACTING) and not _is_layers(frame)):
        raise Stopped(f"it calls {package if is_unknown else module}")


def _is_layers(frame: FrameType) -> bool:
    return isinstance(frame.f_locals.get("self"), nn.Module) or ".functional" in frame.f_globals["__name__"]


@functools.cache
def _only_computes(package: str) -> bool:
    return package in _COMPUTING or package in _packages_with_layers(nn.Module)


def _packages_with_layers(base: type) -> set[str]:
    packages = {base.__module__.partition(".")[0]}
    return packages.union(*map(_packages_with_layers, type.__subclasses__(base)))
