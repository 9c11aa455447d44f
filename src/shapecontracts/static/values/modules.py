"""Python's modules: the user's own, which are read, and a library's, which are known by name."""

import ast
import math
import types
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from ..allowed import torch_object
from ..frames import Scope
from ..heap import MISSING
from ..libraries import registry
from ..source import Source
from .base import Args, Kwargs, Value, fits
from .functions import Function
from .unknown import has_hidden

if TYPE_CHECKING:
    from ..run import Run

_HINT_MAKERS = ("typing.", "jaxtyping.", "builtins.", "collections.")


@dataclass(eq=False)
class Module(Value):
    """One of the user's: a file, or a folder with no `__init__.py`."""

    source: Source | None
    folder: str | None  # where its sub-modules are, if it is a package
    name: str

    title = "a module"

    def attribute(self, run: "Run", name: str) -> Any:
        if name == "__dict__":
            return Globals(self)
        found = run.module_member(self, name)
        return run.external(f"{self.name}.{name}") if found is MISSING else found

    def set_attribute(self, run: "Run", name: str, value: Any) -> None:
        if self.source is not None:
            run.module_member(self, name)
            run.heap.set(run.scope_of(self.source).names, name, value)

    def joined(self, run: "Run", other: "Module") -> Any:
        return self if (self.source, self.folder) == (other.source, other.folder) else None

    def escaped(self, run: "Run", reason: str) -> Any:
        """It may be a config."""
        if self.source is None:
            return ()
        names = run.scope_of(self.source).names
        reached = list(names.values())
        for name in self.source.bindings():
            if self.source.definition(name) is None:
                run.heap.set(names, name, run.unknown(reason, tag=name))
        return [value for value in reached if not isinstance(value, Module)]


@dataclass(eq=False)
class Globals(Value):
    """`globals()`, or a module's `__dict__`."""

    module: Any

    title = "a module's globals"

    def item(self, run: "Run", index: Any) -> Any:
        return run.attribute(self.module, index) if isinstance(index, str) else run.at_run_time([index])

    def set_item(self, run: "Run", index: Any, value: Any) -> None:
        if isinstance(index, str):
            run.set_attribute(self.module, index, value)
        else:
            run.escape([self.module], "a global is set by an unknown name")

    def call_update(self, run: "Run", entries: Any) -> Any:
        if not isinstance(entries, dict):
            return NotImplemented
        for name, value in entries.items():
            self.set_item(run, name, value)
        return None

    def other_attribute(self, run: "Run", name: str) -> Any:
        return run.harmless("the globals aren't listed")

    def parts(self) -> Any:
        return (self.module,)


@dataclass(eq=False)
class Alias(Value):
    """The value of an expression such as `Float[Tensor, "n"]`, read when an annotation uses it."""

    node: ast.expr
    scope: Scope

    title = "a type"


class External(Value):
    """Something of a library's, or a builtin, by its dotted name. `libraries/` says what calling it does."""

    takes_hidden = True

    def __init__(self, dotted: str) -> None:
        self.dotted = registry.usual_name(dotted)
        self.title = f"`{self.dotted}`"

    def value(self, run: "Run") -> Any:
        """A library's constant as its value, and anything else as itself."""
        dotted = self.dotted
        run.reads.add((id(run.patches), dotted))
        if dotted in run.patches:
            return run.patches[dotted]
        if dotted in registry.CONSTANTS:
            return registry.CONSTANTS[dotted](run)
        package, _, member = dotted.partition(".")
        found = getattr(math, member, None) if package == "math" else torch_object(dotted)
        return found if isinstance(found, float | torch.dtype | torch.memory_format) else self

    def attribute(self, run: "Run", name: str) -> Any:
        if name == "__dict__":
            return Globals(self)
        if name == "__name__":
            return self.dotted.rpartition(".")[2]
        return External(f"{self.dotted}.{name}").value(run)

    def set_attribute(self, run: "Run", name: str, value: Any) -> None:
        if name == "forward":
            run.heap.set(run.patches, self.dotted, run.unknown(f"the `forward` of {self.title} is replaced"))
        run.heap.set(run.patches, f"{self.dotted}.{name}", value)

    def has(self, name: str) -> bool | None:
        """`hasattr`, for torch's modules."""
        module = torch_object(self.dotted)
        return True if isinstance(module, types.ModuleType) and name in vars(module) else None

    def stub(self, run: "Run") -> Function | None:
        module, _, member = self.dotted.rpartition(".")
        for source in run.project.stubs_of(module):
            if isinstance(source.definition(member), ast.FunctionDef):
                found = run.module_member(Module(source, None, module), member)
                return found if isinstance(found, Function) else None
        return None

    @property
    def layer_class(self) -> type[nn.Module] | None:
        return registry.layer_class(self.dotted)

    @property
    def makes_modules(self) -> bool:
        return self.dotted in registry.MODULE_BASES

    @property
    def is_harmless(self) -> bool:
        return registry.is_harmless(self.dotted)

    @property
    def makes_hints(self) -> bool:
        return self.dotted.startswith(_HINT_MAKERS)

    def call(self, run: "Run", args: Args, kwargs: Kwargs) -> Any:
        if (stub := self.stub(run)) is not None:
            return run.call(stub, args, kwargs)
        is_hidden = has_hidden(args, kwargs)
        for handler in registry.handlers_of(self.dotted):
            given = [self.dotted, *args] if handler.takes_name else args
            if (handler.takes_hidden or not is_hidden) and fits(handler.function, given, kwargs):
                if (result := handler.function(run, *given, **kwargs)) is not NotImplemented:
                    return result
        reason = f"`{self.dotted.removeprefix('builtins.')}` is not followed"
        if self.is_harmless:
            return run.harmless(reason, [args, kwargs])
        return run.not_followed(args, kwargs, run.unknown(reason))

    def item(self, run: "Run", index: Any) -> Any:
        item = run.unknown(f"{self.title} is only known at run time", tag=index if isinstance(index, str) else "")
        item.is_harmless = self.is_harmless
        return item

    def set_item(self, run: "Run", index: Any, value: Any) -> None:
        run.changed_tables.add(self.dotted)

    def truth(self, run: "Run") -> Any:
        return run.unknown(f"{self.title} is only known at run time")

    def operate(self, run: "Run", name: str, operands: Args) -> Any:
        are_classes = all(isinstance(operand, External) and operand.layer_class for operand in operands)
        if name in ("eq", "ne") and are_classes:
            are_same = operands[0].layer_class is operands[1].layer_class
            return are_same if name == "eq" else not are_same
        return NotImplemented

    def joined(self, run: "Run", other: "External") -> Any:
        return self if self.dotted == other.dotted else None
