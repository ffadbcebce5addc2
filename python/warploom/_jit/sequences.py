"""Running totals, sorts, searches and scatters, in the forms that the compiler runs in parallel."""

from contextlib import nullcontext
from typing import Any

import numpy as np

from warploom._errors import Error
from warploom._jit import indexing, reductions
from warploom._jit.arranging import along, replaced
from warploom._jit.checks import limits_of, span_of, within
from warploom._jit.memory import Memory
from warploom._jit.ufuncs import apply_ufunc
from warploom._jit.values import as_array, common_type, known_integer, require_same, type_named
from warploom._libraries import numpy_dtype
from warploom._text.array import Array, Storage, computed, formula, is_float, is_inexact, literal
from warploom._text.index import Atom, Index
from warploom._text.writer import axes_of

_UPDATES = {np.add: "+=", np.subtract: "+=", np.multiply: "*=", np.maximum: "max=", np.minimum: "min="}


def _slice_at(x: Array, axis: int, index: Index) -> Array:
    return x.viewed(replaced(x.shape, axis, Index(1)), lambda at: replaced(at, axis, index))


def running(ufunc: np.ufunc, memory: Memory, a: Any, axis: Any = None, dtype: Any = None) -> Array:
    """`cumsum` or `cumprod`."""
    x, own = along(memory, a, axis)
    x = memory.cast(x, type_named(dtype, reductions.total_type(x)))
    totals, extent = memory.declare("totals", x.type, x.shape), x.shape[own]
    with nullcontext() if extent.at_least(1) else memory.nested(f"if {extent} > 0"):
        memory.store(_slice_at(totals, own, Index(0)), _slice_at(x, own, Index(0)))
    step = Index.of(Atom(memory.fresh("k"), low=Index(1), high=extent - 1))
    with memory.nested(f"for {step} in 1..{extent.operand}"):
        value = apply_ufunc(memory, ufunc, _slice_at(totals, own, step - 1), _slice_at(x, own, step))
        memory.store(_slice_at(totals, own, step), value)
    return totals


def _order(memory: Memory, x: Array, axis: int, kind: Any) -> Array:
    reductions.require_order(x, "sorting")
    if kind not in (None, "quicksort", "mergesort", "heapsort", "stable"):
        raise Error(f"there is no kind of sort {kind!r}")
    if not all(extent.fixed for extent in x.shape):
        raise Error("the shape of what is sorted cannot depend on a loop or on data")
    at = [Index.of(Atom(memory.fresh("k"), low=Index(0), high=extent - 1)) for extent in x.shape]
    left = [str(k) if n == axis else f"{k} in 0..{x.shape[n].operand}" for n, k in enumerate(at)]
    order = Storage(memory.fresh("order"), "i64", x.shape)
    memory.line(
        f"let {order.name}[{', '.join(left)}] = "
        f"argsort({memory.read(x, at)} for {at[axis]} in 0..{x.shape[axis].operand})"
    )
    return indexing.copy_of(order.whole())


def argsort(memory: Memory, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    return _order(memory, *along(memory, a, axis), kind)


def sort(memory: Memory, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    x, own = along(memory, a, axis)
    x = memory.reusable(x)
    order = _order(memory, x, own, kind)
    return computed(x.shape, x.type, lambda at: x.at(replaced(at, own, Index.of(Atom(order.at(at))))), x, order)


def searchsorted(memory: Memory, a: Any, v: Any, side: Any = "left") -> Array:
    """Finds each answer's bits from the highest down, so that every search takes the same steps."""
    if as_array(a).rank != 1 or side not in ("left", "right"):
        raise Error("searchsorted takes an array of one dimension, and the side 'left' or 'right'")
    type_name = common_type(a, memory.converted(v, as_array(v).type))
    table, keys = (memory.reusable(memory.converted(x, type_name)) for x in (a, v))
    reductions.require_order(table, "searchsorted")
    count, most = table.shape[0], table.shape[0].highest()
    bits = 62 if most is None or most.value is None else most.value.bit_length()
    found = memory.declare("found", "i64", keys.shape)
    bit, probe = memory.fresh("bit"), memory.fresh("probe")
    at = axes_of(keys.shape)
    entry, key, answer = memory.read(table, [Index.of(Atom(probe)) - 1]), memory.read(keys, at), found.at(at)
    is_before = f"{entry} {'<' if side == 'left' else '<='} {key}"
    if is_float(type_name):  # NaN comes last.
        is_before += f" or {key} != {key}" + (f" and {entry} == {entry}" if side == "left" else "")
    with memory.each_element(keys.shape), memory.nested(f"for {bit} in {bits - 1}..-1 step -1"):
        memory.line(f"let {probe} = {answer} + (i64(1) << {bit})")
        memory.line(f"{answer} = {probe} if {probe} <= {count} and ({is_before}) else {answer}")
    assert found.storage is not None
    found.storage.version += 1
    return found if found.shape else memory.copy(found)


def _fitting(memory: Memory, terms: Array, type_name: str) -> Array:
    """A term that wrapped would compare differently, so the kernel fails on one."""
    if within(span_of(terms), limits_of(type_name)):
        return terms
    terms = memory.reusable(terms)
    wraps = apply_ufunc(memory, np.not_equal, terms.cast(type_name), terms)
    memory.fail_if(reductions.any_of(memory, wraps), f"a number is out of bounds for {numpy_dtype(type_name)}")
    return terms


def update_at(ufunc: np.ufunc, memory: Memory, a: Any, indices: Any, b: Any) -> None:
    """`ufunc.at`, in which every update of an element counts."""
    array = as_array(a)
    if ufunc not in _UPDATES:
        raise Error(f"numpy.{ufunc.__name__}.at is not supported")
    if is_inexact(common_type(array, b)) and not is_inexact(array.type):
        raise Error(f"numpy.{ufunc.__name__}.at cannot put floats in an array of integers")
    if ufunc in (np.minimum, np.maximum) and not is_inexact(array.type) and array.type != "bool":
        b = _fitting(memory, as_array(b), array.type)
    value = memory.converted(b, array.type)
    value = apply_ufunc(memory, np.negative, value) if ufunc is np.subtract else value
    memory.update(indexing.select(memory, array, indices), value, _UPDATES[ufunc])


def bincount(memory: Memory, x: Any, /, weights: Any = None, minlength: Any = 0) -> Array:
    bins = as_array(x)
    if bins.rank != 1 or is_inexact(bins.type):
        raise Error("bincount takes integers in one dimension")
    length, storage = memory.index(minlength, "minlength"), bins.storage
    is_as_passed = storage is not None and storage.version == 0 and indexing.is_whole(bins) and memory.most_trips() == 1
    if storage is not None and is_as_passed and (largest := memory.largest(storage)) is not None:
        length = length if known_integer(minlength, "minlength") > largest else Index(largest + 1)
    elif length.value == 0:
        raise Error("the length of this bincount depends on data; give a minlength= that covers every value")
    bins = memory.reusable(bins.cast("i64"))
    is_outside = formula(f"({{0}} < 0 or {{0}} >= {length})", "bool", bins.shape, bins)
    memory.fail_if(
        reductions.any_of(memory, is_outside), "bincount met a negative value, or one that minlength= does not cover"
    )
    terms = literal(1, "i64") if weights is None else memory.converted(weights, "f64")
    if weights is not None:
        require_same(Index(terms.rank), Index(1), "the shapes of bincount's values and weights")
        require_same(terms.shape[0], bins.shape[0], "the shapes of bincount's values and weights")
    counts = memory.declare("counts", terms.type, [length])
    # A value that has been reported must not also be reported as an access.
    inside = formula(f"min(max({{0}}, 0), {length - 1})", "i64", bins.shape, bins)
    memory.store(counts.viewed(bins.shape, lambda at: [Index.of(Atom(memory.read(inside, at)))]), terms, "+=")
    return counts
