"""What can be broadcast together: arithmetic, comparisons, residual sums and masks."""

import math
from itertools import combinations
from typing import Any

from ..findings.candidates import Candidate, Evidence, SetArgument
from .facts import REDUCTIONS
from .operation import Diagnosis, Operand, Operation, Remedy, Step, first_clash, proposed
from .origins import features_of_size, maker_of, produced
from .proposals import first_argument, moved, squeezed, unsqueezed, wrapped
from .shapes import (
    broadcast_shape,
    ceil_divide,
    clashing_axes,
    sizes_clash,
    with_axis_moved,
    with_new_axis,
)
from .trails import STRONG, at, blamed, cut_short, last_change, wrong_sides, wrong_size

_IF_ALL_ELSE_FAILS: dict[str, Any] = {"evidence": Evidence.WEAK, "needs_trial": True}


def indexed(operand: Operand, positions: tuple[int, ...], rank: int) -> Candidate:
    """`x[:, None, None]`, which puts the operand's axes at these positions among `rank`."""
    index = [":" if axis in positions else "None" for axis in range(positions[0], rank)]
    return wrapped(operand, f"$x[{', '.join(index)}]")


def placement(small: Operand, large: Operand, is_mask: bool = False) -> Candidate | None:
    """New axes that line `small` up with `large`, if there is one evident way."""
    if not 0 < small.rank < large.rank:
        return None
    ways = [
        positions
        for positions in combinations(range(large.rank), small.rank)
        if all(large.shape[axis] == size for axis, size in zip(positions, small.shape, strict=True))
    ]
    by_name = [way for way in ways if any(small.names) and [large.name_at(axis) for axis in way] == list(small.names)]
    if is_mask and (large.rank > 3 or large.shape[-1] == large.shape[-2]):  # attention scores: a mask is on the keys
        ways = [way for way in ways if way[0] == 0 and way[-1] == large.rank - 1][-1:]
    ways = by_name if len(by_name) == 1 else ways
    return indexed(small, ways[0], large.rank) if len(ways) == 1 else None


def elementwise(operation: Operation) -> Diagnosis | None:
    operands = operation.operands()
    is_mask = operation.name in ("masked_fill", "where")
    for one, other in combinations(operands, 2):
        if broadcast_shape(one.shape, other.shape) is None:
            axis = clashing_axes(one.shape, other.shape)[-1]
            message = (
                f"{operation.title} cannot broadcast {one} with {other}: "
                f"{one.shape[axis]} meets {other.shape[axis]} in axis {max(one.rank, other.rank) + axis}"
            )
            remedy = _gate(one, other) if operation.name == "mul" else Remedy()
            if not remedy.fixes:
                remedy = mismatch_remedy(one, other, is_mask).also(*_range_across(one, other))
            return Diagnosis(
                "broadcast-size",
                message,
                (one, other),
                remedy,
                clash=first_clash(one.shape, other.shape),
            )
    if operation.in_place and len(operands) > 1:
        target, other = operands[:2]
        if broadcast_shape(target.shape, other.shape) != target.shape:
            message = f"{operation.name} works in place, so {other} may not make {target} grow"
            return Diagnosis("broadcast-size", message, (target, other), proposed(same_but_for_ones(other, target)))
    return None


def _gate(one: Operand, other: Operand) -> Remedy:
    """A map times a gate that was worked out from it. The gate has one channel, or one for each of the map's."""
    x, gate = sorted((one, other), key=lambda operand: len(operand.trail))
    only_channels_clash = x.rank == gate.rank and clashing_axes(x.shape, gate.shape) == [1 - x.rank]
    if not only_channels_clash or gate.kind != "map" or not maker_of(gate, 1):
        return Remedy()
    each = produced(gate, 1, x.shape[1]).marked(condition="each channel has a gate of its own")
    return each.also(*produced(gate, 1, 1).marked(condition="all channels share one").fixes)


def _range_across(one: Operand, other: Operand) -> list[Candidate]:
    """A range that needs an axis of its own, as positions against frequencies. Only what follows can tell which."""
    ranges = [own for own in (one, other) if own.rank == 1 and own.trail and own.trail[0].op in ("arange", "linspace")]
    if not ranges:
        return []
    if one.rank == other.rank:
        return [unsqueezed(own, 1, "each with each", **_IF_ALL_ELSE_FAILS) for own in (one, other)]
    large = other if ranges[0] is one else one
    places = [indexed(ranges[0], (axis,), large.rank) for axis, size in enumerate(large.shape) if size == 1]
    return list(proposed(*places).marked(**_IF_ALL_ELSE_FAILS).fixes)


def same_but_for_ones(operand: Operand, model: Operand) -> Candidate | None:
    """The squeeze or unsqueeze that gives `operand` the shape of `model`."""
    for axis in reversed(range(max(operand.rank, model.rank))):
        if with_new_axis(model.shape, axis) == operand.shape:
            return squeezed(operand, axis)
        if with_new_axis(operand.shape, axis) == model.shape:
            return unsqueezed(operand, axis)
    return None


def mismatch_remedy(one: Operand, other: Operand, is_mask: bool = False) -> Remedy:
    """For two tensors that were meant to line up."""
    small, large = sorted((other, one), key=lambda operand: operand.rank)
    step = small.last_step
    if small.rank < large.rank:
        if step and step.op in REDUCTIONS and step.before == large.shape:
            return kept_axes(step)
        if fix := placement(small, large, is_mask):
            return blamed(small, fix)
        if fix := flattened_like(large, small):
            return blamed(large, fix)
    elif remedy := _same_rank(one, other):
        return remedy
    return _table_to_cut(one, other) or _widths(one, other).also(causes=(*last_change(one), *last_change(other)))


def flattened_like(large: Operand, small: Operand) -> Candidate | None:
    """If `small` is `large` with its last axes in one."""
    start = small.rank - 1
    if start < 0 or (*large.shape[:start], math.prod(large.shape[start:])) != small.shape:
        return None
    return wrapped(large, f"$x.flatten({start or ''})")


def expansion(operation: Operation) -> Diagnosis | None:
    """`expand_as`."""
    x, model = operation.operands()[:2]
    if broadcast_shape(x.shape, model.shape) == model.shape:
        return None
    message = f"expand_as cannot stretch {x} to {model}: only axes of size 1 stretch, and they line up from the end"
    remedy = blamed(x, placement(x, model))
    return Diagnosis("broadcast-size", message, (x, model), remedy, clash=first_clash(x.shape, model.shape))


def kept_axes(reduction: Step) -> Remedy:
    title = f"{reduction.op.removeprefix('linalg_')}(..., keepdim=True)"
    fix = Candidate(title, (SetArgument(reduction, "keepdim", None, True),), STRONG)
    return proposed(fix, causes=[at(reduction)])


def _widths(one: Operand, other: Operand) -> Remedy:
    """Two layers' features meet, and either layer may be the wrong one."""
    axes = clashing_axes(one.shape, other.shape)
    remedy = Remedy()
    for own, model in ((other, one), (one, other)) if len(axes) == 1 else ():
        remedy = remedy.also(*produced(own, axes[0], model.shape[axes[0]]).fixes)
    return remedy.marked(needs_trial=True)


def _moved_to_fit(one: Operand, other: Operand) -> Remedy | None:
    """One of them has its features in another axis."""
    for own, model in ((other, one), (one, other)):
        for place in (axis for axis in range(model.rank) if maker_of(model, axis)):
            axis = features_of_size(own, model.shape[place])
            if axis is None or axis == place:
                continue
            if broadcast_shape(with_axis_moved(own.shape, axis, place), model.shape):
                return blamed(own, moved(own, axis, place), moved(model, place, axis, **_IF_ALL_ELSE_FAILS))
    return None


def _same_rank(one: Operand, other: Operand) -> Remedy | None:
    differing = [axis for axis in range(one.rank) if sizes_clash(one.shape[axis], other.shape[axis])]
    if remedy := _moved_to_fit(one, other):
        return remedy
    are_swapped = [one.shape[axis] for axis in differing] == [other.shape[axis] for axis in differing[::-1]]
    if len(differing) == 2 and are_swapped and differing[1] == differing[0] + 1:
        first, second = differing
        return blamed(other, moved(other, first, second), moved(one, first, second, needs_trial=True))
    branch, skip = sorted((one, other), key=lambda operand: -len(operand.trail))
    is_residual = branch.descends_from(skip)
    is_residual |= not skip.last_step and bool(branch.trail) and branch.trail[0].shape == skip.shape
    if differing == [0]:
        return wrong_size(one, 0, other.shape[0]) or wrong_size(other, 0, one.shape[0])
    if differing and differing[0] >= 2 and branch.kind == "map":
        nearly = [wrong_sides(a, b.shape[2:], f"{b.text}.shape[2:]") for a, b in ((branch, skip), (skip, branch))]
        if remedy := next((remedy for remedy in nearly if remedy and remedy.fixes), None):
            return remedy
    if is_residual and branch.kind == "map" and branch.rank > 2 and (remedy := _projected_skip(branch, skip)):
        return remedy
    if is_residual and differing == [one.rank - 1]:
        return wrong_size(branch, one.rank - 1, skip.shape[-1])
    if differing and differing[0] >= 2 and are_maps(one, other):
        return resampled(one, other)
    return None


def _projected_skip(branch: Operand, skip: Operand) -> Remedy | None:
    """A 1 x 1 convolution that gives a residual's skip the shape of its branch, if one stride does that."""
    strides = {ceil_divide(a, b) for a, b in zip(skip.shape[2:], branch.shape[2:], strict=True)}
    stride = min(strides)
    if len(strides) > 1 or tuple(ceil_divide(side, stride) for side in skip.shape[2:]) != branch.shape[2:]:
        return None
    options = f", stride={stride}" if stride > 1 else ""
    projection = f"nn.Conv{branch.rank - 2}d({skip.shape[1]}, {branch.shape[1]}, 1{options})"
    fix = Candidate(f"pass {skip.text} through {projection} first")
    if stride == 1 and maker_of(branch, 1):
        return blamed(branch, fix, *produced(branch, 1, skip.shape[1]).marked(needs_trial=True).fixes)
    return blamed(branch, fix)


def are_maps(one: Operand, other: Operand) -> bool:
    """Attention's tensors have four axes too, but differ in only one of the last two."""
    if "map" in (one.kind, other.kind):
        return True
    has_features_last = any(maker_of(operand, -1) or operand.kind for operand in (one, other))
    differing = [a != b for a, b in zip(one.shape[2:], other.shape[2:], strict=True)]
    return one.rank > 3 and all(differing) and not has_features_last


def resampled(one: Operand, other: Operand) -> Remedy:
    """Whether to grow one or shrink the other is the user's choice."""
    if remedy := cut_short(one, other, one.rank - 2):
        return remedy
    small, large = sorted((one, other), key=lambda operand: operand.shape[2:])
    why = "one height and width for both"
    fix = wrapped(small, f"$F.interpolate($x, size={large.text}.shape[2:])", why, is_guess=True)
    return proposed(fix, causes=(*last_change(small), *last_change(large)))


def _table_to_cut(one: Operand, other: Operand) -> Remedy | None:
    """A table of positions or a causal mask, made for the longest input and used whole."""
    for table, x in ((other, one), (one, other)):
        sizes = x.shape[x.rank - table.rank :]
        is_stored = table.text.startswith("self.") and not table.text.endswith(")") and table.rank <= x.rank
        longer = [axis for axis in range(table.rank) if is_stored and table.shape[axis] > sizes[axis] > 1]
        cut = tuple(sizes[axis] if axis in longer else size for axis, size in enumerate(table.shape))
        is_square = len(longer) == 2 and table.shape[-1] == table.shape[-2]
        if longer and (is_square or longer == [table.rank - 2]) and broadcast_shape(cut, x.shape) == x.shape:
            stops = [f":{_length(x, axis - table.rank)}" if axis in longer else ":" for axis in range(longer[-1] + 1)]
            return proposed(wrapped(table, f"$x[{', '.join(stops)}]"))
    return None


def _length(x: Operand, axis: int) -> str:
    """An expression for the size of an axis, counted from the end, that doesn't call a layer again."""
    step = x.last_step
    if x.text.endswith(")") and step and step.op in ("embedding", "linear") and axis < -1:
        return f"{first_argument(x.site, step.before).text}.size({x.rank + axis})"
    return f"{x.text}.size({axis})"
