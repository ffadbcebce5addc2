"""ATen's matrix products, convolution and attention."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from warploom._text.array import Array, Subscripts, computed, integer, is_float
from warploom._text.index import Index
from warploom.torch_backend.masks import Band, band_of
from warploom.torch_backend.operands import Context, Kind, Rule, along, operand, pointwise, require

aten = torch.ops.aten


def _matmul(context: Context, a: Array, b: Array) -> Array:
    batch = "b" * (a.rank - 2)
    columns = "n" * (b.rank - len(batch) - 1)
    factors = [(a, batch + "mk"), (b, batch + "k" + columns)]
    total = context.writer.contract(factors, batch + "m" + columns, context.carried)
    return total if is_float(context.type) else total.cast(context.type)


def _add_matmul(context: Context, c: Array, a: Array, b: Array, beta: Any = 1, alpha: Any = 1) -> Array:
    require(is_float(context.type), "integers")
    # Whether an alpha of 0 hides a NaN in the product depends on the library that eager mode calls.
    require(all(isinstance(n, int | float) for n in (alpha, beta)) and alpha != 0, "alpha is 0, or a factor varies")
    require(math.isfinite(alpha), "alpha is not finite, which eager mode ignores if the product is empty")

    def scaled(factor: Any, x: Array) -> Array:
        wide = x.cast(context.carried)
        return wide if factor == 1 else pointwise("({0} * {1})", wide.type, operand(factor, wide.type), wide)

    total = scaled(alpha, _matmul(context, a, b))
    # With a beta of 0, even a NaN in `c` is ignored.
    return total if beta == 0 else pointwise("({0} + {1})", total.type, total, scaled(beta, c))


def _convolution(
    context: Context,
    x: Array,
    w: Array,
    bias: Array | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    _output_padding: Sequence[int],
    groups: int,
) -> Array:
    require(not transposed and groups == 1, "transposed or in groups")
    require(is_float(context.type), "integers")
    require(all(isinstance(n, int) for n in (*stride, *padding, *dilation)), "its geometry varies")
    rank = x.rank - 2
    axes = list(zip(*([*values] * (rank // len(values)) for values in (stride, padding, dilation)), strict=True))
    spans = zip(x.shape[2:], w.shape[2:], axes, strict=True)
    extents = [(size + 2 * pad - (taps - 1) * gap - 1) // step + 1 for size, taps, (step, pad, gap) in spans]
    (*offsets, channel), fold = context.writer.fold("sum", [*w.shape[2:], w.shape[1]])

    def element(at: Subscripts) -> str:
        places = [p * step + r * gap - pad for p, r, (step, pad, gap) in zip(at[2:], offsets, axes, strict=True)]
        pixel = x.at([at[0], channel, *places])
        return fold(f"{f'pad({pixel}, 0)' if any(padding) else pixel} * {w.at([at[1], channel, *offsets])}")

    total = computed([x.shape[0], w.shape[0], *extents], context.carried, element, x, w)
    return (
        total if bias is None else pointwise("({0} + {1})", total.type, total, along(bias, 1, x.rank).cast(total.type))
    )


def _shared_heads(x: Array, q: Array) -> Array:
    """Keys or values with a head for each head of the queries."""
    if x.shape[1].same_as(q.shape[1]):
        return x
    heads, query_heads = x.shape[1].value, q.shape[1].value
    require(heads and query_heads, "the number of heads varies")
    group = (query_heads or 0) // (heads or 1)
    return x.viewed([x.shape[0], q.shape[1], *x.shape[2:]], lambda at: [at[0], at[1] // group, *at[2:]])


def _attention(context: Context, *args: Any, **named: Any) -> tuple[Array]:
    """Any of PyTorch's fused forms, which differ in the order of their arguments."""
    schema = context.node.target._schema  # type: ignore[union-attr]
    named |= dict(zip((argument.name for argument in schema.arguments), args, strict=False))
    q, mask = named["query"], named.get("attn_mask") or named.get("attn_bias")
    require(not named.get("dropout_p"), "dropout")
    require(q.rank == 4 and (mask is None or is_float(mask.type)), "not four-dimensional, or a boolean mask")
    k, v = _shared_heads(named["key"], q), _shared_heads(named["value"], q)
    writer, carried = context.writer, context.carried

    scale = named.get("scale")
    factor = (
        pointwise("rsqrt({0})", carried, integer(q.shape[3]).cast(carried))
        if scale is None
        else operand(scale, carried)
    )
    scores = pointwise("({0} * {1})", carried, writer.contract([(q, "bhid"), (k, "bhjd")], "bhij", carried), factor)
    if mask is not None:
        scores = pointwise("({0} + {1})", carried, scores, mask.cast(carried))
    band, penalty = context.node.meta.get("band", (Band(), -math.inf))
    if penalty != -math.inf:
        favoured = computed(scores.shape, "bool", lambda at: band.condition(at[2], at[3]))
        scores = pointwise("({0} + (0 if {1} else {2}))", carried, scores, favoured, operand(penalty, carried))
    visible = band if penalty == -math.inf else Band()
    if named.get("is_causal"):
        require(q.shape[2].same_as(k.shape[2]), "causal, with queries and keys of different lengths")
        visible = Band(visible.behind, min(visible.ahead or 0, 0))
    if visible != Band():
        seen = computed(scores.shape, "bool", lambda at: visible.condition(at[2], at[3]))
        scores = pointwise("({0} if {1} else -inf)", carried, scores, seen)
    scores = writer.copy(scores, "s")

    def per_row(x: Array) -> Array:
        return x.viewed([*x.shape, Index(1)], lambda at: at[:3])

    top = per_row(writer.copy(writer.reduce("max", scores, [3], carried), "top"))
    weights = writer.copy(pointwise("exp({0} - {1})", carried, scores, top), "p")
    weighted = writer.contract([(weights.cast(v.type), "bhij"), (v, "bhjd")], "bhid", carried)
    result = pointwise("({0} / {1})", carried, weighted, writer.reduce("sum", weights, [3], carried, keep=True))
    # In PyTorch a wholly masked row is zero.
    every_row_sees = mask is None and visible.shows_first_key
    return (result if every_row_sees else pointwise("(0 if {1} == -inf else {0})", carried, result, top),)


def fold_mask(node: Node) -> None:
    """Turns what an attention's mask says about positions into a condition. Only a kernel can then run `node`."""
    if _TRANSLATIONS.get(node.target) is not _attention:
        return
    for place, argument in enumerate(node.target._schema.arguments):  # type: ignore[union-attr]
        mask = node.args[place] if place < len(node.args) else node.kwargs.get(argument.name)
        if argument.name in ("attn_mask", "attn_bias") and isinstance(mask, Node):
            band, penalty, whole = band_of(mask)
            node.meta["band"] = band, penalty
            if whole:
                node.replace_input_with(mask, None)  # type: ignore[arg-type]


_TRANSLATIONS: dict[Any, Any] = {
    aten.mm.default: _matmul,
    aten.mv.default: _matmul,
    aten.bmm.default: _matmul,
    aten.addmm.default: _add_matmul,
    aten.baddbmm.default: _add_matmul,
    aten.convolution.default: _convolution,
    aten._scaled_dot_product_flash_attention_for_cpu.default: _attention,
    aten._scaled_dot_product_flash_attention.default: _attention,
    aten._scaled_dot_product_efficient_attention.default: _attention,
    aten._scaled_dot_product_cudnn_attention.default: _attention,
}
RULES = {op: Rule(Kind.PRODUCT, translate) for op, translate in _TRANSLATIONS.items()}
