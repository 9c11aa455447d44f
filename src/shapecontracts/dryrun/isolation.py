"""Undoes what a run does outside its copy of the model: random numbers drawn, and shared caches filled."""

import contextlib
import functools
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from ..findings.frames import Owner, owner_of
from ..rules.fakes import is_fake

_CACHED_FUNCTION = type(functools.cache(len))
_LARGEST_CACHE = 10_000  # anything longer is data


@contextlib.contextmanager
def random_state_kept(model: nn.Module) -> Iterator[None]:
    devices = {tensor.device for tensor in (*model.parameters(), *model.buffers())}
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        if numpy_random := sys.modules.get("numpy.random"):
            stack.callback(numpy_random.set_state, numpy_random.get_state())
        for device in devices:
            backend = getattr(torch, device.type, None)
            if backend and hasattr(backend, "get_rng_state"):
                stack.callback(backend.set_rng_state, backend.get_rng_state(device), device)
        yield


@contextlib.contextmanager
def no_fakes_left(model: nn.Module) -> Iterator[None]:
    """Takes fake tensors out of the class attributes, globals and `lru_cache`s of the model's code again."""
    owners: set[Any] = set()
    for cls in {base for kind in set(map(type, model.modules())) for base in kind.__mro__[:-1]}:
        home = sys.modules.get(cls.__module__)
        if home and owner_of(getattr(home, "__file__", None) or "") is not Owner.MACHINERY:
            owners |= {cls, home}
    with contextlib.ExitStack() as stack:
        for owner in owners:
            before = dict(vars(owner))
            stack.callback(_restore, vars(owner), before, functools.partial(_set_attribute, owner))
            for value in before.values():
                _guard(value.__func__ if type(value) in (staticmethod, classmethod) else value, stack)
        yield


def _guard(value: Any, stack: contextlib.ExitStack) -> None:
    if type(value) is _CACHED_FUNCTION:
        misses = value.cache_info().misses
        stack.callback(lambda: value.cache_clear() if value.cache_info().misses != misses else None)
    elif issubclass(type(value), dict) and len(value) < _LARGEST_CACHE:
        stack.callback(_restore, value, dict(dict.items(value)), functools.partial(_set_item, value))
    elif type(value) is list and len(value) < _LARGEST_CACHE:
        before = list(value)
        stack.callback(lambda: value.__setitem__(slice(None), before) if _holds_fakes(value) else None)


def _restore(now: Any, before: dict[Any, Any], put: Callable[..., None]) -> None:
    for key, value in list(dict.items(now) if isinstance(now, dict) else now.items()):
        if value is not before.get(key) and _holds_fakes(value):
            put(key, *([before[key]] if key in before else []))


def _set_attribute(owner: object, name: str, *value: object) -> None:
    if value:
        setattr(owner, name, *value)
    else:
        delattr(owner, name)


def _set_item(entries: dict[Any, Any], key: object, *value: object) -> None:
    if value:
        entries[key] = value[0]
    else:
        del entries[key]


def _holds_fakes(value: object, depth: int = 2) -> bool:
    if depth and type(value) in (list, tuple, dict):
        items: Any = value.values() if isinstance(value, dict) else value
        return any(_holds_fakes(item, depth - 1) for item in items)
    return is_fake(value)
