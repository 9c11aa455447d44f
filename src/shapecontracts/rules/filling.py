"""What can be written into a part of a tensor: `x[i] = value` and `index_add`."""

from typing import Any

import torch

from ..dims.display import as_tuple
from .elementwise import boolean_index, lookup, same_but_for_ones
from .fakes import fakes_paused
from .operation import Diagnosis, Operand, Operation, Remedy, Sizes, first_clash
from .origins import produced
from .shapes import (
    broadcast_shape,
    differing_axes,
)
from .trails import blamed, wrong_size


def indexing(operation: Operation) -> Diagnosis | None:
    return boolean_index(operation) or (_assignment(operation) if operation.name == "setitem" else None)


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


def by_index(operation: Operation) -> Diagnosis | None:
    return _index_add(operation) if operation.name == "index_add" else lookup(operation)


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
