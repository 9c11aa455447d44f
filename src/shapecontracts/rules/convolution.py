"""What fits a convolution and a pooling."""

import math

from ..dims.display import as_tuple, axes, count, role_of
from ..dims.notation import parse_dims
from .constructors import built_here, rebuilt, resized
from .facts import CONVOLUTIONS, facts_of
from .layout import layout_fix
from .operation import UNTOLD, Cause, Diagnosis, Operand, Operation, Remedy
from .trails import last_change, least_input, squeezed_batch
from .windows import Window, window_of

_SIDES = {0: "", 1: "length", 2: "h w", 3: "d h w"}


def layout_for(x: Operand, channels: int | None, sides: int) -> str | None:
    """The rearrangement after which `x` is a batch with these channels first."""
    dims = parse_dims(f"batch channels{'' if channels is None else f'={channels}'} {_SIDES[sides]}")
    if sides == 1 and x.rank == 3 and x.shape[2] == channels:
        return f"{x.text}.transpose(1, 2)  # the channels go in axis 1, before the length"
    return layout_fix(x.text, x.shape, dims, lambda shape: len(shape) == sides + 2 and channels in (None, shape[1]))


def wrong_rank(operation: Operation, rule: str, channels: int | None, sides: int) -> Diagnosis:
    x = operation.get(0, "input")
    expected = f"batch {channels or 'channels'} {_SIDES[sides]}".strip()
    message = f'{operation.title} expects {axes(sides + 2)}, "{expected}", but receives {as_tuple(x.shape)}'
    remedy = squeezed_batch(x) if x.rank < sides + 2 else None
    fix = layout_for(x, channels, sides)
    if fix is None and x.rank == sides + 3 and x.shape[2] == channels:
        fix = f"if axis 1 holds frames or crops: {x.text}.flatten(0, 1)"
    could_be_one_sample = x.rank == sides + 1 and role_of(x.name_at(0)) != "batch"
    return Diagnosis(
        rule,
        message,
        (x,),
        remedy or Remedy(fix, last_change(x)),
        clash=(x.shape[0], channels) if could_be_one_sample and channels else None,
    )


def wrong_channels(operation: Operation, rule: str, expected: int, argument: str) -> Diagnosis:
    """For an input whose axis 1 should hold `expected` channels."""
    x = operation.get(0, "input")
    message = f"{operation.title} expects {count(expected, 'channel')} in axis 1 but receives {x.shape[1]}"
    if x.kind != "map" and x.rank > 2 and (fix := layout_for(x, expected, min(x.rank - 2, 3))):
        return Diagnosis(
            rule,
            message,
            (x,),
            Remedy(fix, (*last_change(x), *built_here(operation).causes)),
            clash=(x.shape[1], expected),
        )
    remedy = resized(operation, **{argument: x.shape[1]})
    module = operation.module
    if x.shape[1] % getattr(module, "groups", getattr(module, "num_groups", 1)):
        remedy = remedy._replace(fix=None)
    return Diagnosis(
        rule, message, (x,), remedy._replace(causes=(*remedy.causes, *last_change(x))), clash=(x.shape[1], expected)
    )


def convolution(operation: Operation) -> Diagnosis | None:
    x, weight = operation.get(0, "input"), operation.get(1, "weight")
    window = window_of(operation.name, operation.args, operation.kwargs)
    sides = len(window.kernel)
    channels = weight.shape[0] if window.transposed else weight.shape[1] * operation.get(6, "groups", default=1)
    is_one_sample = x.rank == sides + 1 and x.shape[0] == channels
    if x.rank != sides + 2 and not is_one_sample:
        return wrong_rank(operation, "conv-rank", channels, sides)
    if not is_one_sample and x.shape[1] != channels:
        return wrong_channels(operation, "conv-channels", channels, "in_channels")
    return _too_small(operation, x, window)


def pooling(operation: Operation) -> Diagnosis | None:
    x, sides = operation.get(0, "input"), facts_of(operation.name).sides
    if x.rank not in (sides + 1, sides + 2):
        return wrong_rank(operation, "conv-rank", None, sides)
    return _too_small(operation, x, window_of(operation.name, operation.args, operation.kwargs))


def _too_small(operation: Operation, x: Operand, window: Window) -> Diagnosis | None:
    count_ = len(window.kernel)
    short = [axis for axis in range(-count_, 0) if window.output(axis % count_, x.shape[axis]) < 1]
    if not short or window.transposed:
        return None
    sides = x.shape[-count_:]
    message = (
        f"{operation.title} has a {_by(window.kernel)} window, but its input has shrunk to {_by(sides)}"
        if x.last_step and x.last_step.before
        else f"{operation.title} has a {_by(window.kernel)} window, but its input is only {_by(sides)}"
    )
    fixes, causes = [], list(built_here(operation).causes)
    if operation.name in CONVOLUTIONS and operation.layer and math.prod(window.dilation) == 1:
        kernel = tuple(min(k, side + 2 * p) for k, side, p in zip(window.kernel, sides, window.padding, strict=True))
        fixes.append(rebuilt(operation.layer, kernel_size=kernel).fix)
    needs = [least_input(x, axis, window.least_input(axis, 1)) for axis in short]
    clash = UNTOLD
    if all(needs) and needs[0]:
        start = needs[0][0]
        clash = start.shape[short[0]], needs[0][1]
        sizes = " and ".join(
            f"{need[1]} in axis {x.rank + axis}" for axis, need in zip(short, needs, strict=True) if need
        )
        fixes.append(f"start from an input with at least {sizes}")
        variable = 0 if start.op == "stack" else None
        causes.append(Cause(step=start, variable=variable, remark=f"the input starts as {as_tuple(start.shape)} here"))
    if operation.name not in CONVOLUTIONS:
        fixes.append("drop this pooling")
    return Diagnosis(
        "input-too-small",
        message,
        (x,),
        Remedy(", or ".join(filter(None, fixes)) or None, tuple(causes)),
        clash=clash,
    )


def _by(sizes: tuple[int, ...]) -> str:
    return " x ".join(map(str, sizes))
