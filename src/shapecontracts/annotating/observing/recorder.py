"""Records the calls of the user's functions. A profile function sees them, so their code runs as it is written."""

import contextlib
import functools
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from ...contracts.tracing import SCRIPTS_A_FUNCTION, is_captured, is_jit_tracing
from ...diagnose.modes import no_dispatch_modes, no_modes
from ...findings.faults import guard
from ...findings.finding import Finding, Place
from ...findings.source import as_started, remember, written_function
from ...rules.fakes import is_fake
from ..rows import RESULT, FunctionId, Other, Path, Row, Values, describe, describe_all
from . import frames
from .handovers import Handovers
from .history import History
from .readers import Readers
from .samples import Call, Sample, construction, owner_in
from .workers import Spool

_MOST_CONSTRUCTIONS = 256  # for each class
_MOST_OPEN = 10_000  # generators that were never finished count too


class _Open(NamedTuple):
    history: History
    values: Values
    sample: Sample | None
    has_tensors: bool


class Recorder:
    def __init__(self) -> None:
        self.histories: dict[FunctionId, History] = {}
        self.namespaces: dict[str, dict[str, Any]] = {}  # each file's globals
        self.handovers = Handovers()
        self.readers = Readers()
        self.batch_sizes: set[int] = set()
        self.faults: list[Finding] = []
        self.was_displaced = False
        self._constructions: dict[int, Call] = {}  # by the id of the living object
        self._constructed: dict[type, int] = {}
        self._watched: dict[int, tuple[CodeType, History | None]] = {}
        self._open: dict[int, _Open] = {}
        self._building: dict[int, Call] = {}
        self._listeners: dict[int, Callable[[FrameType], None]] = {}
        self._unwound: dict[FunctionId, History] = {}  # by an exception that may yet end the program
        self._spool = Spool()
        self._is_on = False
        self.listen(DataLoader.__init__, self._note_batch_size)
        self.listen(functools.singledispatch(len).register, self.readers.note_dispatched)
        self.listen(SCRIPTS_A_FUNCTION, self.readers.note_scripted)

    def listen(self, function: Any, listener: Callable[[FrameType], None]) -> None:
        """To each call of a library's function."""
        self._listeners[id(written_function(function).__code__)] = listener

    def construction_of(self, value: object) -> Call | None:
        return self._constructions.get(id(value))

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Compiled code would hide its calls, so there is none."""
        on_event, before = self._profile_function(), (sys.getprofile(), threading.getprofile())
        with torch.compiler.set_stance("force_eager"), self._spool.collecting(self._add_from_worker):
            self._is_on = True
            threading.setprofile(on_event)
            sys.setprofile(on_event)
            try:
                yield
                self._note_going_on()
            finally:
                self._is_on, self.was_displaced = False, sys.getprofile() is not on_event
                sys.setprofile(before[0])
                threading.setprofile(before[1])

    def _profile_function(self) -> Callable[[FrameType, str, Any], None]:
        """It runs at every call of the program, so it is kept flat."""
        listeners, opened, building, is_users_file = self._listeners, self._open, self._building, frames.is_users_file

        def on_event(frame: FrameType, event: str, value: Any) -> None:
            if event == "call":
                if is_users_file(frame.f_code.co_filename):
                    self._guarded(self._enter, frame, None)
                elif id(frame.f_code) in listeners and self._is_on:
                    listeners[id(frame.f_code)](frame)
            elif event == "return" and (id(frame) in opened or id(frame) in building):
                if is_users_file(frame.f_code.co_filename):  # a dead generator's id may be any frame's by now
                    self._guarded(self._leave, frame, value)

        return on_event

    def _guarded(self, step: Callable[[FrameType, History, Any], None], frame: FrameType, value: Any) -> None:
        history = self._history_of(frame.f_code, frame.f_globals) if self._is_on else None
        if history is None:
            return

        def give_up(fault: Finding) -> None:
            history.obstacle = "shapecontracts failed on it"
            self.faults.append(fault)

        function = history.id
        with guard(Place(function.path, function.line), function.name, give_up), no_modes(), no_dispatch_modes():
            step(frame, history, value)

    def _history_of(self, code: CodeType, namespace: dict[str, Any]) -> History | None:
        if id(code) not in self._watched:
            function = frames.id_of(code)
            if function.path not in as_started:
                remember(function.path)
            self.namespaces[function.path] = namespace
            history = History(function, namespace)
            known = self.histories.setdefault(function, history) if frames.is_defined(code) else None
            self._watched[id(code)] = code, known
        return self._watched[id(code)][1]

    def _enter(self, frame: FrameType, history: History, _: object) -> None:
        if not frames.is_starting(frame):
            return
        self._open.pop(id(frame), None)
        if frame.f_code.co_name == "__init__" and frame.f_code.co_argcount:
            self._note_construction(frame)
        if not history.is_worth_watching() or is_captured() or is_jit_tracing():
            return
        arguments, tensors = frames.arguments_of(frame), list[tuple[Path, Tensor]]()
        values = describe_all(arguments, tensors)
        if any(isinstance(seen, Other) and seen.kind == "Proxy" for _, seen in values):
            self.readers.note_proxies(frame)
            return
        if _are_traced(tensors):
            return
        self._note_going_on()
        history.has_tensors |= bool(tensors)
        self.handovers.note(history.id, tensors)
        wants_sample = history.wants_sample(values, owner_in(frame.f_code, arguments))
        if wants_sample and any(map(_cleans_up, arguments.values())):
            wants_sample, history.why_unsampled = False, "an argument has a `__del__`, which must not be put off"
        if len(self._open) >= _MOST_OPEN:
            del self._open[next(iter(self._open))]
        sample = Sample.of(frame, arguments) if wants_sample else None
        self._open[id(frame)] = _Open(history, values, sample, bool(tensors))

    def _leave(self, frame: FrameType, history: History, value: Any) -> None:
        if built := self._building.pop(id(frame), None):
            built.end()
        call = self._open.pop(id(frame), None)
        if call is None or call.history is not history:
            return
        if frames.is_resumable(frame.f_code) and not frames.has_returned(frame):
            self._open[id(frame)] = call._replace(sample=None) if value is not None else call
        if not frames.hands_out(frame, value):
            if not frames.is_resumable(frame.f_code):
                self._unwound[history.id] = history
            return
        self._note_going_on()
        tensors: list[tuple[Path, Tensor]] = []
        row = Row((*call.values, (RESULT, describe(value, tensors, (RESULT,)))), frame.f_lineno)
        if _are_traced(tensors):
            return
        history.has_tensors |= bool(tensors) or (isinstance(row.result, Other) and row.result.has_tensor_fields)
        self.handovers.note(history.id, tensors)
        if history.add(row):
            self._spool.send(history.id, row)
        if call.sample and (tensors or call.has_tensors):
            call.sample.end(row, value)
            history.add_sample(call.sample)

    def _note_going_on(self) -> None:
        """So the program has caught what was last raised."""
        while self._unwound:
            self._unwound.popitem()[1].has_caught_errors = True

    def _add_from_worker(self, function: FunctionId, row: Row) -> None:
        history = self.histories.setdefault(function, History(function, self.namespaces.get(function.path, {})))
        history.has_tensors |= any(row.arrays())
        history.add(row)

    def _note_construction(self, frame: FrameType) -> None:
        made = frame.f_locals[frame.f_code.co_varnames[0]]
        count = self._constructed.get(type(made), 0)
        if id(made) in self._constructions or count >= _MOST_CONSTRUCTIONS or not type(made).__weakrefoffset__:
            return
        self._constructed[type(made)] = count + 1
        self._constructions[id(made)] = self._building[id(frame)] = construction(frame)
        weakref.finalize(made, self._constructions.pop, id(made), None)

    def _note_batch_size(self, frame: FrameType) -> None:
        if type(size := frame.f_locals["batch_size"]) is int and size > 1:
            self.batch_sizes.add(size)


def _are_traced(tensors: list[tuple[Path, Tensor]]) -> bool:
    """As by torch.export, whose sizes may be symbols."""
    return any(is_fake(tensor) or type(tensor).__name__ == "FunctionalTensor" for _, tensor in tensors)


def _cleans_up(value: object) -> bool:
    code = getattr(getattr(type(value), "__del__", None), "__code__", None)
    return code is not None and frames.is_users_file(code.co_filename)
