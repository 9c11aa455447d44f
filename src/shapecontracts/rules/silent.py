"""Operations that torch allows and that are almost surely mistakes."""

import math
from itertools import pairwise

from ..dims.display import as_tuple, role_of
from .constructors import rebuilt
from .elementwise import broadcast_shape, indexed
from .facts import REDUCTIONS
from .losses import same_shape
from .operation import Cause, Diagnosis, Kind, Operand, Operation, Remedy, Sizes
from .trails import at, folded_batch


def outer_broadcast(one: Operand, other: Operand) -> Diagnosis | None:
    """A column meets a row. It only counts once the square result is reduced to a scalar."""
    row, column = sorted((one, other), key=lambda operand: operand.rank)
    if column.shape != (*row.shape, 1) or row.rank != 1 or row.shape[0] < 2 or column.kind == "column":
        return None
    if row.descends_from(column):  # one tensor against itself
        return None
    size = row.shape[0]
    message = f"{column} meets {row}, which pairs everything with everything in a ({size}, {size}) result"
    cause = Cause(variable=column.text, remark=f"{column.text} becomes a column here")
    return Diagnosis("broadcast", message, (one, other), Remedy(f"{column.text}.squeeze(1)", (cause,)), clash=None)


def names_misaligned(one: Operand, other: Operand) -> Diagnosis | None:
    """Broadcasting puts an axis against one of another name, although its own name is there too."""
    small, large = sorted((one, other), key=lambda operand: operand.rank)
    if not 0 < small.rank < large.rank or not small.names or not large.names:
        return None
    for size, name, facing in zip(small.shape, small.names, large.names[-small.rank :], strict=True):
        if size > 1 and name and facing and name != facing and large.names.count(name) == 1:
            message = (
                f"{small} lines its {name} axis up with the {facing} axis of {large}, only because both are {size}"
            )
            step = small.last_step
            if step and step.op in REDUCTIONS and len(step.before) == large.rank:
                reduction = step.op.removeprefix("linalg_")
                return Diagnosis(
                    "broadcast", message, (one, other), Remedy(f"{reduction}(..., keepdim=True)", (at(step),))
                )
            positions = tuple(large.names.index(n) for n in small.names if n and n in large.names)
            in_order = len(positions) == small.rank and list(positions) == sorted(set(positions))
            return Diagnosis(
                "broadcast", message, (one, other), Remedy(indexed(small, positions, large.rank) if in_order else None)
            )
    return None


def loss_broadcast(operation: Operation) -> Diagnosis | None:
    x, target = operation.get(0, "input"), operation.get(1, "target")
    grown = broadcast_shape(x.shape, target.shape)
    if grown is None or math.prod(grown) in (math.prod(x.shape), math.prod(target.shape)):
        return None
    diagnosis = same_shape(operation)
    return diagnosis and diagnosis._replace(rule="broadcast")


def batch_as_time(operation: Operation) -> Diagnosis | None:
    """An RNN or attention runs along the axis that was declared as the batch."""
    x, module = operation.get(0, "input", "query"), operation.module
    if not isinstance(x, Operand) or x.rank not in (2, 3) or module is None:
        return None
    axis = int(module.batch_first and x.rank == 3)
    if role_of(x.name_at(axis)) != "batch" or x.shape[axis] < 2:
        return None
    message = f"{operation.title} takes axis {axis} as the sequence, but that is the {x.name_at(axis)} axis of {x}"
    remedy = rebuilt(operation.layer, batch_first=not module.batch_first) if x.rank == 3 else None
    return Diagnosis("rnn-axis", message, (x,), remedy, clash=None)


def merges_heads_unmoved(before: Sizes, after: Sizes) -> bool:
    """(batch, heads, seq, d), or the same with batch and heads in one axis, reshaped to (batch, seq, heads * d)."""
    if len(after) != 3 or len(before) not in (3, 4) or after[1] != before[-2] or after[1] < 2:
        return False
    return after[2] > before[-1] and (len(before) == 3 or after[0] == before[0])


def merged_heads(x: Operand, after: Sizes) -> Diagnosis:
    message = f"reshaping attention's output {as_tuple(x.shape)} to {as_tuple(after)} mixes heads with positions"
    split = "" if x.rank == 4 else f".unflatten(0, ({after[0]}, -1))"
    fix = f"{x.text}{split}.transpose(1, 2).reshape(...)  # the heads go behind the sequence axis first"
    return Diagnosis("merged-heads", message, (x,), Remedy(fix), clash=None)


def cuts_across_samples(before: Sizes, kind: Kind, sizes: Sizes) -> bool:
    """`view(-1, K)` whose rows are neither whole samples nor whole trailing axes of them."""
    if len(sizes) != 2 or sizes[0] != -1 or len(before) < 2:
        return False
    width = sizes[1]
    tails = [math.prod(before[start:]) for start in range(len(before) + 1)]
    if width in tails:
        return False
    # Outside a feature map, splitting one axis is usual: anchors into boxes, frames into pairs.
    splits_an_axis = any(larger % width == 0 == width % smaller for larger, smaller in pairwise(tails[1:]))
    return kind == "map" or not splits_an_axis


def changed_batch(x: Operand) -> Diagnosis:
    """For a tensor whose last step is such a view."""
    step = x.trail[-1]
    message = (
        f"{step.op}(-1, {step.shape[1]}) turns a batch of {step.before[0]} into {step.shape[0]} rows, "
        f"as each sample holds {math.prod(step.before[1:])} values"
    )
    return Diagnosis("view", message, (x,), folded_batch(x.trail), clash=(math.prod(step.before[1:]), step.shape[1]))
