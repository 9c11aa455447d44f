"""`shapecontracts check`"""

import argparse
import collections
import dataclasses
import importlib.util
import json
import os
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from ..dims.display import count
from ..findings.finding import Finding, Place, finding_at, short_path
from ..static.project import Project, SettingsError, stub_folders
from . import UsageError
from .terminal import write

if TYPE_CHECKING:
    from ..static.checker import Coverage

_SKIPPED_FOLDERS = ("__pycache__", "node_modules", "site-packages", "dist-packages")
_EXTENTS = ("fully", "partly", "not at all")
_QUIET_SECONDS, _SECONDS_BETWEEN_LINES = 2, 15


def main(options: argparse.Namespace) -> int:
    paths = list(dict.fromkeys(file for path in options.paths for file in _python_files(path)))
    if importlib.util.find_spec("torch") is None:
        raise UsageError("torch is not installed here, and the shapes are worked out with it")
    try:
        project = Project(stub_folders(os.getcwd()))
    except SettingsError as error:
        raise UsageError(error) from None

    findings: list[Finding] = []
    coverage: list[Coverage] = []
    for path in _with_progress(paths):
        try:
            source = project.load(path)
        except (OSError, SyntaxError, ValueError, RecursionError) as error:
            place = Place(path, getattr(error, "lineno", None) or 1)
            findings.append(
                finding_at(place, "unreadable", f"this file cannot be checked: {getattr(error, 'msg', error)}")
            )
            continue
        if project.concerns_tensors(source):
            from ..static.checker import check_source  # imports torch

            report = check_source(project, source)
            findings += report.findings
            coverage += report.coverage

    if options.format == "json":
        print(json.dumps(_as_json(findings, coverage), indent=2))
    else:
        _print(findings, coverage, len(paths), options.verbose)
    return int(any(finding.severity != "note" for finding in findings))


def _python_files(path: str) -> Iterator[str]:
    if not os.path.exists(path):
        raise UsageError(f"there is no file or folder {path}")
    if path.endswith(".ipynb"):
        raise UsageError(f"{path} is a notebook; check reads Python files")
    if not os.path.isdir(path):
        yield os.path.abspath(path)
    for folder, inner, files in os.walk(os.path.abspath(path)):
        inner[:] = sorted(name for name in inner if not _is_skipped(folder, name))
        yield from (os.path.join(folder, name) for name in sorted(files) if name.endswith(".py"))


def _is_skipped(parent: str, folder: str) -> bool:
    is_environment = os.path.isfile(os.path.join(parent, folder, "pyvenv.cfg"))
    return is_environment or folder.startswith(".") or folder in _SKIPPED_FOLDERS


def _with_progress(paths: list[str]) -> Iterator[str]:
    """On a terminal, one line that is rewritten; in a log, a line now and then."""
    is_terminal, last_shown = sys.stderr.isatty(), time.monotonic()
    has_shown = False
    for index, path in enumerate(paths, 1):
        waited = time.monotonic() - last_shown
        if (has_shown and is_terminal) or waited > (_QUIET_SECONDS if is_terminal else _SECONDS_BETWEEN_LINES):
            print(
                f"checking file {index} of {len(paths)}", end="\r" if is_terminal else "\n", file=sys.stderr, flush=True
            )
            has_shown, last_shown = True, time.monotonic()
        yield path
    if has_shown and is_terminal:
        print(" " * 40, end="\r", file=sys.stderr)


def _tally(coverage: "list[Coverage]") -> dict[str, int]:
    counts = collections.Counter(item.extent for item in coverage)
    return {extent: counts[extent] for extent in _EXTENTS}  # type: ignore[index]


def _print(findings: list[Finding], coverage: "list[Coverage]", files: int, verbose: bool) -> None:
    for finding in findings:
        write(finding, sys.stdout)
    for item in coverage if verbose else ():
        if item.loss:
            place, reason = item.loss
            write(f"{short_path(place.path)}:{place.line}: {item.name} is followed {item.extent}: {reason}", sys.stdout)
    tallies = [
        ", ".join(f"{n} {extent}" for extent, n in _tally(items).items())
        for items in (coverage, [c for c in coverage if c.is_annotated])
    ]
    problems = count(sum(finding.severity != "note" for finding in findings), "finding")
    print(
        f"{problems} in {count(files, 'file')}. Functions followed: "
        f"{tallies[0]} (of those with shape hints: {tallies[1]})."
    )


def _as_json(findings: list[Finding], coverage: "list[Coverage]") -> dict[str, Any]:
    def entry(finding: Finding) -> dict[str, Any]:
        notes = [note._replace(path=short_path(note.path))._asdict() for note in finding.notes]
        return dataclasses.asdict(finding) | {"path": short_path(finding.path), "notes": notes}

    functions = [
        {
            "name": item.name,
            "path": short_path(item.place.path),
            "line": item.place.line,
            "followed": item.extent,
            "has_shape_hints": item.is_annotated,
            "lost_at_line": item.loss and item.loss[0].line,
            "reason": item.loss and item.loss[1],
        }
        for item in coverage
    ]
    return {"findings": list(map(entry, findings)), "followed": _tally(coverage), "functions": functions}
