"""einops, which runs on fake tensors as it is."""

from typing import TYPE_CHECKING, Any

from .. import building, kernels
from . import models
from .registry import finds_layers, follows, harmless, within

if TYPE_CHECKING:
    from ..run import Run

harmless("einops")
_LAYERS = within("einops.layers.torch", "Rearrange Reduce")


@finds_layers
def _layer_class(dotted: str) -> Any:
    home, _, name = dotted.rpartition(".")
    return getattr(models.library(home), name, None) if dotted in _LAYERS else None


@follows("einops.")
def _call(run: "Run", dotted: str, *args: Any, **lengths: Any) -> Any:
    name = dotted.removeprefix("einops.")
    if name not in ("rearrange", "reduce", "repeat", "einsum") and dotted not in _LAYERS:
        return NotImplemented
    if (einops := models.library("einops")) is None:
        return models.missing(run, "einops")
    lengths = {axis: run.as_size(length, "divisor" if name != "repeat" else "") for axis, length in lengths.items()}
    if cls := _layer_class(dotted):
        return building.build(run, cls, list(args), lengths)
    result = kernels.operate(run, name, getattr(einops, name), list(args), lengths)
    if run.sights and len(args) > 1:
        run.sights.rearranged(run.current(args[0]), args[1], lengths, result)
    return result
