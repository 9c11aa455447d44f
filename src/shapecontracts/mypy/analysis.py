"""Runs the checker on a module for mypy, and tells mypy which other files its findings rest on."""

import contextlib
import importlib.util
import json
import linecache
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from mypy.nodes import MypyFile
from mypy.options import Options

from ..findings.finding import Finding, Place, finding_at, short_path
from ..findings.frames import Owner, owner_of
from ..static.project import Project, SettingsError, digest, stub_folders
from .internals import SHAPE, SUSPECT, Analyzer


def _is_users(path: str) -> bool:
    return path.endswith(".py") and owner_of(os.path.abspath(path)) is Owner.USER


class Analyses:
    def __init__(self, options: Options, modules: Callable[[], Mapping[str, MypyFile]]) -> None:
        self._options = options
        self._modules = modules
        self._shadows = {os.path.abspath(path): shadow for path, shadow in options.shadow_file or ()}
        self._notebook = Path(options.cache_dir, "shapecontracts")  # for each module, the files that were read for it
        self._read: dict[str, list[str]] = {}
        self._results: dict[str, tuple[dict[str, str], list[Finding]]] = {}
        self._round: object = None
        self._project: Project | None = None
        self._current: dict[str, list[Finding]] = {}  # the findings that are known to hold in this round
        self._digests: dict[str, str] = {}
        self._has_complained = False
        self._setup: list[object] | None = None

    def report(self, analyzer: Analyzer) -> None:
        module = analyzer.module_at_top_level()
        if module is None or not _is_users(module.path):
            return
        if analyzer.round() is not self._round:
            self._round, self._project, self._current, self._digests = analyzer.round(), None, {}, {}
        path = os.path.abspath(module.path)
        if self._options.fine_grained_incremental:
            analyzer.stamp(module, self._digest(path))
        if analyzer.ignores_errors():
            return
        if path not in self._current:
            self._current[path] = self._findings(module.fullname, path)
            if self._options.fine_grained_incremental:
                for name, other in self._modules().items():
                    if (
                        other is not module
                        and _is_users(other.path)
                        and os.path.abspath(other.path) in self._read[module.fullname]
                    ):
                        analyzer.depend_on(module, name)
        if self._current[path] and not analyzer.has_reported():
            for finding in self._current[path]:
                _report(analyzer, finding)

    def _digest(self, path: str) -> str:
        if path not in self._digests:
            self._digests[path] = digest(self._shadows.get(path, path))
        return self._digests[path]

    def _findings(self, name: str, path: str) -> list[Finding]:
        digests, findings = self._results.get(path, ({path: ""}, []))
        if any(self._digest(file) != before for file, before in digests.items()):
            self._read[name] = []
            findings, read = self._check(name, path)
            self._results[path] = {file: self._digest(file) for file in (path, *read)}, findings
            self._read[name] = sorted(read - {path})
            with contextlib.suppress(OSError):  # the cache may be off
                self._notebook.mkdir(parents=True, exist_ok=True)
                (self._notebook / f"{name}.json").write_text(json.dumps(self._read[name]))
        return findings

    def _check(self, name: str, path: str) -> tuple[list[Finding], set[str]]:
        try:
            project = self._project = self._project or Project(
                stub_folders(self._settings_folder()), self._shadows, self._locate
            )
        except SettingsError as error:
            return self._complaint(path, f"shapes are not checked: {error}"), set()
        project.read.clear()
        source = project.load(path, name)
        if not project.concerns_tensors(source):
            return [], set(project.read)
        if importlib.util.find_spec("torch") is None:
            return self._complaint(path, "shapes are not checked, as torch is not installed where mypy runs"), set()
        from ..static.checker import check_source  # imports torch

        return check_source(project, source).findings, set(project.read)

    def _settings_folder(self) -> str:
        return os.path.dirname(self._options.config_file or "") or os.getcwd()

    def _complaint(self, path: str, message: str) -> list[Finding]:
        is_first, self._has_complained = not self._has_complained, True
        return [finding_at(Place(path, 1), "setup", message, severity="note")] if is_first else []

    def _locate(self, name: str) -> str | None:
        module = self._modules().get(name)
        return os.path.abspath(module.path) if module and _is_users(module.path) else None

    def fingerprint(self, name: str, path: str) -> list[object] | None:
        """When this changes, batch mypy checks the module again."""
        if not _is_users(path):
            return None
        try:
            read = self._read[name] if name in self._read else json.loads((self._notebook / f"{name}.json").read_text())
        except (OSError, ValueError):
            read = []
        if self._setup is None:
            try:
                folders = stub_folders(self._settings_folder())
                stubs = [str(file) for folder in folders[:-1] for file in sorted(Path(folder).rglob("*.pyi"))]
            except SettingsError as error:
                stubs = [str(error)]
            self._setup = [importlib.util.find_spec("torch") is not None, *stubs]
        return [*self._setup, *map(self._digest, read)]


def _report(analyzer: Analyzer, finding: Finding) -> None:
    """mypy sorts by line, so every note is given for the error's line, and names its own place in its text."""
    text = Place(finding.path, finding.line).source()
    full = linecache.getline(finding.path, finding.line).rstrip()
    span = finding.line, len(full) - len(text), len(full)
    code = SUSPECT if finding.severity == "warning" else SHAPE
    if finding.severity == "note":
        analyzer.report(*span, finding.message, code, "note")
        return
    analyzer.report(*span, f"{finding.message} ({finding.rule})", code, "error")
    lines = [f"    {line}" for line in finding.details or [finding.source]]
    lines[-1] += "".join(f"\n{short_path(note.path)}:{note.line}: note: {note.message}" for note in finding.notes)
    for line in [*lines, *([f"fix: {finding.fix}"] if finding.fix else [])]:
        analyzer.report(*span, line, code, "note")
