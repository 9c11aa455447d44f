"""Files that settle sizes: a config in JSON, or one that is run with `exec`. Only their text is read."""

import contextlib
import json
import os
from typing import TYPE_CHECKING, Any

from ..frames import Frame
from ..values.base import Value, is_plain
from ..values.modules import Module
from .registry import CONSTANTS, follows

if TYPE_CHECKING:
    from ..run import Run

_LARGEST_CONFIG = 100_000  # in bytes


class File(Value):
    """An open file, and also its text."""

    title = "a file"

    def __init__(self, path: str | None) -> None:
        self.path = path

    def call_read(self, run: "Run") -> Any:
        return self

    def other_attribute(self, run: "Run", name: str) -> Any:
        return run.harmless("the contents of a file are only known at run time")

    def iterate(self, run: "Run") -> Any:
        return self.other_attribute(run, "").iterate(run)

    def truth(self, run: "Run") -> Any:
        return self.other_attribute(run, "")

    def joined(self, run: "Run", other: "File") -> Any:
        return self if self.path == other.path else File(None)


@follows("builtins.open", "io.open")
def _open(run: "Run", file: Any, mode: Any = "r", *args: Any, **kwargs: Any) -> File:
    if not isinstance(mode, str) or mode.strip("rbt"):
        run.has_written_files = True
    if not isinstance(file, str) or run.has_written_files or not file.endswith((".py", ".json")):
        return File(None)
    paths = [os.path.abspath(os.path.join(folder, file)) for folder in (os.path.dirname(run.source.path), ".")]
    small = (path for path in paths if not os.path.isfile(path) or os.path.getsize(path) <= _LARGEST_CONFIG)
    return File(next((path for path in small if run.project.content(path) is not None), None))


@follows("json.load", "json.loads")
def _load_json(run: "Run", file: Any) -> Any:
    content = run.project.content(file.path) if isinstance(file, File) and file.path else file
    if isinstance(content, str | bytes):
        with contextlib.suppress(ValueError):
            return _settings(run, json.loads(content))
    return NotImplemented


def _settings(run: "Run", value: Any, name: str = "") -> Any:
    if isinstance(value, dict):
        return run.heap.born({key: _settings(run, item, key) for key, item in value.items()})
    if isinstance(value, list):
        return run.heap.born([_settings(run, item, name) for item in value])
    return run.default(value, name)


@follows("builtins.exec")
def _exec(run: "Run", code: Any, *namespaces: Any) -> Any:
    scope = run.frame.scope
    source = run.project.source_if_readable(code.path) if isinstance(code, File) and code.path else None
    if source is None or namespaces or scope.parent is not None or not run.may_go_deeper:
        run.escape([Module(scope.source, None, ""), *scope.names.values(), *namespaces], "`exec` is not followed")
        return None
    with run.within(Frame(scope, source)):
        run.execute(source.tree.body)
    return None


@follows("os.path.join")
def _join(run: "Run", first: Any, *rest: Any) -> Any:
    parts = [first, *rest]
    return os.path.join(*parts) if all(isinstance(part, str) for part in parts) else NotImplemented


class CommandLine(Value):
    """`sys.argv` when no `--args` is given. It may hold anything, but a script is followed without options."""

    title = "the command line"
    is_mutable = True

    def item(self, run: "Run", index: Any) -> Any:
        if isinstance(index, slice) and is_plain(index) and index.stop is None:
            return run.heap.born(["script"][index])
        tag = str(index) if is_plain(index) else ""
        return run.unknown("the command line is only known at run time", hint="`--args` would help", tag=tag)


def _command_line(run: "Run") -> Any:
    """One object for the whole run, as the script may change it."""
    given = run.project.arguments
    return run.patches.setdefault("sys.argv", CommandLine() if given is None else [run.source.path, *given])


CONSTANTS["sys.argv"] = _command_line
