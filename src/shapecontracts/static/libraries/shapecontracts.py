"""Our own functions and layers."""

import contextlib
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ... import nn as our_layers
from ...contracts.nodes import Array
from ...dims.notation import parse_dims
from ...findings.errors import ContractError
from .. import building, kernels
from ..declared import inner_call
from ..sizes.size import is_whole
from ..values.unknown import Integer, Unknown
from .registry import finds_layers, follows, harmless

if TYPE_CHECKING:
    from ..run import Run

harmless("shapecontracts", "jaxtyping", "beartype")


@finds_layers
def _layer_class(dotted: str) -> Any:
    home, _, name = dotted.rpartition(".")
    return getattr(our_layers, name) if home == "shapecontracts.nn" and name in our_layers.__all__ else None


@follows("shapecontracts.nn.", takes_hidden=True)
def _layer(run: "Run", dotted: str, *args: Any, **kwargs: Any) -> Any:
    cls = _layer_class(dotted)
    return NotImplemented if cls is None else building.build(run, cls, list(args), kwargs)


@follows("shapecontracts.reveal_shape")
def _reveal_shape(run: "Run", tensor: Any) -> Any:
    if run.frame.source is run.source and run.frame.node is not None:
        shape = tuple(tensor.shape) if isinstance(tensor, Tensor) else None
        run.reveals.setdefault(run.frame.node, (shape, len(run.frames)))
    return tensor


@follows("shapecontracts.expect")
def _expect(run: "Run", tensor: Any, dims: Any, **sizes: Any) -> Any:
    with contextlib.suppress(ContractError):  # reported where it is written
        node = Array(dims, (Tensor,), parse_dims(dims), None) if isinstance(dims, str) else None
        call = inner_call(run, "expect", {name: int(size) for name, size in sizes.items() if is_whole(size)})
        if node is None:
            return tensor
        if isinstance(tensor, Unknown):
            made = call.made(node, names_sizes=True)
            return made if isinstance(made, Tensor) else tensor
        call.check([(node, tensor, "tensor")], run.written_arguments(["tensor"]))
    return tensor


@follows("shapecontracts.attach")
def _attach(run: "Run", module: Any, signature: Any, sizes: Any = None, same_device: Any = False) -> Any:
    if isinstance(module, nn.Module) and isinstance(signature, str):
        entry = signature, sizes if isinstance(sizes, str) else None, run.site().place()
        run.heap.set(vars(module), "_sc_attached", entry)
    return module


@follows("shapecontracts.build")
def _build(run: "Run", model: Any, sample: Any, **options: Any) -> Any:
    if isinstance(sample, tuple | list) and all(map(is_whole, sample)):
        sample = kernels.with_open_dtype(run, kernels.operate(run, "empty", torch.empty, [sample], {}))
    if not isinstance(sample, Tensor):
        run.escape([model], "`build` sizes it from a sample that is not followed")
    elif isinstance(model, nn.Module):
        run.watcher.floats_are_open |= "dtype" in options
        before = run.attribute(model, "training")
        run.call(run.call_method(model, "train", options.get("training", False)), [sample])
        run.call_method(model, "train", before)
    return model


@follows("shapecontracts.strip")
def _strip(run: "Run", model: Any) -> Any:
    if isinstance(model, nn.Module):
        for layer in model.modules():
            vars(layer).update(_sc_attached=None, _sc_dims=None)
    return model


@follows("shapecontracts.infer_in_features", takes_hidden=True)
def _infer_in_features(run: "Run", *args: Any, **kwargs: Any) -> Any:
    return run.unknown("it is the result of a dry run", Integer)
