"""The user's classes."""

import ast
import functools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from torch import nn

from ...findings.sites import Site
from ...findings.source import Function as FunctionNode
from ...findings.source import text_of
from ..frames import Scope
from ..heap import MISSING, Variables
from ..libraries import registry
from ..sizes.size import Origin, first_written
from ..source import attributes_used, changed_paths
from .base import MORE, Args, Kwargs, Value, dotted_of
from .functions import Bound, Function
from .unknown import INERT_ATTRIBUTES, Spread, Unknown

if TYPE_CHECKING:
    from ..run import Run

# Bases that give an instance nothing that we would miss.
_EMPTY_BASES = frozenset(
    "builtins.object abc.ABC typing.NamedTuple typing.Generic torch.utils.data.Dataset "
    "torch.utils.data.IterableDataset torch.utils.data.Sampler".split()
)
_TOO_CLEVER = ("__new__", "__setattr__", "__getattribute__")


@dataclass(eq=False)
class Class(Value):
    node: ast.ClassDef
    scope: Scope
    bases: list[Any]
    members: Variables = field(default_factory=Variables)  # worked out when first asked for
    is_record: bool = False  # a dataclass or a NamedTuple
    contract: dict[str, Any] | None = None

    title = "a class"
    takes_hidden = True

    @functools.cached_property
    def lineage(self) -> list[Any]:
        """The order in which attributes are looked up: depth first, with a shared base after all its heirs."""
        chain: list[Any] = [self]
        for base in self.bases:
            chain += base.lineage if isinstance(base, Class) else [base]
        names = [getattr(cls, "dotted", id(cls)) for cls in chain]
        return [cls for index, cls in enumerate(chain) if names[index] not in names[index + 1 :]]

    @functools.cached_property
    def fields(self) -> dict[str, tuple["Class", ast.AnnAssign]]:
        """A dataclass's or a NamedTuple's, in order, each with the class that declares it."""
        return {
            line.target.id: (base, line)
            for base in reversed(self.lineage)
            if isinstance(base, Class) and base.is_record
            for line in base.node.body
            if isinstance(line, ast.AnnAssign) and isinstance(line.target, ast.Name)
            if not any(word in text_of(line.annotation) for word in ("ClassVar", "KW_ONLY"))
        }

    @functools.cached_property
    def library_bases(self) -> list[Any]:
        others = (base for base in self.lineage if not isinstance(base, Class))
        return [base for base in others if dotted_of(base) not in _EMPTY_BASES]

    def derives_from(self, dotted: str) -> bool:
        return any(dotted_of(base) == dotted for base in self.lineage)

    def defines(self, name: str) -> bool:
        return any(isinstance(base, Class) and name in base.scope.source.bindings(base.node) for base in self.lineage)

    @functools.cached_property
    def _methods(self) -> dict[str | None, list[FunctionNode]]:
        bodies = (base.node.body for base in self.lineage if isinstance(base, Class))
        found: dict[str | None, list[FunctionNode]] = {None: []}
        for method in (member for body in bodies for member in body if isinstance(member, FunctionNode)):
            found[None].append(method)
            found.setdefault(method.name, []).append(method)
        return found

    def methods(self, name: str | None = None) -> list[FunctionNode]:
        """Its own and inherited ones; all, or those of one name."""
        return self._methods.get(name, [])

    def setter(self, name: str) -> Function | None:
        """That of a property."""
        for method in self.methods(name):
            if any(getattr(decorator, "attr", "") == "setter" for decorator in method.decorator_list):
                owner = next(base for base in self.lineage if isinstance(base, Class) and method in base.node.body)
                return Function(method, owner.scope, {}, owner)
        return None

    def own_member(self, run: "Run", name: str) -> Any:
        bindings = self.scope.source.bindings(self.node)
        run.reads.add((id(self.members), name))
        if name in bindings and name not in self.members:
            self.members[name] = run.unknown(f"`{name}` is defined in terms of itself")
            self.members[name] = self._defined(run, name, bindings[name])
        return self.members.get(name, MISSING)

    def _defined(self, run: "Run", name: str, statements: list[ast.stmt]) -> Any:
        statement, source = statements[-1], self.scope.source
        if len(statements) > 1 and not all(other in self.node.body for other in statements):
            return run.unknown(f"`{name}` is defined in several ways")
        if isinstance(statement, FunctionNode | ast.ClassDef):
            return run.define(statement, self.scope, self)
        if source.may_change(self.node.name) and not run.scope_of(source).is_script:
            return run.unknown(f"`{self.node.name}.{name}` is changed elsewhere")
        value = getattr(statement, "value", None)
        targets = getattr(statement, "targets", [getattr(statement, "target", None)])
        if value is None or len(statements) > 1 or not all(isinstance(target, ast.Name) for target in targets):
            return run.unknown(f"the definition of `{name}` is not followed")
        used = {node.id for node in ast.walk(value) if isinstance(node, ast.Name)} - {name}
        siblings = sorted(used & set(source.bindings(self.node)))
        names = Variables({other: self.own_member(run, other) for other in siblings})
        origin = Origin("field", Site(source.path, statement), name)
        found = first_written(run.aside(value, Scope(source, self.scope, names)), origin)
        return found if name in self.fields else run.default(found, name)

    def member(self, run: "Run", name: str, receiver: Any, after: "Class | None" = None) -> Any:
        """Look a name up along the user's own bases, and bind it to `receiver`, an instance or None."""
        start = next((index + 1 for index, base in enumerate(self.lineage) if base is after), 0)
        for base in self.lineage[start:]:
            if isinstance(base, Class) and (value := base.own_member(run, name)) is not MISSING:
                return self._bound(run, value, receiver)
            layer = getattr(base, "layer_class", None)
            if layer is not None and layer is not nn.Module and name in dir(layer):
                break
        return MISSING

    def _bound(self, run: "Run", value: Any, receiver: Any) -> Any:
        if not isinstance(value, Function) or value.binding == "staticmethod":
            return value
        if value.binding == "classmethod":
            return Bound(value, (self,))
        if receiver is None:
            return value if value.binding == "instance" else run.unknown("it is a property")
        return run.call(value, [receiver]) if value.binding == "property" else Bound(value, (receiver,))

    def attribute(self, run: "Run", name: str) -> Any:
        if name == "__name__":
            return self.node.name
        is_enum = any(dotted_of(base).startswith("enum.") for base in self.library_bases)
        found = MISSING if is_enum else self.member(run, name, None)
        if found is not MISSING:
            return found
        inherited = (f"{base.dotted}.{name}" for base in self.library_bases if hasattr(base, "dotted"))
        if dotted := next(filter(registry.is_followed, inherited), None):
            return Bound(run.external(dotted), (self,))
        return run.unknown(f"`{self.node.name}.{name}` is not followed")

    def set_attribute(self, run: "Run", name: str, value: Any) -> None:
        self.own_member(run, name)
        run.heap.set(self.members, name, value)

    def item(self, run: "Run", index: Any) -> Any:
        return self

    def is_a(self, run: "Run", kind: Any) -> bool | None:
        return True if dotted_of(kind) == "builtins.type" else run.answering(None).is_a(run, kind)

    def joined(self, run: "Run", other: "Class") -> Any:
        return self if self.node is other.node and self.scope is other.scope else None

    def escaped(self, run: "Run", reason: str) -> Any:
        """A class that is used as a config may be changed like any other."""
        for name, statements in self.scope.source.bindings(self.node).items():
            if not isinstance(statements[0], FunctionNode | ast.ClassDef) and not self.is_record:
                run.heap.set(self.members, name, run.unknown(reason))
        return ()

    def call(self, run: "Run", args: Args, kwargs: Kwargs) -> Any:
        metaclasses = [text_of(k.value) for c in self.lineage if isinstance(c, Class) for k in c.node.keywords]
        if any(map(self.defines, _TOO_CLEVER)) or any(not name.endswith("ABCMeta") for name in metaclasses):
            return run.not_followed(args, kwargs)
        instance = run.blank_instance(self)
        self.initialize(run, instance, args, kwargs)
        return instance

    def initialize(self, run: "Run", instance: Any, args: Args, kwargs: Kwargs) -> None:
        has_own = "__init__" in self.scope.source.bindings(self.node)
        if not self.fields or has_own or (not self.is_record and self.defines("__init__")):
            run.call(run.attribute(instance, "__init__"), args, kwargs)
            return
        hidden = kwargs.get(MORE, args[-1] if args and isinstance(args[-1], Spread) else None)
        given = dict(zip(self.fields, args, strict=False)) | kwargs
        for name in self.fields:
            if hidden is not None and (name not in given or given[name] is hidden):
                given[name] = hidden.item(run, name)
            if name not in given:
                default = self._field_default(run, name)
                given[name] = default if run.is_in_entry else run.default(default, name)
            run.set_attribute(instance, name, given[name])
        if self.defines("__post_init__"):
            run.call_method(instance, "__post_init__")

    def _field_default(self, run: "Run", name: str) -> Any:
        owner, line = self.fields[name]
        if line.value is None:
            return run.unknown(f"`{name}` is not given")
        if not (isinstance(line.value, ast.Call) and text_of(line.value.func).endswith("field")):
            return owner.own_member(run, name)
        options = {keyword.arg: run.aside(keyword.value, owner.scope) for keyword in line.value.keywords}
        if "default_factory" in options:
            return run.call(options["default_factory"], [])
        origin = Origin("field", Site(owner.scope.source.path, line), name)
        return first_written(options["default"], origin) if "default" in options else run.at_run_time([])

    def forget_changes(self, run: "Run", instance: Any, reason: str, *methods: ast.AST) -> None:
        """These methods, and those that they call, may have run: what they set on `self` is unknown."""
        waiting, seen = list(methods), set(methods)
        while waiting:
            method = waiting.pop()
            used = sorted(attributes_used(method) - {"__init__"})
            called = [other for name in used for other in self.methods(name) if other not in seen]
            waiting += called
            seen.update(called)
            for root, *path in changed_paths(method):
                if root == "self" and INERT_ATTRIBUTES.isdisjoint(path):
                    _forget(run, instance, path, reason)


def _forget(run: "Run", owner: Any, path: list[str], reason: str) -> None:
    if not path:
        run.spoil(owner, reason)
        return
    for name in path[:-1]:
        owner = run.attribute(owner, name)
    if not isinstance(run.current(owner), Unknown):
        before = run.attribute(owner, path[-1])
        if isinstance(before, list | dict):
            run.escape([before], reason)
        run.set_attribute(owner, path[-1], run.unknown(reason, tag=path[-1]))
