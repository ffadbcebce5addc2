"""ATen's operators that choose each element by its position: joins, pads, flips, triangles and updates of a slice."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import torch

from warploom._text.array import Array, Subscripts, computed, wide
from warploom._text.index import Atom, Index
from warploom.torch_backend.rules.operands import (
    Context,
    Kind,
    as_index,
    chosen,
    converted,
    inside,
    operand,
    pointwise,
    replaced,
    require,
    rules_of,
)
from warploom.torch_backend.rules.views import first_place, sliced

aten = torch.ops.aten

_MOST_PARTS = 64
_MOST_TRANSPOSED_PARTS = 4


def _selection(context: Context, element: Any, *operands: Array) -> Array:
    return computed(context.shape, context.carried, element, *operands)


def _as_result(context: Context, x: Array) -> Array:
    """In the result's type, unless it is an intermediate that is still wide."""
    return x if wide(x.type) == context.carried else converted(x, context.type)


def _cat(context: Context, parts: Sequence[Array], dim: int = 0) -> Array:
    require(len(parts) <= _MOST_PARTS, f"it joins more than {_MOST_PARTS} tensors")
    writer, axis = context.writer, dim % len(context.shape)
    starts = list(accumulate((part.shape[axis] for part in parts), initial=Index(0)))
    others = [part for part in parts if not (part.storage in writer.block.lines and part in writer.wholes)]
    are_temporaries = len(others) < len(parts) and not any(part.reads for part in others)
    innermost = {context.order_of(x)[-1] for x in (context.node, *context.node.all_input_nodes)}
    if len(parts) > 1 and (are_temporaries or (len(innermost) > 1 and len(parts) <= _MOST_TRANSPOSED_PARTS)):
        # Whatever computes a part can then store it in its place, and a part that is transposed has a nest to itself.
        result = context.declare(0)
        for part, start in zip(parts, starts, strict=False):
            writer.store(sliced(result, axis, start, part.shape[axis]), converted(part, context.type))
        return result
    parts = [_as_result(context, part) for part in parts]

    def among(first: int, end: int, at: Subscripts) -> str:
        if end - first == 1:
            place = Index(0) if parts[first].shape[axis].value == 1 else at[axis] - starts[first]
            return parts[first].at(replaced(at, axis, place))
        middle = (first + end) // 2
        return chosen([writer.less(at[axis], starts[middle])], among(first, middle, at), among(middle, end, at))

    return _selection(context, partial(among, 0, len(parts)), *parts)


def _before(x: Array, widths: Sequence[Any]) -> dict[int, Index]:
    """The padding ahead of each padded axis."""
    return {x.rank - 1 - number: as_index(width) for number, width in enumerate(widths[::2])}


def _constant_pad(context: Context, x: Array, widths: Sequence[Any], value: Any = 0) -> Array:
    before, filler = _before(x, widths), operand(value, context.type)

    def element(at: Subscripts) -> str:
        places = [place - before.get(axis, 0) for axis, place in enumerate(at)]
        conditions = [condition for axis in before for condition in inside(places[axis], x.shape[axis])]
        return chosen(conditions, x.at(places), filler.at(()))

    return _selection(context, element, x)


def _edge_pad(template: str, context: Context, x: Array, widths: Sequence[Any]) -> Array:
    before = _before(x, widths)

    def place(axis: int, at: Index) -> Index:
        if axis not in before:
            return at
        last = x.shape[axis] - 1
        return Index.of(Atom(template.format((at - before[axis]).operand, last.operand), low=Index(0), high=last))

    return computed(context.shape, x.type, lambda at: x.at([place(axis, i) for axis, i in enumerate(at)]), x)


def _flip(context: Context, x: Array, dims: Sequence[int]) -> Array:
    axes = {dim % x.rank for dim in dims} if x.rank else set()
    flipped = x.viewed(x.shape, lambda at: [x.shape[n] - 1 - i if n in axes else i for n, i in enumerate(at)])
    return pointwise("{0}", x.type, flipped)


def _repeat(context: Context, x: Array, _repeats: Any) -> Array:
    def element(at: Subscripts) -> str:
        places = zip(at[len(at) - x.rank :], x.shape, context.shape[len(at) - x.rank :], strict=True)
        return x.at([i if old.same_as(new) else context.writer.divide(i, old)[1] for i, old, new in places])

    return computed(context.shape, x.type, element, x)


def _triangle(comparison: str, context: Context, x: Array, diagonal: Any = 0) -> Array:
    zero, offset = operand(0, context.type).at(()), as_index(diagonal)
    return _selection(context, lambda at: chosen([f"{at[-1]} {comparison} {at[-2] + offset}"], x.at(at), zero), x)


def _slice_scatter(
    context: Context, x: Array, part: Array, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> Array:
    require(isinstance(step, int), "its step varies")
    axis, first, part = dim % x.rank, first_place(context, "start"), _as_result(context, part)

    def element(at: Subscripts) -> str:
        offset = at[axis] - first
        conditions = inside(offset, (part.shape[axis] - 1) * step + 1) + [f"{offset % step} == 0"] * (step > 1)
        place = Index(0) if part.shape[axis].value == 1 else offset // step
        return chosen(conditions, part.at(replaced(at, axis, place)), x.at(at))

    return _selection(context, element, x, part)


def _select_scatter(context: Context, x: Array, part: Array, dim: int, _index: Any) -> Array:
    axis, place, part = dim % x.rank, first_place(context, "index"), _as_result(context, part)
    return _selection(
        context, lambda at: chosen([f"{at[axis]} == {place}"], part.at(replaced(at, axis)), x.at(at)), x, part
    )


def _diagonal_scatter(context: Context, x: Array, part: Array, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Array:
    rows, columns, part = dim1 % x.rank, dim2 % x.rank, _as_result(context, part)

    def element(at: Subscripts) -> str:
        others = [i for axis, i in enumerate(at) if axis not in (rows, columns)]
        on_diagonal = part.at([*others, at[rows if offset >= 0 else columns]])
        return chosen([f"{at[columns]} == {at[rows] + offset}"], on_diagonal, x.at(at))

    return _selection(context, element, x, part)


_EDGES = {"reflection": "({1} - abs({1} - abs({0})))", "replication": "min(max({0}, 0), {1})"}
RULES = {
    **rules_of(
        Kind.SELECTION,
        {
            aten.cat.default: _cat,
            aten.constant_pad_nd.default: _constant_pad,
            aten.flip.default: _flip,
            aten.tril.default: partial(_triangle, "<="),
            aten.triu.default: partial(_triangle, ">="),
            aten.slice_scatter.default: _slice_scatter,
            aten.select_scatter.default: _select_scatter,
            aten.diagonal_scatter.default: _diagonal_scatter,
            **{
                getattr(aten, f"{name}_pad{rank}d").default: partial(_edge_pad, template)
                for name, template in _EDGES.items()
                for rank in (1, 2, 3)
            },
        },
    ),
    **rules_of(Kind.ROUTINE, {aten.repeat.default: _repeat}),
}
