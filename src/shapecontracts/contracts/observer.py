"""Lets a watcher of operations learn the declared names, and add what it knows to a broken contract."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Protocol

from ..dims.matching import Claim
from ..findings.finding import Finding
from ..rules.declared import Breach
from .modes import state
from .tracing import is_captured


class Observer(Protocol):
    def entered(self, contract: object, claims: Sequence[Claim]) -> None: ...

    def left(self, contract: object, claims: Sequence[Claim]) -> None: ...

    def refined(self, finding: Finding, breach: Breach) -> Finding: ...


_this_thread = threading.local()
_counting = threading.Lock()


def current_observer() -> Observer | None:
    return None if is_captured() or not state.observers else getattr(_this_thread, "observer", None)


@contextlib.contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """While anyone observes, contracts take the general path."""
    before, _this_thread.observer = getattr(_this_thread, "observer", None), observer
    with _counting:
        state.observers += 1
    try:
        yield
    finally:
        _this_thread.observer = before
        with _counting:
            state.observers -= 1
