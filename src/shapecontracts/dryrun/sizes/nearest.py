"""Searches for the sample sizes closest to one that fails which a model takes."""

import contextlib
import math

from torch import nn

from ...rules.operation import Sizes
from ..samples import Inputs
from .lines import Line, Verdict
from .trials import OutOfBudget, Trials

_MOST_RUNS = 48
_NOT_ABOUT_SIDES = ("dtype", "device", "conv-channels", "conv-rank", "norm-size", "norm-rank", "linear-flatten")
_LONGEST_SIDE = 1 << 14


def nearest_shapes(model: nn.Module, inputs: Inputs, training: bool, rule: str | None) -> tuple[Sizes, ...]:
    """Varies the sides of one image-like sample together: the next size that works below, and above."""
    tensors = inputs.tensors()
    if rule is None or rule in _NOT_ABOUT_SIDES or len(tensors) != 1 or len(tensors[0].shape) < 3:
        return ()
    shape = tuple(tensors[0].shape)

    def resized(side: int) -> Sizes:
        return (*shape[:2], *(max(1, size + side - shape[-1]) for size in shape[2:]))

    trials = Trials(model, inputs, training, _MOST_RUNS, math.inf, may_be_real=False)

    def judge(side: int) -> Verdict:
        verdict = trials.verdict((resized(side),))
        return Verdict.FAILS if verdict is Verdict.UNKNOWN else verdict  # sizes beyond it may still work

    line = Line(judge, shape[-1], max(_LONGEST_SIDE, 2 * shape[-1]))
    sides: list[int | None] = []
    with contextlib.suppress(OutOfBudget):
        if rule in ("linear-size", "input-too-small", "view-size") and (side := line.by_halving()):
            return (resized(side),)
        sides.append(line.by_steps(-1))
        sides.append(line.by_steps(1))
    return tuple(map(resized, filter(None, sides)))
