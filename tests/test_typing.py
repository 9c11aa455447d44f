"""What type checkers see of the public names."""

import sys

import pytest
from helpers import python, write

SOURCE = """
from typing import Annotated, assert_type

import shapecontracts as sc
from torch import Tensor, nn

@sc.contract
def bare(x: Annotated[Tensor, sc.shape("n")], k: int = 1) -> Tensor:
    return x

@sc.contract("n -> n", same_device=True)
def signed(x: Tensor) -> int:
    return 1

@sc.contract(sizes="self")
class Net(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x

def use(x: Tensor) -> None:
    assert_type(bare(x, k=2), Tensor)
    assert_type(signed(x), int)
    assert_type(Net().forward(x), Tensor)
    assert_type(sc.attach(nn.ReLU(), "n"), nn.ReLU)
    assert_type(sc.expect(x, "n", n=2), Tensor)
    assert_type(sc.infer_in_features(Net(), (1, 2)), int)
    assert_type(sc.nn.Linear(..., 2)(x), Tensor)
    assert_type(sc.nn.Conv2d(..., 2, 3, dims="b c h w")(x), Tensor)
    assert_type(sc.nn.LSTM(..., 2)(x), tuple[Tensor, tuple[Tensor, Tensor]])
    assert_type(sc.nn.MSELoss()(x, x), Tensor)
    assert_type(sc.strip(sc.build(Net(), x)), Net)
    assert_type(sc.explain()(signed)(sc.reveal_shape(x)), int)
    bare(x, k="wrong")
"""


@pytest.mark.parametrize("checker", [pytest.param("mypy", marks=pytest.mark.xdist_group("mypy")), "pyright"])
def test_only_the_wrong_call_is_an_error(checker, tmp_path, mypy_cache):
    lines = write(tmp_path / "use.py", SOURCE).read_text().splitlines()
    options = ["--cache-dir", f"{mypy_cache}-plain"] if checker == "mypy" else ["--pythonpath", sys.executable]
    output = python(
        "-m", checker, *options, "use.py", cwd=tmp_path, check=False, PYRIGHT_PYTHON_IGNORE_WARNINGS="1"
    ).stdout
    (error,) = [line for line in output.splitlines() if "error:" in line]
    assert f"use.py:{len(lines)}:" in error
