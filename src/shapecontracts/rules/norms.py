"""What fits the normalisation layers."""

import math
import re
from collections.abc import Mapping
from typing import Any

from ..dims.display import as_tuple, axes
from .constructors import built_here, resized, torch_class
from .convolution import wrong_channels, wrong_rank
from .operation import Diagnosis, Operation, Remedy, first_difference
from .trails import last_change, squeezed_batch

_RANKS = {"BatchNorm1d": (2, 3), "BatchNorm2d": (4,), "BatchNorm3d": (5,)} | {
    f"InstanceNorm{n}d": (n + 1, n + 2) for n in (1, 2, 3)
}


def channel_norm(operation: Operation) -> Diagnosis | None:
    """batch_norm and instance_norm."""
    x = operation.get(0, "input")
    module = operation.module
    statistics = [operand for operand in operation.operands() if operand is not x]
    channels = module.num_features if module else statistics[0].shape[0] if statistics else None
    kind = torch_class(module).__name__ if module else ""
    ranks = _RANKS.get(kind, range(2, 99))
    if x.rank not in ranks:
        return _wrong_class(operation, kind, channels)
    is_one_sample = kind.startswith("Instance") and x.rank == ranks[0]
    if is_one_sample and x.shape[0] != channels:
        return wrong_rank(operation, "norm-rank", channels, x.rank - 1)
    if channels and not is_one_sample and x.shape[1] != channels:
        return wrong_channels(operation, "norm-size", channels, "num_features")
    training = module.training if module else operation.get(5, "training", default=False)
    if operation.name == "batch_norm" and training and math.prod(x.shape) == x.shape[1]:
        message = f"{operation.title} is training and receives {as_tuple(x.shape)}, only one value for each channel"
        fix = "model.eval() for inference; for training, a batch of 2 or more (DataLoader(..., drop_last=True))"
        return Diagnosis("norm-batch", message, (x,), built_here(operation, fix))
    return None


def _wrong_class(operation: Operation, kind: str, channels: int | None) -> Diagnosis:
    x, sides = operation.get(0, "input"), int(kind[-2]) if kind else 0
    if x.rank in (2, 3, 4, 5) and x.shape[1] == channels and kind and not squeezed_batch(x):
        better = re.sub(r"\d", str(max(1, x.rank - 2)), kind)
        message = f"{operation.title} expects {axes(sides + 2)} but receives {as_tuple(x.shape)}"
        fix = f"nn.{better}({channels})" if x.rank > 2 or kind.startswith("Batch") else None
        return Diagnosis("norm-rank", message, (x,), built_here(operation, fix), clash=None)
    return wrong_rank(operation, "norm-rank", channels, 0 if kind == "BatchNorm1d" and x.rank < 2 else sides)


def layer_norm(operation: Operation) -> Diagnosis | None:
    x, expected = operation.get(0, "input"), tuple(operation.get(1, "normalized_shape"))
    actual = x.shape[-len(expected) :]
    if actual == expected:
        return None
    message = f"{operation.title} normalises last axes of {as_tuple(expected)} but receives {as_tuple(x.shape)}"
    if len(expected) == 1 and x.rank > 2 and x.shape[1] == expected[0]:
        name = x.text
        fix = (
            f"nn.GroupNorm(1, {expected[0]}), which takes channels first; or norm({name}.movedim(1, -1)).movedim(-1, 1)"
        )
        return Diagnosis(
            "norm-size", message, (x,), built_here(operation, fix), clash=first_difference(actual, expected)
        )
    remedy = resized(operation, normalized_shape=actual[0] if len(actual) == 1 else actual) if actual else Remedy()
    return Diagnosis(
        "norm-size",
        message,
        (x,),
        remedy._replace(causes=(*remedy.causes, *last_change(x))),
        clash=first_difference(actual, expected),
    )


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
            wider = f", or {width_name}={-(-width // parts) * parts}" if width > parts else ""
            return Diagnosis(
                "layer-arguments", message, (), Remedy(f"{parts_name}={nearest}{wider}"), clash=(width, parts)
            )
    return None
