"""Finds and reads the user's files and the stubs. No torch here."""

import ast
import contextlib
import copy
import hashlib
import io
import linecache
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ..findings.frames import INSTALL_FOLDERS
from ..findings.parsing import parse_quietly
from .notebooks import NotebookScript
from .source import IMPORTS, UNREADABLE, Source, decoded

_MENTIONS_TENSORS = re.compile(r"\b(?:torch|torchvision|timm|lightning|pytorch_lightning|jaxtyping|shapecontracts)\b")
# Never taken for the user's own, whatever their folders hold.
_LIBRARIES = frozenset(
    {"torch", "einops", "jaxtyping", "shapecontracts", "numpy", "typing_extensions", *sys.stdlib_module_names}
)
_MOST_FILES_TO_FIND_TORCH = 50


class Interrupted(BaseException):
    """Nobody wants this check any more. Not an Exception, so that nothing takes it for a failed operation."""


def module_name(path: str) -> tuple[str, str]:
    """A file's dotted name, and the folder that it is imported from."""
    file = Path(path)
    parts, folder = [] if file.stem == "__init__" else [file.stem], file.parent
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        parts.insert(0, folder.name)
        folder = folder.parent
    return ".".join(parts), str(folder)


class Found:
    """One of the user's modules. It is parsed when its source is first asked for."""

    def __init__(self, project: "Project", path: str | None, folder: str | None) -> None:
        self._project, self.path, self.folder = project, path, folder

    @property
    def source(self) -> Source | None:
        return None if self.path is None or self._is_overwritten() else self._project.source_if_readable(self.path)

    def _is_overwritten(self) -> bool:
        """By the notebook. The name alone decides, as a kernel may be in any folder."""
        notebook = self._project.notebook
        return notebook is not None and os.path.basename(self.path or "") in notebook.written_files

    def may_export(self, name: str) -> bool:
        if self._is_overwritten():
            return True
        content = self._project.content(self.path) if self.path else None
        return content is not None and (name.encode() in content or b"import *" in content or not name.isascii())


class Project:
    """`locate` may know where a module is. `arguments` is the command line that a checked script would get."""

    def __init__(
        self,
        stubs: Sequence[str],
        arguments: Sequence[str] | None = None,
        locate: Callable[[str], str | None] | None = None,
        check_in: Callable[[], None] | None = None,
    ) -> None:
        self.stubs, self.arguments, self.check_in = stubs, arguments, check_in
        self.unsaved: dict[str, bytes] = {}
        self.read: set[str] = set()  # every path that has had a say since this was last cleared, found or not
        self.dead_ends: set[object] = set()  # the calls that were given up while checking the current file
        self.notebook: NotebookScript | None = None  # the one that is being checked
        self._locate = locate
        self._contents: dict[str, bytes | None] = {}
        self._sources: dict[str, tuple[bytes, Source | None]] = {}
        self._folders: dict[str, bool] = {}
        self._homes: dict[str, str] = {}

    def branch(self) -> "Project":
        """A twin whose unsaved text is its own."""
        twin = copy.copy(self)
        twin.unsaved, twin._sources, twin.dead_ends = dict(self.unsaved), dict(self._sources), set()
        return twin

    @contextlib.contextmanager
    def reading_as_script(self, notebook: NotebookScript) -> Iterator[None]:
        unsaved = self.unsaved
        self.notebook, self.unsaved = notebook, unsaved | {notebook.path: notebook.content}
        try:
            yield
        finally:
            self.notebook, self.unsaved = None, unsaved

    def refresh(self) -> None:
        """Look at the disk again. Files that are unchanged aren't parsed again."""
        for table in (self._contents, self._folders, self._homes):
            table.clear()

    def content(self, path: str) -> bytes | None:
        self.read.add(path)
        if path not in self._contents:
            try:
                self._contents[path] = Path(path).read_bytes() if os.path.isfile(path) else None
            except OSError:
                self._contents[path] = None
        return self.unsaved.get(path, self._contents[path])

    def _is_folder(self, path: str) -> bool:
        self.read.add(path)
        if path not in self._folders:
            self._folders[path] = os.path.isdir(path)
        return self._folders[path]

    def digest(self, path: str) -> str:
        """It changes when what stands at the path does."""
        content = self.content(path)
        if content is None:
            return "folder" if self._is_folder(path) else ""
        return hashlib.sha256(content).hexdigest()[:16]

    def load(self, path: str) -> Source:
        """Raises one of UNREADABLE if Python couldn't read the file either."""
        content = self.content(path)
        content = Path(path).read_bytes() if content is None else content  # for the reason why it can't be read
        before, source = self._sources.get(path, (None, None))
        if source is None or before != content:
            self._sources[path] = content, None
            # Messages quote their lines from linecache; with no time stamp, it keeps them as given.
            lines: list[str] = []
            linecache.cache[path] = (len(content), None, lines, path)
            text = decoded(content)
            lines += io.StringIO(text)
            source = Source(path, module_name(path)[0], text, parse_quietly(text, path))
            self._sources[path] = content, source
        return source

    def source_if_readable(self, path: str) -> Source | None:
        if self._sources.get(path) == (self.content(path), None):
            return None
        try:
            return self.load(path)
        except UNREADABLE:
            return None

    def within(self, folder: str, name: str, suffix: str = ".py") -> Found | None:
        stem = os.path.join(folder, *name.split(".")) if name else folder
        is_folder = self._is_folder(stem)
        if is_folder and self.content(package := os.path.join(stem, f"__init__{suffix}")) is not None:
            return Found(self, package, stem)
        if name and self.content(stem + suffix) is not None:
            return Found(self, stem + suffix, None)
        return Found(self, None, stem) if is_folder else None

    def absolute(self, name: str, importer: Source, script: Source) -> Found | None:
        """One of the user's modules. Installed packages aren't followed."""
        package = name.partition(".")[0]
        if package in _LIBRARIES or importer.is_stub or not name:
            return None
        is_own = package == importer.name.partition(".")[0]
        roots = [
            root for root in self._roots(importer, script) if is_own or os.path.basename(root) not in INSTALL_FOLDERS
        ]
        candidates = [found for root in dict.fromkeys(roots) if (found := self.within(root, name))]
        if file := next((found for found in candidates if found.path), None):
            return file
        if path := self._locate and self._locate(name):
            return Found(self, path, os.path.dirname(path) if Path(path).stem == "__init__" else None)
        return next(iter(candidates), None)

    def _roots(self, importer: Source, script: Source) -> Iterator[str]:
        """Where Python would look, and then the folders that scripts like to add to its path."""
        for source in (script, importer):
            if source.path not in self._homes:
                self._homes[source.path] = module_name(source.path)[1]
            yield self._homes[source.path]
        here = os.getcwd()
        yield from (here, os.path.join(here, "src"))
        if script.has_main_guard or self._homes[script.path] == os.path.dirname(script.path):
            yield from (str(folder) for folder in Path(script.path).parents if folder.is_relative_to(here))

    def imported_from(self, node: ast.ImportFrom, importer: Source, script: Source) -> Found | None:
        if not node.level:
            return self.absolute(node.module or "", importer, script)
        folders = Path(importer.path).parents
        return self.within(str(folders[node.level - 1]), node.module or "") if node.level <= len(folders) else None

    def stubs_of(self, module: str) -> Iterator[Source]:
        for folder in self.stubs if module else ():
            found = self.within(folder, module, ".pyi")
            if found and (source := found.source):
                yield source

    def concerns_tensors(self, script: Source) -> bool:
        """Whether the file, or a module that it leads to, is worth loading torch for."""
        waiting, seen = [script], {script}
        while waiting and len(seen) < _MOST_FILES_TO_FIND_TORCH:
            source = waiting.pop(0)
            if _MENTIONS_TENSORS.search(source.text):
                return True
            for found in self._imported_by(source, script):
                if found and (inner := found.source) and inner not in seen:
                    if _MENTIONS_TENSORS.search(inner.text):
                        return True
                    seen.add(inner)
                    waiting.append(inner)
        return bool(waiting)

    def imports_of(self, source: Source) -> set[str]:
        """The paths of the user's modules that it imports."""
        return {found.path for found in self._imported_by(source, source) if found and found.path}

    def _imported_by(self, source: Source, script: Source) -> Iterator[Found | None]:
        for node in (node for node in ast.walk(source.tree) if isinstance(node, IMPORTS)):
            if isinstance(node, ast.Import):
                yield from (self.absolute(alias.name, source, script) for alias in node.names)
            elif found := self.imported_from(node, source, script):
                yield found
                yield from (self.within(found.folder, alias.name) for alias in node.names if found.folder)
