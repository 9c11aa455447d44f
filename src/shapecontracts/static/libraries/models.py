"""Builds another library's model with no weights, for the files of those libraries."""

import contextlib
import functools
import logging
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ...diagnose.gates import unwatched
from ...diagnose.modes import no_modes
from ...diagnose.operations import op_of
from ...rules.facts import facts_of
from ...rules.fakes import fakes_paused
from .. import building, installed, kernels
from ..values.base import is_plain

if TYPE_CHECKING:
    from ..run import Run

_STEPS_PER_LAYER = 3
_MOST_MODELS = 32
_MOST_LAYERS = 200  # asked for by one argument
_built: dict[Hashable, nn.Module | str] = {}


class _Weightless(TorchFunctionMode):
    """Builders compute with small tensors, such as their rates of dropout, so only weights go without data."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op, kwargs = op_of(func), kwargs or {}
        first = args[0] if args else kwargs.get("tensor")
        if op.in_place and isinstance(first, torch.Tensor) and first.is_meta:
            return first
        if facts_of(op.name).family in ("factory", "filled_factory") and not op.is_fresh:
            return func(*args, **kwargs | {"device": "meta"})
        if any(isinstance(value, torch.Tensor) and value.is_meta for value in args):
            args = [value.to("meta") if isinstance(value, torch.Tensor) else value for value in args]
        return func(*args, **kwargs)


@contextlib.contextmanager
def for_real() -> Iterator[None]:
    """For a library's own code, which must neither see fakes nor speak up."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with fakes_paused(), unwatched():
            yield
    finally:
        logging.disable(level)


@functools.cache
def library(name: str) -> Any:
    with for_real():
        return installed.library(name)


def missing(run: "Run", name: str) -> Any:
    return run.unknown(f"{name} is not installed here", hint=f"checking where {name} is installed would help")


def known_settings(run: "Run", kwargs: dict[str, Any], sizes: tuple[str, ...]) -> dict[str, Any] | None:
    """The arguments as plain values, with probes for the unknown ones among `sizes`. None if others are unknown."""
    settings = kernels.concrete(run, kwargs | {key: run.as_size(kwargs[key]) for key in sizes if key in kwargs})
    settings = {key: value for key, value in settings.items() if is_plain(value) or "drop" not in key}
    depths = [value for key, value in settings.items() if "layer" in key or "depth" in key]
    is_deep = any(isinstance(depth, int) and depth > _MOST_LAYERS for depth in depths)
    return settings if is_plain(settings) and not is_deep else None


def built(run: "Run", name: str, settings: object, make: Callable[[], Any]) -> Any:
    """A copy of what `make` gives, which is called once for each name and settings."""
    key = name, repr(settings)
    if key not in _built:
        if len(_built) >= _MOST_MODELS:
            del _built[next(iter(_built))]
        _built[key] = _make(run, make)
    model = _built[key]
    if isinstance(model, str):
        return run.unknown(f"`{name}` cannot be built ({model})")
    twin = building.copy_layer(model)
    for inner in twin.modules():
        run.spend(_STEPS_PER_LAYER)
        run.heap.born(inner)
    run.layers_met.append(twin)
    return twin


def _make(run: "Run", make: Callable[[], Any]) -> nn.Module | str:
    try:
        with for_real(), torch.random.fork_rng(devices=[]), _Weightless():
            model = make()
    except Exception as error:  # the library refuses these arguments, or needs real weights
        return type(error).__name__
    if not isinstance(model, nn.Module):
        return "it is no model"
    with unwatched(), no_modes():
        building.fake_weights(run, model)
    return model
