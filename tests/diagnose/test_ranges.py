"""Ids and class targets are read before their operation, as a GPU's kernel tells nothing in time."""

import pytest
import torch
import torch.nn.functional as F
from helpers import python, write, z
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import shapecontracts as sc


class Device(TorchDispatchMode):
    """Its kernels spoil the indices, as nothing can be read after a device-side assert. Then they fail, or go on."""

    def __init__(self, fails):
        super().__init__()
        self.fails = fails

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.__name__.startswith(("embedding", "nll_loss")):
            args[1].zero_()
            if self.fails:
                raise RuntimeError("CUDA error: device-side assert triggered")
        return func(*args, **kwargs or {})


MISTAKES = [
    (lambda: nn.Embedding(5, 2)(torch.tensor([1, 7])), "ids from 1 to 7"),
    (lambda: F.embedding(torch.tensor([-1, 2]), z(5, 2)), "ids from -1 to 2"),
    (lambda: F.cross_entropy(z(2, 3), torch.tensor([-100, 4])), "a target of 4"),
    (lambda: nn.NLLLoss()(z(1, 3, 2), torch.tensor([[0, 255]])), "a target of 255"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_a_failed_kernel_is_explained_by_what_was_read_before(mistake, message):
    with pytest.raises(RuntimeError, match=message), sc.explain(), Device(fails=True):
        mistake()


@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_a_kernel_that_goes_on_gets_a_warning(mistake, message):
    with pytest.warns(sc.ShapeWarning, match=message), sc.explain(), Device(fails=False):
        mistake()


@pytest.mark.parametrize(
    "correct",
    [
        lambda: F.cross_entropy(z(2, 3), torch.tensor([-100, 2])),
        lambda: nn.CrossEntropyLoss(ignore_index=255)(z(2, 3), torch.tensor([255, 2])),
        lambda: F.cross_entropy(z(3), torch.tensor(2)),
        lambda: F.cross_entropy(z(2, 3), z(2, 3) + 9),
        lambda: F.embedding(z(0).long(), z(5, 2)),
        lambda: torch.vmap(nn.Embedding(5, 2))(z(3, 1).long()),
    ],
)
def test_indices_that_fit_are_no_alarm(correct):
    plain = correct().shape
    with sc.explain():
        assert correct().shape == plain


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_cuda_the_assert_comes_at_its_line(tmp_path):
    source = "import torch\ntorch.nn.Embedding(5, 2).cuda()(torch.tensor([7]).cuda())\nprint('went on')"
    done = python("-m", "shapecontracts", "run", write(tmp_path / "ids.py", source), check=False)
    assert "ids.py:2: error: Embedding has 5 rows but receives ids from 7 to 7" in done.stderr
    assert "went on" not in done.stdout
