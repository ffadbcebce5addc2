"""Questions about the nodes of an ATen graph, and the tensors that tracing left on them."""

import math
import operator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten


def operator_name(node: Node) -> str:
    return str(getattr(node.target, "overloadpacket", None) or getattr(node.target, "__name__", node.target))


def example(node: Any) -> Any:
    """What tracing gave for a node, or for each node in an argument."""
    return node.meta.get("val") if isinstance(node, Node) else torch.fx.map_arg(node, example)


def tensors_of(node: Node) -> list[torch.Tensor]:
    value = node.meta.get("val")
    if isinstance(value, torch.Tensor):
        return [value]
    return [x for x in tree_leaves(value) if isinstance(x, torch.Tensor)] if isinstance(value, tuple | list) else []


def results_of(node: Node) -> list[Node]:
    """The node itself, or the nodes that pick from its tuple."""
    return list(node.users) if isinstance(example(node), tuple | list) else [node]


def producer_of(value: Node) -> Node:
    return value.all_input_nodes[0] if value.target is operator.getitem else value


def is_known(number: Any) -> bool:
    """Whether it has a value in the example. A size that depends on data has none, nor has a jagged one."""
    return isinstance(number, int) or isinstance(number.node.hint, int)


def hint(number: Any) -> int:
    """Its value in the example, or else 0, without making the graph depend on that."""
    return int(number if isinstance(number, int) else number.node.hint if is_known(number) else 0)


def has_known_sizes(tensor: torch.Tensor) -> bool:
    return all(map(is_known, (*tensor.shape, *tensor.stride())))


def elements_in(tensor: torch.Tensor) -> int:
    return math.prod(map(hint, tensor.shape))


def bytes_in(tensor: torch.Tensor) -> int:
    """Elements that share an address count once."""
    if tensor.layout != torch.strided:
        return 0
    extents = (hint(extent) for extent, stride in zip(tensor.shape, tensor.stride(), strict=True) if hint(stride))
    return math.prod(extents) * tensor.element_size()


def memory_order(tensor: torch.Tensor) -> list[int]:
    """Its axes, outermost first."""
    moving = [axis for axis in range(tensor.dim()) if hint(tensor.shape[axis]) != 1]
    ordered = iter(sorted(moving, key=lambda axis: -hint(tensor.stride(axis))))
    return [next(ordered) if axis in moving else axis for axis in range(tensor.dim())]


def dense_strides(shape: Any, order: list[int]) -> list[Any]:
    strides, step = [1] * len(order), 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return strides


def is_dense(tensor: torch.Tensor) -> bool:
    shape = [hint(extent) for extent in tensor.shape]
    steps = zip(shape, tensor.stride(), dense_strides(shape, memory_order(tensor)), strict=True)
    return all(extent == 1 or hint(stride) == dense for extent, stride, dense in steps)


def same_numbers(a: Any, b: Any) -> bool:
    """Whether two shapes are equal at every call."""
    return len(a) == len(b) and all(statically_known_true(x == y) for x, y in zip(a, b, strict=True))


def is_view(node: Node) -> bool:
    """Whether its value shares the memory of its first argument."""
    target: Any = producer_of(node).target
    return target is aten._unsafe_view.default or (isinstance(target, torch._ops.OpOverload) and target.is_view)


def is_copy(node: Node) -> bool:
    """Whether it gives the elements of one tensor as they are, in new memory."""
    if node.target is aten.cat.default:
        return len(named_arguments(node)["tensors"]) == 1
    return node.target in (aten.clone.default, aten.lift_fresh_copy.default)


def is_write(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and bool(node.target._schema.is_mutable)


def base_of(node: Node) -> Node:
    """What a chain of views starts from."""
    while is_view(node):
        node = node.all_input_nodes[0]
    return node


def named_arguments(node: Node) -> dict[str, Any]:
    """Those that the call gives."""
    schema = node.target._schema  # type: ignore[union-attr]
    return dict(zip((argument.name for argument in schema.arguments), node.args, strict=False)) | dict(node.kwargs)


def written_by(node: Node) -> list[Node]:
    """The bases of the arguments that it changes."""
    if not is_write(node):
        return []
    given = named_arguments(node)
    arguments = node.target._schema.arguments  # type: ignore[union-attr]
    changed = [given.get(a.name) for a in arguments if a.alias_info and a.alias_info.is_write]
    return [base_of(x) for x in tree_leaves(changed) if isinstance(x, Node)]


def add_call(like: Node, target: Any, *args: Any, **named: Any) -> Node:
    """A new node at the graph's point of insertion, in the same pass as `like`, and with its traced value."""
    node = like.graph.call_function(target, args, named)
    node.meta = {key: value for key, value in like.meta.items() if key in ("partitioner_tag", "stack_trace")}
    with example(like).fake_mode:
        node.meta["val"] = target(*example(args), **example(named))
    return node
