"""`%load_ext shapecontracts`"""

from typing import Any

from .extension import Extension

_loaded: dict[Any, Extension] = {}  # by its shell


def load(shell: Any) -> None:
    if shell not in _loaded:
        _loaded[shell] = Extension(shell)
        _loaded[shell].load()


def unload(shell: Any) -> None:
    if shell in _loaded:
        _loaded.pop(shell).unload()
