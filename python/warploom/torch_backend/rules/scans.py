"""ATen's running sums and products, and its sorts."""

from functools import partial
from typing import Any

import torch

from warploom._text.array import Array, Subscripts, computed, is_float
from warploom._text.index import Atom, Index, counter
from warploom._text.writer import axes_of
from warploom.torch_backend.rules.operands import (
    Context,
    Kind,
    converted,
    operand,
    pointwise,
    replaced,
    require,
    rules_of,
)
from warploom.torch_backend.rules.views import selected

aten = torch.ops.aten


def _scan(operator: str, identity: int, context: Context, x: Array, dim: int, dtype: Any = None) -> Array:
    require(x.rank and context.type != "bool", "it has no axes, or gives booleans")
    writer, axis = context.writer, dim % x.rank
    # On the CPU, eager mode carries `f32` in `f64`.
    carried = "f64" if context.on_host and context.type == "f32" else context.carried
    result, state = context.declare(0), writer.declare("state", carried, replaced(x.shape, axis))
    writer.store(state, operand(identity, carried))
    step = counter(writer.fresh("step"), x.shape[axis])
    with writer.nested(f"for {step} in 0..{x.shape[axis].operand}"):
        writer.store(state, selected(converted(x, context.type), axis, step), operator)
        writer.store(selected(result, axis, step), state)
    return result


def _order(context: Context, keys: Array, axis: int) -> Array:
    """For each place along `axis`, where its key stood before a stable sort."""
    writer, extent = context.writer, keys.shape[axis]
    if extent.value == 1:
        return operand(0, "i64").broadcast(keys.shape)
    name, key = writer.fresh("order"), counter(writer.fresh("key"), extent)
    moving = [n for n in range(keys.rank) if n != axis and keys.shape[n].value != 1] + [axis]
    at = axes_of(keys.shape)
    ranges = ", ".join(f"{at[n]} in 0..{keys.shape[n].operand}" if n != axis else str(at[n]) for n in moving)
    writer.line(f"let {name}[{ranges}] = argsort({keys.at(replaced(at, axis, key))} for {key} in 0..{extent.operand})")
    return computed(keys.shape, "i64", lambda at: f"{name}[{', '.join(str(at[n]) for n in moving)}]")


def _reversed(x: Array, axis: int) -> Array:
    return x.viewed(x.shape, lambda at: replaced(at, axis, x.shape[axis] - 1 - at[axis]))


def _descending_order(context: Context, x: Array, axis: int, is_whole: bool) -> Array:
    """PyTorch puts NaN first, where the language puts it last."""
    if not is_float(x.type):
        return _order(context, pointwise("({0} ^ -1)", "i64" if x.type == "i64" else "i32", x), axis)
    if is_whole or x.type == "f64":
        backwards = _reversed(_order(context, _reversed(x, axis), axis), axis)
        return pointwise(f"({x.shape[axis] - 1} - {{0}})", "i64", backwards)
    # Only the first places are cheap to find. A wider key has room for NaN beyond infinity.
    wider = "f64" if x.type == "f32" else "f32"
    beyond = torch.finfo(torch.float64 if wider == "f64" else torch.float32).max
    return _order(
        context, pointwise(f"(-inf if {{0}} != {{0}} else -min({{0}}, {beyond!r}))", wider, x.cast(wider)), axis
    )


def _sorted(context: Context, x: Array, dim: int, descending: bool, is_whole: bool) -> tuple[Array, Array]:
    require(x.rank, "it has no axes")
    axis, keys = dim % x.rank, x.cast("i32") if x.type == "bool" else x
    order = _descending_order(context, keys, axis, is_whole) if descending else _order(context, keys, axis)
    order = order.viewed(context.shape, lambda at: at)

    def value(at: Subscripts) -> str:
        return x.at(replaced(at, axis, Index.of(Atom(order.at(at)))))

    return computed(context.shape, x.type, value, x), order


def _sort(context: Context, x: Array, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    return _sorted(context, x, dim, descending, is_whole=True)


def _top(context: Context, x: Array, _count: Any, dim: int = -1, largest: bool = True, _sorted_too: bool = True) -> Any:
    return _sorted(context, x, dim, largest, is_whole=False)


RULES = {
    **rules_of(
        Kind.ROUTINE,
        {aten.cumsum.default: partial(_scan, "+=", 0), aten.cumprod.default: partial(_scan, "*=", 1)},
        eager_passes=4,
    ),
    **rules_of(
        Kind.ROUTINE, {aten.sort.default: _sort, aten.sort.stable: _sort, aten.topk.default: _top}, eager_passes=16
    ),
}
