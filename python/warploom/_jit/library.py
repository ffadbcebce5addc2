"""The functions of NumPy, `math` and Python that have a translation. Each takes a `Memory`, then NumPy's arguments."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from warploom._errors import Error
from warploom._jit import arranging, indexing, mixed, reductions, sequences
from warploom._jit.arithmetic import apply_operator, math_function, python_integer
from warploom._jit.memory import Memory
from warploom._jit.source import FrozenList
from warploom._jit.ufuncs import apply_ufunc, elementwise, where
from warploom._jit.values import (
    as_array,
    as_tuple,
    axes_named,
    axis_of,
    common_type,
    describe,
    require_same,
    type_named,
)
from warploom._libraries import DTYPE_NAMES, PART_TYPES, numpy_dtype
from warploom._text.array import Array, computed, formula, integer, is_complex, is_inexact
from warploom._text.index import Index, maximum, product


def _shape(memory: Memory, shape: Any) -> list[Index]:
    return [memory.index(extent, "an extent") for extent in as_tuple(shape)]


def _zeros(memory: Memory, shape: Any, dtype: Any = None) -> Array:
    extents = _shape(memory, shape)
    if any((extent.value or 0) < 0 for extent in extents):
        raise Error("an extent cannot be negative")
    for extent in extents:
        memory.require_at_least(extent, 0, "an extent cannot be negative")
    array = memory.declare("array", type_named(dtype, "f64"), extents)
    assert array.storage is not None
    if all(extent.value is not None for extent in extents):
        memory.strides[array.storage] = (1, *(product(extents[n + 1 :]).value or 0 for n in range(len(extents))))
    return array


def _full(memory: Memory, shape: Any, fill_value: Any, dtype: Any = None) -> Array:
    array = _zeros(memory, shape, numpy_dtype(type_named(dtype, as_array(fill_value).type)))
    memory.update(array, memory.converted(fill_value, array.type))
    return array


def _ones(memory: Memory, shape: Any, dtype: Any = None) -> Array:
    return _full(memory, shape, 1.0, dtype)


def _zeros_like(memory: Memory, a: Any, dtype: Any = None) -> Array:
    return memory.declare("array", type_named(dtype, as_array(a).type), as_array(a).shape)


def _full_like(memory: Memory, a: Any, fill_value: Any, dtype: Any = None) -> Array:
    array = _zeros_like(memory, a, dtype)
    memory.update(array, memory.converted(fill_value, array.type))
    return array


def _band(memory: Memory, shape: tuple[Index, ...], comparison: str, k: Any) -> Array:
    offset = memory.index(k)
    return computed(shape, "bool", lambda at: f"({at[-1]} {comparison} {at[-2] + offset})")


def _eye(memory: Memory, N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Array:
    return _band(memory, tuple(_shape(memory, (N, N if M is None else M))), "==", k).cast(type_named(dtype, "f64"))


def _triangle(comparison: str, memory: Memory, m: Any, k: Any = 0) -> Array:
    x = as_array(m)
    if x.rank < 2:
        raise Error("triu and tril take two dimensions at least")
    return where(memory, _band(memory, x.shape[-2:], comparison, k), x, memory.converted(0, x.type))


def _arange(memory: Memory, *bounds: Any, dtype: Any = None) -> Array:
    start, stop, step = range_bounds(memory, bounds)
    count = range_length(start, stop, step)
    return computed([count], "i64", lambda at: integer(start + at[0] * step).at(())).cast(type_named(dtype, "i64"))


def range_length(start: Index, stop: Index, step: Index) -> Index:
    span = stop - start if step.at_least(1) else start - stop
    stride = step if step.at_least(1) else -step
    return maximum((span + stride - 1) // stride, Index(0))


def range_bounds(memory: Memory, bounds: tuple[Any, ...]) -> tuple[Index, Index, Index]:
    if not 1 <= len(bounds) <= 3:
        raise Error("a range takes one to three arguments")
    full = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)
    start, stop, step = (memory.index(bound, "a range's bound") for bound in full[:3])
    if not step.at_least(1) and not (-step).at_least(1):
        raise Error("a range's step must be evidently positive or negative")
    return start, stop, step


def _in_memory(memory: Memory, x: Array) -> Array:
    """A new array. One without axes needs memory at once, or it would be taken for a scalar."""
    if x.shape:
        return indexing.copy_of(x)
    array = memory.declare("array", x.type, ())
    memory.store(array, x)
    return array


def _astype(memory: Memory, x: Any, dtype: Any) -> Array:
    result = memory.converted(as_array(x), type_named(dtype, "f64"))
    return indexing.copy_of(result) if as_array(x).is_scalar else _in_memory(memory, result)


def _of_items(memory: Memory, a: Any, dtype: Any = None) -> Any:
    """A list's items, stacked. Each is converted by itself, since their common type may not hold them."""
    if not isinstance(a, tuple):
        return a
    if not a:
        return memory.declare("array", "f64", [Index(0)])
    items = [_of_items(memory, item, dtype) for item in a]
    items = items if dtype is None else [memory.converted(item, type_named(dtype, "f64")) for item in items]
    return _stack(memory, tuple(replace(as_array(item), weak=False) for item in items))


def as_key(memory: Memory, key: Any) -> Any:
    """A list is an index array, and so is a tuple among the keys of several axes."""
    if isinstance(key, tuple) and not isinstance(key, FrozenList):
        return tuple(_of_items(memory, item) for item in key)
    return _of_items(memory, key)


def _copy(memory: Memory, a: Any) -> Array:
    a = _of_items(memory, a)
    return _astype(memory, a, numpy_dtype(as_array(a).type))


def _asarray(memory: Memory, a: Any, dtype: Any = None) -> Array:
    a = _of_items(memory, a, dtype)
    return memory.converted(a, type_named(dtype, as_array(a).type))


def _conj(memory: Memory, a: Any) -> Any:
    """The method gives a real array itself, and not a copy."""
    is_real_array = isinstance(a, Array) and not a.is_scalar and not is_complex(a.type)
    return a if is_real_array else apply_operator(memory, np.conjugate, a)


def _reshape(memory: Memory, a: Any, *shape: Any) -> Array:
    return indexing.reshape(memory, as_array(a), _shape(memory, shape[0] if len(shape) == 1 else shape))


def _transpose(memory: Memory, a: Any, *order: Any, axes: Any = None) -> Array:
    x = as_array(a)
    axes = order[0] if len(order) == 1 else order or axes
    return indexing.permute(x, list(reversed(range(x.rank))) if axes is None else axes_named(axes, x.rank))


def _swapaxes(memory: Memory, a: Any, axis1: Any, axis2: Any) -> Array:
    x = as_array(a)
    first, second = axis_of(axis1, x.rank), axis_of(axis2, x.rank)
    return indexing.permute(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.rank)])


def _flip(memory: Memory, m: Any, axis: Any = None) -> Array:
    x = as_array(m)
    axes = axes_named(axis, x.rank)
    return x.viewed(x.shape, lambda at: [x.shape[n] - 1 - i if n in axes else i for n, i in enumerate(at)])


def _expand_dims(memory: Memory, a: Any, axis: Any) -> Array:
    x = as_array(a)
    return indexing.select(memory, x, (*[slice(None)] * axis_of(axis, x.rank + 1), None))


def _squeeze(memory: Memory, a: Any, axis: Any = None) -> Array:
    x = as_array(a)
    axes = [n for n in axes_named(axis, x.rank) if axis is not None or x.shape[n].value == 1]
    return indexing.reshape(memory, x, [extent for n, extent in enumerate(x.shape) if n not in axes])


def _concatenate(memory: Memory, arrays: Any, axis: Any = 0) -> Array:
    parts = [as_array(x) for x in as_tuple(arrays)]
    along, shape = axis_of(axis, parts[0].rank), list(parts[0].shape)
    shapes = f"the shapes {' and '.join(describe(x.shape) for x in parts)}"
    for x in parts[1:]:
        require_same(Index(x.rank), Index(len(shape)), shapes)
        for n in set(range(x.rank)) - {along}:
            require_same(shape[n], x.shape[n], shapes)
        shape[along] += x.shape[along]
    whole, start = memory.declare("joined", common_type(*parts), shape), Index(0)

    def place(x: Array, offset: Index) -> Array:
        return whole.viewed(x.shape, lambda at: [i + offset if n == along else i for n, i in enumerate(at)])

    for x in parts:
        memory.store(place(x, start), x.cast(whole.type))
        start += x.shape[along]
    return whole


def _stack(memory: Memory, arrays: Any, axis: Any = 0) -> Array:
    return _concatenate(memory, [_expand_dims(memory, x, axis) for x in as_tuple(arrays)], axis)


def _hstack(memory: Memory, tup: Any) -> Array:
    return _concatenate(memory, tup, min(as_array(as_tuple(tup)[0]).rank - 1, 1))


def _vstack(memory: Memory, tup: Any) -> Array:
    return _concatenate(memory, [x if as_array(x).rank > 1 else _expand_dims(memory, x, 0) for x in as_tuple(tup)])


def ufunc_outer(ufunc: np.ufunc, memory: Memory, a: Any, b: Any) -> Any:
    left, right = (replace(as_array(x), weak=False) for x in (a, b))
    return apply_ufunc(memory, ufunc, indexing.select(memory, left, (..., *[None] * right.rank)), right)


def ufunc_at(ufunc: np.ufunc, memory: Memory, a: Any, indices: Any, b: Any) -> None:
    sequences.update_at(ufunc, memory, a, as_key(memory, indices), b)


def _outer(memory: Memory, a: Any, b: Any) -> Any:
    return ufunc_outer(np.multiply, memory, _reshape(memory, a, -1), _reshape(memory, b, -1))


def _clip(memory: Memory, a: Any, a_min: Any = None, a_max: Any = None) -> Any:
    for ufunc, bound in ((np.maximum, a_min), (np.minimum, a_max)):
        a = a if bound is None else apply_ufunc(memory, ufunc, a, bound)
    return indexing.copy_of(a) if isinstance(a, Array) else a


def _round(memory: Memory, a: Any) -> Any:
    return apply_ufunc(memory, np.rint, a) if is_inexact(as_array(a).type) else _copy(memory, a)


def _trace(memory: Memory, a: Any) -> Array:
    x = as_array(a)
    if x.rank != 2:
        raise Error("trace takes a matrix")
    count = memory.index(apply_ufunc(memory, np.minimum, *map(integer, x.shape)))
    return reductions.accumulate("sum", memory, x.viewed([count], lambda at: [at[0], at[0]]))


def _part(name: str, memory: Memory, val: Any) -> Array:
    """`real` or `imag`, which NumPy gives as a view of a complex array."""
    x = as_array(val)
    if not is_complex(x.type):
        return x if name == "real" else _zeros_like(memory, x) if x.shape else memory.converted(0, x.type)
    part = formula(f"{name}({{0}})", PART_TYPES[x.type], x.shape, x)
    return replace(part, weak=x.weak, borrowed=mixed.memory_of(x) if x.shape else None)


def _python_complex(memory: Memory, real: Any, imag: Any = 0.0) -> Array:
    x, y = _scalar(real), _scalar(imag)
    if is_complex(x.type) or is_complex(y.type):
        return replace(formula("({0} + {1} * 1j)", "c128", (), x.cast("c128"), y.cast("c128")), weak=True)
    return replace(formula("complex({0}, {1})", "c128", (), x.cast("f64"), y.cast("f64")), weak=True)


def _scalar(value: Any) -> Array:
    array = as_array(value)
    if array.shape:
        raise Error("expected a scalar, not an array")
    return array if array.is_scalar else indexing.copy_of(array)


def _python_number(type_name: str, memory: Memory, x: Any) -> Array:
    if type_name != "bool":
        reductions.require_order(as_array(x), "float" if type_name == "f64" else "int")
    if type_name == "i64":
        return python_integer(memory, _scalar(x))
    step = memory.rehearsed(float, [x]) if type_name == "f64" else None
    return replace(_scalar(x).cast(type_name), weak=True, step=step)


def _numpy_number(type_name: str, memory: Memory, x: Any) -> Array:
    return memory.converted(x, type_name)


def _math(name: str, memory: Memory, *operands: Any) -> Array:
    for x in operands:
        reductions.require_order(as_array(x), f"math.{name}")
    return math_function(memory, name, tuple(map(_scalar, operands)))


def _erf(memory: Memory, x: Any) -> Array:
    return _python_number("f64", memory, elementwise(memory, "erf({0})", "f64", _scalar(x).cast("f64")))


def _python_extreme(ufunc: np.ufunc, memory: Memory, *operands: Any) -> Any:
    def better(a: Any, b: Any) -> Any:
        x, y = _scalar(a), _scalar(b)
        is_integer = x.type == y.type != "bool" and not is_inexact(x.type)
        if is_integer and (x.weak == y.weak or (x.index is not None and y.index is not None)):
            return apply_operator(memory, ufunc, x, y)
        x, y = memory.reusable(x), memory.reusable(y)
        # Unlike NumPy's, Python's gives one of its operands as it is, and the first if either is NaN.
        beats = apply_ufunc(memory, np.greater if ufunc is np.maximum else np.less, y, x)
        return mixed.choose(memory, beats, lambda: y, lambda: x)

    def by_case(a: Any, b: Any) -> Any:
        return mixed.one_of(memory, mixed.by_case(memory, better, [a, b]), [a, b])

    if len(operands) == 1 and not isinstance(operands[0], tuple):
        raise Error("use numpy.max and numpy.min on arrays")
    return reduce(by_case, operands[0] if len(operands) == 1 else operands)


def _rank(x: Any) -> int:
    return 1 + (_rank(x[0]) if x else 0) if isinstance(x, tuple) else as_array(x).rank


def _len(memory: Memory, x: Any) -> Any:
    if isinstance(x, tuple):
        return len(x)
    if not as_array(x).shape:
        raise Error("a scalar has no length")
    return integer(x.shape[0])


ATTRIBUTES: dict[str, Callable[[Memory, Array], Any]] = {
    "shape": lambda _, a: tuple(map(integer, as_array(a).shape)),
    "size": lambda _, a: len(a) if isinstance(a, tuple) else integer(product(as_array(a).shape)),
    "ndim": lambda _, a: _rank(a),
    "dtype": lambda _, a: numpy_dtype(a.type),
    "real": partial(_part, "real"),
    "imag": partial(_part, "imag"),
    "T": _transpose,
    "mT": lambda memory, a: _swapaxes(memory, a, -1, -2),
}

# Those that are both a function of NumPy and a method of its arrays.
_BOTH: dict[str, Callable[..., Any]] = {
    **{name: partial(reductions.accumulate, name) for name in ("sum", "prod")},
    **{name: partial(reductions.extreme, name) for name in ("max", "min", "argmax", "argmin")},
    "any": reductions.any_of,
    "all": reductions.all_of,
    "mean": reductions.mean,
    "var": reductions.var,
    "std": reductions.std,
    "dot": reductions.dot,
    "cumsum": partial(sequences.running, np.add),
    "cumprod": partial(sequences.running, np.multiply),
    "argsort": sequences.argsort,
    "searchsorted": sequences.searchsorted,
    "repeat": arranging.repeat,
    "trace": _trace,
    "clip": _clip,
    "round": _round,
    "copy": _copy,
    "reshape": _reshape,
    "ravel": lambda memory, a: indexing.reshape(memory, as_array(a), [Index(-1)], must_be_dense=True),
    "transpose": _transpose,
    "swapaxes": _swapaxes,
    "squeeze": _squeeze,
}

METHODS: dict[str, Callable[..., Any]] = {
    **_BOTH,
    "astype": _astype,
    **dict.fromkeys(("conj", "conjugate"), _conj),
    "sort": lambda memory, a, axis=-1, kind=None: memory.update(a, sequences.sort(memory, a, axis, kind)),
    "flatten": lambda memory, a: indexing.copy_of(_reshape(memory, a, -1)),
    "fill": lambda memory, a, value: memory.update(a, _scalar(value)),
}

_MATH = (
    "exp",
    "exp2",
    "expm1",
    "log",
    "log2",
    "log10",
    "log1p",
    "sqrt",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "asin",
    "acos",
    "atan",
    "atan2",
    "asinh",
    "acosh",
    "atanh",
    "hypot",
    "copysign",
    "fabs",
    "pow",
    "floor",
    "ceil",
    "trunc",
    "isnan",
    "isinf",
    "isfinite",
)

FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): translation for name, translation in _BOTH.items()},
    **{numpy_dtype(name).type: partial(_numpy_number, name) for name in DTYPE_NAMES},
    **{getattr(math, name): partial(_math, name) for name in _MATH},
    math.erf: _erf,
    np.amax: _BOTH["max"],
    np.amin: _BOTH["min"],
    np.matmul: reductions.matmul,
    np.einsum: reductions.einsum,
    np.tensordot: reductions.tensordot,
    np.real: ATTRIBUTES["real"],
    np.imag: ATTRIBUTES["imag"],
    np.sort: sequences.sort,
    np.bincount: sequences.bincount,
    np.roll: arranging.roll,
    np.pad: arranging.pad,
    np.result_type: lambda _, *values: numpy_dtype(
        common_type(*(x.type(0) if isinstance(x, np.dtype) else x for x in values))
    ),
    np.outer: _outer,
    np.where: where,
    np.zeros: _zeros,
    np.empty: _zeros,
    np.ndarray: _zeros,
    np.ones: _ones,
    np.full: _full,
    np.zeros_like: _zeros_like,
    np.empty_like: _zeros_like,
    np.ones_like: lambda memory, a, dtype=None: _full_like(memory, a, 1, dtype),
    np.full_like: _full_like,
    np.eye: _eye,
    np.identity: lambda memory, n, dtype=None: _eye(memory, n, dtype=dtype),
    np.triu: partial(_triangle, ">="),
    np.tril: partial(_triangle, "<="),
    np.arange: _arange,
    np.array: lambda memory, a, dtype=None: _in_memory(memory, _asarray(memory, a, dtype)),
    np.asarray: _asarray,
    np.flip: _flip,
    np.expand_dims: _expand_dims,
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.hstack: _hstack,
    np.vstack: _vstack,
    np.shape: ATTRIBUTES["shape"],
    np.size: ATTRIBUTES["size"],
    np.ndim: ATTRIBUTES["ndim"],
    abs: lambda memory, x: apply_operator(memory, np.absolute, x),
    pow: lambda memory, base, exp: apply_operator(memory, np.power, base, exp),
    max: partial(_python_extreme, np.maximum),
    min: partial(_python_extreme, np.minimum),
    len: _len,
    complex: _python_complex,
    float: partial(_python_number, "f64"),
    int: partial(_python_number, "i64"),
    bool: partial(_python_number, "bool"),
}

WIDENED_BY_OUT = {FUNCTIONS[f] for f in (np.einsum, np.sum, np.prod, np.mean, np.trace, np.cumsum, np.cumprod)}
"""Those that accumulate in the type of `out=`, if it is the wider."""
