"""Looks back along a tensor's steps for the one that made its shape wrong."""

import math

from ..dims.display import as_tuple
from ..findings.candidates import Candidate, Code, Evidence, Rename, SetArgument
from .constructors import rebuilt
from .facts import CONVOLUTIONS, CUTS, RECURRENT, RESHAPES, facts_of
from .operation import Cause, Operand, Remedy, Sizes, Step, proposed
from .origins import history, maker_of, produced
from .proposals import dropped, replaced, with_dim
from .windows import Window

_SMALL_DIFFERENCE = 4
_LARGEST_KERNEL = 12
STRONG = Evidence.STRONG


def at(step: Step, remark: str = "") -> Cause:
    if step.before and not step.library:
        change = f"turns {as_tuple(step.before)} into {as_tuple(step.shape)}"
    else:
        change = f"makes {as_tuple(step.shape)}"
    return Cause(step=step, remark=remark or f"{step.title} {change} here")


def last_change(operand: Operand) -> tuple[Cause, ...]:
    return (at(operand.last_step),) if operand.last_step else ()


def blamed(operand: Operand, *fixes: Candidate | None) -> Remedy:
    """These fixes, pointing at the tensor's last step."""
    return proposed(*fixes, causes=last_change(operand))


def squeezed_batch(operand: Operand) -> Remedy | None:
    """A `squeeze` that took a batch of 1 along with the axis that it was meant for."""
    for step in reversed(operand.trail):
        if step.op == "unsqueeze" or len(step.shape) > operand.rank:
            return None
        batch = 1 if step.before_kind == "state" and len(step.before) == 3 else 0
        if step.op != "squeeze" or step.layer or step.before[batch] != 1 or step.settings not in (None, batch):
            continue
        others = tuple(axis for axis, size in enumerate(step.before) if size == 1 and axis != batch)
        cause = at(step, f"squeeze drops the batch axis of {as_tuple(step.before)} here, as the batch holds one sample")
        if step.settings is None and others:
            dim = others[0] if len(others) == 1 else others
            fix = replaced(step, f"$x.squeeze({dim})", f"name the axis: .squeeze({dim})", evidence=STRONG)
            return proposed(fix, causes=[cause])
        return proposed(dropped(step, evidence=STRONG), causes=[cause])
    return None


def wrong_rank(operand: Operand, rank: int) -> Remedy | None:
    """Why a tensor that should have `rank` axes doesn't."""
    step = operand.last_step
    if rank == operand.rank + 1 and (remedy := squeezed_batch(operand)):
        return remedy
    if step and step.op == "cat" and rank == operand.rank + 1 and step.settings.all_alike:
        title = "torch.stack in place of torch.cat, to give the pieces an axis of their own"
        return blamed(operand, Candidate(title, (Rename(step, "stack"),), STRONG))
    if step and step.op == "stack" and rank == operand.rank - 1 and step.before[0] > 1:
        change = Rename(step, "cat")
        fix = Candidate("torch.cat in place of torch.stack", (change,), STRONG, "the pieces are batches")
        return blamed(operand, fix)
    return None


def wrong_size(operand: Operand, axis: int, wanted: int) -> Remedy | None:
    """Why an axis that should have the size `wanted` doesn't."""
    if axis == 0:
        return _changed_batch(operand, wanted)
    if maker_of(operand, axis) and (remedy := produced(operand, axis, wanted)).fixes:
        return remedy
    steps = [step for step, _ in history(operand, axis)]
    return proposed(causes=[at(steps[-1])]) if steps and steps[-1].op != "input" else None


def last_resizing(operand: Operand, first_side: int = 2) -> Step | None:
    """The last step that changed the sides, which are the axes from `first_side` on."""
    resizings = [step for step in operand.trail if step.before[first_side:] != step.shape[first_side:]]
    return resizings[-1] if resizings and resizings[-1].op != "input" else None


def wrong_sides(operand: Operand, wanted: Sizes, spelled: str = "") -> Remedy | None:
    """Why a feature map's sides are a little off `wanted`. `spelled` is an expression for those."""
    sides = operand.shape[2:]
    if len(sides) != len(wanted) or any(abs(a - b) > _SMALL_DIFFERENCE for a, b in zip(sides, wanted, strict=True)):
        return None
    step = last_resizing(operand)
    if step is None or step.shape[2:] != sides:
        return None
    if step.op == "interpolate":
        return proposed(sized_interpolation(step, spelled or as_tuple(wanted)), causes=[at(step)])
    if not isinstance(step.settings, Window) or step.layer is None:
        return proposed(causes=[at(step)])
    for setting in ("padding", "output_padding", "kernel") if step.op in CONVOLUTIONS else ():
        if values := _settings_that_give(step.settings, setting, step.before[2:], wanted):
            argument = "kernel_size" if setting == "kernel" else setting
            return rebuilt(step.layer, (), **{argument: values})
    return proposed(causes=[at(step), Cause(step.layer)])


def cut_short(one: Operand, other: Operand, sides: int) -> Remedy | None:
    """The smaller of two maps is a piece of a larger one. Resampling would only hide a cut in the wrong place."""
    small = min(one, other, key=lambda operand: math.prod(operand.shape[-sides:]))
    step = last_resizing(small, first_side=-sides)
    if step is None or step.op not in CUTS or len(step.before) != len(step.shape):
        return None
    return proposed(causes=[at(step)])


def sized_interpolation(step: Step, size: str) -> Candidate:
    change = SetArgument(step, "size", 1, Code(size), replaces="scale_factor")
    return Candidate(f"F.interpolate(..., size={size}) in place of scale_factor", (change,), STRONG)


def _settings_that_give(window: Window, setting: str, before: Sizes, wanted: Sizes) -> Sizes | None:
    values = []
    for axis, (size, target) in enumerate(zip(before, wanted, strict=True)):
        allowed = {
            "padding": range(window.reach(axis) // 2 + 1),
            "output_padding": range(window.stride[axis]),
            "kernel": range(1, _LARGEST_KERNEL),
        }
        options = sorted(allowed[setting], key=lambda v: abs(v - getattr(window, setting)[axis]))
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
            return rebuilt(step.layer, batch_first=True).marked(evidence=STRONG) if is_time_first else None
        if step.shape[:1] == (batch,):
            return None
        if step.before_kind == "state" and step.before[1:2] == (batch,):
            return _folded_state(operand.trail[: index + 1])
        if step.before[:1] != (batch,):
            continue
        if step.op in RESHAPES:
            return folded_batch(operand.trail[: index + 1])
        if step.op == "getitem" and step.before_kind == "outputs" and len(step.shape) == 2:
            title = "[:, -1], as with batch_first=True the steps lie along axis 1"
            return proposed(replaced(step, "$x[:, -1]", title, evidence=STRONG), causes=[at(step)])
        if step.op == "cat" and step.settings.dim == 0 and len(step.shape) > 1:
            fix = with_dim(step, 1, "torch.cat(..., dim=1)", condition="the pieces are features of the same samples")
            return proposed(fix, causes=[at(step)])
        if step.op not in RECURRENT:
            return squeezed_batch(operand) or proposed(causes=[at(step)])
    return None


def _folded_state(trail: tuple[Step, ...]) -> Remedy:
    step = trail[-1]
    layer = next((earlier.layer for earlier in trail if earlier.op in RECURRENT), None)
    remark = f"the state {as_tuple(step.before)} has a row of samples for each layer and direction"
    if layer and getattr(layer.module, "bidirectional", False):
        title = "join the last layer's two directions: torch.cat([state[-2], state[-1]], dim=1)"
        code = "$torch.cat([$x[-2], $x[-1]], dim=1)"
    else:
        title = "take the last layer's state, state[-1], instead of folding all layers into the batch"
        code = "$x[-1]"
    return proposed(replaced(step, code, title), causes=[at(step, remark)])


def folded_batch(trail: tuple[Step, ...]) -> Remedy:
    """The remedy for a last step that reshapes parts of each sample into the batch axis."""
    step = trail[-1]
    causes = [at(step), *(at(other) for other in trail[-2:-1] if other.op != "input")]
    scores = Operand(step.before, trail=trail[:-1])
    if len(step.shape) == 1 and scores.rank == 2 and maker_of(scores, 1):  # written for one output a sample
        return produced(scores, 1, 1).marked(needs_trial=True).also(causes=causes[:1])
    is_map = step.before_kind == "map" and math.prod(step.before[2:]) > 1
    if is_map and math.prod(step.shape[1:]) == step.before[1]:
        return _averaged(trail).also(causes=causes)
    if len(step.shape) == 2 and step.before_kind == "outputs" and step.shape[1] == step.before[-1]:
        fix = replaced(step, "$x[:, -1]", "take its last step: [:, -1]", condition="each sequence needs one prediction")
        return proposed(fix, causes=causes[:1])
    if len(step.shape) == 2:
        title = (
            f".flatten(1) in place of the {step.op}, and {math.prod(step.before[1:])} inputs for the Linear after it"
        )
        return proposed(replaced(step, "$x.flatten(1)", title), causes=causes)
    return proposed(causes=causes)


def _averaged(trail: tuple[Step, ...]) -> Remedy:
    """Each pixel of a map has become a row. A pooling just before was meant to cover the map."""
    *earlier, step = trail
    sides, pooling = step.before[2:], earlier[-1]
    size = " x ".join(map(str, sides))
    if facts_of(pooling.op).family == "pooling" and pooling.op.startswith("avg"):
        if pooling.layer is not None:
            return Remedy(rebuilt(pooling.layer, kernel_size=pooling.before[2:]).fixes)
        name = f"adaptive_{pooling.op}"
        title = f"average the whole map, with F.{name}(x, 1), to keep one row for each sample"
        return proposed(replaced(pooling, f"$F.{name}($x, 1)", title))
    spatial = tuple(range(2, len(step.before)))
    title = f"average the {size} map first, with .mean(dim={spatial}), to keep one row for each sample"
    code = f"$x.mean(dim={spatial})"
    return proposed(replaced(step, code if len(step.shape) == 2 else f"{code}.squeeze(1)", title))


def least_input(operand: Operand, axis: int, needed: int) -> tuple[Step, int] | None:
    """The first step of a run of convolutions and poolings, and the size that its `axis` (from the end) needs."""
    for step in reversed(operand.trail):
        if isinstance(step.settings, Window) and not step.settings.transposed:
            needed = step.settings.least_input(axis, needed)
        elif len(step.before) < -axis or step.before[axis] != step.shape[axis] or step.op == "stack":
            return (step, needed) if step.op in ("input", "stack") or not step.before else None
    return None
