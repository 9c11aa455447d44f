"""What can be joined by `cat` and `stack`."""

from typing import NamedTuple

from ..dims.display import axes, count, role_of
from .conversions import pad_fix
from .facts import Trait, facts_of
from .operation import Cause, Diagnosis, Operand, Operation, Remedy, first_difference
from .trails import at, last_change, squeezed_batch, wrong_sides


class Join(NamedTuple):
    """What a step keeps of a `cat` or a `stack`."""

    dim: int
    all_alike: bool


def _pieces(operation: Operation) -> tuple[list[Operand], int]:
    pieces = list(operation.get(0, "tensors"))
    if len({piece.text for piece in pieces}) < len(pieces):
        pieces = [piece.called(f"tensor {index}") for index, piece in enumerate(pieces)]
    return pieces, operation.get(1, "dim", "axis", default=0)


def _differing(one: Operand, other: Operand) -> list[int]:
    return [axis for axis in range(one.rank) if one.shape[axis] != other.shape[axis]]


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
        remedy = Remedy(f"torch.stack({_list_text(pieces)}, dim={dim}), which makes that axis") if stackable else None
        return Diagnosis("cat-dim", message, (first,), squeezed_batch(first) or remedy, clash=(dim, first.rank - 1))
    dim %= first.rank
    odd = next((piece for piece in pieces if set(_differing(first, piece)) - {dim}), None)
    if odd is None:
        return None
    wrong = [axis for axis in _differing(first, odd) if axis != dim]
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
    has_maps = "map" in (first.kind, odd.kind) or first.rank > 3
    if dim == 1 and wrong[0] >= 2 and has_maps:
        return _skip_connection(first, odd)
    everywhere = {axis for piece in pieces for axis in _differing(first, piece)}
    is_batch = wrong == [0] and (role_of(first.name_at(0)) == "batch" or dim != 0)
    causes = (*last_change(odd), *last_change(first))
    if len(wrong) == 1 and 1 in (first.shape[wrong[0]], odd.shape[wrong[0]]) and (is_batch or len(everywhere) > 1):
        single, full = (first, odd) if first.shape[wrong[0]] == 1 else (odd, first)
        sizes = ", ".join(f"{full.text}.size({axis})" if axis == wrong[0] else "-1" for axis in range(first.rank))
        return Remedy(f"{single.text}.expand({sizes})", last_change(single))
    if len(everywhere) == 1:
        other_dim = f"dim={wrong[0]}, the one axis in which they differ"
        if dim == 0 and wrong == [1] and first.rank > 2 and first.shape[0] == 1:
            return Remedy(f"if they are sequences, pad them to one length; if not: {other_dim}", causes)
        return Remedy(f"if they are different samples: {other_dim}" if is_batch else other_dim, causes)
    if len(everywhere) == 2 and first.shape[::-1] == odd.shape:
        return Remedy(f"{odd.text}.transpose({min(everywhere)}, {max(everywhere)})", causes)
    return Remedy(None, causes)


def _skip_connection(first: Operand, odd: Operand) -> Remedy:
    """Feature maps of different sides, as in a U-Net whose input doesn't halve evenly."""
    for grown, skip in ((first, odd), (odd, first)):
        changes = [step for step in grown.trail if step.before and step.before[2:] != step.shape[2:]]
        if changes and (changes[-1].op == "interpolate" or Trait.TRANSPOSED in facts_of(changes[-1].op).traits):
            step, size = changes[-1], f"size={skip.text}.shape[2:]"
            if step.op == "interpolate" and step.layer is None:
                return Remedy(f"F.interpolate(..., {size}) in place of scale_factor", (at(step),))
            return Remedy(f"F.interpolate({grown.text}, {size}) before the cat", (at(step), Cause(step.layer)))
    for one, other in ((odd, first), (first, odd)):
        if (remedy := wrong_sides(one, other.shape[2:])) and remedy.fix:
            return remedy
    small, large = sorted((first, odd), key=lambda operand: operand.shape[2:])
    return Remedy(
        f"F.interpolate({small.text}, size={large.text}.shape[2:])", (*last_change(small), *last_change(large))
    )


def _ranks_differ(name: str, first: Operand, odd: Operand, dim: int | None) -> Diagnosis:
    small, large = sorted((first, odd), key=lambda operand: operand.rank)
    message = f"{name} needs tensors with equally many axes, but {first} has {first.rank} and {odd} has {odd.rank}"
    remedy = squeezed_batch(small)
    joined = None if dim is None else dim % large.rank

    def fits(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
        return len(shape) == len(other) and all(
            a == b or i == joined for i, (a, b) in enumerate(zip(shape, other, strict=True))
        )

    order = sorted(range(large.rank), key=lambda axis: axis != joined)
    added = [axis for axis in order if fits((*small.shape[:axis], 1, *small.shape[axis:]), large.shape)]
    if remedy is None and large.rank > 2 and small.rank == 2 and dim in (1, -1) and large.kind == "map":
        remedy = Remedy(f"{large.text}.flatten(1)", last_change(large)) if large.shape[0] == small.shape[0] else None
    if remedy is None and added:
        remedy = Remedy(f"{small.text}.unsqueeze({added[0]})", last_change(small))
    if remedy is None and (large.rank, small.rank, joined) == (3, 2, 2) and large.shape[0] == small.shape[0]:
        remedy = Remedy(f"{small.text}[:, None].expand(-1, {large.text}.size(1), -1)", last_change(small))
    return Diagnosis(f"{name}-rank", message, (first, odd), remedy or Remedy(None, last_change(small)), clash=None)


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
    differing = _differing(first, odd)
    message = (
        f"stack needs {count(len(pieces), 'tensor')} of one shape, but {first} and {odd} differ in axis {differing[0]}"
    )
    listed, fix = _list_text(pieces), None
    padded = pad_fix(listed, [piece.shape for piece in pieces])
    is_last_batch = len(pieces) > 2 and odd is pieces[-1] and odd.shape[0] < first.shape[0]
    if padded and (is_last_batch or role_of(first.name_at(0)) == "batch"):
        fix = f"if they are batches: torch.cat({listed}); if they are sequences: {padded}"
    elif padded and first.rank == 3 and {first.shape[0], odd.shape[0]} <= {1, 3, 4}:
        fix = "convert all images to the same channels, such as RGB"
    elif padded:
        fix = padded if dim == 0 else padded.replace(", batch_first=True", "") if dim == 1 else None
    elif first.rank == 3 and first.shape[0] in (1, 3) and differing[0] > 0:
        fix = "resize, crop or pad the images to one size first"
    elif len({axis for piece in pieces for axis in _differing(first, piece)}) == 1:
        fix = (
            f"pad axis {differing[0]} to one length with F.pad, or join them with torch.cat({listed}, "
            f"dim={differing[0]})"
        )
    return Diagnosis(
        "stack-size",
        message,
        (first, odd),
        Remedy(fix, last_change(odd)),
        clash=first_difference(first.shape, odd.shape),
    )
