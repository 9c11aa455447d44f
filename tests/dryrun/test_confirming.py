"""A failure on fake tensors that real ones might not have is no verdict."""

import pytest
import torch
from helpers import refused
from torch import nn

import shapecontracts as sc

HUGE = 2**40


class Views(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.head = layer, sc.nn.Linear(..., 2)

    def forward(self, x):
        return self.head(self.layer(x.transpose(1, 2)).view(x.size(0), -1))


@pytest.mark.parametrize("batch", [2, HUGE])
@pytest.mark.parametrize(("layer", "size"), [(nn.BatchNorm1d(3), 24), (nn.MaxPool1d(2), 12)])
def test_a_view_that_only_fails_for_the_strides_of_fakes(layer, size, batch):
    assert sc.infer_in_features(Views(layer), (batch, 8, 3)) == size
    assert sc.trace(Views(layer), (batch, 8, 3)).ok
    assert sc.build(Views(layer), (batch, 8, 3)).eval()(torch.randn(2, 8, 3)).shape == (2, 2)


def test_a_view_that_real_tensors_refuse_too():
    assert refused(sc.build, Views(nn.Identity()), (2, 8, 3)).rule == "view-strides"


def test_a_view_that_is_too_large_to_try_is_reported_as_unchecked():
    (finding,) = sc.trace(Views(nn.Identity()), (HUGE, 8, 3)).findings
    assert (finding.rule, finding.severity, finding.path) == ("unchecked", "warning", __file__)


def test_a_wrong_size_in_a_huge_run_is_still_a_verdict():
    assert sc.trace(nn.Linear(3, 2), (HUGE, 4)).findings[0].rule == "linear-size"


def test_a_failure_of_fakes_that_the_model_swallows():
    class Guarded(nn.Linear):
        def forward(self, x):
            try:
                width = int(x.ge(0).sum(1).max())
            except RuntimeError:
                width = 1
            return super().forward(x[:, :width])

    assert sc.trace(Guarded(4, 2), (3, 4)).ok
    assert sc.infer_in_features(Guarded(4, 2), (3, 4)) == 4


def test_an_operation_that_only_the_fake_kernel_refuses(monkeypatch):
    def stricter(x, other):
        if type(x) is not torch.Tensor:
            raise RuntimeError("no fake kernel takes this")
        return x

    class Broadcasts(nn.Module):
        def forward(self, x):
            return torch.overrides.handle_torch_function(stricter, (x,), x, torch.ones(5))

    stricter.__name__ = "add"  # so that a rule explains the failure
    assert sc.trace(Broadcasts(), (3, 4)).ok


def test_a_model_that_needs_both_values_and_gradients():
    class Forces(nn.Linear):
        def forward(self, x):
            x = x[x.sum(1) > -1].requires_grad_()
            return torch.autograd.grad(super().forward(x).sum(), x)[0]

    assert sc.trace(Forces(4, 1), (3, 4)).rows[0].outputs[0].shape == (3, 4)
