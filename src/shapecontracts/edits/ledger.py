"""How each whole number of a program came about, as the static checker has seen it being worked out."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ..findings.source import last_name
from .document import extent

Key = tuple[str, tuple[int, ...]]


@dataclass(eq=False)
class Number:
    """One evaluation of an expression."""

    path: str
    node: ast.expr
    value: int
    parts: tuple["Number | None", ...] = ()  # an operator's operands; for a variable, what it was given
    earlier: Mapping[str, int] = field(default_factory=dict)  # what the same call has used so far, latest last
    settings: Mapping[str, int] = field(default_factory=dict)  # what else its arguments hold

    @property
    def key(self) -> Key:
        return self.path, extent(self.node)

    def walk(self) -> Iterator["Number"]:
        seen, waiting = set(), [self]
        while waiting:
            if (number := waiting.pop()) not in seen:
                seen.add(number)
                yield number
                waiting += filter(None, number.parts)


class Ledger:
    def __init__(self) -> None:
        self.numbers: dict[Key, list[Number]] = {}
        self.arguments: set[Key] = set()  # the expressions that are passed to a call

    def evaluations(self, path: str, node: ast.expr, value: int) -> list[Number]:
        return [number for number in self.numbers.get((path, extent(node)), ()) if number.value == value]

    def is_unused(self, setting: str) -> bool:
        """Whether nothing reads a name such as `cfg.width`, under whatever holder."""
        nodes = (numbers[0].node for numbers in self.numbers.values())
        return setting.rpartition(".")[2] not in map(last_name, nodes)

    def serves_only(self, literal: Number, argument: Number) -> bool:
        """Whether no other call is given a number that comes from the literal."""
        on_the_way = {part.key for number in self.numbers.get(argument.key, ()) for part in number.walk()}
        others = (number for key in self.arguments - on_the_way for number in self.numbers.get(key, ()))
        return not any(part.key == literal.key for number in others for part in number.walk())
