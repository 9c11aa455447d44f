"""Tells a batch from a length of the same size, by runs of a sample in which they differ."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from torch import Tensor

from ...findings.errors import ContractError
from ..samples import Blank, Inputs, with_shape

if TYPE_CHECKING:
    from ..table import Row

_MOST_RUNS = 16

RowsOf = Callable[[Inputs], tuple[bool, Sequence["Row"]]]  # whether a run ends, and its rows
_Place = tuple[int, int]  # which of the sample's tensors, and which axis of it


def with_distinct_sizes(inputs: Inputs, rows: Sequence["Row"], rows_of: RowsOf) -> tuple[Inputs, Sequence["Row"]]:
    """A sample whose first axis has a size of its own, and its rows. It is the given one if no other gets as far."""
    shapes = [tuple(tensor.shape) for tensor in inputs.tensors()]
    lead = next((index for index, shape in enumerate(shapes) if len(shape) > 1), None)
    if lead is None or len(shapes[lead]) > 3 or shapes[lead][0] not in shapes[lead][1:]:
        return inputs, rows
    old, taken = shapes[lead][0], set(itertools.chain(*shapes))
    new = next(size for size in itertools.chain(range(old - 1, 1, -1), itertools.count(old + 1)) if size not in taken)
    alike = [(index, dim) for index, shape in enumerate(shapes) for dim, size in enumerate(shape) if size == old]
    as_far = []
    for places in itertools.islice(_subsets([place for place in alike if place[0] != lead]), _MOST_RUNS):
        other = _resized(inputs, {(lead, 0), *places}, new)
        with contextlib.suppress(ContractError):
            has_ended, other_rows = rows_of(other)
            if has_ended:
                return other, other_rows
            if _progress(other_rows) >= _progress(rows):
                as_far.append((other, other_rows))
    return as_far[0] if as_far else (inputs, rows)


def _progress(rows: Sequence["Row"]) -> int:
    return len(rows) + sum(bool(row.outputs) for row in rows)


def _subsets(places: list[_Place]) -> Iterator[set[_Place]]:
    """Usually, the first axes go together. The fewer exceptions, the likelier."""
    usual = {place for place in places if place[1] == 0}
    for count in range(len(places) + 1):
        for exceptions in itertools.combinations(places, count):
            yield usual ^ set(exceptions)


def _resized(inputs: Inputs, places: set[_Place], new: int) -> Inputs:
    indices = itertools.count()

    def resized(old: Blank | Tensor) -> Blank | Tensor:
        index = next(indices)
        shape = tuple(new if (index, dim) in places else size for dim, size in enumerate(old.shape))
        return with_shape(old, shape, old.names if isinstance(old, Blank) else None)

    return inputs.made(resized)
