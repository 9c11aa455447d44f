"""`infer_in_features`."""

import difflib
import functools
import math
from typing import Any

import torch
from torch import nn
from torch.nn.parameter import is_lazy

from ..dims.display import as_tuple
from ..findings.errors import ContractError, ShapeError
from ..findings.finding import finding_at
from ..findings.frames import user_place
from .heads import Arrival, HeadProbe, first_tensor
from .runner import Done, dry_run
from .samples import Inputs, check_model, read_sample

_MOST_LISTED = 8


def infer_in_features(
    model: nn.Module,
    sample: object,
    layer: str | nn.Module | None = None,
    *,
    dtype: torch.dtype | None = None,
    training: bool = False,
) -> int:
    """The `in_features` that a Linear needs, found by a dry run that leaves the model as it is.

    That is the size for `layer` if one is given; else for the first Linear that is open or doesn't fit;
    else for the model's head; else, for a model with no head, for one that follows its flattened output.
    """
    name = _name_of(layer, check_model(model, "infer_in_features"))
    inputs = read_sample(model, sample, dtype)
    run = dry_run(model, inputs, training, functools.partial(_SizeProbe, target=name))
    probe = run.probe
    if probe.answer is not None:
        return probe.answer
    if error := probe.failed_reshape[1] if probe.failed_reshape else run.error:
        if isinstance(error, ShapeError | ContractError):
            raise error.with_traceback(None)
        message = f"the model refuses this sample: {type(error).__name__}: {error}"
        raise ShapeError(finding_at(user_place(), "sample", message)) from error
    if name is not None:
        raise ContractError(f"the run never reached {name}; is it called in forward, and with {training=}?")

    output = first_tensor(run.output)
    batch = next((tuple(tensor.shape[:1]) for tensor in inputs.tensors()), None)
    if probe.after_fold and probe.after_fold.reshape and output is not None and tuple(output.shape[:1]) != batch:
        return probe.after_fold.reshape.per_sample  # the batch was never unfolded again
    if probe.after_last_wide_tensor:
        return probe.after_last_wide_tensor.shape[-1]
    return _flattened_size(model, output, run.output)


def _listed(names: list[str]) -> str:
    half = _MOST_LISTED // 2
    return ", ".join(names if len(names) <= _MOST_LISTED else [*names[:half], "...", *names[-half:]])


def _linear_names(model: nn.Module) -> list[str]:
    return [name for name, module in model.named_modules() if isinstance(module, nn.Linear)]


def _name_of(layer: object, model: nn.Module) -> str | None:
    modules: dict[str, nn.Module] = dict(model.named_modules(remove_duplicate=False))
    if isinstance(layer, nn.Module):
        name = next((name for name, module in modules.items() if module is layer), None)
        if name is None:
            raise ContractError(f"this {type(layer).__name__} is not one of the model's layers")
        return name
    if not isinstance(layer, str | None):
        raise ContractError(f"layer must be a layer's name or the layer itself, not {type(layer).__name__}")
    if layer is not None and layer not in modules:
        close = difflib.get_close_matches(layer, list(modules), n=1)
        linears = _listed(_linear_names(model)) or "none"
        raise ContractError(
            f"the model has no layer {layer!r}{f' (did you mean {close[0]!r}?)' if close else ''}; "
            f"its Linear layers are: {linears}"
        )
    return layer


def _flattened_size(model: nn.Module, output: torch.Tensor | None, returned: object) -> int:
    if output is None or output.dim() < 2:
        what = (
            f"a {type(returned).__name__} with no tensor" if output is None else f"the shape {as_tuple(output.shape)}"
        )
        raise ContractError(f"the model has no Linear head and returns {what}, so there are no features to count")
    if output.dim() == 3 and (linears := _linear_names(model)):
        raise ContractError(
            f"the model's output {as_tuple(output.shape)} looks like a sequence, so it is not clear which size you "
            f"need; pass layer= with one of its Linear layers: {_listed(linears)}"
        )
    return math.prod(output.shape[1:])


class _SizeProbe(HeadProbe):
    mends_reshapes = True

    def __init__(self, model: nn.Module, inputs: Inputs, target: str | None) -> None:
        super().__init__(model, inputs)
        self.answer: int | None = None
        self.after_fold: Arrival | None = None
        self.target = None if target is None else model.get_submodule(target)
        for name, layer in model.named_modules():
            if isinstance(layer, nn.Linear) if target is None else id(layer) == id(self.target):
                # First, ahead of a lazy layer's own hook and of any contract.
                layer.register_forward_pre_hook(functools.partial(self._reach, name), prepend=True, with_kwargs=True)

    def _reach(self, name: str, layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        tensor = first_tensor([*args, *kwargs.values()])
        if tensor is None or tensor.dim() == 0:
            raise ContractError(f"{name} receives no tensor with an axis to count")
        arrival = self.arrival(name, layer, tensor)
        if arrival.reshape and arrival.reshape.is_surely_wrong:
            self._finish(arrival.reshape.per_sample)
        needs_size = isinstance(layer, nn.Linear) and (is_lazy(layer.weight) or layer.in_features != tensor.shape[-1])
        if layer is self.target or needs_size:
            if arrival.is_feature_map and layer is not self.target:
                raise ShapeError(arrival.unflattened())
            self._finish(tensor.shape[-1])
        self.after_fold = self.after_fold or (arrival if arrival.reshape else None)
        self.after_last_wide_tensor = self.after_last_wide_tensor or arrival

    def _finish(self, answer: int) -> None:
        self.answer = answer
        raise Done
