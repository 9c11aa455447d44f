"""What an attached contract carries from the hook before `forward` to the one after it."""

import contextlib
import gc
import weakref

import pytest
import torch
from helpers import refused, z
from torch import nn

import shapecontracts as sc
from shapecontracts.contracts import halves


class Does(nn.Module):
    def __init__(self, action):
        super().__init__()
        self.action = action

    def forward(self, x, y=None, k=2):
        return self.action(self, x)


class Gathers(nn.Module):
    def forward(self, *xs, k=2, **others):
        return xs[0].repeat(k)


def repeats():
    return Does(lambda _, x: x.repeat(2))


@pytest.mark.parametrize(
    ("module", "signature", "options", "args", "kwargs"),
    [
        (repeats(), "n, n -> 2*n", {}, (z(3), z(3), 2), {}),
        (repeats(), "n, n -> 2*n", {}, (z(3),), {}),
        (repeats(), "n, n -> 2*n", {}, (), {"y": z(3), "x": z(3)}),
        (repeats(), "3 -> 6", {}, (z(3),), {}),
        (repeats(), "n -> {k}*n", {}, (z(3),), {}),
        (repeats(), "n, n -> 2*n", {"same_device": True}, (z(3), z(3)), {}),
        (Gathers(), "n, n, mask: n -> {k}*n", {}, (z(3), z(3)), {"k": 3, "mask": z(3)}),
        (nn.Linear(3, 4), "*b in_features -> *b out_features", {"sizes": "self"}, (z(2, 3),), {}),
    ],
)
def test_a_passing_call_needs_only_the_generated_check(module, signature, options, args, kwargs, monkeypatch):
    expected = module(*args, **kwargs)
    monkeypatch.delattr(halves, "enter")
    monkeypatch.delattr(halves, "resume")
    assert torch.equal(sc.attach(module, signature, **options)(*args, **kwargs), expected)


def test_the_result_is_checked_against_values_and_the_device():
    assert "result" in refused(sc.attach(repeats(), "n -> {k}*n"), z(3), k=3).message
    moves = sc.attach(Does(lambda _, x: x.to("meta")), "n -> n", same_device=True)
    assert refused(moves, z(3)).rule == "contract-device"


def test_a_call_that_does_not_match_the_parameters_fails_in_pythons_words():
    with pytest.raises(TypeError, match=r"Does.forward\(\) got an unexpected keyword"):
        sc.attach(repeats(), "n -> n")(z(3), q=1)


@pytest.mark.parametrize("context", [contextlib.nullcontext, sc.explain])
@pytest.mark.parametrize("batch", ["", "*rest "])
def test_arguments_count_as_they_came_in_on_either_path(context, batch):
    def flips(signature):
        return sc.attach(Does(lambda _, x: x.t_()), signature)

    with context():
        assert flips(f"{batch}a b -> {batch}b a")(z(2, 3)).shape == (3, 2)
        refused(flips(f"{batch}a b -> {batch}a b"), z(2, 3))


def test_a_failed_inner_call_leaves_no_sizes_to_the_outer():
    def tries_less_first(module, x):
        if len(x) == 1:
            raise LookupError
        with contextlib.suppress(LookupError):
            module(x[:1])
        return x

    assert sc.attach(Does(tries_less_first), "n -> n")(z(4)).shape == (4,)


def test_an_outer_call_is_not_checked_against_an_inner_ones_sizes():
    refused(sc.attach(Does(lambda module, x: x if len(x) == 1 else module(x[:1])), "n -> n"), z(4))


def test_a_failed_call_keeps_no_tensor():
    module, x = sc.attach(Does(lambda _, x: 1 / 0), "n -> {k}*n"), z(3)
    with pytest.raises(ZeroDivisionError):
        module(x)
    kept = weakref.ref(x)
    del x
    gc.collect()
    assert kept() is None


@pytest.mark.filterwarnings("ignore:contracts are not checked in compiled code")
def test_strict_export_of_the_module_itself_checks_a_tuple_and_keeps_dims_dynamic():
    def export(signature):
        module = sc.attach(Does(lambda _, x: (x + 1, x.sum(1))), signature)
        return torch.export.export(module, (z(2, 3),), dynamic_shapes=({0: torch.export.Dim("b")},), strict=True)

    assert export("b 3 -> b 3, b").module()(z(9, 3))[1].shape == (9,)
    with pytest.raises(Exception, match="contract-shape"):
        export("b 3 -> b 3, 3")


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("signature", ["b 3", "b 3 -> b 4"])
def test_scripting_says_to_strip_first(signature):
    model, x = nn.Sequential(sc.attach(nn.Linear(3, 4), signature)), torch.randn(2, 3)
    with pytest.raises(AttributeError, match=r"shapecontracts.strip\(model\)"):
        torch.jit.script(model)
    assert torch.equal(torch.jit.script(sc.strip(model))(x), model(x))
