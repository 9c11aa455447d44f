"""What a trial of a fix may add to a run. A plain check has none of it."""

import ast
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..findings.finding import Place
from .frames import Scope
from .sizes.failures import Failure

if TYPE_CHECKING:
    from .run import Run


@dataclass
class Log:
    """How far a run has got, line by line. The lines are only noted in a run that has aides."""

    passed_at: dict[Place, int] = field(default_factory=dict)  # with the operations up to its last pass
    lost_at: dict[Place, int] = field(default_factory=dict)  # with the operations before it was first lost
    assumed_at: dict[Place, int] = field(default_factory=dict)  # with the operations before an unknown first came
    paired_at: set[Place] = field(default_factory=set)  # where a broadcast has set an axis against its like
    loaded: set[Place] = field(default_factory=set)  # where the layers were built whose weights are a checkpoint's
    trained_after: int = 0  # the operations before the last `backward` of a loss that is known
    has_short_batch: bool = False


class Aide:
    """Sees values as the run comes by them, and may put others in their place."""

    def evaluated(self, run: "Run", node: ast.expr, value: Any) -> Any:
        return value

    def stored(self, run: "Run", name: str, value: Any) -> Any:
        return value

    def ignores_handlers(self, run: "Run") -> bool:
        """Whether a failure counts here although an `except` would catch it."""
        return False

    def failed(self, run: "Run", failure: Failure) -> None:
        pass

    def looked_up(self, run: "Run", scope: Scope, name: str, value: Any) -> Any:
        """For a module's global. The value is MISSING if the source doesn't give one."""
        return value
