"""What fits a Linear and an Embedding."""

import math

from ..dims.display import as_tuple, count
from .constructors import built_here, rebuilt, resized
from .facts import RECURRENT, RESHAPES, TRANSPOSES
from .operation import Diagnosis, Operand, Operation, Remedy
from .trails import at, last_change, squeezed_batch


def linear(operation: Operation) -> Diagnosis | None:
    x, weight = operation.get(0, "input"), operation.get(1, "weight")
    expected = weight.shape[-1]
    if x.rank == 0:
        message = f"{operation.title} expects {count(expected, 'feature')} but receives a scalar"
        return Diagnosis("linear-size", message, (x,), squeezed_batch(x), clash=None)
    if x.shape[-1] == expected:
        return None
    flat = math.prod(x.shape[1:])
    if x.rank > 2 and (
        x.kind == "map" or flat == expected or (x.rank > 3 and not any(step.op == "linear" for step in x.trail))
    ):
        message = (
            f"{operation.title} expects {count(expected, 'feature')} but receives {as_tuple(x.shape)}, "
            f"which is not flattened: each sample holds {flat}"
        )
        return Diagnosis(
            "linear-flatten",
            message,
            (x,),
            _flatten(operation, x, expected, flat),
            clash=(x.shape[-1], expected) if flat != expected else None,
        )
    message = f"{operation.title} expects {count(expected, 'feature')} but receives {x.shape[-1]}"
    if x.shape[-1] % 2 == 0 and any(_is_bidirectional(step.layer) for step in x.trail[-3:] if step.op in RECURRENT):
        message += ", as the RNN before it runs in two directions"
    return Diagnosis("linear-size", message, (x,), _resize(operation, x, expected), clash=(x.shape[-1], expected))


def _is_bidirectional(layer: object) -> bool:
    return bool(getattr(getattr(layer, "module", None), "bidirectional", False))


def _flatten(operation: Operation, x: Operand, expected: int, flat: int) -> Remedy:
    flatten = f"{x.text}.flatten(1)" if x.text != "x" else "x.flatten(1) or nn.Flatten()"
    if flat == expected:
        return built_here(operation, flatten)
    if x.shape[1] == expected:
        sides = tuple(range(2, x.rank))
        pooled = f"{x.text}.mean(dim={sides if len(sides) > 1 else 2}) for one prediction a sample"
        return built_here(operation, f"{pooled}, or {x.text}.movedim(1, -1) for one at each position")
    remedy = resized(operation, in_features=flat)
    return remedy._replace(fix=f"{flatten}, and {remedy.fix or f'{flat} input features'}")


def _resize(operation: Operation, x: Operand, expected: int) -> Remedy:
    step = x.last_step
    if x.rank == 1 and step and step.op in RESHAPES and len(step.before) > 1 and step.before[0] > 1:
        flat = math.prod(step.before[1:])
        also = (
            "" if flat == expected else f", and {rebuilt(operation.layer, in_features=flat).fix or f'{flat} features'}"
        )
        remark = f"the batch axis of {as_tuple(step.before)} is flattened too here"
        return Remedy(
            f".flatten(1), which keeps the batch axis{also}", (at(step, remark), *built_here(operation).causes)
        )
    if x.rank == 1 and expected == 1:
        return built_here(operation, f"{x.text}.unsqueeze(1)  # one feature for each sample")
    if step and step.op in TRANSPOSES and step.before[-1] == expected:
        return Remedy(f"leave the {expected} features in the last axis", (at(step), *built_here(operation).causes))
    remedy = resized(operation, in_features=x.shape[-1])
    if x.rank > 1 and x.shape[-2] == expected and (x.rank > 2 or not step or not step.before):
        swap = f"if axis {x.rank - 2} holds the features: {x.text}.transpose({x.rank - 2}, {x.rank - 1})"
        return remedy._replace(fix=f"{swap}; if not: {remedy.fix}" if remedy.fix else swap)
    is_plain_flatten = step is not None and step.op in RESHAPES and step.shape[0] == step.before[0]
    return remedy if is_plain_flatten else remedy._replace(causes=(*remedy.causes, *last_change(x)))


def embedding(operation: Operation) -> Diagnosis | None:
    ids, table = operation.get(0, "input"), operation.get(1, "weight")
    if ids.value_range is None or 0 <= ids.value_range[0] <= ids.value_range[1] < table.shape[0]:
        return None
    low, high = ids.value_range
    message = f"{operation.title} has {count(table.shape[0], 'row')} but receives ids from {low} to {high}"
    fix = f"give it a row for every id of the vocabulary: at least {high + 1}" if low >= 0 else None
    return Diagnosis("embedding-range", message, (ids,), rebuilt(operation.layer, num_embeddings=0)._replace(fix=fix))
