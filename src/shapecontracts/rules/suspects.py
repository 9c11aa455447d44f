"""Candidates that only a trial can vouch for: a slip in an earlier step, or a step that was left out."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any

from ..findings.candidates import Candidate, Evidence
from .constructors import rebuilt
from .facts import RECURRENT, REDUCTIONS, facts_of
from .operation import Clash, Diagnosis, Operand, Operation, Rule, Sizes, Step
from .origins import maker_of
from .proposals import moved, squeezed, unsqueezed, with_dim, wrapped
from .shapes import (
    broadcast_shape,
    with_axis_moved,
    with_new_axis,
    without_axis,
)

_MOST_STEPS = 3
_HIGHEST_RANK = 5
_LAX = ("elementwise", "index", "lookup", "view")  # so many orders of axes fit these that one which does proves nothing
# If another axis makes every size fit as it is written, that is no accident. So these outrank a change of size.
_SLIP: dict[str, Any] = {"evidence": Evidence.STRONG, "needs_trial": True}
_LEFT_OUT: dict[str, Any] = {"evidence": Evidence.WEAK, "needs_trial": True}


def with_suspects(rule: Rule, operation: Operation, diagnosis: Diagnosis) -> list[Candidate]:
    """The diagnosis's own candidates, and then the others."""
    candidates = list(diagnosis.remedy.fixes if diagnosis.remedy else ())
    if diagnosis.rule in ("dtype", "device"):
        return candidates
    for operand in diagnosis.shown:
        candidates += earlier_steps(operand, diagnosis.clash)
    family = facts_of(operation.name).family
    if not family:
        return candidates
    editable = [operand for operand in diagnosis.shown if operand.site and not operand.is_parameter]
    for operand in editable:
        for shape, candidate in _rearrangements(operand, is_strict=family not in _LAX):
            if _would_fit(rule, operation, operand, shape):
                candidates.append(candidate)
    return candidates


def earlier_steps(operand: Operand, clash: Clash) -> list[Candidate]:
    """Another `dim` for the latest steps that take one, and the other layout for an RNN. Neither adds an axis."""
    if clash is None:
        return []
    steps = [step for step in reversed(operand.trail) if not step.library]
    makers = [maker_of(operand, axis) for axis, size in enumerate(operand.shape) if size in clash]
    if makers and all(makers):  # nothing before a layer changes its width
        steps = list(itertools.takewhile(lambda step: not any(step is maker for maker in makers), steps))
    candidates = [
        with_dim(step, dim, **(_SLIP if _is_usual(step, dim) else _LEFT_OUT))
        for step in [step for step in steps if _other_dims(step)][:_MOST_STEPS]
        for dim in _other_dims(step)
    ]
    layer = next((step.layer for step in steps if step.op in RECURRENT and len(step.before) == 3), None)
    if layer is not None and layer.module is not None:
        candidates += rebuilt(layer, batch_first=not layer.module.batch_first).marked(**_SLIP).fixes
    return candidates


def _other_dims(step: Step) -> list[int]:
    if step.layer is not None or not step.shape:
        return []
    if step.op == "stack":
        return [axis for axis, source in enumerate(step.axes) if source is not None]
    if step.op in ("topk", "chunk") or (step.op == "cat" and step.settings.all_alike):
        return [axis for axis, size in enumerate(step.shape) if size == step.before[axis]]
    kept = [axis for axis in step.axes if axis is not None] if step.op in REDUCTIONS else []
    return kept if len(kept) == len(step.before) - 1 else []


def _is_usual(step: Step, dim: int) -> bool:
    """Few steps run along the batch, or put a new axis behind the features."""
    return dim > 0 and not (step.op == "stack" and 1 < dim == len(step.before))


def _rearrangements(x: Operand, is_strict: bool) -> Iterator[tuple[Sizes, Candidate]]:
    shape = x.shape
    if x.rank > _HIGHEST_RANK:
        return
    for axis in range(x.rank):
        if shape[axis] == 1 and shape[axis + 1 : axis + 2] != (1,):
            yield without_axis(shape, axis), squeezed(x, axis, **_LEFT_OUT)
    for axis in range(x.rank + 1) if is_strict else ():
        if shape[axis : axis + 1] != (1,):
            yield with_new_axis(shape, axis), unsqueezed(x, axis, **_LEFT_OUT)
    is_a_squeeze = x.rank == 3 and 1 in shape[1:]  # which it would only rival
    if x.rank > 2 and not is_a_squeeze:
        yield (shape[0], math.prod(shape[1:])), wrapped(x, "$x.flatten(1)", **_LEFT_OUT)
    # Of two equal sizes, no trial could tell which one is to move.
    for source in (axis for axis in range(x.rank) if is_strict and shape.count(shape[axis]) == 1 and shape[axis] > 1):
        for place in range(x.rank):
            is_repeat = place == source - 1 and shape.count(shape[place]) == 1
            if place != source and not is_repeat:
                yield with_axis_moved(shape, source, place), moved(x, source, place, **_LEFT_OUT)


def _would_fit(rule: Rule, operation: Operation, operand: Operand, shape: Sizes) -> bool:
    """Whether the rule is content with this shape, which spares most trials."""
    changed = dataclasses.replace(operand, shape=shape, names=(), trail=(), kind=None)

    def swapped(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(swapped, value))
        return changed if isinstance(value, Operand) and value.site is operand.site else value

    keywords = {key: swapped(value) for key, value in operation.kwargs.items()}
    other = dataclasses.replace(operation, args=swapped(operation.args), kwargs=keywords)
    if facts_of(operation.name).family in ("elementwise", "regression_loss"):
        shapes = [own.shape for own in other.operands()][:2]
        if len(shapes) == 2 and broadcast_shape(*shapes) not in shapes:  # it would pair everything with everything
            return False
    return rule(other) is None
