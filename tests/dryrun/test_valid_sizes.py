"""`Trace.valid_sizes`."""

import copy
import dataclasses
import gc
import math
import pickle
import re
import weakref

import pytest
import torch
import torch.nn.functional as F
import transformers
from helpers import ROOT, z
from torch import nn
from torch.utils.data import DataLoader

import shapecontracts as sc
from shapecontracts.dryrun.sizes import trials, valid


def model_of(forward, **layers):
    model = type("Model", (nn.Module,), {"forward": forward})()
    for name, layer in layers.items():
        setattr(model, name, layer)
    return model


def said(model, sample, **options):
    return re.sub(r" \(tried .*\)", "", str(sc.trace(model, sample, **options).valid_sizes))


def unet(factor, pool=F.max_pool2d):
    return model_of(lambda self, x: torch.cat([x, F.interpolate(pool(x, factor), scale_factor=factor)], 1))


def head(features, pool=4):
    return nn.Sequential(nn.MaxPool2d(pool), nn.Flatten(), nn.Linear(features, 2))


def ids(*shape):
    return z(*shape, dtype=torch.long)


def patches(self, x):
    tokens = self.patch(x).flatten(2)
    side = math.isqrt(tokens.shape[2])
    assert x.shape[2] == x.shape[3] == side * 14
    return tokens.unflatten(2, (side, side))


def positions(self, idx):
    return self.table(torch.arange(idx.size(1), device=idx.device))


def asserts(self, idx):
    assert idx.size(1) <= 50, "too long"
    return self.table(idx)


TABLE = nn.Embedding(50, 4)
CASES = {
    "skip": (unet(32), (1, 3, 64, 64), "height and width: multiples of 32"),
    "skip, from a sample that fails": (unet(8), (1, 3, 30, 50), "height and width: multiples of 8"),
    "head": (head(192), (2, 3, 224, 224), "height and width: 32 to 35"),
    "names": (head(192), "batch 3 h=32 w=32", "h and w: 32 to 35"),
    "a view that changes the batch": (
        model_of(lambda self, x: self.fc(self.conv(x).view(-1, 16)), conv=nn.Conv2d(1, 1, 2, 2), fc=nn.Linear(16, 2)),
        (4, 1, 8, 8),
        "height and width: 8 to 9",
    ),
    "not square": (head(8), (2, 1, 8, 16), "height at width=16: 8 to 11\nwidth at height=8: 16 to 19"),
    "only squares": (
        model_of(patches, patch=nn.Conv2d(3, 2, 14, 14)),
        (1, 3, 28, 28),
        "height and width if equal: multiples of 14",
    ),
    "colours last": (
        model_of(lambda self, x: F.pixel_unshuffle(x.permute(0, 3, 1, 2), 2)),
        (1, 8, 8, 3),
        "height and width: multiples of 2",
    ),
    "1-d": (nn.Conv1d(16, 2, 5), (2, 16, 16), "length: 5 or more"),
    "3-d": (unet(2, F.max_pool3d), (1, 1, 8, 8, 8), "depth, height and width: multiples of 2"),
    "a clip": (nn.Conv3d(3, 1, (2, 3, 3)), (1, 3, 4, 9, 9), "height and width: 3 or more\ndepth: 2 or more"),
    "features": (nn.Sequential(nn.Linear(7, 2)), (2, 5), "features: only 7"),
    "a side of 0, which fakes allow": (nn.Upsample(scale_factor=0.25), (1, 1, 8, 8), "height and width: 4 or more"),
    "positions, which fakes don't read": (model_of(positions, table=TABLE), ids(2, 60), "length: 1 to 50"),
    "positions as an index": (
        model_of(lambda self, idx: self.table.weight[torch.arange(idx.size(1)) + 2], table=TABLE),
        ids(2, 8),
        "length: 1 to 48",
    ),
    "an assertion": (model_of(asserts, table=TABLE), (2, 64), "length: 1 to 50"),
    "image and target": (
        model_of(lambda self, image, target: F.cross_entropy(self.net(image), target), net=unet(4)),
        (z(2, 3, 8, 12), ids(2, 8, 12)),
        "height and width of image and target: multiples of 4",
    ),
    "two sequences": (
        model_of(lambda self, src, tgt: (positions(self, src), tgt.view(2, -1, 3)), table=TABLE),
        (ids(2, 8), ids(2, 6)),
        "length of src: 1 to 50\nlength of tgt: multiples of 3",
    ),
    "steps first, and a square mask": (
        model_of(
            lambda self, x, mask: self.mha(x + z(20, 1, 4)[: len(x)], x, x, attn_mask=mask),
            mha=nn.MultiheadAttention(4, 1),
        ),
        ((9, 2, 4), (9, 9)),
        "length of x and mask: 1 to 20",
    ),
    "as many samples as steps": (
        model_of(
            lambda self, x: self.mha(*[(self.table(x) + positions(self, x)).transpose(0, 1)] * 3),
            table=TABLE,
            mha=nn.MultiheadAttention(4, 1),
        ),
        ids(8, 8),
        "length: 1 to 50",
    ),
    "as many samples as steps, and two masks": (
        model_of(
            lambda self, x, mask, pad_mask: self.mha(x + z(20, 4)[: x.size(1)], x, x, pad_mask, attn_mask=mask),
            mha=nn.MultiheadAttention(4, 1, batch_first=True),
        ),
        ((8, 8, 4), (8, 8), (8, 8)),
        "length of x, mask and pad_mask: 1 to 20",
    ),
    "positions that skip padding": (
        model_of(lambda self, x: self.table((x != 0).cumsum(1)), table=TABLE),
        ids(2, 8),
        "length: 1 to 49",
    ),
    "a table of one row": (nn.Embedding(1, 2), ids(2, 8), "length: any"),
    "listed positions": (model_of(lambda self, x: x[:, [0, 9]]), (2, 12, 5), "length: 10 or more"),
    "listed from the end": (model_of(lambda self, x: x[None, ..., [-7], :]), (2, 12, 5), "length: 7 or more"),
    "unpooling": (
        model_of(lambda self, x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)),
        (1, 1, 8, 8),
        "height at width=8: 2 or more\nwidth at height=8: multiples of 2",
    ),
    "a flattened square": (nn.Sequential(nn.Flatten(), nn.Linear(64, 2)), (2, 8, 8), "height and width: only 8"),
    "a narrow map": (nn.Conv2d(8, 8, (5, 1)), (2, 8, 30, 4), "height at width=4: 5 or more\nwidth at height=30: any"),
    "a loader": (unet(4), DataLoader([(z(3, 8, 8), 1)] * 2, 2), "height and width: multiples of 4"),
    "a model that needs values": (
        model_of(lambda self, x: F.pixel_unshuffle(x, 3) * x.max().item()),
        (1, 1, 9, 9),
        "height and width: multiples of 3",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_what_it_says(name):
    model, sample, text = CASES[name]
    assert said(model, sample) == text


def test_positions_that_a_library_counts_from_the_ids():
    config = transformers.RobertaConfig(
        hidden_size=4, num_hidden_layers=1, num_attention_heads=1, vocab_size=9, max_position_embeddings=34
    )
    model = transformers.RobertaModel(config)
    assert said(model, {"input_ids": (2, 8), "attention_mask": (2, 8)}) == (
        "length of input_ids and attention_mask: 1 to 32"
    )
    model(ids(1, 32))
    with pytest.raises((RuntimeError, IndexError)):
        model(ids(1, 33))


def test_indices_that_it_cannot_know_are_mentioned():
    model = model_of(lambda self, x: self.table(x.argmax(2)), table=TABLE)
    assert "not checked" in sc.trace(model, (2, 8, 5)).valid_sizes.note


def test_it_is_data_and_claims_nothing_beyond_its_search():
    found = sc.trace(unet(4), (1, 3, 8, 8)).valid_sizes
    (axes,) = found.axes
    assert (axes.names, axes.dims, axes.start, axes.step, axes.remainders) == (("height", "width"), (2, 3), 4, 4, (0,))
    assert [size in axes for size in (0, 4, 6, 1000, 1024, 1028)] == [False, True, False, True, True, False]
    assert repr(found) == f"height and width: multiples of 4 (tried {len(axes.tried)} sizes from 1 to 1024)"
    assert all(size % 4 for size in axes.fails)


def test_at_its_budget_it_lists_only_what_has_worked(monkeypatch):
    monkeypatch.setattr(valid, "_MOST_RUNS", 3)
    found = sc.trace(unet(4), (1, 3, 8, 8)).valid_sizes
    assert (
        str(found.axes[0]) == "height and width if equal: 8, 16 or 32, and perhaps others (tried 3 sizes from 8 to 32)"
    )
    assert ("stopped early" in found.note, 12 in found.axes[0]) == (True, False)


@pytest.mark.parametrize(
    "model", [model_of(lambda self, x: [step + 1 for step in x.unbind(1)]), nn.RNN(5, 2, batch_first=True)]
)
def test_it_stops_where_runs_get_costly(model, monkeypatch):
    monkeypatch.setattr(trials, "_OPERATIONS", 50)
    (axes,) = sc.trace(model, (1, 6, 5)).valid_sizes.axes
    assert (axes.step, axes.fails) == (1, ())
    assert 12 <= axes.works[-1] < 100


def test_where_nothing_is_to_be_found():
    assert said(nn.Sequential(nn.Conv2d(1, 1, 1)), (1, 3, 8, 8)).endswith("for another reason [conv-channels]")
    assert said(nn.ReLU(), (4,)).startswith("no sizes were tried")
    assert said(model_of(lambda self, x: {}["a"]), ids(1, 3)) == "length: none found"


def test_it_is_searched_for_once_when_asked_and_then_lets_go_of_the_model(capsys):
    model = model_of(lambda self, x: print(end="."))
    table, alive = sc.trace(model, (1, 2)), weakref.ref(model)
    del model
    str(table), table._repr_html_(), dataclasses.asdict(table), pickle.dumps(table)
    assert capsys.readouterr().out == "."
    state = torch.get_rng_state()
    assert table.valid_sizes is table.valid_sizes
    assert len(capsys.readouterr().out) == len(table.valid_sizes.axes[0].tried)
    assert torch.equal(torch.get_rng_state(), state)
    gc.collect()
    assert alive() is None


def test_a_saved_trace_has_what_was_known():
    table = sc.trace(unet(2), (1, 1, 4, 4))  # the model itself can't be pickled
    released = torch.load(ROOT / "tests/data/released/0.1.0.pt", weights_only=False)["trace"]
    for saved in (pickle.loads(pickle.dumps(table)), released):
        assert (saved.valid_sizes.axes, "saved" in saved.valid_sizes.note) == ((), True)
    found = table.valid_sizes
    assert pickle.loads(pickle.dumps(table)).valid_sizes == copy.deepcopy(table).valid_sizes == found
