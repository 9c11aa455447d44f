"""Operations that torch allows and that are almost surely mistakes."""

import math
from itertools import pairwise

from ..dims.display import as_tuple, role_of
from ..findings.candidates import HERE, Candidate, ReplaceStep, SetArgument
from .constructors import built_here, rebuilt
from .elementwise import indexed, kept_axes
from .facts import REDUCTIONS, RESHAPES
from .losses import same_shape
from .operation import Cause, Diagnosis, Kind, Operand, Operation, Sizes, proposed
from .origins import maker_of
from .proposals import in_words, move_code, replaced, squeezed, wrapped
from .shapes import (
    broadcast_shape,
    with_axis_moved,
)
from .trails import STRONG, blamed, folded_batch

_PICK_A_CLASS = ("argmax", "argmin", "max", "min")
_WEIGH = ("mul", "multiply", "div", "divide", "truediv")
_SMALLEST_SIDE = 5


def outer_broadcast(one: Operand, other: Operand) -> Diagnosis | None:
    """A column meets a row. It only counts once the square result is reduced to a scalar."""
    row, column = sorted((one, other), key=lambda operand: operand.rank)
    if column.shape != (*row.shape, 1) or row.rank != 1 or row.shape[0] < 2 or column.kind == "column":
        return None
    if row.descends_from(column):  # one tensor against itself
        return None
    is_squeezed = row.last_step is not None and row.last_step.op == "squeeze"
    if is_squeezed and any(step.layer and any(step is own for own in column.trail) for step in row.trail):
        return None  # two parts of one output, of which only one was made a row, as for a ranking loss
    size = row.shape[0]
    message = f"{column} meets {row}, which pairs everything with everything in a ({size}, {size}) result"
    cause = Cause(variable=column.text, remark=f"{column.text} becomes a column here")
    return Diagnosis("broadcast", message, (one, other), proposed(squeezed(column, 1), causes=[cause]), clash=None)


def batch_against_itself(operation: Operation) -> Diagnosis | None:
    """Two tensors that both start with the batch axis, of which one has further axes of size 1."""
    one, other = operation.operands()[:2]
    small, large = sorted((one, other), key=lambda operand: operand.rank)
    extra, grown = large.rank - small.rank, broadcast_shape(one.shape, other.shape)
    if not small.rank or not extra or grown is None:
        return None
    starts_with_batch = small.shape[0] == large.shape[0] > 1
    if not starts_with_batch or large.shape[extra] != 1:
        return None
    if small.descends_from(large):  # one tensor against itself
        return None
    small_op, large_op = (operand.last_step.op if operand.last_step else "" for operand in (small, large))
    if operation.name in ("eq", "ne") and large_op in _PICK_A_CLASS and small_op not in _PICK_A_CLASS:
        fixes = _without_kept_axis(large) if large.shape == (small.shape[0], 1, *small.shape[1:]) else []
    elif operation.name in _WEIGH and small_op in REDUCTIONS and small.rank == 1 and large.shape[1:] == (1,) * extra:
        if extra < 2:  # a column and a row make an outer product
            return None
        fixes = [wrapped(large, "$x.flatten()")]
    else:
        return None
    message = f"{large} meets {small}, which sets the batch axis against itself in a {as_tuple(grown)} result"
    return Diagnosis("broadcast", message, (one, other), blamed(large, *fixes), clash=None)


def _without_kept_axis(classes: Operand) -> list[Candidate]:
    """Another line may need that axis."""
    step = classes.trail[-1]
    if not step.op.startswith("arg"):
        return [squeezed(classes, 1)]
    own = replaced(step, f"$x.{step.op}(dim=1)", f"{step.op} without keepdim", evidence=STRONG)
    return [own, squeezed(classes, 1, needs_trial=True)]


def softmax_dim(operation: Operation) -> int | None:
    x, dim = operation.operands()[0], operation.get(1, "dim")
    return dim % x.rank if isinstance(dim, int) and x.rank else None


def softmax_of_one(operation: Operation) -> Diagnosis | None:
    """Over a layer's single output. An axis that the data has made 1 long, such as a first token's, is no mistake."""
    x, dim = operation.operands()[0], softmax_dim(operation)
    maker = maker_of(x, dim) if dim is not None and x.shape[dim] == 1 else None
    if dim is None or maker is None or maker.layer is None:
        return None
    always = 1 if operation.name == "softmax" else 0
    message = f"{operation.title} runs over axis {dim} of {x}, which has size 1, so every result is {always}"
    if x.rank == 3 and x.shape[1] > 1 and dim == 2:
        fix = _other_softmax_dim(operation, 1, "over the positions")
    else:
        fix = Candidate("a sigmoid for yes or no, or one output for each class")
    return Diagnosis("softmax-axis", message, (x,), proposed(fix, causes=[Cause(maker.layer)]), clash=None)


def softmax_over_batch(operation: Operation) -> Diagnosis | None:
    """It only counts once a row of the result is read as one sample's probabilities."""
    x = operation.operands()[0]
    if x.rank != 2 or min(x.shape) < 2 or softmax_dim(operation) != 0 or not x.last_step or x.last_step.op != "linear":
        return None
    message = f"{operation.title} runs over axis 0 of {x}, the batch, so a sample's probabilities don't add up to 1"
    remedy = built_here(operation, _other_softmax_dim(operation, -1, "over the classes"))
    return Diagnosis("softmax-axis", message, (x,), remedy, clash=None)


def _other_softmax_dim(operation: Operation, dim: int, why: str) -> Candidate:
    change = SetArgument(operation.layer or HERE, "dim", 0, dim, follows_tensor=operation.layer is None)
    return Candidate(f"dim={dim}, {why}", (change,))


def channels_moved(before: Sizes, after: Sizes) -> tuple[int, int] | None:
    """From where to where, if the second shape is the first with an image's channels at the other end."""
    if len(before) != len(after) or len(before) not in (3, 4) or before[:-3] != after[:-3] or before == after:
        return None
    first, last = len(before) - 3, len(before) - 1
    _, shorter_side, _ = sorted(before[-3:])
    for source, place in ((first, last), (last, first)):
        is_image = before[source] in (3, 4) and shorter_side >= _SMALLEST_SIDE
        if is_image and with_axis_moved(before, source, place) == after:
            return source, place
    return None


def scrambled_image(x: Operand, after: Sizes) -> Diagnosis | None:
    """A tensor that was itself given its axes by a reshape, or by a Linear, has no pixels to keep together."""
    moves, step = channels_moved(x.shape, after), x.last_step
    if moves is None or (step is not None and step.op in (*RESHAPES, "unflatten", "linear", "matmul")):
        return None
    code = move_code(x.rank, *moves)
    message = f"reshaping the image {x} to {as_tuple(after)} scrambles its pixels, as a reshape moves no axis"
    fix = Candidate(in_words(code, x.text), (ReplaceStep(HERE, code),))
    return Diagnosis("reshape-image", message, (x,), proposed(fix), clash=None)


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
                return Diagnosis("broadcast", message, (one, other), kept_axes(step))
            positions = tuple(large.names.index(n) for n in small.names if n and n in large.names)
            in_order = len(positions) == small.rank and list(positions) == sorted(set(positions))
            return Diagnosis(
                "broadcast",
                message,
                (one, other),
                proposed(indexed(small, positions, large.rank) if in_order else None),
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
    axis = 1 if module.batch_first and x.rank == 3 else 0
    if role_of(x.name_at(axis)) != "batch" or x.shape[axis] < 2:
        return None
    message = f"{operation.title} takes axis {axis} as the sequence, but that is the {x.name_at(axis)} axis of {x}"
    remedy = (
        rebuilt(operation.layer, batch_first=not module.batch_first).marked(evidence=STRONG) if x.rank == 3 else None
    )
    return Diagnosis("rnn-axis", message, (x,), remedy, clash=None)


def merges_heads_unmoved(before: Sizes, after: Sizes) -> bool:
    """(batch, heads, seq, d), or the same with batch and heads in one axis, reshaped to (batch, seq, heads * d)."""
    if len(after) != 3 or len(before) not in (3, 4) or after[1] != before[-2] or after[1] < 2:
        return False
    return after[2] > before[-1] and (len(before) == 3 or after[0] == before[0])


def merged_heads(x: Operand, after: Sizes) -> Diagnosis:
    message = f"reshaping attention's output {as_tuple(x.shape)} to {as_tuple(after)} mixes heads with positions"
    split = "" if x.rank == 4 else f".unflatten(0, (-1, {after[2] // x.shape[2]}))"
    fix = wrapped(x, f"$x{split}.transpose(1, 2)", "the heads go behind the sequence axis first")
    return Diagnosis("merged-heads", message, (x,), proposed(fix), clash=None)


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
