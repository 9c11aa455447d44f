"""What a `view` can do, and which axes exist."""

import math
from collections.abc import Sequence
from typing import Any

from ..dims.display import as_tuple, axes
from ..findings.candidates import HERE, Candidate, Code, Evidence, Rename, ReplaceStep, SetArgument, Wrap
from .facts import TRANSPOSES, Trait, facts_of
from .operation import UNTOLD, Cause, Clash, Diagnosis, Operand, Operation, Remedy, Sizes, proposed
from .origins import produced_instead
from .proposals import in_words, squeezed, wrapped
from .shapes import (
    ceil_divide,
)
from .trails import STRONG, blamed, squeezed_batch, wrong_size


def requested_sizes(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[int, ...] | None:
    """The sizes in a call of `view` or `reshape`, whose first argument is the tensor."""
    sizes = (*args[1:], *kwargs.values())
    if len(sizes) == 1 and isinstance(sizes[0], tuple | list):
        sizes = tuple(sizes[0])
    return sizes if all(map(_is_whole, sizes)) else None


def reshape(operation: Operation) -> Diagnosis | None:
    x, sizes = operation.args[0], requested_sizes(operation.args, operation.kwargs)
    if sizes is None or sizes.count(-1) > 1:
        return None
    total, fixed = math.prod(x.shape), math.prod(size for size in sizes if size != -1)
    if total == fixed or (-1 in sizes and fixed and total % fixed == 0):
        if operation.name != "view":
            return None
        message = f"view cannot make {as_tuple(sizes)} of {x}, whose elements are no longer in order in memory"
        step = x.last_step  # other layouts depend on the kernel that made them
        is_transposed = step is not None and step.op in TRANSPOSES and not step.before_kind
        return Diagnosis(
            "view-strides",
            message,
            (x,),
            blamed(x, Candidate(".reshape(...) in place of .view(...)", (Rename(HERE, "reshape"),))),
            clash=None if is_transposed else UNTOLD,
        )
    held = f"no multiple of {fixed}" if -1 in sizes else f"not {fixed}"
    message = f"{operation.name} cannot make {as_tuple(sizes)} of {x}: it has {total} elements, {held}"
    return Diagnosis("view-size", message, (x,), _remedy(x, sizes), clash=_clash(x.shape, sizes))


def unflatten(operation: Operation) -> Diagnosis | None:
    x, dim, sizes = operation.get(0, "input"), operation.get(1, "dim"), operation.get(2, "sizes")
    if not _is_whole(dim) or not -x.rank <= dim < x.rank or not all(_is_whole(size) and size > 0 for size in sizes):
        return None
    size, wanted = x.shape[dim], math.prod(sizes)
    if size == wanted:
        return None
    message = f"{operation.title} cannot make {as_tuple(sizes)} of axis {dim} of {x}: it has {size}, not {wanted}"
    return Diagnosis("view-size", message, (x,), wrong_size(x, dim % x.rank, wanted) or blamed(x), clash=(size, wanted))


def _clash(shape: Sizes, sizes: Sizes) -> Clash:
    """The element counts, without the axes that are kept as they are."""
    wanted = [size for size in sizes if size != -1]
    rest = list(shape[1:] if sizes[:1] == (-1,) else shape)
    for size in shape:
        if size in rest and size in wanted:
            rest.remove(size)
            wanted.remove(size)
    return math.prod(rest), math.prod(wanted)


def _remedy(x: Operand, sizes: tuple[int, ...]) -> Remedy:
    per_sample = math.prod(x.shape[1:])
    kept = next((axis for axis, (a, b) in enumerate(zip(x.shape, sizes, strict=False)) if a != b and b != -1), 0)
    keeps_samples = math.prod(sizes[1:]) == per_sample or sizes[1:] == (-1,)
    if x.rank > 1 and sizes and sizes[0] != x.shape[0] and keeps_samples:
        return proposed(_own_batch_size(x, sizes))
    if len(sizes) == 2 and x.rank > 1 and sizes[0] in (-1, x.shape[0]):
        title = f"{x.text}.flatten(1), and {per_sample} inputs for the Linear after it"
        return blamed(x, Candidate(title, (ReplaceStep(HERE, "$x.flatten(1)"),)))
    if kept == x.rank - 1 and len(sizes) >= kept + 2 and (remedy := _uneven_heads(x, sizes[kept:])):
        return remedy
    if x.rank == 2 and len(sizes) > 2 and sizes[0] in (-1, x.shape[0]) and -1 not in sizes[1:]:
        return wrong_size(x, 1, math.prod(sizes[1:])) or blamed(x)
    return blamed(x, *_other_width(x, sizes))


def _own_batch_size(x: Operand, sizes: Sizes) -> Candidate:
    title = f"{x.text}.size(0) or -1 in place of the batch size {sizes[0]}, as this batch holds {x.shape[0]}"
    own = Code(f"{x.text}.size(0)") if -1 in sizes else Code("-1")
    return Candidate(title, (SetArgument(HERE, "", 0, own, follows_tensor=True),), STRONG)


def _other_width(x: Operand, sizes: Sizes) -> tuple[Candidate, ...]:
    """The layer before may give too many or too few features."""
    width, remainder = divmod(math.prod(sizes), math.prod(x.shape[:-1]) or 1)
    return produced_instead(x, -1, width).fixes if x.rank and width > 0 and not remainder else ()


def _uneven_heads(x: Operand, parts: tuple[int, ...]) -> Remedy | None:
    """The last axis is split into heads that don't divide it."""
    *groups, heads, size = parts
    width, remainder = divmod(x.shape[-1], math.prod(groups))
    if heads < 2 or remainder or width % heads == 0 or size not in (-1, width // heads):
        return None
    fewer = min((n for n in range(1, 2 * heads) if width % n == 0), key=lambda n: (abs(n - heads), -n))
    layer = next((step.layer for step in reversed(x.trail) if step.op == "linear"), None)
    causes = (
        Cause(variable=-2, remark=f"the number of heads, {heads}, is set here"),
        Cause(layer, "out_features", remark=f"the width, {width}, is set here"),
    )
    title = f"make the heads divide the width: {fewer} heads, or a width of {ceil_divide(width, heads) * heads}"
    return proposed(Candidate(title), causes=causes)


def missing_axis(operation: Operation) -> Diagnosis | None:
    """Any operation that is given a `dim` which its tensor lacks."""
    operands = operation.operands()
    if not operands or operands[0] is not operation.get(0, "input"):
        return None
    x = operands[0]
    takes_dims = Trait.TAKES_DIMS in facts_of(operation.name).traits
    given = operation.kwargs.get("dim", operation.args[1:] if takes_dims else ())
    dims = [dim for item in _listed(given) for dim in _listed(item) if _is_whole(dim)]
    rank = x.rank + 1 if operation.name == "unsqueeze" else x.rank
    if operation.name == "permute" and len(dims) != rank:
        message = f"permute is given {axes(len(dims))}, but {x} has {rank}"
        clash = None
        fixes = _one_axis_fewer(x) if x.rank == len(dims) + 1 else []
    elif wrong := [dim for dim in dims if not -max(rank, 1) <= dim < max(rank, 1)]:
        message = f"{operation.title} is given axis {wrong[0]}, but {x} has only {axes(x.rank)}"
        clash = wrong[0], x.rank - 1
        fixes = []
    else:
        return None
    return Diagnosis("no-such-axis", message, (x,), squeezed_batch(x) or blamed(x, *fixes), clash=clash)


def _one_axis_fewer(x: Operand) -> list[Candidate]:
    """A squeeze or a flatten may have been left out."""
    ones = [squeezed(x, axis, needs_trial=True) for axis in range(1, x.rank) if x.shape[axis] == 1]
    return ones or [wrapped(x, f"$x.flatten({axis}, {axis + 1})", needs_trial=True) for axis in range(1, x.rank - 1)]


def unpacked(operation: Operation) -> Diagnosis:
    """`b, c, h, w = x.shape`, given the tensor and the number of variables."""
    x, wanted = operation.args
    message = f"this line unpacks {wanted} sizes, but the tensor {as_tuple(x.shape)} has {axes(x.rank)}"
    ones = [axis for axis in range(1, x.rank) if x.shape[axis] == 1]
    codes = {}
    if wanted == x.rank + 1:
        codes = {"it is one sample": "$x.unsqueeze(0)", "it lacks an axis of size 1 after the batch": "$x.unsqueeze(1)"}
    elif wanted == x.rank - 1 and ones:
        codes = {"": f"$x.squeeze({ones[0]})"}
    fixes = [
        Candidate(in_words(code, x.text), (Wrap(x.site, code, is_for_good=True),), condition=condition)
        for condition, code in codes.items()
    ]
    for axis in range(2, wanted) if wanted == x.rank + 1 else ():
        code = f"$x.unsqueeze({axis})"
        change = Wrap(x.site, code, is_for_good=True)
        fixes.append(Candidate(in_words(code, x.text), (change,), Evidence.WEAK, needs_trial=True))
    remedy = squeezed_batch(x) if wanted > x.rank else None
    return Diagnosis("no-such-axis", message, (x,), remedy or blamed(x, *fixes), clash=None)


def _is_whole(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool)


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, tuple | list) else (value,)
