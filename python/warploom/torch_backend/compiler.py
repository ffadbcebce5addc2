"""The back end: AOTAutograd gives ATen graphs, and their pieces become calls of kernels."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch import config as functorch_config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import Graph, GraphModule, Node

from warploom._autograd import has_tangent, in_forward_mode
from warploom._errors import Error
from warploom.torch_backend.assembly import assemble
from warploom.torch_backend.corrections import correct_tracing
from warploom.torch_backend.decompositions import decompositions
from warploom.torch_backend.donation import reuse_saved_tensors
from warploom.torch_backend.duplicates import merge_duplicates
from warploom.torch_backend.flex import spell_out_flex_attention
from warploom.torch_backend.nodes import is_view, operator_name, tensors_of
from warploom.torch_backend.obstacles import device_obstacle, mark_guessed_sizes
from warploom.torch_backend.planning import Options, Plan, plan_graph
from warploom.torch_backend.randomness import draw_from_seeds, uses_eager_streams
from warploom.torch_backend.reports import GraphReport, KernelReport, record
from warploom.torch_backend.rules.attention import drop_causal_masks, save_no_copies
from warploom.torch_backend.simplification import drop_empty_parts, simplify, spell_out_constants
from warploom.torch_backend.sizes import Symbols
from warploom.torch_backend.updates import update_in_place

# Whether each mode tunes, and whether it replays CUDA graphs.
_MODES = {
    "default": (False, False),
    "reduce-overhead": (False, True),
    "max-autotune": (True, True),
    "max-autotune-no-cudagraphs": (True, False),
}


def _report(role: str, plan: Plan, not_replayed: str | None) -> GraphReport:
    kernels = tuple(
        KernelReport(tuple(map(operator_name, piece.nodes)), launcher.translation.text)
        for piece, launcher in (step for step in plan.steps if not isinstance(step, Node))
    )
    calls = [step for step in plan.steps if isinstance(step, Node) and not is_view(step)]
    touching = [node for node in calls if any(map(tensors_of, (node, *node.all_input_nodes)))]
    left = Counter((operator_name(node), plan.reasons.get(node) or "not supported") for node in touching)
    return GraphReport(role, kernels, dict(left), not_replayed)


@dataclass
class _Compiler:
    """For one of Dynamo's graphs."""

    options: Options
    tunes: bool
    replays: bool
    is_served: bool
    """Whether kernels can run on its devices. If not, its operators are left as they were written."""
    forward_is_replayed: bool = False

    def _prepare(self, graph: Graph) -> None:
        """What needs the forward and the backward pass in one graph."""
        spell_out_constants(graph)
        drop_empty_parts(graph)
        merge_duplicates(graph)
        mark_guessed_sizes(graph)
        if self.is_served:
            drop_causal_masks(graph)
        if self.is_served and not uses_eager_streams():
            draw_from_seeds(graph)

    def partition(self, joint: GraphModule, inputs: Sequence[Any], **options: Any) -> Any:
        self._prepare(joint.graph)
        if self.is_served:
            save_no_copies(joint.graph)
        with functorch_config.patch(cse=False):
            return min_cut_rematerialization_partition(joint, inputs, **options)

    def compile(self, role: str, module: GraphModule, _inputs: Sequence[Any]) -> Any:
        graph = module.graph
        if role == "inference":  # `partition` has done this to the other graphs
            self._prepare(graph)
        Symbols(graph).answer_queries()
        simplify(graph)
        update_in_place(graph)
        graph.eliminate_dead_code()
        if role == "backward" and self.is_served and not self.replays:
            reuse_saved_tensors(graph)
        plan = plan_graph(graph, self.options, self.tunes)
        function, not_replayed = assemble(module, plan), None
        if self.replays:
            from warploom.torch_backend import replay

            function, not_replayed = replay.where_possible(function, module, role, self.forward_is_replayed)
            self.forward_is_replayed |= role == "forward" and not not_replayed
        record(_report(role, plan, not_replayed))

        def run(args: list[Any]) -> Any:
            if role == "backward" and in_forward_mode() and any(torch.is_tensor(x) and has_tangent(x) for x in args):
                raise Error(
                    "a compiled backward pass cannot take dual tensors: run the forward pass in the same dual_level"
                )
            return function(args)

        run._boxed_call = True  # type: ignore[attr-defined]
        return run


def backend(
    module: GraphModule, inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    """What `torch.compile(backend="warploom")` calls. docs/pytorch.md lists the options and the modes."""
    if (mode := mode or "default") not in _MODES:
        raise Error(f"the warploom back end has no mode '{mode}'; it has {', '.join(_MODES)}")
    if unknown := set(options or {}) - set(Options.__annotations__):
        raise Error(
            f"the warploom back end has no option '{min(unknown)}'; it has {', '.join(Options.__annotations__)}"
        )
    chosen = Options(**(options or {}))
    is_served = not any(device_obstacle(x.device, chosen.target) for x in inputs if isinstance(x, torch.Tensor))
    if is_served and "flex_attention" not in chosen.exclude:
        spell_out_flex_attention(module)
    correct_tracing(module)
    compiler = _Compiler(chosen, *_MODES[mode], is_served)
    compiled = aot_autograd(
        inference_compiler=functools.partial(compiler.compile, "inference"),
        fw_compiler=functools.partial(compiler.compile, "forward"),
        bw_compiler=functools.partial(compiler.compile, "backward"),
        partition_fn=compiler.partition,
        decompositions=decompositions(chosen.exclude) if is_served else {},
        keep_inference_input_mutations=True,
    )(module, inputs)

    def run(*args: Any) -> Any:
        """The compiled graphs know nothing of tangents, so dual tensors take the operators as they were written."""
        return module(*args) if in_forward_mode() else compiled(*args)

    return run
