"""Extends a model's copy to the user's code: its globals, its modules and its classes' attributes."""

import builtins
import contextlib
import enum
import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from ..diagnose.modes import no_modes
from ..rules.fakes import fakes_paused
from . import wrappers
from .bulk import Bulk
from .copies import Copier
from .deferred import Globals, module_over
from .layouts import is_immutable
from .sharing import is_contract_wrapper, is_unchanging, is_users_function, is_users_module, leads_to_users_code
from .switches import is_switch, switch, switched_to

_ABSENT = object()


def is_only_thread() -> bool:
    return threading.active_count() == 1 and len(sys._current_frames()) == 1


class World(Copier):
    """The user's functions get globals of their own, each of which is copied when it is first read.

    Classes can't be copied, as libraries know them by identity. Their attributes are switched instead.
    """

    def __init__(self, convert: Callable[[Tensor], Tensor], bulk: Bulk) -> None:
        super().__init__(convert, bulk=bulk)
        self._globals: dict[int, Globals] = {}
        self._builtins = vars(builtins) | {"__import__": self._import}
        self._undo: contextlib.ExitStack | None = None
        self._codes: list[types.CodeType] = []
        self._threads: list[threading.Thread] = []

    def is_running(self) -> bool:
        return self._undo is not None

    @contextlib.contextmanager
    def entered(self) -> Iterator[contextlib.ExitStack]:
        """Copy and run in here."""
        with contextlib.ExitStack() as undo, switched_to(self.value):
            self._undo = undo
            try:
                for hooks in wrappers.global_hook_tables():
                    for key in list(hooks):
                        switch(hooks, key, undo)
                self._adopt_new_threads(undo)
                yield undo
            finally:
                self._undo = None
                if not any(thread.is_alive() for thread in self._threads):  # or they may still need copies
                    self.close()

    def _adopt_new_threads(self, undo: contextlib.ExitStack) -> None:
        """A thread that the run starts is a part of it."""
        start = vars(threading.Thread)["start"]

        def start_inside(thread: Any) -> None:
            self._threads.append(thread)
            thread.run = switched_to(self.value)(thread.run)
            start(thread)

        if not is_switch(start):  # else an enclosing run adopts them
            self.pair(start, start_inside)
            switch(threading.Thread, "start", undo)

    def globals_for(self, function: types.FunctionType) -> dict[str, Any]:
        if not is_users_function(function) and not is_contract_wrapper(function):
            return function.__globals__
        self._codes.append(function.__code__)
        return self.own_globals(function.__globals__)

    def own_globals(self, names: dict[str, Any]) -> Globals:
        if id(names) not in self._globals:
            self._globals[id(names)] = self.pair(names, Globals(names, self.value, self._builtins))
        return self._globals[id(names)]

    def _import(self, *args: Any, **kwargs: Any) -> Any:
        """A module that is first imported during the run outlives it, and must not be made of copies."""
        with switched_to(None), fakes_paused(), no_modes():
            module = __import__(*args, **kwargs)
        return self.value(module)

    def _class_or_module(self, code: type | types.ModuleType) -> Any:
        if isinstance(code, types.ModuleType):
            return module_over(self.own_globals(vars(code)), code) if is_users_module(code) else code
        self.pair(code, code)
        self._all(code.__bases__)
        if self._undo is not None and not is_immutable(code) and not issubclass(code, enum.Enum):
            self._switch_class(code, self._undo)
        return code

    def _switch_class(self, cls: type, undo: contextlib.ExitStack) -> None:
        members = dict(vars(cls))
        users = [name for name, member in members.items() if leads_to_users_code(member)]
        home = sys.modules.get(cls.__module__)
        may_be_from_exec = home is None or cls.__module__ in ("__main__", "builtins")
        is_users = is_users_module(home) or (may_be_from_exec and bool(users))
        if is_users:
            undo.callback(self._restore_class, cls, members, is_only_thread())
        for name in members if is_users else users:  # a library's class may have been given a method
            if _may_hold_state(name, members[name]):
                switch(cls, name, undo)

    def _restore_class(self, cls: type, before: dict[str, Any], was_only_thread: bool) -> None:
        """An assignment to a class can't be diverted. Those that the run's code doesn't spell are another thread's."""
        now = dict(vars(cls))
        changed = [name for name in now | before if now.get(name, _ABSENT) is not before.get(name, _ABSENT)]
        for name in changed:
            if was_only_thread or any(_spells(code, name) for code in self._codes):
                if name in before:
                    type.__setattr__(cls, name, before[name])
                else:
                    type.__delattr__(cls, name)


def _may_hold_state(name: str, member: object) -> bool:
    if is_switch(member) or is_unchanging(type(member)) or name == "__del__":  # the collector may call it at any time
        return False
    is_special = name.startswith("__") and name.endswith("__")
    return not is_special or type(member) in (types.FunctionType, staticmethod, classmethod)


def _spells(code: types.CodeType, name: str) -> bool:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return name in code.co_names or name in code.co_consts or any(_spells(part, name) for part in inner)
