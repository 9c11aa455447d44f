"""One dry run: on fake tensors if the model allows, else on a real copy."""

import contextlib
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import nn

from ..diagnose.builds import share_built_sites
from ..diagnose.gates import unwatched
from ..diagnose.records import as_input
from ..diagnose.refusals import attached_finding, failing_site
from ..findings.drafts import tried
from ..findings.errors import ContractError, ShapeError
from ..findings.finding import Finding, finding_at
from ..findings.frames import traceback_of, user_place
from ..rules.fakes import Fakes
from ..rules.models import UNEXPLAINED
from .copies import Copier
from .isolation import no_fakes_left, random_state_kept
from .probe import Done, NeedsTokenIds, Probe
from .samples import Blank, Inputs

_MOST_REAL_ELEMENTS = 2**27

P = TypeVar("P", bound=Probe)
MakeProbe = Callable[[nn.Module, Inputs, Fakes | None], P]


@dataclass
class Run(Generic[P]):
    probe: P
    output: Any = None
    error: Exception | None = None

    def is_conclusive(self) -> bool:
        """Whether a real run would end the same way."""
        finding = self.error and attached_finding(self.error)
        return (
            self.error is None or isinstance(self.error, ContractError) or bool(finding and finding.rule != UNEXPLAINED)
        )


def refusal(error: Exception) -> Finding:
    """Why the model failed."""
    site = failing_site(error)
    first_line = str(error).partition("\n")[0]
    message = f"the model refuses this sample: {type(error).__name__}: {first_line}"
    if finding := attached_finding(error):
        return tried(finding, traceback_of(error))
    return finding_at(site.place() if site else user_place(), "sample", message)


def as_our_error(error: Exception) -> Exception:
    """The error to raise for a failed run, without the run's frames unless they are all there is to go on."""
    if isinstance(error, ContractError):
        return error.with_traceback(None)
    ours = ShapeError(refusal(error))
    ours.__cause__ = None if attached_finding(error) else error
    return ours


def dry_run(
    model: nn.Module, inputs: Inputs, training: bool, make_probe: MakeProbe[P], may_be_real: bool = True
) -> Run[P]:
    """A failure of the model is handed back in the run, not raised."""
    with unwatched(), random_state_kept(model), torch.inference_mode(False):
        run = None
        with contextlib.suppress(Exception), no_fakes_left(model):  # some tensors have no fake form
            run = _attempt(model, inputs, training, make_probe, Fakes())
        if run is not None and (run.is_conclusive() or not may_be_real):
            return run
        elements = sum(math.prod(tensor.shape) for tensor in inputs.tensors() if isinstance(tensor, Blank))
        if elements > _MOST_REAL_ELEMENTS:
            cause = f" ({type(run.error).__name__}: {run.error})" if run else ""
            raise ContractError(f"the model needs a real run{cause}, and this sample is too large for one")
        return _attempt(model, inputs, training, make_probe, None)


def _attempt(model: nn.Module, inputs: Inputs, training: bool, make_probe: MakeProbe[P], fakes: Fakes | None) -> Run[P]:
    copier = Copier(fakes.like if fakes else lambda tensor: tensor.detach().clone())
    blanks = []

    def make(value: Blank | torch.Tensor) -> torch.Tensor:
        if not isinstance(value, Blank):
            return copier.value(value)
        blanks.append((value, fakes.empty(value.shape, value.dtype, value.device) if fakes else _plausible(value)))
        return blanks[-1][1]

    twin, made = copier.model(model), inputs.made(make)
    share_built_sites(model, twin)
    twin.train(training)
    run = Run(make_probe(twin, made, fakes))
    run.probe.blanks = blanks
    for blank, tensor in blanks:
        run.probe.records.set(tensor, as_input(blank.shape, blank.names))
    try:
        # Gradients cost fakes nothing, and some models take them in `forward`.
        tensors = fakes.active() if fakes else contextlib.nullcontext()
        with tensors, torch.set_grad_enabled(bool(fakes)), warnings.catch_warnings(), run.probe.watching():
            warnings.filterwarnings("ignore", module=r"torch\.")  # a real run will give them
            run.output = twin(*made.args, **made.kwargs)
    except Done:
        pass
    except NeedsTokenIds:
        return _attempt(model, inputs, training, make_probe, fakes)
    except Exception as error:
        run.error = error
        run.probe.explain(error, lambda: run.probe.scene.refused_outside_operations(run.error or Exception()))
    return run


def _plausible(blank: Blank) -> torch.Tensor:
    """Ones are valid both as token ids and as a mask."""
    make = torch.rand if blank.dtype.is_floating_point else torch.ones
    return make(blank.shape, dtype=blank.dtype, device=blank.device)
