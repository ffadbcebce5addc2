"""Some nodes of an ATen graph as the text of one kernel."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from warploom._errors import Error
from warploom._libraries import type_of
from warploom._text.array import Array, Storage, scalar
from warploom._text.index import Index, size
from warploom._text.writer import Writer
from warploom.torch_backend import pointwise, products, reductions
from warploom.torch_backend.operands import Context, Unsupported, require

RULES = pointwise.RULES | reductions.RULES | products.RULES


@dataclass(frozen=True)
class Translation:
    text: str
    inputs: list[Node]
    outputs: list[tuple[Node, list[int]]]
    """Each with its axes in the order that the kernel's result has them."""


def operator_name(node: Node) -> str:
    return str(getattr(node.target, "overloadpacket", None) or getattr(node.target, "__name__", node.target))


def first_result(node: Node) -> Any:
    value = node.meta.get("val")
    return value[0] if isinstance(value, tuple | list) and value else value


def _hint(number: Any) -> int:
    """Its value in the example, without making the graph depend on that."""
    value = number if isinstance(number, int) else number.node.hint
    require(value is not None, "a size depends on data")
    return int(value)


def memory_order(tensor: torch.Tensor) -> list[int]:
    """Its axes, outermost first. Later views rely on the strides that tracing gave it."""
    moving = [axis for axis in range(tensor.dim()) if _hint(tensor.shape[axis]) != 1]
    ordered = iter(sorted(moving, key=lambda axis: -_hint(tensor.stride(axis))))
    return [next(ordered) if axis in moving else axis for axis in range(tensor.dim())]


class _Kernel:
    """Names come from positions, not from the graph, so that a model's equal layers share their kernels."""

    def __init__(self) -> None:
        self.writer = Writer()
        self.values: dict[Node, Any] = {}
        self.parameters: dict[Node, str] = {}
        self._sizes: dict[str, Index] = {}

    def _extent(self, extent: Any) -> Index:
        if isinstance(extent, int) or extent.node.expr.is_number:
            return Index(_hint(extent))
        if (key := str(extent.node.expr)) not in self._sizes:
            self._sizes[key] = size(self.writer.fresh(f"N{len(self._sizes)}"))
        return self._sizes[key]

    def value(self, node: Node) -> Any:
        if node not in self.values:
            example, name = node.meta.get("val"), self.writer.fresh(f"x{len(self.parameters)}")
            if isinstance(example, torch.Tensor):
                storage = Storage(name, type_of(example.dtype), tuple(map(self._extent, example.shape)))
                self.values[node], self.parameters[node] = storage.whole(), storage.declaration()
            else:
                require(isinstance(example, int | float | torch.SymInt | torch.SymFloat), "an argument is not a number")
                type_name = "i64" if isinstance(example, int | torch.SymInt) else "f64"
                self.values[node], self.parameters[node] = scalar(name, type_name, weak=True), f"{name}: {type_name}"
        return self.values[node]

    def rounded(self, node: Node) -> Any:
        """Its value as it would be in memory."""
        example = node.meta["val"]
        return self.value(node).cast(type_of(example.dtype)) if isinstance(example, torch.Tensor) else self.value(node)

    def compute(self, node: Node, region: Sequence[Node]) -> None:
        read = self.rounded if node.target in RULES and RULES[node.target].rounds_operands else self.value
        args: Any = map_arg(node.args, read)
        named: Any = map_arg(node.kwargs, read)
        if node.target is operator.getitem:
            require(args[1] < len(args[0]), "its further results are needed")
            result = args[0][args[1]]
        else:
            context = Context(self.writer, node, type_of(first_result(node).dtype))
            result = RULES[node.target].translate(context, *args, **named)
        inside = sum(max(user.args.count(node), 1) for user in node.users if user in region)
        uses = inside + any(user not in region for user in node.users)
        if (
            isinstance(result, Array)
            and result.storage is None
            and (uses > 1 or (inside and node.target in reductions.RULES))
        ):
            result = self.writer.copy(result)
        self.values[node] = result

    def result(self, node: Node, order: list[int]) -> Storage:
        value: Array = self.values[node]
        shape = [value.shape[axis] for axis in order]
        target = self.writer.declare("y", type_of(node.meta["val"].dtype), shape)
        self.writer.store(target.viewed(value.shape, lambda at: [at[axis] for axis in order]), value)
        assert target.storage is not None
        return target.storage


def translate(nodes: Sequence[Node]) -> Translation:
    kernel = _Kernel()
    for node in nodes:
        kernel.compute(node, nodes)
    needed = [node for node in nodes if any(user not in nodes for user in node.users)]
    outputs = [(node, memory_order(node.meta["val"])) for node in needed]
    results = [kernel.result(node, order) for node, order in outputs]
    names = [operator_name(node).split(".")[-1].strip("_") for node in nodes if node.target is not operator.getitem]
    text = kernel.writer.kernel("_".join([*dict.fromkeys(names)][:3]), list(kernel.parameters.values()), results)
    return Translation(text, list(kernel.parameters), outputs)


def mark_guessed_sizes(graph: Graph) -> None:
    """PyTorch traces `_unique` by running it on zeros, so what follows from it may have another shape at a call."""
    for node in graph.nodes:
        if node.target is torch.ops.aten._unique.default or any("guessed" in x.meta for x in node.all_input_nodes):
            node.meta["guessed"] = True


def obstacle(node: Node) -> str | None:
    """Why `node` cannot be in a kernel, if it cannot."""
    if node.target not in RULES:
        return "not supported"
    examples = [first_result(n) for n in (node, *node.all_input_nodes)]
    tensors = [example for example in examples if isinstance(example, torch.Tensor)]
    try:
        require(isinstance(examples[0], torch.Tensor) and node.users, "it gives no tensor")
        require("guessed" not in node.meta, "a size depends on data")
        require(len({tensor.device for tensor in tensors}) == 1, "its tensors are on several devices")
        require(tensors[0].device.type in ("cpu", "cuda"), f"it is on the device '{tensors[0].device.type}'")
        require(all(tensor.layout == torch.strided for tensor in tensors), "a tensor is not strided")
        translate([node, *(user for user in node.users if user.target is operator.getitem)])
    except (Unsupported, Error) as reason:
        return str(reason)
    return None
