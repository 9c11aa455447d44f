"""Makes and reads Python objects without running any code of their classes."""

import collections
import contextlib
import functools
import threading
import types
from collections.abc import Sequence
from typing import Any

Fields = dict[Any, Any]  # keyed by the name in `__dict__`, or by the slot's descriptor

_BARE = (list, dict, set, tuple, frozenset)
_CONTAINERS = (*_BARE, collections.OrderedDict, collections.defaultdict, collections.deque)
_BASES = frozenset({*_CONTAINERS, types.SimpleNamespace, threading.local, object})
_IS_IMMUTABLE_TYPE = 1 << 8


def is_immutable(kind: type) -> bool:
    """As are most classes that are written in C."""
    return bool(kind.__flags__ & _IS_IMMUTABLE_TYPE)


class Layout:
    """Where the instances of one class keep their state."""

    def __init__(self, kind: type) -> None:
        self.kind = kind
        self.base: Any = _builtin_base(kind)  # None if a class that we don't know keeps some of it in C
        self.has_fields = kind not in _BARE
        bases = [base for base in kind.__mro__ if "__slots__" in vars(base) or base is collections.defaultdict]
        self._slots = [slot for base in bases for slot in vars(base).values() if _is_slot(slot)]
        self._reader: Any = threading.local if issubclass(kind, threading.local) else object

    def blank_like(self, original: Any, items: Sequence[Any] = ()) -> Any:
        """It starts with the original's own fields, so that it can be hashed before those are copied.

        Only a tuple or a frozenset gets its items now.
        """
        base: Any = self.base or object
        twin = base.__new__(self._copys_class, items) if items else base.__new__(self._copys_class)
        if base is collections.deque:
            base.__init__(twin, (), original.maxlen)
        if self.has_fields:
            self.set_fields(twin, self.fields_of(original))
        return twin

    @functools.cached_property
    def _copys_class(self) -> type:
        """Without a `__del__`, which would close or delete what the original still uses."""
        kind = self.kind
        if not hasattr(kind, "__del__"):
            return kind
        names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
        body = names | {"__del__": lambda self: None, "__slots__": ()}
        return types.new_class(kind.__name__, (kind,), exec_body=lambda namespace: namespace.update(body))

    def fields_of(self, value: object) -> Fields:
        fields = dict(self._dict_of(value))
        for slot in self._slots:
            with contextlib.suppress(AttributeError):  # not set
                fields[slot] = slot.__get__(value)
        return fields

    def set_fields(self, value: object, fields: Fields) -> None:
        named = dict(fields)
        for slot in self._slots:
            if slot in named:
                slot.__set__(value, named.pop(slot))
        self._dict_of(value).update(named)

    def _dict_of(self, value: object) -> dict[str, Any]:
        try:
            names: dict[str, Any] = self._reader.__getattribute__(value, "__dict__")
        except AttributeError:
            return {}
        return names


def _is_slot(member: object) -> bool:
    return type(member) is types.MemberDescriptorType


def _builtin_base(kind: type) -> type | None:
    for base in kind.__mro__:
        if base in _BASES:
            return base
        has_state_in_c = is_immutable(base) and base.__basicsize__ > object.__basicsize__
        if has_state_in_c or type(vars(base).get("__new__")) is types.BuiltinFunctionType:
            break
    return None
