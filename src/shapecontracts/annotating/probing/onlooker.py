"""Looks on during one replay: the calls inside it, and each size that the code gives a name."""

import collections
import contextlib
import enum
import sys
import time
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

from torch import Tensor

from ...diagnose.modes import no_modes
from ...rules.roles import sure_roles
from ..declared import declared_variables
from ..observing import frames
from ..observing.samples import owner_in
from ..reading import pattern_names, size_variables
from ..rows import RESULT, FunctionId, Row, Values, describe, describe_all, is_array
from .fence import check_builtin, check_call
from .operations import TooLong

_CALLS_OF_A_FUNCTION = 4
_USES_OF_AN_OPERATION = 6


class Source(enum.IntEnum):
    """Where a name is from, the best first."""

    DECLARED = enum.auto()
    SETTING = enum.auto()
    ATTRIBUTE = enum.auto()
    VARIABLE = enum.auto()
    ROLE = enum.auto()


class Label(NamedTuple):
    source: Source
    name: str
    function: FunctionId | None  # whose name it is
    place: object = None  # the same in each replay


class Onlooker:
    def __init__(self, seconds: float) -> None:
        self.rows: dict[tuple[FunctionId, int], Row] = {}  # by the number of the call
        self.labels: dict[Label, int] = {}
        self.codes: dict[int, CodeType] = {}
        self._deadline = time.monotonic() + seconds
        self._open: dict[int, tuple[int, Values]] = {}
        self._counts: collections.Counter[object] = collections.Counter()

    @contextlib.contextmanager
    def looking(self) -> Iterator[None]:
        before = sys.getprofile()
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(before)

    def look_at_operation(self, name: str, args: tuple[Any, ...]) -> None:
        if args and isinstance(args[0], Tensor) and (roles := sure_roles(name, args)):
            if (number := self._next(name)) < _USES_OF_AN_OPERATION:
                self._label_axes(Source.ROLE, roles, args[0], None, (name, number))

    def _next(self, what: object) -> int:
        self._counts[what] += 1
        return self._counts[what] - 1

    def _on_event(self, frame: FrameType, event: str, value: Any) -> None:
        if time.monotonic() > self._deadline:
            raise TooLong("it takes too long")
        if event == "c_call":
            check_builtin(value)
        if event not in ("call", "return"):
            return
        is_from_user = frame.f_back is not None and frames.is_users_file(frame.f_back.f_code.co_filename)
        if frames.is_users_file(frame.f_code.co_filename):
            with no_modes():
                if event == "call":
                    self._enter(frame)
                else:
                    self._leave(frame, value)
        elif event == "call":
            check_call(frame, is_from_user)
        elif is_from_user and frame.f_globals.get("__package__") == "einops":
            with no_modes():
                self._read_pattern(frame, value)

    def _enter(self, frame: FrameType) -> None:
        code = frame.f_code
        if frames.is_defined(code) and frames.is_starting(frame):
            self.codes[id(code)] = code
            self._open.pop(id(frame), None)
            if (number := self._next(id(code))) < _CALLS_OF_A_FUNCTION:
                self._open[id(frame)] = number, describe_all(frames.arguments_of(frame), [])

    def _leave(self, frame: FrameType, value: Any) -> None:
        if id(frame) not in self._open or not frames.is_defined(frame.f_code) or not frames.hands_out(frame, value):
            return
        number, values = self._open.pop(id(frame))
        function = frames.id_of(frame.f_code)
        self.rows[function, number] = Row((*values, (RESULT, describe(value, [], (RESULT,)))), frame.f_lineno)
        variables = frame.f_locals
        owner = owner_in(frame.f_code, variables)
        named = {
            Source.ATTRIBUTE: getattr(owner, "__dict__", {}),
            Source.VARIABLE: {name: variables.get(name) for name in size_variables(frame.f_code)},
        }
        for source, sizes in named.items():
            for name, size in sizes.items():
                if type(size) is int and not name.startswith("_"):
                    self.labels[Label(source, name, function, number)] = size
        for name, dims in declared_variables(frame.f_code).items():
            if is_array(tensor := variables.get(name)):
                self._label_axes(Source.DECLARED, dims.titles(tensor.dim()), tensor, function, (name, number))

    def _read_pattern(self, frame: FrameType, result: Any) -> None:
        pattern, tensor = frame.f_locals.get("pattern"), frame.f_locals.get("tensor")
        if isinstance(pattern, str) and frame.f_back is not None:
            function = frames.id_of(frame.f_back.f_code)
            for side, its_tensor in zip(pattern.split("->"), (tensor, result), strict=False):
                names = pattern_names(side)
                if is_array(its_tensor) and len(names) == its_tensor.dim():
                    self._label_axes(Source.VARIABLE, names, its_tensor, function, (side, frame.f_back.f_lineno))

    def _label_axes(
        self, source: Source, names: Sequence[str | None], tensor: Any, function: FunctionId | None, place: object
    ) -> None:
        for name, size in zip(names, tensor.shape, strict=False):
            if name:
                self.labels.setdefault(Label(source, name, function, place), size)
