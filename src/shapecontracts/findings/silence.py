"""Hides other people's warnings during work of ours."""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any

_this_thread = threading.local()


class NeverSilenced:
    """Marks our own warning, whose module is too slow to import for a parse: it loads jaxtyping and beartype."""


class _WhileSilenced(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return getattr(_this_thread, "is_silenced", False) and not issubclass(category, NeverSilenced)


_IGNORE = ("ignore", None, _WhileSilenced("SilencedWarning", (Warning,), {}), None, 0)


@contextlib.contextmanager
def warnings_silenced() -> Iterator[None]:
    """`catch_warnings` would act on all threads, and have the program's old warnings shown again."""
    filters: Any = warnings.filters
    was_silenced = getattr(_this_thread, "is_silenced", False)
    _this_thread.is_silenced = True
    filters.insert(0, _IGNORE)
    try:
        yield
    finally:
        _this_thread.is_silenced = was_silenced  # another thread may hold a copy of the filters
        with contextlib.suppress(ValueError):
            filters.remove(_IGNORE)
