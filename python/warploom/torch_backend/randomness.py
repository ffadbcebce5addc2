"""Random numbers as functions of a seed and a position, so that kernels can draw them.

One call of PyTorch's generator gives a graph all its seeds. So `torch.manual_seed`, checkpointing and CUDA graphs work.
"""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch._inductor import config as inductor_config
from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

from warploom import _native
from warploom._kernel import Kernel, kernel
from warploom.torch_backend.nodes import add_call, dense_strides, example, is_dense, memory_order

aten = torch.ops.aten

FRACTION_BITS = {torch.bfloat16: 8, torch.float16: 11}
"""A uniform number of a narrow type is a multiple of 2 to the minus this."""
_DRAWS: dict[Any, str] = {aten.rand.default: "uniform", aten.rand_like.default: "uniform"}
_DRAWS |= {aten.randn.default: "normal", aten.randn_like.default: "normal"}


def uses_eager_streams() -> bool:
    """PyTorch's own switch for drawing the numbers that eager mode would."""
    return bool(inductor_config.fallback_random)


@functools.cache
def _drawing_kernel(function: str, target: str) -> Kernel:
    return kernel(f"kernel draw(seed: i64[]) -> (y: f32[N]) {{ y[i] = {function}(seed, i) }}", target=target)


@torch.library.custom_op("warploom::random", mutates_args=())
def random(
    seed: torch.Tensor, shape: Sequence[int], order: Sequence[int], dtype: torch.dtype, function: str
) -> torch.Tensor:
    """The language's `function(seed, n)` for the element at place `n` in memory, where the axes lie in `order`."""
    result = seed.new_empty_strided(shape, dense_strides(shape, list(order)), dtype=torch.float32)
    program = _drawing_kernel(function, "auto" if seed.is_cuda else "cpu")._program
    _native.call(program, (seed,), result.as_strided([result.numel()], [1]), None)
    if function == "uniform" and (bits := FRACTION_BITS.get(dtype)):
        result.mul_(2**bits).floor_().div_(2**bits)
    return result.to(dtype)


@random.register_fake
def _(seed: torch.Tensor, shape: Sequence[int], order: Sequence[int], dtype: torch.dtype, _name: str) -> torch.Tensor:
    return seed.new_empty_strided(shape, dense_strides(shape, list(order)), dtype=dtype)


def _extents(tensor: Node) -> list[int | Node]:
    return [
        extent if isinstance(extent, int) else add_call(tensor, aten.sym_size.int, tensor, axis)
        for axis, extent in enumerate(example(tensor).shape)
    ]


def draw_from_seeds(graph: Graph) -> None:
    draws: dict[tuple[Any, ...], list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.target in _DRAWS and not node.kwargs.get("pin_memory"):
            value = example(node)
            if value.dtype in (torch.float32, *FRACTION_BITS) and value.layout == torch.strided and is_dense(value):
                draws[value.device, node.meta.get("partitioner_tag")].append(node)
    for (device, _), nodes in draws.items():
        with graph.inserting_before(nodes[0]):
            seeds = add_call(nodes[0], aten.randint.default, 2**62, [len(nodes)], device=device)
        seeds.meta |= {"seeds": True, "recompute": CheckpointPolicy.MUST_SAVE}
        for number, node in enumerate(nodes):
            value = example(node)
            with graph.inserting_before(node):
                seed = add_call(node, aten.select.int, seeds, 0, number)
                like = node.args[0] if isinstance(node.args[0], Node) else None
                shape = node.args[0] if like is None else _extents(like)
            node.args, node.kwargs = (seed, shape, memory_order(value), value.dtype, _DRAWS[node.target]), {}
            node.target = torch.ops.warploom.random.default
