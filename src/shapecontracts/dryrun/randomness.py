"""Gives a dry run random generators of its own, so that it neither draws from nor rewinds those of the process."""

import contextlib
import random
import sys
from typing import Any

import torch

from .switches import switch
from .world import World, is_only_thread


def divert_generators(world: World, undo: contextlib.ExitStack) -> None:
    """Python's and numpy's generators, and the functions that seed torch's."""
    seeds = torch.Generator()
    ours: dict[str, Any] = {
        "manual_seed": lambda seed: seeds.manual_seed(int(seed)),
        "seed": seeds.seed,
        "get_rng_state": seeds.get_state,
        "set_rng_state": seeds.set_state,
    }
    replacements = [(torch, ours), (torch.random, ours)]
    for module in filter(None, (random, sys.modules.get("numpy.random"))):
        generator = world.value(module.random.__self__)
        names = [name for name in module.__all__ if hasattr(generator, name)]
        replacements.append((module, {name: getattr(generator, name) for name in names}))

    is_alone = is_only_thread()
    for module, functions in replacements:
        for name, function in functions.items():
            world.pair(getattr(module, name), function)
            if not is_alone:
                switch(module, name, undo)
    if is_alone:  # nobody else can have drawn, so putting the state back is exact, and covers any way to draw
        _restore_later(undo)


def _restore_later(undo: contextlib.ExitStack) -> None:
    undo.callback(random.setstate, random.getstate())
    undo.callback(torch.default_generator.set_state, torch.default_generator.get_state())
    if numpy_random := sys.modules.get("numpy.random"):
        undo.callback(numpy_random.set_state, numpy_random.get_state(legacy=False))
    if torch.cuda.is_initialized():
        undo.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
