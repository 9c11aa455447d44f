"""What the interpreter computes with, besides Python's plain values, fake tensors and torch's layers."""

import ast
import functools
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch import nn

from ..findings.source import Function as FunctionNode
from ..findings.source import text_of
from .project import Source

LONGEST_SEQUENCE = 4096


class Undecided(Exception):
    """Python itself was asked something about an unknown value."""


class Dead(Exception):
    """This path ends in a `raise` or a failed `assert`."""


class OverBudget(BaseException):
    """The run has used up its steps. Not an Exception, so that no handler takes it for a failed operation."""


class Shared:
    """A copy of the user's objects keeps pointing at these."""

    def __deepcopy__(self, memo: object) -> "Shared":
        return self


class Unknown(Shared):
    """Refuses every question, so that Python's own operations on containers can't answer wrongly."""

    def _refuse(self, *_: object) -> NoReturn:
        raise Undecided

    __bool__ = __eq__ = __ne__ = __hash__ = _refuse


UNKNOWN = Unknown()
NUMBER = Unknown()  # unknown, but surely no tensor


@dataclass(eq=False)
class Scope(Shared):
    source: Source
    parent: "Scope | None" = None  # None for a module's own
    names: dict[str, Any] = field(default_factory=dict)
    outer_names: set[str] = field(default_factory=set)  # declared global or nonlocal


@dataclass(eq=False)
class External(Shared):
    """Something of a library's, or a builtin, by its dotted name."""

    name: str


@dataclass(eq=False)
class Function(Shared):
    node: FunctionNode | ast.Lambda
    scope: Scope
    defaults: dict[str, Any]
    owner: "Class | None" = None
    binding: str = "instance"  # or "staticmethod", "classmethod", "property"
    signature: str | None = None  # from @contract
    sizes: str | None = None
    has_contract: bool = False
    hints: Any = None  # read on first use

    @property
    def title(self) -> str:
        name = getattr(self.node, "name", "<lambda>")
        return f"{self.owner.node.name}.{name}" if self.owner else name


@dataclass(eq=False)
class Class(Shared):
    node: ast.ClassDef
    scope: Scope
    bases: list[Any]
    members: dict[str, Any] = field(default_factory=dict)
    is_record: bool = False  # a dataclass or a NamedTuple
    contract: dict[str, Any] | None = None

    @functools.cached_property
    def fields(self) -> dict[str, tuple["Class", ast.AnnAssign]]:
        """A dataclass's or a NamedTuple's, in order, each with the class that declares it."""
        return {
            line.target.id: (base, line)
            for base in reversed(self.lineage())
            if isinstance(base, Class) and base.is_record
            for line in base.node.body
            if isinstance(line, ast.AnnAssign) and isinstance(line.target, ast.Name)
            if not any(word in text_of(line.annotation) for word in ("ClassVar", "KW_ONLY"))
        }

    def lineage(self) -> list[Any]:
        """The order in which attributes are looked up: depth first, with a shared base after all its heirs."""
        chain = [self, *(c for base in self.bases for c in (base.lineage() if isinstance(base, Class) else [base]))]
        return [cls for index, cls in enumerate(chain) if not any(cls is later for later in chain[index + 1 :])]


class Instance:
    """An object of one of the user's classes, with its attributes in `__dict__`. Without a class, a config."""

    _sc_class: Class | None = None


class StandIn(nn.Module):
    """A module of one of the user's classes. torch knows its sub-layers; its methods are interpreted."""

    _sc_class: Class


@dataclass(eq=False)
class Bound(Shared):
    """A callable with its first arguments given: a bound method, or a `functools.partial`."""

    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Method(Shared):
    """A method of a tensor, a torch module or a plain value. `base` is the torch class that `super()` led to."""

    receiver: Any
    name: str
    base: type | None = None


@dataclass(eq=False)
class Super(Shared):
    receiver: Any
    after: Class


def class_of(value: object) -> Class | None:
    return value._sc_class if isinstance(value, Instance | StandIn) else None


def leaves(value: Any, depth: int = 6) -> list[Any]:
    """What a value holds, through Python's containers."""
    if isinstance(value, slice):
        value = (value.start, value.stop, value.step)
    if isinstance(value, list | tuple | dict | set):
        items = value.values() if isinstance(value, dict) else value
        found: list[Any] = []
        for item in items if depth else [UNKNOWN]:
            found += leaves(item, depth - 1) if depth else [item]
            if len(found) > 4 * LONGEST_SEQUENCE:
                return [UNKNOWN]
        return found
    return [value]


def has_unknown(value: object) -> bool:
    return any(isinstance(leaf, Unknown) for leaf in leaves(value))


def has_tensor(value: object) -> bool:
    return any(isinstance(leaf, torch.Tensor) for leaf in leaves(value))


def is_number(value: object) -> bool:
    return value is NUMBER or isinstance(value, int | float)


def join(one: Any, other: Any) -> Any:
    """What is known of a value that may be either."""
    if one is other:
        return one
    if isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor):
        return one if one.shape == other.shape and one.dtype == other.dtype else UNKNOWN
    if type(one) is type(other) and isinstance(one, int | float | str | torch.Size | torch.device) and one == other:
        return one
    if type(one) is tuple and type(other) is tuple and len(one) == len(other):
        joined = tuple(map(join, one, other))
        return one if all(a is b for a, b in zip(one, joined, strict=True)) else joined
    if all(
        isinstance(value, str | torch.device) and str(value).startswith(("cpu", "cuda", "mps"))
        for value in (one, other)
    ):
        return torch.device("cpu")
    return NUMBER if is_number(one) and is_number(other) else UNKNOWN
