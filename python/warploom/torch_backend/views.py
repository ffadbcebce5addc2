"""Moves reshapes and copies out of the way of fusion. Views themselves cost nothing, and stay with PyTorch."""

from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from warploom.torch_backend.pointwise import ELEMENTWISE
from warploom.torch_backend.translation import RULES, memory_order, obstacle

aten = torch.ops.aten
_RESHAPES = (aten.view.default, aten._unsafe_view.default)


def is_view(node: Node) -> bool:
    return node.target in _RESHAPES or bool(getattr(node.target, "is_view", False))


def _same_shape(a: Node, b: Node) -> bool:
    x, y = a.meta["val"].shape, b.meta["val"].shape
    return len(x) == len(y) and statically_known_true(sym_eq(tuple(x), tuple(y)))


def _is_row_major(node: Node) -> bool:
    return memory_order(node.meta["val"]) == list(range(node.meta["val"].dim()))


def _unreshaped(node: Node) -> Node:
    while node.target in _RESHAPES:
        node = node.all_input_nodes[0]
    return node


def _insert(graph: Graph, target: Any, args: Any, named: Any, like: Node, shaped_as: Node) -> Node:
    node = graph.call_function(target, args, named)
    node.meta["val"] = like.meta["val"].new_empty(shaped_as.meta["val"].shape)
    return node


def _compute_before_reshape(graph: Graph, node: Node) -> None:
    """`f(view(p), y)` becomes `view(f(p, reshape(y)))`, so that `f` can join the kernel that computes `p`."""
    tensors = [x for x in node.all_input_nodes if isinstance(x.meta.get("val"), torch.Tensor) and x.meta["val"].dim()]
    views = [x for x in tensors if x.target in _RESHAPES and _unreshaped(x).target in RULES]
    if not views or obstacle(node) or not all(_same_shape(x, node) for x in tensors):
        return
    view = max(views, key=_unreshaped)
    source = _unreshaped(view)
    sizes = [extent if isinstance(extent, int) else -1 for extent in source.meta["val"].shape]
    if sizes.count(-1) > 1 or 0 in sizes or obstacle(source) or not (_is_row_major(node) and _is_row_major(source)):
        return

    def reshaped(x: Node) -> Node:
        if x not in tensors:
            return x
        if _same_shape(_unreshaped(x), source):
            return _unreshaped(x)
        return _insert(graph, aten.reshape.default, (x, sizes), {}, x, source)

    with graph.inserting_before(node):
        args, named = torch.fx.map_arg((node.args, node.kwargs), reshaped)
        moved = _insert(graph, node.target, args, named, node, source)
        result = _insert(graph, aten.view.default, (moved, view.args[1]), {}, node, node)
    node.replace_all_uses_with(result)
    graph.erase_node(node)


def _copied(node: Node) -> Node | None:
    """What `node` is a plain copy of. A cache of keys, say, starts by joining them to an empty tensor."""
    if node.target not in (aten.clone.default, aten.cat.default):
        return None
    parts: Any = node.args[0] if node.target is aten.cat.default else node.args[:1]
    filled = [x for x in parts if not statically_known_true(x.meta["val"].numel() == 0)]
    return filled[0] if len(filled) == 1 and filled[0].meta["val"].dtype == node.meta["val"].dtype else None


def _skip_copy(node: Node) -> None:
    """Kernels take any strides, so a copy that only they read is of use only if it changes the innermost axis."""
    source = _copied(node)
    if source is None or any(obstacle(user) for user in node.users):
        return
    if statically_known_true(sym_eq(source.meta["val"].stride()[-1:], node.meta["val"].stride()[-1:])):
        node.replace_all_uses_with(source)


def move_views(graph: Graph) -> None:
    for node in graph.nodes:
        _skip_copy(node)
    graph.eliminate_dead_code()
    for node in list(graph.nodes):
        if node.target in ELEMENTWISE:
            _compute_before_reshape(graph, node)
    graph.eliminate_dead_code()
    # A kernel has to run before the first view of its results, so each view waits until it is needed.
    for node in reversed(list(graph.nodes)):
        if is_view(node) and node.users:
            min(node.users).prepend(node)
