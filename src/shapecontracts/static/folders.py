"""Finds a project's source files, and the scripts among them that lead to a module. No torch here."""

import ast
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..findings.cells import NOTEBOOK
from .project import Project
from .source import DEFINITIONS, IMPORTS, Source

_SKIPPED_FOLDERS = ("__pycache__", "node_modules", "site-packages", "dist-packages")
_MARKS_OF_ENVIRONMENTS = ("pyvenv.cfg", "conda-meta")
_MOST_FOLDERS, _MOST_FILES = 2000, 1000  # a project may well hold its dataset
_LONGEST_CHAIN = 3  # of imports, from a script to the module


def source_files(folder: str, most_folders: int | None = None) -> Iterator[str]:
    for parent, inner, files in itertools.islice(os.walk(folder), most_folders):
        inner[:] = sorted(name for name in inner if not _is_skipped(parent, name))
        yield from (os.path.join(parent, name) for name in sorted(files) if name.endswith((".py", NOTEBOOK)))


def _is_skipped(parent: str, folder: str) -> bool:
    is_environment = any(os.path.exists(os.path.join(parent, folder, mark)) for mark in _MARKS_OF_ENVIRONMENTS)
    return is_environment or folder.startswith(".") or folder in _SKIPPED_FOLDERS


def scripts_importing(project: Project, path: str, folder: str) -> list[Source]:
    """The nearest ones first, by their chain of imports."""
    modules = (file for file in source_files(folder, _MOST_FOLDERS) if file.endswith(".py"))
    others = [file for file in itertools.islice(modules, _MOST_FILES) if file != path]
    scripts: list[Source] = []
    latest = {path}
    for _ in range(_LONGEST_CHAIN):
        names = b"|".join(re.escape(os.fsencode(_imported_as(file))) for file in latest)
        mentions = re.compile(rb"\b(?:%s)\b" % names).search
        mentioning = (project.source_if_readable(file) for file in others if mentions(project.content(file) or b""))
        importers = [source for source in mentioning if source and not latest.isdisjoint(project.imports_of(source))]
        scripts += filter(_is_script, importers)
        latest = {source.path for source in importers}
        others = [file for file in others if file not in latest]
        if not latest:
            break
    return [script for script in scripts if project.concerns_tensors(script)]


def _imported_as(path: str) -> str:
    file = Path(path)
    return file.parent.name if file.stem == "__init__" else file.stem


def _is_script(source: Source) -> bool:
    """It does more than import and define."""
    actions = (statement for statement in source.tree.body if not isinstance(statement, (*IMPORTS, *DEFINITIONS)))
    return any(isinstance(node, ast.Call) for statement in actions for node in ast.walk(statement))
