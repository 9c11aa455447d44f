"""`build`."""

from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from ..diagnose.gates import unwatched
from ..diagnose.reporting import finding_of
from ..findings.errors import ContractError, ShapeError, warn
from ..findings.finding import Finding
from ..rules.facts import VIEWS
from ..rules.fakes import Fakes
from ..rules.silent import changed_batch, cuts_across_samples
from .batches import error_for, inputs_for
from .probe import Probe
from .runner import dry_run
from .samples import Inputs, check_model
from .sizing import Sizing, sized_twin, take_on, waits_for_size

M = TypeVar("M", bound=nn.Module)


def build(model: M, sample: object, *, dtype: torch.dtype | None = None, training: bool = False) -> M:
    """Size every open layer and every `torch.nn.Lazy*` layer by one dry run, in place, and return the model.

    Either all of them are sized, or the model stays as it was.
    """
    inputs = inputs_for(check_model(model, "build"), sample, dtype, training)
    run = dry_run(model, inputs, training, _BuildProbe)
    if run.error is not None:
        raise error_for(inputs, run.error)
    waiting = {name: layer for name, layer in model.named_modules() if waits_for_size(layer)}
    unreached = [name for name, layer in waiting.items() if name not in run.probe.sized and not _is_loaded(layer)]
    if unreached:
        advice = "remove it or give its size" if training else "if it only runs in training, pass training=True"
        raise ContractError(f"the dry run never reached {', '.join(unreached)}, so nothing was built; {advice}")
    for finding in run.probe.doubts:
        warn(finding)

    existing = [t for t in (*model.parameters(), *model.buffers()) if not is_lazy(t) and t.dim() and t.numel()]
    dtypes, devices = {t.dtype for t in existing if t.dtype.is_floating_point}, {t.device for t in existing}
    with unwatched(), torch.inference_mode(False), torch.no_grad():
        sized = [(layer, run.probe.sized[name]) for name, layer in waiting.items() if name in run.probe.sized]
        twins = [sized_twin(layer, sizing, *_placement(layer, sizing, devices, dtypes)) for layer, sizing in sized]
        for (layer, sizing), twin in zip(sized, twins, strict=True):
            take_on(layer, twin, sizing)
    return model


def _is_loaded(layer: Any) -> bool:
    """A lazy layer of torch's that a state_dict has filled."""
    return hasattr(layer, "has_uninitialized_params") and not layer.has_uninitialized_params()


def _placement(
    layer: nn.Module, sizing: Sizing, devices: set[torch.device], dtypes: set[torch.dtype]
) -> tuple[torch.device | None, torch.dtype | None]:
    """A layer that is where the rest of the model is stays there. One that was left behind follows its input."""
    own = next((t for t in (*layer.parameters(), *layer.buffers()) if t.dtype.is_floating_point), None)
    if own is None:
        return None, None
    keeps_dtype = own.dtype in dtypes or not sizing.dtype.is_floating_point
    device = None if own.device in devices else sizing.device
    dtype = None if keeps_dtype else sizing.dtype
    return device, dtype


class _BuildProbe(Probe):
    def __init__(self, model: nn.Module, inputs: Inputs, fakes: Fakes | None) -> None:
        super().__init__(model, inputs, fakes)
        self.doubts: list[Finding] = []

    def reach(self, name: str, layer: nn.Module, x: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if isinstance(layer, nn.Linear) and waits_for_size(layer):
            operand = self.operand(x)
            step = operand.last_step
            if operand.kind == "map":
                self.doubts.append(self.unflattened(layer, operand))
            elif step and step.op in VIEWS and cuts_across_samples(step.before, step.before_kind, step.settings or ()):
                raise ShapeError(finding_of(changed_batch(operand), step.site))
        super().reach(name, layer, x, args, kwargs)
