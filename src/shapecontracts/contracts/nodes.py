"""What a hint or a signature string asks of a value, as a tree that both paths of checking read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..dims.notation import Dims
from .dtypes import Dtypes


@dataclass(eq=False)
class Node:
    text: str  # how a message spells the hint
    classes: tuple[type, ...]  # a value must be one of these; empty if its class says nothing

    def children(self) -> tuple["Node", ...]:
        return ()


@dataclass(eq=False)
class Array(Node):
    dims: Dims
    dtypes: Dtypes | None


@dataclass(eq=False)
class Plain(Node):
    """A hint with no shape. `test` is beartype's; None if it isn't checked."""

    test: Callable[[Any], bool] | None = None
    class_suffices: bool = False


@dataclass(eq=False)
class Either(Node):
    arms: tuple[Node, ...]

    def children(self) -> tuple[Node, ...]:
        return self.arms


@dataclass(eq=False)
class Every(Node):
    parts: tuple[Node, ...]

    def children(self) -> tuple[Node, ...]:
        return self.parts


@dataclass(eq=False)
class Items(Node):
    """A tuple of fixed length, or one whose leading items are declared."""

    items: tuple[Node, ...]
    leading_only: bool = False

    def children(self) -> tuple[Node, ...]:
        return self.items


@dataclass(eq=False)
class Each(Node):
    item: Node

    def children(self) -> tuple[Node, ...]:
        return (self.item,)


@dataclass(eq=False)
class Entries(Node):
    key: Node
    value: Node

    def children(self) -> tuple[Node, ...]:
        return self.key, self.value


class Field(NamedTuple):
    name: str
    node: Node
    may_be_absent: bool = False
    may_be_none: bool = False


@dataclass(eq=False)
class Fields(Node):
    """Named parts, read by key or by attribute; with `by_key` None, whichever the value offers."""

    fields: tuple[Field, ...]
    by_key: bool | None
    stands_alone: bool = False  # its names are its own, and not the call's

    def children(self) -> tuple[Node, ...]:
        return tuple(field.node for field in self.fields)


@dataclass(eq=False)
class Recursion(Node):
    """A type's mention of itself."""

    target: Node


ANYTHING = Plain("Any", ())


def arrays_in(node: Node) -> Iterator[Array]:
    if isinstance(node, Array):
        yield node
    for child in node.children():
        yield from arrays_in(child)


def has_shape(node: Node) -> bool:
    return isinstance(node, Array) or any(map(has_shape, node.children()))


def is_checked(node: Node) -> bool:
    return not isinstance(node, Plain) or node.test is not None
