"""`shapecontracts annotate`"""

import argparse
import contextlib
import sys
from pathlib import Path
from types import CodeType

from ..annotating.observing.recorder import Recorder
from ..annotating.observing.steps import Enough, StepLimit
from ..annotating.outcome import Outcome
from ..annotating.project import Project
from ..annotating.rows import FunctionId
from ..dims.display import count
from ..findings.finding import short_path
from ..findings.source import as_started
from ..static.settings import SettingsError
from . import UsageError
from .fixing import own_stdout, print_patch, saved
from .programs import command_line, print_failure, start
from .terminal import write

_INTERRUPTED = 130
_PROJECT_MARKS = (".git", "pyproject.toml", "setup.py")


def main(options: argparse.Namespace) -> int:
    if options.steps is not None and options.steps < 1:
        raise UsageError(f"--steps must be at least 1, not {options.steps}")
    words = command_line(options)
    if words is None:
        return 2
    patch_goes_to = own_stdout() if options.diff else None
    started_in, report_to = Path.cwd(), sys.stderr  # the program may change both
    roots = [started_in] if options.module else [started_in, _project_of(Path(words[0]).resolve())]

    recorder = Recorder()
    status = _run(words, options, recorder)
    sys.stdout.flush()
    project = Project(recorder, roots, options.contract)

    def show_progress(function: FunctionId) -> None:
        if report_to.isatty():
            print(f"\r\033[KTrying {function.name} at other sizes", end="\r", file=report_to, flush=True)

    try:
        outcome = project.annotated(show_progress)
    except SettingsError as error:
        raise UsageError(error) from None
    except KeyboardInterrupt:
        write("\nInterrupted, so nothing was edited.", report_to)
        return _INTERRUPTED
    with contextlib.chdir(started_in), contextlib.redirect_stderr(report_to):
        _print_remarks(outcome)
        if patch_goes_to is not None:
            with patch_goes_to:
                print_patch(outcome.contents, as_started, patch_goes_to)
        elif not saved(outcome.contents, as_started):
            return status or 1
        write(_summary(outcome, project, is_saved=patch_goes_to is None), sys.stderr)
    return status


def _project_of(script: Path) -> Path:
    marked = (folder for folder in script.parents if any((folder / mark).exists() for mark in _PROJECT_MARKS))
    return next(marked, script if script.is_dir() else script.parent)


def _compiled(source: bytes, path: str) -> CodeType:
    return compile(source, path, "exec", dont_inherit=True)


def _run(words: list[str], options: argparse.Namespace, recorder: Recorder) -> int:
    """Gives the program's exit status."""
    limit = StepLimit(options.steps) if options.steps else None
    try:
        with limit.applied(recorder) if limit else contextlib.nullcontext(), recorder.recording():
            start(words, options.module, _compiled)
    except Enough:
        pass
    except KeyboardInterrupt:
        write("\nInterrupted. The hints are those of the calls that finished.", sys.stderr)
        return _INTERRUPTED
    except SystemExit as stop:
        if not isinstance(stop.code, int | None):
            write(stop.code, sys.stderr)
        if stop.code and not (limit and limit.is_reached):
            return stop.code if isinstance(stop.code, int) else 1
    except Exception as error:
        print_failure(error)
        write("The program failed. The hints are those of the calls that finished.", sys.stderr)
        return 1
    if limit and limit.is_reached:
        write(f"Stopped after {count(options.steps, 'step')}.", sys.stderr)
    elif recorder.was_displaced:
        write("The program set a profile function of its own, so the calls after that were not seen.", sys.stderr)
    return 0


def _print_remarks(outcome: Outcome) -> None:
    if sys.stderr.isatty():
        print("\033[K", end="", file=sys.stderr)
    for place, message in sorted(outcome.remarks):
        write(f"{short_path(place.path)}:{place.line}: note: {message}", sys.stderr)
    for fault in outcome.faults:
        write(fault, sys.stderr)


def _summary(outcome: Outcome, project: Project, is_saved: bool) -> str:
    if not project.histories and not outcome.remarks:
        return "No function of yours took or returned a tensor in this process, so there is nothing to annotate."
    if not outcome.contents:
        return "There are no hints to add."
    added = f"{count(outcome.hints, 'hint')} on {count(outcome.functions, 'function')}"
    if outcome.contracts:
        added += f", and {count(outcome.contracts, 'contract')},"
    files = ", ".join(map(short_path, outcome.contents))
    return f"{'Wrote' if is_saved else 'Would write'} {added} in {files}."
