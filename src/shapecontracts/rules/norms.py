"""What fits the normalisation layers."""

import math
import re
from collections.abc import Mapping
from typing import Any

from torch import nn

from ..dims.display import as_tuple, axes
from ..findings.candidates import HERE, Candidate, Rename, ReplaceStep, SetArgument, Wrap
from .constructors import built_here, parameters_of, resized, torch_class
from .convolution import wrong_channels, wrong_rank
from .operation import Diagnosis, Operand, Operation, Remedy, first_difference, proposed
from .origins import counts_positions, produced_instead
from .proposals import moved
from .shapes import (
    ceil_divide,
)
from .trails import STRONG, last_change, squeezed_batch

_RANKS = {"BatchNorm1d": (2, 3), "BatchNorm2d": (4,), "BatchNorm3d": (5,)} | {
    f"InstanceNorm{n}d": (n + 1, n + 2) for n in (1, 2, 3)
}


def channel_norm(operation: Operation) -> Diagnosis | None:
    """batch_norm and instance_norm."""
    x = operation.get(0, "input")
    module = operation.module
    weight_sizes = (operand.shape[0] for operand in operation.operands() if operand is not x)
    channels = module.num_features if module else next(weight_sizes, None)
    kind = torch_class(module).__name__ if module else ""
    ranks = _RANKS.get(kind, range(2, 99))
    if x.rank not in ranks:
        return _wrong_class(operation, kind, channels)
    is_one_sample = kind.startswith("Instance") and x.rank == ranks[0]
    if is_one_sample and x.shape[0] != channels:
        return wrong_rank(operation, "norm-rank", channels, x.rank - 1)
    if channels and not is_one_sample and x.shape[1] != channels:
        return wrong_channels(operation, "norm-size", channels, "num_features")
    is_training = module.training if module else operation.get(5, "training", default=False)
    if operation.name == "batch_norm" and is_training and math.prod(x.shape) == x.shape[1]:
        message = f"{operation.title} is training and receives {as_tuple(x.shape)}, only one value for each channel"
        inference = Candidate("model.eval()", condition="this is inference")
        training = Candidate("a batch of 2 or more (DataLoader(..., drop_last=True))", condition="this is training")
        return Diagnosis("norm-batch", message, (x,), built_here(operation, inference, training))
    return None


def _wrong_class(operation: Operation, kind: str, channels: int | None) -> Diagnosis:
    x, sides = operation.get(0, "input"), int(kind[-2]) if kind else 0
    if x.rank in (2, 3, 4, 5) and x.shape[1] == channels and kind and not squeezed_batch(x):
        better = re.sub(r"\d", str(max(1, x.rank - 2)), kind)
        message = f"{operation.title} expects {axes(sides + 2)} but receives {as_tuple(x.shape)}"
        exists = x.rank > 2 or kind.startswith("Batch")
        fix = Candidate(f"nn.{better}({channels})", (Rename(operation.layer, better),)) if exists else None
        return Diagnosis("norm-rank", message, (x,), built_here(operation, fix), clash=None)
    return wrong_rank(operation, "norm-rank", channels, 0 if kind == "BatchNorm1d" and x.rank < 2 else sides)


def layer_norm(operation: Operation) -> Diagnosis | None:
    x, expected = operation.get(0, "input"), tuple(operation.get(1, "normalized_shape"))
    actual = x.shape[-len(expected) :]
    if actual == expected:
        return None
    message = f"{operation.title} normalises last axes of {as_tuple(expected)} but receives {as_tuple(x.shape)}"
    if len(expected) == 1 and x.rank > 2 and x.shape[1] == expected[0]:
        remedy = _channels_first(operation, x, expected[0])
    elif len(actual) == 1:
        remedy = resized(operation, normalized_shape=actual[0]).marked(is_guess=counts_positions(x, -1))
        remedy = remedy.also(*produced_instead(x, -1, expected[0]).fixes, causes=last_change(x))
    else:
        remedy = resized(operation, normalized_shape=actual) if actual else Remedy()
        remedy = remedy.also(causes=last_change(x))
    return Diagnosis("norm-size", message, (x,), remedy, clash=first_difference(actual, expected))


def _channels_first(operation: Operation, x: Operand, channels: int) -> Remedy:
    """The two norms compute different things, and no trial tells which is meant."""
    whole = Candidate(
        f"nn.GroupNorm(1, {channels}), which takes channels first",
        (ReplaceStep(operation.layer, "$nn.GroupNorm(1, $x)"),),
        condition="each sample is normalised as a whole",
        is_guess=True,
    )
    each = Candidate(
        f"norm({x.text}.movedim(1, -1)).movedim(-1, 1)",
        (Wrap(x.site, "$x.movedim(1, -1)"), Wrap(HERE, "$x.movedim(-1, 1)")),
        condition="each position is",
        is_guess=True,
    )
    # What follows may want the features last anyway.
    return built_here(operation, whole, each, moved(x, 1, x.rank - 1, evidence=STRONG, needs_trial=True))


def group_norm(operation: Operation) -> Diagnosis | None:
    x, groups, weight = operation.get(0, "input"), operation.get(1, "num_groups"), operation.get(2, "weight")
    if x.rank < 2:
        return wrong_rank(operation, "norm-rank", weight and weight.shape[0], 0)
    if weight is not None and x.shape[1] != weight.shape[0]:
        return wrong_channels(operation, "norm-size", weight.shape[0], "num_channels")
    return indivisible("GroupNorm", {"num_channels": x.shape[1], "num_groups": groups})


_DIVISIONS = (
    ("num_channels", "num_groups"),
    ("embed_dim", "num_heads"),
    ("in_channels", "groups"),
    ("out_channels", "groups"),
)


def indivisible(kind: str, arguments: Mapping[str, Any]) -> Diagnosis | None:
    """A layer that can't be built, as its groups or heads don't divide its width."""
    for width_name, parts_name in _DIVISIONS:
        width, parts = arguments.get(width_name), arguments.get(parts_name)
        if isinstance(width, int) and isinstance(parts, int) and min(width, parts) > 0 and width % parts:
            common = math.gcd(arguments.get("in_channels", width), arguments.get("out_channels", width))
            nearest = min((n for n in range(1, 2 * parts) if common % n == 0), key=lambda n: abs(n - parts))
            message = f"{kind} cannot split {width_name}={width} evenly into {parts_name}={parts}"
            fixes = [_other_argument(kind, parts_name, nearest, parts, width_name)]
            if width > parts:
                fixes.append(_other_argument(kind, width_name, ceil_divide(width, parts) * parts, width, parts_name))
            return Diagnosis("layer-arguments", message, (), proposed(*fixes), clash=(width, parts))
    return None


def _other_argument(kind: str, name: str, value: int, old: int, kept: str) -> Candidate:
    """Many numbers would do, so it is a guess."""
    names = list(parameters_of(getattr(nn, kind))) if hasattr(nn, kind) else []
    position = names.index(name) if name in names else None
    change = SetArgument(HERE, name, position, value, old)
    return Candidate(f"{name}={value}", (change,), condition=f"{kept} is right", is_guess=True)
