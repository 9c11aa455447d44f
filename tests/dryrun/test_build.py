import contextlib
import copy
import io
import pickle

import pytest
import torch
from helpers import DEVICES, refused, z
from torch import nn

import shapecontracts as sc
from shapecontracts.contracts.tracing import CAN_COMPILE_CHECKS

IMAGE = (2, 3, 8, 8)


def cnn(home=sc.nn, sizes=(..., ..., ...)):
    return nn.Sequential(
        home.Conv2d(sizes[0], 4, 3), home.BatchNorm2d(sizes[1]), nn.ReLU(), home.Flatten(), home.Linear(sizes[2], 5)
    )


def plain_cnn():
    return cnn(nn, (3, 4, 144))


def lazy_cnn():
    return nn.Sequential(nn.LazyConv2d(4, 3), nn.LazyBatchNorm2d(), nn.ReLU(), nn.Flatten(), nn.LazyLinear(5))


both_kinds = pytest.mark.parametrize("make", [cnn, lazy_cnn])


@both_kinds
@pytest.mark.parametrize("context", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
def test_a_built_model_is_the_plain_one_and_trains(make, context):
    model = make()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(0)
    with context():
        sc.build(model, IMAGE)
    torch.manual_seed(0)
    plain = plain_cnn()
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert str(model) == str(plain)
    assert model.training

    model(torch.randn(IMAGE)).square().mean().backward()
    optimizer.step()
    assert not torch.equal(model[4].weight, plain[4].weight)
    trained = copy.deepcopy(model.state_dict())
    torch.testing.assert_close(sc.build(model, IMAGE).state_dict(), trained, rtol=0, atol=0)


@both_kinds
@pytest.mark.parametrize("device", DEVICES)
def test_the_models_dtype_and_device(make, device):
    dtype = torch.float16 if device == "mps" else torch.float64
    with torch.device(device):  # torch's lazy layers don't survive `.to("meta")`
        whole = make()
    sc.build(whole.to(dtype), IMAGE)
    part = sc.build(nn.Sequential(nn.Conv2d(3, 3, 1).to(device, dtype), make()), IMAGE)
    for model in (whole, part, sc.build(cnn().to(device, dtype), IMAGE)):
        assert {(p.dtype, p.device.type) for p in model.parameters()} == {(dtype, device)}
        assert model(z(*IMAGE, dtype=dtype, device=device)).shape == (2, 5)


def test_existing_and_frozen_weights_stay():
    model = nn.Sequential(nn.Linear(3, 4), sc.nn.Linear(..., 2))
    model[1].weight.requires_grad = False
    first, values = model[0].weight, model[0].weight.clone()
    sc.build(model, (1, 3))
    assert model[0].weight is first
    assert torch.equal(first, values)
    assert not model[1].weight.requires_grad


def test_a_lazy_model_that_was_loaded_gets_its_sizes():
    model, plain = lazy_cnn(), plain_cnn()
    model.load_state_dict(plain.state_dict())
    assert str(sc.build(model, IMAGE)) == str(plain)
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


class Twice(nn.Module):
    def __init__(self, layer, width):
        super().__init__()
        self.first, self.shared, self.width = sc.nn.Linear(..., 4), layer, width

    def forward(self, x):
        return self.shared(self.first(x)) + self.shared(x[:, : self.width])


@pytest.mark.parametrize("layer", [lambda: sc.nn.Linear(..., 2), lambda: nn.LazyLinear(2)])
def test_a_layer_used_twice(layer):
    assert sc.build(Twice(layer(), 4), (1, 9)).shared.in_features == 4
    model = Twice(layer(), 5)
    before, random_state = repr(model), torch.get_rng_state()
    with pytest.raises(sc.ContractError, match=r"shared is used twice.* 4 and 5"):
        sc.build(model, (1, 9))
    assert repr(model) == before
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_layer_that_is_never_reached():
    class Auxiliary(nn.Module):
        def __init__(self):
            super().__init__()
            self.main, self.aux = sc.nn.Linear(..., 2), nn.LazyLinear(2)

        def forward(self, x):
            return self.main(x) + (self.aux(x) if self.training else 0)

    model = Auxiliary()
    with pytest.raises(sc.ContractError, match=r"never reached aux.*training=True"):
        sc.build(model, (1, 3))
    assert "..." in repr(model.main)
    assert sc.build(model, (1, 3), training=True).aux.in_features == 3


@both_kinds
def test_a_failed_run_builds_nothing(make):
    model = nn.Sequential(make(), nn.Linear(6, 1))
    before = repr(model)
    assert refused(sc.build, model, IMAGE).fix == "nn.Linear(5, 1)"
    assert repr(model) == before


def test_a_size_that_the_layer_cannot_have():
    with pytest.raises(sc.ContractError, match=r"0 cannot be sized.*divisible"):
        sc.build(nn.Sequential(sc.nn.GroupNorm(4, ...)), (1, 6, 2))


def test_a_forgotten_flatten_is_a_warning_and_a_wrong_view_an_error():
    with pytest.warns(sc.ShapeWarning, match="not flattened"):
        sc.build(nn.Sequential(nn.Conv2d(3, 4, 3), sc.nn.Linear(..., 5)), IMAGE)

    class Views(nn.Sequential):
        def forward(self, x):
            return self[1](self[0](x).view(-1, 72))

    assert "144" in refused(sc.build, Views(nn.Conv2d(3, 4, 3), sc.nn.Linear(..., 5)), IMAGE).fix


def test_a_model_that_needs_values_is_built_by_a_real_run():
    class Branches(nn.Sequential):
        def forward(self, x):
            return super().forward(x[:, : int(x.ge(0).sum().clamp(max=2).item())])

    model = sc.build(Branches(sc.nn.Linear(..., 3), nn.LazyBatchNorm1d()), (4, 9))
    assert (model[0].in_features, model[1].num_features, model[1].num_batches_tracked) == (2, 3, 0)


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.cnn = cnn()
        self.norm = sc.nn.LayerNorm(..., dims="batch d -> batch d")
        self.attention = sc.nn.MultiheadAttention(..., 1)

    def forward(self, x):
        x = self.norm(self.cnn(x))
        return self.attention(x, x, x, need_weights=False)[0]


# Where the compiler can't trace the checks, they step aside with a warning, and the results must be the same.
@pytest.mark.filterwarnings(*([] if CAN_COMPILE_CHECKS else ["ignore:.*not checked in compiled code"]))
def test_a_built_model_goes_everywhere():
    model, x = sc.build(Mixed(), IMAGE).eval(), torch.randn(IMAGE)
    torch.save(model.state_dict(), saved := io.BytesIO())
    unbuilt = Mixed().eval()
    unbuilt.load_state_dict(torch.load(io.BytesIO(saved.getvalue())))
    plain_cnn().load_state_dict(model.cnn.state_dict())
    traced = torch.fx.symbolic_trace(model)
    assert [node.target for node in traced.graph.nodes if node.op == "call_module"][:2] == ["cnn.0", "cnn.1"]
    dynamic = ({0: torch.export.Dim("batch")},)
    for twin in (
        unbuilt,
        traced,
        pickle.loads(pickle.dumps(model)),
        torch.compile(model, fullgraph=True, backend="eager"),
        *(torch.export.export(model, (x,), dynamic_shapes=dynamic, strict=strict).module() for strict in (False, True)),
    ):
        torch.testing.assert_close(twin(x), model(x))


def test_recurrent_layers_stay_leaves_for_fx():
    model = sc.build(nn.Sequential(sc.nn.LSTM(..., 3)), (5, 2, 4))
    assert torch.fx.symbolic_trace(model)(z(5, 2, 4))[0].shape == (5, 2, 3)


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_after_strip_it_fuses_and_quantizes():
    with pytest.raises(sc.ContractError, match="0, 1, 4 must be sized"):
        sc.strip(cnn())
    model, x = sc.attach(sc.build(cnn(), IMAGE), "b 3 8 8 -> b 5").eval(), torch.randn(IMAGE)
    expected = model(x)
    assert sc.strip(model) is model
    assert b"shapecontracts" not in pickle.dumps(model)
    fused = torch.ao.quantization.fuse_modules(model, [["0", "1", "2"]])
    quantized = torch.ao.quantization.quantize_dynamic(fused)
    assert "DynamicQuantizedLinear" in repr(quantized)
    torch.testing.assert_close(quantized(x), expected, atol=0.05, rtol=0)
