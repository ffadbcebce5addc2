"""`flex_attention` for inference, as the math that it stands for. The compiler fuses that like any other attention."""

import torch
from torch._higher_order_ops.flex_attention import flex_attention, sdpa_dense
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves


def spell_out_flex_attention(module: GraphModule) -> None:
    """In Dynamo's graph. Training keeps the operator, since autograd would save every score of the math."""
    for node in module.graph.find_nodes(op="call_function", target=flex_attention):
        results = tree_leaves(node.meta.get("example_value"))
        if not any(isinstance(x, torch.Tensor) and x.requires_grad for x in results):
            node.target = sdpa_dense
            module.recompile()
