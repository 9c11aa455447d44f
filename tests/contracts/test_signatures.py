"""Signature strings, on functions and through `attach`."""

import copy
import io
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import DEVICES, python, refused, z
from jaxtyping import Float
from torch import Tensor, nn

import shapecontracts as sc


class Echo(nn.Module):
    def forward(self, x, mask=None, result=None, k=2, **extra):
        return x if result is None else result


def decorated(signature):
    return sc.contract(signature)(type("Echo", (Echo,), {}))()


def attached(signature):
    return sc.attach(Echo(), signature)


x = z(2, 3)
CASES = {
    "b t, b": ([{"mask": z(2)}, {}, {"mask": None}], [{"mask": z(3)}, {"mask": "no"}]),
    "mask: t, b t": ([{"mask": z(3)}], [{"mask": z(2)}]),
    "b t, other: t": ([{}, {"other": z(3)}], [{"other": z(2)}]),
    "{k} t": ([{}], [{"k": 5}]),
    "b t -> b": ([{"result": z(2)}], [{"result": z(3)}, {"result": (z(2),)}]),
    "b t ->": ([{"result": z()}], [{}]),
    "-> 2 3": ([{}], [{"result": z(3)}]),
    "b t -> b,": ([{"result": (z(2), "rest")}], [{"result": z(2)}, {"result": ()}]),
    "b t -> b, t": ([{"result": (z(2), z(3), None)}], [{"result": (z(2), z(2))}, {"result": (z(2),)}]),
    "b t -> logits: b": (
        [{"result": {"logits": z(2)}}, {"result": types.SimpleNamespace(logits=z(2))}],
        [{"result": {"logits": z(3)}}, {"result": {"scores": z(2)}}, {"result": z(2)}],
    ),
}


@pytest.mark.parametrize("make", [decorated, attached])
@pytest.mark.parametrize("signature", CASES)
def test_signature(make, signature):
    module = make(signature)
    accepted, rejected = CASES[signature]
    for keywords in accepted:
        assert module(x, **keywords) is module(x=x, **keywords) is keywords.get("result", x)
    for keywords in rejected:
        assert refused(module, x, **keywords).message.startswith("Echo")


def test_a_signature_shares_names_with_hints():
    @sc.contract("b d -> b")
    def f(x, weights: Float[Tensor, "d"], scale: float):
        return x @ weights

    assert f(x, z(3), 1).shape == (2,)
    refused(f, x, z(2), 1)
    refused(f, x, z(3), "1")


def test_unlabelled_values_can_be_starred_arguments():
    f = sc.contract("a, a -> a")(lambda *rows: rows[0])
    assert f(z(2), z(2), "more").shape == (2,)
    refused(f, z(2), z(3))


@pytest.mark.parametrize(
    ("signature", "reason"), [("a, b", "no parameter is left"), ("inptu: a", "there are: input"), (3, "must be a str")]
)
def test_a_bad_signature_leaves_the_old_contract(signature, reason):
    layer = sc.attach(nn.ReLU(), "2")
    with pytest.raises(sc.ContractError, match=reason):
        sc.attach(layer, signature)
    refused(layer, z(3))


def test_kwargs_do_not_swallow_a_mistyped_label():
    with pytest.raises(sc.ContractError, match="no parameter has this name"):
        attached("resultt: a")


def test_attach_needs_a_module():
    with pytest.raises(sc.ContractError, match="not the class Linear"):
        sc.attach(nn.Linear, "a")


@pytest.mark.parametrize("device", DEVICES)
def test_a_second_attach_replaces_the_first(device):
    layer = nn.Linear(3, 4, device=device)
    keys = list(layer.state_dict())
    assert sc.attach(sc.attach(layer, "9 3 -> 9 4"), "2 3") is layer
    assert layer(x.to(device)).shape == (2, 4)
    refused(layer, z(9, 3, device=device))
    assert list(layer.state_dict()) == keys


def test_attach_takes_the_options():
    layer = sc.attach(nn.Linear(3, 4), "b in_features -> b out_features", sizes="self", same_device=True)
    assert layer(x).shape == (2, 4)
    assert "self.in_features" in refused(layer, z(2, 5)).message


def reloaded(module):
    torch.save(module, buffer := io.BytesIO())
    return torch.load(io.BytesIO(buffer.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, reloaded])
def test_a_copy_runs_its_own_weights(duplicate):
    original = sc.attach(nn.Linear(3, 1), "b 3 -> b 1")
    twin = duplicate(original)
    nn.init.constant_(twin.bias, 99)
    assert twin(x)[0] == 99 != original(x)[0]
    refused(twin, z(3))
    assert sc.attach(twin, "3")(z(3)) == 99


def test_a_hook_added_in_a_new_process_does_not_displace_the_contract(tmp_path):
    start = "import torch, shapecontracts as sc\n"
    python("-c", start + "torch.save(sc.attach(torch.nn.ReLU(), '2'), 'm.pt')", cwd=tmp_path)
    use = "m = torch.load('m.pt', weights_only=False); m.register_forward_pre_hook(lambda *a: None); m(torch.ones(3))"
    assert "ShapeError" in python("-c", start + use, cwd=tmp_path, check=False).stderr


def test_attach_counts_arguments_as_they_came_in():
    class Flip(nn.Module):
        def forward(self, x):
            return x.t_()

    assert sc.attach(Flip(), "a b -> b a")(z(2, 3)).shape == (3, 2)
    refused(sc.attach(Flip(), "a b -> a b"), z(2, 3))


def test_a_module_that_calls_itself():
    class Shrink(nn.Module):
        def forward(self, x):
            return x if len(x) == 1 else torch.cat([x[:1], self(x[1:])])

    assert sc.attach(Shrink(), "n -> n")(z(4)).shape == (4,)


def test_threads_do_not_share_names():
    layer = sc.attach(nn.Linear(3, 4), "b 3 -> b 4")
    function = sc.contract("b 3 -> b 4")(lambda x: sc.expect(layer(x), "b _"))
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: len(function(z(n, 3))), range(400))) == list(range(400))


@pytest.mark.filterwarnings("ignore:.*(deprecated|nested tensors)")
def test_hooks_survive_quantizing_and_nested_tensors():
    model = nn.Sequential(sc.attach(nn.Linear(3, 4), "b 3 -> b 4"))
    quantized = torch.ao.quantization.quantize_dynamic(model)
    assert quantized(x).shape == (2, 4)
    refused(quantized, z(1, 2, 3))

    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 2).eval()
    seen = []
    sc.attach(encoder.layers[1], "b t 8 -> b t 8").register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    with torch.no_grad():
        encoder(z(2, 3, 8), src_key_padding_mask=torch.tensor([[False, False, True], [False] * 3]))
    assert seen[0].is_nested
    refused(sc.attach(nn.Identity(), "b t 9"), seen[0])
