"""Which rule judges which operation or layer. A new rule is one more row here."""

from collections.abc import Callable
from typing import Any

from torch import nn

from . import attention, convolution, elementwise, indexing, joins, linear, losses, norms, products, recurrent, reshapes
from .dtypes import float_index, wrong_device, wrong_dtype
from .facts import REGRESSION_LOSSES, facts_of
from .operation import Diagnosis, Layer, Operand, Operation, Rule

# By the family that `facts.py` gives an operation.
RULES: dict[str, Rule] = {
    "linear": linear.linear,
    "embedding": linear.embedding,
    "convolution": convolution.convolution,
    "pooling": convolution.pooling,
    "channel_norm": norms.channel_norm,
    "layer_norm": norms.layer_norm,
    "rms_norm": norms.layer_norm,
    "group_norm": norms.group_norm,
    "recurrent": recurrent.recurrent,
    "multi_head": attention.multi_head,
    "attention": attention.dot_product,
    "class_loss": losses.classification,
    "binary_loss": losses.same_shape,
    "regression_loss": losses.same_shape,
    "ctc_loss": losses.ctc,
    "elementwise": elementwise.elementwise,
    "expansion": elementwise.expansion,
    "index": indexing.subscript,
    "lookup": indexing.lookup,
    "cat": joins.cat,
    "stack": joins.stack,
    "product": products.product,
    "einsum": products.einsum,
    "view": reshapes.reshape,
    "unflatten": reshapes.unflatten,
}

# For a layer: the operation that it stands for, and the attributes that follow its inputs in that call.
_CONVOLUTION = ("weight", "bias", "stride", "padding")
_LAYERS: dict[type, tuple[str, tuple[str, ...]]] = {
    nn.Linear: ("linear", ("weight",)),
    nn.Embedding: ("embedding", ("weight",)),
    **{getattr(nn, f"Conv{n}d"): (f"conv{n}d", (*_CONVOLUTION, "dilation", "groups")) for n in (1, 2, 3)},
    **{
        getattr(nn, f"ConvTranspose{n}d"): (
            f"conv_transpose{n}d",
            (*_CONVOLUTION, "output_padding", "groups", "dilation"),
        )
        for n in (1, 2, 3)
    },
    **{getattr(nn, f"BatchNorm{n}d"): ("batch_norm", ("running_mean", "weight")) for n in (1, 2, 3)},
    **{getattr(nn, f"InstanceNorm{n}d"): ("instance_norm", ("running_mean", "weight")) for n in (1, 2, 3)},
    nn.LayerNorm: ("layer_norm", ("normalized_shape", "weight")),
    nn.GroupNorm: ("group_norm", ("num_groups", "weight")),
    nn.RNNBase: ("recurrent", ("weight_ih_l0",)),
    nn.RNNCellBase: ("recurrent", ("weight_ih",)),
    nn.MultiheadAttention: ("multi_head", ("in_proj_weight",)),
    nn.Flatten: ("flatten", ("start_dim", "end_dim")),
    nn.MSELoss: ("mse_loss", ()),
    nn.L1Loss: ("l1_loss", ()),
    nn.SmoothL1Loss: ("smooth_l1_loss", ()),
    nn.HuberLoss: ("huber_loss", ()),
}
_TAKE_SEVERAL_INPUTS = ("recurrent", "multi_head", *REGRESSION_LOSSES)


def _entry(module: nn.Module) -> tuple[str, tuple[str, ...]] | None:
    return next((_LAYERS[cls] for cls in type(module).__mro__ if cls in _LAYERS), None)


def operation_of(module: nn.Module) -> str:
    """The name of the operation that a layer stands for; empty if the rules don't know the layer."""
    entry = _entry(module)
    return entry[0] if entry else ""


def layer_operation(
    layer: Layer, args: tuple[Any, ...], kwargs: dict[str, Any], describe: Callable[[Any], Any]
) -> Operation | None:
    """A call of one of torch's layers as an Operation. `describe` turns the layer's own tensors into Operands."""
    module = layer.module
    entry = _entry(module)
    if entry is None:
        return None
    name, attributes = entry
    own = tuple(describe(getattr(module, attribute)) for attribute in attributes)
    if name in _TAKE_SEVERAL_INPUTS:
        return Operation(name, args, kwargs | dict(zip(attributes, own, strict=True)), layer)
    x = args[0] if args else kwargs.get("input")
    return Operation(name, (x, *own), {}, layer) if isinstance(x, Operand) else None


def diagnose(operation: Operation) -> Diagnosis | None:
    """Why torch has refused the operation, judged from its operands; None if no rule can tell."""
    own = RULES.get(facts_of(operation.name).family)
    for rule in (own, wrong_device, wrong_dtype, float_index, reshapes.missing_axis):
        if rule is not None and (diagnosis := rule(operation)) is not None:
            return diagnosis
    return None
