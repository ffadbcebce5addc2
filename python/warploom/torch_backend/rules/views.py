"""ATen's views, as changes of subscripts."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from warploom._text.array import Array, Shape, Subscripts
from warploom._text.index import Index
from warploom.torch_backend.digits import flatten, times
from warploom.torch_backend.nodes import example, is_known, named_arguments
from warploom.torch_backend.rules.operands import Context, Kind, as_index, replaced, require, rules_of

aten = torch.ops.aten


def _runs(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold as many elements in one shape as in the other, without axes of one."""
    axes = [[axis for axis, extent in enumerate(shape) if extent.value != 1] for shape in (old, new)]
    counts = [[str(times(*shape[: axis + 1])) for axis in own] for shape, own in zip((old, new), axes, strict=True)]
    runs, before = [], (0, 0)
    for place, count in enumerate(counts[0][:-1]):
        if count in counts[1][:-1]:
            after = place + 1, counts[1].index(count) + 1
            runs.append((axes[0][before[0] : after[0]], axes[1][before[1] : after[1]]))
            before = after
    return [*runs, (axes[0][before[0] :], axes[1][before[1] :])]


def reshaped(context: Context, x: Array, shape: Sequence[Index]) -> Array:
    runs = _runs(x.shape, tuple(shape))

    def subscripts(at: Subscripts) -> Subscripts:
        found = [Index(0)] * x.rank
        for old, new in runs:
            place = flatten([at[axis] for axis in new], [shape[axis] for axis in new])
            for axis, subscript in zip(old, context.writer.unflatten(place, [x.shape[n] for n in old]), strict=True):
                found[axis] = subscript
        return found

    return x.viewed(shape, subscripts)


def permuted(x: Array, axes: Sequence[int]) -> Array:
    axes = [axis % x.rank for axis in axes]
    return x.viewed([x.shape[axis] for axis in axes], lambda at: [at[axes.index(axis)] for axis in range(x.rank)])


def transposed(x: Array, a: int = 0, b: int = -1) -> Array:
    if x.rank < 2:
        return x
    swap = {a % x.rank: b % x.rank, b % x.rank: a % x.rank}
    return permuted(x, [swap.get(axis, axis) for axis in range(x.rank)])


def sliced(x: Array, axis: int, start: Index, extent: Index, step: int = 1) -> Array:
    return x.viewed(replaced(x.shape, axis, extent), lambda at: replaced(at, axis, start + at[axis] * step))


def selected(x: Array, axis: int, place: Index) -> Array:
    return x.viewed(replaced(x.shape, axis), lambda at: [*at[:axis], place, *at[axis:]])


def first_place(context: Context, name: str) -> Index:
    """The argument `name` of a slice or a selection, counted from the start of its axis."""
    given = example(named_arguments(context.node))
    place, extent = given.get(name), given["self"].shape[given.get("dim", 0)]
    place = 0 if place is None else place
    require(is_known(place), "a size depends on data")
    if statically_known_true(place >= 0):
        return context.index(place)
    require(statically_known_true(place < 0), "a place may count from either end")
    from_start = extent + place
    return context.index(from_start if statically_known_true(from_start >= 0) else torch.sym_max(from_start, 0))


def _slice(context: Context, x: Array, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1) -> Array:
    require(isinstance(step, int), "its step varies")
    return sliced(x, dim % x.rank, first_place(context, "start"), context.shape[dim], step)


def _split(context: Context, x: Array, _sizes: Any, dim: int = 0) -> tuple[Array, ...]:
    extents = [context.index(part.shape[dim]) for part in example(context.node)]
    starts = accumulate(extents, initial=Index(0))
    return tuple(sliced(x, dim % x.rank, start, extent) for start, extent in zip(starts, extents, strict=False))


def _unbind(context: Context, x: Array, dim: int = 0) -> tuple[Array, ...]:
    return tuple(selected(x, dim % x.rank, Index(n)) for n in range(len(example(context.node))))


def _diagonal(context: Context, x: Array, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Array:
    def subscripts(at: Subscripts) -> Subscripts:
        others = iter(at)
        along = {dim1 % x.rank: at[-1] + max(-offset, 0), dim2 % x.rank: at[-1] + max(offset, 0)}
        return [along[axis] if axis in along else next(others) for axis in range(x.rank)]

    return x.viewed(context.shape, subscripts)


def _unfold(context: Context, x: Array, dimension: int, _size: int, step: int) -> Array:
    require(x.rank, "it has no axes")
    axis = dimension % x.rank
    return x.viewed(context.shape, lambda at: replaced(at[:-1], axis, times(at[axis], as_index(step)) + at[-1]))


def _broadcast_in_dim(context: Context, x: Array, _shape: Any, axes: Sequence[int]) -> Array:
    kept = x.broadcast(tuple(context.shape[axis] for axis in axes))
    return kept.viewed(context.shape, lambda at: [at[axis] for axis in axes])


RESHAPES = (aten.view.default, aten._unsafe_view.default)
SLICES = (aten.slice.Tensor, aten.select.int, aten.split.Tensor, aten.split_with_sizes.default, aten.unbind.int)
_REGROUPINGS = (*RESHAPES, aten.unsqueeze.default, aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
RULES = rules_of(
    Kind.VIEW,
    {
        **dict.fromkeys(_REGROUPINGS, lambda context, x, *_: reshaped(context, x, context.shape)),
        **dict.fromkeys((aten.alias.default, aten.detach.default), lambda context, x: x),
        aten.permute.default: lambda context, x, axes: permuted(x, axes),
        aten.transpose.int: lambda context, x, a, b: transposed(x, a, b),
        aten.t.default: lambda context, x: transposed(x),
        aten.expand.default: lambda context, x, _shape, implicit=False: x.broadcast(context.shape),
        torch.ops.prims.broadcast_in_dim.default: _broadcast_in_dim,
        aten.slice.Tensor: _slice,
        aten.select.int: lambda context, x, dim, _index: selected(x, dim % x.rank, first_place(context, "index")),
        aten.split.Tensor: _split,
        aten.split_with_sizes.default: _split,
        aten.unbind.int: _unbind,
        aten.diagonal.default: _diagonal,
        aten.unfold.default: _unfold,
    },
)
