"""Keeps a run from changing what lies outside its copy of the model."""

import contextlib
import importlib
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor, nn

from ..findings.silence import warnings_silenced
from .bulk import Bulk
from .leftovers import no_tensors_left
from .randomness import divert_generators
from .switches import switch
from .world import World, is_only_thread
from .wrappers import scripts_unoptimized

_one_at_a_time = threading.RLock()  # runs share the switches, and torch's flags for its modes


@contextlib.contextmanager
def isolated(model: nn.Module, convert: Callable[[Tensor], Tensor] | None, lends_arrays: bool) -> Iterator[World]:
    """Gives the copier for one run, which must take place inside. Without `convert`, its tensors are real copies."""
    importlib.import_module("torch._dynamo")  # the first fake would, and it must not take switches for functions
    bulk = Bulk(lends_arrays)
    world = World(convert or bulk.tensor, bulk)
    with _one_at_a_time, no_tensors_left(model, is_only_thread()), world.entered() as undo:
        divert_generators(world, undo)
        _silence_warnings(world, undo)
        with scripts_unoptimized():
            yield world


def _silence_warnings(world: World, undo: contextlib.ExitStack) -> None:
    """A real run will give them. The filters that the model sets don't outlast the run."""
    filters: Any = warnings.filters
    if is_only_thread():
        undo.callback(filters.__setitem__, slice(None), list(filters))
    else:
        for name in ("filterwarnings", "simplefilter", "resetwarnings"):
            world.pair(getattr(warnings, name), lambda *args, **kwargs: None)
            switch(warnings, name, undo)
    undo.enter_context(warnings_silenced())
