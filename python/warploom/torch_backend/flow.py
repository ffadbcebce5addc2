"""Which nodes of a graph have to run, what each must wait for, and which values must exist as tensors."""

import operator
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import torch
from torch.fx import Graph, Node

from warploom.torch_backend.nodes import base_of, example, is_copy, is_view, producer_of, tensors_of, written_by
from warploom.torch_backend.rules import RULES
from warploom.torch_backend.rules.constants import POSITIONAL
from warploom.torch_backend.rules.pointwise import CASTS
from warploom.torch_backend.sizes import follows_from_shapes

aten = torch.ops.aten

_CHEAP = """
abs add bitwise_and bitwise_not bitwise_or clamp eq ge gt le logical_and logical_not logical_or lt masked_fill maximum
minimum mul ne neg rsub sub tril triu where
"""
_CHEAP_OPERATORS = {getattr(aten, name) for name in _CHEAP.split()}
_MOST_POSITIONAL_NODES = 24


def arguments_of(node: Node) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """As its rule gets them: with None for those whose elements it does not read."""
    unread = RULES[node.target].unread(node) if node.target in RULES else ()
    if not unread:
        return node.args, dict(node.kwargs)
    names = (argument.name for argument in node.target._schema.arguments)  # type: ignore[union-attr]
    args = tuple(None if name in unread else x for name, x in zip(names, node.args, strict=False))
    return args, {name: None if name in unread else x for name, x in node.kwargs.items()}


def operands_of(node: Node) -> list[Node]:
    """What a kernel needs to compute it, once for each mention."""
    found: list[Node] = []
    torch.fx.map_arg(arguments_of(node), found.append)
    return [x for x in found if not follows_from_shapes(x)]


def is_arithmetic(node: Node) -> bool:
    """Whether it works out a Python number, which the host can do at any time once it has the operands."""
    if node.op != "call_function" or node.target is operator.getitem or tensors_of(node) or node.is_impure():
        return False
    if isinstance(node.target, torch._ops.OperatorBase):
        return follows_from_shapes(node) and all(x.op == "placeholder" for x in node.all_input_nodes)
    return example(node) is not None


class Flow:
    """`ours` are the calls that kernels can compute, views included."""

    def __init__(self, graph: Graph, ours: Collection[Node]) -> None:
        self.ours = ours
        self.places = {node: place for place, node in enumerate(graph.nodes)}
        self.views = {node for node in graph.nodes if producer_of(node) in ours and is_view(node)}
        self.inputs: dict[Node, list[Node]] = {}
        """For each node that is of any use, what it reads."""
        self.needed: set[Node] = set()
        """The values that PyTorch or the caller reads. They keep the strides that tracing gave them."""
        self._find_uses(graph)
        self.writes: dict[Node, list[Node]] = defaultdict(list)
        for node in self.inputs:
            for base in written_by(node):
                self.writes[base].append(node)
        self.folded = self.views | self._cheap_nodes()
        """Each kernel that reads one of these works it out for itself."""
        self.steps = [node for node in self.inputs if self._is_step(node)]
        """The calls that have to be run, by a kernel or by PyTorch."""
        self._sources: dict[Node, list[Node]] = {}
        self.earlier = self._find_dependences()

    def _find_uses(self, graph: Graph) -> None:
        live, found = set[Node](), {}
        for node in reversed(graph.nodes):
            if node not in live and (node.op in ("placeholder", "get_attr") or not node.is_impure()):
                continue
            is_computed = node in self.ours and node not in self.views
            found[node] = operands_of(node) if is_computed else node.all_input_nodes
            live.update(found[node])
            if producer_of(node) not in self.ours or (node in self.views and node in self.needed):
                self.needed.update(found[node])
        self.inputs = dict(reversed(found.items()))

    def _cheap_nodes(self) -> set[Node]:
        """Copies, widening casts, and small formulas of positions such as masks."""
        sizes: dict[Node, int] = {}
        cheap = set()
        for node, inputs in self.inputs.items():
            if producer_of(node) not in self.ours or node in self.needed:
                continue
            tensors = [x for x in inputs if not follows_from_shapes(x)]
            is_simple = is_copy(node) or node.target in POSITIONAL or node.target in CASTS or node in self.views
            is_simple = is_simple or getattr(node.target, "overloadpacket", None) in _CHEAP_OPERATORS
            if (
                is_simple
                and (size := 1 + sum(sizes.get(x, _MOST_POSITIONAL_NODES) for x in tensors)) <= _MOST_POSITIONAL_NODES
            ):
                sizes[node] = size
                cheap.add(node)
            elif is_copy(node) or (
                node.target in CASTS and tensors and example(node).element_size() > example(tensors[0]).element_size()
            ):
                cheap.add(node)
        return cheap - self._overtaken(cheap) if self.writes else cheap

    def _overtaken(self, cheap: set[Node]) -> set[Node]:
        """Those that are still in use when what they copy is written."""
        last_use: dict[Node, int] = {}
        for node, inputs in reversed(self.inputs.items()):
            use = last_use.get(node, 0) if node in cheap or node in self.views else self.places[node]
            last_use |= {x: max(use, last_use.get(x, 0)) for x in inputs}
        return {
            node
            for node in cheap - self.views
            for x in self.inputs[node]
            for write in self.writes.get(base_of(x), ())
            if self.places[node] < self.places[write] <= last_use[node]
        }

    def _is_step(self, node: Node) -> bool:
        is_call = node.op == "call_function" and node.target is not operator.getitem
        return is_call and node not in self.folded and not is_arithmetic(node)

    def sources(self, node: Node) -> list[Node]:
        """The values that it reads, once what is folded has been seen through."""
        if node not in self._sources:
            found: dict[Node, None] = {}
            for x in self.inputs[node]:
                found |= dict.fromkeys(self.sources(x) if x in self.folded or is_arithmetic(x) else [x])
            self._sources[node] = list(found)
        return self._sources[node]

    def _find_dependences(self) -> dict[Node, list[Node]]:
        earlier: dict[Node, list[Node]] = {}
        last_write: dict[Node, Node] = {}
        readers: dict[Node, list[Node]] = defaultdict(list)
        for node in self.inputs:
            self.sources(node)  # In order, so that the recursion stays shallow.
        for node in self.steps:
            found = [maker for x in self.sources(node) if (maker := _maker_of(x)) in earlier]
            bases = [base for x in self.sources(node) if (base := base_of(x)) in self.writes]
            found += [last_write[base] for base in bases if base in last_write]
            for base in bases:
                readers[base].append(node)
            for base in written_by(node):
                found += [reader for reader in readers.pop(base, []) if reader is not node]
                last_write[base] = node
            earlier[node] = list(dict.fromkeys(found))
        return earlier


def _maker_of(value: Node) -> Node:
    while value.target is operator.getitem:
        value = producer_of(value)
    return value
