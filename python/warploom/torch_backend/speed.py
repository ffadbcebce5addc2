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
# A multiplication of cuDNN's depthwise convolution takes about as long as moving this many bytes.
_DEPTHWISE_BYTES = 0.7
_DOUBTFUL_SLOWNESS = 1.5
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


def _multiplications(product: Node) -> int:
    """Roughly: they only share out the compiler's own count among a piece's products."""
    given, result = example(named_arguments(product)), elements_in(tensors_of(results_of(product)[0])[0])
    if product.target in convolutions.RULES:
        coarse = given["input"] if given["transposed"] else given.get("grad_output", tensors_of(product)[0])
        return elements_in(coarse) * elements_in(given["weight"]) // hint(given["weight"].shape[0])
    matrices = [x for operand in operands_of(product) for x in tensors_of(operand) if x.dim() > 1]
    return result * hint(matrices[-1].shape[-2])


def _pytorchs_time(piece: Piece, estimate: Estimate) -> float:
    """Elementwise work beside other work counts as one pass, since a kernel of its own could always do that well."""

    def traffic_us(node: Node) -> float:
        return float(RULES[node.target].eager_passes) * _bytes_moved(node) / estimate.bytes_per_us + _LAUNCH_US

    light = [node for node in (*piece.nodes, *piece.folded) if not is_view(node) and RULES[node.target].kind in LIGHT]
    heavy = [node for node in piece.nodes if RULES[node.target].kind not in LIGHT]
    counts = {node: _multiplications(node) for node in heavy if RULES[node.target].kind is Kind.PRODUCT}
    arithmetic_us = {
        node: _arithmetic_slowness(node) * estimate.arithmetic_us * count / sum(counts.values())
        for node, count in counts.items()
    }
    for node, count in counts.items():
        if node.target in convolutions.RULES and convolutions.is_depthwise(node):
            arithmetic_us[node] = count * _DEPTHWISE_BYTES / estimate.bytes_per_us
    of_light = sum(map(traffic_us, light))
    of_light = min(of_light, 2 * estimate.memory_us + _LAUNCH_US * len(light)) if heavy else of_light
    return float(of_light + sum(max(traffic_us(node), arithmetic_us.get(node, 0)) for node in heavy))


def may_gain_apart(piece: Piece, estimate: Estimate) -> bool:
    """Whether it is far slower than a perfect launch for each of its heavy nodes would be."""
    heavy = [node for node in piece.nodes if RULES[node.target].kind not in LIGHT]
    perfect_us = estimate.arithmetic_us + sum(_bytes_moved(node) / estimate.bytes_per_us + _LAUNCH_US for node in heavy)
    return len(heavy) > 1 and estimate.microseconds > _DOUBTFUL_SLOWNESS * perfect_us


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
