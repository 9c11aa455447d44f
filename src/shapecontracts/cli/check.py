"""`shapecontracts check`"""

import argparse
import atexit
import collections
import contextlib
import dataclasses
import gc
import json
import os
import shlex
import sys
import time
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..dims.display import count
from ..findings.cells import file_and_cell, file_of, is_notebook
from ..findings.finding import Finding, short_path
from ..mending import mend
from ..mending.applying import Rounds
from ..static import cache
from ..static.folders import source_files
from ..static.report import EXTENTS, Coverage, Report
from ..static.settings import SettingsError
from ..static.workspace import TorchIsMissing, Workspace, combined
from . import UsageError, shapes
from .fixing import print_patch, saved, say_what_changed, show_fixes
from .terminal import write

_QUIET_SECONDS, _SECONDS_BETWEEN_LINES = 2, 15
_OBJECTS_BETWEEN_COLLECTIONS = 2_000_000
_TITLES = {
    "script": ("script", "scripts"),
    "forward": ("forward method", "forward methods"),
    "function": ("function with shape hints", "functions with shape hints"),
}


def main(options: argparse.Namespace) -> int:
    if options.diff and options.format == "json":
        raise UsageError("--diff prints a patch; without it, the JSON has the edits")
    if options.diff and options.shapes:
        raise UsageError("--diff prints a patch and nothing else, so it doesn't go with --shapes")
    warnings.filterwarnings("ignore", "Failed to initialize NumPy")  # torch's, as we import it; a check needs none
    paths = list(dict.fromkeys(file for path in options.paths for file in _source_files(path)))
    try:
        arguments = None if options.args is None else shlex.split(options.args)
    except ValueError as error:
        raise UsageError(f"--args cannot be split into words: {error}") from None
    try:
        folder = None if options.no_cache else cache.usual_folder()
        workspace = Workspace(os.getcwd(), arguments=arguments, cache_folder=folder, mend=mend)
        with _rare_collections():
            check = workspace.with_callers if options.shapes else workspace.check
            report = found = combined(map(check, _with_progress(paths)))
            rounds = Rounds(workspace, paths)
            if options.fix or options.diff:
                report = rounds.until_none_is_left(found)
    except SettingsError as error:
        raise UsageError(error) from None
    except TorchIsMissing:
        raise UsageError("torch is not installed here, and the shapes are worked out with it") from None
    named = set(map(os.path.abspath, options.paths))
    report, found = _excusing_notebooks(report, named), _excusing_notebooks(found, named)

    for obstacle in rounds.obstacles:
        write(f"A fix was not applied: {obstacle}.", sys.stderr)
    if options.diff:
        print_patch(rounds.contents, rounds.as_read, sys.stdout.buffer)
        in_cells = [(own, fix) for own, fix in rounds.mended if is_notebook(file_of(fix.edits[-1].path))]
        show_fixes(in_cells, "would fix", sys.stderr)  # a patch of JSON names no cell, and may be one long line
        return _status(found)
    mended = rounds.mended
    if mended and not saved(rounds.contents, rounds.as_read):
        report, mended = found, []
    if options.shapes and options.fix:  # as the files are now
        workspace = Workspace(os.getcwd(), arguments=arguments)
        found = combined(map(workspace.with_callers, paths))
    if options.format == "json":
        answer = _as_json(report)
        if options.fix:
            answer["fixed"] = [_finding_entry(finding) for finding, _ in mended]
        if options.shapes:
            answer["shapes"] = [
                entry | _where(entry["path"]) for entry in shapes.entries(found.shapes, workspace.lines)
            ]
        print(json.dumps(answer, indent=2))
    else:
        for line in shapes.listing(found.shapes, workspace.lines):
            write(line, sys.stdout, in_colour=False)
        if mended:
            say_what_changed(mended, sys.stdout)
        _print(report, len(paths), options.verbose)
    return _status(report)


def _excusing_notebooks(report: Report, named: set[str]) -> Report:
    """A broken notebook that only lies in a folder fails no check."""

    def excused(finding: Finding) -> Finding:
        is_excused = finding.rule == "unreadable" and is_notebook(finding.path) and finding.path not in named
        return dataclasses.replace(finding, severity="note") if is_excused else finding

    return dataclasses.replace(report, findings=list(map(excused, report.findings)))


def _status(report: Report) -> int:
    return int(any(finding.severity != "note" for finding in report.findings))


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """Python's collector would take a quarter of the time that importing torch does, and more again at exit."""
    before = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
        atexit.register(gc.freeze)


def _source_files(path: str) -> Iterable[str]:
    if not os.path.exists(path):
        raise UsageError(f"there is no file or folder {path}")
    return source_files(os.path.abspath(path)) if os.path.isdir(path) else [os.path.abspath(path)]


def _with_progress(paths: list[str]) -> Iterator[str]:
    """On a terminal, one line that is rewritten; in a log, a line now and then."""
    is_terminal, last_shown = sys.stderr.isatty(), time.monotonic()
    has_shown = False
    for index, path in enumerate(paths, 1):
        waited = time.monotonic() - last_shown
        if (has_shown and is_terminal) or waited > (_QUIET_SECONDS if is_terminal else _SECONDS_BETWEEN_LINES):
            end = "\r" if is_terminal else "\n"
            print(f"checking file {index} of {len(paths)}", end=end, file=sys.stderr, flush=True)
            has_shown, last_shown = True, time.monotonic()
        yield path
    if has_shown and is_terminal:
        print(" " * 40, end="\r", file=sys.stderr)


def _tally(coverage: Sequence[Coverage], *kinds: str) -> dict[str, int]:
    counts = collections.Counter(item.extent for item in coverage if item.kind in kinds)
    return {extent: counts[extent] for extent in EXTENTS}


def _print(report: Report, files: int, verbose: bool) -> None:
    for finding in report.findings:
        write(finding, sys.stdout)
    for item in report.coverage:
        if item.loss and (item.loss.is_cut_short or (verbose and (item.kind != "function" or item.is_annotated))):
            place, name = item.loss.place, short_path(item.place.path) if item.kind == "script" else item.name
            line = f"{short_path(place.path)}:{place.line}: {name} is followed {item.extent}: {item.loss.reason}"
            write(f"{line}\n    hint: {item.loss.hint}" if item.loss.hint else line, sys.stdout)
    problems = count(sum(finding.severity != "note" for finding in report.findings), "finding")
    print(f"{problems} in {count(files, 'file')}. {_summary(report.coverage, verbose)}")


def _summary(coverage: Sequence[Coverage], verbose: bool) -> str:
    counted = [item for item in coverage if item.kind != "function" or item.is_annotated]
    parts = []
    for kind, titles in _TITLES.items():
        tally = _tally(counted, kind)
        if total := sum(tally.values()):
            extents = ", ".join(f"{number} {extent}" for extent, number in tally.items() if number)
            parts.append(f"{count(total, *titles)} ({extents})")
    advice = "" if verbose or all(item.extent == "fully" for item in counted) else " -v says why."
    if not counted:
        return "Nothing was checked: there is no script, forward method or shape hint here."
    if all(item.extent == "not at all" for item in counted):
        return f"Nothing was checked: no script or forward method could be followed.{advice}"
    return f"Followed {', '.join(parts)}.{advice}"


def _finding_entry(finding: Finding) -> dict[str, Any]:
    entry = dataclasses.asdict(finding)
    entry["notes"] = [note._asdict() for note in finding.notes]
    for part in (entry, *entry["notes"], *(edit for fix in entry["fixes"] for edit in fix["edits"])):
        part |= _where(part["path"])
    return entry


def _where(path: str) -> dict[str, Any]:
    file, cell = file_and_cell(path)
    return {"path": short_path(file)} if cell is None else {"path": short_path(file), "cell": cell}


def _as_json(report: Report) -> dict[str, Any]:
    def coverage_entry(item: Coverage) -> dict[str, Any]:
        lost_in = _where(item.loss.place.path) if item.loss else {"path": None}
        return {
            "name": item.name,
            **_where(item.place.path),
            "line": item.place.line,
            "followed": item.extent,
            "has_shape_hints": item.is_annotated,
            "lost_at_line": item.loss and item.loss.place.line,
            **{f"lost_in_{key}": value for key, value in lost_in.items()},
            "reason": item.loss and item.loss.reason,
            "hint": (item.loss and item.loss.hint) or None,
        }

    coverage = report.coverage
    return {
        "findings": list(map(_finding_entry, report.findings)),
        "followed": _tally(coverage, "forward", "function"),
        "functions": [coverage_entry(item) for item in coverage if item.kind != "script"],
        "scripts": [coverage_entry(item) for item in coverage if item.kind == "script"],
        "checked": {"scripts": _tally(coverage, "script"), "forwards": _tally(coverage, "forward")},
    }
