"""How the files of this package say what a library's calls do."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from torch import nn

if TYPE_CHECKING:
    from ..run import Run

F = TypeVar("F", bound=Callable[..., Any])


class Entry(NamedTuple):
    function: Callable[..., Any]
    takes_name: bool
    takes_hidden: bool


CONSTANTS: dict[str, Callable[["Run"], Any]] = {}
MODULE_BASES: set[str] = set()  # classes whose subclasses are modules
_LAYER_FINDERS: list[Callable[[str], type[nn.Module] | None]] = []
_HANDLERS: dict[str, list[Entry]] = {}
_ALIASES: dict[str, str] = {}
_HARMLESS: dict[str, bool] = {}


def follows(*names: str, takes_hidden: bool = False) -> Callable[[F], F]:
    """The decorated function stands for these. It takes the run, and then their arguments.

    A name that ends in a dot covers all that start with it, and the function then takes the full name second.
    Arguments that the function doesn't provide for, or the answer NotImplemented, leave the call unfollowed.
    With `takes_hidden`, it also gets calls with an unknown `*args` (a Spread) or `**kwargs` (under the key MORE).
    """

    def register(function: F) -> F:
        for name in names:
            _HANDLERS.setdefault(name, []).append(Entry(function, name.endswith("."), takes_hidden))
        return function

    return register


def also_known_as(usual: str, *others: str) -> None:
    """Other dotted names of a module or of something in it."""
    _ALIASES.update(dict.fromkeys(others, usual))


def harmless(*names: str, except_for: tuple[str, ...] = ()) -> None:
    """These modules, and all that they return, change none of their arguments."""
    _HARMLESS.update(dict.fromkeys(names, True) | dict.fromkeys(except_for, False))


def finds_layers(function: F) -> F:
    """The decorated function gives the real class for a dotted name, if that is a layer that can run on fakes."""
    _LAYER_FINDERS.append(function)
    return function


def within(module: str, names: str) -> list[str]:
    return [f"{module}.{name}" for name in names.split()]


@functools.cache
def _load() -> None:
    for module in pkgutil.iter_modules(importlib.import_module(__package__).__path__):
        importlib.import_module(f"{__package__}.{module.name}")


def _prefixes(dotted: str) -> list[str]:
    """Longest first."""
    parts = dotted.split(".")
    return [".".join(parts[:count]) for count in range(len(parts), 0, -1)]


@functools.lru_cache(maxsize=8192)
def usual_name(dotted: str) -> str:
    _load()
    prefix = next((prefix for prefix in _prefixes(dotted) if prefix in _ALIASES), None)
    return dotted if prefix is None else _ALIASES[prefix] + dotted[len(prefix) :]


@functools.lru_cache(maxsize=8192)
def handlers_of(dotted: str) -> list[Entry]:
    keys = [dotted, *(f"{prefix}." for prefix in _prefixes(dotted)[1:])]
    return [entry for key in keys for entry in _HANDLERS.get(key, ())]


def is_followed(dotted: str) -> bool:
    """Whether a handler stands for this very name."""
    return dotted in _HANDLERS


@functools.cache
def is_known(package: str) -> bool:
    _load()
    return any(name.partition(".")[0] == package for name in (*_HANDLERS, *_ALIASES, *_HARMLESS))


def is_harmless(dotted: str) -> bool:
    return next((_HARMLESS[prefix] for prefix in _prefixes(dotted) if prefix in _HARMLESS), False)


def layer_class(dotted: str) -> type[nn.Module] | None:
    return next(filter(None, (find(dotted) for find in _LAYER_FINDERS)), None)
