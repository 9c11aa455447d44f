"""Random whole numbers. As a size, such as a sequence's length, one really takes several values, so none fits all."""

from typing import TYPE_CHECKING, Any

from torch import Tensor

from ..sizes.size import is_whole
from .unknown import Integer

if TYPE_CHECKING:
    from ..run import Run

Draws = tuple[int, ...]


def between(low: Any, high: Any = None) -> Draws:
    """A value for each probe, the largest first. The bounds are those of `range`. Empty if they allow too few."""
    low, high = (0, low) if high is None else (low, high)
    if not (is_whole(low) and is_whole(high)) or high - (low := max(low, 2)) < 3:  # 0 and 1 are unlike other sizes
        return ()
    return int(high - 1), int((low + high - 1) // 2), int(low)


def drawn(run: "Run", draws: Draws) -> Integer:
    number: Integer = run.unknown("it is random", Integer)
    number.draws = draws
    return number


def hold_draws(tensor: Any, draws: Draws) -> None:
    if isinstance(tensor, Tensor) and draws:
        vars(tensor)["_sc_draws"] = draws


def forget_draws(tensor: Tensor) -> None:
    """Its values are changed in place."""
    vars(tensor).pop("_sc_draws", None)


def draws_of(tensor: Tensor) -> Draws:
    draws: Draws = vars(tensor).get("_sc_draws", ())
    return draws
