"""One dry run: on fake tensors if the model allows, else on a real copy."""

import contextvars
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import nn
from torch.nn.parameter import is_lazy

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
from .confirming import STRIDES, rule_of
from .isolation import isolated
from .kernels import RealKernels
from .probe import Done, NeedsGradients, NeedsTokenIds, Probe, Terms
from .samples import Blank, Inputs
from .standins import Unsafe
from .world import World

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
        if self.probe.is_in_doubt:
            return False
        if self.error is None or isinstance(self.error, ContractError):
            return True
        return rule_of(self.error) not in (None, UNEXPLAINED)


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
    attempt = functools.partial(_attempt, model, inputs, training, make_probe)
    with unwatched(), torch.inference_mode(False):
        run, cause = None, ""
        try:
            run = attempt(Fakes(), Terms())
        except Exception as error:  # some tensors have no fake form
            cause = str(error)
        if run is not None and (run.is_conclusive() or not may_be_real):
            return run
        if run is not None and not _is_affordable(model, run.probe):
            if run.error is not None and rule_of(run.error) == STRIDES:
                run = attempt(Fakes(), Terms(reshapes_views=True))
            if run.error is None or run.is_conclusive():
                return run
        elements = sum(math.prod(tensor.shape) for tensor in inputs.tensors() if isinstance(tensor, Blank))
        if elements > _MOST_REAL_ELEMENTS:
            cause = f"{type(run.error).__name__}: {run.error}" if run else cause
            raise ContractError(f"the model needs a real run ({cause}), and this sample is too large for one")
        return attempt(None, Terms())


def _is_affordable(model: nn.Module, probe: Probe) -> bool:
    """Whether a real run is worth it only to settle a doubt."""
    weights = sum(parameter.numel() for parameter in model.parameters() if not is_lazy(parameter))
    return max(weights, probe.most_elements) <= _MOST_REAL_ELEMENTS


def _attempt(
    model: nn.Module, inputs: Inputs, training: bool, make_probe: MakeProbe[P], fakes: Fakes | None, terms: Terms
) -> Run[P]:
    while True:
        try:
            with isolated(model, fakes.like if fakes else None, terms.lends_arrays) as world:
                world.copies_gradients = terms.takes_gradients
                run = _prepared(model, inputs, training, make_probe, fakes, world)
                run.probe.terms = terms
                contextvars.copy_context().run(_call, run)
        except NeedsTokenIds:
            continue
        except NeedsGradients:
            terms = terms._replace(takes_gradients=True)
            continue
        except Unsafe as unsafe:
            raise _as_refusal(unsafe) from None
        if fakes or not world.bulk.has_refused_a_write(run.error):
            return run
        if not terms.lends_arrays:
            raise _as_refusal(Unsafe("the model writes to an array that is too large to copy"))
        terms = terms._replace(lends_arrays=False)


def _as_refusal(unsafe: Unsafe) -> ContractError:
    site = failing_site(unsafe)
    where = f"{site.place().path}:{site.place().line}: " if site else ""
    return ContractError(f"{where}{unsafe}, so it can't have a dry run; call it on a real sample, under explain()")


def _prepared(
    model: nn.Module, inputs: Inputs, training: bool, make_probe: MakeProbe[P], fakes: Fakes | None, world: World
) -> Run[P]:
    blanks = []

    def make(value: Blank | torch.Tensor) -> torch.Tensor:
        if not isinstance(value, Blank):
            return world.value(value)
        blanks.append((value, fakes.empty(value.shape, value.dtype, value.device) if fakes else _plausible(value)))
        return blanks[-1][1]

    twin, made = world.model(model), inputs.made(make, world.value)
    share_built_sites(model, twin)
    with RealKernels(world.bulk).active():
        twin.train(training)
    run = Run(make_probe(twin, made, fakes))
    run.probe.blanks, run.probe.bulk = blanks, world.bulk
    for blank, tensor in blanks:
        run.probe.records.set(tensor, as_input(blank.shape, blank.names))
    return run


def _call(run: Run[P]) -> None:
    probe = run.probe
    kernels = probe.fakes or RealKernels(probe.bulk)
    try:
        # Gradients cost fakes nothing, and some models take them in `forward`.
        with kernels.active(), torch.set_grad_enabled(probe.on_fakes or probe.terms.takes_gradients), probe.watching():
            run.output = probe.model(*probe.inputs.args, **probe.inputs.kwargs)
    except Done:
        pass
    except Exception as error:
        run.error = error
        probe.explain(error, functools.partial(probe.scene.refused_outside_operations, error))


def _plausible(blank: Blank) -> torch.Tensor:
    """Ones are valid both as token ids and as a mask."""
    make = torch.rand if blank.dtype.is_floating_point else torch.ones
    with RealKernels().active():
        return make(blank.shape, dtype=blank.dtype, device=blank.device)
