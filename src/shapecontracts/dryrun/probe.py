"""Looks on during a dry run, and sizes the copy's open layers as the run reaches them."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..diagnose.operations import Op
from ..diagnose.reporting import finding_of
from ..diagnose.watcher import Watcher, tensors_in
from ..dims.display import as_tuple
from ..findings.candidates import Candidate
from ..findings.errors import ContractError, ShapeError
from ..findings.finding import Finding, finding_at
from ..findings.frames import user_place
from ..rules.facts import CONVOLUTIONS, Trait, facts_of
from ..rules.fakes import Fakes
from ..rules.operation import Diagnosis, Operand, proposed
from .bulk import Bulk
from .confirming import is_confirmed
from .kernels import as_usual
from .samples import Blank, Inputs
from .sizing import Sizing, first_tensor, size_in_copy, size_needed, waits_for_size

_TAKE_GRADIENTS = frozenset({"grad", "backward", "register_hook", "retain_grad"})


class Terms(NamedTuple):
    """How one attempt at a run is made."""

    takes_gradients: bool = False
    lends_arrays: bool = True
    reshapes_views: bool = False  # where the strides are in doubt, and a real run is too large


class Done(BaseException):
    """Ends a run early. Not an Exception, which the model's own handlers could swallow."""


class NeedsTokenIds(BaseException):
    """Ends a run so that it can start again, with a sample of whole numbers."""


class NeedsGradients(BaseException):
    """Ends a real run so that it can start again, with gradients."""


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
        self.terms = Terms()
        self.bulk = Bulk(lends_arrays=False)
        self.is_in_doubt = False  # fakes have failed where real tensors may not, even if the model went on
        self.most_elements = max((tensor.numel() for tensor in tensors_in((*inputs.values(),), {})), default=0)

    def name_of(self, layer: nn.Module) -> str:
        return self.names_by_id.get(id(layer)) or type(layer).__name__

    def explain_operation(self, error: BaseException, op: Op, func: Any, args: Any, kwargs: Any) -> None:
        super().explain_operation(error, op, func, args, kwargs)
        if self.on_fakes and not isinstance(error, ShapeError | ContractError | AttributeError):
            self.is_in_doubt |= not is_confirmed(error, func, args, kwargs)

    def operate(self, op: Op, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.bulk.unfilled:
            self.bulk.fill(tensors_in(args, kwargs))
        if op.name in _TAKE_GRADIENTS and not (self.on_fakes or self.terms.takes_gradients):
            raise NeedsGradients
        if args and op.name in ("embedding", "embedding_bag", "one_hot") and args[0].is_floating_point():
            self._switch_to_token_ids(args[0])
        if len(args) > 1 and op.name in CONVOLUTIONS and args[0].dim() == facts_of(op.name).sides + 1:
            channels_at = 0 if Trait.TRANSPOSED in facts_of(op.name).traits else 1
            self._refuse_unbatched_sample(args[0], args[1].shape[channels_at], op.name)
        if op.name in ("view", "view_as") and self.terms.reshapes_views:
            return self._view_or_reshape(func, args, kwargs)
        if not self.on_fakes:
            with as_usual(op.name):
                return func(*args, **kwargs)
        result = func(*args, **kwargs)
        if isinstance(result, Tensor):
            self.most_elements = max(self.most_elements, result.numel())
        return result

    def _view_or_reshape(self, view: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return view(*args, **kwargs)
        except (RuntimeError, ValueError):
            pass
        result = view(args[0].contiguous(), *args[1:], **kwargs)
        message = "this view may fail, as the elements of its tensor may not be in order in memory"
        details = ["only real tensors can tell, and this run is too large for them"]
        advice = ".reshape(...) works either way"
        doubt = finding_at(user_place(), "unchecked", message, details=details, advice=advice, severity="warning")
        if doubt not in self.warnings:
            self.warnings.append(doubt)
        return result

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
