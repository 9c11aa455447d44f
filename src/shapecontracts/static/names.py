"""Looks names up: in scopes, across the user's modules, and in the stubs."""

import abc
import ast
import builtins
import math
import sys
import types
from typing import Any

import torch

from ..findings.source import Function as FunctionNode
from ..findings.source import text_of
from .project import Source
from .state import Frame, State
from .values import UNKNOWN, Class, External, Function, Scope

_LIBRARIES = frozenset({"torch", "einops", "jaxtyping", "shapecontracts", "numpy", *sys.stdlib_module_names})
_MISSING = object()


def torch_object(name: str) -> Any:
    """What a dotted name means in torch. It reads modules' dicts, so nothing further is imported."""
    first, *rest = name.split(".")
    found: Any = torch if first == "torch" else None
    for part in rest:
        found = vars(found).get(part) if isinstance(found, types.ModuleType) else None
    return found


def external(name: str) -> Any:
    """A library's constant as its value, and anything else by name."""
    is_mathematical = name.startswith("math.") or name in ("numpy.pi", "numpy.e", "numpy.inf")
    value = getattr(math, name.partition(".")[2], None) if is_mathematical else torch_object(name)
    is_constant = isinstance(value, float | torch.dtype | torch.memory_format) or name == "torch.newaxis"
    return value if is_constant else External(name.replace("typing_extensions.", "typing."))


class Names(State):
    @abc.abstractmethod
    def define_function(self, node: FunctionNode, owner: Class | None = None) -> Any: ...

    @abc.abstractmethod
    def define_class(self, node: ast.ClassDef) -> Any: ...

    def lookup(self, name: str, scope: Scope | None = None) -> Any:
        scope = scope or self.frame.scope
        while scope.parent is not None:
            if name in scope.names:
                return self.current(scope.names[name])
            scope = scope.parent
        value = self._global(scope.source, name)
        if value is _MISSING:
            return External(f"builtins.{name}") if name in vars(builtins) else UNKNOWN
        return self.current(value)

    def store(self, name: str, value: Any) -> None:
        scope = self.frame.scope
        if name in scope.outer_names:
            while scope.parent is not None and (name in scope.outer_names or name not in scope.names):
                scope = scope.parent
            value = value if self.region is None else UNKNOWN
        scope.names[name] = value

    def scope_of(self, source: Source) -> Scope:
        return self.modules.setdefault(source, Scope(source))

    def _global(self, source: Source, name: str) -> Any:
        """A module's names are worked out when first asked for, each from the one statement that binds it."""
        scope, bindings = self.scope_of(source), source.bindings(source.tree)
        if name in scope.names:
            return scope.names[name]
        scope.names[name] = _MISSING  # ends a cycle of imports
        if name in bindings:
            value = self.bound_value(name, bindings[name], scope)
            is_constant = isinstance(value, External | Source | Class | Function)
            scope.names[name] = UNKNOWN if name in source.changed_names and not is_constant else value
        for star in reversed(bindings.get("*", []) if name not in bindings else []):
            assert isinstance(star, ast.ImportFrom)
            module = self.import_module(source.absolute(star), source)
            found = self._global(module, name) if isinstance(module, Source) else _starred(module.name, name)
            if found is not _MISSING:
                scope.names[name] = found
                break
        return scope.names[name]

    def bound_value(self, name: str, statements: list[ast.stmt], scope: Scope, owner: Class | None = None) -> Any:
        statements = [statement for statement in statements if not _is_only_a_signature(statement, name)]
        if not statements or (
            len(statements) > 1 and not all(isinstance(s, ast.Import | ast.ImportFrom) for s in statements)
        ):
            return UNKNOWN
        statement = statements[0]
        with self.within(Frame(scope)), self.unsure(doubt=True, may_not_run=False):
            if isinstance(statement, ast.Import | ast.ImportFrom):
                return self.imported(statement, name)[name]
            if isinstance(statement, FunctionNode):
                return self.define_function(statement, owner)
            if isinstance(statement, ast.ClassDef):
                return self.define_class(statement)
        value = assigned_to(name, statement)
        return UNKNOWN if value is None else self.aside(value, scope)

    def imported(self, node: ast.Import | ast.ImportFrom, only: str | None = None) -> dict[str, Any]:
        source, values = self.frame.scope.source, {}
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            if name == "*" or only not in (None, name):
                continue
            if isinstance(node, ast.Import):
                values[name] = self.import_module(alias.name if alias.asname else name, source)
            else:
                values[name] = self.member(self.import_module(source.absolute(node), source), alias.name)
        return values

    def import_module(self, name: str, importer: Source) -> Source | External:
        is_library = name.partition(".")[0] in _LIBRARIES or name == "typing_extensions"
        return (None if is_library or importer.is_stub else self.project.module(name, importer)) or External(name)

    def member(self, module: Source | External, name: str) -> Any:
        value = self._global(module, name) if isinstance(module, Source) else _MISSING
        if value is not _MISSING:
            return self.current(value)
        # A folder without __init__.py is a package too.
        inner = self.import_module(f"{module.name}.{name}".lstrip("."), self.frame.scope.source)
        return inner if isinstance(inner, Source) else external(inner.name)

    def stub_for(self, name: str) -> Any:
        """The signature that a stub gives for a dotted name, or for `torch.Tensor.method`."""
        module, _, member = name.rpartition(".")
        for folder in self.project.stubs:
            source = self.project.stub(module, folder)
            if source is not None and member in source.bindings(source.tree):
                found = self._global(source, member)
                return found if isinstance(found, Function) else None  # not what the stub merely imports
        return None


def _is_only_a_signature(statement: ast.stmt, name: str) -> bool:
    """An overload, or a property's setter."""
    decorators = [text_of(decorator) for decorator in getattr(statement, "decorator_list", ())]
    return any(text.endswith("overload") or text in (f"{name}.setter", f"{name}.deleter") for text in decorators)


def assigned_to(name: str, statement: ast.stmt) -> ast.expr | None:
    if isinstance(statement, ast.AnnAssign) or type(statement).__name__ == "TypeAlias":
        value: ast.expr | None = getattr(statement, "value", None)
        return value
    for target in statement.targets if isinstance(statement, ast.Assign) else ():
        if isinstance(statement, ast.Assign) and getattr(target, "id", None) == name:
            return statement.value
        if (
            isinstance(statement, ast.Assign)
            and isinstance(target, ast.Tuple)
            and isinstance(statement.value, ast.Tuple)
        ):
            if len(target.elts) == len(statement.value.elts):
                pairs = zip(target.elts, statement.value.elts, strict=True)
                return next((part for each, part in pairs if getattr(each, "id", None) == name), None)
    return None


def _starred(module: str, name: str) -> Any:
    """What `from module import *` brings, for the libraries that we know."""
    is_known = module in ("jaxtyping", "typing", "math") or module.startswith("torch")
    return external(f"{module}.{name}") if is_known and hasattr(sys.modules.get(module), name) else _MISSING
