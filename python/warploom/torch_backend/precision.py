"""How exactly a kernel has to compute, to do as well as eager mode."""

from collections.abc import Callable, Sequence

import torch
from torch.fx import Node

from warploom.torch_backend.nodes import elements_in, example, is_view, tensors_of
from warploom.torch_backend.rules import RULES, convolutions
from warploom.torch_backend.rules.operands import Kind

_HALVES = (torch.bfloat16, torch.float16)
# A result this many times smaller than a kernel's 16-bit results is a statistic of them, such as a row's norm.
_STATISTIC_SHARE = 16


def _products_allow_tf32() -> bool:
    return bool(torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32")


def _convolutions_allow_tf32() -> bool:
    """Without cuDNN, eager mode convolves by matrix products."""
    if not torch._C._get_cudnn_enabled():
        return _products_allow_tf32()
    return bool(torch._C._get_fp32_precision_getter("cuda", "conv") == "tf32")


def tf32_switch(nodes: Sequence[Node]) -> Callable[[], bool] | None:
    """What tells whether eager mode would now round these nodes' factors to TF32. None if it never would."""
    for node in nodes:
        result = tensors_of(node)[0]
        if RULES[node.target].kind is Kind.PRODUCT and result.is_cuda and result.dtype == torch.float32:
            return _convolutions_allow_tf32 if node.target in convolutions.RULES else _products_allow_tf32
    return None


def may_approximate(results: Sequence[Node]) -> bool:
    """Whether a kernel's wide results are only masks, places and statistics that go with its 16-bit results."""
    tensors = [example(result) for result in results]
    narrow = max((elements_in(x) for x in tensors if x.dtype in _HALVES), default=0)
    wide = [elements_in(x) for x in tensors if x.is_floating_point() and x.dtype not in _HALVES]
    return narrow > 0 and _STATISTIC_SHARE * max(wide, default=0) <= narrow


def follows_products(nodes: Sequence[Node]) -> bool:
    """Whether each is a product or computed from one. Rounding to TF32 then errs more than any approximation."""
    following: set[Node] = set()

    def follows(node: Node) -> bool:
        return node in following or (is_view(node) and follows(node.all_input_nodes[0]))

    for node in nodes:
        if RULES[node.target].kind is not Kind.PRODUCT and not any(map(follows, node.all_input_nodes)):
            return False
        following.add(node)
    return True
