"""Looks on during a dry run, and sizes the copy's open layers as the run reaches them."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ..diagnose.operations import Op
from ..diagnose.reporting import finding_of
from ..diagnose.watcher import Watcher
from ..dims.display import as_tuple
from ..findings.candidates import Candidate
from ..findings.errors import ContractError, ShapeError
from ..findings.finding import Finding
from ..rules.facts import CONVOLUTIONS, Trait, facts_of
from ..rules.fakes import Fakes
from ..rules.operation import Diagnosis, Operand, proposed
from .samples import Blank, Inputs
from .sizing import Sizing, first_tensor, size_in_copy, size_needed, waits_for_size


class Done(BaseException):
    """Ends a run early. Not an Exception, which the model's own handlers could swallow."""


class NeedsTokenIds(BaseException):
    """Ends a run so that it can start again, with a sample of whole numbers."""


class Probe(Watcher):
    def __init__(self, model: nn.Module, inputs: Inputs, fakes: Fakes | None) -> None:
        self.warnings: list[Finding] = []
        super().__init__(self.warnings.append, on_fakes=fakes is not None)
        self.model = model
        self.inputs = inputs
        self.fakes = fakes
        self.blanks: list[tuple[Blank, Tensor]] = []
        self.names_by_id = {id(module): name for name, module in model.named_modules()}
        self.sized: dict[str, Sizing] = {}

    def name_of(self, layer: nn.Module) -> str:
        return self.names_by_id.get(id(layer)) or type(layer).__name__

    def operate(self, op: Op, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if args and op.name in ("embedding", "embedding_bag", "one_hot") and args[0].is_floating_point():
            self._switch_to_token_ids(args[0])
        if len(args) > 1 and op.name in CONVOLUTIONS and args[0].dim() == facts_of(op.name).sides + 1:
            channels_at = 0 if Trait.TRANSPOSED in facts_of(op.name).traits else 1
            self._refuse_unbatched_sample(args[0], args[1].shape[channels_at], op.name)
        return func(*args, **kwargs)

    def enter_layer(self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        super().enter_layer(module, args, kwargs)
        name = self.names_by_id.get(id(module))
        if name is not None and (x := first_tensor([*args, *kwargs.values()])) is not None:
            self.reach(name, module, x, args, kwargs)

    def reach(self, name: str, layer: nn.Module, x: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """One of the model's layers is about to run, ahead of its own hooks."""
        if name in self.sized:
            first, now = self.sized[name].size, size_needed(layer, x)
            if first is not None and now != first:
                raise ContractError(f"{self.name_of(layer)} is used twice, with the input sizes {first} and {now}")
        elif waits_for_size(layer):
            try:
                self.sized[name] = size_in_copy(layer, x, args, kwargs, self.fakes)
            except (IndexError, ValueError, AssertionError) as error:
                shape = as_tuple(x.shape)
                raise ContractError(f"{self.name_of(layer)} cannot be sized for an input of {shape}: {error}") from None

    def operand(self, x: Tensor) -> Operand:
        operand: Operand = self.records.describe(x, {})
        return operand

    def unflattened(self, layer: nn.Module, x: Operand) -> Finding:
        message = (
            f"{self.name_of(layer)} (Linear) receives a convolution's output {as_tuple(x.shape)}, "
            "which is not flattened"
        )
        fix = f"flatten it first, with x.flatten(1) or nn.Flatten(); then in_features is {math.prod(x.shape[1:])}"
        return finding_of(Diagnosis("linear-flatten", message, (x,), proposed(Candidate(fix))), self.locate())

    def _switch_to_token_ids(self, indices: Tensor) -> None:
        """A shape says nothing of its dtype, so an embedding is the first sign that it stands for ids."""
        floats = [pair for pair in self.blanks if pair[0].dtype_is_guessed and pair[0].dtype.is_floating_point]
        feeding = [blank for blank, tensor in floats if tensor.untyped_storage() is indices.untyped_storage()]
        if not any(step.layer for step in self.operand(indices).trail):
            feeding += [blank for blank, _ in floats]
        if feeding:
            feeding[0].dtype = torch.long
            raise NeedsTokenIds

    def _refuse_unbatched_sample(self, x: Tensor, channels: int, name: str) -> None:
        """A convolution takes one sample as well as a batch, but all that follows would be sized wrongly."""
        shapes = [tuple(sample.shape) for sample in self.inputs.tensors()]
        shape = next((shape for shape in shapes if len(shape) == x.dim()), None)
        if shape is None or any(len(other) > len(shape) for other in shapes):
            return
        if channels == 1 and shape[0] != 1 and not name.endswith("1d"):
            missing, mended = "channel", (shape[0], 1, *shape[1:])
        elif x.shape[0] % channels == 0:
            missing, mended = "batch", (1, *shape)
        else:
            return
        message = f"the sample {as_tuple(shape)} has no {missing} axis, as {name} takes a batch of {len(mended)} axes"
        remedy = proposed(Candidate(f"use a sample of shape {as_tuple(mended)}"))
        raise ShapeError(finding_of(Diagnosis("sample-batch", message, (), remedy), self.locate()))
