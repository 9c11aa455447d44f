"""Spells the names that hints need as a file can, and adds the imports that it lacks."""

import ast
import collections
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from ...dryrun.sharing import is_users_module
from ...edits.document import Document
from ...findings.finding import Edit
from ...findings.source import Function, first_line

Import = ast.Import | ast.ImportFrom
_ALIASES = {"shapecontracts": "sc"}
_KNOWN_LIBRARIES = ("torch", "jaxtyping", "shapecontracts")


class Imports:
    def __init__(self, document: Document, namespace: Mapping[str, Any], line: int) -> None:
        """They must be there before `line` runs."""
        self._document, self._namespace = document, namespace
        self._statements = [node for node in document.tree.body if isinstance(node, Import) and node.lineno < line]
        self._bindings = collections.Counter(_bound_names(document.tree))
        self._members: dict[str, set[str]] = collections.defaultdict(set)
        self._modules: dict[str, str] = {}

    def member(self, module: str, name: str) -> str:
        """`Tensor`, or `torch.Tensor` where the file means something else by that."""
        for statement in self._from_imports(module):
            for own in (alias.asname or alias.name for alias in statement.names if alias.name == name):
                if self._bindings[own] == 1:
                    return own
        is_typing = module == "collections.abc" and self._is_imported_from("typing", name)
        if is_typing:
            return name
        if self._is_taken(name) or module == "shapecontracts" or (name == "Tensor" and self._writes_torch_tensor()):
            return f"{self.module(module)}.{name}"
        self._members[module].add(name)
        return name

    def module(self, module: str) -> str:
        for alias in (alias for node in self._statements if isinstance(node, ast.Import) for alias in node.names):
            if alias.name == module or (not alias.asname and alias.name.startswith(f"{module}.")):
                return alias.asname or module
        candidates = (_ALIASES.get(module, module), module, f"_{module.replace('.', '_')}")
        name = next(name for name in candidates if not self._is_taken(name.partition(".")[0]))
        return self._modules.setdefault(module, name)

    def edits(self) -> list[Edit]:
        edits, new = [], []
        for module, names in self._members.items():
            if extended := next(self._from_imports(module), None):
                edits += [self._joining(extended, name) for name in sorted(names)]
            else:
                new.append(f"from {module} import {', '.join(sorted(names))}")
        new += [f"import {module}" + f" as {name}" * (name != module) for module, name in self._modules.items()]
        statements = sorted((ast.parse(text).body[0] for text in new), key=self._order)
        return [*edits, *map(self._placing, statements)]

    def _from_imports(self, module: str) -> Iterator[ast.ImportFrom]:
        for node in self._statements:
            if isinstance(node, ast.ImportFrom) and (node.module, node.level) == (module, 0):
                if node.names[0].name != "*":
                    yield node

    def _is_imported_from(self, module: str, name: str) -> bool:
        aliases = (alias for node in self._from_imports(module) for alias in node.names)
        return self._bindings[name] == 1 and any(alias.name == name and not alias.asname for alias in aliases)

    def _is_taken(self, name: str) -> bool:
        return name in self._bindings or name in self._namespace

    def _writes_torch_tensor(self) -> bool:
        hints = (getattr(node, "annotation", getattr(node, "returns", None)) for node in ast.walk(self._document.tree))
        return any(hint is not None and "torch.Tensor" in ast.unparse(hint) for hint in hints)

    def _joining(self, statement: ast.ImportFrom, name: str) -> Edit:
        """In order, and on a line of its own if the others are."""
        document = self._document
        later = next((alias for alias in statement.names if _member_order(alias.name) > _member_order(name)), None)
        indent = document.indent(later or statement.names[-1])
        gap = " " if indent is None else f"\n{indent}"
        if later:
            return document.inserting(document.start(later), f"{name},{gap}")
        return document.inserting(document.end(statement.names[-1]), f",{gap}{name}")

    def _order(self, statement: ast.stmt) -> tuple[int, bool, str]:
        """As isort has it: the standard library, then packages, then the project; `import` before `from`."""
        assert isinstance(statement, Import)
        is_from = isinstance(statement, ast.ImportFrom)
        module = getattr(statement, "module", None) or statement.names[0].name
        package = module.partition(".")[0]
        if package == "__future__":
            section = 0
        elif package in sys.stdlib_module_names and not getattr(statement, "level", 0):
            section = 1
        else:
            is_installed = package in _KNOWN_LIBRARIES or not is_users_module(sys.modules.get(package))
            section = 2 if is_installed and not getattr(statement, "level", 0) else 3
        return section, is_from, module.lower()

    def _placing(self, new: ast.stmt) -> Edit:
        document, text, order = self._document, ast.unparse(new), self._order(new)
        alone = [node for node in self._statements if self._is_alone(node)]
        section = [node for node in alone if self._order(node)[0] == order[0]]
        if earlier := [node for node in section if self._order(node) <= order]:
            return document.inserting((document.end(earlier[-1])[0] + 1, 0), f"{text}\n")
        if section:
            return document.inserting((section[0].lineno, 0), f"{text}\n")
        if earlier := [node for node in alone if self._order(node) <= order]:
            gap = "\n" * self._opens_section(new)
            return document.inserting((document.end(earlier[-1])[0] + 1, 0), f"{gap}{text}\n")
        body = document.tree.body[ast.get_docstring(document.tree) is not None :]
        first = next(node for node in body if getattr(node, "module", None) != "__future__")
        line = first_line(first) if isinstance(first, Function | ast.ClassDef) else first.lineno
        return document.inserting((line, 0), f"{text}\n" + "\n" * self._closes_section(new))

    def _section_of(self, new: ast.stmt) -> list[tuple[int, bool, str]]:
        texts = [f"from {module} import x" for module in self._members if not any(self._from_imports(module))]
        orders = (self._order(ast.parse(text).body[0]) for text in (*texts, *map("import {}".format, self._modules)))
        return sorted(order for order in orders if order[0] == self._order(new)[0])

    def _opens_section(self, new: ast.stmt) -> bool:
        return self._section_of(new)[0] == self._order(new)

    def _closes_section(self, new: ast.stmt) -> bool:
        return self._section_of(new)[-1] == self._order(new)

    def _is_alone(self, statement: ast.stmt) -> bool:
        """No other statement shares its lines."""
        lines = range(statement.lineno, self._document.end(statement)[0] + 1)
        others = (node for node in self._document.tree.body if node is not statement)
        return not any(node.lineno in lines or node.end_lineno in lines for node in others)


def _member_order(name: str) -> tuple[int, str]:
    """Constants, classes, and then the rest."""
    if name.isupper() and len(name) > 1:
        return 0, name.lower()
    return 1 if name[0].isupper() else 2, name.lower()


def _bound_names(tree: ast.Module) -> Iterator[str]:
    """In any scope, as a class's own `Tensor` would hide the module's from its methods' hints."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.alias):
            yield node.asname or node.name.partition(".")[0]
        elif isinstance(node, Function | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.arg):
            yield node.arg
