"""Searches for the sample sizes closest to one that fails which a model takes."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ..diagnose.refusals import attached_finding
from ..rules.facts import VIEWS
from ..rules.operation import Sizes
from ..rules.reshapes import requested_sizes
from .probe import Done, Probe
from .runner import Run, dry_run
from .samples import Blank, Inputs

_MOST_RUNS = 48
_NOT_ABOUT_SIDES = ("dtype", "device", "conv-channels", "conv-rank", "norm-size", "norm-rank", "linear-flatten")
_LONGEST_SIDE = 1 << 14


def nearest_shapes(model: nn.Module, inputs: Inputs, training: bool, failed: Run[Any]) -> tuple[Sizes, ...]:
    """Varies the sides of one image-like sample together: the next size that works below, and above."""
    finding = attached_finding(failed.error) if failed.error else None
    tensors = inputs.tensors()
    if finding is None or finding.rule in _NOT_ABOUT_SIDES or len(tensors) != 1 or len(tensors[0].shape) < 3:
        return ()
    search = _Search(model, inputs, training)
    side = search.shape[-1]
    for bound in (1, _LONGEST_SIDE) if finding.rule in ("linear-size", "input-too-small", "view-size") else ():
        if (found := search.by_halving(side, bound)) is not None:
            return (search.resized(found),)
    sides = (search.by_steps(side, -1), search.by_steps(side, 1))
    return tuple(search.resized(side) for side in sides if side is not None)


class _Search:
    def __init__(self, model: nn.Module, inputs: Inputs, training: bool) -> None:
        self.model, self.inputs, self.training = model, inputs, training
        self.shape = tuple(inputs.tensors()[0].shape)
        self.verdicts: dict[int, int | None] = {}

    def resized(self, side: int) -> Sizes:
        return (*self.shape[:2], *(max(1, size + side - self.shape[-1]) for size in self.shape[2:]))

    def verdict(self, side: int) -> int | None:
        """0 if the size works, -1 if it is too small, 1 if it is too large, None if neither is clear."""
        if side not in self.verdicts and len(self.verdicts) < _MOST_RUNS:

            def blank(old: Blank | torch.Tensor) -> Blank:
                return Blank(self.resized(side), (None,) * len(self.shape), old.dtype, old.device, False)

            run = dry_run(self.model, self.inputs.made(blank), self.training, _SizeGauge, may_be_real=False)
            finding = attached_finding(run.error) if run.error else None
            too_small = -1 if finding and finding.rule == "input-too-small" else run.probe.excess
            self.verdicts[side] = 0 if run.error is None and not run.probe.excess else too_small
        return self.verdicts.get(side)

    def by_halving(self, side: int, bound: int) -> int | None:
        """Where features grow with the input, as before a Linear, the edge of the range that works."""
        wrong = self.verdict(side)
        if wrong != (1 if bound < side else -1):
            return None
        near, far = side, bound if bound < side else side * 2
        while far < bound and self.verdict(far) == wrong:
            near, far = far, far * 2
        while abs(far - near) > 1:
            middle = (near + far) // 2
            near, far = (middle, far) if self.verdict(middle) == wrong else (near, middle)
        return far if self.verdict(far) == 0 else None

    def by_steps(self, side: int, direction: int) -> int | None:
        """Where sides must halve evenly, as in a U-Net, the next multiple of a power of 2 that works."""
        for multiple in (1, 2, 4, 8, 16, 32, 64, 128):
            candidate = (side // multiple + 1) * multiple if direction > 0 else (side - 1) // multiple * multiple
            if candidate > 0 and self.verdict(candidate) == 0:
                return candidate
        return None


class _SizeGauge(Probe):
    """Notes whether a Linear or a hard-coded view was given too many features or too few."""

    excess: int | None = None

    def operate(self, op: Any, func: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        have = want = 0
        if op.name == "linear" and len(args) > 1 and args[0].dim():
            have, want = args[0].shape[-1], args[1].shape[-1]
        elif op.name in VIEWS and self.operand(args[0]).kind == "map":
            sizes = requested_sizes(args, kwargs) or ()
            have, want = (math.prod(args[0].shape[1:]), sizes[1]) if len(sizes) == 2 and sizes[1] > 0 else (0, 0)
        if have != want:
            self.excess = 1 if have > want else -1
            raise Done
        return super().operate(op, func, args, kwargs)
