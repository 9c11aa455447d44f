"""Where the interpreter is, and the ways in which a path through the code ends."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .heap import State, Variables
from .report import Loss
from .source import Source

if TYPE_CHECKING:
    from .declared import DeclaredCall
    from .shapes.sights import Sight
    from .values.functions import Function

STEPS = 200_000  # for each run; a node of the syntax tree takes one
STEPS_AFTER_FAILURE = 25_000  # a real run would end there, and most of what follows is unknown


class Stop(Exception):
    """This path goes no further. After a return, a break or a continue, its state is kept where that leads."""


class Dead(Stop):
    """It ends in a `raise` or a failed `assert`."""


class Returned(Stop):
    """It is the only path through its function, so it has no state to keep."""

    def __init__(self, value: Any) -> None:
        self.value = value


class OverBudget(BaseException):
    """The run has used up its steps. Not an Exception, so that no handler takes it for a failed operation."""


@dataclass(eq=False)
class Scope:
    source: Source
    parent: "Scope | None" = None  # None for a module's own
    names: Variables = field(default_factory=Variables)
    outer_names: set[str] = field(default_factory=set)  # declared global or nonlocal
    is_script: bool = False  # the module is being followed from its first line
    is_cell: bool = False  # it shares its names with other cells, so each is set when its line comes
    started: set[object] = field(default_factory=set)  # of a module: the names and statements already taken up


@dataclass
class Progress:
    """How far one execution of a function, or of a script, got."""

    source: Source
    node: ast.AST
    operations: int = 0
    is_finished: bool = False
    is_sure: bool = False  # its failures counted
    has_called_layers: bool = False
    loss: Loss | None = None  # the first
    last_unfollowed: Loss | None = None  # why a script may have reached no tensor


@dataclass(eq=False)
class Loop:
    mark: int
    cleanups: int  # how many its frame had at the start
    round_mark: int = 0
    breaks: list[State] = field(default_factory=list)
    continues: list[State] = field(default_factory=list)


@dataclass(eq=False)
class Frame:
    scope: Scope
    source: Source
    function: "Function | None" = None
    progress: Progress | None = None
    contract: "DeclaredCall | None" = None
    arguments: dict[str, Any] = field(default_factory=dict)
    node: ast.AST | None = None  # the one whose operation comes next
    sight: "Sight | None" = None  # if shapes are asked for
    is_aside: bool = False  # it works out a definition that stands elsewhere
    trace: int = 0  # stands for the calls that led here
    born: int = 0
    conditions: int = 0
    mark: int = 0
    forks: int = 0
    returns: list[tuple[State, Any]] = field(default_factory=list)
    yields: list[Any] = field(default_factory=list)
    loops: list[Loop] = field(default_factory=list)
    cleanups: list[Callable[[], None]] = field(default_factory=list)  # of each open `with` and `finally`

    @property
    def receiver(self) -> Any:
        return next(iter(self.arguments.values()), None)

    @property
    def exits(self) -> int:
        """How many paths have left early."""
        return len(self.returns) + sum(len(loop.breaks) + len(loop.continues) for loop in self.loops)
