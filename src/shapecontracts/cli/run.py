"""`shapecontracts run`"""

import argparse
import os
import runpy
import sys
import traceback
import types
import warnings
from importlib.machinery import SourceFileLoader
from typing import Any

from ..contracts.importing import ImportHook, instrumented
from ..diagnose.explaining import Explaining
from ..findings.errors import ShapeError, ShapeWarning
from ..findings.finding import Finding
from ..findings.frames import Owner, owner_of
from . import UsageError
from .terminal import write

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


def main(options: argparse.Namespace) -> int:
    words = options.program[options.program[:1] == ["--"] :]
    if not words:
        raise UsageError("name a script, or a module after -m")
    if not options.module and not os.path.exists(words[0]):
        print(
            f"{sys.executable}: can't open file {os.path.abspath(words[0])!r}: [Errno 2] No such file or directory",
            file=sys.stderr,
        )
        return 2

    found: list[Finding] = []

    def show(finding: Finding) -> None:
        found.append(finding)
        write(finding, sys.stderr)

    show_other = warnings.showwarning

    def show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        if isinstance(message, ShapeWarning) and message.findings:
            show(message.findings[0])
        else:
            show_other(message, *args, **kwargs)

    warnings.showwarning = show_warning
    sys.argv = words
    try:
        with ImportHook(_is_users, shapes_only=True), Explaining(show):
            (_run_module if options.module else _run_script)(words[0])
    except SystemExit as stop:
        if stop.code:
            raise
    except Exception as error:
        _print_failure(error)
        return 1
    return int(bool(found))


def _is_users(name: str, path: str | None) -> bool:
    return not name.startswith(("torch.", "shapecontracts.")) if path is None else owner_of(path) is Owner.USER


def _set_first_import_folder(folder: str) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = folder


def _run_module(name: str) -> None:
    _set_first_import_folder(os.getcwd())
    _new_main()
    runpy._run_module_as_main(name)  # type: ignore[attr-defined]  # what `python -m` itself calls


def _run_script(script: str) -> None:
    path = os.path.abspath(script)
    if os.path.isdir(path) or not _is_source(path):
        runpy.run_path(script, run_name="__main__")
        return
    _set_first_import_folder(os.path.dirname(os.path.realpath(path)))
    loader = SourceFileLoader("__main__", path)
    module = _new_main()
    vars(module).update(__file__=path, __cached__=None, __loader__=loader)
    exec(instrumented(loader.get_data(path), path, shapes_only=True), vars(module))


def _is_source(path: str) -> bool:
    return not path.endswith((".zip", ".pyz", ".pyc"))


def _new_main() -> types.ModuleType:
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    return module


def _print_failure(error: Exception) -> None:
    """As Python would, without the frames that started the program."""
    entry = error.__traceback__
    while entry and entry.tb_frame.f_code.co_filename.startswith(_PACKAGE):
        entry = entry.tb_next
    error.__traceback__ = entry
    if isinstance(error, ShapeError):
        error.args = (f"\n{error}",)  # editors link a location only at the start of a line
    if sys.excepthook is sys.__excepthook__:
        write("".join(traceback.format_exception(error)).rstrip("\n"), sys.stderr)
    else:
        sys.excepthook(type(error), error, entry)
