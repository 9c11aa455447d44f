"""The user's functions, which are interpreted."""

import ast
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ...findings.source import Function as FunctionNode
from ...findings.source import own_nodes, per_node
from ..frames import Scope
from ..source import outer_names_changed_by
from .base import Args, Kwargs, Value, is_plain, leaves

if TYPE_CHECKING:
    from ...contracts.nodes import Node
    from ..run import Run
    from .classes import Class


@per_node
def is_generator(node: ast.AST) -> bool:
    return any(isinstance(inner, ast.Yield | ast.YieldFrom) for inner in own_nodes(node))


@dataclass(eq=False)
class Function(Value):
    node: FunctionNode | ast.Lambda
    scope: Scope
    defaults: dict[str, Any]
    owner: "Class | None" = None
    binding: str = "instance"  # or "staticmethod", "classmethod", "property"
    signature: str | None = None  # from @contract
    sizes: str | None = None
    has_contract: bool = False
    makes_context: bool = False  # it has `@contextmanager`
    results: dict[Hashable, Any] | None = None  # by their arguments, if a decorator caches them
    hints: "dict[str, Node] | None" = None  # read on first use
    plan: Any = ...  # likewise

    title = "a function"
    takes_hidden = True

    @property
    def name(self) -> str:
        name = getattr(self.node, "name", "<lambda>")
        return f"{self.owner.node.name}.{name}" if self.owner else name

    def call(self, run: "Run", args: Args, kwargs: Kwargs) -> Any:
        if self.results is None:
            return run.enter(self, args, kwargs)
        key = *kwargs, *(_identity(run, leaf) for leaf in leaves([args, kwargs]))
        if key not in self.results:  # later calls give this very object, which the code may change
            run.heap.set(self.results, key, run.enter(self, args, kwargs))
        return self.results[key]

    def get___name__(self, run: "Run") -> str:
        return getattr(self.node, "name", "<lambda>")

    def other_attribute(self, run: "Run", name: str) -> Any:
        return run.unknown(f"`{name}` of a function is not followed")

    def set_attribute(self, run: "Run", name: str, value: Any) -> None:
        pass

    def is_a(self, run: "Run", kind: Any) -> bool | None:
        return run.answering(None).is_a(run, kind)

    def joined(self, run: "Run", other: "Function") -> Any:
        return self if self.node is other.node and self.scope is other.scope else None

    def escaped(self, run: "Run", reason: str) -> Iterable[Any]:
        """It may be called at any time, and change what it changes."""
        reached = []
        for name in outer_names_changed_by(self.node):
            scope = self.scope
            while scope.parent is not None and name not in scope.names:
                scope = scope.parent
            if name in scope.names and isinstance(value := scope.names[name], list | dict | Value):
                reached.append(value)
            elif scope.source.definition(name) is None and name != "self":
                run.heap.set(scope.names, name, run.unknown(reason))
        return reached


def _identity(run: "Run", value: Any) -> Hashable:
    if is_plain(value):
        return repr(value)
    run.heap.objects[id(value)] = value
    return id(value)


@dataclass(eq=False)
class Bound(Value):
    """A callable with its first arguments given: a bound method, or a `functools.partial`."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)

    title = "a method"
    takes_hidden = True

    def call(self, run: "Run", args: Args, kwargs: Kwargs) -> Any:
        return run.call(self.function, [*self.args, *args], self.kwargs | kwargs)

    def set_attribute(self, run: "Run", name: str, value: Any) -> None:
        pass

    def joined(self, run: "Run", other: "Bound") -> Any:
        parts, others = list(self.parts()), list(other.parts())
        return self if len(parts) == len(others) and all(a is b for a, b in zip(parts, others, strict=True)) else None

    def parts(self) -> Iterable[Any]:
        return self.function, *self.args, *self.kwargs.values()

    def escaped(self, run: "Run", reason: str) -> Iterable[Any]:
        """A method that only reads its object, or only sets attributes of it, leaves the rest as it is."""
        function = self.function
        if not isinstance(function, Function) or function.owner is None or not self.args:
            return self.parts()
        function.owner.forget_changes(run, self.args[0], reason, function.node)
        return (function,)
