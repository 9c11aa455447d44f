"""Contracts among the tools that people train and ship with."""

import sys

import pytest
import torch
from helpers import ROOT, python, z
from jaxtyping import Float
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import shapecontracts as sc


@pytest.mark.parametrize("wrapper", ["ddp", "fsdp2"])
def test_two_ranks_dtensor_and_a_broken_contract_on_one_rank(wrapper, tmp_path):
    if wrapper == "fsdp2" and not hasattr(torch.cpu.Stream, "record_event"):
        pytest.skip("this torch's FSDP2 does not run on the CPU")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    script = ROOT / "tests/projects/two_ranks.py"
    done = python(script, tmp_path / "store", wrapper, check=False, GLOO_SOCKET_IFNAME=loopback)
    assert sorted(done.stdout.replace("done", "done\n").split("\n"))[-2:] == ["rank 0 is done", "rank 1 is done"], (
        done.stderr
    )
    assert done.returncode == 1
    assert "Process 1 terminated" in done.stderr
    assert "error: Net.forward: axis 1 of x is 5, but must be 4" in done.stderr


@sc.contract
def collate(rows: list[Float[Tensor, "length"]]):
    return torch.stack(rows)


def test_an_error_in_a_data_loader_worker_keeps_its_class_and_message():
    with pytest.raises(sc.ShapeError, match=r"(?s)worker.*rows\[1\] is 3.*fix: pad"):
        next(iter(DataLoader([z(2), z(3)], batch_size=2, num_workers=1, collate_fn=collate)))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            sc.nn.Conv1d(..., 2, 3), nn.Flatten(), sc.attach(sc.nn.Linear(..., 1), "b d -> b 1")
        )

    @sc.contract
    def forward(self, x: Float[Tensor, "batch 3 8"]) -> Float[Tensor, "batch 1"]:
        return self.layers(x)


@pytest.mark.filterwarnings("ignore::UserWarning:lightning", "ignore::FutureWarning")
def test_lightning(tmp_path):
    import lightning

    @sc.contract
    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.loss = Net(), sc.nn.MSELoss()

        def forward(self, x):
            return self.net(x)

        def training_step(self, batch: list[Float[Tensor, "batch ..."]]) -> Float[Tensor, ""]:
            return self.loss(self(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    task, x, y = sc.build(Task(), (1, 3, 8)), z(6, 3, 8), torch.ones(6, 1)
    before = task.loss(task(x), y)
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, default_root_dir=tmp_path, logger=False)
    trainer.fit(task, DataLoader(TensorDataset(x, y), batch_size=4))
    assert task.loss(task(x), y) < before


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_onnx(tmp_path):
    import onnxruntime

    model, x = sc.build(Net(), (1, 3, 8)).eval(), torch.randn(5, 3, 8)
    any_batch = ({0: torch.export.Dim("batch")},)
    torch.onnx.export(model, (x[:2],), tmp_path / "net.onnx", dynamic_shapes=any_batch, dynamo=True)
    (output,) = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(output), model(x))
