"""Spells the names that hints need as a file can, and adds the imports that it lacks."""

import ast
import collections
import importlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...edits.document import Document
from ...findings.finding import Edit
from ...findings.source import Function
from .placing import Import, adding, joining

_ALIASES = {"shapecontracts": "sc"}


class Imports:
    def __init__(self, document: Document, namespaces: Sequence[Mapping[str, Any]], line: int) -> None:
        """They must be there before `line` runs. `namespaces` are the file's, and all that its names may flow into."""
        self._document, self._namespaces, self._line = document, namespaces, line
        self._statements = [node for node in document.tree.body if isinstance(node, Import) and node.lineno < line]
        self._bindings = collections.Counter(_bound_names(document.tree))
        self._members: dict[str, set[str]] = collections.defaultdict(set)
        self._modules: dict[str, str] = {}

    def member(self, module: str, name: str) -> str:
        """`Tensor`, or `torch.Tensor` where the file means something else by that."""
        for source in (module, "typing") if module == "collections.abc" else (module,):
            aliases = (alias for statement in self._from_imports(source) for alias in statement.names)
            for own in (alias.asname or name for alias in aliases if alias.name == name):
                if self._bindings[own] == 1:
                    return own
        is_taken = self._is_taken(name, getattr(importlib.import_module(module), name))
        if is_taken or module in _ALIASES or (name == "Tensor" and self._writes_torch_tensor()):
            return f"{self._module(module)}.{name}"
        if module != "builtins":
            self._members[module].add(name)
        return name

    def edits(self) -> list[Edit]:
        edits, new = [], []
        for module, names in self._members.items():
            if extended := next(self._from_imports(module), None):
                edits += [joining(self._document, extended, name) for name in sorted(names)]
            else:
                new.append(f"from {module} import {', '.join(sorted(names))}")
        for module, name in self._modules.items():
            new.append(f"import {module}" if name == module else f"import {module} as {name}")
        return [*edits, *adding(self._document, new, self._line)]

    def _module(self, module: str) -> str:
        for alias in (alias for node in self._statements if isinstance(node, ast.Import) for alias in node.names):
            if alias.name == module or (not alias.asname and alias.name.startswith(f"{module}.")):
                return alias.asname or module
        meant = importlib.import_module(module.partition(".")[0])
        names = [name for name in (_ALIASES.get(module, module), module) if not self._is_taken(name, meant)]
        return self._modules.setdefault(module, next(iter(names), f"{module.replace('.', '_')}_"))

    def _from_imports(self, module: str) -> Iterator[ast.ImportFrom]:
        for node in self._statements:
            if isinstance(node, ast.ImportFrom) and (node.module, node.level) == (module, 0):
                if node.names[0].name != "*":
                    yield node

    def _is_taken(self, dotted: str, meant: object) -> bool:
        name = dotted.partition(".")[0]
        if self._namespaces[0].get(name) is meant and self._bindings[name] <= 1:  # as by `try: import torch`
            return False
        return name in self._bindings or any(names.get(name, meant) is not meant for names in self._namespaces)

    def _writes_torch_tensor(self) -> bool:
        hints = (getattr(node, "annotation", getattr(node, "returns", None)) for node in ast.walk(self._document.tree))
        return any(hint is not None and "torch.Tensor" in ast.unparse(hint) for hint in hints)


def _bound_names(scope: ast.AST) -> Iterator[str]:
    """In each scope that a hint is read in: a class's own `dict` hides the builtin from its methods' hints."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, ast.arg):
            yield node.arg
        elif isinstance(node, Function | ast.ClassDef):
            yield node.name
        inner = (part for part in ast.walk(node) if part is not node)
        if not isinstance(node, Function) or any(isinstance(part, Function) for part in inner):
            yield from _bound_names(node)
