"""Sums, extremes and products of arrays. Each is computed where it is written, and the compiler fuses what it can."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from warploom._errors import Error
from warploom._jit.indexing import copy_of
from warploom._jit.memory import Memory
from warploom._jit.ufuncs import apply_ufunc, kept_real, where
from warploom._jit.values import Selection, as_array, axes_named, common_type, known_integer, require_same, type_named
from warploom._text.array import Array, integer, is_complex, is_inexact, wide
from warploom._text.index import Index, product
from warploom._text.labels import einsum_labels


def _carried(type_name: str) -> str:
    return {"bool": "i32", "u32": "i64"}.get(type_name, wide(type_name))


def _reduce(memory: Memory, name: str, x: Array, axis: Any, keepdims: Any, type_name: str) -> Array:
    axes = axes_named(axis, x.rank)
    for extent in [] if name in ("sum", "prod") else [x.shape[a] for a in axes]:
        if extent.value == 0:
            raise Error(f"an empty array has no {name}")
        memory.require_at_least(extent, 1, f"an empty array has no {name}")
    carried = "i64" if name.startswith("arg") else _carried(x.type)
    operand = x if axes else x.cast(carried)
    return memory.copy(memory.reduce(name, operand, axes, carried, bool(keepdims)).cast(type_name), name)


def _whole(memory: Memory, a: Any, axis: Any, keepdims: Any, filler: int) -> Array:
    """A selection as an array, with `filler` in the places that it leaves out."""
    if not isinstance(a, Selection):
        return as_array(a)
    if axis is not None or keepdims:
        raise Error("what a mask selects can only be reduced whole")
    return where(memory, a.mask, a.values, memory.converted(filler, a.values.type))


def total_type(x: Array) -> str:
    """Of a sum or a product."""
    return x.type if is_inexact(x.type) else "u64" if x.type.startswith("u") else "i64"


def require_order(x: Array, name: str) -> None:
    if is_complex(x.type):
        raise Error(f"{name} is not supported on complex numbers")


def accumulate(
    name: str, memory: Memory, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False
) -> Array:
    """`sum` or `prod`."""
    x = _whole(memory, a, axis, keepdims, int(name == "prod"))
    type_name = type_named(dtype, total_type(x))
    return _reduce(memory, name, memory.cast(x, type_name), axis, keepdims, type_name)


def extreme(name: str, memory: Memory, a: Any, axis: Any = None, *, keepdims: Any = False) -> Array:
    """`max`, `min`, `argmax` or `argmin`."""
    x = as_array(a)
    require_order(x, name)
    if name.startswith("arg") and (isinstance(axis, tuple) or not x.shape):
        raise Error(f"{name} takes an array, and one axis or none")
    return _reduce(memory, name, x, axis, keepdims, "i64" if name.startswith("arg") else x.type)


def any_of(memory: Memory, a: Any, axis: Any = None, *, keepdims: Any = False) -> Array:
    return accumulate("sum", memory, _whole(memory, a, axis, keepdims, 0).cast("bool"), axis, keepdims=keepdims).cast(
        "bool"
    )


def all_of(memory: Memory, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return apply_ufunc(
        memory, np.logical_not, any_of(memory, apply_ufunc(memory, np.logical_not, a), axis, keepdims=keepdims)
    )


def _average(memory: Memory, a: Any, axis: Any, dtype: Any, keepdims: Any, ddof: Any) -> Array:
    x = _whole(memory, a, axis, keepdims, 0)
    type_name = type_named(dtype, x.type if is_inexact(x.type) else "f64")
    total = _reduce(memory, "sum", x.cast(wide(type_name)), axis, keepdims, wide(type_name))
    if isinstance(a, Selection):
        count = accumulate("sum", memory, a.mask)
    else:
        count = integer(product(x.shape[n] for n in axes_named(axis, x.rank)))
    divisor = apply_ufunc(memory, np.maximum, apply_ufunc(memory, np.subtract, count, ddof), 0)
    return memory.converted(apply_ufunc(memory, np.divide, total, memory.converted(divisor, total.type)), type_name)


def mean(memory: Memory, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Array:
    return _average(memory, a, axis, dtype, keepdims, 0)


def var(memory: Memory, a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Array:
    a = a if isinstance(a, Selection) else memory.reusable(as_array(a))
    centre = mean(memory, a, axis, dtype, keepdims=not isinstance(a, Selection))
    deviations = apply_ufunc(memory, np.subtract, a, centre)
    if is_complex(centre.type):
        deviations = apply_ufunc(memory, np.absolute, deviations)
    squares = apply_ufunc(memory, np.square, deviations)
    return _average(memory, squares, axis, dtype, keepdims, ddof)


def std(memory: Memory, a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return apply_ufunc(memory, np.sqrt, var(memory, a, axis, dtype, ddof=ddof, keepdims=keepdims))


Factor = tuple[Array, Sequence[Hashable]]


def _contract(memory: Memory, factors: Sequence[Factor], kept: Sequence[Hashable], type_name: str) -> Array:
    extents: dict[Hashable, Index] = {}
    for x, labels in factors:
        for label, extent in zip(labels, x.shape, strict=True):
            if extent.value != 1:
                require_same(extents.setdefault(label, extent), extent, f"the operands' sizes along '{label}'")
    operands = [(x.cast(kept_real(x, type_name)), labels) for x, labels in factors]
    # An operand that lacks one of the labels is read many times.
    operands = [(x if set(extents) <= set(labels) else memory.reusable(x), labels) for x, labels in operands]
    total = memory.contract(operands, kept, _carried(type_name))
    return memory.copy(total.cast(type_name), "product")


def _inner_product(
    memory: Memory, a: Array, left: list[Hashable], b: Array, right: list[Hashable], kept: list[Hashable]
) -> Array:
    inner = a.shape[left.index("k")], b.shape[right.index("k")]
    require_same(
        *inner, f"a product's inner sizes, {' and '.join(str(n if n.value is None else n.value) for n in inner)},"
    )
    return _contract(memory, [(a, left), (b, right)], kept, common_type(a, b))


def matmul(memory: Memory, x1: Any, x2: Any, /) -> Array:
    a, b = as_array(x1), as_array(x2)
    if not a.shape or not b.shape:
        raise Error("a matrix product does not take scalars")
    left: list[Hashable] = [*range(2 - a.rank, 0), "m", "k"] if a.rank > 1 else ["k"]
    right: list[Hashable] = [*range(2 - b.rank, 0), "k", "n"] if b.rank > 1 else ["k"]
    kept = [*range(2 - max(a.rank, b.rank), 0), *(label for label in "mn" if label in left + right)]
    return _inner_product(memory, a, left, b, right, kept)


def dot(memory: Memory, a: Any, b: Any) -> Any:
    x, y = as_array(a), as_array(b)
    if not x.shape or not y.shape:
        return apply_ufunc(memory, np.multiply, memory.converted(x, x.type), memory.converted(y, y.type))
    left: list[Hashable] = [*range(x.rank - 1), "k"]
    right: list[Hashable] = [*range(2 - y.rank, 0), "k", "n"] if y.rank > 1 else ["k"]
    return _inner_product(memory, x, left, y, right, [label for label in left + right if label != "k"])


def tensordot(memory: Memory, a: Any, b: Any, axes: Any = 2) -> Array:
    x, y = as_array(a), as_array(b)
    if not isinstance(axes, tuple):
        count = known_integer(axes, "axes")
        axes = tuple(range(-count, 0)), tuple(range(count))
    first, second = axes_named(axes[0], x.rank), axes_named(axes[1], y.rank)
    if len(first) != len(second):
        raise Error("tensordot takes as many axes from each operand")
    right = [first[second.index(axis)] if axis in second else x.rank + axis for axis in range(y.rank)]
    for left_axis, right_axis in zip(first, second, strict=True):
        require_same(x.shape[left_axis], y.shape[right_axis], "the sizes that tensordot sums over")
    kept = [label for label in (*range(x.rank), *right) if label not in first]
    total = _contract(memory, [(x, range(x.rank)), (y, right)], kept, common_type(x, y))
    if total.shape:
        return total
    memory.store(result := memory.declare("product", total.type, ()), total)  # NumPy gives an array with no axes.
    return result


def _relabelled(x: Array, labels: Sequence[Hashable], kept: Sequence[Hashable]) -> Array:
    """A transpose or a diagonal, which NumPy gives as a view."""
    extents: dict[Hashable, Index] = {}
    for label, extent in zip(labels, x.shape, strict=True):
        require_same(extents.setdefault(label, extent), extent, f"the operand's sizes along '{label}'")
    return x.viewed([extents[label] for label in kept], lambda at: [at[kept.index(label)] for label in labels])


def einsum(memory: Memory, subscripts: Any, /, *operands: Any, optimize: Any = False) -> Array:
    if not isinstance(subscripts, str):
        raise Error("einsum takes its subscripts as a string")
    arrays = [memory.converted(x, as_array(x).type) for x in operands]
    inputs, kept = einsum_labels(subscripts, [x.rank for x in arrays])
    factors: list[Factor] = list(zip(arrays, inputs, strict=True))
    type_name = common_type(*arrays)
    if len(arrays) == 1 and kept and set(kept) == set(inputs[0]):
        return _relabelled(arrays[0], inputs[0], kept)
    # An intermediate result must not overflow where the last one does not.
    working = wide(type_name) if is_inexact(type_name) and len(factors) > 2 else type_name
    while len(factors) > 2:
        later = {*kept, *(label for _, labels in factors[2:] for label in labels)}
        needed = [label for label in dict.fromkeys([*factors[0][1], *factors[1][1]]) if label in later]
        factors[:2] = [(_contract(memory, factors[:2], needed, working), needed)]
    result = _contract(memory, factors, kept, working).cast(type_name)
    return result if result.shape else copy_of(result)
