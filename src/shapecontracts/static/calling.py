"""Calls layers: the user's by interpreting `forward`, and torch's and other libraries' on fake tensors."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ..diagnose.gates import unwatched
from ..dryrun.sizing import size_in_copy
from ..nn._base import is_open
from ..rules.catalog import operation_of
from ..rules.facts import CONVOLUTIONS, facts_of
from . import kernels, needs, refusing
from .building import held
from .declared import DeclaredCall, plan_from, written_parameters
from .marks import marked, marks_of, sizes_of
from .values.base import Args, Kwargs, Value, leaves
from .values.foreign import adopted
from .values.unknown import Unknown, first_unknown, has_hidden

if TYPE_CHECKING:
    from .run import Run

_KEEP_SHAPE = ("torch.nn.modules.activation", "torch.nn.modules.dropout")
_SETS_ITS_OWN_SIZES = ("linear", "recurrent", *CONVOLUTIONS)
_SEQUENCE_INPUTS = ("query", "key", "value", "src", "tgt", "memory", "input", "input_ids", "pixel_values")
_SIZED_INPUTS = ("hx", "labels", "token_type_ids", "position_ids", "need_weights", "is_causal")


def is_interpreted(layer: nn.Module) -> bool:
    return "_sc_instance" in vars(layer)


def is_library_model(layer: nn.Module) -> bool:
    return not is_interpreted(layer) and not type(layer).__module__.startswith(("torch.", "shapecontracts.", "einops."))


def call_layer(run: "Run", layer: nn.Module, args: Args, kwargs: Kwargs) -> Any:
    run.layers_met.append(layer)
    attached = [entry for slot in ("_sc_attached", "_sc_dims") if type(entry := vars(layer).get(slot)) is tuple]
    attached = [entry for entry in attached if isinstance(entry[0], str)]  # or two branches have attached others
    contracts = [call for entry in attached if (call := _enter_attached(run, layer, args, kwargs, *entry))]
    result = run.memo.call(layer, args, kwargs, lambda: _forward(run, layer, args, kwargs))
    if run.sights:
        run.sights.called(layer, args, kwargs, result)
    dims = vars(layer).get("_sc_dims")
    declares_first_item = type(result) is tuple and dims is not None and "," not in dims[0].partition("->")[2]
    for contract in contracts:
        declared = result[0] if declares_first_item else result
        contract.check_result(declared)
        named = contract.leave(declared)
        if not declares_first_item:
            result = named
    return result


def _enter_attached(run: "Run", layer: nn.Module, args: Args, kwargs: Kwargs, *attached: Any) -> DeclaredCall | None:
    signature, sizes, place = attached
    node = getattr(getattr(run.attribute(layer, "forward"), "function", None), "node", None)
    if node is not None:
        parameters = written_parameters(node.args)
    else:
        parameters = inspect.signature(type(layer).forward).parameters
    plan = plan_from(type(layer).__name__, parameters, {}, signature, sizes)
    if plan is None:
        return None
    call = DeclaredCall(run, plan, dict(zip(parameters, [layer, *args], strict=False)) | kwargs, place)
    call.enter(run.written_arguments(list(parameters)[1:]))
    return call


def _forward(run: "Run", layer: nn.Module, args: Args, kwargs: Kwargs) -> Any:
    if not is_interpreted(layer) and not _is_plain_sequential(layer):
        return run_natively(run, layer, layer, args, kwargs)
    run.watcher.calls.push(layer, tuple(args), kwargs)
    try:
        return run.call(run.attribute(layer, "forward"), args, kwargs)
    finally:
        run.watcher.calls.pop_to(layer)


def _is_plain_sequential(layer: nn.Module) -> bool:
    return type(layer).forward is nn.Sequential.forward


def run_forward(run: "Run", layer: nn.Module, cls: type[nn.Module], args: Args, kwargs: Kwargs) -> Any:
    """The `forward` of torch's class `cls`, without the layer's hooks."""
    if cls.forward is not nn.Sequential.forward:
        return run_natively(run, layer, functools.partial(cls.forward, layer), args, kwargs)
    if len(args) != 1 or kwargs:
        return run.not_followed(args, kwargs)
    value = args[0]
    for inner in list(layer if isinstance(layer, nn.Sequential) else layer.children()):
        value = run.call(held(inner), [value])
    return value


def run_natively(run: "Run", layer: nn.Module, forward: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
    """Call a method that is torch's or another library's."""
    inner = list(layer.modules())
    if (spoiled := first_unknown(map(run.current, inner))) is not None:
        return run.lose_to(spoiled)
    result = args[0].fed_to(run, layer, args, kwargs) if args and isinstance(args[0], Value) else NotImplemented
    if result is not NotImplemented:
        return result
    if has_hidden(args, kwargs):
        return run.assumptions.lost(type(layer).__name__, [args, kwargs])
    args, kwargs = kernels.concrete(run, args), kernels.concrete(run, kwargs)
    if kernels.is_known([args, kwargs]):
        result = _attempt(run, layer, inner, forward, args, kwargs)
    else:
        result = _with_unknowns(run, layer, inner, forward, args, kwargs)
    has_failed = isinstance(result, Unknown) and result.cause.failure is not None
    if has_failed and run.probe.has_guessed and operation_of(layer) in _SETS_ITS_OWN_SIZES:
        # Other sizes may well fit, so go on with some that do.
        with run.doubting(), run.watcher.calls.rehearsal():
            return _with_unknowns(run, layer, inner, forward, [_refitted(run, layer, args, result)], {})
    return result


def _refitted(run: "Run", layer: nn.Module, args: Args, lost: Unknown) -> Any:
    """In place of an input that has failed. If only its features or channels were wrong, the other axes stay."""
    shape: list[int] = [*sizes_of(args[0])] if args and isinstance(args[0], Tensor) else []
    sides, channels = facts_of(operation_of(layer)).sides, getattr(layer, "in_channels", None)
    if isinstance(layer, nn.Linear) and len(shape) in (2, 3):
        shape[-1] = layer.in_features
    elif channels and len(shape) == sides + 2 and shape[1] != channels:
        shape[1] = channels
    else:
        return lost
    made = run.assumptions.made(lost, shape)
    return marked(made, marks_of(made) | marks_of(args[0]))


def _with_unknowns(
    run: "Run", layer: nn.Module, inner: list[nn.Module], forward: Callable[..., Any], args: Args, kwargs: Kwargs
) -> Any:
    first = args[0] if args else None
    if isinstance(layer, nn.modules.loss._Loss):
        return run.assumptions.loss([*args, *kwargs.values()], layer.reduction)
    is_elementwise = any(cls.__module__ in _KEEP_SHAPE for cls in type(layer).__mro__)
    keeps_shape = is_elementwise and not isinstance(layer, nn.MultiheadAttention | nn.GLU)
    if any(map(is_open, inner)):
        run.spoil(layer, "its first input is unknown")
        return run.assumptions.lost(type(layer).__name__, [args, kwargs])
    if isinstance(layer, nn.Identity):
        return first
    if keeps_shape and isinstance(first, Unknown):
        return run.assumptions.same_shape(first)
    need = needs.of_library_model(layer) if is_library_model(layer) else needs.of_layer(layer)
    names = _parameter_names(forward)

    def fitted(name: str, value: Any) -> Any:
        value = kernels.concrete(run, value)
        if kernels.is_known(value):
            return value
        if name in _SIZED_INPUTS or name.endswith("mask"):  # these are optional, and taken to fit
            return None
        is_input = isinstance(value, Unknown) and (value is first or name in _SEQUENCE_INPUTS)
        return run.assumptions.tensor(value, need) if need and is_input else run.assumptions.guessed(value)

    args = [fitted(name, value) for name, value in zip_longest(names[: len(args)], args, fillvalue="")]
    kwargs = {name: fitted(name, value) for name, value in kwargs.items()}
    if not kernels.is_known([args, kwargs]):
        return run.assumptions.lost(type(layer).__name__, [args, kwargs])
    return _attempt(run, layer, inner, forward, args, kwargs)


def _parameter_names(forward: Callable[..., Any]) -> list[str]:
    """For a layer, those of its `forward`."""
    return list(inspect.signature(getattr(forward, "forward", forward)).parameters)


def _attempt(
    run: "Run", layer: nn.Module, inner: list[nn.Module], forward: Callable[..., Any], args: Args, kwargs: Kwargs
) -> Any:
    if is_library_model(layer) and isinstance(run.modes.get(id(layer)), Unknown):  # it may return more while training
        return run.lose(f"whether the {type(layer).__name__} is training is unknown")
    if isinstance(layer, nn.Transformer | nn.TransformerEncoder | nn.TransformerDecoder):
        names = _parameter_names(forward)[len(args) :]
        hints = [name for name in names if name.endswith("is_causal") and kwargs.get(name) is None]
        kwargs = kwargs | dict.fromkeys(hints, False)  # or it would read the mask to find out
    if isinstance(layer, nn.RNNBase):  # it compares dtypes itself
        args = [_cast(run, value, next(layer.parameters())) for value in args]
    if is_open(layer) and args and isinstance(args[0], Tensor):
        run.heap.changing(layer)
        kernels.attempt(run, "sizing", lambda: size_in_copy(layer, args[0], tuple(args), kwargs, run.fakes), [])
    tensors = [leaf for leaf in leaves([args, kwargs]) if isinstance(leaf, Tensor)]
    first = args[0] if args else kwargs.get("input_ids", kwargs.get("pixel_values"))

    def refused_input() -> Unknown | None:
        if forward is not layer or not is_library_model(layer) or not isinstance(first, Tensor):
            return None
        with unwatched(), run.doubting():
            usual = refusing.usual_input(layer, first)
        return None if usual is None else refusing.refused_input(run, layer, first, usual)

    with _as_the_program_has_it(run, layer, inner):
        result = kernels.attempt(run, type(layer).__name__, lambda: forward(*args, **kwargs), tensors, refused_input)
    return adopted(run, result)


def _cast(run: "Run", value: Any, weight: Tensor) -> Any:
    if isinstance(value, tuple | list):
        return tuple(_cast(run, item, weight) for item in value)
    return run.watcher.cast(value, weight.dtype) if isinstance(value, Tensor) else value


@contextlib.contextmanager
def _as_the_program_has_it(run: "Run", layer: nn.Module, inner: list[nn.Module]) -> Iterator[None]:
    """Training or not is part of the run's state, which torch's own flags only borrow."""
    was_in_library, had_fast_path = run.watcher.is_in_library, torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)  # it reads the padding mask
    run.watcher.is_in_library = is_library_model(layer)
    for part in inner:
        vars(part)["training"] = run.mode_of(part) is True
    try:
        yield
    finally:
        run.watcher.is_in_library = was_in_library
        torch.backends.mha.set_fastpath_enabled(had_fast_path)
        for part in inner:
            vars(part)["training"] = True
