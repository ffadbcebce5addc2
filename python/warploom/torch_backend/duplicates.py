"""Common subexpression elimination on an ATen graph.

PyTorch's own pass merges most random operators, calls on 0.0 and -0.0, and returned results of one operator.
"""

import math
import operator
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

# Another library's operator may be random, or have effects, without saying so.
_KNOWN = ("aten::", "prims::convert_element_type", "warploom::einsum")
# The last two give each call a size or a number that has a symbol of its own.
_DISTINCT = {torch.Tag.nondeterministic_seeded, torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


def _storages(node: Node) -> set[StorageWeakRef]:
    tensors = [x for x in tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor)]
    return {StorageWeakRef(x.untyped_storage()) for x in tensors if x.layout == torch.strided}


def _is_repeatable(node: Node) -> bool:
    """Whether a second call with the same arguments gives the same value."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return node.op == "call_function" and getattr(node.target, "__module__", None) == operator.getitem.__module__
    tensors = [x for x in tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor)]
    return (
        node.target.name().startswith(_KNOWN)
        and not _DISTINCT & set(node.target.tags)
        and all(argument.name != "generator" for argument in node.target._schema.arguments)
        and all(x.layout == torch.strided for x in tensors)
    )


def key_of(argument: Any, name: Callable[[Node], Hashable] = id) -> Hashable:
    """Python holds 0.0 equal to -0.0, and 1 to 1.0 and True. Their types and texts differ."""
    if isinstance(argument, Node):
        return name(argument)
    if isinstance(argument, tuple | list):
        return tuple(key_of(x, name) for x in argument)
    if isinstance(argument, float):
        return argument.hex(), math.copysign(1, argument)
    plain = isinstance(argument, int | complex | str | torch.dtype | torch.device | torch.layout | torch.memory_format)
    return (type(argument).__name__, repr(argument)) if plain else id(argument)


def merge_duplicates(graph: Graph) -> None:
    # The caller may write to any result, so none may share memory with what eager mode keeps apart.
    returned = {storage for node in graph.output_node().all_input_nodes for storage in _storages(node)}
    earlier: dict[Hashable, Node] = {}
    for node in graph.nodes:
        if isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable:
            earlier.clear()
        elif _is_repeatable(node) and not _storages(node) & returned:
            first = earlier.setdefault((node.target, key_of(node.args), key_of(sorted(node.kwargs.items()))), node)
            if first is not node:
                node.replace_all_uses_with(first)
                graph.erase_node(node)
