"""What takes the place of locks, files and other objects that can't be copied."""

import _thread
import csv
import io
import queue
import sys
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, NoReturn

from .sharing import ATOMS

_POLL_SECONDS = 0.05
_QUESTIONS = frozenset({"is_alive", "fileno", "isatty", "readable", "writable", "seekable"})
# Python objects that stand for something outside the process, or outside this thread.
_HANDLES = frozenset(
    {
        "threading.Thread",
        "subprocess.Popen",
        "multiprocessing.process.BaseProcess",
        "multiprocessing.connection._ConnectionBase",
        "multiprocessing.managers.BaseProxy",
        "multiprocessing.pool.Pool",
        "multiprocessing.queues.Queue",
        "asyncio.events.AbstractEventLoop",
    }
)
_PROCESS_LOCKS = frozenset({"multiprocessing.synchronize.Lock", "multiprocessing.synchronize.RLock"})


class Unsafe(BaseException):
    """Ends a run that can't go on without harm. Not an Exception, which the model's own handlers could swallow."""


class Untouchable:
    """A run may hold it and read its plain attributes. Any other use ends the run."""

    def __init__(self, original: Any, is_running: Callable[[], bool]) -> None:
        vars(self).update(_original=original, _is_running=is_running)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._original)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._original, name)
        if type(value) in ATOMS or name in _QUESTIONS:
            return value
        return self._refuse if callable(value) else Untouchable(value, self._is_running)

    def __bool__(self) -> bool:
        return bool(self._original)

    def __repr__(self) -> str:
        return repr(self._original)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        cause = f"the model uses {self._original!r:.80}, which can't be copied"
        raise Unsafe(cause) if self._is_running() else TypeError(cause)

    __call__ = __iter__ = __next__ = __len__ = __getitem__ = __setitem__ = __delitem__ = __contains__ = _refuse
    __enter__ = __exit__ = __setattr__ = _refuse


class File(Untouchable):
    """What is written to it goes nowhere. A file that is only read is opened again, once it is."""

    def __getattr__(self, name: str) -> Any:
        original = self._original
        if original.closed:
            return super().__getattr__(name)
        opens_a_way_to_write = name == "fileno" and original.writable()
        is_question = name in _QUESTIONS and not opens_a_way_to_write
        if is_question or not callable(getattr(original, name)):
            return super().__getattr__(name)
        if original.writable() and name.startswith(("read", "peek")):
            return self._refuse
        if "_twin" not in vars(self):
            vars(self)["_twin"] = self._sink() if original.writable() else self._reopened()
        return getattr(self._twin, name)

    def _sink(self) -> io.IOBase:
        return io.StringIO() if isinstance(self._original, io.TextIOBase) else io.BytesIO()

    def _reopened(self) -> Any:
        original = self._original
        if not isinstance(getattr(original, "name", None), str | bytes):
            self._refuse()
        try:
            position = original.tell()
            twin = open(original.name, original.mode, encoding=getattr(original, "encoding", None))  # noqa: SIM115
        except (OSError, AttributeError):
            self._refuse()
        weakref.finalize(self, twin.close)
        twin.seek(position)
        return twin

    def __iter__(self) -> Any:
        return self

    def __next__(self) -> Any:
        if line := self.readline():
            return line
        raise StopIteration


class _Inline(Executor):
    """Works in the caller's thread, where the dry run is."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            future.set_result(fn(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future


class _Condition(threading.Condition):
    """Behind each queue, event and semaphore. The threads that serve the original know nothing of the copy."""

    def __init__(self, lock: Any) -> None:
        super().__init__(lock)
        self._strangers = set(threading.enumerate())

    def wait(self, timeout: float | None = None) -> bool:
        if timeout is not None:
            return super().wait(timeout)
        while not super().wait(_POLL_SECONDS):
            if self._strangers.issuperset(threading.enumerate()):
                raise Unsafe("the model waits for another thread, which can't be copied")
        return True


def stand_in_for(kind: type) -> Callable[[Any, Any], Any] | None:
    """A function of the original and the copier."""
    bases = {f"{base.__module__}.{base.__qualname__}" for base in kind.__mro__}
    if kind is _thread.LockType:
        return lambda lock, copier: threading.Lock()
    if kind is _thread.RLock or bases & _PROCESS_LOCKS:
        return lambda lock, copier: threading.RLock()
    if issubclass(kind, threading.Condition):
        return lambda condition, copier: _Condition(copier.value(condition._lock))
    if kind is queue.SimpleQueue:
        return lambda original, copier: copier.value(queue.Queue())
    if issubclass(kind, Executor):
        return lambda pool, copier: _Inline()
    if issubclass(kind, io.FileIO | io.TextIOWrapper | io.BufferedReader | io.BufferedWriter | io.BufferedRandom):
        return lambda file, copier: File(file, copier.is_running)
    if "_csv.writer" in bases:
        return lambda writer, copier: csv.writer(io.StringIO(), writer.dialect)
    if bases & _HANDLES:
        return lambda handle, copier: Untouchable(handle, copier.is_running)
    return None


def is_standard_stream(value: object) -> bool:
    return any(value is stream for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__))
