"""Runs each cell under `explain`, and shows the findings."""

import contextlib
import linecache
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from ..diagnose.explaining import Explaining
from ..diagnose.gates import current_listener
from ..diagnose.refusals import attached_finding, take_note_back
from ..diagnose.settling import SettlingWatcher
from ..diagnose.tracebacks import explain_earlier, explain_uncaught
from ..findings import session
from ..findings.drafts import tried
from ..findings.errors import ShapeError, ShapeWarning, forget_warnings, is_named_in_a_filter, warn
from ..findings.faults import guard
from ..findings.finding import NOWHERE, Finding
from ..findings.frames import Stack, chain_of, drop_our_frames, outward, running_stack, stack_of, traceback_of
from .outdated import changed_since, for_current_classes
from .rendering import as_html, as_plain_text
from .timed import CellCompiler
from .typed import with_magics


class _ThisThread(threading.local):
    """A kernel's subshells run cells side by side."""

    def __init__(self) -> None:
        self.is_watching = False
        self.held_back: list[Finding] = []


class Extension:
    def __init__(self, shell: Any) -> None:
        self._shell, self._process = shell, os.getpid()
        self._block = Explaining(self._on_silent_mistake, adds_notes=False)
        self._this_thread = _ThisThread()
        self._own_show_traceback, self._own_show_warning = shell.showtraceback, warnings.showwarning
        compiler = CellCompiler(shell.compile)
        self._replacements: list[tuple[object, str, object]] = [
            (shell, "showtraceback", self._show_traceback),  # `%run` hands its errors to nothing else
            (shell, "compile", compiler),
            (warnings, "showwarning", self._show_warning),
        ]
        magics = getattr(shell.find_line_magic("prun"), "__self__", None)
        if run_with_profiler := getattr(magics, "_run_with_profiler", None):
            self._replacements.append((magics, "_run_with_profiler", compiler.placing(run_with_profiler)))
        self._undoing = contextlib.ExitStack()
        self._is_loaded = False

    def load(self) -> None:
        self._is_loaded = True
        for event, handler in (("pre_run_cell", self._before_cell), ("post_run_cell", self._after_cell)):
            self._shell.events.register(event, handler)
            self._undoing.callback(self._shell.events.unregister, event, handler)
        for replacement in self._replacements:
            self._undoing.enter_context(_replaced(*replacement))
        if _cells_running():
            self._start_watching()
        self._explain_last_error()

    def unload(self) -> None:
        self._is_loaded = False
        self._stop_watching()
        self._undoing.close()

    def _before_cell(self, info: object) -> None:
        if _cells_running() <= 1:
            self._start_watching()

    def _after_cell(self, result: object) -> None:
        if not _cells_running():
            self._stop_watching()

    def _start_watching(self) -> None:
        self._stop_watching()  # in case an interrupt has come between two cells
        linecache.checkcache()  # a script may have been edited since its last `%run`
        forget_warnings()
        self._block.__enter__()
        self._this_thread.is_watching = True
        if isinstance(watcher := current_listener(), SettlingWatcher):
            watcher.start_afresh()

    def _stop_watching(self) -> None:
        state = self._this_thread
        if state.is_watching:
            state.is_watching = False
            self._block.__exit__(None, None, None)
        while state.held_back:
            self._publish(state.held_back.pop(0))

    def _on_silent_mistake(self, finding: Finding) -> None:
        if is_named_in_a_filter():  # many notebooks start by ignoring all warnings, and don't mean these
            warn(finding)
        else:
            self._show(_completed(finding, running_stack()))

    def _show_warning(self, message: Warning | str, *args: Any, **kwargs: Any) -> None:
        if self._is_loaded and isinstance(message, ShapeWarning) and message.findings:
            self._show(message.findings[0])
        else:
            self._own_show_warning(message, *args, **kwargs)

    def _show_traceback(self, *args: Any, **kwargs: Any) -> None:
        error, watcher = sys.exception(), current_listener()
        if error is None or not self._this_thread.is_watching or not isinstance(watcher, SettlingWatcher):
            self._own_show_traceback(*args, **kwargs)
            return
        session.failed.update(filter(None, (session.cell_number(path) for path in _cells_ended_by(error))))
        findings: list[Finding] = []
        try:
            with guard(NOWHERE, "this error", findings.append):
                explain_uncaught(error, watcher)
                findings += _findings_of(error)
                drop_our_frames(error)
        finally:  # also if the user has no patience for the trials
            with _without_findings(error):
                self._own_show_traceback(*args, **kwargs)
        for finding in findings:
            self._show(finding)

    def _explain_last_error(self) -> None:
        error = getattr(sys, "last_value", None)
        if error is None:
            return
        is_told = attached_finding(error) is not None  # by a contract, or by the user's own `explain`
        with guard(NOWHERE, "the last error", self._show):
            if not is_told and (finding := explain_earlier(error)):
                finding = changed_since(error) or for_current_classes(finding, stack_of(error))
                self._publish(finding, "The last error, from before shapecontracts was loaded:")

    def _show(self, finding: Finding) -> None:
        if os.getpid() != self._process:  # a forked worker mustn't use the kernel's sockets
            print(as_plain_text(finding), file=sys.stderr)
        elif _is_captured(self._shell):
            self._this_thread.held_back.append(finding)
        else:
            self._publish(finding)

    def _publish(self, finding: Finding, heading: str = "") -> None:
        finding = with_magics(finding)
        data = {"text/plain": as_plain_text(finding, heading), "text/html": as_html(finding, heading)}
        self._shell.display_pub.publish(data)


@contextlib.contextmanager
def _replaced(owner: object, name: str, replacement: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, replacement)
    yield
    if getattr(owner, name) is replacement:  # else another tool has put its own there
        setattr(owner, name, before)


def _cells_running() -> int:
    """`%%capture` runs its body as another cell. IPython's events don't always come in pairs, so the stack is asked."""
    return sum(frame.f_code.co_qualname == "InteractiveShell.run_cell_async" for frame in outward(sys._getframe()))


def _is_captured(shell: Any) -> bool:
    return type(shell.display_pub).__name__ == "CapturingDisplayPublisher"


def _cells_ended_by(error: BaseException) -> set[str]:
    """Their paths."""
    codes = (call.frame.f_code for call in traceback_of(error))
    return {code.co_filename for code in codes if code.co_qualname == "<module>"}


def _completed(finding: Finding, stack: Stack) -> Finding:
    return for_current_classes(tried(finding, stack), stack)


def _findings_of(error: BaseException) -> Iterator[Finding]:
    """Its own, after those of the errors that it came from."""
    for link in reversed(list(chain_of(error))):
        if isinstance(link, ShapeError):
            yield from (for_current_classes(own, stack_of(link)) for own in link.findings)
        elif finding := attached_finding(link):
            yield _completed(finding, stack_of(link))


@contextlib.contextmanager
def _without_findings(error: BaseException) -> Iterator[None]:
    """They are shown below the traceback, so they are left out of it."""
    with contextlib.ExitStack() as undoing:
        for link in chain_of(error):
            if isinstance(link, ShapeError) and link.findings:
                undoing.callback(setattr, link, "args", link.args)
                link.args = (link.findings[0].message,)
            elif take_note_back(link):
                undoing.callback(link.add_note, str(attached_finding(link)))
        yield
