"""`infer_in_features`."""

import difflib
import functools
import math
from typing import Any

import torch
from torch import Tensor, nn

from ..diagnose.operations import Op
from ..dims.display import as_tuple
from ..findings.errors import ContractError, ShapeError
from ..rules.facts import VIEWS
from ..rules.fakes import Fakes
from ..rules.operation import Operand
from ..rules.reshapes import requested_sizes
from ..rules.silent import cuts_across_samples
from .batches import error_for, inputs_for
from .probe import Done, Probe
from .runner import dry_run
from .samples import Inputs, check_model
from .sizing import first_tensor, waits_for_size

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
    inputs = inputs_for(model, sample, dtype, training)
    run = dry_run(model, inputs, training, functools.partial(_SizeProbe, target=name))
    probe = run.probe
    if probe.answer is not None:
        return probe.answer
    if error := probe.failed_reshape or run.error:
        raise error_for(inputs, error)
    if name is not None:
        raise ContractError(f"the run never reached {name}; is it called in forward, and with {training=}?")

    output = first_tensor(run.output)
    batch = next((tuple(tensor.shape[:1]) for tensor in inputs.tensors()), None)
    if probe.before_fold and output is not None and tuple(output.shape[:1]) != batch:
        return probe.before_fold  # the batch was never unfolded again
    return probe.head_size or _flattened_size(model, output, run.output)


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
        hint = f" (did you mean {close[0]!r}?)" if close else ""
        linears = _listed(_linear_names(model)) or "none"
        raise ContractError(f"the model has no layer {layer!r}{hint}; its Linear layers are: {linears}")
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


class _SizeProbe(Probe):
    def __init__(self, model: nn.Module, inputs: Inputs, fakes: Fakes | None, target: str | None) -> None:
        super().__init__(model, inputs, fakes)
        self.target = None if target is None else model.get_submodule(target)
        self.answer: int | None = None
        self.head_size: int | None = None  # at the first Linear since the last tensor of more than two axes
        self.before_fold: int | None = None  # the size of a sample whose feature map was folded into the batch
        self.failed_reshape: Exception | None = None

    def operate(self, op: Op, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            output = super().operate(op, func, args, kwargs)
        except (RuntimeError, ValueError) as error:
            sizes = requested_sizes(args, kwargs) if op.name in VIEWS else None
            if self.failed_reshape or not sizes or len(sizes) != 2 or args[0].dim() < 2:
                raise
            if sizes[0] not in (-1, len(args[0])) or sizes[1] in (-1, math.prod(args[0].shape[1:])):
                raise
            # Go on as if the hard-coded size were right. The error stands unless a Linear comes next.
            self.explain(error, lambda: self.scene.refused_operation(op, func, args, kwargs, self.locate()))
            self.failed_reshape = error
            output = args[0].flatten(1)
        if any(isinstance(item, Tensor) and item.dim() > 2 for item in (output if type(output) is tuple else [output])):
            self.head_size = None
        return output

    def reach(self, name: str, layer: nn.Module, x: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if layer is self.target or (self.target is None and isinstance(layer, nn.Linear)):
            if not x.dim():
                raise ContractError(f"{self.name_of(layer)} receives a scalar, which has no axis to count")
            self._consider(layer, self.operand(x))
        super().reach(name, layer, x, args, kwargs)

    def _consider(self, layer: nn.Module, x: Operand) -> None:
        step = x.last_step
        sizes = step.settings if step and step.op in VIEWS else None
        if step and sizes and len(sizes) == 2 and len(step.before) > 1 and sizes[1] > 0:
            per_sample = math.prod(step.before[1:])
            if self.failed_reshape or cuts_across_samples(step.before, step.before_kind, (-1, sizes[1])):
                self._finish(per_sample)
            if step.before_kind == "map" and sizes[1] != per_sample:
                self.before_fold = self.before_fold or per_sample
        if layer is self.target or waits_for_size(layer) or layer.in_features != x.shape[-1]:
            if x.kind == "map" and layer is not self.target:
                raise ShapeError(self.unflattened(layer, x))
            self._finish(x.shape[-1])
        self.head_size = self.head_size or x.shape[-1]

    def _finish(self, answer: int) -> None:
        self.answer = answer
        raise Done
