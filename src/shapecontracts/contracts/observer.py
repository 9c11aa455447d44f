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


def set_observer(observer: Observer | None) -> None:
    _this_thread.observer = observer


def count_observers(change: int) -> None:
    """While anyone observes, contracts take the general path."""
    with _counting:
        state.observers += change


@contextlib.contextmanager
def observing(observer: Observer) -> Iterator[None]:
    before = getattr(_this_thread, "observer", None)
    set_observer(observer)
    count_observers(1)
    try:
        yield
    finally:
        set_observer(before)
        count_observers(-1)
