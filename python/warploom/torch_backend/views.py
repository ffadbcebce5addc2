"""Moves reshapes and copies out of the way of fusion. Views themselves cost nothing, and stay with PyTorch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from warploom.torch_backend import reductions
from warploom.torch_backend.pointwise import ELEMENTWISE
from warploom.torch_backend.translation import RULES, memory_order, obstacle, operator_name

aten = torch.ops.aten
_RESHAPES = (aten.view.default, aten._unsafe_view.default)
_DEEPEST_MOVE = 8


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


def _arrays_of(node: Node) -> list[Node]:
    return [x for x in node.all_input_nodes if isinstance(x.meta.get("val"), torch.Tensor) and x.meta["val"].dim()]


def _takes_any_shape(node: Node) -> bool:
    """Whether it is elementwise, with no broadcast."""
    return node.target in ELEMENTWISE and all(_same_shape(x, node) for x in _arrays_of(node)) and not obstacle(node)


def _widens_for_a_reduction(node: Node) -> bool:
    """Such a cast belongs in the reduction's kernel, where it costs no memory."""
    widens = node.meta["val"].element_size() > max(x.meta["val"].element_size() for x in _arrays_of(node))
    return widens and any(user.target in reductions.RULES for user in node.users)


def _compute_before_reshape(graph: Graph, node: Node) -> None:
    """`f(view(p), g(y))` becomes `view(f(p, g(reshape(y))))`, so that `f` and `g` can join the kernel of `p`."""
    views = [x for x in _arrays_of(node) if x.target in _RESHAPES and _unreshaped(x).target in RULES]
    if not views or not _takes_any_shape(node) or _widens_for_a_reduction(node):
        return
    view = max(views, key=_unreshaped)
    source = _unreshaped(view)
    sizes = [extent if isinstance(extent, int) else -1 for extent in source.meta["val"].shape]
    # A tensor of no dimensions has less say in type promotion.
    if not sizes or not node.meta["val"].shape:
        return
    if sizes.count(-1) > 1 or 0 in sizes or obstacle(source) or not (_is_row_major(node) and _is_row_major(source)):
        return

    def reshapes_freely(x: Node) -> bool:
        return not x.kwargs.get("memory_format") and all(map(_is_row_major, _arrays_of(x)))

    def recomputed(x: Node, depth: int) -> Node:
        operands = {operand: reshaped(operand, depth + 1) for operand in _arrays_of(x)}
        args, named = torch.fx.map_arg((x.args, x.kwargs), lambda operand: operands.get(operand, operand))
        return _insert(graph, x.target, args, named, x, source)

    def reshaped(x: Node, depth: int) -> Node:
        if _same_shape(_unreshaped(x), source):
            return _unreshaped(x)
        if depth < _DEEPEST_MOVE and len(x.users) == 1 and _takes_any_shape(x) and reshapes_freely(x):
            return recomputed(x, depth)
        return _insert(graph, aten.reshape.default, (x, sizes), {}, x, source)

    with graph.inserting_before(node):
        # Autograd must not know it for a view, or the caller could not write to it as in eager mode.
        result = _insert(graph, aten._unsafe_view.default, (recomputed(node, 0), view.args[1]), {}, node, node)
    node.replace_all_uses_with(result)
    graph.erase_node(node)


def _copied(node: Node) -> Node | None:
    """What `node` is a plain copy of. A cache of keys, say, starts by joining them to an empty tensor."""
    if node.target not in (aten.clone.default, aten.cat.default):
        return None
    parts: Any = node.args[0] if node.target is aten.cat.default else node.args[:1]
    filled = [x for x in parts if not statically_known_true(x.meta["val"].numel() == 0)]
    return filled[0] if len(filled) == 1 and filled[0].meta["val"].dtype == node.meta["val"].dtype else None


def _skip_copy(node: Node, excluded: Sequence[str]) -> None:
    """Kernels take any strides, so a copy that only they read is of use only if it changes the innermost axis."""
    source = _copied(node)
    if source is None or any(operator_name(user) in excluded or obstacle(user) for user in node.users):
        return
    if statically_known_true(sym_eq(source.meta["val"].stride()[-1:], node.meta["val"].stride()[-1:])):
        node.replace_all_uses_with(source)


def move_views(graph: Graph, excluded: Sequence[str]) -> None:
    for node in graph.nodes:
        _skip_copy(node, excluded)
    graph.eliminate_dead_code()
    for node in list(graph.nodes):
        if node.target in ELEMENTWISE:
            _compute_before_reshape(graph, node)
    graph.eliminate_dead_code()
    # A kernel has to run before the first view of its results, so each view waits until it is needed.
    for node in reversed(list(graph.nodes)):
        if is_view(node) and node.users:
            min(node.users).prepend(node)
