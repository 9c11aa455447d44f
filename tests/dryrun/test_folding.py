"""The table of a trace: its depth, and repeats."""

import pickle
import re

import pytest
import torch
import transformers
from helpers import ROOT
from torch import nn

import shapecontracts as sc


def shown(table):
    """The first two columns."""
    lines = str(table).partition("\n\n")[0].splitlines()[1:]
    return [" | ".join(re.split(r"\s{2,}", line.strip())[:2]) for line in lines]


def block(features=4):
    return nn.Sequential(nn.Linear(features, 4), nn.ReLU())


def test_repeated_blocks_fold_in_text_and_html_and_keep_their_rows():
    table = sc.trace(nn.Sequential(block(3), *(block() for _ in range(11))), (2, 3))
    assert shown(table)[4:] == ["1-11 | Sequential x11", "1-11.0 | Linear", "1-11.1 | ReLU"]
    assert len(table.rows) == 37
    assert table._repr_html_().count("<tr>") == 8
    assert "Sequential x11" in table._repr_html_()


def test_a_llama_is_as_long_as_one_of_its_layers():
    config = transformers.LlamaConfig(
        num_hidden_layers=12, hidden_size=16, intermediate_size=32, num_attention_heads=2, vocab_size=50
    )
    table = sc.trace(transformers.LlamaForCausalLM(config), {"input_ids": (2, 5)})
    assert "model.layers.0-11 | LlamaDecoderLayer x12" in shown(table)
    names = [row.name for row in table.rows]
    assert len(shown(table)) == len(names) - (names.index("model.layers.11") - names.index("model.layers.0"))


def test_depth_shortens_only_the_table():
    model = nn.Sequential(block(3), nn.Tanh())
    tables = [pickle.loads(pickle.dumps(sc.trace(model, (2, 3), depth=depth))) for depth in (0, 1, 2, 9, None)]
    assert [len(shown(table)) for table in tables] == [1, 3, 5, 5, 5]
    assert {table.rows for table in tables} == {tables[-1].rows}


@pytest.mark.parametrize("depth", [-1, 1.5, "2", True])
def test_a_bad_depth(depth):
    with pytest.raises(sc.ContractError, match="depth must be"):
        sc.trace(block(), (2, 4), depth=depth)


def test_a_keyword_of_forward_may_be_called_depth():
    class Deep(nn.Module):
        def forward(self, x, depth):
            return x.repeat(1, depth)

    assert sc.trace(Deep(), {"x": (2, 4), "depth": 3}, depth=0).rows[0].outputs[0].shape == (2, 12)


@pytest.mark.parametrize("depth", [None, 1])
def test_the_call_that_failed_is_shown(depth):
    model = nn.Sequential(*(block(5 if index == 6 else 4) for index in range(12)))
    lines = shown(sc.trace(model, (2, 4), depth=depth))
    assert (lines[1], *lines[-2:]) == ("0-5 | Sequential x6", "6 | Sequential", "6.0 | Linear")


def test_a_loop_within_a_loop():
    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.cells, self.out = nn.ModuleList(nn.RNNCell(4, 4) for _ in range(3)), nn.Linear(4, 9)

        def forward(self, x):
            for step in x.unbind(1):
                for cell in self.cells:
                    step = cell(step)
                self.out(step)

    assert shown(sc.trace(Decoder(), (2, 20, 4)))[1:] == [
        "cells.0-2 | RNNCell x3 x20 in turn",
        "out | Linear x20 in turn",
    ]


def named(*names):
    model = nn.Sequential()
    for name in names:
        model.add_module(name, nn.Linear(4, 4))
    return model


@pytest.mark.parametrize(
    ("model", "lines"),
    [
        (named("q", "k", "v"), ["q | Linear", "k | Linear", "v | Linear"]),
        (named("fc1", "fc2"), ["fc1 | Linear", "fc2 | Linear"]),
        (named("up3", "up2", "up1"), ["up3-1 | Linear x3"]),
        (named("a1_1", "a1_2", "a2_1"), ["a1_1 .. a2_1 | Linear x3"]),
        (named("a1", "a2", "a4", "a8"), ["a1,2,4,8 | Linear x4"]),
        (nn.Sequential(*[*block()] * 2), ["0 | Linear x2 in turn", "1 | ReLU x2 in turn"]),
        (
            nn.Sequential(*(layer for _ in range(5) for layer in block())),
            ["0,2,..,8 | Linear x5 in turn", "1,3,..,9 | ReLU x5 in turn"],
        ),
    ],
)
def test_the_names_of_folded_layers(model, lines):
    assert shown(sc.trace(model, (2, 4)))[1:] == lines


def test_blocks_that_differ_inside_stay_apart():
    model = nn.Sequential(block(), nn.Sequential(nn.Linear(4, 4), nn.Tanh()), block())
    assert len(shown(sc.trace(model, (2, 4)))) == 10


def test_a_released_trace_prints():
    table = torch.load(ROOT / "tests/data/released/0.1.0.pt", weights_only=False)["trace"]
    assert table.depth is None
    assert len(shown(table)) == len(table.rows)
    assert table == pickle.loads(pickle.dumps(table))
