"""Packed sequences."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from .. import kernels
from ..marks import blank, marked, marks_of, set_terms, sizes_of, terms_on
from ..sizes.size import is_whole
from ..values.base import Args, Kwargs, Value, dotted_of
from ..values.series import Series, all_items
from .registry import follows

if TYPE_CHECKING:
    from ..run import Run

_HOME = "torch.nn.utils.rnn"


@dataclass(eq=False)
class Packed(Value):
    """`padded` is (steps, batch, ...) with as many steps as the input had; the longest sequence may have fewer."""

    padded: Tensor

    title = "a packed sequence"

    def get_data(self, run: "Run") -> Tensor:
        shape = (run.assumptions.free_size("packed"), *sizes_of(self.padded)[2:])
        return blank(shape, self.padded.dtype, marks_of(self.padded))

    def item(self, run: "Run", index: Any) -> Any:
        return self.get_data(run) if is_whole(index) and index == 0 else super().item(run, index)

    def iterate(self, run: "Run") -> Any:
        return [self.get_data(run), *(run.unknown("it depends on the lengths", tag=str(index)) for index in range(3))]

    def is_a(self, run: "Run", kind: Any) -> bool | None:
        dotted = dotted_of(kind)
        return dotted.endswith("PackedSequence") if dotted.startswith("torch.") else None

    def fed_to(self, run: "Run", layer: Any, args: Args, kwargs: Kwargs) -> Any:
        if not isinstance(layer, nn.RNNBase):
            return NotImplemented
        result = run.call(layer, [_swapped(self.padded, layer.batch_first), *args[1:]], kwargs)
        if not isinstance(result, tuple):
            return result
        return Packed(_swapped(result[0], layer.batch_first)), result[1]

    def joined(self, run: "Run", other: "Packed") -> Any:
        return self if run.join_all([self.padded, other.padded]) is self.padded else None


def _swapped(tensor: Tensor, is_needed: bool) -> Tensor:
    if not is_needed:
        return tensor
    swapped, (first, second, *rest) = tensor.transpose(0, 1), terms_on(tensor)
    set_terms(swapped, [second, first, *rest])
    return marked(swapped, marks_of(tensor))


@follows(f"{_HOME}.pack_padded_sequence")
def _pack_padded(run: "Run", input: Any, lengths: Any, batch_first: Any = False, enforce_sorted: Any = True) -> Any:
    if not isinstance(input, Tensor) or input.dim() < 2 or not isinstance(batch_first, bool):
        return run.assumptions.lost("pack_padded_sequence", [input, batch_first])
    return Packed(_swapped(input, batch_first))


@follows(f"{_HOME}.pack_sequence")
def _pack(run: "Run", sequences: Any, enforce_sorted: Any = True) -> Any:
    padded = _pad(run, sequences)
    return Packed(padded) if isinstance(padded, Tensor) else padded


@follows(f"{_HOME}.pad_packed_sequence")
def _unpack(
    run: "Run", sequence: Any, batch_first: Any = False, padding_value: Any = 0, total_length: Any = None
) -> Any:
    if not isinstance(sequence, Packed) or not isinstance(batch_first, bool):
        return run.assumptions.lost("pad_packed_sequence", [sequence, batch_first])
    padded = sequence.padded
    steps = run.as_size(total_length)
    if steps is None:
        steps = run.assumptions.free_size(use="time", label="longest")
    if not is_whole(steps):
        return NotImplemented
    result = blank((steps, *sizes_of(padded)[1:]), padded.dtype, marks_of(padded))
    return _swapped(result, batch_first), blank(sizes_of(padded)[1:2], torch.int64)


@follows(f"{_HOME}.pad_sequence")
def _pad(run: "Run", sequences: Any, batch_first: Any = False, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(sequences, Series):
        return kernels.operate(run, "pad_sequence", nn.utils.rnn.pad_sequence, [sequences, batch_first], {})
    one, count = run.current(all_items(run, sequences)[0]), run.as_size(sequences.count, "batch")
    if not isinstance(one, Tensor) or not one.dim() or not isinstance(batch_first, bool):
        return run.assumptions.lost("pad_sequence", [one, batch_first])
    steps, *rest = sizes_of(one)
    return _swapped(blank((steps, count, *rest), one.dtype, marks_of(one)), batch_first)
