"""Each model's whole state, and the process's, is the same before and after every kind of dry run."""

import contextlib
import contextvars
import functools
import gc
import io
import logging
import queue
import random
import sys
import threading
import tomllib
import types
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import load, write
from torch import nn

import shapecontracts as sc

PROGRAMS = tomllib.loads(Path(__file__).with_name("stateful_models.toml").read_text(encoding="utf-8"))
HEAD = """\
import collections, concurrent.futures, contextvars, dataclasses, functools, io, itertools, logging, os, queue
import random, sqlite3, tempfile, threading, types, warnings, weakref
import numpy as np, torch, torch.nn.functional as F, shapecontracts as sc
from jaxtyping import Float
from torch import nn

def net():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))

def after(function):
    model = net()
    model.register_forward_hook(lambda module, args, out: [function(out), None][1])
    return model

class Keeps(nn.Module):
    def __init__(self, use, **attributes):
        super().__init__()
        for name, value in (attributes | {"use": use}).items():
            setattr(self, name, value)
    def forward(self, x):
        result = self.use(self, x)
        return result if isinstance(result, torch.Tensor) else x

sample, head = torch.randn(3, 4), None
def close(): pass
"""
STORE = """
seen, calls = [], 0
def count():
    global calls
    calls += 1
"""
NUMBERS = (type(None), bool, int, float, str, bytes)
OPAQUE = (logging.Filterer, types.CodeType, types.FrameType, threading.Thread, torch.fx.Graph)
# State that the garbage collector can't see.
READINGS = {
    torch.Tensor: lambda t: (t._version, t.requires_grad, id(t.grad), t.shape, values_of(t)),
    np.ndarray: lambda array: (hash(array.tobytes()), array.flags.writeable),
    torch.Generator: lambda generator: generator.get_state().tolist(),
    random.Random: lambda generator: generator.getstate(),
    np.random.BitGenerator: lambda generator: repr(generator.state),
    io.IOBase: lambda file: file.closed or not file.seekable() or file.tell(),
    torch.jit.ScriptModule: lambda module: (module.training, repr(module.state_dict())),
    queue.SimpleQueue: lambda items: items.qsize(),
    type(functools.cache(len)): lambda function: function.cache_info(),
    type(threading.Lock()): lambda lock: lock.locked(),
    bytearray: bytes,
}


def values_of(tensor):
    plain = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
    return hash(plain.numpy().tobytes())


def parts_of(value, homes):
    """What the value refers to, short of libraries' code."""
    kind = type(value)
    if issubclass(kind, types.ModuleType | type):
        home = value.__module__ if issubclass(kind, type) else value.__name__
        return [part for pair in vars(value).items() if pair[0] != "__builtins__" for part in pair] * (home in homes)
    if kind is types.FunctionType:
        if getattr(sys.modules.get(value.__module__), value.__name__, None) is value and value.__module__ not in homes:
            return []
        return [*(value.__closure__ or ()), value.__defaults__, value.__kwdefaults__, vars(value)]
    if issubclass(kind, OPAQUE) or kind.__module__.startswith(("shapecontracts.contracts", "torch._dynamo", "_pytest")):
        if not issubclass(kind, nn.Module):
            return []
    if issubclass(kind, np.ndarray):
        return list(value.flat) if value.dtype == object else []
    with contextlib.suppress(Exception):
        object.__getattribute__(value, "__dict__")  # Python makes it on demand
    extra = list(dict.keys(value)) if issubclass(kind, dict) else []
    if issubclass(kind, torch.Tensor):
        extra = [value.grad] if value.is_leaf else []
    return [*extra, *gc.get_referents(value)]


def state_of(program):
    """Each object that the program can reach, by its id. It holds them too, so that no id is used again."""
    homes, waiting, state, held = {program.__name__, "store"}, [program], {}, []
    while waiting:
        value = waiting.pop()
        if type(value) in NUMBERS or id(value) in state:
            continue
        parts = parts_of(value, homes)
        readings = [read(value) for kind, read in READINGS.items() if issubclass(type(value), kind)]
        if type(value).__module__ == "itertools":
            readings.append(repr(value))
        state[id(value)] = type(value), readings, [repr(part) if type(part) in NUMBERS else id(part) for part in parts]
        held.append(value)
        waiting += parts
    state["random"] = (
        torch.get_rng_state().tolist(),
        random.getstate(),
        repr(np.random.get_state()[1:]),
        [random.random, np.random.rand, torch.manual_seed, warnings.simplefilter],
    )
    state["process"] = list(warnings.filters), list(contextvars.copy_context()), torch.is_grad_enabled()
    state["hooks"] = (
        list(nn.modules.module._global_forward_hooks.values()),
        torch.is_inference_mode_enabled(),
    )
    return state, held


def changes(before, after):
    return [(before.get(key), after.get(key)) for key in before | after if before.get(key) != after.get(key)]


@contextlib.contextmanager
def another_thread():
    stop = threading.Event()
    thread = threading.Thread(target=stop.wait)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def call(model, sample):
    if isinstance(sample, dict):
        return model(**sample)
    return model(*sample) if isinstance(sample, tuple) else model(sample)


@pytest.fixture
def program(request, tmp_path, monkeypatch):
    write(tmp_path / "store.py", STORE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "store", raising=False)
    sc.trace(nn.Linear(1, 1), (1, 1))  # the imports of a first run add warning filters
    loaded = load(tmp_path, HEAD + PROGRAMS[request.param])
    yield loaded
    loaded.close()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("needs_values", [False, True], ids=["fake", "real"])
@pytest.mark.parametrize("program", PROGRAMS, indirect=True)
def test_a_dry_run_changes_nothing(program, needs_values):
    model, sample = program.model, program.sample
    if needs_values:
        model.register_forward_pre_hook(lambda module, args: torch.ones(2).numpy().fill(0))
    gc.collect(0)
    before, _held = state_of(program)
    for company in (contextlib.nullcontext, another_thread):
        with company():
            table = sc.trace(model, sample, training=True)
            assert not table.findings
            assert sc.build(model, sample, training=True) is model
            assert sc.infer_in_features(model, sample, program.head, training=True) in (4, 8)
        gc.collect(0)
        assert not changes(before, state_of(program)[0])

    output = call(model.train(), sample)
    assert changes(before, state_of(program)[0]), "a real call changes this model, and the comparison shows it"
    output = getattr(output, "logits", output)
    assert (type(output), output.shape) == (torch.Tensor, table.rows[0].outputs[0].shape)
