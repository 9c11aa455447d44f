"""What fits a Linear and an Embedding."""

import dataclasses
import math

from ..dims.display import as_tuple, count
from ..findings.candidates import Candidate, Evidence, InsertLayer
from .constructors import built_here, rebuilt, resized
from .facts import CONVOLUTIONS, RECURRENT, REDUCTIONS, RESHAPES, TRANSPOSES, facts_of
from .operation import Diagnosis, Operand, Operation, Remedy, Step, proposed
from .origins import counts_positions, features_of_size, flattened_axes, produced_instead
from .proposals import first_argument, in_words, moved, replaced, together, unsqueezed, with_dim, wrapped
from .trails import STRONG, at, last_change, squeezed_batch


def linear(operation: Operation) -> Diagnosis | None:
    x, weight = operation.get(0, "input"), operation.get(1, "weight")
    expected = weight.shape[-1]
    if x.rank == 0:
        message = f"{operation.title} expects {count(expected, 'feature')} but receives a scalar"
        return Diagnosis("linear-size", message, (x,), squeezed_batch(x), clash=None)
    if x.shape[-1] == expected:
        return None
    flat = math.prod(x.shape[1:])
    looks_like_images = x.kind == "map" or (x.rank > 3 and not any(step.op == "linear" for step in x.trail))
    if x.rank > 2 and (looks_like_images or flat == expected):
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
    has_two_directions = any(_is_bidirectional(step.layer) for step in x.trail[-3:] if step.op in RECURRENT)
    if has_two_directions and x.shape[-1] > expected and x.shape[-1] % 2 == 0:
        message += ", as the RNN before it runs in two directions"
    elif step := _reduced_features(x, expected, x.rank - 1):
        message += f", as {step.op} has removed the axis of {expected} from {as_tuple(step.before)}"
    return Diagnosis("linear-size", message, (x,), _resize(operation, x, expected), clash=(x.shape[-1], expected))


def _is_bidirectional(layer: object) -> bool:
    return bool(getattr(getattr(layer, "module", None), "bidirectional", False))


def _flattened(operation: Operation, x: Operand) -> Candidate:
    if x.site is None and operation.layer is not None:  # it has no name, as inside a Sequential
        return Candidate("x.flatten(1) or nn.Flatten()", (InsertLayer(operation.layer, "$nn.Flatten()"),))
    return wrapped(x, "$x.flatten(1)")


def _and_resized(first: Candidate, resizing: Remedy, size: int) -> Candidate:
    return together(first, next(iter(resizing.fixes), Candidate(f"{size} input features")))


def _flatten(operation: Operation, x: Operand, expected: int, flat: int) -> Remedy:
    flatten = _flattened(operation, x)
    if flat == expected:
        return built_here(operation, dataclasses.replace(flatten, evidence=STRONG))
    if x.shape[1] == expected:
        sides = tuple(range(2, x.rank))
        code = f"$x.mean(dim={sides if len(sides) > 1 else 2})"
        pooled = wrapped(x, code, condition="each sample needs one prediction", is_guess=True)
        return built_here(operation, pooled, moved(x, 1, x.rank - 1, condition="each position needs one"))
    remedy = resized(operation, x.shape[1:], in_features=flat)
    return remedy._replace(fixes=(_and_resized(flatten, remedy, flat),))


def _resize(operation: Operation, x: Operand, expected: int) -> Remedy:
    step = x.last_step
    if x.rank == 1 and step and step.op in RESHAPES and len(step.before) > 1 and step.before[0] > 1:
        flat = math.prod(step.before[1:])
        fix = replaced(step, "$x.flatten(1)", ".flatten(1), which keeps the batch axis", evidence=STRONG)
        if flat != expected:
            fix = _and_resized(fix, rebuilt(operation.layer, step.before[1:], in_features=flat), flat)
        remark = f"the batch axis of {as_tuple(step.before)} is flattened too here"
        return proposed(fix, causes=[at(step, remark), *built_here(operation).causes])
    if expected == 1 and (x.rank == 1 or counts_positions(x, -1)):
        return built_here(operation, unsqueezed(x, x.rank, "one feature for each sample"))
    if remedy := _unbatched(x, expected) or misplaced_features(x, expected, x.rank - 1) or _one_direction(x, expected):
        return remedy.also(causes=built_here(operation).causes)
    remedy = resized(operation, flattened_axes(x, -1), in_features=x.shape[-1])
    if step and _flattens_a_sequence(x, step, expected):
        pooled = replaced(step, "$x.mean(dim=1)", "average over the steps", condition="their number varies")
        if any(earlier.op == "pad_sequence" for earlier in x.trail):
            return proposed(pooled, causes=[at(step)]).marked(condition="their mean will do", is_guess=True)
        fixed = remedy.marked(condition=f"there are always {step.before[1]}")
        return proposed(pooled, *fixed.fixes, causes=[*fixed.causes, at(step)]).marked(is_guess=True)
    if counts_positions(x, -1):
        remedy = remedy.marked(condition=f"this axis is always {x.shape[-1]} long", is_guess=True)
    remedy = remedy.also(*produced_instead(x, -1, expected).fixes)
    if x.rank > 1 and x.shape[-2] == expected and (x.rank > 2 or not step or not step.before):
        swap = moved(x, x.rank - 2, x.rank - 1, condition=f"axis {x.rank - 2} holds the features", evidence=STRONG)
        return proposed(swap, *remedy.fixes, causes=remedy.causes)
    is_plain_flatten = step is not None and step.op in RESHAPES and step.shape[0] == step.before[0]
    return remedy if is_plain_flatten else remedy.also(causes=last_change(x))


def _flattens_a_sequence(x: Operand, step: Step, expected: int) -> bool:
    """One that is padded to each batch's longest, or for a Linear that was written for a single step."""
    is_sequence = step.op in RESHAPES and len(step.before) == 3 and x.rank == 2 and step.before_kind != "map"
    is_padded = any(earlier.op == "pad_sequence" for earlier in x.trail)
    return is_sequence and step.shape[0] == step.before[0] and (is_padded or step.before[2] == expected)


def _one_direction(x: Operand, expected: int) -> Remedy | None:
    """`state[-1]` of an RNN that runs both ways, for a layer that was written for both."""
    step = x.last_step
    if not step or (step.op, step.before_kind) != ("getitem", "state") or x.shape[-1] * 2 != expected:
        return None
    if not any(_is_bidirectional(earlier.layer) for earlier in x.trail[-2:]):
        return None
    code = "$torch.cat([$x[-2], $x[-1]], dim=1)"
    return proposed(replaced(step, code, f"join both directions: {in_words(code, 'state')}"), causes=[at(step)])


def _unbatched(x: Operand, expected: int) -> Remedy | None:
    """Convolutions take one sample too, but a flatten then takes its channels for the batch."""
    first = next((step for step in x.trail if step.op in CONVOLUTIONS), None)
    if first is None or len(first.before) != facts_of(first.op).sides + 1 or math.prod(x.shape) != expected:
        return None
    remark = f"{first.title} receives {as_tuple(first.before)} here, which has no batch axis"
    fix = wrapped(
        first_argument(first.site, first.before), "$x.unsqueeze(0)", "the input has no batch axis", evidence=STRONG
    )
    return proposed(fix, causes=[at(first, remark)])


def misplaced_features(x: Operand, expected: int, place: int) -> Remedy | None:
    """The features that a layer wants at `place` are in another axis, or a step has reduced them away."""
    axis = features_of_size(x, expected)
    if axis is not None and axis != place:
        why = "the features go last" if place == x.rank - 1 else f"the channels go in axis {place}"
        return proposed(moved(x, axis, place, why, evidence=STRONG), causes=last_change(x))
    step = x.last_step
    if step and step.op in TRANSPOSES and step.before[place] == expected:
        source = step.axes.index(place) if place in step.axes else place
        return proposed(moved(x, source, place, evidence=Evidence.USUAL), causes=[at(step)])
    if step := _reduced_features(x, expected, place):
        return proposed(with_dim(step, step.axes[place], evidence=STRONG), causes=[at(step)])
    return None


def _reduced_features(x: Operand, expected: int, place: int) -> Step | None:
    """The last step, if it has removed the wanted features and left an axis of the data in their place."""
    step = x.last_step
    if not step or step.op not in REDUCTIONS or len(step.before) != x.rank + 1 or not counts_positions(x, place):
        return None
    lost = features_of_size(Operand(step.before, trail=x.trail[:-1]), expected)
    return step if lost is not None and lost not in step.axes else None


def embedding(operation: Operation) -> Diagnosis | None:
    ids, table = operation.get(0, "input"), operation.get(1, "weight")
    if not ids.values or 0 <= ids.values[0] <= ids.values[-1] < table.shape[0]:
        return None
    low, high = ids.values[0], ids.values[-1]
    message = f"{operation.title} has {count(table.shape[0], 'row')} but receives ids from {low} to {high}"
    # One batch doesn't show the largest id, so there is no number to write.
    fix = Candidate(f"give it a row for every id of the vocabulary: at least {high + 1}") if low >= 0 else None
    causes = rebuilt(operation.layer, num_embeddings=0).causes
    return Diagnosis("embedding-range", message, (ids,), proposed(fix, causes=causes))
