"""Imports the few libraries that are asked about their own shapes, and never the project's files. No torch here."""

import contextlib
import importlib
import importlib.util
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..findings.frames import INSTALL_FOLDERS

LIBRARIES = ("torch", "torchvision", "timm", "transformers", "einops", "numpy", "jaxtyping")
_DEEPEST_RECURSION = 6000  # a call of the user's takes a few dozen of ours

_project_folders: list[Path] = []


def _is_the_projects(entry: str) -> bool:
    path = Path(entry).absolute()
    is_pythons = path.is_relative_to(os.path.dirname(os.__file__))
    is_installed = is_pythons or any(part in INSTALL_FOLDERS for part in path.parts)
    is_ours = path == Path(__file__).parents[2]
    return not is_installed and not is_ours and any(path.is_relative_to(folder) for folder in _project_folders)


def keep_apart_from(folder: str) -> None:
    """From now on, nothing is imported from the folder, which `python -m` and PYTHONPATH may have put on the path."""
    _project_folders[:] = [Path(folder).absolute()]
    sys.path[:] = [entry for entry in sys.path if not _is_the_projects(entry)]


@contextlib.contextmanager
def apart_from(folders: Iterable[str]) -> Iterator[None]:
    """The same for these folders, while inside."""
    path, limit = sys.path[:], sys.getrecursionlimit()
    _project_folders[:] = [Path(folder).absolute() for folder in folders]
    sys.path[:] = [entry for entry in path if not _is_the_projects(entry)]
    sys.setrecursionlimit(max(limit, _DEEPEST_RECURSION))
    try:
        yield
    finally:
        sys.path[:] = path
        sys.setrecursionlimit(limit)


def library(name: str) -> Any:
    """The module; None if it isn't installed, or is broken."""
    package = name.partition(".")[0]
    assert package in LIBRARIES, package
    try:
        spec = importlib.util.find_spec(package)
        if spec is None or spec.origin is None or _is_the_projects(spec.origin):
            return None
        return importlib.import_module(name)
    except Exception:  # such as a torchvision that was built for another torch
        return None
