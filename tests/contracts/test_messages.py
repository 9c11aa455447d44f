import pickle
import traceback

import jaxtyping
import numpy as np
import pytest
import torch
from beartype.roar import BeartypeCallHintViolation
from helpers import load, refused, z
from jaxtyping import Bool, Float, Int
from torch import Tensor

import shapecontracts as sc

SOURCE = """
import torch, shapecontracts as sc
from jaxtyping import Bool, Float

@sc.contract
def pool(x: Float[torch.Tensor, "b t d"], mask: Bool[torch.Tensor, "b t"]) -> Float[torch.Tensor, "b d"]:
    pooled = x.sum(1, keepdim=True)
    return pooled

def main(keep):
    pool(torch.full((4, 5, 8), 1234.5), keep)
"""


def test_a_wrong_argument(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = load(tmp_path, SOURCE.replace(", keepdim=True", ""))
    assert str(refused(module.main, z(5, 4).bool())).replace(module.__name__, "m").splitlines() == [
        "m.py:10: error: pool: axis 0 (b) of mask is 5, but axis 0 of x set b=4  [contract-shape]",
        "    pool(torch.full((4, 5, 8), 1234.5), keep)",
        '    mask  declared "b t"    actual (5, 4)',
        '    x     declared "b t d"  actual (4, 5, 8)',
        "m.py:5: note: the contract is declared here",
        "    fix: keep.transpose(0, 1)  # axes 0 and 1 are swapped",
        "      - pool(torch.full((4, 5, 8), 1234.5), keep)",
        "      + pool(torch.full((4, 5, 8), 1234.5), keep.transpose(0, 1))",
    ]


def test_a_wrong_result_points_at_the_return(tmp_path):
    finding = refused(load(tmp_path, SOURCE).main, z(4, 5).bool())
    assert (finding.line, [note.line for note in finding.notes]) == (7, [5, 10])
    assert finding.fix.startswith("pooled.squeeze(1)")


def test_the_traceback_has_one_frame_of_ours_and_no_chain(tmp_path):
    with pytest.raises(sc.ShapeError) as caught:
        load(tmp_path, SOURCE).main(z(1))
    assert [frame.name for frame in traceback.extract_tb(caught.tb)][1:] == ["main", "pool"]
    assert caught.value.__context__ is None


def test_the_error_is_everyones_and_pickles():
    with pytest.raises(sc.ShapeError) as caught:
        sc.expect(z(1), "2")
    twin = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(twin, jaxtyping.TypeCheckError)
    assert isinstance(twin, BeartypeCallHintViolation)
    assert (str(twin), twin.findings) == (str(caught.value), caught.value.findings)
    with pytest.raises(AttributeError):
        twin.findings[0].line = 3


def taking(hint):
    def f(x): ...

    f.__annotations__["x"] = hint
    return sc.contract(f)


@pytest.mark.parametrize("hint", [int, list[int], dict[str, str], Int[Tensor, "n"], Float[Tensor, "9"]])
def test_contents_are_never_printed(hint):
    secret = torch.full((2,), 1234.5)
    for value in (secret, [secret], {"k": secret}):
        assert "1234" not in str(refused(taking(hint), value))


@pytest.mark.parametrize(
    ("dims", "shape", "fix"),
    [
        ("batch 3 h w", (3, 32, 32), "x.unsqueeze(0)"),
        ("batch channels h w", (3, 32, 32), "x.unsqueeze(0)"),
        ("batch 1 28 28", (64, 28, 28), "x.unsqueeze(1)"),
        ("batch 10", (10,), "x.unsqueeze(0)"),
        ("batch 3 h w", (8, 32, 32, 3), "x.permute(0, 3, 1, 2)"),
        ("batch h w 3", (8, 3, 32, 32), "x.permute(0, 2, 3, 1)"),
        ("batch 3 h w", (32, 32, 3), "x.permute(2, 0, 1).unsqueeze(0)"),
        ("3 h w", (32, 32, 3), "x.permute(2, 0, 1)"),
        ("batch 5 7", (2, 7, 5), "x.transpose(1, 2)"),
        ("batch seq 64", (2, 64, 9), "if axes 1 and 2 are swapped: x.transpose(1, 2)"),
        ("batch", (8, 1), "x.squeeze(1)"),
        ("batch d", (1, 5, 1), "x.squeeze(2)"),
        ("batch d", (8, 5, 1, 1), "x.squeeze((2, 3))"),
        ("batch seq 64", (64, 20, 32), None),
        ("batch 3 h w", (8, 4, 32, 32), None),
        ("batch 10", (8, 12), None),
        ("a b", (2, 3, 4), None),
    ],
)
def test_layout_fixes(dims, shape, fix):
    checked = taking(Float[Tensor, dims])
    suggested = refused(checked, z(*shape)).fix
    assert (suggested and suggested.partition("  #")[0]) == fix
    if fix:
        checked(eval(fix.rpartition(": ")[2], {"x": z(*shape)}))


def test_an_ambiguous_missing_axis_gives_both_readings():
    fix = refused(taking(Float[Tensor, "batch channels h w"]), z(64, 28, 28)).fix
    assert fix.startswith("if ")
    assert "unsqueeze(0)" in fix
    assert "unsqueeze(1)" in fix


def test_a_fix_must_suit_the_whole_call():
    f = sc.contract("b t, b t, b t")(lambda x, y, w: None)
    assert refused(f, z(3, 2), z(2, 3), z(2, 3)).fix.startswith("x.transpose")
    assert refused(f, z(3, 2), z(2, 3), z(7, 7)).fix is None


@pytest.mark.parametrize(
    ("hint", "value", "fix"),
    [
        (Float[Tensor, "n"], z(2).long(), "x.float()"),
        (Int[Tensor, "n"] | None, z(2), "x.long()"),
        (Bool[Tensor, "n"], z(2), "x.bool()"),
        (Float[np.ndarray, "n"], np.zeros(2, int), "x.astype('float32')"),
        (Float[Tensor, "n"], np.zeros(2), "torch.from_numpy(x)"),
        (Float[Tensor, "b n"], [z(2), z(2)], "torch.stack(x)"),
        (Float[Tensor, "b n"], [z(2), z(3)], "nn.utils.rnn.pad_sequence(x, batch_first=True)"),
        (list[Float[Tensor, "t 4"]], [z(2, 4), z(3, 4)], "list(nn.utils.rnn.pad_sequence(x, batch_first=True))"),
    ],
)
def test_conversion_fixes(hint, value, fix):
    checked = taking(hint)
    assert refused(checked, value).fix.endswith(fix)
    checked(eval(fix, {"x": value, "torch": torch, "nn": torch.nn}))
