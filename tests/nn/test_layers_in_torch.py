"""Our layers go wherever torch's go."""

import warnings

import pytest
import torch
from helpers import python, refused, z
from torch import nn
from torch.export import Dim, export

import shapecontracts as sc
from shapecontracts.contracts import halves
from shapecontracts.contracts.tracing import CAN_COMPILE_CHECKS


class Net(nn.Module):
    """A layer of each way of checking."""

    def __init__(self, home):
        super().__init__()
        named = {"dims": "b 4 t -> b 4 t"} if home is sc.nn else {}
        torch.manual_seed(0)
        self.conv, self.norm = home.Conv1d(4, 4, 1, **named), home.BatchNorm1d(4)
        self.up, self.fc, self.loss = home.ConvTranspose1d(4, 4, 1, **named), home.Linear(5, 5), home.MSELoss()
        self.eval()

    def forward(self, x):
        return self.loss(self.fc(self.up(self.norm(self.conv(x)))), x)


def compiled(model, x):
    graphs = []
    torch.compiler.reset()
    run = torch.compile(model, fullgraph=True, dynamic=True, backend=lambda graph, _: graphs.append(graph) or graph)
    run(x)
    return run, [node.target for node in graphs[0].graph.nodes if node.op.startswith("call")]


def exported(strict):
    def capture(model, x):
        program = export(model, (x,), dynamic_shapes=({0: Dim("batch")},), strict=strict)
        return program.module(), [node.target for node in program.graph.nodes if node.op == "call_function"]

    return capture


def jit_traced(model, x):
    traced = torch.jit.trace(model, x)
    return traced, [node.kind() for node in traced.inlined_graph.nodes()]


def fx_traced(model, x):
    traced = torch.fx.symbolic_trace(model)
    return traced, [(node.op, node.target) for node in traced.graph.nodes]


@pytest.mark.parametrize(
    "capture",
    [compiled, exported(strict=True), exported(strict=False), jit_traced, fx_traced],
    ids=["compile", "strict", "non-strict", "jit.trace", "fx"],
)
def test_the_same_graph_and_result_as_with_torchs_layers(capture):
    x, seen = torch.randn(7, 4, 5), []
    for home in (nn, sc.nn):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", torch.jit.TracerWarning)
            run, steps = capture(Net(home), x[:2].clone())
        seen.append((steps, run(x).item(), [(warning.filename, warning.lineno) for warning in caught]))
    assert seen[0] == seen[1]


@pytest.mark.skipif(not CAN_COMPILE_CHECKS, reason="this torch.compile can't trace the checks")
@pytest.mark.parametrize("fullgraph", [False, True])
@pytest.mark.parametrize("dims", ["b 3 t", "b 4 t -> b 3 t"])
def test_dims_are_checked_in_compiled_code(dims, fullgraph):
    torch.compiler.reset()
    layer = sc.nn.Conv1d(4, 4, 1, dims=dims)
    with pytest.raises(Exception if fullgraph else sc.ShapeError, match="contract-shape"):
        torch.compile(lambda x: layer(x + 1), fullgraph=fullgraph, backend="eager")(z(2, 4, 5))


def test_a_compiler_too_old_for_the_checks_gives_one_warning():
    program = (
        "import torch, shapecontracts as sc\n"
        "layers = sc.nn.Linear(3, 3, dims='b 3 -> b 3'), sc.attach(torch.nn.ReLU(), 'b 3 -> b 3')\n"
        "model, loss = torch.nn.Sequential(*layers), sc.nn.MSELoss()\n"
        "torch.compile(lambda x: loss(model(x), x), fullgraph=True, backend='eager')(torch.ones(2, 3))"
    )
    assert python("-W", "always", "-c", program).stderr.count("ShapeWarning") == (0 if CAN_COMPILE_CHECKS else 1)


def test_a_passing_call_needs_only_the_generated_check(monkeypatch):
    monkeypatch.delattr(halves, "enter")
    monkeypatch.delattr(halves, "resume")
    x = torch.randn(2, 4, 5)
    assert Net(sc.nn)(x) == Net(nn)(x)
    assert sc.nn.GRU(5, 3, dims="2 4 5 -> 2 4 3")(x)[0].shape == (2, 4, 3)


class Marked(torch.Tensor):
    pass


@pytest.mark.parametrize("x", [z(2, 3), z(2, 3).as_subclass(Marked)], ids=["plain", "subclass"])
@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: sc.nn.Linear(4, 2), "expects 4"),
        (lambda: sc.nn.Linear(4, 2, dims="b d -> b 2"), "expects 4"),
        (lambda: sc.nn.Linear(3, 2, dims="b 4"), "of input is 3"),
        (lambda: sc.nn.Linear(3, 2, dims="b d -> b d"), "of result is 2"),
        (lambda: sc.nn.BatchNorm1d(4, affine=False, track_running_stats=False), "expects 4"),
        (lambda: sc.nn.BatchNorm1d(4), "expects 4"),
    ],
)
def test_each_mode_reports_a_misfit_once_for_any_kind_of_tensor(make, text, x):
    layer = make()
    with pytest.raises(sc.ShapeError, match=text) as caught:
        layer(x)
    assert caught.value.__context__ is None
    for mode, count in (("warn", 1), ("off", 0)):
        with sc.mode(mode), warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            try:
                layer(x)
            except RuntimeError as error:
                assert not isinstance(error, sc.ShapeError)
        assert [text in str(warning.message) for warning in seen] == [True] * count


def test_a_subclass_with_other_parameters_and_a_mixin_behind_our_class():
    class Doubles(nn.Linear):
        def forward(self, input):
            return 2 * super().forward(input)

    class Mixed(sc.nn.Linear, Doubles):
        def forward(self, *, x):
            return super().forward(x)

    layer, x = Mixed(3, 2, dims="b 3"), torch.randn(4, 3)
    assert torch.equal(layer(x=x), 2 * nn.Linear.forward(layer, x))


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_scripting_says_to_strip_first():
    model, x = Net(sc.nn), torch.randn(2, 4, 5)
    with pytest.raises(sc.ContractError, match=r"sc.nn.Conv1d cannot be scripted.*shapecontracts.strip\(model\)"):
        torch.jit.script(model)
    refused(model, z(2, 3, 5))
    assert torch.jit.script(sc.strip(model))(x) == model(x)


class OwnForward(sc.nn.Linear):
    def forward(self, input):
        return input @ self.weight.T


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_a_subclass_with_a_forward_of_its_own_can_be_scripted():
    layer, x = OwnForward(3, 2), torch.randn(4, 3)
    assert torch.equal(torch.jit.script(layer)(x), layer(x))
