"""`valid_sizes` against real forward passes of generated convolution stacks."""

import math

import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn

import shapecontracts as sc
from shapecontracts.dryrun.sizes.lines import Line, Verdict

LARGEST_RUN = {1: 200, 2: 80, 3: 32}


class Skip(nn.Module):
    def __init__(self, joins_by, down, inner, up):
        super().__init__()
        self.joins_by, self.path = joins_by, nn.Sequential(down, *inner, up)

    def forward(self, x):
        return x + self.path(x) if self.joins_by == "add" else torch.cat([x, self.path(x)], 1).mean(1, keepdim=True)


class Flat(nn.Linear):
    def forward(self, x):
        return F.linear(x.view(len(x), -1), self.weight)


def kind(name, sides):
    return getattr(nn, f"{name}{sides}d")


@st.composite
def plain_layers(draw, sides):
    name = draw(st.sampled_from(["Conv", "MaxPool", "AvgPool", "ConvTranspose"]))
    size, dilation = draw(st.integers(1, 4)), draw(st.integers(1, 2))
    strides = st.integers(1, 2 if name == "ConvTranspose" else 3)
    stride = draw(strides | st.tuples(*[strides] * sides))
    padding = draw(st.integers(0, size // 2))
    if name == "Conv":
        mode = draw(st.sampled_from(["zeros", "reflect", "circular"]))
        return kind(name, sides)(1, 1, size, stride, padding, dilation, padding_mode=mode)
    if name == "ConvTranspose":
        return kind(name, sides)(1, 1, size, stride, padding, dilation=dilation)
    options = {"dilation": dilation} if name == "MaxPool" else {}
    return kind(name, sides)(size, stride, padding, ceil_mode=draw(st.booleans()), **options)


@st.composite
def skips(draw, sides, levels):
    factor = draw(st.sampled_from([2, 2, 3]))
    downs = [
        kind("MaxPool", sides)(factor),
        kind("AvgPool", sides)(factor, ceil_mode=True),
        kind("Conv", sides)(1, 1, 3, factor, 1),
    ]
    ups = [
        nn.Upsample(scale_factor=factor),
        kind("ConvTranspose", sides)(1, 1, factor, factor),
        kind("ConvTranspose", sides)(1, 1, 3, factor, 1),
    ]
    inner = draw(st.lists(skips(sides, levels - 1), max_size=1)) if levels > 1 else []
    return Skip(draw(st.sampled_from(["cat", "add"])), draw(st.sampled_from(downs)), inner, draw(st.sampled_from(ups)))


def output_of(model, shape):
    """None if the real model refuses the shape, or leaves nothing of it."""
    x = torch.zeros(shape)
    try:
        for layer in model:
            if not (x := layer(x)).numel():
                return None
    except (RuntimeError, AssertionError):
        return None
    return x


@st.composite
def stacks(draw):
    sides = draw(st.sampled_from([2, 1, 2, 3]))
    model = nn.Sequential(*draw(st.lists(plain_layers(sides) | skips(sides, 3), min_size=1, max_size=3)))
    shapes = [(2, 1, *[side] * sides) for side in range(draw(st.integers(8, 24)), LARGEST_RUN[3])]
    working = next((shape for shape in shapes if output_of(model, shape) is not None), None)
    assume(working)
    if draw(st.booleans()):
        model.append(Flat(math.prod(output_of(model, working).shape[1:]), 2))
    return model, draw(st.sampled_from([working, shapes[0]]))


def shape_for(axes, size, sample):
    held = dict(pair.split("=") for pair in axes.condition.removeprefix("at ").split(", ") if "=" in pair)
    names = ["length"] if len(sample) == 3 else ["depth", "height", "width"][5 - len(sample) :]
    return (*sample[:2], *(size if dim in axes.dims else int(held[name]) for dim, name in enumerate(names, 2)))


@settings(max_examples=15)
@given(stacks())
def test_a_generated_stack(stack):
    model, sample = stack
    found = sc.trace(model, sample).valid_sizes
    assert found.axes
    for axes in found.axes:
        assert axes.step, found
        for size in range(1, LARGEST_RUN[len(sample) - 2]):
            works = output_of(model, shape_for(axes, size, sample)) is not None
            assert (size in axes) == works, (size, found)


@settings(max_examples=40)
@given(st.sampled_from([1, 2, 3, 6, 14, 16, 32, 64, 128]), st.integers(1, 100), st.integers(0, 2000), st.data())
def test_the_search_finds_a_rule_with_few_runs(step, start, span, data):
    width, shift = data.draw(st.sampled_from([1, max(1, step // 2)])), data.draw(st.integers(0, 1))
    sizes = [size for size in range(start, min(start + span, 1024) + 1) if (size - shift) % step < width]
    assume(sizes)
    line = Line(lambda size: Verdict.WORKS if size in sizes else Verdict.FAILS, data.draw(st.sampled_from(sizes)), 1024)
    rule = line.settled_rule()
    by_rule = {size for size in range(rule.start, rule.end + 1) if size % rule.step in rule.remainders}
    found = by_rule.union(line.works)
    assert found <= set(sizes)
    if sizes[-1] - sizes[0] >= 2 * step:  # else the rule never shows, and a stray size may be missed
        assert found == set(sizes)
    assert len(line.works + line.fails) < 200
