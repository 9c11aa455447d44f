"""`explain`."""

import functools
import inspect
import sys
import threading
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any, TypeVar, cast

from ..findings.errors import ContractError, warn
from ..findings.finding import Finding, Place
from .gates import current_listener
from .idle import hint_if_idle
from .lookahead import Opening
from .relays import passed_over
from .settling import SettlingWatcher
from .tracebacks import explain_uncaught
from .workers import follow_forks

F = TypeVar("F", bound=Callable[..., Any])


class _Shift:
    """One thread's watcher and its open blocks. Those of tasks and generators end in any order, and on any thread."""

    def __init__(self, watcher: SettlingWatcher) -> None:
        self.watcher = watcher
        self.thread = threading.current_thread()
        self.blocks: list[Explaining] = []

    def open(self, block: "Explaining", opener: FrameType) -> None:
        if not self.blocks:
            self.watcher.start(Opening(id(opener), opener.f_code, opener.f_lineno))
        self.blocks.append(block)
        self._follow_blocks()
        if block.is_full and self.watcher.is_asleep:
            self.watcher.wake()
            self.watcher.arm()

    def close(self, block: "Explaining") -> None:
        del self.blocks[max(at for at, other in enumerate(self.blocks) if other is block)]
        if self.blocks:
            self._follow_blocks()
        elif current_listener() is self.watcher:
            self.watcher.stop()
        else:
            self.watcher.abandon()

    def _follow_blocks(self) -> None:
        self.watcher.warn, self.watcher.adds_notes = self.blocks[-1].on_warning, self.blocks[-1].adds_notes
        self.watcher.is_full = any(block.is_full for block in self.blocks)


_this_thread = threading.local()


class Explaining:
    """What `explain()` returns. It can be used again and from several threads, and warns once for each line."""

    def __init__(
        self, on_warning: Callable[[Finding], None] = warn, full: bool = False, adds_notes: bool = True
    ) -> None:
        self.on_warning, self.is_full, self.adds_notes = on_warning, full, adds_notes
        self._warned: set[Place] = set()
        self._own = threading.local()  # kept, so that a decorated step settles over its calls
        self._open: list[_Shift | None] = []
        self._closing = threading.Lock()

    def __enter__(self) -> None:
        listener = current_listener()
        if isinstance(listener, SettlingWatcher) and listener.is_abandoned:
            listener.stop()
            listener = None
        if listener is None:
            follow_forks()
            if not hasattr(self._own, "shift"):
                self._own.shift = _Shift(SettlingWatcher(self.on_warning, self._warned))
            _this_thread.shift = self._own.shift
        is_in_dry_run = listener is not None and not isinstance(listener, SettlingWatcher)  # which sees everything
        shift = None if is_in_dry_run else _this_thread.shift
        if shift is not None:
            shift.open(self, sys._getframe(1))
        self._open.append(shift)

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        with self._closing:
            here = [shift for shift in self._open if shift is None or shift.thread is threading.current_thread()]
            shift = (here or self._open)[-1]
            self._open.remove(shift)
        if shift is None:
            return
        try:
            if error is not None:
                explain_uncaught(error, shift.watcher)
        finally:
            shift.close(self)

    def __call__(self, function: F) -> F:
        is_suspendable = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
        if not callable(function) or isinstance(function, type) or is_suspendable:
            raise ContractError("@explain() decorates a function; around a class or a generator, use `with explain():`")

        @passed_over
        async def awaited(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        @passed_over
        def called(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            with self:
                return function(*args, **kwargs)

        return cast(F, functools.wraps(function)(awaited if inspect.iscoroutinefunction(function) else called))


def explain(*, full: bool = False) -> Explaining:
    """Diagnose torch's shape errors, and warn of silent ones, in a `with` block or a decorated function.

    torch's exception goes on as it is, with a Finding added as a note. Only the calling thread is watched, and
    only until its steps repeat; new code and new shapes are watched when they come. `full` watches every step.
    """
    if not isinstance(full, bool):
        raise ContractError(f"full must be True or False, not {type(full).__name__}")
    hint_if_idle(sys._getframe(1))
    return Explaining(full=full)
