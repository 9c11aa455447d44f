"""Arithmetic on bare shapes."""

from itertools import zip_longest

from ..dims.matching import Shape


def sizes_clash(one: int, other: int) -> bool:
    """Whether they can't be broadcast together."""
    return one != other and 1 not in (one, other)


def broadcast_shape(one: Shape, other: Shape) -> Shape | None:
    pairs = list(zip_longest(reversed(one), reversed(other), fillvalue=1))
    if any(sizes_clash(a, b) for a, b in pairs):
        return None
    return tuple(b if a == 1 else a for a, b in reversed(pairs))


def clashing_axes(one: Shape, other: Shape) -> list[int]:
    """Counted from the end, where broadcasting lines shapes up."""
    shared_rank = min(len(one), len(other))
    return [axis for axis in range(-shared_rank, 0) if sizes_clash(one[axis], other[axis])]


def differing_axes(one: Shape, other: Shape) -> list[int]:
    """Empty if their ranks differ."""
    if len(one) != len(other):
        return []
    return [axis for axis in range(len(one)) if one[axis] != other[axis]]


def with_new_axis(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], 1, *shape[axis:])


def without_axis(shape: Shape, axis: int) -> Shape:
    return tuple(size for at, size in enumerate(shape) if at != axis % len(shape))


def with_axis_moved(shape: Shape, source: int, destination: int) -> Shape:
    sizes = list(shape)
    sizes.insert(destination, sizes.pop(source))
    return tuple(sizes)


def ceil_divide(size: int, divisor: int) -> int:
    return -(-size // divisor)
