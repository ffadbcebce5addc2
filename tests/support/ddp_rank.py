"""One of two ranks that train a compiled model under DDP: `ddp_rank.py STORE_FILE RANK`."""

import copy
import sys

import torch
import torch.distributed as dist

from warploom import torch_backend


class Layer(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).tanh()


def train(model, x):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()


def main(store, rank):
    dist.init_process_group("gloo", store=dist.FileStore(store, 2), rank=rank, world_size=2)
    torch.manual_seed(0)
    model = Layer(8, 16, bias=False)
    alone, batch = copy.deepcopy(model), torch.randn(12, 8)
    train(torch.compile(torch.nn.parallel.DistributedDataParallel(model), backend="warploom"), batch.chunk(2)[rank])
    train(alone, batch)
    torch.testing.assert_close(model.state_dict(), alone.state_dict())
    assert {graph.role for graph in torch_backend.report() if graph.kernels} == {"forward", "backward"}
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
