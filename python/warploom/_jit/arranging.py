"""Arrays whose elements are another's, moved or repeated. None of them is stored until it has to be."""

from collections.abc import Callable, Sequence
from typing import Any

from warploom._errors import Error
from warploom._jit.indexing import copy_of, reshape
from warploom._jit.memory import Memory
from warploom._jit.values import as_array, as_tuple, axis_of
from warploom._text.array import Array, Subscripts, computed, integer
from warploom._text.index import Index, maximum, minimum

_BORDERS: dict[str, Callable[[Index, Index], Index]] = {
    "edge": lambda at, n: minimum(maximum(at, Index(0)), n - 1),
    "wrap": lambda at, n: at % n,
    "reflect": lambda at, n: minimum(at % (n * 2 - 2), -at % (n * 2 - 2)),
    "symmetric": lambda at, n: minimum(at % (n * 2), (-at - 1) % (n * 2)),
}


def replaced(items: Sequence[Index], axis: int, item: Index) -> list[Index]:
    return [item if n == axis else own for n, own in enumerate(items)]


def along(memory: Memory, a: Any, axis: Any) -> tuple[Array, int]:
    """The array and the axis, where no axis means that it is flattened."""
    x = as_array(a)
    return (reshape(memory, x, [Index(-1)]), 0) if axis is None else (x, axis_of(axis, x.rank))


def _rolled(memory: Memory, x: Array, axis: int, shift: Index) -> Array:
    extent = x.shape[axis]
    if extent.value == 0:
        return x
    is_known = shift.value is not None and extent.value is not None
    shift = shift - extent * ((shift.value or 0) // (extent.value or 1)) if is_known else shift % extent
    x = memory.reusable(x)

    def element(at: Subscripts) -> str:
        source = at[axis] - shift
        plain, wrapped = (x.at(replaced(at, axis, index)) for index in (source, source + extent))
        return f"({plain} if {source} >= 0 else {wrapped})"

    return computed(x.shape, x.type, element, x)


def roll(memory: Memory, a: Any, shift: Any, axis: Any = None) -> Array:
    shifts, axes = as_tuple(shift), as_tuple(axis)
    count = max(len(shifts), len(axes))
    x = along(memory, a, None)[0] if axis is None else as_array(a)
    for step, own in zip(shifts * (count // len(shifts)), axes * (count // len(axes)), strict=True):
        x = _rolled(memory, x, 0 if axis is None else axis_of(own, x.rank), memory.index(step, "a shift"))
    return copy_of(reshape(memory, x, as_array(a).shape) if axis is None else x)


def _for_each_end(value: Any, rank: int) -> list[tuple[Any, ...]]:
    """As NumPy spreads a padding's widths or values over both ends of every axis."""
    rows = [as_tuple(row) for row in value] if any(isinstance(x, tuple) for x in as_tuple(value)) else [as_tuple(value)]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise Error("pad takes one value, a pair, or a pair for each axis")
    return [(row[0], row[-1]) for row in rows * (rank // len(rows))]


def _padded(x: Array, axis: int, widths: Sequence[Index], mode: str, fillers: Sequence[Array]) -> Array:
    extent = x.shape[axis]
    shape = replaced(x.shape, axis, extent + widths[0] + widths[1])
    if mode != "constant":
        if extent.value == 0:
            raise Error(f"an empty axis cannot be padded in the mode '{mode}'")
        return x.viewed(shape, lambda at: replaced(at, axis, _BORDERS[mode](at[axis] - widths[0], extent)))

    def element(at: Subscripts) -> str:
        source = at[axis] - widths[0]
        before, after = (filler.at(()) for filler in fillers)
        outside = before if before == after else f"{before} if {source} < 0 else {after}"
        return f"({x.at(replaced(at, axis, source))} if 0 <= {source} and {source} < {extent} else {outside})"

    return computed(shape, x.type, element, x, *fillers)


def pad(memory: Memory, array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Array:
    if mode != "constant" and mode not in _BORDERS:
        raise Error(f"pad's modes are 'constant', {', '.join(map(repr, _BORDERS))}")
    x = as_array(array)
    ends = zip(_for_each_end(pad_width, x.rank), _for_each_end(constant_values, x.rank), strict=True)
    for axis, (amounts, values) in enumerate(ends):
        widths = [memory.index(amount, "a width") for amount in amounts]
        if not all(width.at_least(0) for width in widths):
            raise Error("pad's widths must be evidently not negative")
        x = _padded(x, axis, widths, mode, [memory.reusable(memory.converted(value, x.type)) for value in values])
    return copy_of(x)


def repeat(memory: Memory, a: Any, repeats: Any, axis: Any = None) -> Array:
    x, own = along(memory, a, axis)
    count = memory.index(repeats, "the number of repeats")
    if not count.fixed or not count.at_least(0):
        raise Error("the number of repeats must be evidently not negative, and the same throughout a call")
    shape = replaced(x.shape, own, x.shape[own] * count)
    is_spread = x.shape[own].value == 1
    return copy_of(x.viewed(shape, lambda at: replaced(at, own, Index(0) if is_spread else at[own] // count)))


def grid(memory: Memory, key: Any) -> Array:
    """`numpy.mgrid[key]`"""
    ranges = as_tuple(key)
    if not all(isinstance(part, slice) and part.step is None for part in ranges):
        raise Error("mgrid takes slices of integers, with no step")
    starts = [memory.index(0 if part.start is None else part.start) for part in ranges]
    shape = [maximum(memory.index(part.stop) - start, Index(0)) for part, start in zip(ranges, starts, strict=True)]
    if not isinstance(key, tuple):
        return computed(shape, "i64", lambda at: integer(at[0] + starts[0]).at(()))

    def element(at: Subscripts) -> str:
        values = [integer(index + start).at(()) for index, start in zip(at[1:], starts, strict=True)]
        if at[0].value is not None:
            return values[at[0].value]
        return f"({''.join(f'{value} if {at[0]} == {n} else ' for n, value in enumerate(values[:-1]))}{values[-1]})"

    return computed([Index(len(shape)), *shape], "i64", element)
