"""One dry run: on fake tensors if the model allows, else on a real copy."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode

from ..findings.errors import ContractError, ShapeError
from ..rules.fakes import Fakes
from .copies import Copier
from .isolation import no_fakes_left, random_state_kept
from .samples import Blank, Inputs

_MOST_REAL_ELEMENTS = 2**27


class Done(BaseException):
    """Ends a run early. Not an Exception, which the model's own handlers could swallow."""


class _NeedsTokenIds(BaseException):
    pass


class Probe(TorchFunctionMode):
    """Looks on during one run. Subclasses add hooks to the copy, and may see every operation."""

    def __init__(self, model: nn.Module, inputs: Inputs) -> None:
        super().__init__()
        self.model = model
        self.inputs = inputs
        self.guessed: list[tuple[Blank, torch.Tensor]] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in (F.embedding, F.embedding_bag, F.one_hot) and args and args[0].is_floating_point():
            self._switch_to_token_ids(args[0])
        return self.operate(func, args, kwargs or {})

    def operate(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return func(*args, **kwargs)

    def _switch_to_token_ids(self, indices: torch.Tensor) -> None:
        """A shape says nothing of its dtype, so an embedding is the first sign that it stands for ids."""
        floats = [(blank, tensor) for blank, tensor in self.guessed if blank.dtype.is_floating_point]
        feeding = [blank for blank, tensor in floats if tensor.untyped_storage() is indices.untyped_storage()]
        feeding += [blank for blank, tensor in floats if tensor.dim() >= indices.dim()]
        if feeding:
            feeding[0].dtype = torch.long
            raise _NeedsTokenIds


P = TypeVar("P", bound=Probe)


@dataclass
class Run(Generic[P]):
    probe: P
    output: Any = None
    error: Exception | None = None


def dry_run(model: nn.Module, inputs: Inputs, training: bool, make_probe: Callable[[nn.Module, Inputs], P]) -> Run[P]:
    """A failure of the model is handed back in the run, not raised."""
    with random_state_kept(model), torch.inference_mode(False):
        run = None
        with contextlib.suppress(Exception), no_fakes_left(model):  # some tensors have no fake form
            run = _attempt(model, inputs, training, make_probe, Fakes())
        if run is not None and (run.error is None or isinstance(run.error, ShapeError | ContractError)):
            return run
        elements = sum(math.prod(tensor.shape) for tensor in inputs.tensors() if isinstance(tensor, Blank))
        if elements > _MOST_REAL_ELEMENTS:
            cause = f" ({type(run.error).__name__}: {run.error})" if run else ""
            raise ContractError(f"the model needs a real run{cause}, and this sample is too large for one")
        return _attempt(model, inputs, training, make_probe, None)


def _attempt(
    model: nn.Module, inputs: Inputs, training: bool, make_probe: Callable[[nn.Module, Inputs], P], fakes: Fakes | None
) -> Run[P]:
    copier = Copier(fakes.like if fakes else lambda tensor: tensor.detach().clone())
    guessed = []

    def make(value: Blank | torch.Tensor) -> torch.Tensor:
        if not isinstance(value, Blank):
            return copier.value(value)
        tensor = fakes.empty(value.shape, value.dtype, value.device) if fakes else _plausible(value)
        if value.dtype_is_guessed:
            guessed.append((value, tensor))
        return tensor

    twin, made = copier.model(model), inputs.made(make)
    twin.train(training)
    run = Run(make_probe(twin, made))
    run.probe.guessed = guessed
    try:
        # Gradients cost fakes nothing, and some models take them in `forward`.
        with fakes.active() if fakes else contextlib.nullcontext(), torch.set_grad_enabled(bool(fakes)), run.probe:
            run.output = twin(*made.args, **made.kwargs)
    except Done:
        pass
    except _NeedsTokenIds:
        return _attempt(model, inputs, training, make_probe, fakes)
    except Exception as error:
        run.error = error
    return run


def _plausible(blank: Blank) -> torch.Tensor:
    """Ones are valid both as token ids and as a mask."""
    make = torch.rand if blank.dtype.is_floating_point else torch.ones
    return make(blank.shape, dtype=blank.dtype, device=blank.device)
