"""What can index a tensor, and what can be written into a part of it."""

from typing import Any

import torch

from ..dims.display import as_tuple
from ..findings.candidates import HERE, Candidate, ReplaceStep
from .elementwise import same_but_for_ones
from .fakes import fakes_paused
from .operation import Diagnosis, Operand, Operation, Remedy, Sizes, first_clash, first_difference
from .origins import produced
from .proposals import in_words, squeezed, unsqueezed
from .shapes import (
    broadcast_shape,
    differing_axes,
    without_axis,
)
from .trails import blamed, wrong_size


def subscript(operation: Operation) -> Diagnosis | None:
    """`x[i]` and `x[i] = value`."""
    return _boolean_index(operation) or (_assignment(operation) if operation.name == "setitem" else None)


def _boolean_index(operation: Operation) -> Diagnosis | None:
    x, index = operation.args[:2]
    if not isinstance(index, Operand) or str(index.dtype) != "torch.bool" or x.shape[: index.rank] == index.shape:
        return None
    message = f"the mask {index} must match the leading axes of {x}, {as_tuple(x.shape[: index.rank])}"
    fix = None
    for skipped in range(1, x.rank):
        if x.shape[skipped : skipped + index.rank] == index.shape:
            code = f"$x[{':, ' * skipped}{index.text}]"
            fix = fix or Candidate(in_words(code, x.text), (ReplaceStep(HERE, code),))
    if index.shape[-1:] == (1,) and x.shape[: index.rank - 1] == index.shape[:-1]:
        fix = squeezed(index, -1)
    return Diagnosis(
        "mask-size",
        message,
        (x, index),
        blamed(index, fix),
        clash=first_difference(index.shape, x.shape[: index.rank]),
    )


def _assignment(operation: Operation) -> Diagnosis | None:
    x, index, value = operation.args
    part = _part(x.shape, index)
    if part is None or not isinstance(value, Operand):
        return None
    # An assignment drops a value's leading axes of size 1.
    if broadcast_shape(value.shape, part) == (1,) * (value.rank - len(part)) + part:
        return None
    message = f"{value} does not fit the {as_tuple(part)} of {x} that it is assigned to"
    return Diagnosis("broadcast-size", message, (value,), _fitted(value, part), clash=first_clash(value.shape, part))


def _part(shape: Sizes, index: Any) -> Sizes | None:
    """What a plain index selects."""
    parts = index if isinstance(index, tuple) else (index,)
    if not all(own is None or own is ... or isinstance(own, int | slice) for own in parts):
        return None
    with fakes_paused(), torch._C.DisableTorchFunction():
        try:
            return tuple(torch.empty(shape, device="meta")[index].shape)
        except (IndexError, TypeError, ValueError, RuntimeError):
            return None


def lookup(operation: Operation) -> Diagnosis | None:
    """`gather`, `scatter` and the like."""
    return _index_add(operation) if operation.name == "index_add" else _index_rank(operation)


def _index_rank(operation: Operation) -> Diagnosis | None:
    x, dim, index = operation.get(0, "input"), operation.get(1, "dim"), operation.get(2, "index")
    are_tensors = isinstance(x, Operand) and isinstance(index, Operand)
    if operation.name.startswith("index_") or not are_tensors or max(index.rank, 1) == max(x.rank, 1):
        return None
    lacks_that_axis = isinstance(dim, int) and -x.rank <= dim < x.rank and index.shape == without_axis(x.shape, dim)
    fix = unsqueezed(index, dim) if lacks_that_axis else None
    message = f"{operation.title} needs an index with as many axes as {x}, but receives {index}"
    return Diagnosis("index-rank", message, (x, index), blamed(index, fix), clash=None)


def _index_add(operation: Operation) -> Diagnosis | None:
    x, source = operation.args[0], operation.get(3, "source")
    if not isinstance(source, Operand) or source.rank <= max(x.rank, 1):
        return None
    message = f"{operation.title} needs a source with as many axes as {x}, but receives {source}"
    squeeze = same_but_for_ones(source, Operand(source.shape[: x.rank]))
    remedy = blamed(source, squeeze).marked(is_proven=True)  # the fake kernel lets this pass, so no trial can tell
    return Diagnosis("index-rank", message, (source,), remedy, clash=None)


def _fitted(value: Operand, part: Sizes) -> Remedy:
    if fix := same_but_for_ones(value, Operand(part)):
        return blamed(value, fix)
    if value.shape[:-1] == part:
        return blamed(value, *produced(value, -1, 1).marked(needs_trial=True).fixes)
    differing = differing_axes(value.shape, part)
    remedy = wrong_size(value, differing[0], part[differing[0]]) if len(differing) == 1 else None
    return remedy.marked(needs_trial=True) if remedy else blamed(value)
