"""The inputs that each kind of layer and operation can take, for a tensor that is unknown."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..rules.catalog import operation_of
from ..rules.facts import Trait, facts_of
from ..rules.roles import SIDES
from .marks import sizes_of

Layout = tuple[int | str, ...]  # a word is an axis of any size

_SIDES = {0: (), **SIDES}
_LEADING: dict[int, Layout] = {
    0: (),
    1: ("batch",),
    2: ("batch", "seq"),
    3: ("batch", "height", "width"),
    4: ("batch", "depth", "height", "width"),
}
_TRANSFORMERS = (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer, nn.TransformerEncoder, nn.TransformerDecoder)


class Need(NamedTuple):
    """`usual` layouts come likeliest first. `rare` ones work too, such as one sample without a batch axis."""

    usual: Sequence[Layout]
    rare: Sequence[Layout] = ()
    dtype: torch.dtype = torch.float32


ANYTHING = Need(
    [("batch", "features"), ("batch", "seq", "features"), ("batch", "channels", "height", "width")],
    [("batch",), ("batch", "channels", *_SIDES[3])],
)
IDS = Need([_LEADING[2], _LEADING[1], ("batch", "seq", "fields")], [()], torch.int64)


def ending_in(*sizes: int | str) -> Need:
    usual = [(*_LEADING[count], *sizes) for count in (1, 2, 3)]
    return Need(usual, [(*_LEADING[count], *sizes) for count in (0, 4)])


def at_least(rank: int) -> Need:
    return Need([("size",) * count for count in range(rank, rank + 3)])


def maps(channels: int | str, sides: int) -> Need:
    return Need([("batch", channels, *_SIDES[sides])], [(channels, *_SIDES[sides])])


def sequences(features: int, batch_first: bool) -> Need:
    return Need([("batch", "seq", features) if batch_first else ("seq", "batch", features)], [("seq", features)])


def like(tensor: Tensor) -> Need:
    """What broadcasts with a tensor, and is at least as large."""
    sizes = ["size" if size == 1 else size for size in sizes_of(tensor)]
    return ending_in(*sizes) if len(sizes) < 2 else Need([tuple(sizes), ("batch", *sizes)], [("batch", "seq", *sizes)])


def of_layer(layer: Any) -> Need | None:
    name = operation_of(layer)
    facts, kind = facts_of(name), type(layer).__name__
    sides = int(kind[-2]) if kind[-2:] in ("1d", "2d", "3d") else None
    if name == "linear":
        return ending_in(layer.in_features)
    if name == "embedding":
        return IDS
    if facts.family == "convolution":
        return maps(layer.in_channels, facts.sides)
    if isinstance(layer, nn.BatchNorm1d):
        return Need([("batch", layer.num_features), ("batch", layer.num_features, "length")])
    if facts.family == "channel_norm" and sides:
        return maps(layer.num_features, sides)
    if isinstance(layer, nn.LayerNorm | nn.RMSNorm):
        return ending_in(*layer.normalized_shape)
    if isinstance(layer, nn.GroupNorm):
        return Need([("batch", layer.num_channels, *_SIDES[count]) for count in (2, 1, 3, 0)])
    if isinstance(layer, nn.RNNBase):
        return sequences(layer.input_size, layer.batch_first)
    if isinstance(layer, nn.RNNCellBase):
        return Need([("batch", layer.input_size)], [(layer.input_size,)])
    if isinstance(layer, (nn.MultiheadAttention, nn.Transformer, *_TRANSFORMERS)):
        attention = next((inner for inner in layer.modules() if isinstance(inner, nn.MultiheadAttention)), None)
        return sequences(attention.embed_dim, attention.batch_first) if attention else None
    return None


def of_library_model(model: nn.Module) -> Need | None:
    """That of its first layer, at the one size that it takes if it says so."""
    need = next(filter(None, map(of_layer, model.modules())), None)
    side = getattr(model, "image_size", None) or getattr(getattr(model, "patch_embed", None), "img_size", None)
    if need is None:
        return None
    if len(need.usual[0]) != 4:
        return Need(need.usual[:1], dtype=need.dtype)
    sides = (side, side) if isinstance(side, int) else side or _SIDES[2]
    return Need([(*need.usual[0][:2], *sides)])


def of_operand(name: str, position: int, args: list[Any]) -> Need | None:
    """For an argument of a function, as far as the next or the previous one tells."""
    facts = facts_of(name)
    other = args[1 - position] if position < 2 and len(args) >= 2 else None
    if position == 0 and name == "layer_norm" and isinstance(other, tuple | list):
        return ending_in(*other) if all(isinstance(size, int) for size in other) else None
    if not isinstance(other, Tensor) or not other.dim():
        return None
    if position == 1:
        return Need([(other.shape[-1], "features")]) if name == "mm" else None
    if name == "embedding":
        return IDS
    if name == "linear":
        return ending_in(other.shape[-1])
    if name in ("mm", "matmul") and other.dim() == 2:
        return Need([("batch", other.shape[0])]) if name == "mm" else ending_in(other.shape[0])
    if facts.family == "convolution" and Trait.TRANSPOSED in facts.traits:
        return maps(other.shape[0], facts.sides)
    return None
