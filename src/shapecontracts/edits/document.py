"""One version of a file, with what writing into it takes: positions, parents, and how it spells torch's modules."""

import ast
import functools
import importlib.util
from collections.abc import Iterator, Mapping
from string import Template

from ..findings.finding import Edit
from ..findings.parsing import parse_quietly
from ..findings.source import Function, after_docstring, text_of

Position = tuple[int, int]
_MODULES = {"torch": "torch", "nn": "torch.nn", "F": "torch.nn.functional"}
_IMPORTS = {"torch": "import torch", "nn": "from torch import nn", "F": "import torch.nn.functional as F"}


def extent(node: ast.AST) -> tuple[int, ...]:
    return tuple(getattr(node, part, 0) for part in ("lineno", "col_offset", "end_lineno", "end_col_offset"))


class Document:
    """`modules` has the name of each module that a cell can use without importing it."""

    def __init__(self, path: str, content: bytes, modules: Mapping[str, str] | None = None) -> None:
        self.path, self._modules = path, modules or {}
        text = importlib.util.decode_source(content)
        self.lines = text.split("\n")
        self.tree = parse_quietly(text, path)
        self._parents = {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}
        self._expressions = {(type(node), extent(node)): node for node in self._parents if isinstance(node, ast.expr)}

    def own(self, node: ast.AST | None) -> ast.expr | None:
        """This tree's twin of an expression from another parse. None if the file has changed since."""
        twin = self._expressions.get((type(node), extent(node))) if isinstance(node, ast.expr) else None
        return twin if twin and node and ast.dump(twin) == ast.dump(node) else None

    def parent(self, node: ast.AST) -> ast.AST:
        return self._parents[node]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self._parents:
            yield (node := self._parents[node])

    def statement(self, node: ast.AST) -> ast.stmt:
        return next(outer for outer in (node, *self.ancestors(node)) if isinstance(outer, ast.stmt))

    def scope(self, node: ast.AST) -> Function | ast.Module:
        return next(outer for outer in self.ancestors(node) if isinstance(outer, Function | ast.Module))

    def start(self, node: ast.AST) -> Position:
        return self._in_characters(*extent(node)[:2])

    def end(self, node: ast.AST) -> Position:
        return self._in_characters(*extent(node)[2:])

    def _in_characters(self, line: int, offset: int) -> Position:
        return line, len(self.lines[line - 1].encode()[:offset].decode())

    def between(self, start: Position, end: Position) -> str:
        lines = self.lines[start[0] - 1 : end[0]]
        lines[-1] = lines[-1][: end[1]]
        return "\n".join(lines)[start[1] :]

    def text(self, node: ast.AST) -> str:
        return self.between(self.start(node), self.end(node))

    def as_written(self, code: str) -> str:
        """Rules quote keys in Python's own way, as in `config['width']`, which may not be this file's."""
        keyed = (node for node in self._parents if isinstance(node, ast.Subscript) and node.lineno == node.end_lineno)
        for node in keyed if "'" in code else ():
            code = code.replace(text_of(node), self.text(node))
        return code

    def indent(self, node: ast.AST) -> str | None:
        """What stands before the node, if it is the first thing on its line."""
        line, column = self.start(node)
        before = self.lines[line - 1][:column]
        return None if before.strip() else before

    def edit(self, start: Position, end: Position, text: str) -> Edit:
        return Edit(self.path, *start, *end, text)

    def replacing(self, node: ast.AST, text: str) -> Edit:
        return self.edit(self.start(node), self.end(node), text)

    def inserting(self, at: Position, text: str) -> Edit:
        return self.edit(at, at, text)

    @functools.cached_property
    def _imported(self) -> dict[str, str]:
        """The name for each dotted path that the module itself imports."""
        names = dict(self._modules)
        for node in self.tree.body:
            if isinstance(node, ast.ImportFrom) and not node.level:
                names |= {f"{node.module}.{alias.name}": alias.asname or alias.name for alias in node.names}
            for alias in node.names if isinstance(node, ast.Import) else ():
                package = alias.name.partition(".")[0]
                names |= {alias.name: alias.asname} if alias.asname else {package: package}
        return names

    def is_module(self, node: ast.expr) -> bool:
        """As `torch` is in `torch.flatten(x)`. Without an import in sight, as in a notebook, the usual names count."""
        while isinstance(node, ast.Attribute):
            node = node.value
        return isinstance(node, ast.Name) and node.id in (*self._imported.values(), *_MODULES, "np")

    def spelled(self, code: str) -> tuple[str, list[Edit]]:
        """The code with torch's modules as this file names them, and the imports that it lacks."""
        names, imports = {}, []
        for module in (name for name in Template(code).get_identifiers() if name in _MODULES):
            names[module] = self._name_of(_MODULES[module])
            if names[module] is None:
                is_taken = any(isinstance(node, ast.Name) and node.id == module for node in self._parents)
                names[module] = _MODULES[module] if is_taken else module
                imports.append(self._importing(_IMPORTS["torch" if is_taken else module]))
        return self.as_written(Template(code).safe_substitute(names)), imports

    def _name_of(self, dotted: str) -> str | None:
        if dotted in self._imported:
            return self._imported[dotted]
        package, _, member = dotted.rpartition(".")
        outer = self._name_of(package) if package else None
        return outer and f"{outer}.{member}"

    def _importing(self, statement: str) -> Edit:
        """After the imports that open the file, or else before its first statement."""
        body = self.tree.body[after_docstring(self.tree) :]
        first_other = next(at for at, node in enumerate(body) if not isinstance(node, ast.Import | ast.ImportFrom))
        if first_other and self.indent(body[first_other]) is not None:
            return self.inserting((self.end(body[first_other - 1])[0] + 1, 0), f"{statement}\n")
        opening = [body[0], *getattr(body[0], "decorator_list", ())]
        return self.inserting((min(node.lineno for node in opening), 0), f"{statement}\n")
