"""`shapecontracts run`"""

import argparse
import builtins
import contextlib
import os
import runpy
import sys
import traceback
import types
import warnings
import zipfile
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from typing import Any, BinaryIO

from ..contracts.importing import ImportHook, instrumented
from ..diagnose.explaining import Explaining
from ..diagnose.refusals import attached_finding
from ..findings.drafts import Draft, tried
from ..findings.errors import ShapeError, ShapeWarning
from ..findings.finding import Finding
from ..findings.frames import Owner, drop_our_frames, owner_of, running_stack
from ..findings.source import as_started, remember
from ..mending.applying import compatible, with_edits
from . import UsageError
from .fixing import print_patch, saved, say_what_changed
from .terminal import write

_PATIENCE_FOR_EDITS = 10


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
    if options.fix or options.diff:
        Draft.patience = _PATIENCE_FOR_EDITS
    patch_goes_to = _own_stdout() if options.diff else None

    def show(finding: Finding) -> None:
        found.append(tried(finding, running_stack()))
        write(found[-1], sys.stderr)

    show_other = warnings.showwarning

    def show_warning(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        if isinstance(message, ShapeWarning) and message.findings:
            show(message.findings[0])
        else:
            show_other(message, *args, **kwargs)

    warnings.showwarning = show_warning
    sys.argv, started_in = words, os.getcwd()
    try:
        with ImportHook(_is_users, shapes_only=True), Explaining(show, options.full):
            (_run_module if options.module else _run_script)(words[0])
    except SystemExit as stop:
        if stop.code not in (None, 0):
            raise
    except Exception as error:
        found += error.findings if isinstance(error, ShapeError) else filter(None, [attached_finding(error)])
        _print_failure(error)
        return 1
    finally:
        if options.fix or options.diff:
            with contextlib.chdir(started_in):  # the paths in a patch are relative to it
                _mend(found, patch_goes_to)
    return int(bool(found))


def _own_stdout() -> BinaryIO:
    """From now on the program prints to standard error, so that standard output is a patch and nothing else."""
    sys.stdout.flush()
    stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    return stream


def _mend(findings: list[Finding], patch_goes_to: BinaryIO | None) -> None:
    mended = compatible(findings)
    edits = [edit for _, fix in mended for edit in fix.edits]
    as_read = {edit.path: as_started.get(edit.path) for edit in edits}
    contents = with_edits(edits, as_read.get)
    if patch_goes_to is not None:
        with patch_goes_to:
            print_patch(contents, as_read, patch_goes_to)
    elif mended and saved(contents, as_read):
        say_what_changed(mended, sys.stderr)
        write("Run the program again to go on.", sys.stderr)
    elif findings and not mended:
        write("No fix is sure, so nothing was edited.", sys.stderr)


def _is_users(name: str, path: str | None) -> bool:
    if path is None:
        return not name.startswith(("torch.", "shapecontracts."))
    if owner_of(path) is Owner.USER:
        remember(path)
    return owner_of(path) is Owner.USER


def _set_first_import_folder(folder: str) -> None:
    if not sys.flags.safe_path:
        sys.path[0] = folder


def _run_module(name: str) -> None:
    _set_first_import_folder(os.getcwd())
    _new_main()
    runpy._run_module_as_main(name)  # type: ignore[attr-defined]  # what `python -m` itself calls


def _run_script(script: str) -> None:
    path = os.path.abspath(script)
    if os.path.isdir(path) or zipfile.is_zipfile(path):
        sys.path[: 0 if sys.flags.safe_path else 1] = [path]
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
    code = loader.get_code("__main__") if is_compiled else instrumented(loader.get_data(path), path, shapes_only=True)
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


def _print_failure(error: Exception) -> None:
    """As Python would, without the frames that are ours."""
    drop_our_frames(error)
    if isinstance(error, ShapeError):
        error.args = (f"\n{error}",)  # editors link a location only at the start of a line
    if sys.excepthook is sys.__excepthook__:
        write("".join(traceback.format_exception(error)).rstrip("\n"), sys.stderr)
    else:
        sys.excepthook(type(error), error, error.__traceback__)
