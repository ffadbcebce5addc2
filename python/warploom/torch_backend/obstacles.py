"""Why a call cannot be in a kernel at all. `speed.py` says why one should not be."""

import functools
from collections import Counter
from collections.abc import Collection, Hashable

import torch
from torch.fx import Graph, Node

from warploom._errors import Error
from warploom._kernel import kernel
from warploom.torch_backend.decompositions import DTYPES
from warploom.torch_backend.flow import operands_of
from warploom.torch_backend.launch import layout_of
from warploom.torch_backend.nodes import (
    base_of,
    elements_in,
    has_known_sizes,
    hint,
    is_dense,
    is_view,
    operator_name,
    results_of,
    tensors_of,
    written_by,
)
from warploom.torch_backend.piece import piece_of_one, signature_of
from warploom.torch_backend.rules import RULES
from warploom.torch_backend.rules.operands import Kind, Unsupported, require
from warploom.torch_backend.sizes import Symbols, expression
from warploom.torch_backend.translation import first_draft

aten = torch.ops.aten


@functools.cache
def device_obstacle(device: torch.device, target: str | None) -> str | None:
    if device.type not in ("cpu", "cuda"):
        return f"it is on the device '{device.type}'"
    if device.type == "cuda" and target is None:
        try:
            probe = kernel("kernel probe(x: f32[1]) -> (y: f32[1]) { y[i] = x[i] }")
            probe.target(layout_of(device, torch.float32, (1,), (1,)))
        except Error as error:
            return str(error).splitlines()[0]
    return None


def mark_guessed_sizes(graph: Graph) -> None:
    """PyTorch traces `_unique` by running it on zeros, so what follows from it may have another shape at a call."""
    for node in graph.nodes:
        if node.target is aten._unique.default or any("guessed" in x.meta for x in node.all_input_nodes):
            node.meta["guessed"] = True


def main_device(graph: Graph) -> torch.device | None:
    """The accelerator with the most calls, or else the CPU."""
    counts = Counter(x.device for node in graph.nodes if node.op == "call_function" for x in tensors_of(node))
    return max(counts, key=lambda device: (device.type != "cpu", counts[device]), default=None)


class _Checker:
    def __init__(self, graph: Graph, device: torch.device | None) -> None:
        self._device, self._symbols = device, Symbols(graph)
        self._names_strides = any("as_strided" in operator_name(node) for node in graph.nodes)
        self._known: dict[Hashable, str | None] = {}

    def _check_tensors(self, node: Node) -> None:
        results = [x for result in results_of(node) for x in tensors_of(result)]
        require(results, "it gives no tensor")
        operands = [x for operand in operands_of(node) for x in tensors_of(operand)]
        require(all(x.layout == torch.strided for x in results + operands), "a tensor is not strided")
        for x in results + operands:
            require(x.dtype in DTYPES, f"arrays of {str(x.dtype).removeprefix('torch.')} are not supported")
        is_known = "guessed" not in node.meta and all(map(has_known_sizes, results + operands))
        require(is_known, "a size depends on data")
        varying = [extent for x in results + operands for extent in x.shape if not isinstance(expression(extent), int)]
        require(1 not in map(hint, varying), "a size that varies is 1, and may broadcast")
        require(all(map(elements_in, results + operands)), "a tensor is empty")
        require(results[0].device == self._device, f"it is on {results[0].device}, and the graph on {self._device}")
        takes_numbers = RULES[node.target].kind is Kind.POINTWISE or node.target is aten.where.self
        strangers = [x for x in operands + results if x.device != self._device]
        are_numbers = takes_numbers and all(x.is_cpu and not x.dim() for x in strangers)
        require(not strangers or are_numbers, "its tensors are on several devices")
        if is_view(node):
            return
        require(all(x.dtype != torch.float8_e5m2 for x in results), "PyTorch's casts to this type do not saturate")
        require(all(base.op == "placeholder" for base in written_by(node)), "it writes to an intermediate")
        if self._names_strides and not written_by(node):
            require(all(is_dense(x) and x.storage_offset() == 0 for x in results), "a later view needs its strides")

    def _translation_obstacle(self, node: Node) -> str | None:
        piece = piece_of_one(node)
        if (signature := signature_of(piece)) not in self._known:
            try:
                sizes = first_draft(piece).sizes.values()
                require(all(map(self._symbols.give, sizes)), "the graph's arguments do not give one of its sizes")
                self._known[signature] = None
            except (Unsupported, Error) as reason:
                self._known[signature] = str(reason)
            except (TypeError, AttributeError) as error:  # Another release of PyTorch may pass other arguments.
                self._known[signature] = f"its translation refused the arguments: {error}"
        return self._known[signature]

    def obstacle(self, node: Node) -> str | None:
        if node.target not in RULES:
            return "it draws the seeds for the kernels' random numbers" if "seeds" in node.meta else "not supported"
        try:
            self._check_tensors(node)
        except Unsupported as reason:
            return str(reason)
        return self._translation_obstacle(node)


def find_obstacles(graph: Graph, target: str | None, excluded: Collection[str]) -> dict[Node, str | None]:
    """For each call of an operator, the reason why it stays with PyTorch, or None."""
    device = main_device(graph)
    checker, for_all = _Checker(graph, device), device and device_obstacle(device, target)
    found = {
        node: for_all or ("excluded" if operator_name(node) in excluded else checker.obstacle(node))
        for node in graph.nodes
        if isinstance(node.target, torch._ops.OperatorBase)
    }
    hidden = {base_of(node) for node, reason in found.items() if reason and is_view(node)}
    for node in found:
        if hidden.intersection(written_by(node)):
            found[node] = found[node] or "PyTorch has a view of what it writes"
    return found
