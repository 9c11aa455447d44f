"""Correct programs give the same results, random state and warnings under `explain` as without it."""

import contextlib
import importlib
import random
import sys
import warnings

import numpy as np
import pytest
import torch
from helpers import ROOT
from torch.utils._pytree import tree_map

import shapecontracts as sc

sys.path.append(str(ROOT / "tests/data"))  # spawned workers import the programs too
PROGRAMS = importlib.import_module("harmless").PROGRAMS


def comparable(value):
    return (value.dtype, value.requires_grad, value.tolist()) if isinstance(value, torch.Tensor) else value


def outcome(program, block):
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with block:
            results = program()
    return {
        "results": tree_map(comparable, results),
        "next random numbers": (torch.rand(2).tolist(), random.random(), np.random.rand()),
        "warnings": [(each.category, str(each.message), each.filename, each.lineno) for each in caught],
    }


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_a_correct_program_is_not_changed(program):
    plain = outcome(program, contextlib.nullcontext())
    assert outcome(program, sc.explain()) == plain
    assert outcome(program, sc.explain(full=True)) == plain
    assert not torch.overrides.has_torch_function((torch.ones(1),))


def test_no_python_code_runs_when_a_tensor_is_freed():
    """An interrupt that came during such a callback would be lost."""
    called = []
    with sc.explain():
        tensors = [torch.ones(2, 3).sum(0)]
        sys.setprofile(lambda frame, event, _: called.append(frame.f_code.co_name) if event == "call" else None)
        tensors.clear()
        sys.setprofile(None)
    assert called == []
