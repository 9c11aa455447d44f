"""The hints are as general as the code, in a person's names."""

import tomllib
from pathlib import Path

import pytest
import torch
from helpers import load
from hypothesis import given, settings
from hypothesis import strategies as st

import shapecontracts as sc
from shapecontracts.annotating.inferring.arithmetic import formula_for
from shapecontracts.dims.expressions import evaluate, parse_expression

CASES = tomllib.loads(Path(__file__).with_name("hints.toml").read_text())
STACKS = [
    "nn.Conv2d(3, 4, 3, 2, 1), nn.Conv2d(4, 4, 3, 2, 1)",
    "nn.Conv2d(3, 4, 5), nn.MaxPool2d(2)",
    "nn.MaxPool2d(3, ceil_mode=True)",
    "nn.Conv2d(3, 4, 4, 2, 1), nn.ConvTranspose2d(4, 3, 4, 2, 1)",
    "nn.Conv2d(3, 4, 3, 2, 1), nn.Upsample(scale_factor=2)",
    "nn.Conv2d(3, 4, (7, 2), (3, 1), dilation=2)",
    "nn.AvgPool2d(8), nn.ConvTranspose2d(3, 3, 8, 8), nn.ZeroPad2d(1)",
    "nn.Conv2d(3, 4, 14, 14), nn.Flatten(2)",
]


@pytest.mark.parametrize("name", CASES)
def test_a_program_gets_its_hints(name, annotate):
    wanted = dict(line.split("  ", 1) for line in CASES[name]["hints"].splitlines())
    assert annotate(CASES[name]["source"]).signatures == wanted


def test_arithmetic_holds_at_sizes_that_no_replay_had(annotate, tmp_path):
    template = (
        "class Net{0}(nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        "        self.stack = nn.Sequential({1})\n    def forward(self, x):\n        return self.stack(x)\n"
        "Net{0}()(torch.zeros(2, 3, 56, 56))\n"
    )
    annotated = annotate("".join(template.format(*pair) for pair in enumerate(STACKS)))
    assert annotated.signatures["Net0.forward"].endswith("(height+3)//4 (width+3)//4]")
    module = load(tmp_path, annotated.source)
    for number in range(len(STACKS)):
        checked = sc.contract(getattr(module, f"Net{number}"))()
        for height in range(14, 90):
            assert len(checked(torch.zeros(1, 3, height, 103 - height))) == 1


@settings(max_examples=200)
@given(st.lists(st.tuples(*[st.integers(1, 12)] * 3), min_size=2, max_size=5))
def test_a_formula_gives_each_size_that_it_was_found_for(rows):
    sizes, *columns = zip(*rows, strict=True)
    if formula := formula_for(sizes, columns, doubts=()):
        expression = parse_expression(formula.template.format(*("ab"[at] for at in formula.operands)))
        assert [evaluate(expression, {"a": a, "b": b}, {}) for _, a, b in rows] == list(sizes)


def test_a_constant_that_may_be_a_setting_is_not_written():
    assert formula_for([1, 2, 4], [[31, 32, 64]], doubts=()).template == "{0}//16"
    assert formula_for([1, 2, 4], [[31, 32, 64]], doubts={16}) is None


def test_names_that_check_would_report_are_unbound(annotate, command):
    annotated = annotate("""
        def fit(weights, x):
            open("log.txt", "w").close()
            return x @ weights
        fit(torch.randn(5, 3), torch.randn(2, 5))
    """)
    assert annotated.signatures["fit"].startswith("weights: Float[_")
    assert "fit: its names bind nothing, as `check` would report: cannot multiply" in annotated.said
    assert command("check", "train.py").status == 0
