import pickle
import sys

import pytest
import torch
import torch.nn.functional as F
from helpers import write
from jaxtyping import Float
from torch import Tensor, nn

import shapecontracts as sc
from shapecontracts.cli import main


class Net(nn.Module):
    def __init__(self, features=800):
        super().__init__()
        self.conv, self.pool, self.fc = nn.Conv2d(3, 32, 3), nn.MaxPool2d(6), nn.Linear(features, 10)

    @sc.contract
    def forward(self, x: Float[Tensor, "batch rgb h w"]) -> Float[Tensor, "batch classes"]:
        return self.fc(self.pool(self.conv(x)).flatten(1))


def test_rows_and_table():
    table = sc.trace(Net(), (8, 3, 32, 32))
    assert table.ok
    assert table.rows[3][:3] == ("fc", "Linear", 1)
    assert table.rows[3].inputs == (((8, 800), ("batch", None), torch.float32),)
    assert str(pickle.loads(pickle.dumps(table))).splitlines() == [
        "layer    type       input                    output              dtype    parameters",
        "(model)  Net        batch=8 rgb=3 h=32 w=32  batch=8 classes=10  float32  8,906",
        "  conv   Conv2d     batch=8 rgb=3 h=32 w=32  batch=8 32 30 30    float32  896",
        "  pool   MaxPool2d  batch=8 32 30 30         batch=8 32 5 5      float32  0",
        "  fc     Linear     batch=8 800              batch=8 10          float32  8,010",
    ]


class Block(nn.Module):
    def forward(self, x: Float[Tensor, "batch channels h w"]) -> Float[Tensor, "batch features h w"]:
        return x.repeat(1, 2, 1, 1)


class Down(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool, self.block = nn.MaxPool2d((2, 1)), Block()

    def forward(self, x: Float[Tensor, "batch channels h w"]) -> Float[Tensor, "batch features h//2 w"]:
        return self.block(self.pool(x))


def test_a_blocks_name_stays_inside_if_its_caller_has_it_for_another_size():
    down, _, block = sc.trace(Down(), (2, 3, 8, 5)).rows
    assert str(down.inputs[0]) == "batch=2 channels=3 h=8 w=5"
    assert str(down.outputs[0]) == str(block.outputs[0]) == "batch=2 features=6 4 w=5"


def test_a_broadcast_argument_does_not_take_a_name_away():
    class Masked(Down):
        def forward(self, x: Float[Tensor, "batch channels h w"], mask: Float[Tensor, "#batch 1 h w"]):
            return self.block(x * mask)

    masked, _ = sc.trace(Masked(), {"x": (2, 3, 8, 5), "mask": (1, 1, 8, 5)}).rows
    assert str(masked.outputs[0]) == "batch=2 features=6 h=8 w=5"


def test_a_failed_run_keeps_its_rows():
    table = sc.trace(Net(1000), (8, 3, 32, 32))
    (finding,) = table.findings
    assert (table.ok, finding.fix, table.nearest) == (False, "nn.Linear(800, 10)", ())
    assert [(row.name, bool(row.outputs)) for row in table.rows] == [
        ("", False),
        ("conv", True),
        ("pool", True),
        ("fc", False),
    ]


class UNet(nn.Module):
    def forward(self, x):
        return torch.cat([x, F.interpolate(F.max_pool2d(F.max_pool2d(x, 2), 4), scale_factor=8)], 1)


@pytest.mark.parametrize(
    ("model", "side", "sides"),
    [(Net(), 28, [32]), (Net(), 224, [37]), (Net(), 2, [32]), (UNet(), 21, [16, 24])],
)
def test_the_nearest_sizes_that_work(model, side, sides):
    table = sc.trace(model, (1, 3, side, side))
    assert table.nearest == tuple((1, 3, side, side) for side in sides)
    assert f"(1, 3, {sides[0]}, {sides[0]})" in str(table)


def test_another_exception_is_a_finding_at_its_line():
    class Fails(nn.Module):
        def forward(self, x):
            raise KeyError("pixels")

    (finding,) = sc.trace(Fails(), (1, 2)).findings
    assert ("KeyError: 'pixels'" in finding.message, finding.source) == (True, 'raise KeyError("pixels")')


def test_html_escapes_the_users_text():
    model = nn.Sequential()
    model.add_module("<script>", nn.Linear(3, 1))
    page = sc.trace(model, (1, 2))._repr_html_()
    assert page.count("&lt;script&gt;") == 3  # the row, the message and the source line
    assert "<script>" not in page


MODEL = """
from torch import nn
class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(12, 2))
class Pair(nn.Bilinear):
    def __init__(self, width):
        super().__init__(width, 3, 1)
def pair():
    return Pair(2)
def stack(sizes, *, label="", bias=True):
    assert label in ("", "a:b(c)")
    return nn.Sequential(*(nn.Linear(a, b, bias) for a, b in zip(sizes, sizes[1:])))
number = 3
made = Net()
"""


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        (["nets/traced.py:Net", "batch 3 2 2"], 0, "batch=2 12"),
        (["nets.traced:pair", "batch 2", "batch 3"], 0, "batch=2 1"),
        (["nets.traced:pair", "batch 2, input2: batch 3"], 0, "batch=2 2, batch=2 3"),
        (["nets.traced:Net", "1 13"], 1, "fix: nn.Linear(13, 2)"),
        (["nets.traced:Net", "1 12", "--dtype", "float64"], 1, "[dtype]"),
        (["nets.traced:Net", "1 12", "--dtype", "nn"], 2, "not a torch dtype"),
        (["nets.traced:Net", "batch d"], 2, "has no size"),
        (["nets.traced:Pair", "1 2"], 2, "missing a required argument"),
        (["nets.traced:number", "1 2"], 2, "not a torch.nn.Module"),
        (["nets.traced:Other", "1 2"], 2, "has no Other"),
        (["nets/absent.py:Net", "1 2"], 2, "no file"),
        (["absent.models:Net", "1 2"], 2, "no module"),
        (["nets.traced:Pair(5)", "1 5", "1 3"], 0, "1 5, 1 3"),
        (["nets/traced.py:stack([2, 4, 7], label='a:b(c)', bias=False)", "1 2"], 0, "1 7     float32  36"),
        (["nets.traced:stack((2, 7))", "1 2", "--depth", "0"], 0, "1 7     float32  21\n"),
        (["nets.traced:Net", "1 3 2 2", "--valid-sizes"], 0, "\n\nheight and width: only 2 (tried "),
        (["nets.traced:Net()", "1 12", "--depth", "-1"], 2, "depth must be"),
        (["nets.traced:Pair(widht=5)", "1 2"], 2, "Pair(width): got an unexpected keyword argument 'widht'"),
        (["nets.traced:Pair(exit(7))", "1 2"], 2, "exit(7) is not a literal"),
        (["nets.traced:Pair(relu)", "1 2"], 2, "write 'relu'"),
        (["nets.traced:Pair({[]: 1})", "1 2"], 2, "not a literal"),
        (["nets.traced:Pair(*[1])", "1 2"], 2, "not a literal"),
        (["nets.traced:Pair(**{'width': 1})", "1 2"], 2, "as name=value"),
        (["nets.traced:Pair(width=1, width=2)", "1 2"], 2, "given twice"),
        (["nets.traced:Pair(5", "1 2"], 2, "never closed"),
        (["nets.traced:Pair(5).eval()", "1 2"], 2, "more than one call"),
        (["nets.traced:made(5)", "1 2"], 2, "takes no arguments"),
        (["nets/traced.py", "1 2"], 2, "model.py:Net"),
    ],
)
def test_the_command(arguments, status, text, tmp_path, monkeypatch, capsys):
    write(tmp_path / "nets/traced.py", MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert main(["trace", *arguments]) == status
    assert text in capsys.readouterr()[status == 2]
