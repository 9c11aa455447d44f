"""The process-wide switch between raising, warning and not checking."""

import contextlib
import os
from collections.abc import Iterator
from typing import Literal, get_args

from ..findings.errors import ContractError

Mode = Literal["error", "warn", "off"]
_VARIABLE = "SHAPECONTRACTS_MODE"


class _State:
    """Flags rather than a name, as every checked call reads them."""

    def __init__(self) -> None:
        self.off = False
        self.raises = True
        self.observers = 0

    def __reduce__(self) -> str:
        return "state"  # by reference, for wrappers that cloudpickle copies


state = _State()


def _switch(name: str, asked_by: str) -> None:
    if name not in get_args(Mode):
        raise ContractError(f"{asked_by} must be 'error', 'warn' or 'off', not {name!r}")
    state.off, state.raises = name == "off", name == "error"


def set_mode(name: Mode) -> None:
    """Choose what a broken contract does in this process: raise ("error"), "warn", or nothing ("off")."""
    _switch(name, "the mode")


@contextlib.contextmanager
def mode(name: Mode) -> Iterator[None]:
    """Like `set_mode`, until the block ends. It holds for all threads."""
    before = state.off, state.raises
    set_mode(name)
    try:
        yield
    finally:
        state.off, state.raises = before


_switch(os.environ.get(_VARIABLE, "").strip().lower() or "error", _VARIABLE)
