"""Starts the user's program in this process, as Python itself would."""

import argparse
import builtins
import os
import runpy
import sys
import threading
import traceback
import types
import zipfile
from collections.abc import Callable
from importlib.machinery import SourceFileLoader, SourcelessFileLoader

from ..findings.errors import ShapeError
from ..findings.frames import Owner, drop_our_frames, owner_of
from ..findings.source import remember
from . import UsageError
from .terminal import write

Compiler = Callable[[bytes, str], types.CodeType]  # from a script's content and path


def command_line(options: argparse.Namespace) -> list[str] | None:
    """The program and its arguments. None if there is no such script, which is then said in Python's words."""
    words: list[str] = options.program
    if words[:1] == ["--"]:
        words = words[1:]
    if not words:
        raise UsageError("name a script, or a module after -m")
    if not options.module and not os.path.exists(words[0]):
        print(
            f"{sys.executable}: can't open file {os.path.abspath(words[0])!r}: [Errno 2] No such file or directory",
            file=sys.stderr,
        )
        return None
    return words


def start(words: list[str], is_module: bool, compiled: Compiler) -> None:
    sys.argv = list(words)
    if is_module:
        _run_module(words[0])
    else:
        _run_script(words[0], compiled)


def _set_first_import_folder(folder: str) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = folder


def _run_module(name: str) -> None:
    _set_first_import_folder(os.getcwd())
    _new_main()
    runpy._run_module_as_main(name)  # type: ignore[attr-defined]  # what `python -m` itself calls


def _run_script(script: str, compiled: Compiler) -> None:
    path = os.path.abspath(script)
    if os.path.isdir(path) or zipfile.is_zipfile(path):
        if sys.flags.safe_path:
            sys.path.insert(0, path)
        else:
            sys.path[:1] = [path]
        _new_main()
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
        return
    _set_first_import_folder(os.path.dirname(os.path.realpath(path)))
    is_compiled = path.endswith(".pyc")
    loader = (SourcelessFileLoader if is_compiled else SourceFileLoader)("__main__", path)
    module = _new_main()
    vars(module).update(__file__=path, __cached__=None, __loader__=loader)
    if not is_compiled:
        remember(path)
    code = loader.get_code("__main__") if is_compiled else compiled(loader.get_data(path), path)
    assert code is not None
    exec(code, vars(module))


def _new_main() -> types.ModuleType:
    """As Python sets it up. multiprocessing has given ours a second name, by which a child's classes come back."""
    module = types.ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    if sys.modules.get("__mp_main__") is sys.modules["__main__"]:
        sys.modules["__mp_main__"] = module
    sys.modules["__main__"] = module
    return module


def join_users_threads() -> None:
    """As Python would. A library's own may only end as the interpreter does."""
    for thread in threading.enumerate():
        code = getattr(getattr(thread, "_target", None) or thread.run, "__code__", None)
        if code and owner_of(code.co_filename) is Owner.USER and not thread.daemon:
            thread.join()


def print_failure(error: Exception) -> None:
    """As Python would, without the frames that are ours."""
    drop_our_frames(error)
    if isinstance(error, ShapeError):
        error.args = (f"\n{error}",)  # editors link a location only at the start of a line
    if sys.excepthook is sys.__excepthook__:
        write("".join(traceback.format_exception(error)).rstrip("\n"), sys.stderr)
    else:
        sys.excepthook(type(error), error, error.__traceback__)
