import copy
import inspect
import pickle

import pytest
import torch
from helpers import DEVICES, load, refused, z
from torch import nn

import shapecontracts as sc
from shapecontracts.contracts.tracing import CAN_COMPILE_CHECKS

SIZE = object()
# The arguments, with SIZE where `...` can stand, and a fitting input.
LAYERS = {
    "Linear": ((SIZE, 3), (2, 4)),
    **{f"Conv{kind}{n}d": ((SIZE, 6, 2), (2, 4, *[3] * n)) for kind in ("", "Transpose") for n in (1, 2, 3)},
    **{f"{kind}Norm{n}d": ((SIZE,), (2, 4, *[3] * n)) for kind in ("Batch", "Instance") for n in (1, 2, 3)},
    "LayerNorm": ((SIZE,), (2, 3, 4)),
    "GroupNorm": ((2, SIZE), (2, 4, 3)),
    **dict.fromkeys(("RNN", "LSTM", "GRU"), ((SIZE, 5, 2), (3, 2, 4))),
    "MultiheadAttention": ((SIZE, 2), (3, 2, 4)),
}
LOSSES = ["MSELoss", "L1Loss", "SmoothL1Loss", "HuberLoss"]
NORMS = [name for name in LAYERS if "Norm" in name and name != "LayerNorm"]


def torch_has_bias(name):
    return "bias" in inspect.signature(getattr(nn, name)).parameters


def make(home, name, size=4, **options):
    torch.manual_seed(0)
    return getattr(home, name)(*(size if value is SIZE else value for value in LAYERS[name][0]), **options)


def sample_for(name, wrong=False, device="cpu"):
    shape = [size + 2 if wrong and size == 4 else size for size in LAYERS[name][1]]
    x = torch.randn(shape, generator=torch.Generator().manual_seed(1)).to(device)
    return (x,) * (3 if name == "MultiheadAttention" else 1)


def assert_same(ours, theirs, sample):
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(ours(*sample), theirs(*sample), rtol=0, atol=0)
    assert ours.extra_repr() == theirs.extra_repr()


def test_the_table_covers_every_layer():
    assert {*LAYERS, *LOSSES, "Embedding", "Flatten"} == set(sc.nn.__all__)


@pytest.mark.parametrize("name", sorted(set(sc.nn.__all__) - {"RNN", "LSTM", "GRU"}))
def test_arguments_are_torchs_and_dims(name):
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(getattr(home, name)).parameters.values()]
        for home in (sc.nn, nn)
    )
    newer = [("bias", inspect.Parameter.KEYWORD_ONLY, True)] if name in NORMS and not torch_has_bias(name) else []
    assert ours == [*theirs, *newer, ("dims", inspect.Parameter.KEYWORD_ONLY, None)]


@pytest.mark.parametrize("size", [4, ...])
@pytest.mark.parametrize("name", NORMS)
def test_a_norm_without_bias_is_torchs_or_is_refused_by_name(name, size):
    sample = sample_for(name)
    without_weights = sc.build(make(sc.nn, name, size, affine=False, bias=False), sample)
    assert_same(without_weights, make(nn, name, affine=False), sample)
    if torch_has_bias(name):
        layer = sc.build(make(sc.nn, name, size, affine=True, bias=False), sample)
        assert_same(layer, make(nn, name, affine=True, bias=False), sample)
    else:
        with pytest.raises(sc.ContractError, match=f"bias=False needs a newer torch.*{name}"):
            make(sc.nn, name, size, affine=True, bias=False)


@pytest.mark.parametrize("name", LAYERS)
def test_same_weights_and_results_as_torch(name):
    layer = make(sc.nn, name)
    assert isinstance(layer, getattr(nn, name))
    assert_same(pickle.loads(pickle.dumps(layer)), make(nn, name), sample_for(name))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", LAYERS)
def test_a_wrong_size_is_refused_with_a_fix_that_works(name, device):
    sample = sample_for(name, wrong=True, device=device)
    finding = refused(make(sc.nn, name, device=device), *sample)
    assert name in finding.message
    eval(finding.fix)(*sample_for(name, wrong=True))


@pytest.mark.parametrize("name", LAYERS)
def test_an_open_layer_is_built_as_torch_would_have_made_it(name):
    layer, sample = make(sc.nn, name, ...), sample_for(name)
    assert "=..." in repr(layer)
    with pytest.raises(sc.ContractError, match="still open"):
        layer(*sample)
    layer = pickle.loads(pickle.dumps(copy.deepcopy(layer)))
    torch.manual_seed(0)
    assert sc.build(layer, sample) is layer
    assert_same(layer, make(nn, name), sample)


@pytest.mark.parametrize("name", LAYERS)
def test_a_state_dict_sizes_an_open_layer(name):
    options = {"affine": True} if "Instance" in name else {"groups": 2} if "Conv" in name else {}
    layer, theirs = make(sc.nn, name, ..., **options), make(nn, name, **options)
    before = torch.get_rng_state()
    layer.load_state_dict(theirs.state_dict())
    assert torch.equal(before, torch.get_rng_state())
    assert_same(layer, theirs, sample_for(name))


def test_loading_without_its_keys_leaves_a_layer_open():
    model = nn.Sequential(sc.nn.Linear(..., 2))
    assert model.load_state_dict({}, strict=False).missing_keys == ["0.weight", "0.bias"]
    model.load_state_dict(model.state_dict())
    assert sc.build(model, (1, 3))[0].in_features == 3


@pytest.mark.parametrize(
    "make_layer",
    [lambda: sc.nn.Linear(3, ...), lambda: sc.nn.Embedding(..., 3), lambda: sc.nn.MultiheadAttention(..., 2, kdim=3)],
)
def test_only_a_size_that_the_input_shows_can_be_open(make_layer):
    with pytest.raises(sc.ContractError, match="open"):
        make_layer()


@pytest.mark.parametrize("name", LOSSES)
def test_losses_refuse_to_broadcast(name):
    loss, x = getattr(sc.nn, name)(reduction="sum"), torch.randn(5, 1)
    assert loss(x, -x) == getattr(nn, name)(reduction="sum")(x, -x)
    assert refused(loss, x, z(5)).fix == "target.unsqueeze(1)"
    refused(loss, x, z())


@pytest.mark.skipif(not CAN_COMPILE_CHECKS, reason="this torch.compile can't trace the checks")
@pytest.mark.parametrize("name", LOSSES)
def test_losses_refuse_to_broadcast_in_compiled_code(name):
    loss, x = getattr(sc.nn, name)(), z(5, 1)
    with pytest.raises(Exception, match="contract-shape"):
        torch.compile(lambda: loss(x, z(5)), backend="eager", fullgraph=True)()


def test_embedding_and_flatten():
    table = sc.nn.Embedding.from_pretrained(torch.eye(3))
    assert table(torch.tensor([2])).tolist() == [[0, 0, 1]]
    assert refused(table, z(2)).fix == "x.long()"
    assert "ids from 3 to 3" in refused(table, torch.tensor([3])).message
    assert sc.nn.Flatten()(z(2, 3, 4)).shape == (2, 12)
    assert refused(sc.nn.Flatten(), z(2)).rule == "no-such-axis"


def test_dims_give_the_users_names():
    conv = sc.nn.Conv2d(3, 16, 3, dims="batch channels h w -> batch 16 h w")
    assert repr(conv).endswith("dims='batch channels h w -> batch 16 h w')")
    assert "(h) of result is 6" in refused(conv, z(1, 3, 8, 8)).message
    assert refused(copy.deepcopy(conv).forward, z(3, 8, 8)).fix.startswith("input.unsqueeze(0)")
    lstm = sc.nn.LSTM(4, 5, batch_first=True, dims="batch seq 4 -> batch seq 5")
    assert lstm(z(2, 3, 4))[0].shape == (2, 3, 5)
    assert lstm(nn.utils.rnn.pack_sequence([z(3, 4), z(2, 4)]))[0].data.shape == (5, 5)
    with pytest.raises(sc.ContractError):
        sc.nn.Linear(1, 1, dims="a + b")


def test_modes():
    layer = sc.nn.Linear(4, 2)
    with sc.mode("off"), pytest.raises(RuntimeError, match="cannot be multiplied"):
        layer(z(1, 3))
    with sc.mode("warn"), pytest.warns(sc.ShapeWarning, match="expects 4"), pytest.raises(RuntimeError):
        layer(z(1, 3))


def test_the_finding_names_the_layer_and_the_line_that_built_it(tmp_path):
    module = load(
        tmp_path,
        """
        import torch, shapecontracts as sc
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.fc1 = sc.nn.Linear(1152, 120)
            def forward(self, x):
                return self.fc1(x)
        """,
    )
    finding = refused(module.Net(), z(8, 800))
    assert finding.message == "fc1 (Linear) expects 1152 features but receives 800"
    assert (finding.line, finding.notes[0].line, finding.fix) == (7, 5, "sc.nn.Linear(800, 120)")
