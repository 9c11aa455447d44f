"""A contract goes wherever a module goes."""

import copy
import gc
import pickle
import warnings
from dataclasses import dataclass
from typing import Annotated

import cloudpickle
import pytest
import torch
from helpers import refused, z
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.export import Dim, export
from torch.utils.checkpoint import checkpoint

import shapecontracts as sc
from shapecontracts.contracts import tracing
from shapecontracts.contracts.tracing import CAN_COMPILE_CHECKS
from shapecontracts.rules.fakes import Fakes

compiles_checks = pytest.mark.skipif(not CAN_COMPILE_CHECKS, reason="before 2.10, torch.compile can't trace the checks")
pytestmark = pytest.mark.filterwarnings("ignore:contracts are not checked in compiled code")


class Bare(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.fc = nn.Linear(4, 6)
        self.width = 4

    def forward(self, x, mask):
        return self.fc(x) * mask.unsqueeze(-1)


class Hinted(Bare):
    @sc.contract
    def forward(self, x: Float[Tensor, "b t {self.width}"], mask: Bool[Tensor, "b t"]) -> Float[Tensor, "b t 6"]:
        return self.fc(x) * mask.unsqueeze(-1)


class Broadcasting(Bare):
    @sc.contract(sizes="self", same_device=True)
    def forward(
        self, x: Float[Tensor, "*#b t width"], mask: Bool[Tensor, "*#b t"] | None
    ) -> Float[Tensor, "*b t width+2"]:
        return self.fc(x) * mask.unsqueeze(-1)


class Validated(Bare):
    @sc.contract
    def forward(self, x: Annotated[Tensor, sc.shape("*b 4")], mask: Annotated[Tensor, sc.shape("*b")]):
        return sc.expect(self.fc(x), "... t d", d=6) * mask.unsqueeze(-1)


def attached():
    return sc.attach(Bare(), "b t 4, b t -> b t 6")


every_spelling = pytest.mark.parametrize("make", [Hinted, Broadcasting, Validated, attached])


def inputs(batch=2, time=3):
    return torch.randn(batch, time, 4), torch.ones(batch, time, dtype=torch.bool)


def wrong_inputs():
    """torch itself would broadcast this mask."""
    return torch.randn(2, 3, 4), torch.ones(2, 1, dtype=torch.bool)


class Graphs(list):
    def __call__(self, graph, _):
        self.append([str(node.target) for node in graph.graph.nodes if node.op.startswith("call")])
        return graph


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def nested(module):
    """Puts the check inside the traced code, not at its door."""
    return lambda x, mask: module(x + 1, mask)


@every_spelling
@pytest.mark.parametrize("place", [lambda module: module, nested])
def test_compile_gives_the_same_single_graph(make, place):
    seen = []
    for module in (Bare(), make()):
        graphs = Graphs()
        compiled = torch.compile(place(module), fullgraph=True, dynamic=True, backend=graphs)
        for batch in (2, 5, 7):
            sample = inputs(batch, batch + 6)
            assert torch.equal(compiled(*sample), place(Bare())(*sample))
        seen.append(graphs)
    assert seen[0] == seen[1]
    assert len(seen[1]) == 1
    if CAN_COMPILE_CHECKS:
        with pytest.raises(Exception, match="contract-shape"):
            compiled(*wrong_inputs())


@pytest.mark.skipif(CAN_COMPILE_CHECKS, reason="this torch.compile traces the checks")
def test_an_older_compiler_gets_one_warning_and_no_checks():
    tracing._has_stepped_aside.clear()
    modules = [Hinted(), Broadcasting(), Validated(), attached()]
    with pytest.warns(sc.ShapeWarning, match="needs torch 2.10") as caught:
        for module in modules:
            assert torch.compile(nested(module), fullgraph=True, backend="eager")(*wrong_inputs()).shape == (2, 3, 6)
    assert [warning.filename for warning in caught if warning.category is sc.ShapeWarning] == [__file__]
    for module in modules:
        refused(module, *wrong_inputs())


def test_a_check_at_the_door_of_compiled_code_is_plain_python():
    compiled = torch.compile(Hinted().forward, backend="eager")
    assert compiled(*inputs()).shape == (2, 3, 6)
    assert "mask" in refused(compiled, *wrong_inputs()).message


@compiles_checks
@every_spelling
def test_compile_without_fullgraph_raises_a_shape_error(make):
    compiled = torch.compile(nested(make()), backend="eager")
    compiled(*inputs())
    assert "mask" in refused(compiled, *wrong_inputs()).message
    assert compiled(*inputs(4)).shape == (4, 3, 6)


@compiles_checks
@every_spelling
def test_warn_mode_does_not_break_the_graph(make):
    graphs = Graphs()
    compiled = torch.compile(nested(make()), fullgraph=True, backend=graphs)
    with sc.mode("warn"), pytest.warns(sc.ShapeWarning, match="mask"):
        assert compiled(*wrong_inputs()).shape == (2, 3, 6)
    assert len(graphs) == 1
    with pytest.raises(Exception, match="contract-shape"):
        compiled(*wrong_inputs())


@pytest.mark.parametrize("breaks", [False, True])
def test_fifty_functions_in_one_model(breaks):
    def make(index):
        scope = {"graph_break": torch._dynamo.graph_break if breaks else lambda: None}
        exec(f"def step(x):\n    graph_break()\n    return x + {index}", scope)
        return sc.contract(f"b{index} d -> b{index} d")(scope["step"])

    steps = [make(index) for index in range(50)]

    def model(x):
        for step in steps:
            x = step(x)
        return x

    graphs = Graphs()
    compiled = torch.compile(model, fullgraph=not breaks, dynamic=True, backend=graphs)
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert [compiled(z(batch, 9))[0, 0] for batch in (2, 3)] == [1225, 1225]
    assert [len(graph) for graph in graphs] == ([1] * 50 if breaks else [50])


@dataclass
class Box:
    items: list[Float[Tensor, "n"]]


def test_containers_unions_and_other_hints_under_compile():
    @sc.contract
    def f(
        box: Box, pair: Float[Tensor, "n m"] | Float[Tensor, "m n"], sizes: list[int], k: int
    ) -> tuple[Float[Tensor, "n"], int]:
        return box.items[0] + pair.sum(0), k

    compiled = torch.compile(
        lambda x, p: f(Box([x, x]), p, [1], x.shape[0]), fullgraph=True, dynamic=True, backend="eager"
    )
    assert compiled(z(3), z(5, 3))[1] == 3
    if CAN_COMPILE_CHECKS:
        with pytest.raises(Exception, match="contract-shape"):
            compiled(z(3), z(5, 4))


@pytest.mark.parametrize("how", ["compile", "strict", "non-strict"])
def test_sizes_that_depend_on_data(how, caplog):
    add = sc.contract("n, n -> n")(lambda a, b: a)

    class Selects(nn.Module):
        def forward(self, x):
            return add(x[x > 0], x[x >= 1]).sum()

    x = torch.tensor([0.0, 2.0, 3.0])
    if how == "compile":
        with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):  # older versions must be asked
            assert torch.compile(Selects(), fullgraph=True, backend="eager")(x) == 5
    else:
        assert export(Selects(), (x,), strict=how == "strict").module()(x) == 5


@every_spelling
@pytest.mark.parametrize("strict", [False, True])
def test_export_keeps_dims_dynamic(make, strict):
    dims = {0: Dim("batch"), 1: Dim("time")}
    programs = [export(m, inputs(), dynamic_shapes=(dims, dims), strict=strict) for m in (Bare(), make())]
    calls = [[node.target for node in p.graph.nodes if node.op == "call_function"] for p in programs]
    assert calls[0] == calls[1]
    assert programs[1].module()(*inputs(9, 11)).shape == (9, 11, 6)
    if CAN_COMPILE_CHECKS or not strict:
        with pytest.raises(Exception, match="contract-shape"):
            export(make(), wrong_inputs(), strict=strict)


def under_autocast(module, *sample):
    with torch.autocast("cpu"):
        return module(*sample)


def with_fakes(module, *sample):
    fakes = Fakes()
    with fakes.active():
        return torch.tensor(0), module(*map(fakes.like, sample)).shape


WAYS = {
    "autocast": under_autocast,
    "checkpoint": lambda m, x, mask: torch.autograd.grad(checkpoint(m, x, mask, use_reentrant=False).sum(), m.fc.bias)[
        0
    ],
    "vmap": lambda m, x, mask: torch.func.vmap(m)(x[None], mask[None]),
    "grad": lambda m, x, mask: torch.func.grad(lambda x: m(x, mask).sum())(x),
    "functional_call": lambda m, *sample: torch.func.functional_call(m, {"fc.bias": z(6)}, sample),
    "deepcopy": lambda m, *sample: copy.deepcopy(m)(*sample),
    "pickle": lambda m, *sample: pickle.loads(pickle.dumps(m))(*sample),
    "fake": lambda m, *sample: torch.tensor(with_fakes(m, *sample)[1]),
}


@every_spelling
@pytest.mark.parametrize("way", WAYS)
def test_same_results_and_still_checked(make, way):
    sample = inputs()
    assert torch.equal(WAYS[way](make(), *sample), WAYS[way](Bare(), *sample))
    refused(WAYS[way], make(), *wrong_inputs())
    if way == "checkpoint":
        gc.collect()  # after an error, torch 2.6 leaves checkpoint's hooks on until its generator is collected


@every_spelling
@pytest.mark.parametrize("tracer", [lambda m: torch.fx.symbolic_trace(m), lambda m: torch.jit.trace(m, inputs())])
def test_tracers_give_no_new_warning(make, tracer):
    messages = []
    for module in (Bare(), make()):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            traced = tracer(module)
        messages.append([str(warning.message) for warning in caught])
        sample = inputs(5, 6)
        assert torch.equal(traced(*sample), Bare()(*sample))
    assert messages[0] == messages[1]


@every_spelling
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_jit_trace_still_refuses(make):
    refused(torch.jit.trace, make(), wrong_inputs())


def test_jagged_tensors():
    jagged = torch.nested.nested_tensor([z(2, 4), z(3, 4)], layout=torch.jagged)
    assert sc.contract("b t 4 -> b t 4")(lambda x: x * 2)(jagged).is_nested
    refused(sc.contract("b t 5")(lambda x: x), jagged)


def test_cloudpickle_can_send_a_local_class():
    class Local(nn.Module):
        @sc.contract
        def forward(self, x: Float[Tensor, "n"], k: int = 1) -> Float[Tensor, "n"]:
            return x

    twin = pickle.loads(cloudpickle.dumps(Local()))
    assert twin(z(2)).shape == (2,)
    refused(twin, z(2, 2))
    with sc.mode("off"):
        twin(z(2, 2))
