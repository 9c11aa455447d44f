"""One parsed file, and what can be read from its syntax alone. No torch here."""

import ast
import functools
import importlib.util
import io
import itertools
import tokenize
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..findings.source import Function, last_name, own_nodes, per_node, text_of

MUTATORS = frozenset(
    "append extend insert pop remove clear update setdefault sort reverse add add_module merge_from_file "
    "merge_from_list __setattr__ __setitem__".split()
)
IMPORTS = (ast.Import, ast.ImportFrom)
UNREADABLE = (OSError, SyntaxError, ValueError, LookupError, RecursionError, MemoryError)
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def decoded(content: bytes) -> str:
    return importlib.util.decode_source(content)


def as_saved(text: str) -> bytes:
    """An editor's text, in the encoding that its coding line names."""
    encoding, _ = tokenize.detect_encoding(io.BytesIO(text.encode(errors="replace")).readline)
    return text.encode(encoding, "replace")


@dataclass(eq=False)
class Source:
    path: str
    name: str
    text: str
    tree: ast.Module
    _bindings: dict[ast.AST, dict[str, list[ast.stmt]]] = field(default_factory=dict)
    _changes: dict[str, bool] = field(default_factory=dict)
    _definitions: dict[str, ast.stmt | None] = field(default_factory=dict)

    @property
    def is_stub(self) -> bool:
        return self.path.endswith(".pyi")

    @functools.cached_property
    def lines(self) -> list[str]:
        return self.text.removesuffix("\n").split("\n")

    def bindings(self, scope: ast.Module | ast.ClassDef | None = None) -> dict[str, list[ast.stmt]]:
        """The statements that bind each name of the module or of a class body. Star imports are under "*"."""
        scope = scope or self.tree
        if scope not in self._bindings:
            found = self._bindings[scope] = {}
            for statement in statements_in(scope):
                for name in _bound_by(statement):
                    found.setdefault(name, []).append(statement)
        return self._bindings[scope]

    def definition(self, name: str) -> ast.stmt | None:
        """The one import, def or class that gives a global its value, which can be followed whenever it is needed."""
        if name not in self._definitions:
            self._definitions[name] = self._sole_definition(name)
        return self._definitions[name]

    def _sole_definition(self, name: str) -> ast.stmt | None:
        statements = self.bindings().get(name, [])
        are_imports = all(isinstance(statement, IMPORTS) for statement in statements)
        if statements and are_imports and len({_imported(statement, name) for statement in statements}) == 1:
            return statements[0]
        return statements[0] if len(statements) == 1 and isinstance(statements[0], DEFINITIONS) else None

    @functools.cached_property
    def _variables_used(self) -> dict[ast.stmt, set[str]]:
        variables = {name for name in self.bindings() if self.definition(name) is None}
        return {
            statement: variables & _names_in(statement) for statement in self.tree.body if not is_main_guard(statement)
        }

    def statements_behind(self, name: str) -> list[ast.stmt]:
        """The module's own statements that may have a say in a variable's value, in order."""
        names, found = {name}, set()
        while more := [s for s, used in self._variables_used.items() if s not in found and used & names]:
            found.update(more)
            names.update(*(self._variables_used[statement] for statement in more))
        return [statement for statement in self.tree.body if statement in found]

    def may_change(self, name: str) -> bool:
        """Whether a function or the main block may change a global, so that the import alone doesn't tell its value."""
        if name not in self._changes:
            mentioning = (function for function, text in self._functions if name in text or not name.isascii())
            is_changed = any(name in outer_names_changed_by(function) for function in mentioning)
            self._changes[name] = is_changed or name in self._changed_at_top_level
        return self._changes[name]

    @functools.cached_property
    def _functions(self) -> list[tuple[Function, str]]:
        """Each with its text, which is far quicker to search than its tree."""
        lines, found = self.lines, []
        scopes: list[ast.AST] = [self.tree]
        while scopes:
            inner = [statement for statement in statements_in(scopes.pop()) if isinstance(statement, DEFINITIONS)]
            scopes += inner
            found += [function for function in inner if isinstance(function, Function)]
        return [(function, "".join(lines[function.lineno - 1 : function.end_lineno])) for function in found]

    @functools.cached_property
    def _changed_at_top_level(self) -> frozenset[str]:
        names: set[str] = set()
        for statement in self.tree.body:
            roots = {path[0] for path in changed_paths(statement)} if not isinstance(statement, DEFINITIONS) else set()
            if is_main_guard(statement):
                names |= roots | stored_names(statement)
            names |= {root for root in roots if isinstance(self.definition(root), ast.ClassDef)}
        return frozenset(names)

    @functools.cached_property
    def has_main_guard(self) -> bool:
        return any(map(is_main_guard, self.tree.body))


def is_main_guard(statement: ast.AST) -> bool:
    return isinstance(statement, ast.If) and text_of(statement.test) == "__name__ == '__main__'"


def _imported(statement: ast.stmt, name: str) -> tuple[object, ...]:
    assert isinstance(statement, IMPORTS)
    alias = next(alias for alias in statement.names if bound_name(alias) == name)
    return getattr(statement, "module", None), alias.name if alias.asname else name


def bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _names_in(statement: ast.stmt) -> set[str]:
    if isinstance(statement, DEFINITIONS):
        return {statement.name}
    inner = (name for node in statements_in(statement) for name in _bound_by(node))
    return {*_bound_by(statement), *inner, *(node.id for node in own_nodes(statement) if isinstance(node, ast.Name))}


def stored_names(*nodes: ast.AST) -> set[str]:
    inner = itertools.chain.from_iterable(map(ast.walk, nodes))
    return {node.id for node in inner if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}


@per_node
def attributes_used(scope: ast.AST) -> frozenset[str]:
    return frozenset(node.attr for node in ast.walk(scope) if isinstance(node, ast.Attribute))


@per_node
def changed_paths(scope: ast.AST) -> list[list[str]]:
    """`["self", "cache"]` for `self.cache = x`, `self.cache[0] = x` or `self.cache.append(x)`."""
    return list(_changed_paths(scope))


def _changed_paths(scope: ast.AST) -> Iterator[list[str]]:
    for node in ast.walk(scope):
        changed: ast.expr
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            changed = node
        elif isinstance(node, ast.Attribute) and node.attr in MUTATORS:
            changed = node.value
        elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "setattr" and node.args:
            changed = node.args[0]
        else:
            continue
        path: list[str] = []
        while isinstance(changed, ast.Attribute | ast.Subscript):
            path = [changed.attr, *path] if isinstance(changed, ast.Attribute) else []
            changed = changed.value
        if isinstance(changed, ast.Name):
            yield [changed.id, *path]


@per_node
def outer_names_changed_by(function: Function | ast.Lambda) -> frozenset[str]:
    nodes = list(ast.walk(function))
    declared = {name for node in nodes if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    stored = stored_names(function)
    own = (stored - declared) | {node.arg for node in nodes if isinstance(node, ast.arg)}
    return frozenset((declared & stored) | ({path[0] for path in changed_paths(function)} - own))


def statements_in(scope: ast.AST) -> Iterator[ast.stmt]:
    waiting = list(ast.iter_child_nodes(scope))[::-1]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.stmt):
            yield node
        if not isinstance(node, (*DEFINITIONS, ast.expr)):
            waiting += list(ast.iter_child_nodes(node))[::-1]


def _bound_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, DEFINITIONS):
        return [] if _is_only_a_signature(statement) else [statement.name]
    if isinstance(statement, IMPORTS):
        return list(map(bound_name, statement.names))
    if isinstance(statement, ast.AnnAssign) and statement.value is None:
        return []
    parts = [child for child in ast.iter_child_nodes(statement) if isinstance(child, ast.expr | ast.withitem)]
    loops = [node.target for part in parts for node in ast.walk(part) if isinstance(node, ast.comprehension)]
    return sorted(stored_names(*parts) - (stored_names(*loops) - stored_names(*getattr(statement, "targets", ()))))


def _is_only_a_signature(statement: Function | ast.ClassDef) -> bool:
    """An overload, or a property's setter."""
    return any(last_name(node) in ("overload", "setter", "deleter") for node in statement.decorator_list)
