"""`explain`."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeVar, cast

from ..findings.errors import ContractError, warn
from ..findings.finding import Finding, Place
from .calls import current_listener
from .tracebacks import explain_uncaught
from .watcher import Watcher
from .workers import follow_forks

F = TypeVar("F", bound=Callable[..., Any])


class Explaining:
    """What `explain()` returns. It can be used again and from several threads, and warns once for each line."""

    def __init__(self, on_warning: Callable[[Finding], None] = warn) -> None:
        self._on_warning = on_warning
        self._warned: set[Place] = set()
        self._open: dict[int, list[tuple[Watcher, contextlib.ExitStack]]] = {}

    def __enter__(self) -> None:
        stack, watcher = contextlib.ExitStack(), current_listener()
        if watcher is None:  # within another block, that one's watcher already sees everything
            follow_forks()
            watcher = Watcher(self._on_warning, seen=self._warned)
            stack.enter_context(watcher.watching())
        self._open.setdefault(threading.get_ident(), []).append((watcher, stack))

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        blocks = self._open[threading.get_ident()]
        watcher, stack = blocks.pop()
        if not blocks:
            del self._open[threading.get_ident()]
        stack.close()
        if error is not None:
            watcher.explain(error, lambda: watcher.scene.refused_outside_operations(error))
            explain_uncaught(error, watcher.records)

    def __call__(self, function: F) -> F:
        is_suspendable = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
        if not callable(function) or isinstance(function, type) or is_suspendable:
            raise ContractError("@explain() decorates a function; around a class or a generator, use `with explain():`")

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        def called(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            with self:
                return function(*args, **kwargs)

        return cast(F, functools.wraps(function)(awaited if inspect.iscoroutinefunction(function) else called))


def explain() -> Explaining:
    """Diagnose torch's shape errors, and warn of silent ones, in a `with` block or a decorated function.

    torch's exception goes on as it is, with a Finding added as a note. Only the calling thread is watched.
    """
    return Explaining()
