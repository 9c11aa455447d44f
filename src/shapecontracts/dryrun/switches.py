"""Has an attribute that all threads share answer the thread of a dry run with a copy, and the others as before."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

Copy = Callable[[Any], Any]

_this_thread = threading.local()


@contextlib.contextmanager
def switched_to(copy: Copy | None) -> Iterator[None]:
    before, _this_thread.copy = getattr(_this_thread, "copy", None), copy
    try:
        yield
    finally:
        _this_thread.copy = before


class Switch:
    """Stands in a class, a module or a table of hooks. Whatever inspects it sees the original."""

    __slots__ = ("__weakref__", "_original")

    def __init__(self, original: Any) -> None:
        self._original = original

    def _chosen(self) -> Any:
        copy = getattr(_this_thread, "copy", None)
        return copy(self._original) if copy else self._original

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        chosen = self._chosen()
        bind = getattr(type(chosen), "__get__", None)
        return bind(chosen, instance, owner) if bind else chosen

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._chosen()(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._original)


class _DataSwitch(Switch):
    """For a property, which comes before an instance's own attributes."""

    __slots__ = ()

    def __set__(self, instance: object, value: object) -> None:
        self._chosen().__set__(instance, value)

    def __delete__(self, instance: object) -> None:
        self._chosen().__delete__(instance)


def is_switch(value: object) -> bool:
    return issubclass(type(value), Switch)


def switch(owner: Any, key: Any, stack: contextlib.ExitStack) -> None:
    """Until the stack is closed. The owner is a class, a module or a dict."""
    entries = owner if isinstance(owner, dict) else vars(owner)
    original = entries.get(key)
    if original is None or is_switch(original):  # a dry run within a dry run
        return
    put = functools.partial(type.__setattr__, owner) if isinstance(owner, type) else entries.__setitem__
    ours = _DataSwitch(original) if hasattr(type(original), "__set__") else Switch(original)
    put(key, ours)
    stack.callback(lambda: put(key, original) if entries.get(key) is ours else None)
