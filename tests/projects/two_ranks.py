"""Trains on two processes over gloo, and then breaks a contract on one. Run by test_training.py."""

import sys

import torch
import torch.distributed as dist
from jaxtyping import Float
from torch import Tensor, nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

import shapecontracts as sc


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = sc.attach(sc.nn.Linear(..., 6), "batch 4 -> batch 6")
        self.head = sc.nn.Linear(..., 2, dims="batch d -> batch 2")

    @sc.contract(same_device=True)
    def forward(self, x: Float[Tensor, "batch 4"]) -> Float[Tensor, "batch 2"]:
        return self.head(self.body(x))


def batch_of(rank):
    return torch.full((3 + 2 * rank, 4), float(rank))


def built():
    torch.manual_seed(0)
    return sc.build(Net(), (1, 4))


def work(rank, store, wrapper):
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    x, net, alone = batch_of(rank), built(), built()
    model = fully_shard(net, mesh=mesh) if wrapper == "fsdp2" else nn.parallel.DistributedDataParallel(net)
    model(x).mean().backward()
    gradient = net.body.weight.grad.full_tensor() if wrapper == "fsdp2" else net.body.weight.grad
    ((alone(batch_of(0)).mean() + alone(batch_of(1)).mean()) / 2).backward()
    torch.testing.assert_close(gradient, alone.body.weight.grad)

    sharded = distribute_tensor(torch.ones(8, 4), mesh, [Shard(0)])
    assert sharded.to_local().shape == (4, 4)
    sc.contract("8 4 -> 8 4")(lambda x: x * 2)(sharded)
    try:
        sc.expect(sharded, "4 4")
    except sc.ShapeError:
        print(f"rank {rank} is done", flush=True)
    dist.barrier()
    model(x.T if rank else x)


if __name__ == "__main__":
    torch.multiprocessing.spawn(work, tuple(sys.argv[1:]), nprocs=2)
