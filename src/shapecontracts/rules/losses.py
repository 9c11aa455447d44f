"""What targets fit each loss."""

import dataclasses
import math

from ..dims.display import as_tuple, count
from ..findings.candidates import HERE, Candidate, Evidence, Rename, SetArgument, Wrap
from .elementwise import mismatch_remedy, same_but_for_ones
from .facts import BINARY_LOSSES, RESHAPES
from .operation import Cause, Diagnosis, Operand, Operation, Remedy, first_difference, proposed
from .origins import maker_of
from .proposals import dropped, moved, replaced, squeezed, together, wrapped
from .shapes import (
    broadcast_shape,
    differing_axes,
)
from .trails import blamed, cut_short, squeezed_batch, wrong_sides, wrong_size

_USUAL_IGNORE_INDEX = -100
_FAR = 2  # a target this many times the number of classes is no class


def _pair(operation: Operation) -> tuple[Operand, Operand]:
    x, target = operation.get(0, "input"), operation.get(1, "target")
    return x, target.called("target") if target.text == x.text else target


def _different_batches(operation: Operation, x: Operand, target: Operand) -> Diagnosis:
    message = f"{operation.title} receives {count(x.shape[0], 'prediction')} but {count(target.shape[0], 'target')}"
    remedy = wrong_size(x, 0, target.shape[0]) or wrong_size(target, 0, x.shape[0]) or blamed(x)
    return Diagnosis("loss-batch", message, (x, target), remedy, clash=(x.shape[0], target.shape[0]))


def classification(operation: Operation) -> Diagnosis | None:
    x, target = _pair(operation)
    expected = (x.shape[0], *x.shape[2:]) if x.rank > 1 else ()
    if target.shape == expected or (x.rank == 1 and target.shape == (1,) and not target.dtype.is_floating_point):
        return _classes(operation, x, target)
    if target.shape == x.shape and target.dtype.is_floating_point and operation.name == "cross_entropy":
        return None
    if x.rank == 1:
        remedy = squeezed_batch(x) or blamed(x)
        message = f"{operation.title} needs a score for each class, (batch, classes), but receives {x}"
        if x.last_step and x.last_step.op in ("argmax", "max"):
            remedy = blamed(x, replaced(x.last_step, "$x", f"pass the scores from before the {x.last_step.op}"))
        return Diagnosis("loss-target", message, (x, target), remedy, clash=None)
    message = (
        f"{operation.title} expects a target of {as_tuple(expected)} for {x}, but receives {as_tuple(target.shape)}"
    )
    if fix := _class_layout(x, target, expected):
        return Diagnosis(
            "loss-target", message, (x, target), blamed(target, fix), first_difference(target.shape, expected)
        )
    if target.rank and target.shape[0] != x.shape[0]:
        return _different_batches(operation, x, target)
    remedy = _resample(x, target) if target.rank == x.rank - 1 > 1 and x.kind == "map" else blamed(x)
    clash = first_difference(target.shape, x.shape if target.rank == x.rank else expected)
    return Diagnosis("loss-target", message, (x, target), remedy, clash)


def _class_layout(x: Operand, target: Operand, expected: tuple[int, ...]) -> Candidate | None:
    if target.rank == x.rank and target.shape[1] == 1 and (target.shape[0], *target.shape[2:]) == expected:
        return squeezed(target, 1)
    if target.shape == x.shape:
        return wrapped(target, "$x.argmax(dim=1)", condition="it is one-hot", is_guess=not set(target.values) <= {0, 1})
    if x.rank > 2 and x.shape[:-1] == target.shape:
        return moved(x, x.rank - 1, 1, "the classes go in axis 1")
    if x.rank > 2 and target.shape == x.shape[:1] and set(x.shape[2:]) == {1}:
        return wrapped(x, "$x.flatten(1)")
    if x.rank == 3 and target.shape == x.shape[:1]:
        last_step = wrapped(x, "$x[:, -1]", condition="the last step scores the sample", is_guess=True)
        return squeezed(x, 1) if x.shape[1] == 1 else last_step
    if x.rank == 2 and target.rank > 1 and math.prod(target.shape) == x.shape[0]:
        step = x.last_step
        was_a_map = step is not None and step.op in RESHAPES and step.before_kind == "map"
        if step and was_a_map and step.before[:1] + step.before[2:] == target.shape:
            return dropped(step)  # its rows aren't pixels, so flat targets would run and mean nothing
        return wrapped(target, "$x.flatten()")
    if x.rank == 3 and target.shape == (x.shape[0] * x.shape[1],):
        return wrapped(x, "$x.flatten(0, 1)")
    return None


def _resample(x: Operand, target: Operand) -> Remedy:
    sides = target.shape[2 - x.rank :]  # class targets have no axis of channels
    size = f"{target.text}.shape[-{len(sides)}:]"
    remedy = wrong_sides(x, sides)
    if remedy and remedy.fixes:
        return remedy
    stretched = wrapped(x, f"$F.interpolate($x, size={size})", is_guess=True)
    return cut_short(x, target, len(sides)) or blamed(x, stretched)


def _classes(operation: Operation, x: Operand, target: Operand) -> Diagnosis | None:
    axis, weight = min(1, x.rank - 1), operation.get(2, "weight")
    classes = x.shape[axis]
    if weight is not None and weight.shape != (classes,):
        message = f"{operation.title} has class weights of {as_tuple(weight.shape)}, but {x} scores {classes} classes"
        remedy = wrong_size(x, 1, weight.shape[0]) if axis and weight.rank == 1 else None
        clash = first_difference(weight.shape, (classes,))
        return Diagnosis("loss-target", message, (x,), remedy or blamed(x), clash)
    ignored = operation.kwargs.get("ignore_index", _USUAL_IGNORE_INDEX)
    used = [value for value in target.values if value != ignored]
    outside = [value for value in used if not 0 <= value < classes]
    if not outside:
        return None
    scored = count(classes, "class", "classes")
    message = f"{operation.title} receives scores for {scored}, but a target of {outside[-1]}"
    if outside[-1] < 0 or outside[0] > _FAR * classes:
        return Diagnosis("loss-target", message, (x, target), _encoding(operation, target, classes, used, outside))
    causes = (wrong_size(x, 1, used[-1] + 1) or Remedy()).causes
    wider = Candidate(f"an output for every class, at least {used[-1] + 1}")
    if used[0] >= 1 and used[-1] == classes and ignored not in target.values:
        shifted = wrapped(target, "$x - 1", condition="the labels count from 1", is_guess=True, is_proven=True)
        remedy = proposed(shifted, dataclasses.replace(wider, condition="not"), causes=causes)
        return Diagnosis("loss-target", message, (x, target), remedy)
    return Diagnosis("loss-target", message, (x, target), proposed(wider, causes=causes))


def _encoding(operation: Operation, target: Operand, classes: int, used: list[int], outside: list[int]) -> Remedy:
    """Targets far outside the classes are a void label, or grey levels. A wider head would only hide that."""
    spacing = used[-1] // (classes - 1) if classes > 1 else 0
    if spacing > 1 and used == list(range(0, used[-1] + 1, spacing)):
        why = f"the labels are the levels {', '.join(map(str, used))}"
        return proposed(wrapped(target, f"$x // {spacing}", why, is_proven=True))
    if len(outside) > 1 or operation.kwargs.get("ignore_index", _USUAL_IGNORE_INDEX) != _USUAL_IGNORE_INDEX:
        return proposed(Candidate(f"map the labels to the class numbers 0 to {classes - 1}"))
    change = SetArgument(operation.layer or HERE, "ignore_index", None, outside[0])
    fix = Candidate(
        f"ignore_index={outside[0]}",
        (change,),
        condition=f"{outside[0]} marks what has no label",
        is_guess=len(used) < 3,  # beside a single class, it may well be the other one
        is_proven=True,
    )
    return proposed(fix)


def ctc(operation: Operation) -> Diagnosis | None:
    x, lengths = operation.get(0, "log_probs"), operation.get(2, "input_lengths")
    sizes = lengths.shape if isinstance(lengths, Operand) else (len(lengths),)
    if x.rank != 3 or len(sizes) != 1 or sizes[0] == x.shape[1]:
        return None
    message = (
        f"{operation.title} takes scores of (time, batch, classes), but receives {x} for {count(sizes[0], 'length')}"
    )
    is_batch_first = x.shape[0] == sizes[0] and maker_of(x, 1) is None
    fix = moved(x, 0, 1, "time goes first", is_proven=True) if is_batch_first else None
    return Diagnosis("loss-batch", message, (x,), blamed(x, fix), clash=(x.shape[1], sizes[0]))


def not_a_scalar(operation: Operation) -> Diagnosis | None:
    """`backward()` with no gradient."""
    loss = operation.args[0]
    if operation.get(1, "gradient") is not None or not isinstance(loss, Operand) or math.prod(loss.shape) == 1:
        return None
    message = f"backward() needs a scalar, but {loss.text} is {as_tuple(loss.shape)}"
    fix = Candidate(f"{loss.text}.mean()", (Wrap(loss.site, "$x.mean()", is_for_good=True),))
    return Diagnosis("loss-scalar", message, (loss,), blamed(loss, fix), clash=(math.prod(loss.shape), 1))


def same_shape(operation: Operation) -> Diagnosis | None:
    """BCE, which refuses any difference, and the regression losses, which should."""
    x, target = _pair(operation)
    if x.shape == target.shape:
        return None
    message = f"{operation.title} needs a target of the shape of {x}, but receives {as_tuple(target.shape)}"
    if (grown := broadcast_shape(x.shape, target.shape)) and operation.name not in BINARY_LOSSES:
        message = f"{operation.title} broadcasts {x} and {target} to {as_tuple(grown)}, and so compares the wrong pairs"
    remedy = squeezed_batch(x) if x.rank < target.rank else None
    if remedy is None and (fix := same_but_for_ones(target, x)):
        # Later code, such as a count of hits, may need the other side to give way.
        other_side = proposed(same_but_for_ones(x, target)).marked(evidence=Evidence.WEAK, needs_trial=True)
        remedy = proposed(fix, *other_side.fixes)
    if remedy is None and x.rank and target.rank and x.shape[0] != target.shape[0] and x.shape != target.shape[::-1]:
        return _different_batches(operation, x, target)
    return Diagnosis(
        "loss-target",
        message,
        (x, target),
        remedy or _other_shape(operation, x, target),
        clash=first_difference(x.shape, target.shape),
    )


def _other_shape(operation: Operation, x: Operand, target: Operand) -> Remedy:
    if x.rank == 2 and target.shape in (x.shape[:1], (x.shape[0], 1)):
        return _one_target_each(operation, x, target)
    if x.rank == 3 and x.kind != "map":
        batch, _, outputs = x.shape
        if target.shape == (batch, outputs) or (target.shape == (batch,) and outputs == 1):
            code = "$x[:, -1, 0]" if target.rank == 1 else "$x[:, -1]"
            return blamed(x, wrapped(x, code, condition="the target is for the last step", is_guess=True))
    if x.rank == target.rank > 2 and x.shape[:2] == target.shape[:2] and x.kind == "map":
        return _resample(x, target)
    if x.rank == 2 and target.rank > 2 and x.shape[1] == math.prod(target.shape[1:]):
        return proposed(wrapped(target, "$x.flatten(1)"))
    differing = differing_axes(x.shape, target.shape)
    if len(differing) == 1 and (found := wrong_size(x, differing[0], target.shape[differing[0]])):
        return found
    return mismatch_remedy(x, target) if x.rank == target.rank else blamed(x)


def _one_target_each(operation: Operation, x: Operand, target: Operand) -> Remedy:
    """Several outputs meet one target. Whole-number targets are classes, so the loss is wrong and not the head."""
    name = "CrossEntropyLoss" if operation.layer else "cross_entropy"
    title = f"{'nn' if operation.layer else 'F'}.{name}, with a class number as the target"
    by_class = Candidate(title, (Rename(operation.layer or HERE, name),), condition=f"there are {x.shape[1]} classes")
    are_classes = not target.dtype.is_floating_point
    if are_classes and operation.name not in BINARY_LOSSES:
        cause = Cause(operation.layer) if operation.layer else None
        return proposed(dataclasses.replace(by_class, condition=""), causes=filter(None, [cause]))
    narrower = wrong_size(x, 1, 1) if maker_of(x, 1) else None
    narrower = narrower or proposed(Candidate("one output"))
    if target.rank == 1:
        column = wrapped(target, "$x.unsqueeze(1)")
        narrower = narrower._replace(fixes=tuple(together(fix, column) for fix in narrower.fixes))
    is_open = are_classes or target.rank == 1  # class numbers that were cast to floats look the same
    meaning = "it is yes or no" if operation.name in BINARY_LOSSES else "the target is one number"
    remedy = narrower.marked(condition=meaning, is_guess=is_open)
    return remedy.also(dataclasses.replace(by_class, is_guess=True) if is_open else None)
