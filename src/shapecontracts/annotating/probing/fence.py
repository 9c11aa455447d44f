"""Keeps a replay from reaching beyond the process. The user's function may save, log or upload."""

import contextlib
import functools
import gc
import io
import logging
import os
import re
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch import nn

from ...findings.frames import Owner, owner_of

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
_READS = frozenset({"open", "os.listdir", "os.scandir", "os.walk", "os.fwalk", "os.getxattr", "os.listxattr"})
_OUTSIDE = ("os.", "shutil.", "subprocess.", "socket.", "sqlite3.", "syslog.", "webbrowser.", "builtins.input")
_AUDITED = ("open", "_thread.start_", *_OUTSIDE)
# Beside those that define layers, these libraries only compute.
_COMPUTING = frozenset(
    "PIL attr attrs easydict ml_collections numpy omegaconf opt_einsum packaging pandas pydantic scipy sklearn "
    "tqdm typeguard typing_extensions yacs yaml _pytest pytest".split()
)
# C code makes no audit event, so these are known by their names.
_ACTING_MODULES = tuple(
    f"{name}."
    for name in "safetensors torch.autograd.profiler torch.distributed torch.export torch.hub torch.jit._script "
    "torch.jit._serialization torch.jit._trace torch.onnx torch.package torch.profiler torch.utils.cpp_extension "
    "torch.utils.tensorboard torchaudio torchvision.io".split()
)
_ACTING_FUNCTIONS = re.compile(r"_?(save|write|export|upload|push_to)(?!_for_|_hyperparameters)($|_)")
_ACTING_BUILTINS = re.compile(
    r"(posix|nt)\.(p?writev?|sendfile|f?truncate|dup2|close|_exit|abort)$|time\.sleep|atexit\.|_signal\.signal"
    r"|\.ndarray\.(tofile|dump)|\.(TextIOWrapper|Buffered(Writer|Random)|FileIO)\.(write|truncate)|\.socket\.send"
    r"|from_file"
)
_HARMLESS = ("shapecontracts", "tqdm")  # whatever their functions are called
_QUESTIONS = ("is_", "get_", "__get")


class _Inside(threading.local):
    is_fenced = False
    has_read = False


_inside = _Inside()


class Stopped(BaseException):
    """Ends a replay, and says why. Not an Exception, which the function's own handlers could swallow."""


@contextlib.contextmanager
def fenced() -> Iterator[None]:
    """Around all of the replays, and the end of their copies, which may have a `__del__`."""
    _install_audit_hook()
    gc.collect()  # the program's own garbage may clean up as it likes
    with contextlib.ExitStack() as undo:
        undo.callback(setattr, sys, "dont_write_bytecode", sys.dont_write_bytecode)
        undo.callback(logging.disable, logging.root.manager.disable)
        undo.callback(setattr, _inside, "is_fenced", False)
        sys.dont_write_bytecode = _inside.is_fenced = True
        logging.disable()
        for stream in ("stdout", "stderr", "__stdout__", "__stderr__"):
            undo.callback(setattr, sys, stream, getattr(sys, stream))
            setattr(sys, stream, _Nowhere())
        undo.callback(gc.collect)
        yield


class _Nowhere(io.StringIO):
    def write(self, text: str) -> int:
        return len(text)


def has_read_files() -> bool:
    """Since this was last asked."""
    has_read, _inside.has_read = _inside.has_read, False
    return has_read


@functools.cache
def _install_audit_hook() -> None:
    """It can't be removed again."""
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not event.startswith(_AUDITED) or not _inside.is_fenced:
        return
    if event == "open" and arguments[2] & _WRITES:
        raise Stopped("it writes a file")
    if event not in _READS:
        raise Stopped(f"it calls {event}")
    _inside.has_read |= not str(arguments[0]).endswith((".py", ".pyc"))


def check_call(frame: FrameType, is_from_user: bool) -> None:
    """Of a function that is not the user's."""
    module, function = frame.f_globals.get("__name__") or "", frame.f_code.co_name
    package = module.partition(".")[0]
    if package not in sys.stdlib_module_names and _ACTING_FUNCTIONS.match(function) and package not in _HARMLESS:
        raise Stopped(f"it calls {package}'s {function}")
    if not is_from_user or function.startswith(_QUESTIONS) or function == "__del__":
        return
    if owner_of(frame.f_code.co_filename) is Owner.LIBRARY and not _only_computes(package):
        raise Stopped(f"it calls {package}")
    if f"{module}.".startswith(_ACTING_MODULES) and not _is_part_of_a_layer(frame):
        raise Stopped(f"it calls {module}")


def check_builtin(function: Any) -> None:
    if _is_acting(getattr(function, "__module__", None), getattr(function, "__qualname__", "")):
        raise Stopped(f"it calls {function.__qualname__}")


@functools.lru_cache(maxsize=4096)
def _is_acting(module: str | None, name: str) -> bool:
    return _ACTING_BUILTINS.search(f"{module or ''}.{name}") is not None


def _is_part_of_a_layer(frame: FrameType) -> bool:
    is_method = isinstance(frame.f_locals.get("self"), nn.Module)
    is_functional = "functional" in frame.f_globals["__name__"]
    return is_functional or (is_method and frame.f_code.co_name in ("__init__", "forward"))


@functools.cache
def _only_computes(package: str) -> bool:
    return package in _COMPUTING or package in _packages_with_layers(nn.Module)


def _packages_with_layers(base: type) -> set[str]:
    packages = {base.__module__.partition(".")[0]}
    return packages.union(*map(_packages_with_layers, type.__subclasses__(base)))
