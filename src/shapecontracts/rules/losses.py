"""What targets fit each loss."""

import math

from ..dims.display import as_tuple, count
from .elementwise import broadcast_shape, mismatch_remedy, same_but_for_ones
from .facts import BINARY_LOSSES
from .operation import Diagnosis, Operand, Operation, Remedy, first_difference
from .trails import last_change, squeezed_batch, wrong_sides, wrong_size


def _pair(operation: Operation) -> tuple[Operand, Operand]:
    x, target = operation.get(0, "input"), operation.get(1, "target")
    return x, target.called("target") if target.text == x.text else target


def _different_batches(operation: Operation, x: Operand, target: Operand) -> Diagnosis:
    message = f"{operation.title} receives {count(x.shape[0], 'prediction')} but {count(target.shape[0], 'target')}"
    remedy = wrong_size(x, 0, target.shape[0]) or wrong_size(target, 0, x.shape[0]) or Remedy(None, last_change(x))
    return Diagnosis("loss-batch", message, (x, target), remedy, clash=(x.shape[0], target.shape[0]))


def classification(operation: Operation) -> Diagnosis | None:
    x, target = _pair(operation)
    expected = (x.shape[0], *x.shape[2:]) if x.rank > 1 else ()
    if target.shape == expected or (x.rank == 1 and target.shape == (1,) and not target.dtype.is_floating_point):
        return _classes(operation, x, target)
    if target.shape == x.shape and target.dtype.is_floating_point and operation.name == "cross_entropy":
        return None
    message = (
        f"{operation.title} expects a target of {as_tuple(expected)} for {x}, but receives {as_tuple(target.shape)}"
    )
    fix = None
    if x.rank == 1:
        remedy = squeezed_batch(x) or Remedy(None, last_change(x))
        message = f"{operation.title} needs a score for each class, (batch, classes), but receives {x}"
        if x.last_step and x.last_step.op in ("argmax", "max"):
            remedy = remedy._replace(fix=f"pass the scores from before the {x.last_step.op}")
        return Diagnosis("loss-target", message, (x, target), remedy, clash=None)
    if target.rank == x.rank and target.shape[1] == 1 and (target.shape[0], *target.shape[2:]) == expected:
        fix = f"{target.text}.squeeze(1)"
    elif target.shape == x.shape:
        fix = f"if it is one-hot: {target.text}.argmax(dim=1)"
    elif x.rank > 2 and x.shape[:-1] == target.shape:
        fix = f"{x.text}.movedim(-1, 1)  # the classes go in axis 1"
    elif x.rank > 2 and target.shape == x.shape[:1] and set(x.shape[2:]) == {1}:
        fix = f"{x.text}.flatten(1)"
    elif x.rank == 3 and target.shape == x.shape[:1]:
        fix = (
            f"{x.text}.squeeze(1)" if x.shape[1] == 1 else f"one row of scores for each sample, such as {x.text}[:, -1]"
        )
    elif x.rank == 2 and target.rank == 2 and target.shape[0] * target.shape[1] == x.shape[0]:
        fix = f"{target.text}.flatten()"
    elif x.rank == 3 and target.shape == (x.shape[0] * x.shape[1],):
        fix = f"{x.text}.flatten(0, 1)"
    elif target.rank and target.shape[0] != x.shape[0]:
        return _different_batches(operation, x, target)
    elif target.rank == x.rank - 1 > 1 and x.kind == "map":
        return Diagnosis(
            "loss-target",
            message,
            (x, target),
            _resample(x, target.shape[1:], target.text),
            clash=first_difference(target.shape, expected),
        )
    return Diagnosis(
        "loss-target",
        message,
        (x, target),
        Remedy(fix, last_change(target if fix else x)),
        clash=first_difference(target.shape, x.shape if target.rank == x.rank and not fix else expected),
    )


def _resample(x: Operand, sides: tuple[int, ...], target: str) -> Remedy:
    remedy = wrong_sides(x, sides)
    resample = f"F.interpolate({x.text}, size={target}.shape[-{len(sides)}:])"
    return remedy if remedy and remedy.fix else Remedy(resample, last_change(x))


def _classes(operation: Operation, x: Operand, target: Operand) -> Diagnosis | None:
    classes, weight = x.shape[min(1, x.rank - 1)], operation.get(2, "weight")
    if weight is not None and weight.shape != (classes,):
        message = f"{operation.title} has class weights of {as_tuple(weight.shape)}, but {x} scores {classes} classes"
        return Diagnosis(
            "loss-target", message, (x,), Remedy(None, last_change(x)), clash=first_difference(weight.shape, (classes,))
        )
    if target.value_range is None or target.value_range[1] < classes:
        return None
    low, high = target.value_range
    message = f"{operation.title} receives scores for {count(classes, 'class', 'classes')}, but a target of {high}"
    remedy = wrong_size(x, 1, high + 1) or Remedy()
    fix = f"an output for every class, at least {high + 1}"
    if low >= 1 and high == classes:
        fix = f"if the labels count from 1: {target.text} - 1; if not: {fix}"
    return Diagnosis("loss-target", message, (x, target), remedy._replace(fix=fix))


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
        remedy = Remedy(fix)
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
        remedy = wrong_size(x, 1, 1) or Remedy()
        one_output = remedy.fix and remedy.fix + f", and {target.text}.unsqueeze(1)" * (target.rank == 1)
        if operation.name in BINARY_LOSSES:
            by_class = f"for {x.shape[1]} classes, F.cross_entropy with int targets"
            return remedy._replace(fix=f"{by_class}; for yes or no, {one_output or 'one output'}")
        return remedy._replace(fix=one_output)
    if x.rank == 3 and x.kind != "map" and target.shape in (x.shape[::2], x.shape[:1] * (x.shape[2] == 1)):
        return Remedy(
            f"if the target is for the last step: {x.text}[:, -1{', 0' * (target.rank == 1)}]", last_change(x)
        )
    if x.rank == target.rank > 2 and x.shape[:2] == target.shape[:2] and x.kind == "map":
        return _resample(x, target.shape[2:], target.text)
    if x.rank == 2 and target.rank > 2 and x.shape[1] == math.prod(target.shape[1:]):
        return Remedy(f"{target.text}.flatten(1)")
    differing = [axis for axis, (a, b) in enumerate(zip(x.shape, target.shape, strict=False)) if a != b]
    if (
        x.rank == target.rank
        and len(differing) == 1
        and (found := wrong_size(x, differing[0], target.shape[differing[0]]))
    ):
        return found
    return mismatch_remedy(x, target) if x.rank == target.rank else Remedy(None, last_change(x))
