"""ATen's plain reductions."""

from functools import partial
from typing import Any

import torch

from warploom._text.array import Array, integer, is_float
from warploom.torch_backend.digits import times
from warploom.torch_backend.rules.operands import Context, Kind, axes_in, converted, operand, pointwise, rules_of

aten = torch.ops.aten


def _reduce(name: str, context: Context, x: Array, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Array:
    if context.type == "bool":
        return _logical({"sum": "max", "prod": "min"}.get(name, name), context, x, dim, keepdim)
    terms = (x if dtype is None else converted(x, context.type)).cast(context.carried)
    result = context.writer.reduce(name, terms, axes_in(dim, x.rank), context.carried, keepdim)
    return result if is_float(context.type) else result.cast(context.type)


def _logical(name: str, context: Context, x: Array, dim: Any = None, keepdim: bool = False) -> Array:
    found = context.writer.reduce(name, x.cast("bool").cast("i32"), axes_in(dim, x.rank), "i32", keepdim)
    return pointwise("({0} > 0)", "bool", found).cast(context.type)


def _logical_over(name: str, context: Context, x: Array, dim: Any = None, keepdim: bool = False) -> Array:
    """Here no axes means none, where elsewhere it means all."""
    return x.cast("bool").cast(context.type) if dim == [] else _logical(name, context, x, dim, keepdim)


def _mean(context: Context, x: Array, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Array:
    count = integer(times(*(x.shape[axis] for axis in axes_in(dim, x.rank)))).cast(context.carried)
    return pointwise("({0} / {1})", context.carried, _reduce("sum", context, x, dim, keepdim, dtype), count)


def _place(name: str, context: Context, x: Array, dim: int | None = None, keepdim: bool = False) -> Array:
    axes = axes_in(dim, x.rank)
    if all(x.shape[axis].value == 1 for axis in axes):
        return operand(0, "i64").broadcast(context.shape)
    return context.writer.reduce(f"arg{name}", x.cast("i32") if x.type == "bool" else x, axes, "i64", keepdim)


def _with_place(name: str, context: Context, x: Array, dim: int, keepdim: bool = False) -> tuple[Array, Array]:
    x = context.writer.held(x) if context.needs(0) and context.needs(1) else x
    return _reduce(name, context, x, dim, keepdim), _place(name, context, x, dim, keepdim)


_OF_VALUES = {
    **dict.fromkeys((aten.sum.default, aten.sum.dim_IntList), partial(_reduce, "sum")),
    **dict.fromkeys((aten.prod.default, aten.prod.dim_int), partial(_reduce, "prod")),
    **dict.fromkeys((aten.amax.default, aten.max.default), partial(_reduce, "max")),
    **dict.fromkeys((aten.amin.default, aten.min.default), partial(_reduce, "min")),
    **dict.fromkeys((aten.mean.default, aten.mean.dim), _mean),
}
_OF_COMPARISONS = {
    **dict.fromkeys((aten.any.default, aten.any.dim, aten.any.dims), partial(_logical_over, "max")),
    **dict.fromkeys((aten.all.default, aten.all.dim, aten.all.dims), partial(_logical_over, "min")),
    aten.argmax.default: partial(_place, "max"),
    aten.argmin.default: partial(_place, "min"),
    aten.max.dim: partial(_with_place, "max"),
    aten.min.dim: partial(_with_place, "min"),
}
RULES = {
    **rules_of(Kind.REDUCTION, _OF_VALUES, eager_passes=1.3),
    **rules_of(Kind.REDUCTION, _OF_COMPARISONS, rounds_operands=True, eager_passes=2),
}
