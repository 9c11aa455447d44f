"""What can be joined by `cat` and `stack`."""

import dataclasses
import math
from typing import Any, NamedTuple

from ..dims.display import axes, count, role_of
from ..findings.candidates import HERE, Candidate, Rename, ReplaceStep, SetArgument
from .conversions import PADDED, can_be_padded
from .elementwise import are_maps, resampled
from .facts import Trait, facts_of
from .operation import Cause, Diagnosis, Operand, Operation, Remedy, first_difference, proposed
from .origins import maker_of, produced_instead
from .proposals import in_words, moved, unsqueezed, wrapped
from .shapes import (
    differing_axes,
    with_new_axis,
)
from .trails import at, blamed, last_change, last_resizing, sized_interpolation, squeezed_batch, wrong_sides


class Join(NamedTuple):
    """What a step keeps of a `cat` or a `stack`."""

    dim: int
    all_alike: bool


def _pieces(operation: Operation) -> tuple[list[Operand], int]:
    pieces = list(operation.get(0, "tensors"))
    if len({piece.text for piece in pieces}) < len(pieces):
        pieces = [piece.called(f"tensor {index}") for index, piece in enumerate(pieces)]
    return pieces, operation.get(1, "dim", "axis", default=0)


def cat(operation: Operation) -> Diagnosis | None:
    pieces, dim = _pieces(operation)
    pieces = [piece for piece in pieces if piece.shape != (0,)]  # torch skips these
    if not pieces:
        return None
    first = pieces[0]
    if odd := next((piece for piece in pieces if piece.rank != first.rank), None):
        return _ranks_differ("cat", first, odd, dim)
    if not -first.rank <= dim < first.rank:
        message = f"cat cannot join along axis {dim}, as its tensors have {axes(first.rank)}"
        stackable = dim == first.rank and all(piece.shape == first.shape for piece in pieces)
        title = f"torch.stack({_list_text(pieces)}, dim={dim}), which makes that axis"
        remedy = proposed(Candidate(title, (Rename(HERE, "stack"),))) if stackable else None
        return Diagnosis("cat-dim", message, (first,), squeezed_batch(first) or remedy, clash=(dim, first.rank - 1))
    dim %= first.rank
    odd = next((piece for piece in pieces if set(differing_axes(first.shape, piece.shape)) - {dim}), None)
    if odd is None:
        return None
    wrong = [axis for axis in differing_axes(first.shape, odd.shape) if axis != dim]
    message = f"cat along axis {dim} needs the other axes to agree, but {first} and {odd} differ in axis {wrong[0]}"
    return Diagnosis(
        "cat-size",
        message,
        (first, odd),
        _cat_remedy(pieces, odd, dim, wrong),
        clash=(first.shape[wrong[0]], odd.shape[wrong[0]]),
    )


def _cat_remedy(pieces: list[Operand], odd: Operand, dim: int, wrong: list[int]) -> Remedy:
    first = pieces[0]
    if dim == 1 and wrong[0] >= 2 and are_maps(first, odd):
        return _skip_connection(first, odd)
    everywhere = {axis for piece in pieces for axis in differing_axes(first.shape, piece.shape)}
    is_batch = wrong == [0] and (role_of(first.name_at(0)) == "batch" or dim != 0)
    causes = (*last_change(odd), *last_change(first))
    if len(wrong) == 1 and 1 in (first.shape[wrong[0]], odd.shape[wrong[0]]) and (is_batch or len(everywhere) > 1):
        single, full = (first, odd) if first.shape[wrong[0]] == 1 else (odd, first)
        sizes = ", ".join(f"{full.text}.size({axis})" if axis == wrong[0] else "-1" for axis in range(first.rank))
        return blamed(single, wrapped(single, f"$x.expand({sizes})"))
    if len(everywhere) == 1:
        return _other_dim(first, odd, dim, wrong[0], is_batch).also(causes=causes)
    if len(everywhere) == 2 and first.shape[::-1] == odd.shape and max(everywhere) == min(everywhere) + 1:
        return proposed(moved(odd, min(everywhere), max(everywhere)), causes=causes)
    return proposed(causes=causes)


def _other_dim(first: Operand, odd: Operand, dim: int, axis: int, is_batch: bool) -> Remedy:
    fix = Candidate(f"dim={axis}, the one axis in which they differ", (SetArgument(HERE, "dim", 1, axis),))
    if dim == 0 and axis == 1 and first.rank > 2 and first.shape[0] == 1:
        padding = Candidate("pad them to one length", condition="they are sequences")
        return proposed(padding, dataclasses.replace(fix, condition="not", is_guess=True))
    remedy = proposed(dataclasses.replace(fix, condition="they are different samples") if is_batch else fix)
    for own, model in ((odd, first), (first, odd)):
        if maker_of(own, axis):
            remedy = remedy.also(*produced_instead(own, axis, model.shape[axis]).fixes)
    return remedy


def _skip_connection(first: Operand, odd: Operand) -> Remedy:
    """Feature maps of different sides, as in a U-Net whose input doesn't halve evenly."""
    for grown, skip in ((first, odd), (odd, first)):
        step = last_resizing(grown)
        if step and (step.op == "interpolate" or Trait.TRANSPOSED in facts_of(step.op).traits):
            size = f"{skip.text}.shape[2:]"
            is_rounding = all(abs(a - b) == 1 or a == b for a, b in zip(grown.shape[2:], skip.shape[2:], strict=True))
            if step.op == "interpolate" and step.layer is None:
                return proposed(sized_interpolation(step, size), causes=[at(step)]).marked(is_guess=not is_rounding)
            fix = wrapped(grown, f"$F.interpolate($x, size={size})", "before the cat", is_guess=not is_rounding)
            return proposed(fix, causes=[at(step), Cause(step.layer)])
    for one, other in ((odd, first), (first, odd)):
        if (remedy := wrong_sides(one, other.shape[2:])) and remedy.fixes:
            return remedy
    return resampled(first, odd)


def _ranks_differ(name: str, first: Operand, odd: Operand, dim: int | None) -> Diagnosis:
    small, large = sorted((first, odd), key=lambda operand: operand.rank)
    message = f"{name} needs tensors with equally many axes, but {first} has {first.rank} and {odd} has {odd.rank}"
    joined = None if dim is None else dim % large.rank
    remedy = squeezed_batch(small) or _rank_remedy(small, large, dim, joined)
    return Diagnosis(f"{name}-rank", message, (first, odd), remedy, clash=None)


def _rank_remedy(small: Operand, large: Operand, dim: int | None, joined: int | None) -> Remedy:
    def fits(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
        return len(shape) == len(other) and all(
            a == b or i == joined for i, (a, b) in enumerate(zip(shape, other, strict=True))
        )

    order = sorted(range(large.rank), key=lambda axis: axis != joined)
    added = [axis for axis in order if fits(with_new_axis(small.shape, axis), large.shape)]
    are_samples = small.rank == 2 and large.shape[0] == small.shape[0]
    if are_samples and dim in (1, -1) and large.kind == "map":
        return blamed(large, wrapped(large, "$x.flatten(1)"))
    if not added and (regrouped := _regrouped(small, large)):
        return blamed(small, regrouped)
    if added:
        return blamed(small, unsqueezed(small, added[0]))
    if are_samples and (large.rank, joined) == (3, 2):
        return blamed(small, wrapped(small, f"$x[:, None].expand(-1, {large.text}.size(1), -1)"))
    return blamed(small)


def _regrouped(small: Operand, large: Operand) -> Candidate | None:
    """If `small` has axes of `large` folded into one: the samples' own, or the leading ones."""
    if small.rank == 2 and small.shape == (large.shape[0], math.prod(large.shape[1:])):
        return wrapped(small, f"$x.view_as({large.text})", needs_trial=True)
    if small.rank == 2 and small.shape[0] == math.prod(large.shape[:-1]):
        return wrapped(small, f"$x.unflatten(0, {large.text}.shape[:-1])")
    return None


def _list_text(pieces: list[Operand]) -> str:
    stem, bracket, _ = pieces[0].text.rpartition("[")
    if bracket and all(piece.text == f"{stem}[{index}]" for index, piece in enumerate(pieces)):
        return stem
    return "tensors" if pieces[0].text.startswith("tensor ") else f"[{', '.join(piece.text for piece in pieces)}]"


def stack(operation: Operation) -> Diagnosis | None:
    pieces, dim = _pieces(operation)
    odd = next((piece for piece in pieces if piece.shape != pieces[0].shape), None)
    if odd is None:
        return None
    first = pieces[0]
    if odd.rank != first.rank:
        return _ranks_differ("stack", first, odd, None)
    axis = differing_axes(first.shape, odd.shape)[0]
    message = f"stack needs {count(len(pieces), 'tensor')} of one shape, but {first} and {odd} differ in axis {axis}"
    remedy = blamed(odd, *_stack_fixes(pieces, odd, dim))
    return Diagnosis("stack-size", message, (first, odd), remedy, clash=first_difference(first.shape, odd.shape))


def _stack_fixes(pieces: list[Operand], odd: Operand, dim: int) -> list[Candidate]:
    first, listed = pieces[0], _list_text(pieces)
    axis = differing_axes(first.shape, odd.shape)[0]

    def instead(code: str, **traits: Any) -> Candidate:
        return Candidate(in_words(code, listed), (ReplaceStep(HERE, code),), **traits)

    if can_be_padded([piece.shape for piece in pieces]):
        is_last_batch = len(pieces) > 2 and odd is pieces[-1] and odd.shape[0] < first.shape[0]
        if is_last_batch or role_of(first.name_at(0)) == "batch":
            joined = instead("$torch.cat($x)", condition="they are batches")
            return [joined, instead(PADDED, condition="they are sequences")]
        if first.rank == 3 and {first.shape[0], odd.shape[0]} <= {1, 3, 4}:
            return [Candidate("convert all images to the same channels, such as RGB")]
        ways = {0: PADDED, 1: "$nn.utils.rnn.pad_sequence($x)"}
        return [instead(ways[dim])] if dim in ways else []
    if first.rank == 3 and first.shape[0] in (1, 3) and axis > 0:
        return [Candidate("resize, crop or pad the images to one size first")]
    if any(piece.rank != first.rank for piece in pieces):
        return []
    if len({axis for piece in pieces for axis in differing_axes(first.shape, piece.shape)}) > 1:
        return []
    widths = [
        *produced_instead(odd, axis, first.shape[axis]).fixes,
        *produced_instead(first, axis, odd.shape[axis]).fixes,
    ]
    padded = Candidate(f"pad axis {axis} to one length with F.pad")
    return [padded, instead(f"$torch.cat($x, dim={axis})", condition="they belong end to end", is_guess=True), *widths]
