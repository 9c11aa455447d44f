"""Restates a failure inside a library's model as one of the call that the user has made."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from ..findings.sites import Site
from ..rules.models import CHANNELS, Inside, cast_code_in, library_model
from ..rules.operation import Operation
from .arguments import slots_of
from .builds import built_site
from .calls import CallStack
from .records import Records
from .reporting import Case
from .spelling import spelled


def in_users_terms(inner: Case | None, calls: CallStack, records: Records, site: Site | None) -> Case | None:
    """A layer that the user has put into the model, such as a new head, is theirs to hear about."""
    model = calls.library()
    layer = inner.operation.layer if inner else None
    if model is None or (layer is not None and built_site(layer, site) is not None):
        return inner
    call = next(call for call in calls if call.layer is model)
    slots = slots_of(call.args, call.kwargs)
    passed = dict(zip(inspect.signature(call.module.forward).parameters, call.args, strict=False)) | call.kwargs
    tensors = {name: value for name, value in passed.items() if isinstance(value, Tensor)}
    inputs = {name: records.describe(tensor, slots, read_indices=True) for name, tensor in tensors.items()}
    outer = calls[calls.index(call) - 1] if calls[0] is not call else None
    is_users_call = outer is None or not outer.is_torchs
    operation = spelled(Operation("model", (), inputs, model), site if is_users_call else None)
    operation.args = settings_of(call.module), _inside(inner)
    case = Case(library_model, operation, site)
    return case if case.diagnosis() else None


def _inside(inner: Case | None) -> Inside:
    diagnosis = inner.diagnosis() if inner else None
    if diagnosis is None:
        return Inside()
    dtype = diagnosis.shown[0].dtype if diagnosis.shown else None
    return Inside(diagnosis.rule, diagnosis.clash, dtype, cast_code_in(diagnosis))


def settings_of(model: nn.Module) -> dict[str, Any]:
    """The numbers that the model was built with, by the library's names for them."""
    config: Any = getattr(model, "config", None)
    named = dict(config) if isinstance(config, Mapping) else dict(getattr(config, "__dict__", {}))
    if "id2label" in named:
        named["num_labels"] = config.num_labels
    named |= {name: getattr(model, name) for name in ("image_size", "in_chans", "num_classes") if name in vars(model)}
    sides = getattr(getattr(model, "patch_embed", None), "img_size", None)
    named["img_size"] = sides[0] if sides and sides[0] == sides[1] else sides
    settings = {name: value for name, value in named.items() if _is_number(value) or "rope" in name}
    first = next((layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Conv1d | nn.Conv3d)), None)
    return settings if first is None else settings | {CHANNELS: first.in_channels, "sides": len(first.kernel_size)}


def _is_number(value: object) -> bool:
    return type(value) is int or (type(value) is tuple and all(type(item) is int for item in value))
