"""`shapecontracts annotate`"""

import argparse
import contextlib
import os
import sys
import traceback
from collections.abc import Collection
from pathlib import Path
from types import CodeType
from typing import BinaryIO, NamedTuple

from ..annotating.observing.recorder import Recorder
from ..annotating.observing.steps import Enough, StepLimit
from ..annotating.outcome import Outcome
from ..annotating.project import Project
from ..dims.display import count
from ..findings.finding import short_path
from ..findings.source import as_started
from ..static.settings import SettingsError
from . import UsageError
from .fixing import print_patch, saved
from .programs import command_line, join_users_threads, print_failure, start
from .terminal import own_stdout, write

_INTERRUPTED = 130
_CLEAR_LINE = "\033[K"
_PROJECT_MARKS = (".git", "pyproject.toml", "setup.py")


class Ending(NamedTuple):
    status: int
    remark: str = ""
    failed_at: Collection[str] = ()  # the text of each line that a crash went through


def main(options: argparse.Namespace) -> int:
    if options.steps is not None and options.steps < 1:
        raise UsageError(f"--steps must be at least 1, not {options.steps}")
    words = command_line(options)
    if words is None:
        return 2
    patch_goes_to = own_stdout() if options.diff else None
    started_in, stdout, stderr = Path.cwd(), sys.stdout, sys.stderr
    roots = [started_in] if options.module else [started_in, _project_of(Path(words[0]).resolve())]
    recorder = Recorder()
    ending = _run(words, options, recorder)
    sys.stdout, sys.stderr = stdout, stderr  # the program may have changed these
    os.chdir(started_in)
    with contextlib.suppress(ValueError):  # or closed them
        sys.stdout.flush()
    if ending.remark:
        write(ending.remark, sys.stderr)

    def show_progress(task: str) -> None:
        if stderr.isatty():  # not `sys.stderr`, which leads nowhere during the replays
            print(f"\r{_CLEAR_LINE}{task}", end="\r", file=stderr, flush=True)

    project = Project(recorder, roots, options.contract)
    try:
        outcome = project.annotated(ending.failed_at, show_progress)
    except SettingsError as error:
        raise UsageError(error) from None
    except KeyboardInterrupt:
        write("\nInterrupted, so nothing was edited.", sys.stderr)
        return _INTERRUPTED
    _print_remarks(outcome)
    if patch_goes_to is None and not saved(outcome.contents, as_started):
        write("Here are the hints as a patch, so that the run is not lost.", sys.stderr)
        _print_patch(outcome, roots, own_stdout())
        return ending.status or 1
    if patch_goes_to is not None:
        _print_patch(outcome, roots, patch_goes_to)
    write(_summary(outcome, project, is_saved=patch_goes_to is None), sys.stderr)
    return ending.status


def _print_patch(outcome: Outcome, roots: list[Path], stream: BinaryIO) -> None:
    """`git apply` takes no path that leads upwards."""
    covering = (root for root in roots if all(Path(path).is_relative_to(root) for path in outcome.contents))
    with stream, contextlib.chdir(next(covering, roots[0])):
        print_patch(outcome.contents, as_started, stream)


def _project_of(script: Path) -> Path:
    marked = (folder for folder in script.parents if any((folder / mark).exists() for mark in _PROJECT_MARKS))
    return next(marked, script if script.is_dir() else script.parent)


def _compiled(source: bytes, path: str) -> CodeType:
    return compile(source, path, "exec", dont_inherit=True)


def _run(words: list[str], options: argparse.Namespace, recorder: Recorder) -> Ending:
    limit = StepLimit(options.steps) if options.steps else None
    ending = Ending(0)
    try:
        with limit.applied(recorder) if limit else contextlib.nullcontext(), recorder.recording():
            start(words, options.module, _compiled)
            join_users_threads()
    except Enough:
        pass
    except KeyboardInterrupt:
        return Ending(_INTERRUPTED, "\nInterrupted. The hints are those of the calls that finished.")
    except SystemExit as stop:
        ending = Ending(stop.code or 0) if isinstance(stop.code, int | None) else Ending(1, str(stop.code))
    except Exception as error:
        lines = {entry.line or "" for entry in traceback.extract_tb(error.__traceback__)}
        print_failure(error)
        return Ending(1, "The program failed. The hints are those of the calls that finished.", lines)
    if limit and limit.is_reached:
        skipped = ", and `torch.save` was skipped from there on" if limit.has_skipped_a_save else ""
        return Ending(0, f"Stopped after {count(options.steps, 'step')}{skipped}. Code that runs later gets no hints.")
    if recorder.was_displaced:
        return Ending(ending.status, "The program set a profile function of its own, which hid the calls after that.")
    return ending


def _print_remarks(outcome: Outcome) -> None:
    if sys.stderr.isatty():
        print(_CLEAR_LINE, end="", file=sys.stderr)
    for place, message in sorted(outcome.remarks):
        write(f"{short_path(place.path)}:{place.line}: note: {message}", sys.stderr)
    for fault in outcome.faults:
        write(fault, sys.stderr)


def _summary(outcome: Outcome, project: Project, is_saved: bool) -> str:
    if not project.has_functions and not outcome.remarks:
        return "No function of yours took or returned a tensor in this process, so there is nothing to annotate."
    if not outcome.contents:
        return "There are no hints to add."
    added = f"{count(outcome.hints, 'hint')} on {count(outcome.functions, 'function')}"
    if outcome.contracts:
        added += f", and {count(outcome.contracts, 'contract')},"
    files = ", ".join(map(short_path, outcome.contents))
    return f"{'Wrote' if is_saved else 'Would write'} {added} in {files}."
