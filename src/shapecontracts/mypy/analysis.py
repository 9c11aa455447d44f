"""Runs the checker on a module for mypy, and tells mypy which other files its findings rest on."""

import contextlib
import functools
import importlib.util
import json
import linecache
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from mypy.nodes import MypyFile
from mypy.options import Options

from ..findings.faults import guard
from ..findings.finding import Finding, Place, finding_at, fix_lines, short_path
from ..findings.frames import Owner, owner_of
from ..mending import mend
from ..static import cache
from ..static.settings import SettingsError
from ..static.workspace import TorchIsMissing, Workspace
from .internals import SHAPE, SUSPECT, Analyzer


def _is_users(path: str) -> bool:
    return path.endswith(".py") and owner_of(os.path.abspath(path)) is Owner.USER


class Analyses:
    def __init__(self, options: Options, modules: Callable[[], Mapping[str, MypyFile]]) -> None:
        self._options = options
        self._modules = modules
        self._read: dict[str, list[str]] = {}  # for each module, the files that were read for it
        self._round: object = None
        self._current: dict[str, list[Finding]] = {}  # the findings that are known to hold in this round
        self._has_complained = False

    @functools.cached_property
    def _workspace(self) -> Workspace | SettingsError:
        try:
            folder = os.path.dirname(self._options.config_file or "") or os.getcwd()
            workspace = Workspace(folder, locate=self._locate, mend=mend)
        except SettingsError as error:
            return error
        self._read_shadows(workspace)
        return workspace

    def _read_shadows(self, workspace: Workspace) -> None:
        """Editors hand mypy their unsaved text in files of their own."""
        for path, shadow in self._options.shadow_file or ():
            with contextlib.suppress(OSError):  # mypy reports that itself
                workspace.set_text(path, Path(shadow).read_bytes())

    def report(self, analyzer: Analyzer) -> None:
        module = analyzer.module_at_top_level()
        if module is None or not _is_users(module.path):
            return
        path = os.path.abspath(module.path)
        with guard(Place(path, 1), "this file", lambda note: self._current.setdefault(path, [note])):
            self._analyse(analyzer, module, path)
        if self._current.get(path) and not analyzer.has_reported():
            for finding in self._current[path]:
                _report(analyzer, finding)

    def _analyse(self, analyzer: Analyzer, module: MypyFile, path: str) -> None:
        workspace, is_daemon = self._workspace, self._options.fine_grained_incremental
        if analyzer.round() is not self._round:
            self._round, self._current = analyzer.round(), {}
            if is_daemon and isinstance(workspace, Workspace):
                workspace.refresh()
                self._read_shadows(workspace)
        if is_daemon and isinstance(workspace, Workspace):
            analyzer.stamp(module, workspace.digest(path))
        if analyzer.ignores_errors() or path in self._current:
            return
        self._current[path] = self._findings(module.fullname, path)
        if is_daemon:
            self._declare_dependencies(analyzer, module)

    def _declare_dependencies(self, analyzer: Analyzer, module: MypyFile) -> None:
        read = set(self._read.get(module.fullname, ()))
        for name, other in self._modules().items():
            if other is not module and _is_users(other.path) and os.path.abspath(other.path) in read:
                analyzer.depend_on(module, name)

    def _findings(self, name: str, path: str) -> list[Finding]:
        workspace = self._workspace
        if isinstance(workspace, SettingsError):
            return self._complaint(path, f"shapes are not checked: {workspace}")
        try:
            report = workspace.check(path)
        except TorchIsMissing:
            return self._complaint(path, "shapes are not checked, as torch is not installed where mypy runs")
        self._note_files_read(name, [file for file in workspace.files_read(path) if file != path])
        return [*report.findings, *report.budget_notes()]

    def _cache_file(self, name: str) -> Path:
        return Path(self._options.cache_dir, "shapecontracts", f"{name}.json")

    def _note_files_read(self, name: str, files: list[str]) -> None:
        self._read[name] = files
        cached = self._cache_file(name)
        with contextlib.suppress(OSError):  # the cache may be off
            cached.parent.mkdir(parents=True, exist_ok=True)
            cached.write_text(json.dumps(files))

    def _files_read(self, name: str) -> list[str]:
        """In this run of mypy, or else in an earlier one."""
        if name in self._read:
            return self._read[name]
        try:
            files: list[str] = json.loads(self._cache_file(name).read_text())
        except (OSError, ValueError):
            return []
        return files

    def _complaint(self, path: str, message: str) -> list[Finding]:
        is_first, self._has_complained = not self._has_complained, True
        return [finding_at(Place(path, 1), "setup", message, severity="note")] if is_first else []

    def _locate(self, name: str) -> str | None:
        module = self._modules().get(name)
        return os.path.abspath(module.path) if module and _is_users(module.path) else None

    @functools.cached_property
    def _setup(self) -> list[object]:
        workspace = self._workspace
        settings = str(workspace) if isinstance(workspace, SettingsError) else workspace.stub_folders
        return [importlib.util.find_spec("torch") is not None, settings, *cache.versions()]

    def fingerprint(self, name: str, path: str) -> list[object] | None:
        """When this changes, batch mypy checks the module again."""
        if not _is_users(path):
            return None
        workspace = self._workspace
        digests = map(workspace.digest, self._files_read(name)) if isinstance(workspace, Workspace) else ()
        return [*self._setup, *digests]


def _span_of(finding: Finding) -> tuple[int, int, int]:
    """Its line, and the columns at which it starts and ends there."""
    text = linecache.getline(finding.path, finding.line).rstrip()
    start = len(text) - len(text.lstrip()) if finding.column is None else finding.column
    end = finding.end_column if finding.end_line == finding.line and finding.end_column else len(text)
    return finding.line, start, end


def _report(analyzer: Analyzer, finding: Finding) -> None:
    """mypy sorts by line, so every note is given for the error's line, and names its own place in its text."""
    span = _span_of(finding)
    code = SUSPECT if finding.severity == "warning" else SHAPE
    if finding.severity == "note" or finding.rule == "unreadable":  # mypy may parse newer syntax than this Python
        text = f"{finding.message} ({finding.rule})" if finding.rule == "internal" else finding.message
        analyzer.report(*span, ": ".join([text, *finding.details]), code, "note")
        return
    analyzer.report(*span, f"{finding.message} ({finding.rule})", code, "error")
    lines = [f"    {line}" for line in finding.details or [finding.source]]
    lines[-1] += "".join(f"\n{short_path(note.path)}:{note.line}: note: {note.message}" for note in finding.notes)
    for line in [*lines, *fix_lines(finding)]:
        analyzer.report(*span, line, code, "note")
