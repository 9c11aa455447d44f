"""What every dry run must cope with, and must leave alone."""

import copy
import functools
import random
import threading
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import refused, z
from hypothesis import given, settings
from hypothesis import strategies as st
from jaxtyping import Bool, Float
from torch import Tensor, nn

import shapecontracts as sc


@functools.lru_cache
def cached_ones(size):
    return torch.ones(size)


TABLES = {}


class Hoarder(nn.Module):
    """Changes everything that a `forward` can."""

    shared_cache = None

    def __init__(self, needs_values):
        super().__init__()
        self.norm, self.fc = nn.BatchNorm1d(4), nn.Linear(4, 4)
        self.again = self.fc
        self.through_closure = lambda x: self.norm(x)
        self.plain, self.with_history, self.lock = torch.ones(4), self.fc.weight * 2, threading.Lock()
        self.cache, self.seen, self.calls, self.needs_values = None, [], 0, needs_values
        self.norm.eval()

    def forward(self, x):
        self.cache = Hoarder.shared_cache = TABLES[4] = torch.arange(4)
        self.seen.append(x)
        self.calls += 1
        self.plain += random.random() + np.random.rand()
        x.add_(1)
        x = self.through_closure(F.dropout(x) + self.plain * cached_ones(4))
        return self.again(self.fc(x * x.max().item() if self.needs_values else x))


@pytest.mark.parametrize("run", [sc.infer_in_features, sc.build, sc.trace])
@pytest.mark.parametrize("needs_values", [False, True])
@pytest.mark.parametrize("width", [4, 5])
def test_the_model_the_sample_and_the_random_state_stay_as_they_were(run, needs_values, width):
    model, sample = Hoarder(needs_values), z(3, width)
    Hoarder.shared_cache = None
    cached_ones.cache_clear()
    outputs = []
    model.fc.register_forward_hook(lambda module, args, output: outputs.append(output))
    weights = copy.deepcopy(model.state_dict())
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()[2]
    if width == 5 and run is not sc.trace:
        refused(run, model, sample, training=True)
    else:
        run(model, sample, training=True)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert (model.cache, model.seen, model.calls, model.plain.tolist(), outputs) == (None, [], 0, [1] * 4, [])
    assert (model.training, model.norm.training, sample.sum()) == (True, False, 0)
    assert torch.equal(torch.get_rng_state(), states[0])
    assert (random.getstate(), np.random.get_state()[2]) == states[1:]
    assert {type(value) for value in (Hoarder.shared_cache, TABLES.get(4), cached_ones(4))} <= {Tensor, type(None)}
    assert type(model(z(3, 4))) is Tensor


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    "layer",
    [
        Calls(lambda x: x * x.sum().item()),
        Calls(lambda x: x if x.sum() > 0 else -x),
        Calls(lambda x: torch.from_numpy(x.numpy())),
        Calls(lambda x: x[x.sum(1) > -1]),
        nn.BatchNorm1d(6, momentum=None),
    ],
)
def test_what_fakes_cannot_do(layer):
    assert sc.infer_in_features(nn.Sequential(layer, sc.nn.Linear(..., 1)), (2, 6), training=True) == 6


@pytest.mark.parametrize(
    ("layer", "dtype"),
    [
        (nn.Linear(4, 2), torch.float64),
        (Calls(lambda x: x.mm(z(4, 2))), torch.float64),
        (nn.LayerNorm(4), torch.float64),
        (nn.BatchNorm1d(4), torch.float64),
        (Calls(lambda x: F.binary_cross_entropy(x, z(2, 4))), torch.float64),
        (Calls(lambda x: F.cross_entropy(z(2, 3, 4), x)), torch.int32),
        (nn.Softmax(1), torch.int64),
    ],
)
def test_what_fakes_accept_and_real_kernels_refuse(layer, dtype):
    with pytest.raises((RuntimeError, NotImplementedError)):
        layer(z(2, 4, dtype=dtype))
    assert [finding.rule for finding in sc.trace(layer, (2, 4), dtype=dtype).findings] == ["dtype"]


def test_wrong_widths_that_fakes_or_meta_accept():
    assert "expects 8" in sc.trace(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), (2, 3, 6)).findings[0].message
    assert sc.trace(nn.ConvTranspose2d(3, 4, 2), (1, 5, 4, 4)).findings[0].rule == "conv-channels"


def test_a_copy_of_a_fake_belongs_to_the_same_run():
    model = nn.Sequential(Calls(lambda x: copy.deepcopy(x) * torch.tensor(2.0) + x), nn.Linear(1, 1))
    assert sc.infer_in_features(model, (2**20, 2**20)) == 2**20  # too large to fall back on a real run


def test_a_batch_of_one():
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(9, 1))
    assert sc.infer_in_features(model, (1, 4)) == sc.infer_in_features(model, "batch 4", training=True) == 4
    assert refused(sc.infer_in_features, model, (1, 4), training=True).rule == "norm-batch"


def test_a_huge_sample_allocates_nothing():
    assert sc.infer_in_features(nn.Conv2d(3, 8, 1), (4096, 3, 8192, 8192)) == 8 * 8192**2
    with pytest.raises(sc.ContractError, match="too large"):
        sc.infer_in_features(Calls(lambda x: x * x.sum().item()), (4096, 3, 8192, 8192))


@dataclass
class Output:
    scores: Tensor


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(10, 3), sc.nn.Linear(..., 2)

    def forward(self, extra, tokens, pooling="mean"):
        pooled = getattr(self.words(tokens[:, 1:]), pooling)(1)
        return Output(self.head(torch.cat([extra, pooled], 1)))


@pytest.mark.parametrize(
    "sample",
    [
        ((2, 5), (2, 5)),
        (z(2, 5), z(2, 7, dtype=torch.long), "sum"),
        ("batch 5", "batch seq=7"),
        {"tokens": (2, 7), "extra": torch.Size([2, 5]), "pooling": "sum"},
    ],
)
def test_several_inputs_token_ids_and_a_structured_output(sample):
    assert sc.infer_in_features(TwoInputs(), sample) == 8
    assert sc.trace(TwoInputs(), sample).rows[0].outputs[0].shape == (2, 2)


def test_a_shape_takes_its_dtype_from_the_option_the_contract_or_the_model():
    class Masked(nn.Linear):
        @sc.contract
        def forward(self, x: Float[Tensor, "b d"], mask: Bool[Tensor, "b"] | None = None):
            return x

    def dtypes(model, sample, **options):
        return [tensor.dtype for tensor in sc.trace(model, sample, **options).rows[0].inputs]

    assert dtypes(Masked(1, 1).double(), ((2, 3), (2,))) == [torch.float64, torch.bool]
    assert dtypes(Masked(1, 1), (2, 3), dtype=torch.half) == [torch.half]
    with pytest.raises(sc.ContractError, match="dtype must be"):
        dtypes(Masked(1, 1), (2, 3), dtype="half")


class Recurrent(nn.Module):
    def __init__(self, rnn):
        super().__init__()
        self.rnn = rnn

    def forward(self, x):
        return self.rnn(x.flatten(2).mT)[0].flatten(1)


small = st.integers(1, 3)
WINDOWS = st.one_of(
    st.builds(lambda *args: (sc.nn.Conv2d, ..., *args), small, small, small, st.integers(0, 2), small),
    st.builds(lambda *args: (sc.nn.ConvTranspose2d, ..., *args), small, small, st.integers(1, 2)),
    st.builds(
        lambda kernel, stride, ceil: (nn.MaxPool2d, kernel, stride, 0, 1, False, ceil), small, small, st.booleans()
    ),
    st.builds(lambda kernel: (nn.AvgPool2d, kernel), small),
    st.builds(lambda side: (nn.AdaptiveAvgPool2d, side), small),
)
RNNS = st.none() | st.tuples(st.sampled_from([sc.nn.RNN, sc.nn.GRU, sc.nn.LSTM]), small, st.booleans())


@settings(max_examples=50)
@given(st.lists(WINDOWS, max_size=4), RNNS, st.tuples(small, small, st.integers(1, 7), st.integers(1, 7)))
def test_generated_stacks_agree_with_a_real_run(windows, rnn, shape):
    def tail(size):
        return Recurrent(rnn[0](size, rnn[1], batch_first=True, bidirectional=rnn[2])) if rnn else nn.Flatten()

    model = nn.Sequential(*(cls(*args) for cls, *args in windows), tail(...), sc.nn.Linear(..., 2))
    x = torch.zeros(shape)
    try:
        for cls, *args in windows:
            x = sc.strip(cls(*(x.shape[1] if value is ... else value for value in args)))(x)
    except RuntimeError:
        assert refused(sc.build, model, shape).rule == "input-too-small"
        return
    assert sc.infer_in_features(model, shape) == tail(x.shape[1])(x).shape[1]
    assert sc.build(model, shape)(torch.zeros(shape)).shape == (shape[0], 2)
