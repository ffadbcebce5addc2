"""Whether a piece is expected to be slower as a kernel than as PyTorch's own calls."""

import math
from typing import NamedTuple

import torch
from torch.fx import Node

from warploom.torch_backend.flow import operands_of
from warploom.torch_backend.nodes import (
    bytes_in,
    elements_in,
    example,
    hint,
    is_view,
    is_write,
    named_arguments,
    results_of,
    tensors_of,
)
from warploom.torch_backend.piece import Piece
from warploom.torch_backend.rules import RULES, attention, convolutions
from warploom.torch_backend.rules.indexing import GATHERS
from warploom.torch_backend.rules.operands import LIGHT, Kind

aten = torch.ops.aten

_LAUNCH_US = 3.0
# Both estimates are rough, and a call that stays with PyTorch also splits the fusions around it.
_MARGIN = 1.25
_ALLOWANCE_US = 8.0
# PyTorch's kernels too do not keep up with memory when they have functions to compute.
_LEAST_PASSES = 1.5
_FULL_CHANNELS = 96
_MOST_EMPTY = 8
_MISALIGNED_SLOWNESS = 3
_LARGE_ON_HOST = 2**16
_MOST_SCORES_ON_HOST = 2**24


class Estimate(NamedTuple):
    """The compiler's, for one call on a GPU."""

    microseconds: float
    memory_us: float
    """The least time for moving the arguments."""
    arithmetic_us: float
    """The least time for the arithmetic."""
    bytes_per_us: float
    warning: str


def _bytes_moved(node: Node) -> int:
    operands = [bytes_in(x) for operand in operands_of(node) for x in tensors_of(operand)]
    if is_write(node):
        return 2 * sum(operands[1:])
    results = sum(bytes_in(x) for result in results_of(node) for x in tensors_of(result))
    return results + sum(min(size, results) if node.target in GATHERS else size for size in operands)


def _is_aligned(matrix: torch.Tensor) -> bool:
    return matrix.dim() != 2 or max(map(hint, matrix.stride())) * matrix.element_size() % 16 == 0


def _arithmetic_slowness(product: Node) -> float:
    """cuDNN's tiles are partly empty where a group has few channels, and cuBLAS is slow on misaligned rows."""
    slowness = RULES[product.target].eager_arithmetic
    if product.target in convolutions.RULES:
        given = example(named_arguments(product))
        sides = hint(given["weight"].shape[0]) // given["groups"], hint(given["weight"].shape[1])
        slowness *= math.prod(min(max(_FULL_CHANNELS / side, 1), _MOST_EMPTY) for side in sides)
    elif not all(_is_aligned(x) for node in (product, *operands_of(product)) for x in tensors_of(node)[:1]):
        slowness *= _MISALIGNED_SLOWNESS
    return float(slowness)


def _pytorchs_time(piece: Piece, estimate: Estimate) -> float:
    """Elementwise work beside other work counts as one pass, since a kernel of its own could always do that well."""

    def traffic_us(nodes: list[Node]) -> float:
        moved = sum(RULES[node.target].eager_passes * _bytes_moved(node) for node in nodes)
        return moved / estimate.bytes_per_us + _LAUNCH_US * len(nodes)

    products = [node for node in piece.nodes if RULES[node.target].kind is Kind.PRODUCT]
    light = [node for node in piece.nodes if RULES[node.target].kind in LIGHT]
    others = [node for node in piece.nodes if node not in products and node not in light]
    slowness = max(map(_arithmetic_slowness, products), default=0)
    of_light = traffic_us([*light, *(node for node in piece.folded if not is_view(node))])
    if products or others:
        of_light = min(of_light, 2 * estimate.memory_us + _LAUNCH_US * len(light))
    return max(traffic_us(products), slowness * estimate.arithmetic_us) + traffic_us(others) + of_light


def slowness_of(piece: Piece, estimate: Estimate) -> str | None:
    """The reason for the report, if the kernel is too slow."""
    theirs = max(_pytorchs_time(piece, estimate), _LEAST_PASSES * estimate.memory_us)
    if estimate.microseconds <= _MARGIN * theirs + _ALLOWANCE_US:
        return None
    reason = f"a kernel would take about {estimate.microseconds:.0f} us, and PyTorch about {theirs:.0f} us"
    return f"{reason}: {estimate.warning}" if estimate.warning else reason


def slowness_on_host(node: Node) -> str | None:
    """The `cpu` target has no estimates. These are the large calls for which it is known to have no good plan."""
    if node.target not in (*convolutions.RULES, *attention.FORWARD, *attention.BACKWARD, aten.topk.default):
        return None
    given = example(named_arguments(node))
    if node.target is aten.topk.default:
        return "on a CPU it would sort whole rows" if elements_in(given["self"]) > _LARGE_ON_HOST else None
    if node.target in convolutions.RULES:
        is_grouped = given["groups"] > 1 and hint(given["weight"].shape[1]) > 1
        is_slow = is_grouped and elements_in(given["input"]) > _LARGE_ON_HOST
        return "on a CPU its groups would run as plain loops" if is_slow else None
    scores = math.prod(map(hint, given["query"].shape[:-1])) * hint(given["key"].shape[-2])
    return "on a CPU it would store all its scores" if scores > _MOST_SCORES_ON_HOST else None
