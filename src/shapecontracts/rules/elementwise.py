"""What can be broadcast together: arithmetic, comparisons, residual sums and masks."""

from itertools import combinations, zip_longest

from ..dims.display import as_tuple
from .facts import REDUCTIONS
from .operation import Diagnosis, Operand, Operation, Remedy, Sizes, first_clash, first_difference
from .trails import at, last_change, wrong_sides, wrong_size


def broadcast_shape(one: Sizes, other: Sizes) -> Sizes | None:
    pairs = list(zip_longest(reversed(one), reversed(other), fillvalue=1))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        return None
    return tuple(b if a == 1 else a for a, b in reversed(pairs))


def indexed(operand: Operand, positions: tuple[int, ...], rank: int) -> str:
    """`x[:, None, None]`, which puts the operand's axes at these positions among `rank`."""
    index = [":" if axis in positions else "None" for axis in range(positions[0], rank)]
    return f"{operand.text}[{', '.join(index)}]"


def placement(small: Operand, large: Operand, is_mask: bool = False) -> str | None:
    """New axes that line `small` up with `large`, if there is one evident way."""
    if not 0 < small.rank < large.rank:
        return None
    ways = [
        positions
        for positions in combinations(range(large.rank), small.rank)
        if all(large.shape[axis] == size for axis, size in zip(positions, small.shape, strict=True))
    ]
    by_name = [way for way in ways if any(small.names) and [large.name_at(axis) for axis in way] == list(small.names)]
    if is_mask and large.rank > 2 and large.shape[-1] == large.shape[-2]:  # attention scores: a mask is on the keys
        ways = [way for way in ways if way[0] == 0 and way[-1] == large.rank - 1][-1:]
    ways = by_name if len(by_name) == 1 else ways
    return indexed(small, ways[0], large.rank) if len(ways) == 1 else None


def elementwise(operation: Operation) -> Diagnosis | None:
    operands = operation.operands()
    is_mask = operation.name in ("masked_fill", "where")
    for one, other in combinations(operands, 2):
        if broadcast_shape(one.shape, other.shape) is None:
            axis = next(a for a in range(-1, -99, -1) if 1 != one.shape[a] != other.shape[a] != 1)
            message = (
                f"{operation.title} cannot broadcast {one} with {other}: "
                f"{one.shape[axis]} meets {other.shape[axis]} in axis {max(one.rank, other.rank) + axis}"
            )
            return Diagnosis(
                "broadcast-size",
                message,
                (one, other),
                mismatch_remedy(one, other, is_mask),
                clash=first_clash(one.shape, other.shape),
            )
    if operation.in_place and len(operands) > 1:
        target, other = operands[:2]
        if broadcast_shape(target.shape, other.shape) != target.shape:
            message = f"{operation.name} works in place, so {other} may not make {target} grow"
            return Diagnosis("broadcast-size", message, (target, other), Remedy(same_but_for_ones(other, target)))
    return None


def same_but_for_ones(operand: Operand, model: Operand) -> str | None:
    """The squeeze or unsqueeze that gives `operand` the shape of `model`."""
    for axis in reversed(range(max(operand.rank, model.rank))):
        if (*model.shape[:axis], 1, *model.shape[axis:]) == operand.shape:
            return f"{operand.text}.squeeze({axis})"
        if (*operand.shape[:axis], 1, *operand.shape[axis:]) == model.shape:
            return f"{operand.text}.unsqueeze({axis})"
    return None


def mismatch_remedy(one: Operand, other: Operand, is_mask: bool = False) -> Remedy:
    """For two tensors that were meant to line up."""
    small, large = sorted((other, one), key=lambda operand: operand.rank)
    step = small.last_step
    if small.rank < large.rank:
        if step and step.op in REDUCTIONS and step.before == large.shape:
            return Remedy(f"{step.op}(..., keepdim=True)", (at(step),))
        if fix := placement(small, large, is_mask):
            return Remedy(fix, last_change(small))
    elif remedy := _same_rank(one, other):
        return remedy
    return _table_to_cut(one, other) or Remedy(None, (*last_change(one), *last_change(other)))


def _same_rank(one: Operand, other: Operand) -> Remedy | None:
    differing = [axis for axis in range(one.rank) if 1 != one.shape[axis] != other.shape[axis] != 1]
    if len(differing) == 2 and [one.shape[axis] for axis in differing] == [other.shape[a] for a in differing[::-1]]:
        return Remedy(f"{other.text}.transpose({differing[0]}, {differing[1]})", last_change(other))
    branch, skip = sorted((one, other), key=lambda operand: -len(operand.trail))
    is_residual = branch.descends_from(skip)
    is_residual |= not skip.last_step and bool(branch.trail) and branch.trail[0].shape == skip.shape
    if differing == [0]:
        return wrong_size(one, 0, other.shape[0]) or wrong_size(other, 0, one.shape[0])
    if differing and differing[0] >= 2 and branch.kind == "map":
        nearly = [wrong_sides(a, b.shape[2:]) for a, b in ((branch, skip), (skip, branch))]
        if remedy := next((remedy for remedy in nearly if remedy and remedy.fix), None):
            return remedy
    if is_residual and branch.kind == "map" and branch.rank > 2:
        strides = {-(-a // b) for a, b in zip(skip.shape[2:], branch.shape[2:], strict=True)}
        stride = strides.pop()
        if not strides and all(-(-a // stride) == b for a, b in zip(skip.shape[2:], branch.shape[2:], strict=True)):
            options = f", stride={stride}" * (stride > 1)
            projection = f"nn.Conv{branch.rank - 2}d({skip.shape[1]}, {branch.shape[1]}, 1{options})"
            return Remedy(f"pass {skip.text} through {projection} before the sum", last_change(branch))
    if is_residual and differing == [one.rank - 1]:
        return wrong_size(branch, one.rank - 1, skip.shape[-1])
    return None


def _table_to_cut(one: Operand, other: Operand) -> Remedy | None:
    """A table of positions or a causal mask, made for the longest input and used whole."""
    for table, x in ((other, one), (one, other)):
        sizes = x.shape[x.rank - table.rank :]
        is_stored = table.text.startswith("self.") and not table.text.endswith(")") and table.rank <= x.rank
        longer = [axis for axis in range(table.rank) if is_stored and table.shape[axis] > sizes[axis] > 1]
        cut = tuple(sizes[axis] if axis in longer else size for axis, size in enumerate(table.shape))
        is_square = len(longer) == 2 and table.shape[-1] == table.shape[-2]
        if longer and (is_square or longer == [table.rank - 2]) and broadcast_shape(cut, x.shape) == x.shape:
            stops = [
                f":{x.text}.size({axis - table.rank})" if axis in longer else ":" for axis in range(longer[-1] + 1)
            ]
            return Remedy(f"{table.text}[{', '.join(stops)}]")
    return None


def boolean_index(operation: Operation) -> Diagnosis | None:
    x, index = operation.args[:2]
    if not isinstance(index, Operand) or str(index.dtype) != "torch.bool" or x.shape[: index.rank] == index.shape:
        return None
    message = f"the mask {index} must match the leading axes of {x}, {as_tuple(x.shape[: index.rank])}"
    fix = None
    for skipped in range(1, x.rank):
        if x.shape[skipped : skipped + index.rank] == index.shape:
            fix = fix or f"{x.text}[{':, ' * skipped}{index.text}]"
    if index.shape[-1:] == (1,) and x.shape[: index.rank - 1] == index.shape[:-1]:
        fix = f"{index.text}.squeeze(-1)"
    return Diagnosis(
        "mask-size",
        message,
        (x, index),
        Remedy(fix, last_change(index)),
        clash=first_difference(index.shape, x.shape[: index.rank]),
    )


def lookup(operation: Operation) -> Diagnosis | None:
    x, dim, index = operation.get(0, "input"), operation.get(1, "dim"), operation.get(2, "index")
    are_tensors = isinstance(x, Operand) and isinstance(index, Operand)
    if operation.name.startswith("index_") or not are_tensors or max(index.rank, 1) == max(x.rank, 1):
        return None
    lacks_that_axis = isinstance(dim, int) and -x.rank <= dim < x.rank and index.shape == _without(x.shape, dim)
    fix = f"{index.text}.unsqueeze({dim})" if lacks_that_axis else None
    message = f"{operation.title} needs an index with as many axes as {x}, but receives {index}"
    return Diagnosis("index-rank", message, (x, index), Remedy(fix, last_change(index)), clash=None)


def _without(shape: Sizes, axis: int) -> Sizes:
    return tuple(size for at, size in enumerate(shape) if at != axis % len(shape))
