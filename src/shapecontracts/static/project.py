"""Finds and reads the user's files and the stubs. No torch here."""

import ast
import functools
import hashlib
import importlib.util
import io
import linecache
import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..findings.source import Function, parse_quietly

_MENTIONS_TENSORS = re.compile(r"\b(?:torch|jaxtyping|shapecontracts)\b")
_MUTATORS = frozenset("append extend insert pop remove clear update setdefault sort reverse add add_module".split())
_PACKAGE = Path(__file__).parent.parent


class SettingsError(Exception):
    """`[tool.shapecontracts]` can't be used."""


def stub_folders(start: str) -> list[str]:
    """The user's folders from the nearest pyproject.toml, then ours."""
    ours = next(folder for folder in (_PACKAGE / "stubs", _PACKAGE.parent.parent / "stubs") if folder.is_dir())
    here = Path(start).absolute()
    file = next(
        (folder / "pyproject.toml" for folder in (here, *here.parents) if (folder / "pyproject.toml").is_file()), None
    )
    if file is None:
        return [str(ours)]
    try:
        settings = tomllib.loads(file.read_text("utf-8-sig")).get("tool", {}).get("shapecontracts", {})
    except (OSError, ValueError) as error:
        raise SettingsError(f"{file} cannot be read: {error}") from None
    folders = settings.get("stubs", []) if isinstance(settings, dict) and set(settings) <= {"stubs"} else None
    if not isinstance(folders, list) or not all(isinstance(folder, str) for folder in folders):
        raise SettingsError(f'{file}: [tool.shapecontracts] has one setting, a list of folders: stubs = ["shapes"]')
    if missing := [folder for folder in folders if not (file.parent / folder).is_dir()]:
        raise SettingsError(f"{file}: the stubs folder {missing[0]!r} does not exist")
    return [*(str(file.parent / folder) for folder in folders), str(ours)]


def digest(path: str) -> str:
    try:
        return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:16]
    except OSError:
        return ""


@dataclass(eq=False)
class Source:
    path: str
    name: str
    text: str
    tree: ast.Module
    _bindings: dict[ast.AST, dict[str, list[ast.stmt]]] = field(default_factory=dict)

    @property
    def is_stub(self) -> bool:
        return self.path.endswith(".pyi")

    def absolute(self, node: ast.ImportFrom) -> str:
        """The name of the module that a `from` imports from."""
        if not node.level:
            return node.module or ""
        parts = self.name.split(".") + ["__init__"] * (Path(self.path).stem == "__init__")
        return ".".join([*parts[: -node.level], *filter(None, [node.module])])

    def bindings(self, scope: ast.Module | ast.ClassDef) -> dict[str, list[ast.stmt]]:
        """The statements that bind each name of a module or a class body. Star imports are under "*"."""
        if scope not in self._bindings:
            found = self._bindings[scope] = {}
            for statement in _statements(scope):
                for name in _bound_by(statement):
                    found.setdefault(name, []).append(statement)
        return self._bindings[scope]

    @functools.cached_property
    def changed_names(self) -> frozenset[str]:
        """Names whose value is changed somewhere after it is bound, so that the binding alone doesn't tell it."""
        declared = {name for node in ast.walk(self.tree) if isinstance(node, ast.Global) for name in node.names}
        return frozenset(declared | {path[0] for path in _changed_paths(self.tree)})


def _changed_paths(scope: ast.AST) -> Iterator[list[str]]:
    """`["self", "cache"]` for `self.cache = x`, `self.cache[0] = x` or `self.cache.append(x)`."""
    for node in ast.walk(scope):
        is_store = isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load)
        if is_store or (isinstance(node, ast.Attribute) and node.attr in _MUTATORS):
            path: list[str] = []
            while isinstance(node, ast.Attribute | ast.Subscript):
                path, node = [getattr(node, "attr", ""), *path], node.value
            yield [getattr(node, "id", ""), *path]


@functools.lru_cache(maxsize=4096)
def attributes_changed_by(method: Function) -> frozenset[str]:
    return frozenset(path[1] for path in _changed_paths(method) if path[0] == "self" and path[1] not in _MUTATORS)


def _statements(scope: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(scope):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, Function | ast.ClassDef | ast.expr):
            yield from _statements(child)


def _bound_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, Function | ast.ClassDef):
        return [statement.name]
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
    if isinstance(statement, ast.AnnAssign) and statement.value is None:
        return []
    parts = [child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr | ast.withitem)]
    return [
        node.id
        for part in parts
        for node in ast.walk(part)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    ]


def module_name(path: str) -> tuple[str, str]:
    """A file's dotted name, and the folder that it is imported from."""
    file = Path(path)
    parts, folder = [] if file.stem == "__init__" else [file.stem], file.parent
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        parts.insert(0, folder.name)
        folder = folder.parent
    return ".".join(parts), str(folder)


class Project:
    """`shadows` maps a path to the file that holds its unsaved text. `locate` may know where a module is."""

    def __init__(
        self,
        stubs: list[str],
        shadows: Mapping[str, str] | None = None,
        locate: Callable[[str], str | None] | None = None,
    ) -> None:
        self.stubs = stubs
        self.shadows = shadows or {}
        self.read: set[str] = set()  # every file that has had a say since this was last cleared
        self._locate = locate
        self._sources: dict[str, Source | None] = {}
        self._found: dict[tuple[str, ...], str | None] = {}

    def load(self, path: str, name: str | None = None) -> Source:
        """Raises OSError, SyntaxError or ValueError if Python couldn't read the file either."""
        self.read.add(path)
        if (source := self._sources.get(path)) is None:
            text = importlib.util.decode_source(Path(self.shadows.get(path, path)).read_bytes())
            # Messages quote their lines from linecache; with no time stamp, it keeps them as given.
            linecache.cache[path] = (len(text), None, io.StringIO(text).readlines(), path)
            source = self._sources[path] = Source(path, name or module_name(path)[0], text, parse_quietly(text, path))
        return source

    def module(self, name: str, importer: Source) -> Source | None:
        """One of the user's modules. Installed packages aren't followed."""
        depth = importer.name.count(".") + (Path(importer.path).stem == "__init__")
        root = str(Path(importer.path).parents[min(depth, len(Path(importer.path).parents) - 1)])
        roots = (root, os.getcwd(), os.path.join(os.getcwd(), "src"))
        return self._open(self._find(name, ".py", roots) or (self._locate and self._locate(name)) or None, name)

    def stub(self, name: str, folder: str) -> Source | None:
        return self._open(self._find(name, ".pyi", (folder,)), name)

    def _find(self, name: str, suffix: str, roots: tuple[str, ...]) -> str | None:
        key = (name, suffix, *roots)
        if key not in self._found:
            stems = [os.path.join(root, *name.split(".")) for root in roots] if name else []
            paths = (path for stem in stems for path in (os.path.join(stem, f"__init__{suffix}"), stem + suffix))
            self._found[key] = next(filter(os.path.isfile, paths), None)
        return self._found[key]

    def _open(self, path: str | None, name: str) -> Source | None:
        if path is None or (path in self._sources and self._sources[path] is None):
            return None
        try:
            return self.load(path, name)
        except (OSError, SyntaxError, ValueError, RecursionError):
            self._sources[path] = None
            return None

    def concerns_tensors(self, source: Source) -> bool:
        """Whether the file, or a module that it imports, is worth loading torch for."""
        if _MENTIONS_TENSORS.search(source.text):
            return True
        imports = [node for nodes in source.bindings(source.tree).values() for node in nodes]
        names = [source.absolute(node) for node in imports if isinstance(node, ast.ImportFrom)]
        names += [alias.name for node in imports if isinstance(node, ast.Import) for alias in node.names]
        modules = (self.module(name, source) for name in dict.fromkeys(names))
        return any(module and _MENTIONS_TENSORS.search(module.text) for module in modules)
