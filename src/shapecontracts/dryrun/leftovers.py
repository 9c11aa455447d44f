"""Takes a run's tensors out of the caches of installed libraries again, whose code runs as it is."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor, nn
from torch.nn.utils import parametrize

from ..findings.frames import Owner, owner_of
from ..rules.fakes import is_fake
from .references import CACHED_FUNCTION
from .sharing import ATOMS

_LARGEST_CACHE = 10_000  # anything longer is data
_ABSENT = object()

IsLeftover = Callable[[object], bool]


@contextlib.contextmanager
def no_tensors_left(model: nn.Module, real_ones_too: bool) -> Iterator[None]:
    """In the class attributes, globals and `lru_cache`s of the layers' code. Real ones may be another thread's."""
    owners: set[Any] = {parametrize}
    for cls in {base for kind in set(map(type, model.modules())) for base in kind.__mro__[:-1]}:
        home = sys.modules.get(cls.__module__)
        if home and owner_of(getattr(home, "__file__", None) or "") is not Owner.MACHINERY:
            owners |= {cls, home}
    is_leftover = functools.partial(_holds, _is_tensor if real_ones_too else is_fake)
    with contextlib.ExitStack() as stack:
        for owner in owners:
            before = dict(vars(owner))
            stack.callback(_restore, vars(owner), before, functools.partial(_set_attribute, owner), is_leftover)
            for value in before.values():
                _guard(value.__func__ if type(value) in (staticmethod, classmethod) else value, stack, is_leftover)
        yield


def _guard(value: Any, stack: contextlib.ExitStack, is_leftover: IsLeftover) -> None:
    if type(value) is CACHED_FUNCTION:
        misses = value.cache_info().misses
        stack.callback(lambda: value.cache_clear() if value.cache_info().misses != misses else None)
    elif issubclass(type(value), dict) and len(value) < _LARGEST_CACHE:
        stack.callback(_restore, value, dict(dict.items(value)), functools.partial(_set_item, value), is_leftover)
    elif type(value) is list and len(value) < _LARGEST_CACHE:
        stack.callback(_restore_list, value, list(value), is_leftover)


def _restore(now: Any, before: dict[Any, Any], put: Callable[[Any, Any], None], is_leftover: IsLeftover) -> None:
    """Plain values go back with the tensors, as they may say that the cache is filled."""
    entries = list(dict.items(now) if isinstance(now, dict) else now.items())
    changed = [(key, value) for key, value in entries if value is not before.get(key)]
    if not any(is_leftover(value) for _, value in changed):
        return
    for key, value in changed:
        if is_leftover(value) or type(value) in ATOMS:
            put(key, before.get(key, _ABSENT))


def _restore_list(now: list[Any], before: list[Any], is_leftover: IsLeftover) -> None:
    known = set(map(id, before))
    if any(id(item) not in known and is_leftover(item) for item in now):
        now[:] = before


def _set_attribute(owner: object, name: str, value: object) -> None:
    if value is _ABSENT:
        delattr(owner, name)
    else:
        setattr(owner, name, value)


def _set_item(entries: dict[Any, Any], key: object, value: object) -> None:
    if value is _ABSENT:
        del entries[key]
    else:
        entries[key] = value


def _is_tensor(value: object) -> bool:
    return issubclass(type(value), Tensor)  # `isinstance` would believe a proxy, and run its code


def _holds(is_wanted: IsLeftover, value: object, depth: int = 2) -> bool:
    if depth and type(value) in (list, tuple, dict):
        items: Any = value.values() if isinstance(value, dict) else value
        return any(_holds(is_wanted, item, depth - 1) for item in items)
    return is_wanted(value)
