"""ATen's matrix products."""

import math
from typing import Any

import torch

from warploom._text.array import Array, Subscripts, computed, is_float
from warploom._text.index import Atom, Index, counter
from warploom.torch_backend.rules.operands import Context, Kind, operand, pointwise, require, rules_of
from warploom.torch_backend.rules.views import selected

aten = torch.ops.aten


def _matmul(context: Context, a: Array, b: Array, _dtype: Any = None) -> Array:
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


def _dot(context: Context, a: Array, b: Array) -> Array:
    total = context.writer.contract([(a, "k"), (b, "k")], "", context.carried)
    return total if is_float(context.type) else total.cast(context.type)


def _scaled_matmul(
    context: Context,
    a: Array,
    b: Array,
    scale_a: Array,
    scale_b: Array,
    bias: Array | None = None,
    scale_result: Array | None = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
) -> Array:
    require(scale_result is None and not context.type.startswith("f8"), "its result is scaled")
    for scale, extents in ((scale_a, (a.shape[0], Index(1))), (scale_b, (Index(1), b.shape[1]))):
        is_one = all(extent.value == 1 for extent in scale.shape)
        fits = scale.rank == 2 and all(x.same_as(y) for x, y in zip(scale.shape, extents, strict=True))
        require(scale.type == "f32" and scale.rank <= 2 and (is_one or fits), "its scales are for blocks")
    total = pointwise("({0} * {1} * {2})", "f32", _matmul(context, a, b), scale_a, scale_b)
    return total if bias is None else pointwise("({0} + {1})", "f32", total, bias.cast("f32"))


def _grouped_matmul(
    context: Context, a: Array, b: Array, ends: Array | None = None, bias: Any = None, out_dtype: Any = None
) -> Array:
    """`ends` says where each group stops: along the rows, the columns or the depth, by the operands' ranks."""
    require(bias is None, "it has a bias")
    if ends is None:
        return _matmul(context, a, b)
    writer = context.writer

    def start(at: Subscripts) -> str:
        return f"({ends.at([at[0] - 1])} if {at[0]} > 0 else 0)"

    starts = writer.copy(computed([ends.shape[0] + 1], ends.type, start, ends), "starts")
    member = Index.of(Atom(writer.fresh("member")))

    def members(group: Index) -> str:
        return f"{member} in {starts.at([group])}..{starts.at([group + 1])}"

    def term(at: Subscripts) -> str:
        return f"sum({a.at([at[1], member])} * {b.at([member, at[2]])} for {members(at[0])})"

    if a.rank == b.rank:
        return computed(context.shape, context.carried, term, a, b, starts)
    result, group = context.declare(0), counter(writer.fresh("group"), ends.shape[0])
    if a.rank == 2:
        axis, factors = 0, [(selected(a, 0, member), "k"), (selected(b, 0, group), "kn")]
    else:
        axis, factors = 1, [(selected(a, 0, group), "nk"), (selected(b, 1, member), "k")]
    with writer.nested(f"for {group} in 0..{ends.shape[0].operand}"), writer.nested(f"for {members(group)}"):
        writer.store(selected(result, axis, member), writer.contract(factors, "n", context.carried))
    return result


RULES = {
    **rules_of(
        Kind.PRODUCT,
        {
            **dict.fromkeys((aten.mm.default, aten.mv.default, aten.bmm.default, aten._int_mm.default), _matmul),
            **dict.fromkeys((aten.mm.dtype, aten.bmm.dtype), _matmul),
            **dict.fromkeys((aten.addmm.default, aten.addmv.default, aten.baddbmm.default), _add_matmul),
            aten._scaled_mm.default: _scaled_matmul,
            aten._grouped_mm.default: _grouped_matmul,
        },
        eager_passes=1.3,
    ),
    **rules_of(Kind.REDUCTION, {aten.dot.default: _dot}),
}
