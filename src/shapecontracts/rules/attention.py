"""What fits MultiheadAttention and scaled_dot_product_attention."""

from typing import Any

from torch import nn

from ..dims.display import as_tuple, count, role_of
from ..findings.candidates import HERE, Candidate, SetArgument, Wrap
from .constructors import built_here, rebuilt, resized
from .elementwise import placement
from .linear import misplaced_features
from .operation import Diagnosis, Operand, Operation, Remedy, first_clash, first_difference, proposed
from .origins import produced_instead
from .proposals import moved, wrapped
from .shapes import (
    broadcast_shape,
)
from .trails import blamed


def multi_head(operation: Operation) -> Diagnosis | None:
    module = operation.module
    if not isinstance(module, nn.MultiheadAttention):
        return None
    query, key, value = operation.get(0, "query"), operation.get(1, "key"), operation.get(2, "value")
    title = operation.title
    if query.rank not in (2, 3) or not query.rank == key.rank == value.rank:
        layout = f"{'batch seq' if module.batch_first else 'seq batch'} {module.embed_dim}"
        odd = next(own for own in (query, key, value) if own.rank not in (2, 3) or own.rank != query.rank)
        is_image = odd.rank == 4 and odd.shape[1] == module.embed_dim and module.batch_first
        remedy = blamed(odd, wrapped(odd, "$x.flatten(2).transpose(1, 2)") if is_image else None)
        return Diagnosis("attention-size", f'{title} expects "{layout}" but receives {odd}', (odd,), remedy, clash=None)
    for operand, argument in ((query, "embed_dim"), (key, "kdim"), (value, "vdim")):
        if operand.shape[-1] != getattr(module, argument):
            return _wrong_width(operation, module, operand, argument)
    if key.shape[:-1] != value.shape[:-1]:
        return Diagnosis(
            "attention-size",
            f"{title} needs a value for each key, but has {key} and {value}",
            (key, value),
            clash=first_difference(key.shape, value.shape),
        )
    if query.rank == 2:
        return None
    batch_axis = 0 if module.batch_first else 1
    if query.shape[batch_axis] != key.shape[batch_axis]:
        message = f"{title} takes axis {batch_axis} as the batch, where {query} and {key} differ"
        flips = query.shape[1 - batch_axis] == key.shape[1 - batch_axis] and not module.batch_first
        return Diagnosis(
            "attention-size",
            message,
            (query, key),
            rebuilt(operation.layer, batch_first=True) if flips else None,
            clash=(query.shape[batch_axis], key.shape[batch_axis]),
        )
    return _masks(operation, module, query, key, batch_axis)


def _wrong_width(operation: Operation, module: Any, operand: Operand, argument: str) -> Diagnosis:
    expected, width = getattr(module, argument), operand.shape[-1]
    message = f"{operation.title} expects {count(expected, 'feature')} but receives {width}"
    if misplaced := misplaced_features(operand, expected, operand.rank - 1):
        remedy = misplaced.also(causes=built_here(operation).causes)
    elif argument == "embed_dim":
        remedy = resized(operation, embed_dim=width)
        if width % module.num_heads:
            remedy = remedy._replace(
                fixes=(Candidate(f"project the input first, with nn.Linear({width}, {expected})"),)
            )
        remedy = remedy.also(*produced_instead(operand, -1, expected).fixes)
    else:
        remedy = resized(operation, kdim=operation.get(1, "key").shape[-1], vdim=operation.get(2, "value").shape[-1])
    return Diagnosis("attention-size", message, (operand,), remedy, clash=(width, expected))


def _masks(operation: Operation, module: Any, query: Operand, key: Operand, batch_axis: int) -> Diagnosis | None:
    batch, targets, sources = query.shape[batch_axis], query.shape[1 - batch_axis], key.shape[1 - batch_axis]
    padding, mask = operation.get(3, "key_padding_mask"), operation.get(5, "attn_mask")
    could_be_batch_first = not module.batch_first and role_of(query.name_at(1)) != "batch"
    remedy: Remedy | None = None
    if padding is not None and padding.shape != (batch, sources):
        if padding.shape == (sources, batch):
            transposed = proposed(wrapped(padding, "$x.T"))
            remedy = rebuilt(operation.layer, batch_first=True) if could_be_batch_first else transposed
        elif padding.shape == (targets, sources):
            remedy = proposed(Candidate("pass it as the attention mask, not as the padding mask"))
        message = (
            f"{operation.title} expects a padding mask of {as_tuple((batch, sources))}, batch by keys, "
            f"but receives {as_tuple(padding.shape)}"
        )
        return Diagnosis(
            "attention-mask", message, (key, padding), remedy, clash=first_difference(padding.shape, (batch, sources))
        )
    if mask is None or mask.shape in ((targets, sources), (batch * module.num_heads, targets, sources)):
        return None
    if mask.shape == (batch, targets, sources):
        remedy = proposed(wrapped(mask, f"$x.repeat_interleave({module.num_heads}, dim=0)", "one for each head"))
    elif mask.shape == (batch, batch) and could_be_batch_first:
        remedy = rebuilt(operation.layer, batch_first=True)
    elif mask.shape == (batch, sources):
        remedy = proposed(Candidate("pass it as the padding mask (key_padding_mask), not as the attention mask"))
    elif mask.rank == 2 and mask.shape[0] >= targets and mask.shape[1] >= sources:
        code = f"$x[:{query.text}.size({1 - batch_axis}), :{key.text}.size({1 - batch_axis})]"
        remedy = blamed(mask, wrapped(mask, code, "cut to this input's length"))
    message = (
        f"{operation.title} expects an attention mask of {as_tuple((targets, sources))}, queries by keys, "
        f"but receives {as_tuple(mask.shape)}"
    )
    return Diagnosis("attention-mask", message, (query, mask), remedy)


def dot_product(operation: Operation) -> Diagnosis | None:
    query, key, value = operation.get(0, "query"), operation.get(1, "key"), operation.get(2, "value")
    if min(query.rank, key.rank, value.rank) < 2:
        return None
    if query.shape[-1] != key.shape[-1]:
        swapped = key.shape[-2] == query.shape[-1]
        untransposed = moved(key, key.rank - 2, key.rank - 1, "the keys go untransposed, as (..., keys, features)")
        remedy = blamed(key, untransposed) if swapped else None
        return Diagnosis(
            "attention-size",
            f"attention needs one width of {query} and {key}",
            (query, key),
            remedy,
            clash=(query.shape[-1], key.shape[-1]),
        )
    if key.shape[-2] != value.shape[-2]:
        return Diagnosis(
            "attention-size",
            f"attention needs a value for each key, but has {key} and {value}",
            (key, value),
            clash=(key.shape[-2], value.shape[-2]),
        )
    if broadcast_shape(query.shape[:-2], key.shape[:-2]) is None and not operation.kwargs.get("enable_gqa"):
        fix = None
        if query.rank == key.rank == 4 and query.shape[0] == key.shape[0]:
            if query.shape[2] == key.shape[2] and query.shape[1] % key.shape[1] == 0:
                change = SetArgument(HERE, "enable_gqa", None, True)
                fix = Candidate("enable_gqa=True", (change,), condition="several query heads share a key head")
            elif query.shape[2] == key.shape[2]:
                changes = tuple(Wrap(operand.site, "$x.transpose(1, 2)") for operand in (query, key, value))
                fix = Candidate("put the heads before the sequence, with .transpose(1, 2) on all three", changes)
        message = f"attention needs the same batch and heads in {query} and {key}"
        return Diagnosis(
            "attention-size", message, (query, key), proposed(fix), clash=first_clash(query.shape[:-2], key.shape[:-2])
        )
    mask, scores = operation.get(3, "attn_mask"), (*query.shape[:-1], key.shape[-2])
    if mask is None or broadcast_shape(mask.shape, scores) == scores:
        return None
    message = f"the mask {mask} does not broadcast to the attention scores {as_tuple(scores)}"
    return Diagnosis(
        "attention-mask",
        message,
        (query, mask),
        proposed(placement(mask, Operand(scores), is_mask=True)),
        clash=first_clash(mask.shape, scores),
    )
