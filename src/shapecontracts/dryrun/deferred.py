"""Containers that copy an item when it is read, so that what a run never looks at costs nothing."""

import functools
import types
from collections.abc import Callable
from typing import Any

Copy = Callable[[Any], Any]


class _Deferred:
    def __init__(self, originals: list[Any], copy: Copy) -> None:
        self._originals, self._copy = originals, copy

    @functools.cached_property
    def _ids(self) -> frozenset[int]:
        return frozenset(map(id, self._originals))

    def _own(self, item: Any) -> Any:
        return self._copy(item) if id(item) in self._ids else item


def _after_copying_all(method: Callable[..., Any]) -> Callable[..., Any]:
    def read(self: Any, *args: Any, **kwargs: Any) -> Any:
        self._copy_all()
        return method(self, *args, **kwargs)

    return read


class DeferredList(_Deferred, list[Any]):
    def __init__(self, original: list[Any], copy: Copy) -> None:
        list.__init__(self, original)
        _Deferred.__init__(self, list(original), copy)

    def __getitem__(self, index: Any) -> Any:
        item = list.__getitem__(self, index)
        return list(map(self._own, item)) if isinstance(index, slice) else self._own(item)

    def __iter__(self) -> Any:
        return map(self._own, list.__iter__(self))

    def __reversed__(self) -> Any:
        return map(self._own, list.__reversed__(self))

    def __radd__(self, other: list[Any]) -> list[Any]:
        return [*other, *self]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def pop(self, index: Any = -1) -> Any:
        return self._own(list.pop(self, index))

    def _copy_all(self) -> None:
        self[:] = list(self)

    __add__, __mul__, __rmul__, __eq__, __contains__, copy, count, index, remove, sort = (
        _after_copying_all(getattr(list, name))
        for name in "__add__ __mul__ __rmul__ __eq__ __contains__ copy count index remove sort".split()
    )


class DeferredDict(_Deferred, dict[Any, Any]):
    def __init__(self, original: dict[Any, Any], copy: Copy) -> None:
        dict.__init__(self, original)
        _Deferred.__init__(self, list(dict.values(self)), copy)

    def __getitem__(self, key: Any) -> Any:
        return self._own(dict.__getitem__(self, key))

    def __iter__(self) -> Any:
        """With this overridden, `dict(self)` and `**self` go through `__getitem__`."""
        return dict.__iter__(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def get(self, key: Any, default: Any = None) -> Any:
        return self._own(dict.get(self, key, default))

    def pop(self, key: Any, *default: Any) -> Any:
        return self._own(dict.pop(self, key, *default))

    def setdefault(self, key: Any, default: Any = None) -> Any:
        return self._own(dict.setdefault(self, key, default))

    def _copy_all(self) -> None:
        self.update({key: self[key] for key in self})

    items, values, popitem = (_after_copying_all(getattr(dict, name)) for name in ("items", "values", "popitem"))


class Globals(DeferredDict):
    """Python asks a subclass of dict for each global that a function reads, and stores into it directly."""

    def __init__(self, original: dict[str, Any], copy: Copy, builtins: dict[str, Any]) -> None:
        super().__init__(original, copy)
        self._original, self._names_at_first = original, frozenset(self)
        self["__builtins__"] = builtins

    def __missing__(self, name: str) -> Any:
        """An import, or the first call of a contract, may have added the name since."""
        if name in self._names_at_first:
            raise KeyError(name)
        value = self[name] = self._copy(self._original[name])
        return value


def module_over(names: Globals, original: types.ModuleType) -> types.ModuleType:
    """A module whose attributes are these globals."""

    class Module(types.ModuleType):
        def __getattribute__(self, name: str) -> Any:
            try:
                return names if name == "__dict__" else names[name]
            except KeyError:
                return getattr(original, name)

        def __setattr__(self, name: str, value: Any) -> None:
            names[name] = value

    return Module(original.__name__)
