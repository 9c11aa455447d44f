"""Finds the rearrangement of axes that makes a shape fit its dims, where one is evident."""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import NamedTuple

from ..dims.display import role_of
from ..dims.matching import Shape
from ..dims.notation import Dims
from ..findings.candidates import Candidate
from .operation import Operand
from .proposals import wrapped
from .shapes import (
    with_new_axis,
    without_axis,
)

_USUAL_CHANNELS = (1, 3, 4)
_SPATIAL = {3: "L", 4: "HW", 5: "DHW"}
_ANOTHER_SIZE = 1_000_003  # stands in for a size, to learn whether its axis is free

Fits = Callable[[Shape], bool]


class _Way(NamedTuple):
    """A method call that mends a tensor, and why. A `guess` is only right if its reason is true."""

    call: str
    reason: str
    guess: bool = False

    def candidate(self, operand: Operand) -> Candidate:
        if self.guess:
            return wrapped(operand, f"$x{self.call}", condition=self.reason)
        return wrapped(operand, f"$x{self.call}", self.reason)


def layout_fixes(operand: Operand, dims: Dims, fits: Fits) -> list[Candidate]:
    """The one or two rearrangements after which `fits` accepts the tensor's shape."""
    if not all(isinstance(size, int) for size in operand.shape):
        return []
    for propose in (_drop_axis, _image_to_batch, _add_axis, _move_channels, _swap_axes):
        ways = list(propose(operand.shape, dims, fits))
        evident = [way for way in ways if not way.guess]
        if len(evident) == 1:
            return [evident[0].candidate(operand)]
        if ways and not evident and len(ways) <= 2:
            return [way.candidate(operand) for way in ways]
    return []


def _is_pinned(shape: Shape, position: int, fits: Fits) -> bool:
    """Whether a shape that fits does so only with this size at this position."""
    return not fits((*shape[:position], _ANOTHER_SIZE, *shape[position + 1 :]))


def _drop_axis(shape: Shape, dims: Dims, fits: Fits) -> Iterator[_Way]:
    if dims.fits_rank(len(shape)) and dims.variadic_at is None:
        return
    results: dict[Shape, int] = {}
    for position, size in enumerate(shape):
        if size == 1 and fits(smaller := without_axis(shape, position)):
            results[smaller] = position  # of neighbouring ones the last, which leaves a batch of 1 alone
    if len(results) > 1 and role_of(dims.titles(len(shape) - 1)[0]) == "batch":
        results = {smaller: position for smaller, position in results.items() if position}
    for position in results.values():
        yield _Way(f".squeeze({position})", f"axis {position} has size 1 and is not declared")
    ones = tuple(position for position, size in enumerate(shape) if size == 1 and position)
    if not results and len(ones) > 1 and fits(tuple(size for at, size in enumerate(shape) if at not in ones)):
        yield _Way(f".squeeze({ones})", "these axes have size 1 and are not declared")


def _add_axis(shape: Shape, dims: Dims, fits: Fits) -> Iterator[_Way]:
    titles = dims.titles(len(shape) + 1)
    roles = [role_of(title) for title in titles]
    fitting = [at for at in range(len(shape) + 1) if fits(with_new_axis(shape, at))]
    pinned = [at for at in fitting if _is_pinned(with_new_axis(shape, at), at, fits)]
    if pinned:
        yield _Way(f".unsqueeze({pinned[0]})", f"the {titles[pinned[0]] or 'size-1'} axis is missing")
        return
    batch = next((at for at in fitting if roles[at] == "batch" or (at == 0 and titles[0] in ("n", "N"))), None)
    channels = next((at for at in fitting if roles[at] == "channels"), None)
    if batch is not None and (len(fitting) == 1 or (channels and shape[0] in _USUAL_CHANNELS)):
        yield _Way(f".unsqueeze({batch})", "the batch axis is missing")
        return
    if batch is not None:
        yield _Way(f".unsqueeze({batch})", "it is one sample that lacks the batch axis", guess=True)
    if channels is not None:
        yield _Way(f".unsqueeze({channels})", "it has one channel and lacks that axis", guess=True)
    if batch is None and channels is None and fitting == [0] and dims.variadic_at is None:
        yield _Way(".unsqueeze(0)", f"it is one item that lacks the {titles[0] or 'first'} axis", guess=True)


def _image_to_batch(shape: Shape, dims: Dims, fits: Fits) -> Iterator[_Way]:
    if len(shape) == 3 and len(dims.axes) == 4 and shape[2] in _USUAL_CHANNELS and shape[0] not in _USUAL_CHANNELS:
        batch = (1, shape[2], *shape[:2])
        if fits(batch) and (_is_pinned(batch, 1, fits) or role_of(dims.titles(4)[1]) == "channels"):
            yield _Way(".permute(2, 0, 1).unsqueeze(0)", "one HWC image to an NCHW batch")
    if len(shape) == 2 and len(dims.axes) == 4 and fits((1, 1, *shape)) and _is_pinned((1, 1, *shape), 1, fits):
        yield _Way("[None, None]", "it is one grey image", guess=True)


def _move_channels(shape: Shape, dims: Dims, fits: Fits) -> Iterator[_Way]:
    rank = len(shape)
    if rank in (4, 5):
        first, last = f"NC{_SPATIAL[rank]}", f"N{_SPATIAL[rank]}C"
        moves = [
            ((0, rank - 1, *range(1, rank - 1)), 1, f"channels-last {last} to {first}"),
            ((0, *range(2, rank), 1), rank - 1, f"channels-first {first} to {last}"),
        ]
    elif rank == 3 and role_of(dims.titles(3)[0]) != "batch":
        moves = [((2, 0, 1), 0, "channels-last HWC to CHW"), ((1, 2, 0), 2, "channels-first CHW to HWC")]
    else:
        return
    for order, channels_at, reason in moves:
        moved = tuple(shape[position] for position in order)
        is_channels = moved[channels_at] in _USUAL_CHANNELS or role_of(dims.titles(rank)[channels_at]) == "channels"
        if is_channels and fits(moved) and _is_pinned(moved, channels_at, fits):
            yield _Way(f".permute{order}", reason)


def _swap_axes(shape: Shape, dims: Dims, fits: Fits) -> Iterator[_Way]:
    for one, other in combinations(range(len(shape)), 2):
        sizes = list(shape)
        sizes[one], sizes[other] = sizes[other], sizes[one]
        if not fits(swapped := tuple(sizes)):
            continue
        # With one free axis, the sizes may match by chance: a batch of 64 for 64 features.
        sure = _is_pinned(swapped, one, fits) and _is_pinned(swapped, other, fits)
        # Over a longer distance, a swap also reorders the axes in between, which two equal sizes would hide.
        if other == one + 1 or (sure and len(set(shape[one : other + 1])) == other - one + 1):
            yield _Way(f".transpose({one}, {other})", f"axes {one} and {other} are swapped", guess=not sure)
