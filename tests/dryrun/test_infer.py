import pytest
import torch
import torch.nn.functional as F
from helpers import refused, z
from jaxtyping import Float
from torch import Tensor, nn

import shapecontracts as sc

IMAGE = (1, 3, 32, 32)


def features():
    """(3, 32, 32) becomes (8, 15, 15), or 1800 features."""
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))


class Net(nn.Module):
    def __init__(self, in_features, flatten=lambda x: x.flatten(1)):
        super().__init__()
        self.features, self.flatten = features(), flatten
        self.fc1, self.fc2 = nn.Linear(in_features, 20), nn.Linear(20, 10)
        self.unused = nn.Linear(1, 1)

    def forward(self, x):
        return self.fc2(F.relu(self.fc1(F.dropout(self.flatten(self.features(x))))))


@pytest.mark.parametrize("sample", [IMAGE, list(IMAGE), torch.Size(IMAGE), z(5, 3, 32, 32), "batch 3 h=32 32"])
@pytest.mark.parametrize("in_features", [1, 1800])
def test_the_first_linear_whether_it_fits_or_not(sample, in_features):
    size = sc.infer_in_features(Net(in_features), sample)
    assert (size, type(size)) == (1800, int)


def test_a_named_layer():
    net = Net(1800)
    assert sc.infer_in_features(net, IMAGE, "fc2") == sc.infer_in_features(net, IMAGE, layer=net.fc2) == 20


def test_a_later_linear_that_is_lazy_or_does_not_fit():
    for last in (nn.LazyLinear(2), nn.Linear(99, 2)):
        assert sc.infer_in_features(nn.Sequential(Net(1800), last), IMAGE) == 10


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("written", [7, 8, 225, 900, 3600])
def test_a_hard_coded_view(batch, written):
    for flatten in (lambda x: x.view(-1, written), lambda x: torch.reshape(x, (len(x), written))):
        assert sc.infer_in_features(Net(written, flatten), (batch, 3, 32, 32)) == 1800


def test_folding_time_into_the_batch_is_no_mistake():
    class PerFrame(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(6, 2)

        def forward(self, x):
            return self.fc(x.view(-1, 6))

    assert sc.infer_in_features(PerFrame(), (2, 5, 6)) == 6


def test_the_head_comes_after_the_last_tensor_of_more_than_two_axes():
    class Gate(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(8, 8)

        def forward(self, x):
            return x * self.fc(x.mean((2, 3)))[..., None, None]

    assert sc.infer_in_features(nn.Sequential(features(), Gate(), nn.Flatten(), nn.Linear(1800, 3)), IMAGE) == 1800
    assert sc.infer_in_features(nn.Sequential(features(), Gate()), IMAGE) == 1800
    assert sc.infer_in_features(nn.Sequential(nn.Linear(4, 5), nn.Linear(5, 6)), (1, 4)) == 4


def test_a_sequence_output_asks_for_the_layer():
    with pytest.raises(sc.ContractError, match=r"layer=.*0, 1"):
        sc.infer_in_features(nn.Sequential(nn.Linear(4, 5), nn.Linear(5, 6)), (1, 7, 4))
    assert sc.infer_in_features(nn.Conv1d(4, 5, 3), (1, 4, 9)) == 35


def test_a_forgotten_flatten_is_an_error_with_the_size():
    net = Net(1800, flatten=lambda x: x)
    assert "1800" in refused(sc.infer_in_features, net, IMAGE).fix
    assert sc.infer_in_features(net, IMAGE, "fc1") == 15


def test_a_missing_batch_axis_is_an_error_with_the_fix():
    assert "(1, 3, 32, 32)" in refused(sc.infer_in_features, features(), (3, 32, 32)).fix
    assert "(64, 1, 28, 28)" in refused(sc.infer_in_features, nn.Conv2d(1, 2, 3), (64, 28, 28)).fix

    class Declared(nn.Module):
        @sc.contract
        def forward(self, x: Float[Tensor, "batch 3 h w"]):
            return x

    assert "unsqueeze(0)" in refused(sc.infer_in_features, Declared(), (3, 32, 32)).fix


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ((Net, IMAGE), "not its class"),
        ((len, IMAGE), "needs a torch.nn.Module"),
        ((nn.ModuleList(), IMAGE), "no forward"),
        ((Net(1), IMAGE, "fc3"), "no layer 'fc3'.*fc1, fc2"),
        ((Net(1), IMAGE, nn.ReLU()), "not one of the model's layers"),
        ((Net(1), IMAGE, 0), "not int"),
        ((Net(1800), IMAGE, "unused"), "never reached unused"),
        ((Net(1), ()), "empty"),
        ((Net(1), (-1, 3, 32, 32)), "at least 1"),
        ((Net(1), (1, 0, 32, 32)), "at least 1"),
        ((Net(1), z(0, 3, 32, 32)), "at least 1"),
        ((Net(1), (None, 3, 32, 32)), "only ints"),
        ((Net(1), (1, 3, 32.0, 32)), "only ints"),
        ((Net(1), (2**40, 2**40)), "more elements"),
        ((Net(1), "batch 3 h w"), "'h' has no size"),
        ((Net(1), 32), "not int"),
        ((Net(1), (IMAGE, IMAGE)), "too many positional"),
        ((Net(1), {"y": IMAGE}), "does not fit Net.forward"),
        ((nn.Flatten(0), IMAGE), "no features to count"),
    ],
)
def test_bad_requests(arguments, reason):
    with pytest.raises(sc.ContractError, match=reason):
        sc.infer_in_features(*arguments)


@pytest.mark.parametrize("shape", [(1, 4, 32, 32), (1, 3, 2, 2)])
def test_a_sample_that_the_model_refuses_gives_no_number(shape):
    assert refused(lambda: sc.infer_in_features(Net(1), shape)).path == __file__
