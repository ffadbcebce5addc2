"""One of two ranks that train a compiled model in each of PyTorch's ways: `distributed_rank.py STORE_FILE RANK`."""

import copy
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from warploom import torch_backend


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 16, bias=False), nn.Linear(16, 8, bias=False)

    def forward(self, x):
        return self.down(self.up(x).tanh()) + x


def train(model, x):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False)
    for _ in range(3):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()


def data_parallel(model, mesh, batch):
    train(
        torch.compile(nn.parallel.DistributedDataParallel(model), backend="warploom"), batch.chunk(2)[mesh.get_rank()]
    )


def fully_sharded(model, mesh, batch):
    model.compile(backend="warploom")
    train(fully_shard(model, mesh=mesh), batch.chunk(2)[mesh.get_rank()])


def tensor_parallel(model, mesh, batch):
    parallelize_module(model, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    train(torch.compile(model, backend="warploom", fullgraph=True), batch)


def main(store, rank):
    dist.init_process_group("gloo", store=dist.FileStore(store, 2), rank=rank, world_size=2)
    mesh = init_device_mesh("cpu", (2,))
    torch.manual_seed(0)
    start, batch = Layers(), torch.randn(12, 8)
    alone = copy.deepcopy(start)
    train(alone, batch)
    for way in (data_parallel, fully_sharded, tensor_parallel):
        torch.compiler.reset()
        way(model := copy.deepcopy(start), mesh, batch)
        weights = {name: x.full_tensor() if isinstance(x, DTensor) else x for name, x in model.state_dict().items()}
        torch.testing.assert_close(weights, alone.state_dict())
        reports = torch_backend.report()
        assert {graph.role for graph in reports if graph.kernels} == {"forward", "backward"}, way
        left = {name.partition(".")[0] for graph in reports for name, _ in graph.left}
        assert left == ({"_c10d_functional"} if way is tensor_parallel else set()), (way, left)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
