"""One analysis of a project, which every front end shares. It only imports torch once a file needs it."""

import contextlib
import dataclasses
import importlib.util
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ..edits.notebook import BrokenNotebook, read_cells
from ..findings.cells import file_and_cell, is_notebook
from ..findings.faults import guard
from ..findings.finding import Finding, Place, finding_at
from . import installed
from .cache import Cache, Digests
from .folders import scripts_importing
from .notebooks import NotebookScript
from .project import Project, module_name
from .report import Report, with_calls_from
from .settings import stub_folders
from .source import UNREADABLE, Source

if TYPE_CHECKING:
    from .checker import Mend

Question = tuple[str, Literal["findings", "shapes", "callers"]]  # a path, and what is asked of it
Listener = Callable[[Report], None]

_MOST_SCRIPTS = 4


class TorchIsMissing(Exception):
    """The shapes are worked out with it."""


class Workspace:
    """`folder` is where the settings are looked for. Without `mend`, every fix is advice. Raises SettingsError.

    `check_in` is called at each step of a check, which it may end by raising Interrupted.
    """

    def __init__(
        self,
        folder: str = ".",
        *,
        arguments: Sequence[str] | None = None,
        locate: Callable[[str], str | None] | None = None,
        cache_folder: Path | None = None,
        mend: "Mend | None" = None,
        check_in: Callable[[], None] | None = None,
    ) -> None:
        self._folder, self._mend = folder, mend
        self.stub_folders = stub_folders(folder)
        self._project = Project(self.stub_folders, arguments, locate, check_in)
        self._cache = Cache(cache_folder, (self.stub_folders, arguments)) if cache_folder else None
        self._reports: dict[Question, tuple[Digests, Report]] = {}
        self._scripts: dict[str, list[str]] = {}  # those behind each file's last report on its callers
        self._notebooks: dict[str, tuple[bytes, NotebookScript]] = {}

    def set_text(self, path: str, content: bytes | None) -> None:
        """What an editor holds in place of the file. None goes back to the disk."""
        self._project.unsaved.pop(path := os.path.abspath(path), None)
        if content is not None:
            self._project.unsaved[path] = content

    def refresh(self) -> None:
        """Files may have changed on disk."""
        self._project.refresh()

    def digest(self, path: str) -> str:
        return self._project.digest(path)

    def content(self, path: str) -> bytes | None:
        """The file as the reports have it."""
        return self._project.content(path)

    def lines(self, path: str) -> list[str]:
        """Of a file or a cell that has been checked, without their ends."""
        file, cell = file_and_cell(path)
        if cell is not None:
            return self._notebook(file).lines_of(path)
        return self._project.load(path).lines

    def files_read(self, path: str) -> list[str]:
        """The paths that the file's last reports rest on, including those where no file was found."""
        path = os.path.abspath(path)
        return sorted({file for key, (digests, _) in self._reports.items() if key[0] == path for file in digests})

    def check(self, path: str, with_shapes: bool = False, on_findings: Listener = lambda report: None) -> Report:
        """`with_shapes` also fills in the shape at each span. `on_findings` gets the report before their runs.

        A notebook is reported by cell, with the paths of `findings/cells.py`.
        """
        path = os.path.abspath(path)
        if not is_notebook(path):
            return self._checked(path, with_shapes, on_findings)
        try:
            notebook = self._notebook(path)
        except (BrokenNotebook, OSError) as error:
            message, line = f"this notebook cannot be checked: {error}", getattr(error, "line", 1)
            report = Report()
            report.add(Finding(rule="unreadable", message=message, path=path, line=line))
            self._reports[path, "findings"] = {path: self.digest(path)}, report
            return report
        with self._project.reading_as_script(notebook):  # so a change of its outputs alone costs no new check
            report = self._checked(path, with_shapes, lambda early: on_findings(notebook.by_cell(early, self.content)))
            return notebook.by_cell(report, self.content)

    def with_callers(self, path: str) -> Report:
        """The report with shapes, where the project's scripts have a say in those too."""
        path, own = os.path.abspath(path), self.check(path, with_shapes=True)
        faults = Report()
        with guard(Place(path, 1), "a call from another file", faults.add):
            return self._with_callers(path, own)
        return dataclasses.replace(own, findings=own.findings + faults.findings, roots=own.roots + faults.roots)

    def _with_callers(self, path: str, own: Report) -> Report:
        found = self._scripts_calling(path)
        if not found or importlib.util.find_spec("torch") is None:
            return own
        scripts = found[:_MOST_SCRIPTS]
        paths = [script.path for script in scripts]
        if self._scripts.get(path) != paths:
            self._scripts[path] = paths
            self._reports.pop((path, "callers"), None)
        callers = self._remembered((path, "callers"), lambda: self._survey_callers(path, scripts))
        return with_calls_from(own, callers, scripts, are_all=scripts == found)

    def forget(self, path: str) -> None:
        """Nobody is going to ask about the file soon."""
        self._notebooks.pop(path := os.path.abspath(path), None)
        self._reports = {key: known for key, known in self._reports.items() if key[0] != path}

    def _scripts_calling(self, path: str) -> list[Source]:
        source = None if is_notebook(path) else self._project.source_if_readable(path)
        if source is None or "def " not in source.text:
            return []
        is_inside = Path(path).is_relative_to(os.path.abspath(self._folder))
        folder = os.path.abspath(self._folder) if is_inside else module_name(path)[1]
        return scripts_importing(self._project, path, folder)

    def _survey_callers(self, path: str, scripts: list[Source]) -> Report:
        report = Report()
        self._project.read.update(script.path for script in scripts)
        with self._apart(path):
            from .checker import survey_calls  # imports torch

            survey_calls(self._project, self._project.load(path), scripts, report)
        return report

    def _apart(self, path: str) -> contextlib.AbstractContextManager[None]:
        return installed.apart_from([os.getcwd(), self._folder, module_name(path)[1]])

    def _notebook(self, path: str) -> NotebookScript:
        content = self.content(path)
        content = Path(path).read_bytes() if content is None else content  # for the reason why it can't be read
        if path not in self._notebooks or self._notebooks[path][0] != content:
            self._notebooks[path] = content, NotebookScript(path, read_cells(content))
        return self._notebooks[path][1]

    def _checked(self, path: str, with_shapes: bool, on_findings: Listener) -> Report:
        if with_shapes:
            return self._remembered((path, "shapes"), lambda: self._analyse(path, on_findings))
        return self._remembered((path, "findings"), lambda: self._analyse(path), self._cache)

    def _remembered(self, key: Question, analyse: Callable[[], Report], cache: Cache | None = None) -> Report:
        """The last answer, if none of the files that it rests on has changed."""
        path, known = key[0], self._reports.get(key)
        if known is None or any(self.digest(file) != before for file, before in known[0].items()):
            known = cache.load(path, self.digest) if cache else None
        if known is None:
            self._project.read.clear()
            self._project.dead_ends.clear()
            report = analyse()
            known = {file: self.digest(file) for file in sorted(self._project.read)}, report
            if cache and all(finding.rule not in ("internal", "unreadable") for finding in report.findings):
                cache.store(path, *known)
        self._reports[key] = known
        return known[1]

    def _analyse(self, path: str, before_shapes: Listener | None = None) -> Report:
        """Without a listener, there are no shapes."""
        report = Report()
        try:
            source = self._project.load(path)
        except UNREADABLE as error:
            reason = getattr(error, "msg", None) or str(error) or "it is too complex for Python's parser"
            place = Place(path, getattr(error, "lineno", None) or 1)
            report.add(finding_at(place, "unreadable", f"this file cannot be checked: {reason}"))
            return report
        with self._apart(path):
            is_worth_it = True
            with guard(Place(path, 1), "this file", report.add):
                is_worth_it = self._project.concerns_tensors(source)
            if not is_worth_it:
                return report
            if importlib.util.find_spec("torch") is None:
                raise TorchIsMissing
            with guard(Place(path, 1), "this file", report.add):
                from .checker import check_source, survey_source  # imports torch

                if before_shapes is None:
                    check_source(self._project, source, report, self._mend)
                else:
                    survey_source(self._project, source, report, self._mend, lambda: before_shapes(report.so_far()))
        return report


def combined(reports: Iterable[Report]) -> Report:
    """Several files' reports as one. A bug that several lead to is given once, in its own file if that has it."""
    whole, reports = Report(), list(reports)
    pairs = [pair for report in reports for pair in zip(report.findings, report.roots, strict=True)]
    chosen: dict[tuple[Place, str], Finding] = {}
    for finding, root in sorted(pairs, key=lambda pair: pair[0].path != pair[1].path):
        chosen.setdefault((root, finding.rule), finding)
    for finding, root in pairs:
        first = chosen[root, finding.rule]
        if finding is first or (first.path != root.path and finding.message != first.message):
            whole.add(finding, root)
    for report in reports:
        whole.shapes |= report.shapes
    followed = {place for report in reports for place in report.followed_elsewhere}
    for item in (item for report in reports for item in report.coverage):
        is_followed = item.kind != "script" and item.place in followed
        whole.coverage.append(item._replace(extent="fully", loss=None) if is_followed else item)
    return whole
