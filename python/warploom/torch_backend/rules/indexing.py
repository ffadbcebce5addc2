"""ATen's gathers and scatters, whose places are data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from warploom._text.array import Array, Shape, Subscripts, computed, is_float
from warploom._text.index import Atom, Index
from warploom.torch_backend.nodes import is_write
from warploom.torch_backend.rules.operands import (
    Context,
    Kind,
    broadcast_shape,
    chosen,
    converted,
    operand,
    replaced,
    require,
    rules_of,
)
from warploom.torch_backend.rules.views import reshaped

aten = torch.ops.aten

_OUTSIDE = -(2**31)


@dataclass(frozen=True)
class _Places:
    """For each element of `shape`, the subscripts of an element of a table. Those that are data come as text."""

    shape: Shape
    at: Callable[[Subscripts], Sequence[Index | str]]
    indices: Sequence[Array]


def _subscripts(context: Context, table: Array, places: Sequence[Index | str]) -> list[Index]:
    """The kernel checks a place against the storage, so a place outside a view is moved outside the storage too."""

    def checked(place: str, extent: Index) -> Index:
        is_whole = table in context.writer.wholes
        return Index.of(Atom(place if is_whole else f"({place} if 0 <= {place} < {extent} else {_OUTSIDE})"))

    pairs = zip(places, table.shape, strict=True)
    return [place if isinstance(place, Index) else checked(place, extent) for place, extent in pairs]


def _gather(context: Context, table: Array, places: _Places, may_miss: bool = True) -> Array:
    # Only an access to memory is checked.
    table = table if table.storage is not None else context.writer.copy(table, "table")

    def element(at: Subscripts) -> str:
        found = places.at(at)
        loaded = table.at(_subscripts(context, table, found))
        if context.on_host or not (may_miss and is_float(table.type)):
            return loaded
        # A GPU reports a bad index only at a later call. Until then the value must not pass for a real one.
        valid = [f"0 <= {p} < {extent}" for p, extent in zip(found, table.shape, strict=True) if isinstance(p, str)]
        return f"{table.type}({loaded} * {chosen(valid, '1.0', 'nan')})"

    return computed(places.shape, table.type, element, table, *places.indices)


def _along(table: Array, dim: int, index: Array) -> _Places:
    """As `gather` and `scatter` take them."""
    require(table.rank and index.rank, "it has no axes")
    axis = dim % table.rank
    return _Places(index.shape, lambda at: [*at[:axis], index.at(at), *at[axis + 1 :]], [index])


def _rows(table: Array, dim: int, index: Array) -> _Places:
    """As `index_select` and `embedding` take them: the axes of `index` stand in place of one of the table's."""
    require(table.rank, "it has no axes")
    axis, end = dim % table.rank, dim % table.rank + index.rank
    shape = tuple(replaced(table.shape, axis, *index.shape))
    return _Places(shape, lambda at: [*at[:axis], index.at(at[axis:end]), *at[end:]], [index])


def _vector(context: Context, index: Array) -> Array:
    return index if index.rank else reshaped(context, index, [Index(1)])


def _advanced(table: Array, indices: Sequence[Array | None], wraps: bool = True) -> _Places:
    """As NumPy's indexing takes them."""
    given = {axis: index for axis, index in enumerate(indices) if index is not None}
    require(all(index.type in ("i64", "i32") for index in given.values()), "a mask picks the elements")
    common = broadcast_shape(*(index.shape for index in given.values()))
    first = min(given) if max(given) - min(given) < len(given) else 0
    others = [extent for axis, extent in enumerate(table.shape) if axis not in given]

    def at(at: Subscripts) -> list[Index | str]:
        rest = iter([*at[:first], *at[first + len(common) :]])

        def place(axis: int) -> str:
            text = given[axis].broadcast(common).at(at[first : first + len(common)])
            return f"({text} + ({table.shape[axis]} if {text} < 0 else 0))" if wraps else text

        return [place(axis) if axis in given else next(rest) for axis in range(table.rank)]

    return _Places((*others[:first], *common, *others[first:]), at, list(given.values()))


def _identity(context: Context, operator: str) -> Any:
    if operator in ("+=", "*="):
        return int(operator == "*=")
    if is_float(context.type):
        return -math.inf if operator == "max=" else math.inf
    limits = torch.iinfo(context.example().dtype)
    return limits.min if operator == "max=" else limits.max


def _scatter(
    context: Context, table: Array, places: _Places, values: Any, operator: str, keeps_old: bool = True
) -> Array:
    """Into `table` itself if the operator works in place, and otherwise into a copy."""
    writer = context.writer
    require(operator == "=" or context.type != "bool", "arithmetic on booleans")
    require(operator == "=" or not context.type.startswith("f8"), "arithmetic on f8")
    values = converted(values, context.type) if isinstance(values, Array) else operand(values, context.type)
    if is_write(context.node):
        target = table
    else:
        target = context.declare(0)
        writer.store(target, table)
    assert target.storage is not None

    def statement(symbol: str, value: Array, at: Subscripts) -> str:
        place = target.at(_subscripts(context, target, places.at(at)))
        return f"{place} {symbol} {writer.read(value.broadcast(places.shape), at)}"

    if not keeps_old:
        writer.statement(places.shape, partial(statement, "=", operand(_identity(context, operator), context.type)))
    writer.statement(places.shape, partial(statement, operator, values))
    target.storage.version += 1
    return target


def _index_put(
    context: Context, table: Array, indices: Sequence[Array | None], values: Array, accumulate: bool = False
) -> Array:
    places = _advanced(table, indices)
    values = reshaped(context, values, values.shape[max(values.rank - len(places.shape), 0) :])
    return _scatter(context, table, places, values, "+=" if accumulate else "=")


_OPERATORS = {None: "=", "add": "+=", "sum": "+=", "multiply": "*=", "prod": "*=", "amax": "max=", "amin": "min="}


def _scatter_along(
    context: Context, table: Array, dim: int, index: Array, source: Any, reduce: Any = None, include_self: bool = True
) -> Array:
    require(reduce in _OPERATORS, "a mean")
    if isinstance(source, Array) and source.rank:
        source = source.viewed(index.shape, lambda at: at)
    return _scatter(context, table, _along(table, dim, index), source, _OPERATORS[reduce], include_self)


def _scatter_rows(
    operator: str, context: Context, table: Array, dim: int, index: Array, source: Any, alpha: Any = 1
) -> Array:
    require(alpha == 1, "its terms are scaled")
    return _scatter(context, table, _rows(table, dim, _vector(context, index)), source, operator)


def _embedding_gradient(
    context: Context, gradient: Array, rows: Array, _count: Any, padding_row: Any, by_frequency: bool
) -> Array:
    require(not by_frequency and isinstance(padding_row, int), "it is scaled by frequency")
    writer, target = context.writer, context.declare(0)

    def statement(at: Subscripts) -> str:
        row = rows.at(at[:-1])
        term = chosen([f"{row} != {padding_row}"] * (padding_row >= 0), gradient.at(at), "0")
        return f"{target.at([Index.of(Atom(row)), at[-1]])} += {term}"

    writer.statement(gradient.shape, statement)
    return target


GATHERS = {
    aten.embedding.default: lambda context, x, rows, *_for_gradients: _gather(context, x, _rows(x, 0, rows)),
    aten.index_select.default: lambda context, x, dim, at: _gather(context, x, _rows(x, dim, _vector(context, at))),
    aten.gather.default: lambda context, x, dim, at, sparse_grad=False: _gather(context, x, _along(x, dim, at)),
    aten.index.Tensor: lambda context, x, at: _gather(context, x, _advanced(x, at)),
    aten._unsafe_index.Tensor: lambda context, x, at: _gather(context, x, _advanced(x, at), may_miss=False),
}
_SCATTERS: dict[tuple[str, str], Callable[..., Array]] = {
    ("index_put", "default"): _index_put,
    **{("scatter", overload): _scatter_along for overload in ("src", "value", "reduce", "value_reduce")},
    ("scatter_add", "default"): partial(_scatter_along, reduce="add"),
    ("scatter_reduce", "two"): _scatter_along,
    ("index_add", "default"): partial(_scatter_rows, "+="),
    ("index_copy", "default"): partial(_scatter_rows, "="),
}
IN_PLACE = {getattr(getattr(aten, name), n): getattr(getattr(aten, f"{name}_"), n) for name, n in _SCATTERS}
"""For each scatter, the operator that does the same to its first argument."""
_COPYING = {getattr(getattr(aten, name), overload): translate for (name, overload), translate in _SCATTERS.items()}
RULES = {
    **rules_of(Kind.ROUTINE, GATHERS, eager_passes=2),
    **rules_of(Kind.ROUTINE, _COPYING | {IN_PLACE[op]: rule for op, rule in _COPYING.items()}, eager_passes=2),
    **rules_of(
        Kind.ROUTINE,
        {aten._unsafe_index_put.default: _index_put, aten.embedding_dense_backward.default: _embedding_gradient},
        eager_passes=3,
    ),
}
