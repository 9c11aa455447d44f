from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NotRequired, TypedDict

import pytest
import torch
from helpers import refused, z
from jaxtyping import Float
from torch import Tensor, nn

import shapecontracts as sc
from shapecontracts.contracts.tracing import CAN_COMPILE_CHECKS

if TYPE_CHECKING:
    from argparse import Namespace

    from jaxtyping import Int


@sc.contract
def uses_later(x: Later, y: Later) -> Later:
    return x


Later = Float[Tensor, "n"]
Shadowed = Float[Tensor, "1"]


def test_a_later_definition():
    for _ in range(2):
        assert uses_later(z(2), z(2)).shape == (2,)
        refused(uses_later, z(2), z(3))


def make_with_locals():
    Early = Float[Tensor, "n"]

    @sc.contract
    def f(x: Early, y: Shadowed, box: Box):
        return x

    Shadowed = Float[Tensor, "n 2"]  # noqa: F841

    @dataclass
    class Box:
        item: Early

    return f, Box


def test_locals_before_and_after_the_function():
    f, Box = make_with_locals()
    assert f(z(3), z(3, 2), Box(z(3))).shape == (3,)
    refused(f, z(3), z(1), Box(z(3)))
    refused(f, z(3), z(3, 2), Box(z(4)))


def test_a_class_name_means_the_class_being_defined():
    for _ in range(2):  # as when a notebook cell is run again

        class Net(nn.Module):
            Image = Float[Tensor, "h w"]

            @sc.contract
            def forward(self, x: Image, other: Net, rate: float):
                return x

            def float(self): ...

        assert Net()(z(1, 2), Net(), 0.5).shape == (1, 2)
        refused(Net(), z(1), Net(), 0.5)


def test_optional_keys():
    class Entry(TypedDict):
        x: Later
        y: NotRequired[Later]

    @sc.contract
    def f(entry: Entry): ...

    f({"x": z(1)})
    refused(f, {"x": z(1), "y": z(2)})


def test_an_unknown_name_is_reported_by_every_call():
    @sc.contract
    def f(x: Missing): ...

    for _ in range(2):
        with pytest.raises(sc.ContractError, match="'Missing' of x cannot be resolved"):
            f(z(1))
    with sc.mode("off"):
        f(z(1))
    with pytest.raises(sc.ContractError):
        f(z(1))


def test_a_shape_hint_imported_for_typing_only_is_an_error():
    with pytest.raises(sc.ContractError, match="outside `if TYPE_CHECKING:`"):

        @sc.contract
        def f(x: Int[Tensor, "n"]): ...


def test_another_hint_imported_for_typing_only_is_a_warning():
    with pytest.warns(sc.ShapeWarning, match="'Namespace' of options"):

        @sc.contract
        def f(x: Later, options: Namespace): ...

    f(z(1), None)
    refused(f, z(1, 1), None)


@pytest.mark.filterwarnings("ignore:contracts are not checked in compiled code")
def test_the_first_call_can_be_compiled():
    @sc.contract
    def f(x: Last) -> Last:
        return x + 1

    Last = Float[Tensor, "n"]
    graphs = []
    compiled = torch.compile(lambda x: f(x) * 2, fullgraph=True, backend=lambda g, _: graphs.append(g) or g)
    assert compiled(z(2)).tolist() == compiled(z(2)).tolist() == [2, 2]
    assert len(graphs) == 1
    if CAN_COMPILE_CHECKS:
        with pytest.raises(Exception, match="has 2 axes"):
            compiled(z(2, 2))
