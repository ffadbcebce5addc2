"""Replays a compiled graph from a CUDA graph, by the means that PyTorch's own compiler uses."""

from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.backends.cudagraphs import get_stack_traces
from torch._inductor import cudagraph_trees
from torch._inductor.cudagraph_utils import get_placeholder_info
from torch._inductor.utils import count_tangents, get_first_incompatible_cudagraph_node
from torch.fx import GraphModule

from warploom.torch_backend.nodes import operator_name, tensors_of, written_by

Boxed = Callable[[list[Any]], Any]


def _obstacle(module: GraphModule) -> str | None:
    devices = {x.device for node in module.graph.nodes if node.users for x in tensors_of(node)}
    if [device.type for device in devices] != ["cuda"]:
        return "its tensors are not all on one GPU"
    node = get_first_incompatible_cudagraph_node(module)
    return node and f"{operator_name(node)} cannot be captured"


def _static_inputs(module: GraphModule, role: str) -> list[int]:
    """Those that stay at one address: weights, buffers, and what the forward pass saved."""
    if role == "backward":
        return list(range(count_tangents(module)))
    return list(torch._guards.TracingContext.get().fw_metadata.static_input_indices)  # type: ignore[union-attr]


def _replayed(function: Boxed, module: GraphModule, role: str) -> Boxed:
    """It records a graph for each set of sizes, at its second call with them."""
    arguments = module.graph.find_nodes(op="placeholder")
    written = {base for node in module.graph.nodes for base in written_by(node)}
    device = next(x.device for node in module.graph.nodes if node.users for x in tensors_of(node))
    static_inputs = _static_inputs(module, role)
    options = {
        "device_index": device.index,
        "is_backward": role == "backward",
        "is_inference": role == "inference",
        "stack_traces": get_stack_traces(module),
        "placeholders": tuple(get_placeholder_info(module.graph)),
        "mutated_input_idxs": tuple(number for number, node in enumerate(arguments) if node in written),
    }
    recorded: list[Boxed] = []

    def run(inputs: list[Any]) -> Any:
        if not recorded:
            recorded.append(
                cudagraph_trees.cudagraphify_impl(lambda x: list(function(x)), inputs, static_inputs, **options)
            )
        return recorded[0](inputs)

    return run


def _noting_backward_pass(function: Boxed) -> Boxed:
    """A replayed forward pass keeps its memory until it is told that the backward pass has begun."""

    def run(inputs: list[Any]) -> Any:
        if manager := cudagraph_trees.get_manager(torch.cuda.current_device(), create_if_none_exists=False):
            manager.set_to_running_backward()
        return function(inputs)

    return run


def where_possible(
    function: Boxed, module: GraphModule, role: str, forward_is_replayed: bool
) -> tuple[Boxed, str | None]:
    """With the reason, if `function` is not replayed."""
    if role == "backward" and not forward_is_replayed:
        return function, "its forward pass is not in one"
    if reason := _obstacle(module):
        return _noting_backward_pass(function) if role == "backward" else function, reason
    return _replayed(function, module, role), None
