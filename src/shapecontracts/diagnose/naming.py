"""Where each named axis ends up after an operation. A name is dropped rather than guessed."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..rules.facts import CONVOLUTIONS, RECURRENT, REDUCTIONS
from ..rules.operation import Names, Sizes
from .records import Record


class Move(NamedTuple):
    """An operation on its first tensor, `source`. `others` are the records of its further tensors."""

    source: Record
    shape: Sizes
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    others: Sequence[Record] = ()
    output: int = 0  # which of several results

    def get(self, index: int, keyword: str, default: Any = None) -> Any:
        return self.args[index] if index < len(self.args) else self.kwargs.get(keyword, default)


def _reordered(move: Move, order: Sequence[int]) -> Names:
    return tuple(move.source.names[axis] for axis in order)


def _swapped(move: Move, one: int, other: int) -> Names:
    order = list(range(len(move.shape)))
    order[one], order[other] = order[other], order[one]
    return _reordered(move, order)


def _permuted(move: Move) -> Names:
    order = move.get(1, "dims")
    return _reordered(move, move.args[1:] if isinstance(order, int) else order)


def _moved(move: Move) -> Names:
    order, source, destination = list(range(len(move.shape))), move.get(1, "source"), move.get(2, "destination")
    if not isinstance(source, int):
        return ()
    order.insert(destination % len(move.shape), order.pop(source))
    return _reordered(move, order)


def _reshaped(move: Move) -> Names:
    """An axis survives if it has the same size, with as many elements before it."""
    old = move.source
    kept = {
        (math.prod(old.shape[:axis]), old.shape[axis]): old.names[axis]
        for axis in reversed(range(len(old.shape)))
        if old.names[axis]
    }
    return tuple(kept.pop((math.prod(move.shape[:axis]), size), None) for axis, size in enumerate(move.shape))


def _inserted(move: Move, default: int | None = None) -> Names:
    names = list(move.source.names)
    names.insert(move.get(1, "dim", default) % len(move.shape), None)
    return tuple(names)


def _reduced(move: Move, index: int = 1, default: int | None = None) -> Names:
    rank = len(move.source.shape)
    if len(move.shape) == rank:
        return same_sizes(move)
    dims = move.kwargs.get("axis", move.get(index, "dim", default))
    listed = dims if isinstance(dims, tuple | list) else [dims]
    gone = {dim % rank for dim in listed if isinstance(dim, int)}
    return tuple(name for axis, name in enumerate(move.source.names) if axis not in gone)


def _indexed(move: Move) -> Names:
    index = move.args[1] if type(move.args[1]) is tuple else (move.args[1],)
    if not all(part is None or part is ... or isinstance(part, int | slice) for part in index):
        return same_sizes(move)
    axes = list(zip(move.source.names, move.source.shape, strict=True))
    skipped = len(axes) - sum(isinstance(part, int | slice) for part in index)
    kept: list[tuple[str | None, int]] = []
    for part in index:
        if part is None:
            kept.append((None, 1))
            continue
        taken = skipped if part is ... else 1
        if not isinstance(part, int):
            kept += axes[:taken]
        del axes[:taken]
    return tuple(name if size == now else None for (name, size), now in zip(kept + axes, move.shape, strict=False))


def same_sizes(move: Move) -> Names:
    """For operations that leave the axes where they are, and resize some."""
    old = move.source
    if len(old.shape) != len(move.shape):
        return ()
    return tuple(name if was == now else None for name, was, now in zip(old.names, old.shape, move.shape, strict=True))


def broadcast(move: Move) -> Names:
    names: list[str | None] = [None] * len(move.shape)
    for record in sorted((*move.others, move.source), key=lambda record: len(record.shape)):
        for axis in range(-min(len(record.shape), len(names)), 0):
            if record.names[axis] and record.shape[axis] == move.shape[axis]:
                names[axis] = record.names[axis]
    return tuple(names)


def _leading(move: Move, count: int) -> Names:
    return (*move.source.names[:count], *[None] * (len(move.shape) - count))


def _convolved(move: Move) -> Names:
    return tuple(None if axis == 1 else name for axis, name in enumerate(same_sizes(move)))


def _multiplied(move: Move) -> Names:
    left, right = move.source, move.others[0]
    if len(right.shape) == 1:
        return left.names[:-1]
    return (*[None] * (len(move.shape) - len(left.shape)), *left.names[:-1], right.names[-1])


def _summed_by_letters(move: Move) -> Names:
    inputs, arrow, output = str(move.args[0]).replace(" ", "").partition("->")
    names = {
        letter: name
        for term, record in zip(inputs.split(","), (move.source, *move.others), strict=False)
        for letter, name in zip(term, record.names, strict=False)
        if name
    }
    return tuple(map(names.get, output)) if arrow and "." not in inputs else ()


def _recurred(move: Move) -> Names:
    if len(move.source.shape) != 3:
        return ()
    if move.output == 0:
        return _leading(move, 2)
    is_batch_first = move.args[-1]
    batch = move.source.names[0 if is_batch_first else 1]
    return None, batch, None  # a state has its batch in the middle either way


def _unknown(move: Move) -> Names:
    return ()


# Operations listed here count as a step even when the shape stays the same.
NAMING: dict[str, Callable[[Move], Names]] = {
    **dict.fromkeys(
        ("transpose", "swapaxes", "swapdims"), lambda m: _swapped(m, m.get(1, "dim0", 0), m.get(2, "dim1", 0))
    ),
    **dict.fromkeys(("t", "T", "H"), lambda m: m.source.names[::-1]),
    **dict.fromkeys(("mT", "mH", "adjoint"), lambda m: _swapped(m, -1, -2)),
    "permute": _permuted,
    **dict.fromkeys(("movedim", "moveaxis"), _moved),
    **dict.fromkeys(("view", "reshape", "flatten", "unflatten", "squeeze", "view_as", "reshape_as"), _reshaped),
    "unsqueeze": _inserted,
    "stack": lambda m: _inserted(m, default=0),
    "cat": same_sizes,
    **dict.fromkeys(REDUCTIONS | {"select"}, _reduced),
    **dict.fromkeys(("norm", "linalg_vector_norm", "linalg_norm"), lambda m: _reduced(m, index=2)),
    "unbind": lambda m: _reduced(m, default=0),
    "getitem": _indexed,
    **dict.fromkeys(("expand", "expand_as", "broadcast_to"), broadcast),
    "linear": lambda m: _leading(m, len(m.shape) - 1),
    **dict.fromkeys(("embedding", "one_hot"), lambda m: _leading(m, len(m.source.shape))),
    **dict.fromkeys(CONVOLUTIONS, _convolved),
    **dict.fromkeys(("matmul", "mm", "bmm", "mv"), _multiplied),
    "scaled_dot_product_attention": lambda m: _leading(m, len(m.shape) - 1),
    "einsum": _summed_by_letters,
    **dict.fromkeys(RECURRENT, _recurred),
    **dict.fromkeys(("rot90", "tensordot", "inverse", "linalg_inv", "linalg_pinv", "as_strided", "cdist"), _unknown),
}


_KEEP_THEIR_PLACES = frozenset({"linear", "embedding", "one_hot", *CONVOLUTIONS})
_PLACES = tuple(map(str, range(64)))


def axes_after(op: str, move: Move, broadcasts: bool) -> tuple[int | None, ...]:
    """For each axis of the result, the one of the source that it is. It is worked out as for names."""
    follow = broadcast if broadcasts else NAMING.get(op)
    if follow is None or op in _KEEP_THEIR_PLACES:
        return ()
    source = Record(move.source.shape, _PLACES[: len(move.source.shape)])
    others = [Record(other.shape, (None,) * len(other.shape)) for other in move.others[:2]]
    places = follow(Move(source, move.shape, move.args, move.kwargs, others, move.output))
    if len(places) != len(move.shape):
        return (None,) * len(move.shape)
    return tuple(None if place is None else int(place) for place in places)


def names_after(op: str, move: Move) -> Names:
    has_names = any(move.source.names) or any(any(other.names) for other in move.others)
    names = NAMING.get(op, same_sizes)(move) if has_names else ()
    return names if len(names) == len(move.shape) else (None,) * len(move.shape)
