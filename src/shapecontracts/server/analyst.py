"""The thread that checks documents. A newer edit ends older work, and a slow file gives way to quicker ones."""

import contextlib
import gc
import itertools
import linecache
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ..findings.cells import file_of, is_notebook
from ..findings.faults import guard
from ..findings.finding import Place
from ..mending import mend
from ..static.project import Interrupted
from ..static.report import Report
from ..static.settings import SettingsError
from ..static.workspace import TorchIsMissing, Workspace
from .documents import Version

_QUICK_SECONDS = 1.0  # documents that take less go in the order of their last edits
_OVERRUN = 1.5  # how much longer than expected a check may take before the others are looked at
_PAUSE = 2.0  # without an edit, before the scripts are asked about a file whose shapes are hardly in doubt
_MOMENT = 0.002  # in which the server's thread, which needs the interpreter too, sends what was delivered
_STACK_BYTES = 256 * 2**20  # the checker recurses deeply, and some systems give a thread only 512 KiB
_NO_TORCH = "torch is not installed where the server runs, and the shapes are worked out with it"

Awaited = Literal["shapes", "callers", None]  # findings come first, then shapes, then those from the project's scripts


class Analysis(NamedTuple):
    path: str
    report: Report
    versions: Mapping[str, Version]  # of all that was open
    on_disk: Mapping[str, str]  # the text of the other files that its findings point at
    files_read: frozenset[str]
    awaits: Awaited

    @property
    def is_in_doubt(self) -> bool:
        """Whether its callers are worth waiting for."""
        return self.awaits == "callers" and (self.report.depends_on_callers or not self.report.shapes)


@dataclass
class _Job:
    path: str
    edited: int = 0
    is_due: bool = True
    is_for_callers: bool = False
    may_wait: bool = False
    seconds: dict[bool, float] = field(default_factory=dict)  # that each of its two parts is expected to take

    @property
    def expected(self) -> float:
        return max(self.seconds.get(self.is_for_callers, 0), _QUICK_SECONDS)

    @property
    def turn(self) -> tuple[bool, float, bool, int]:
        return self.may_wait, self.expected, self.is_for_callers, -self.edited


class Analyst:
    """`deliver` and `complain` are called in its own thread."""

    def __init__(self, folder: str, deliver: Callable[[Analysis], None], complain: Callable[[str], None]) -> None:
        self._folder, self._deliver, self._complain = folder, deliver, complain
        self._workspace: Workspace | None = None
        self._given: dict[str, Version] = {}  # to the workspace
        self._complaint = ""
        self._has_frozen = False
        self._started: float | None = None
        self._running: _Job | None = None
        # The rest is shared with the server's thread.
        self._changed = threading.Condition()
        self._versions: dict[str, Version] = {}
        self._jobs: dict[str, _Job] = {}
        self._quiet_from = 0.0
        self._edits = itertools.count(1)
        self._is_outdated = self._has_new_settings = False

    def start(self) -> None:
        usual = threading.stack_size(_STACK_BYTES)
        threading.Thread(target=self._work, name="analyst", daemon=True).start()
        threading.stack_size(usual)

    def set_version(self, path: str, version: Version | None) -> None:
        """None closes the document."""
        with self._changed:
            if version is None:
                self._versions.pop(path, None)
                self._jobs.pop(path, None)
            else:
                self._versions[path] = version
                self._jobs.setdefault(path, _Job(path)).edited = next(self._edits)
            self.look_again()

    def look_again(self, has_new_settings: bool = False) -> None:
        """At every document. One whose files are as they were takes no time."""
        with self._changed:
            for job in self._jobs.values():
                job.is_due, job.is_for_callers, job.may_wait = True, False, False
            self._is_outdated, self._quiet_from = True, time.monotonic() + _PAUSE
            self._has_new_settings |= has_new_settings
            self._changed.notify()

    def hurry(self) -> None:
        """Someone waits for the callers."""
        with self._changed:
            self._quiet_from = 0.0
            self._changed.notify()

    def _work(self) -> None:
        while True:
            with self._changed:
                job = self._running = self._changed.wait_for(self._next_job)
                assert job is not None
                if job.may_wait and (pause := self._quiet_from - time.monotonic()) > 0:
                    self._changed.wait(pause)
                    continue
                versions, is_for_callers = dict(self._versions), job.is_for_callers
                self._workspace = None if self._has_new_settings else self._workspace
                self._is_outdated = self._has_new_settings = False
            self._started = None
            with contextlib.suppress(Interrupted):
                analysis = self._check(job.path, versions, is_for_callers)
                self._finish(job, analysis)
                self._deliver(analysis)
            if self._started is not None:
                self._collect_garbage()

    def _next_job(self) -> _Job | None:
        return min((job for job in self._jobs.values() if job.is_due), key=lambda job: job.turn, default=None)

    def _finish(self, job: _Job, analysis: Analysis) -> None:
        with self._changed:
            if self._is_outdated:
                return
            if self._started is not None:
                job.seconds[job.is_for_callers] = time.monotonic() - self._started
            job.is_due = job.is_for_callers = analysis.awaits is not None
            job.may_wait = job.is_due and not analysis.is_in_doubt

    def _check_in(self) -> None:
        """The checker calls this at each of its steps."""
        if self._is_outdated:
            raise Interrupted
        now, job = time.monotonic(), self._running
        self._started = self._started or now
        assert job is not None
        if now - self._started > _OVERRUN * job.expected:
            with self._changed:
                job.seconds[job.is_for_callers] = now - self._started
                if self._next_job() is not job:
                    raise Interrupted

    def _collect_garbage(self) -> None:
        """Between checks, where it delays no answer. What the first one has imported is never looked at again."""
        if not self._is_outdated:
            gc.collect()
            if not self._has_frozen:
                gc.freeze()
                self._has_frozen = True

    def _check(self, path: str, versions: Mapping[str, Version], is_for_callers: bool) -> Analysis:
        def deliver_findings(early: Report) -> None:
            self._deliver(self._analysis(path, early, versions, "shapes"))
            time.sleep(_MOMENT)

        report = Report()
        with guard(Place(path, 1), "this file", report.add):
            try:
                workspace = self._workspace_with(versions)
                report = workspace.check(path, True, deliver_findings)
                if is_for_callers:
                    report = workspace.with_callers(path)
            except SettingsError as error:
                self._say(f"Shapes are not checked: {error}")
            except TorchIsMissing:
                self._say(f"Shapes are not checked: {_NO_TORCH}")
        awaits_callers = not is_for_callers and not is_notebook(path)
        return self._analysis(path, report, versions, "callers" if awaits_callers else None)

    def _analysis(self, path: str, report: Report, versions: Mapping[str, Version], awaits: Awaited) -> Analysis:
        notes = (note.path for finding in report.findings for note in finding.notes)
        edited = (edit.path for finding in report.findings for fix in finding.fixes for edit in fix.edits)
        others = {other for other in (*notes, *edited) if file_of(other) not in versions}
        on_disk = {other: "".join(linecache.getlines(other)) for other in others}
        read = frozenset(self._workspace.files_read(path) if self._workspace else ())
        return Analysis(path, report, versions, on_disk, read, awaits)

    def _say(self, complaint: str) -> None:
        if complaint != self._complaint:
            self._complaint = complaint
            self._complain(complaint)

    def _workspace_with(self, versions: Mapping[str, Version]) -> Workspace:
        if self._workspace is None:
            self._workspace, self._given = Workspace(self._folder, mend=mend, check_in=self._check_in), {}
        for path in self._given.keys() - versions.keys():
            self._workspace.set_text(path, None)
            self._workspace.forget(path)
        for path, version in versions.items():
            self._workspace.set_text(path, version.content)
        self._given = dict(versions)
        self._workspace.refresh()
        return self._workspace
