"""ATen's reductions, softmax and layer normalisation."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from warploom._text.array import Array, Subscripts, integer, is_float
from warploom._text.index import Index, product
from warploom.torch_backend.operands import Context, Kind, Rule, axes_in, converted, operand, pointwise, require

aten = torch.ops.aten


def _reduce(name: str, context: Context, x: Array, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Array:
    require(context.type != "bool", "a reduction into booleans")
    terms = (x if dtype is None else converted(x, context.type)).cast(context.carried)
    result = context.writer.reduce(name, terms, axes_in(dim, x.rank), context.carried, keepdim)
    return result if is_float(context.type) else result.cast(context.type)


def _mean(context: Context, x: Array, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Array:
    count = integer(product(x.shape[axis] for axis in axes_in(dim, x.rank))).cast(context.carried)
    return pointwise("({0} / {1})", context.carried, _reduce("sum", context, x, dim, keepdim, dtype), count)


def _per_row(context: Context, value: Array, axes: Sequence[int], stem: str) -> Array:
    """`value`, whose `axes` have one element, computed once for each row."""
    kept = [axis for axis in range(value.rank) if axis not in axes]

    def spread(at: Subscripts) -> Subscripts:
        return [at[kept.index(axis)] if axis in kept else Index(0) for axis in range(value.rank)]

    held = context.writer.copy(value.viewed([value.shape[axis] for axis in kept], spread), stem)
    return replace(held.viewed(value.shape, lambda at: [at[axis] for axis in kept]), storage=None)


def _row_statistic(
    context: Context, name: str, x: Array, axes: Sequence[int], stem: str, template: str = "{0}", *more: Array
) -> Array:
    """`template` of a reduction over `axes`, shaped to broadcast against `x`."""
    reduced = context.writer.reduce(name, x, axes, x.type, keep=True)
    return _per_row(context, pointwise(template, x.type, reduced, *more), axes, stem)


def _softmax(template: str, context: Context, x: Array, dim: int, dtype: Any = None) -> Array:
    x = converted(x, context.type) if isinstance(dtype, torch.dtype) else x
    wide, axes = context.once(x, "scores").cast(context.carried), axes_in(dim, x.rank)
    top = _row_statistic(context, "max", wide, axes, "top")
    total = _row_statistic(context, "sum", pointwise("exp({0} - {1})", wide.type, wide, top), axes, "total")
    return pointwise(template, wide.type, wide, top, total)


def _moments(context: Context, x: Array, axes: Sequence[int]) -> tuple[Array, Array]:
    """The mean and the variance, by the corrected two-pass algorithm.

    The first sum's rounding error may exceed the row's spread. The mean of the residuals is that error, and it is
    summed in the same pass as their squares.
    """
    count = integer(product(x.shape[axis] for axis in axes)).cast(x.type)

    def average(terms: Array, stem: str) -> Array:
        return _row_statistic(context, "sum", terms, axes, stem, "({0} / {1})", count)

    estimate = average(x, "estimate")
    residuals = pointwise("({0} - {1})", x.type, x, estimate)
    error, square = average(residuals, "error"), average(pointwise("({0} * {0})", x.type, residuals), "square")
    variance = pointwise("(0 if {0} <= {1} * {1} else {0} - {1} * {1})", x.type, square, error)
    return pointwise("({0} + {1})", x.type, estimate, error), variance


def _layer_norm(
    context: Context, x: Array, shape: Sequence[Any], weight: Array | None, bias: Array | None, eps: float
) -> tuple[Array, Array, Array]:
    carried, axes = context.carried, range(x.rank - len(shape), x.rank)
    wide = context.once(x, "x").cast(carried)
    mean, variance = _moments(context, wide, axes)
    mean = _per_row(context, mean, axes, "mean")
    scale = _per_row(context, pointwise("rsqrt({0} + {1})", carried, variance, operand(eps, carried)), axes, "scale")
    y = pointwise("(({0} - {1}) * {2})", carried, wide, mean, scale)
    for template, term in (("({0} * {1})", weight), ("({0} + {1})", bias)):
        y = y if term is None else pointwise(template, carried, y, term.cast(carried))
    return y, mean, scale


_TRANSLATIONS: dict[Any, Any] = {
    aten.sum.default: partial(_reduce, "sum"),
    aten.sum.dim_IntList: partial(_reduce, "sum"),
    aten.amax.default: partial(_reduce, "max"),
    aten.amin.default: partial(_reduce, "min"),
    aten.mean.default: _mean,
    aten.mean.dim: _mean,
    aten._softmax.default: partial(_softmax, "(exp({0} - {1}) / {2})"),
    aten._safe_softmax.default: partial(_softmax, "(0 if {1} == -inf else exp({0} - {1}) / {2})"),
    aten._log_softmax.default: partial(_softmax, "({0} - {1} - log({2}))"),
    aten.native_layer_norm.default: _layer_norm,
}
RULES = {op: Rule(Kind.REDUCTION, translate) for op, translate in _TRANSLATIONS.items()}
