"""Where each axis of a tensor came from. Two axes of one size need not be the same."""

from collections.abc import Iterator

from torch import nn

from ..findings.candidates import Evidence
from .constructors import rebuilt
from .facts import CONVOLUTIONS, RECURRENT, RESHAPES, facts_of
from .operation import Operand, Remedy, Sizes, Step

_MAKE_LAST_AXIS = frozenset({"linear", "embedding", "one_hot", *RECURRENT})
_WIDTHS: tuple[tuple[type, str], ...] = (
    (nn.Linear, "out_features"),
    (nn.Embedding, "embedding_dim"),
    (nn.RNNBase, "hidden_size"),
    (nn.modules.conv._ConvNd, "out_channels"),
)


def source_axis(step: Step, axis: int) -> int | None:
    """The axis before the step that this one is; None if the step has made or resized it."""
    if axis == feature_axis(step) or not step.before:
        return None
    if step.axes:
        return step.axes[axis]
    keeps_place = len(step.before) == len(step.shape) or step.op in _MAKE_LAST_AXIS
    return axis if keeps_place and axis < len(step.before) and step.before[axis] == step.shape[axis] else None


def feature_axis(step: Step) -> int | None:
    if step.op in CONVOLUTIONS:
        return len(step.shape) - facts_of(step.op).sides - 1
    return len(step.shape) - 1 if step.op in _MAKE_LAST_AXIS else None


def history(operand: Operand, axis: int) -> Iterator[tuple[Step, int]]:
    """Each step that the axis has been through, with its place there, back to the one that gave it its size."""
    place: int | None = axis % operand.rank
    shape = operand.shape
    for step in reversed(operand.trail):
        if place is None or len(step.shape) != len(shape):
            return
        yield step, place
        place, shape = source_axis(step, place), step.before


def maker_of(operand: Operand, axis: int) -> Step | None:
    """The step whose features the axis holds."""
    return next((step for step, place in history(operand, axis) if place == feature_axis(step)), None)


def counts_positions(operand: Operand, axis: int) -> bool:
    """Whether it runs over samples, steps or pixels, as it stood beside a layer's features. The data sets its size."""
    for step, place in history(operand, axis):
        if feature_axis(step) is not None:
            return place != feature_axis(step)
    return False


def features_of_size(operand: Operand, size: int) -> int | None:
    """The axis that holds a layer's features, if there are that many."""
    axes = (axis for axis in range(operand.rank) if operand.shape[axis] == size and maker_of(operand, axis))
    return next(axes, None)


def flattened_axes(operand: Operand, axis: int) -> Sizes:
    """The sizes whose product the axis is."""
    for step, place in history(operand, axis):
        if step.op in RESHAPES and source_axis(step, place) is None and step.shape[:-1] == step.before[:place]:
            return step.before[place:]
    return ()


def produced(operand: Operand, axis: int, wanted: int) -> Remedy:
    """The remedy of having the layer that made the axis give `wanted`, also through a flatten."""
    steps = list(history(operand, axis))
    step, size = maker_of(operand, axis), operand.shape[axis]
    if step is None and flattened_axes(operand, axis):
        flatten, place = steps[-1]
        earlier = operand.trail[: next(at for at, own in enumerate(operand.trail) if own is flatten)]
        before = Operand(flatten.before, trail=earlier)
        step = next(filter(None, (maker_of(before, at) for at in range(place, before.rank))), None)
    module = step.layer.module if step and step.layer else None
    argument = next((name for kind, name in _WIDTHS if isinstance(module, kind)), None)
    if step is None or argument is None or not size or getattr(module, argument) * wanted % size:
        return Remedy()
    return rebuilt(step.layer, **{argument: getattr(module, argument) * wanted // size})


def produced_instead(operand: Operand, axis: int, wanted: int) -> Remedy:
    """The same, for when the layer that takes the tensor can't be the one to change."""
    return Remedy(produced(operand, axis, wanted).marked(evidence=Evidence.WEAK, needs_trial=True).fixes)
