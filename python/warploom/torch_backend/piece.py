"""One piece of a graph, with all that its kernel depends on."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from warploom.torch_backend.duplicates import key_of
from warploom.torch_backend.flow import Flow, arguments_of, operands_of
from warploom.torch_backend.nodes import base_of, example, memory_order, producer_of, results_of, tensors_of
from warploom.torch_backend.rules.pointwise import may_skip_rounding
from warploom.torch_backend.rules.views import SLICES
from warploom.torch_backend.sizes import expression, follows_from_shapes


@dataclass(eq=False)
class Piece:
    nodes: list[Node]
    outputs: list[Node]
    inputs: list[Node] = field(default_factory=list)
    folded: list[Node] = field(default_factory=list)
    """What its nodes read through: views, copies and the like, and the picks from its own tuples."""
    orders: Mapping[Node, list[int]] = field(default_factory=dict)

    @property
    def device(self) -> torch.device:
        return tensors_of(self.nodes[0])[0].device

    def order_of(self, value: Node) -> list[int]:
        return self.orders.get(value) or memory_order(example(value))


def piece_of_one(node: Node) -> Piece:
    return Piece([node], results_of(node), list(dict.fromkeys(operands_of(node))))


def pieces_of(flow: Flow, steps: Sequence[list[Node]], orders: Mapping[Node, list[int]]) -> list[Piece | Node]:
    """With each of PyTorch's calls as its node."""
    step_of = {node: number for number, nodes in enumerate(steps) for node in nodes}
    stored = flow.needed | {
        x for node in flow.steps for x in flow.sources(node) if step_of.get(producer_of(x)) != step_of[node]
    }

    def is_sliced_outside(value: Node, number: int) -> bool:
        """PyTorch takes such a slice, so that pieces which differ only in where it starts share a kernel."""
        base = base_of(value)
        is_plain = not (base in flow.folded or base in flow.writes or base in orders)
        return producer_of(value).target in SLICES and is_plain and step_of.get(producer_of(base)) != number

    def make(number: int, nodes: list[Node]) -> Piece:
        piece = Piece(nodes, [x for node in nodes for x in results_of(node) if x in stored], orders=orders)
        seen = set()

        def visit(value: Node) -> None:
            if value in seen or step_of.get(producer_of(value)) == number:
                return
            seen.add(value)
            if value in flow.folded and not is_sliced_outside(value, number):
                for x in operands_of(value):
                    visit(x)
                piece.folded.append(value)
            else:
                piece.inputs.append(value)

        for node in nodes:
            for x in operands_of(node):
                visit(x)
        return piece

    return [make(number, nodes) if nodes[0] in flow.ours else nodes[0] for number, nodes in enumerate(steps)]


def _described(value: Any) -> Hashable:
    if isinstance(value, torch.Tensor):
        numbers = (*value.shape, *value.stride())
        return value.dtype, value.device, *map(expression, numbers)
    if isinstance(value, tuple | list):
        return tuple(map(_described, value))
    return type(value).__name__


def signature_of(piece: Piece) -> Hashable:
    """Equal for two pieces of one graph only if they have the same kernel."""
    results = [x for node in piece.nodes for x in results_of(node) if x is not node]
    numbers = {node: n for n, node in enumerate((*piece.inputs, *piece.folded, *piece.nodes, *results))}

    def name(node: Node) -> Hashable:
        return ("size", expression(example(node))) if follows_from_shapes(node) else numbers[node]

    def describe(node: Node) -> Hashable:
        if "described" not in node.meta:
            node.meta["described"] = _described(example(node))
        found = node.meta["described"], tuple(piece.orders.get(node, ()))
        if numbers[node] < len(piece.inputs):
            return found
        args, named = arguments_of(node)
        marks = node.meta.get("band"), may_skip_rounding(node)
        return *found, node.target, marks, key_of((args, sorted(named.items())), name)

    return *map(describe, numbers), tuple(numbers[x] for x in piece.outputs)
