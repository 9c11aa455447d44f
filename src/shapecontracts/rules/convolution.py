"""What fits a convolution and a pooling."""

import math

from ..dims.display import as_tuple, axes, count, role_of
from ..dims.notation import parse_dims
from ..findings.candidates import Candidate
from .constructors import built_here, rebuilt, resized
from .facts import CONVOLUTIONS, facts_of
from .layout import layout_fixes
from .linear import misplaced_features
from .operation import UNTOLD, Cause, Diagnosis, Operand, Operation, Remedy
from .origins import counts_positions, flattened_axes, produced_instead
from .proposals import moved, wrapped
from .trails import blamed, last_change, least_input, squeezed_batch
from .windows import Window, window_of

_SIDES = {0: "", 1: "length", 2: "h w", 3: "d h w"}


def layout_for(x: Operand, channels: int | None, sides: int) -> list[Candidate]:
    """The rearrangement after which `x` is a batch with these channels first."""
    channel_axis = "channels" if channels is None else f"channels={channels}"
    dims = parse_dims(f"batch {channel_axis} {_SIDES[sides]}")
    if sides == 1 and x.rank == 3 and x.shape[2] == channels:
        return [moved(x, 2, 1, "the channels go in axis 1, before the length")]
    return layout_fixes(x, dims, lambda shape: len(shape) == sides + 2 and channels in (None, shape[1]))


def wrong_rank(operation: Operation, rule: str, channels: int | None, sides: int) -> Diagnosis:
    x = operation.get(0, "input")
    expected = f"batch {channels or 'channels'} {_SIDES[sides]}".strip()
    message = f'{operation.title} expects {axes(sides + 2)}, "{expected}", but receives {as_tuple(x.shape)}'
    remedy = squeezed_batch(x) if x.rank < sides + 2 else None
    fixes = layout_for(x, channels, sides)
    if not fixes and x.rank == sides + 3 and x.shape[2] == channels:
        fixes = [wrapped(x, "$x.flatten(0, 1)", condition="axis 1 holds frames or crops")]
    could_be_one_sample = x.rank == sides + 1 and role_of(x.name_at(0)) != "batch"
    return Diagnosis(
        rule,
        message,
        (x,),
        remedy or blamed(x, *fixes),
        clash=(x.shape[0], channels) if could_be_one_sample and channels else None,
    )


def wrong_channels(operation: Operation, rule: str, expected: int, argument: str) -> Diagnosis:
    """For an input whose axis 1 should hold `expected` channels."""
    x = operation.get(0, "input")
    message = f"{operation.title} expects {count(expected, 'channel')} in axis 1 but receives {x.shape[1]}"
    remedy = _channels_remedy(operation, x, expected, argument)
    return Diagnosis(rule, message, (x,), remedy, clash=(x.shape[1], expected))


def _channels_remedy(operation: Operation, x: Operand, expected: int, argument: str) -> Remedy:
    built = built_here(operation).causes
    if remedy := misplaced_features(x, expected, 1):
        return remedy.also(causes=built)
    if x.kind != "map" and x.rank > 2 and (fixes := layout_for(x, expected, min(x.rank - 2, 3))):
        return blamed(x, *fixes).also(causes=built)
    remedy = resized(operation, flattened_axes(x, 1), **{argument: x.shape[1]})
    module = operation.module
    if x.shape[1] % getattr(module, "groups", getattr(module, "num_groups", 1)):
        remedy = remedy._replace(fixes=())
    if counts_positions(x, 1):
        remedy = remedy.marked(condition=f"this axis is always {x.shape[1]} long", is_guess=True)
    return remedy.also(*produced_instead(x, 1, expected).fixes, causes=last_change(x))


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
    side_count = len(window.kernel)
    short = [axis for axis in range(-side_count, 0) if window.output(axis % side_count, x.shape[axis]) < 1]
    if not short or window.transposed:
        return None
    sides = x.shape[-side_count:]
    reach = tuple(map(window.reach, range(side_count)))
    spread = "" if reach == window.kernel else f" that its dilation spreads over {_by(reach)}"
    has_shrunk = x.last_step is not None and bool(x.last_step.before)
    state = "has shrunk to" if has_shrunk else "is only"
    message = f"{operation.title} has a {_by(window.kernel)} window{spread}, but its input {state} {_by(sides)}"
    remedy, clash = built_here(operation), UNTOLD
    if operation.name in CONVOLUTIONS and math.prod(window.dilation) == 1:
        kernel = tuple(min(k, side + 2 * p) for k, side, p in zip(window.kernel, sides, window.padding, strict=True))
        smaller = rebuilt(operation.layer, kernel_size=kernel).marked(condition="the input has the size that is meant")
        remedy = remedy.also(*smaller.marked(is_guess=not has_shrunk).fixes)
    needs = {axis: need for axis in short if (need := least_input(x, axis, window.least_input(axis, 1)))}
    if len(needs) == len(short):
        start, least = needs[short[0]]
        clash = start.shape[short[0]], least
        sizes = " and ".join(f"{size} in axis {x.rank + axis}" for axis, (_, size) in needs.items())
        variable = 0 if start.op == "stack" else None
        cause = Cause(step=start, variable=variable, remark=f"the input starts as {as_tuple(start.shape)} here")
        remedy = remedy.also(Candidate(f"start from an input with at least {sizes}"), causes=[cause])
    if operation.name not in CONVOLUTIONS:
        remedy = remedy.also(Candidate("drop this pooling"))
    return Diagnosis("input-too-small", message, (x,), remedy, clash=clash)


def _by(sizes: tuple[int, ...]) -> str:
    return " x ".join(map(str, sizes))
