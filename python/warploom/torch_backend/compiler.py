"""The back end: AOTAutograd gives ATen graphs, and their regions become calls of kernels."""

import functools
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config as functorch_config
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node

from warploom._autograd import has_tangent, in_forward_mode
from warploom._errors import Error
from warploom._kernel import Settings
from warploom.torch_backend.duplicates import merge_duplicates
from warploom.torch_backend.launch import launcher
from warploom.torch_backend.products import fold_mask
from warploom.torch_backend.regions import find_regions
from warploom.torch_backend.reports import GraphReport, KernelReport, record
from warploom.torch_backend.translation import first_result, mark_guessed_sizes, obstacle, operator_name, translate
from warploom.torch_backend.views import is_view, move_views

aten = torch.ops.aten

# PyTorch spells these out in operators that have a translation.
DECOMPOSED = [
    aten.gelu_backward,
    aten.silu_backward,
    aten.tanh_backward,
    aten.sigmoid_backward,
    aten.threshold_backward,
    aten.native_layer_norm_backward,
    aten._softmax_backward_data,
    aten._log_softmax_backward_data,
    aten.native_dropout_backward,
    aten.leaky_relu,
    aten.leaky_relu_backward,
]


@dataclass(frozen=True)
class _Options:
    target: str | None = None
    emulate: bool = False
    set: Settings = field(default_factory=dict)
    exclude: Sequence[str] = ()


def _permuted(result: torch.Tensor, axes: list[int]) -> torch.Tensor:
    """Autograd must not know it for a view, or the caller could not write to it as in eager mode."""
    return result.permute(axes).detach()


def _replace(graph: Graph, nodes: list[Node], options: _Options) -> KernelReport:
    translation = translate(nodes)
    run = launcher(nodes, translation, options.target, options.emulate, options.set)
    last = max(node for node in nodes if node.target is not operator.getitem)
    with graph.inserting_before(last):
        call = graph.call_function(run, tuple(translation.inputs))
        for number, (node, order) in enumerate(translation.outputs):
            result = call if len(translation.outputs) == 1 else graph.call_function(operator.getitem, (call, number))
            if order != sorted(order):
                result = graph.call_function(_permuted, (result, [order.index(n) for n in sorted(order)]))
            result.meta["val"] = node.meta["val"]
            node.replace_all_uses_with(result)
    operators = tuple(operator_name(node) for node in nodes if node.target is not operator.getitem)
    for node in reversed(nodes):
        graph.erase_node(node)
    return KernelReport(operators, translation.text)


def _prepare(graph: Graph) -> None:
    """What needs the forward and the backward pass in one graph."""
    merge_duplicates(graph)
    mark_guessed_sizes(graph)


def _compile(role: str, options: _Options, module: GraphModule, _inputs: Sequence[Any]) -> Any:
    graph = module.graph
    if role == "inference":  # `_partition` has done this to the other graphs
        _prepare(graph)
    move_views(graph, options.exclude)
    calls = [node for node in graph.nodes if isinstance(node.target, torch._ops.OpOverload) and not is_view(node)]
    obstacles = {node: "excluded" if operator_name(node) in options.exclude else obstacle(node) for node in calls}
    for node, reason in obstacles.items():
        if reason is None:
            fold_mask(node)
    graph.eliminate_dead_code()
    obstacles = {node: obstacles[node] for node in graph.nodes if node in obstacles}
    left = Counter(
        (operator_name(node), reason)
        for node, reason in obstacles.items()
        if reason and isinstance(first_result(node), torch.Tensor)
    )
    regions = find_regions(graph, {node for node, reason in obstacles.items() if reason is None})
    record(GraphReport(role, tuple(_replace(graph, nodes, options) for nodes in regions), dict(left)))
    graph.lint()
    module.recompile()

    def backward(*args: Any) -> Any:
        if in_forward_mode() and any(isinstance(x, torch.Tensor) and has_tangent(x) for x in args):
            raise Error(
                "a compiled backward pass cannot take dual tensors: run the forward pass in the same dual_level"
            )
        return module.forward(*args)

    return make_boxed_func(backward if role == "backward" else module.forward)


def _partition(joint: GraphModule, inputs: Sequence[Any], **options: Any) -> Any:
    _prepare(joint.graph)
    with functorch_config.patch(cse=False):
        return min_cut_rematerialization_partition(joint, inputs, **options)


def backend(
    module: GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    """What `torch.compile(backend="warploom")` calls. docs/pytorch.md lists the options."""
    if mode is not None:
        raise Error(f"the warploom back end has no mode '{mode}'")
    if unknown := set(options or {}) - set(_Options.__annotations__):
        raise Error(
            f"the warploom back end has no option '{min(unknown)}'; it has {', '.join(_Options.__annotations__)}"
        )
    chosen = _Options(**(options or {}))
    compiled = aot_autograd(
        inference_compiler=functools.partial(_compile, "inference", chosen),
        fw_compiler=functools.partial(_compile, "forward", chosen),
        bw_compiler=functools.partial(_compile, "backward", chosen),
        partition_fn=_partition,
        decompositions=get_decompositions(DECOMPOSED),
    )(module, inputs)

    def run(*args: Any) -> Any:
        """The compiled graphs know nothing of tangents, so dual tensors take the operators as they were written."""
        return module(*args) if in_forward_mode() else compiled(*args)

    return run
