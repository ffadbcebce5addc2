"""Rewrites calls in a graph that do less than their operators can."""

from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from warploom.torch_backend.nodes import add_call, base_of, example, is_dense, named_arguments, same_numbers

aten = torch.ops.aten

_FEW_PARTS = 3


def drop_empty_parts(graph: Graph) -> None:
    """A cache of keys starts by joining them to an empty tensor."""
    for node in graph.find_nodes(op="call_function", target=aten.cat.default):
        given = named_arguments(node)
        parts = [x for x in given["tensors"] if not statically_known_true(example(x).numel() == 0)]
        if parts and all(example(x).dtype == example(node).dtype for x in parts):
            node.args, node.kwargs = (parts, given.get("dim", 0)), {}


def _extend_joins(graph: Graph) -> None:
    """A join that extends an earlier one, as in a dense block, reads that in place of its many parts."""
    earlier: dict[tuple[Any, ...], Node] = {}
    for node in graph.find_nodes(op="call_function", target=aten.cat.default):
        given = named_arguments(node)
        parts, axis = given["tensors"], given.get("dim", 0)
        start = earlier.get((axis, *parts[:-1])) if len(parts) > _FEW_PARTS else None
        earlier[axis, *parts] = node
        if start and example(start).dtype == example(node).dtype:
            node.args, node.kwargs = ([start, parts[-1]], axis), {}


def _restates_layout(node: Node) -> bool:
    """Whether the shape and the strides that it names are those that its operand has, but for axes of one element."""
    given = example(named_arguments(node))
    x, offset = given["self"], given.get("storage_offset")
    if not same_numbers(x.shape, given["size"]) or not (offset is None or same_numbers([offset], [x.storage_offset()])):
        return False
    steps = zip(x.shape, x.stride(), given["stride"], strict=True)
    return all(statically_known_true(extent == 1) or statically_known_true(a == b) for extent, a, b in steps)


def _sum_of_one_hot(graph: Graph, total: Node) -> None:
    """The gradient of a cross-entropy sums `where(classes == label, slope, 0)` over the classes. One term is enough."""
    terms: Any = total.args[0]
    choice = terms.args[0] if terms.target is aten._to_copy.default else terms
    if choice.target is not aten.where.self or choice.args[0].target is not aten.eq.Tensor or total.kwargs:
        return
    is_label, slope, zero = choice.args
    classes, label = is_label.args
    if zero.target is not aten.scalar_tensor.default or zero.args[0] != 0 or total.args[2:] != (True,):
        return
    counted, shape = base_of(classes), example(total).shape
    if counted.target is not aten.arange.default or classes.args[:1] != (counted,) or len(example(total.args[1])) != 1:
        return
    axis = example(total.args[1])[0]
    along_axis = [example(counted).shape[0] if n == axis % len(shape) else 1 for n in range(len(shape))]
    is_per_row = same_numbers(example(label).shape, shape) and (
        not example(slope).dim() or same_numbers(example(slope).shape, shape)
    )
    if classes.target is not aten.view.default or not (same_numbers(example(classes).shape, along_axis) and is_per_row):
        return
    if example(label).dtype != example(counted).dtype or example(label).is_floating_point():
        return
    with graph.inserting_before(total):
        bounds = add_call(total, aten.ge.Scalar, label, 0), add_call(total, aten.lt.Scalar, label, counted.args[0])
        found = add_call(total, aten.where.self, add_call(total, aten.logical_and.default, *bounds), slope, zero)
        total.replace_all_uses_with(add_call(total, aten._to_copy.default, found, dtype=example(total).dtype))


def spell_out_constants(graph: Graph) -> None:
    """`torch.tensor(-inf)` becomes a number that the compiler sees, and can take for a mask."""
    for node in graph.find_nodes(op="call_function", target=aten.lift_fresh_copy.default):
        source, value = node.all_input_nodes[0], example(node)
        if source.op == "get_attr" and not value.dim() and not value.is_complex():
            with unset_fake_temporarily():
                constant = getattr(graph.owning_module, str(source.target), None)
                if type(constant) is torch.Tensor:
                    node.target, node.args = aten.scalar_tensor.default, (constant.item(),)
                    node.kwargs = {"dtype": value.dtype, "device": value.device}


def simplify(graph: Graph) -> None:
    for node in graph.find_nodes(op="call_function", target=aten.sum.dim_IntList):
        _sum_of_one_hot(graph, node)
    _extend_joins(graph)
    for node in graph.find_nodes(op="call_function", target=aten.as_strided_scatter.default):
        if _restates_layout(node) and is_dense(example(node)):
            node.target, node.args, node.kwargs = aten.copy.default, node.args[:2], {}
    returned = graph.output_node().all_input_nodes
    for node in graph.find_nodes(op="call_function", target=aten.as_strided.default):
        if _restates_layout(node) and node not in returned:
            node.target, node.args, node.kwargs = aten.alias.default, node.args[:1], {}
