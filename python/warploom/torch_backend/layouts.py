"""Chooses the order of the axes in memory for values that only kernels read."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch.fx import Node

from warploom.torch_backend.flow import Flow, operands_of
from warploom.torch_backend.nodes import example, memory_order, producer_of, results_of
from warploom.torch_backend.piece import Piece
from warploom.torch_backend.rules import convolutions, pooling

aten = torch.ops.aten


def _images(values: list[Node]) -> list[Node]:
    return [x for x in values if isinstance(example(x), torch.Tensor) and example(x).dim() >= 3]


def choose_orders(flow: Flow) -> dict[Node, list[int]]:
    """A convolution on a GPU reads channels last without a repack. So its operand gets that layout, as do the images
    that the operand is made from, and those that are made from it. The result holds only the orders that change."""
    computed = [node for node in flow.inputs if node in flow.ours and node not in flow.views]
    chosen: set[Node] = set()

    def operands(node: Node) -> list[Node]:
        ranks = {example(x).dim() for x in _images(results_of(node))}
        return [x for x in _images(flow.inputs[node]) if example(x).dim() in ranks]

    for node in reversed(computed):
        if node.target in convolutions.RULES:
            chosen.update(_images(flow.inputs[node])[: 1 if node.target is aten.convolution.default else 2])
        elif any(x in chosen for x in results_of(node)):
            chosen.update(operands(node))
    chosen -= flow.needed | flow.views | {x for x in chosen if x.op != "call_function"}
    # A pool or a depthwise convolution is slow if it transposes, even in its epilogue.
    unchanged: set[Node] = set()

    def has_planes(x: Node) -> bool:
        return (x not in chosen or x in unchanged) and memory_order(example(x))[-1] != 1

    for node in computed:
        if node.target is aten.convolution.default:
            x = node.all_input_nodes[0]
            if convolutions.is_depthwise(node) and has_planes(x):
                unchanged.add(node)
        elif any(x in unchanged or (node.target in pooling.POOLS and has_planes(x)) for x in operands(node)):
            unchanged.update(results_of(node))
    chosen -= unchanged
    for node in computed:
        if node.target not in convolutions.RULES and any(x in chosen for x in operands(node)):
            chosen.update(x for x in _images(results_of(node)) if x not in flow.needed)
    return _channels_last(x for x in chosen if producer_of(x) in flow.ours)


def _channels_last(images: Iterable[Node]) -> dict[Node, list[int]]:
    orders = {x: [0, *range(2, example(x).dim()), 1] for x in images}
    return {x: order for x, order in orders.items() if order != memory_order(example(x))}


def variants_of(piece: Piece) -> list[Piece]:
    """The piece, and the piece with channels last from its convolutions on, which suits some of what can follow."""
    following: list[Node] = []
    for node in sorted([*piece.nodes, *piece.folded]):
        ranks = {example(x).dim() for x in operands_of(node) if x in following}
        is_convolution = node.target is aten.convolution.default
        following += [x for x in _images(results_of(node)) if is_convolution or example(x).dim() in ranks]
    inner = [x for x in following if x not in piece.outputs and x not in piece.orders and x not in piece.folded]
    orders = _channels_last(inner)
    return [piece, replace(piece, orders={**piece.orders, **orders})] if orders else [piece]
