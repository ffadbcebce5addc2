"""Subscripts, and the other ways of rearranging an array's elements."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from warploom._errors import Error
from warploom._jit.memory import Memory
from warploom._jit.ufuncs import where
from warploom._jit.values import Selection, as_array, broadcast_shape, describe, known_integer, require_same, same_shape
from warploom._jit.views import steps_of, strides_along
from warploom._text.array import Array, Subscripts, computed, formula, is_inexact
from warploom._text.index import Atom, Index, maximum, minimum, product
from warploom._text.writer import axes_of

_NOWHERE = -(2**40)


def _from_end(index: Index, extent: Index) -> Index:
    if index.at_least(0):
        return index
    if Index(-1).at_least(index):
        return index + extent
    return Index.of(Atom(f"({index + extent} if {index} < 0 else {index})"))


def _subscript(memory: Memory, value: Any) -> Index:
    """An unsigned number past every extent stays there, where a conversion would make it negative."""
    if isinstance(value, Array) and value.type == "u64":
        value = formula(f"min({{0}}, u64({-_NOWHERE}))", "u64", value.shape, value)
    return memory.index(value)


def _slice(memory: Memory, key: slice, extent: Index) -> tuple[Index, int, Index]:
    """Its first index, step and length."""
    step = 1 if key.step is None else known_integer(key.step, "a slice's step")
    if step == 0:
        raise Error("a slice's step cannot be zero")
    low, high = (Index(0), extent) if step > 0 else (Index(-1), extent - 1)

    def end(value: Any, default: Index) -> Index:
        if value is None:
            return default
        return minimum(maximum(_from_end(_subscript(memory, value), extent), low), high)

    start, stop = end(key.start, low if step > 0 else high), end(key.stop, high if step > 0 else low)
    span = stop - start if step > 0 else start - stop
    return start, step, maximum((span + (abs(step) - 1)) // abs(step), Index(0))


def _position(memory: Memory, key: Any, extent: Index) -> Index:
    index = _subscript(memory, key)
    if index.value is not None and extent.value is not None and not -extent.value <= index.value < extent.value:
        raise Error(f"index {index.value} is out of bounds for an axis of size {extent.value}")
    return _from_end(index, extent)


def _is_index_array(key: Any) -> bool:
    return isinstance(key, Array) and bool(key.shape)


def _is_mask(key: Any) -> bool:
    return _is_index_array(key) and key.type == "bool"


def _fitted_mask(array: Array, key: Any) -> tuple[Array, int] | None:
    """If `key` is a mask among whole slices: that mask with the array's shape, and how many axes come after its own."""
    keys = list(key) if isinstance(key, tuple) else [key]
    masks = [n for n, k in enumerate(keys) if _is_mask(k)]
    others = [k for k in keys if not _is_mask(k)]
    if len(masks) != 1 or not all(k is Ellipsis or (isinstance(k, slice) and _takes_all(k)) for k in others):
        return None
    mask = keys[masks[0]]
    keys[masks[0] + 1 : masks[0] + 1] = [slice(None)] * (mask.rank - 1)
    axes = [k for k in _spelled_out(tuple(keys), array.rank) if k is not Ellipsis]
    first = next(n for n, k in enumerate(axes) if k is mask)
    shapes = f"the shapes {describe(array.shape)} and {describe(mask.shape)}, of an array and its mask,"
    for a, b in zip(array.shape[first:], mask.shape, strict=False):
        require_same(a, b, shapes)
    return mask.viewed(array.shape, lambda at: at[first : first + mask.rank]), array.rank - first - mask.rank


def _takes_all(key: slice) -> bool:
    return key.start is None and key.stop is None and key.step is None


def _spelled_out(key: Any, rank: int) -> list[Any]:
    keys = list(key) if isinstance(key, tuple) else [key]
    missing = rank - sum(k is not None and k is not Ellipsis for k in keys)
    if missing < 0 or sum(k is Ellipsis for k in keys) > 1:
        raise Error(f"too many indices for an array of {rank} dimensions")
    at = next((n for n, k in enumerate(keys) if k is Ellipsis), len(keys))
    return [*keys[: at + 1], *[slice(None)] * missing, *keys[at + 1 :]]


def select(memory: Memory, array: Array, key: Any) -> Array:
    """The elements that `array[key]` names, as something to assign to. Index arrays are among its `reads`."""
    keys = _spelled_out(key, array.rank)
    lists = [k for k in keys if _is_index_array(k)]
    if any(is_inexact(k.type) or k.type == "bool" for k in lists):
        raise Error("an index array must hold integers, and a mask can only stand beside ':' and '...'")
    if array.storage is not None and any(array.storage in k.sources() for k in lists):
        keys = [memory.copy(k, "indices") if _is_index_array(k) else k for k in keys]
        lists = [k for k in keys if _is_index_array(k)]
    # NumPy puts the index arrays' shape where they stand, or first if other keys come between them.
    advanced = [n for n, k in enumerate(keys) if lists and not (k is None or k is Ellipsis or isinstance(k, slice))]
    gathered = broadcast_shape((), *(k.shape for k in lists))
    adjacent = bool(advanced) and advanced[-1] - advanced[0] + 1 == len(advanced)
    shape = [] if adjacent else list(gathered)
    first = 0
    axes: list[Callable[[Subscripts], Index]] = []

    def sliced(start: Index, step: int, axis: int) -> Callable[[Subscripts], Index]:
        return lambda at: start + at[axis] * step

    def checked(index: Index, extent: Index) -> Index:
        """Kernels test the storage's bounds, so an index that leaves a view is made to leave that too."""
        if is_whole(array) or (index.at_least(0) and (extent - 1).at_least(index)):
            return index
        return Index.of(Atom(f"({index} if 0 <= {index} and {index} < {extent} else {_NOWHERE})"))

    def listed(indices: Array, extent: Index) -> Callable[[Subscripts], Index]:
        spread = memory.reusable(indices).cast("i64").broadcast(gathered)
        return lambda at: checked(
            _from_end(Index.of(Atom(spread.at(at[first : first + len(gathered)]))), extent), extent
        )

    def fixed(index: Index) -> Callable[[Subscripts], Index]:
        return lambda _: index

    for n, k in enumerate(keys):
        if adjacent and n == advanced[0]:
            first = len(shape)
            shape += gathered
        if k is None:
            shape.append(Index(1))
        elif isinstance(k, slice):
            start, step, length = _slice(memory, k, array.shape[len(axes)])
            axes.append(sliced(start, step, len(shape)))
            shape.append(length)
        elif k is not Ellipsis:
            extent = array.shape[len(axes)]
            axes.append(
                listed(k, extent) if _is_index_array(k) else fixed(checked(_position(memory, k, extent), extent))
            )
    view = array.viewed(shape, lambda at: [axis(at) for axis in axes])
    return replace(view, reads={**computed((), view.type, view.at, *lists).reads, **view.reads}) if lists else view


def copy_of(array: Array) -> Array:
    return computed(array.shape, array.type, array.at, array)


def get_item(memory: Memory, array: Array, key: Any) -> Array | Selection:
    if fitted := _fitted_mask(array, key):
        return Selection(copy_of(array), copy_of(fitted[0]))
    view = select(memory, array, key)
    keys = key if isinstance(key, tuple) else (key,)
    is_view = (view.shape or any(k is Ellipsis for k in keys)) and not any(map(_is_index_array, keys))
    return view if is_view else copy_of(view)


def set_item(memory: Memory, array: Array, key: Any, value: Any) -> None:
    if not (fitted := _fitted_mask(array, key)):
        memory.update(select(memory, array, key), value)
        return
    mask, later_axes = fitted
    if isinstance(value, Selection):
        value.require_mask(mask)
        value = value.values
    elif as_array(value).rank > later_axes:
        raise Error("only a scalar, one row, or what the same mask selects, can be assigned through a mask")
    memory.update(array, where(memory, mask, memory.converted(value, array.type), array))


def permute(array: Array, order: Sequence[int]) -> Array:
    if sorted(order) != list(range(array.rank)):
        raise Error("a transpose must name each axis once")
    return array.viewed([array.shape[axis] for axis in order], lambda at: [at[order.index(a)] for a in range(len(at))])


def _matching_runs(old: Sequence[Index], new: Sequence[Index]) -> list[tuple[list[int], list[int]]]:
    """Cuts the axes of both shapes into the shortest runs that hold as many elements as each other."""
    olds, news = ([axis for axis, extent in enumerate(shape) if extent.value != 1] for shape in (old, new))
    if not all(extent.value for extent in (*old, *new)):
        return [(olds, news)]
    runs = []
    while olds:
        a, b = [olds.pop(0)], [news.pop(0)]
        while gap := (product(old[axis] for axis in a) - product(new[axis] for axis in b)).value:
            b.append(news.pop(0)) if gap > 0 else a.append(olds.pop(0))
        runs.append((a, b))
    return runs


def _merges_in_place(memory: Memory, array: Array, runs: list[list[int]], must_be_dense: bool) -> bool | None:
    """Whether each run of axes has one stride, so that NumPy gives a view. None if that is not evident."""
    if array.storage not in memory.strides or (steps := steps_of(array)) is None:
        return None
    unit, *known = memory.strides[array.storage]
    strides = strides_along(steps, known)
    if must_be_dense and any(strides[run[-1]] != unit for run in runs if run):
        return False
    return all(strides[a] == strides[b] * (array.shape[b].value or 0) for run in runs for a, b in pairwise(run))


def reshape(memory: Memory, array: Array, shape: Sequence[Index], must_be_dense: bool = False) -> Array:
    """`must_be_dense` is for `ravel`, which copies unless the elements are adjacent."""
    count = product(array.shape)
    free = [axis for axis, extent in enumerate(shape) if extent.value == -1]
    if len(free) == 1:
        rest = product(extent for extent in shape if extent.value != -1)
        shape = [count // rest if extent.value == -1 else extent for extent in shape]
    if any((extent.value or 0) < 0 for extent in shape) or not count.same_as(product(shape)):
        raise Error(f"cannot reshape {describe(array.shape)} into {describe(tuple(shape))}")
    runs = _matching_runs(array.shape, shape)

    def subscripts(at: Subscripts) -> Subscripts:
        result = [Index(0)] * array.rank
        for olds, news in runs:
            flat = Index(0)
            for axis in news:
                flat = flat * shape[axis] + at[axis]
            for axis in reversed(olds):
                result[axis] = flat if axis == olds[0] else flat % array.shape[axis]
                flat //= array.shape[axis]
        return result

    view = array.viewed(shape, subscripts)
    only_splits = all(len(olds) <= 1 for olds, _ in runs)
    if array.storage is None or (only_splits and (not must_be_dense or (array.rank == 1 and _is_own(memory, array)))):
        return view
    is_view = _merges_in_place(memory, array, [olds for olds, _ in runs], must_be_dense)
    return view if is_view else replace(copy_of(view), borrowed=array.storage if is_view is None else None)


def _is_own(memory: Memory, array: Array) -> bool:
    """Whether it is all of an array that the function made."""
    return array.storage not in memory.parameters and is_whole(array)


def is_whole(array: Array) -> bool:
    """Whether it is all of its storage, as stored."""
    storage, at = array.storage, axes_of(array.shape)
    return storage is not None and array.at(at) == storage.element(at) and same_shape(array.shape, storage.shape)
