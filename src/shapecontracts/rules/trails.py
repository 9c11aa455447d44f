"""Looks back along a tensor's steps for the one that made its shape wrong."""

import math

from torch import nn

from ..dims.display import as_tuple
from .constructors import rebuilt
from .facts import CONVOLUTIONS, RECURRENT, RESHAPES
from .operation import Cause, Operand, Remedy, Sizes, Step
from .windows import Window

_SMALL_DIFFERENCE = 4


def at(step: Step, remark: str = "") -> Cause:
    change = (
        f"turns {as_tuple(step.before)} into {as_tuple(step.shape)}" if step.before else f"makes {as_tuple(step.shape)}"
    )
    return Cause(step=step, remark=remark or f"{step.title} {change} here")


def last_change(operand: Operand) -> tuple[Cause, ...]:
    return (at(operand.last_step),) if operand.last_step else ()


def squeezed_batch(operand: Operand) -> Remedy | None:
    """A `squeeze` that took a batch of 1 along with the axis that it was meant for."""
    for step in reversed(operand.trail):
        if step.op == "unsqueeze" or len(step.shape) > operand.rank:
            return None
        batch = int(step.before_kind == "state" and len(step.before) == 3)
        if step.op != "squeeze" or step.layer or step.before[batch] != 1 or step.settings not in (None, batch):
            continue
        others = tuple(axis for axis, size in enumerate(step.before) if size == 1 and axis != batch)
        cause = at(step, f"squeeze drops the batch axis of {as_tuple(step.before)} here, as the batch holds one sample")
        if step.settings is None and others:
            return Remedy(f"name the axis: .squeeze({others[0] if len(others) == 1 else others})", (cause,))
        return Remedy("remove the squeeze", (cause,))
    return None


def wrong_rank(operand: Operand, rank: int) -> Remedy | None:
    """Why a tensor that should have `rank` axes doesn't."""
    step = operand.last_step
    if rank == operand.rank + 1 and (remedy := squeezed_batch(operand)):
        return remedy
    if step and step.op == "cat" and rank == operand.rank + 1 and step.settings.all_alike:
        return Remedy("torch.stack in place of torch.cat, to give the pieces an axis of their own", (at(step),))
    if step and step.op == "stack" and rank == operand.rank - 1 and step.before[0] > 1:
        return Remedy("if the pieces are batches: torch.cat in place of torch.stack", (at(step),))
    return None


def wrong_size(operand: Operand, axis: int, wanted: int) -> Remedy | None:
    """Why an axis that should have the size `wanted` doesn't."""
    if axis == 0:
        return _changed_batch(operand, wanted)
    for step in reversed(operand.trail):
        if len(step.shape) != operand.rank or step.op == "input":
            return None
        if len(step.before) == operand.rank and step.before[axis] == step.shape[axis] and step.op != "linear":
            continue
        module = step.layer.module if step.layer else None
        if isinstance(module, nn.Linear) and axis == operand.rank - 1:
            return rebuilt(step.layer, out_features=wanted)
        if step.op in CONVOLUTIONS and axis == 1 and module is not None:
            return rebuilt(step.layer, out_channels=wanted)
        if step.op != "linear":
            return Remedy(None, (at(step),))
    return None


def wrong_sides(operand: Operand, wanted: Sizes) -> Remedy | None:
    """Why a feature map's sides are a little off `wanted`."""
    sides = operand.shape[2:]
    if len(sides) != len(wanted) or any(abs(a - b) > _SMALL_DIFFERENCE for a, b in zip(sides, wanted, strict=True)):
        return None
    changes = [step for step in operand.trail if step.before[2:] != step.shape[2:] and step.op != "input"]
    if not changes or changes[-1].shape[2:] != sides:
        return None
    step = changes[-1]
    if step.op == "interpolate":
        return Remedy(f"F.interpolate(..., size={as_tuple(wanted)}) in place of scale_factor", (at(step),))
    if not isinstance(step.settings, Window) or step.layer is None:
        return Remedy(None, (at(step),))
    for setting in ("padding", "output_padding", "kernel") if step.op in CONVOLUTIONS else ():
        if values := _settings_that_give(step.settings, setting, step.before[2:], wanted):
            return rebuilt(step.layer, **{"kernel_size" if setting == "kernel" else setting: values})
    return Remedy(None, (at(step), Cause(step.layer)))


def _settings_that_give(window: Window, setting: str, before: Sizes, wanted: Sizes) -> Sizes | None:
    values = []
    for axis, (size, target) in enumerate(zip(before, wanted, strict=True)):
        limit = {"padding": window.reach(axis) // 2 + 1, "output_padding": window.stride[axis], "kernel": 12}[setting]
        options = sorted(range(setting == "kernel", limit), key=lambda v: abs(v - getattr(window, setting)[axis]))
        found = [v for v in options if window._replace(**{setting: (v,) * 3}).output(axis, size) == target]  # type: ignore[arg-type]
        if not found:
            return None
        values.append(found[0])
    return tuple(values)


def _changed_batch(operand: Operand, batch: int) -> Remedy | None:
    for index in reversed(range(len(operand.trail))):
        step = operand.trail[index]
        if step.op in RECURRENT and step.shape[1:2] != (batch,) and step.before[:1] == (batch,):
            is_time_first = step.layer is not None and not step.layer.module.batch_first
            return rebuilt(step.layer, batch_first=True) if is_time_first else None
        if step.shape[:1] == (batch,):
            return None
        if step.before_kind == "state" and step.before[1:2] == (batch,):
            return _folded_state(operand.trail[: index + 1])
        if step.before[:1] != (batch,):
            continue
        if step.op in RESHAPES:
            return folded_batch(operand.trail[: index + 1])
        if step.op == "getitem" and step.before_kind == "outputs" and len(step.shape) == 2:
            return Remedy("[:, -1], as with batch_first=True the steps lie along axis 1", (at(step),))
        if step.op == "cat" and step.settings.dim == 0 and len(step.shape) > 1:
            return Remedy("if the pieces are features of the same samples: torch.cat(..., dim=1)", (at(step),))
        if step.op not in RECURRENT:
            return squeezed_batch(operand) or Remedy(None, (at(step),))
    return None


def _folded_state(trail: tuple[Step, ...]) -> Remedy:
    step = trail[-1]
    layer = next((earlier.layer for earlier in trail if earlier.op in RECURRENT), None)
    remark = f"the state {as_tuple(step.before)} has a row of samples for each layer and direction"
    if layer and getattr(layer.module, "bidirectional", False):
        fix = "join the last layer's two directions: torch.cat([state[-2], state[-1]], dim=1)"
    else:
        fix = "take the last layer's state, state[-1], instead of folding all layers into the batch"
    return Remedy(fix, (at(step, remark),))


def folded_batch(trail: tuple[Step, ...]) -> Remedy:
    """The remedy for a last step that reshapes parts of each sample into the batch axis."""
    step = trail[-1]
    per_sample, sides = math.prod(step.before[1:]), step.before[2:]
    earlier = [at(other) for other in trail[-2:-1] if other.op != "input"]
    spatial = tuple(range(2, len(step.before)))
    is_map = step.before_kind == "map" and math.prod(sides) > 1
    if is_map and math.prod(step.shape[1:]) == step.before[1]:
        size = " x ".join(map(str, sides))
        pooling = f"F.adaptive_avg_pool{len(sides)}d(x, 1)" if step.before[1] > 1 else f".mean(dim={spatial})"
        return Remedy(
            f"average the {size} map first, with {pooling}, to keep one row for each sample", (at(step), *earlier)
        )
    if len(step.shape) == 2 and step.before_kind == "outputs" and step.shape[1] == step.before[-1]:
        return Remedy("if each sequence needs one prediction, take its last step: [:, -1]", (at(step),))
    if len(step.shape) == 2:
        fix = f".flatten(1) in place of the {step.op}, and {per_sample} inputs for the Linear after it"
        return Remedy(fix, (at(step), *earlier))
    return Remedy(None, (at(step), *earlier))


def least_input(operand: Operand, axis: int, needed: int) -> tuple[Step, int] | None:
    """The first step of a run of convolutions and poolings, and the size that its `axis` (from the end) needs."""
    for step in reversed(operand.trail):
        if isinstance(step.settings, Window) and not step.settings.transposed:
            needed = step.settings.least_input(axis, needed)
        elif len(step.before) < -axis or step.before[axis] != step.shape[axis] or step.op == "stack":
            return (step, needed) if step.op in ("input", "stack") or not step.before else None
    return None
