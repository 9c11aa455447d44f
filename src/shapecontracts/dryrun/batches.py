"""Turns a batch into the arguments of a call: the part of it that the model takes, on the model's device."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from ..findings.errors import ContractError, ShapeError
from ..findings.finding import Finding
from .copies import Copier
from .fields import Call, Forward, all_tensors, takes_lengths
from .loaders import first_batch, gives_batches
from .probe import Probe
from .runner import as_our_error, dry_run, refusal
from .samples import Inputs, check_dtype, labels_of, read_sample


class _Progress(NamedTuple):
    has_ended: bool = False
    layers_reached: int = 0


def inputs_for(model: nn.Module, sample: object, dtype: torch.dtype | None, training: bool) -> Inputs:
    """The arguments for a sample of any form."""
    check_dtype(dtype)
    if not gives_batches(sample):
        return read_sample(model, sample, dtype)
    batch = first_batch(sample)
    forward = Forward(model)
    parts = [_placed(call, model, dtype) for call in forward.calls_with(batch) if all_tensors(tuple(call))]
    whole = [_placed(Call([batch], {}), model, dtype)] if forward.may_take_whole(batch) else []
    likeliest = whole + parts if forward.required == ["batch"] else parts
    inputs = _furthest(model, whole + parts, next(iter(likeliest), None), training)
    if inputs is None:
        raise ContractError(
            f"the batches of this {type(sample).__name__} hold {_kinds_in(batch)}, and so lack tensors for "
            f"{type(model).__name__}.forward({', '.join(forward.required)}); "
            "give it a transform or a collate_fn that makes them, or pass the arguments as a tuple or a dict"
        )
    return inputs


def refusal_of(inputs: Inputs, error: Exception) -> Finding:
    """Why the model failed, and how the sample was read if that was a guess."""
    finding = refusal(error)
    return dataclasses.replace(finding, details=(*finding.details, inputs.caveat)) if inputs.caveat else finding


def error_for(inputs: Inputs, error: Exception) -> Exception:
    """The same, to be raised."""
    ours = as_our_error(error)
    if not inputs.caveat or isinstance(error, ContractError):
        return ours
    with_caveat = ShapeError(refusal_of(inputs, error))
    with_caveat.__cause__ = ours.__cause__
    return with_caveat


def _kinds_in(value: object) -> str:
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key!r}: {_kinds_in(item)}' for key, item in value.items())}}}"
    if isinstance(value, tuple | list):
        return f"[{', '.join(dict.fromkeys(map(_kinds_in, value)))}]"
    return type(value).__name__


def _placed(call: Call, model: nn.Module, dtype: torch.dtype | None) -> Inputs:
    """As a training loop would: on the model's device. `dtype` is for its floats, or else for its first tensor."""
    inputs = Inputs(call.args, call.kwargs, labels_of(model, call.args, call.kwargs))
    weight = next(model.parameters(), next(model.buffers(), None))
    tensors = all_tensors(inputs.values())
    cast = set(map(id, [tensor for tensor in tensors if tensor.is_floating_point()] or tensors[:1]))
    # torch packs sequences only by lengths that are on the CPU.
    lengths = [value for label, value in zip(inputs.labels, inputs.values(), strict=True) if takes_lengths(label)]
    lengths += [value.batch_sizes for value in inputs.values() if isinstance(value, PackedSequence)]

    def placed(tensor: Tensor) -> Tensor:
        stays = id(tensor) in map(id, lengths)
        device = None if stays or weight is None else weight.device
        return tensor.to(device, dtype if id(tensor) in cast else None)

    args, kwargs = Copier(placed).value((call.args, call.kwargs))
    caveat = call.guess and f"the model was given {call.guess}; if that is wrong, pass the arguments yourself"
    return Inputs(args, kwargs, inputs.labels, caveat)


def _furthest(model: nn.Module, readings: list[Inputs], by_default: Inputs | None, training: bool) -> Inputs | None:
    """A signature doesn't say whether `forward(data)` opens the batch itself. A run does."""
    best, furthest = by_default, _Progress()
    for inputs in readings:
        if inputs is best and inputs is readings[-1]:
            break
        run = dry_run(model, inputs, training, _ProgressProbe, may_be_real=False)
        if run.probe.is_in_doubt:
            run = dry_run(model, inputs, training, _ProgressProbe)
        progress = _Progress(run.error is None and run.probe.has_computed, run.probe.layers_reached)
        if progress.has_ended:
            return inputs
        if progress > furthest:
            best, furthest = inputs, progress
    return best


class _ProgressProbe(Probe):
    has_computed = False
    layers_reached = 0

    def operate(self, op: Any, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.has_computed = True
        return super().operate(op, func, args, kwargs)

    def enter_layer(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if module is not self.model and any(isinstance(value, Tensor) for value in (*args, *kwargs.values())):
            self.layers_reached += 1
        super().enter_layer(module, args, kwargs)
