"""The back end: AOTAutograd gives ATen graphs, and their regions become calls of kernels."""

import functools
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.compile_utils import fx_graph_cse
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node

from warploom._errors import Error
from warploom._kernel import Kernel, Settings, kernel
from warploom.torch_backend.products import fold_mask
from warploom.torch_backend.regions import find_regions
from warploom.torch_backend.reports import GraphReport, KernelReport, record
from warploom.torch_backend.translation import first_result, obstacle, operator_name, translate
from warploom.torch_backend.views import is_view, move_views

aten = torch.ops.aten

# PyTorch spells these out in operators that have a translation.
_DECOMPOSED = [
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


@functools.cache
def _kernel(text: str, target: str, emulate: bool, settings: tuple[tuple[str, Any], ...]) -> Kernel:
    return kernel(text, target=target, emulate=emulate, set=dict(settings))


def _aligned(value: Any) -> Any:
    """Weights that are mapped from a file may start at any byte."""
    return value.clone() if isinstance(value, torch.Tensor) and value.data_ptr() % value.element_size() else value


def _runner(compiled: Kernel, on_host: bool) -> Callable[..., Any]:
    def run(*args: Any) -> Any:
        return compiled(*(map(_aligned, args) if on_host else args))

    run.__name__ = run.__qualname__ = compiled.name
    return run


def _replace(graph: Graph, nodes: list[Node], options: _Options) -> KernelReport:
    translation = translate(nodes)
    example = first_result(nodes[0])
    settings = dict(options.set)
    if example.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32":
        settings.setdefault("tf32", True)
    target = options.target or ("auto" if example.is_cuda else "cpu")
    compiled = _kernel(translation.text, target, options.emulate, tuple(settings.items()))
    last = max(node for node in nodes if node.target is not operator.getitem)
    with graph.inserting_before(last):
        call = graph.call_function(_runner(compiled, not example.is_cuda), tuple(translation.inputs))
        for number, (node, order) in enumerate(translation.outputs):
            result = call if len(translation.outputs) == 1 else graph.call_function(operator.getitem, (call, number))
            if order != sorted(order):
                result = graph.call_function(aten.permute.default, (result, [order.index(n) for n in sorted(order)]))
            result.meta["val"] = node.meta["val"]
            node.replace_all_uses_with(result)
    operators = tuple(operator_name(node) for node in nodes if node.target is not operator.getitem)
    for node in reversed(nodes):
        graph.erase_node(node)
    return KernelReport(operators, translation.text)


def _compile(role: str, options: _Options, module: GraphModule, _inputs: Sequence[Any]) -> Any:
    if role == "inference":  # the partitioner has done this to the other graphs
        module.graph = fx_graph_cse(module.graph)
    graph = module.graph
    move_views(graph)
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
    return make_boxed_func(module.forward)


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
    return aot_autograd(
        inference_compiler=functools.partial(_compile, "inference", chosen),
        fw_compiler=functools.partial(_compile, "forward", chosen),
        bw_compiler=functools.partial(_compile, "backward", chosen),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=get_decompositions(_DECOMPOSED),
    )(module, inputs)
