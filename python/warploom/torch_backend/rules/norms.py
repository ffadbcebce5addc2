"""ATen's softmax, variances and normalisations."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from warploom._text.array import Array, integer
from warploom._text.index import Index
from warploom.torch_backend.digits import times
from warploom.torch_backend.rules.operands import (
    Context,
    Kind,
    Rule,
    along,
    axes_in,
    converted,
    operand,
    pointwise,
    require,
    rules_of,
)
from warploom.torch_backend.rules.views import reshaped, sliced

aten = torch.ops.aten

# A longer row is not held on the chip, so that each pass over it is a pass over memory.
_LONGEST_HELD_ROW = 2**17
_SAMPLED_SHARE = 16
_SAMPLED_SHARE_OF_16_BITS = 2**13
_MOST_WRITTEN_TERMS = 16


def _statistic(
    context: Context, name: str, x: Array, axes: Sequence[int], stem: str, template: str = "{0}", *more: Array
) -> Array:
    """`template` of a reduction over `axes`, computed once for each row and shaped to broadcast against `x`."""
    reduced = context.writer.reduce(name, x, axes, x.type, keep=True)
    return context.writer.copy(pointwise(template, x.type, reduced, *more), stem)


def _softmax(template: str, context: Context, x: Array, dim: int, dtype: Any = None) -> Array:
    x = converted(x, context.type) if isinstance(dtype, torch.dtype) else x
    wide, axes = x.cast(context.carried), axes_in(dim, x.rank)
    top = _statistic(context, "max", wide, axes, "top")
    total = _statistic(context, "sum", pointwise("exp({0} - {1})", wide.type, wide, top), axes, "total")
    return pointwise(template, wide.type, wide, top, total)


def _count(x: Array, axes: Sequence[int]) -> Index:
    return times(*(x.shape[axis] for axis in axes))


def _sample(x: Array, axes: Sequence[int], share: int) -> Array:
    """One part in `share` of each row. Its mean is within `sqrt(share)` standard deviations of the row's own."""
    for axis in axes if share > 1 else ():
        extent = x.shape[axis].constant
        kept = -(-extent // share)
        x, share = sliced(x, axis, Index(0), Index(kept)), max(share * kept // extent, 1)
    return x


def _terms(x: Array, axes: Sequence[int]) -> list[Array]:
    terms = [x]
    for axis in axes:
        terms = [sliced(term, axis, Index(at), Index(1)) for term in terms for at in range(x.shape[axis].constant)]
    return terms


def _moments(context: Context, x: Array, axes: Sequence[int], share: int = 1) -> tuple[Array, Array]:
    """The mean and the variance, by the corrected two-pass algorithm.

    The first pass estimates the mean, from one part in `share` or more, and its error may exceed the row's spread. The
    mean of the residuals is that error, and it is summed in the same pass as their squares.
    """

    def average(terms: Array, stem: str) -> Array:
        count = integer(_count(terms, axes)).cast(x.type)
        return _statistic(context, "sum", terms, axes, stem, "({0} / {1})", count)

    length = _count(x, axes).value or 0
    sample = _sample(x, axes, max(share, _SAMPLED_SHARE if length > _LONGEST_HELD_ROW else 1) if length else 1)
    if share > 1 and 0 < (count := _count(sample, axes).value or 0) <= _MOST_WRITTEN_TERMS:
        total = " + ".join(f"{{{number}}}" for number in range(count))
        estimate = pointwise(f"(({total}) * {1 / count!r})", x.type, *_terms(sample, axes))
    else:
        estimate = average(sample, "estimate")
    residuals = pointwise("({0} - {1})", x.type, x, estimate)
    error, square = average(residuals, "error"), average(pointwise("({0} * {0})", x.type, residuals), "square")
    # Where both squares overflow, the variance is infinite and not NaN.
    largest = operand(torch.finfo(torch.float64 if x.type == "f64" else torch.float32).max, x.type)
    variance = pointwise("max({0} - min({1} * {1}, {2}), 0)", x.type, square, error, largest)
    return pointwise("({0} + {1})", x.type, estimate, error), variance


def _variance_and_mean(
    context: Context, x: Array, dim: Any = None, correction: Any = None, keepdim: bool = False
) -> tuple[Array, Array]:
    carried, axes = context.carried, axes_in(dim, x.rank)
    mean, variance = _moments(context, x.cast(carried), axes)
    if correction != 0:
        count, lost = integer(_count(x, axes)).cast(carried), operand(correction or 1, carried)
        variance = pointwise("({0} * {1} / max({1} - {2}, 0))", carried, variance, count, lost)
    return reshaped(context, variance, context.shape), reshaped(context, mean, context.shape)


def _affine(context: Context, x: Array, weight: Array | None, bias: Array | None) -> Array:
    for template, term in (("({0} * {1})", weight), ("({0} + {1})", bias)):
        x = x if term is None else pointwise(template, context.carried, x, term.cast(context.carried))
    return x


def _standardised(context: Context, x: Array, axes: Sequence[int], eps: float, share: int = 1) -> tuple[Array, ...]:
    """The rows with a mean of 0 and a variance of 1, and the mean, the factor and the variance that did it."""
    carried, wide = context.carried, x.cast(context.carried)
    mean, variance = _moments(context, wide, axes, share)
    mean = context.writer.copy(mean, "mean")
    scale = context.writer.copy(pointwise("rsqrt({0} + {1})", carried, variance, operand(eps, carried)), "scale")
    return pointwise("(({0} - {1}) * {2})", carried, wide, mean, scale), mean, scale, variance


def _layer_norm(
    context: Context, x: Array, shape: Sequence[Any], weight: Array | None, bias: Array | None, eps: float
) -> tuple[Array, Array, Array]:
    y, mean, scale, _ = _standardised(context, x, range(x.rank - len(shape), x.rank), eps)
    return _affine(context, y, weight, bias), mean, scale


def _per_channel(x: Array, *vectors: Array | None) -> list[Any]:
    return [vector and along(vector, 1, x.rank) for vector in vectors]


def _group_norm(
    context: Context, x: Array, weight: Array | None, bias: Array | None, *sizes: Any
) -> tuple[Array, Array, Array]:
    groups, eps = Index(sizes[-2]), sizes[-1]
    grouped = reshaped(context, x, [x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]])
    y, mean, scale, _ = _standardised(context, grouped, range(2, grouped.rank), eps)
    y = _affine(context, reshaped(context, y, x.shape), *_per_channel(x, weight, bias))
    return y, reshaped(context, mean, context.shape_of(1)), reshaped(context, scale, context.shape_of(2))


def _batch_norm(
    context: Context,
    x: Array,
    weight: Array | None,
    bias: Array | None,
    old_mean: Array | None,
    old_variance: Array | None,
    training: bool,
    momentum: float,
    eps: float,
) -> tuple[Array, ...]:
    """The result, the batch's mean and factor, and the new running mean and variance."""
    carried = context.carried
    if not training:
        means, variances = (vector.cast(carried) for vector in _per_channel(x, old_mean, old_variance))
        y = pointwise(
            "(({0} - {1}) * rsqrt({2} + {3}))", carried, x.cast(carried), means, variances, operand(eps, carried)
        )
        return (_affine(context, y, *_per_channel(x, weight, bias)),)
    axes = [0, *range(2, x.rank)]
    # The sums have 13 bits more than a 16-bit result, so a rough estimate will do, and it saves a pass over memory.
    share = _SAMPLED_SHARE_OF_16_BITS if context.type != carried else 1
    y, *statistics = _standardised(context, x, axes, eps, share)
    mean, scale, variance = (reshaped(context, statistic, x.shape[1:2]) for statistic in statistics)
    results = [_affine(context, y, *_per_channel(x, weight, bias)), mean, scale]
    if old_mean is not None and old_variance is not None:
        unbiased = pointwise("({0} * ({1} / ({1} - 1)))", carried, variance, integer(_count(x, axes)).cast(carried))
        for old, new in ((old_mean, mean), (old_variance, unbiased)):
            shares = operand(1 - momentum, carried), operand(momentum, carried)
            results.append(pointwise("({0} * {2} + {1} * {3})", carried, old.cast(carried), new, *shares))
    return tuple(results)


def _batch_norm_backward(
    context: Context,
    gradient: Array,
    x: Array,
    weight: Array | None,
    _running_mean: None,
    _running_variance: None,
    mean: Array,
    scale: Array,
    training: bool,
    _eps: float,
    wanted: Sequence[bool],
) -> tuple[Array, ...]:
    require(training and all(wanted), "it is in evaluation, or lacks a gradient")
    carried, axes = context.carried, [0, *range(2, x.rank)]
    mean, scale = (vector.cast(carried) for vector in _per_channel(x, mean, scale))
    gradient, count = gradient.cast(carried), integer(_count(x, axes)).cast(carried)
    centred = pointwise("({0} - {1})", carried, x.cast(carried), mean)
    of_bias = _statistic(context, "sum", gradient, axes, "of_bias")
    terms = pointwise("({0} * {1})", carried, gradient, centred)
    of_weight = _statistic(context, "sum", terms, axes, "of_weight", "({0} * {1})", scale)
    shift = context.writer.copy(pointwise("({0} / {1})", carried, of_bias, count), "shift")
    slope = context.writer.copy(pointwise("({0} * {1} / {2})", carried, of_weight, scale, count), "slope")
    of_x = pointwise("(({0} - {1} - {2} * {3}) * {4})", carried, gradient, shift, centred, slope, scale)
    of_x = _affine(context, of_x, *_per_channel(x, weight, None))
    return of_x, *(reshaped(context, vector, x.shape[1:2]) for vector in (of_weight, of_bias))


OVER_BATCH = (aten._native_batch_norm_legit_functional.default, aten.native_batch_norm_backward.default)
"""Their sums run over a whole batch, so no product's tile can finish them."""
RULES = {
    aten.native_batch_norm_backward.default: Rule(
        Kind.ROUTINE, _batch_norm_backward, unread=lambda _: ("running_mean", "running_var"), eager_passes=2.5
    ),
    **rules_of(
        Kind.ROUTINE,
        {
            aten._softmax.default: partial(_softmax, "(exp({0} - {1}) / {2})"),
            aten._safe_softmax.default: partial(_softmax, "(0 if {1} == -inf else exp({0} - {1}) / {2})"),
            aten.var_mean.correction: _variance_and_mean,
            aten.var.correction: lambda *args, **named: _variance_and_mean(*args, **named)[0],
            aten.native_layer_norm.default: _layer_norm,
            aten.native_group_norm.default: _group_norm,
            aten._native_batch_norm_legit_functional.default: _batch_norm,
            aten._native_batch_norm_legit.no_stats: lambda context, x, weight, bias, *more: _batch_norm(
                context, x, weight, bias, None, None, *more
            ),
        },
        eager_passes=2.5,
    ),
    **rules_of(
        Kind.POINTWISE,
        {
            aten._native_batch_norm_legit_no_training.default: lambda context, x, w, bias, mean, variance, *more: (
                _batch_norm(context, x, w, bias, mean, variance, False, *more)
            )
        },
    ),
}
