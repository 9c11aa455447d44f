"""`shapecontracts run`"""

import argparse
import contextlib
import functools
import os
import sys
import warnings
from typing import Any, BinaryIO

from ..contracts.importing import ImportHook, instrumented
from ..diagnose.explaining import Explaining
from ..diagnose.refusals import attached_finding
from ..findings.drafts import Draft, tried
from ..findings.errors import ShapeError, ShapeWarning
from ..findings.finding import Finding
from ..findings.frames import Owner, owner_of, running_stack
from ..findings.source import as_started, remember
from ..mending.applying import compatible, with_edits
from .fixing import print_patch, saved, say_what_changed
from .programs import command_line, print_failure, start
from .terminal import own_stdout, write

_PATIENCE_FOR_EDITS = 10


def main(options: argparse.Namespace) -> int:
    words = command_line(options)
    if words is None:
        return 2

    found: list[Finding] = []
    if options.fix or options.diff:
        Draft.patience = _PATIENCE_FOR_EDITS
    patch_goes_to = own_stdout() if options.diff else None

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
    started_in = os.getcwd()
    try:
        with ImportHook(_is_users, shapes_only=True), Explaining(show, options.full):
            start(words, options.module, functools.partial(instrumented, shapes_only=True))
    except SystemExit as stop:
        if stop.code not in (None, 0):
            raise
    except Exception as error:
        if isinstance(error, ShapeError):
            found += error.findings
        elif finding := attached_finding(error):
            found.append(finding)
        print_failure(error)
        return 1
    finally:
        if options.fix or options.diff:
            with contextlib.chdir(started_in):  # the paths in a patch are relative to it
                _mend(found, patch_goes_to)
    return 1 if found else 0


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
    if owner_of(path) is not Owner.USER:
        return False
    remember(path)
    return True
