"""Python's own numbers: integers that never wrap, and exceptions where NumPy gives an infinity or NaN."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from warploom._jit.checks import Span, limits_of, span_of, within
from warploom._jit.memory import Memory
from warploom._jit.ufuncs import apply_ufunc
from warploom._jit.values import Selection, as_array, is_number
from warploom._text.array import Array, formula, is_complex, is_inexact

_I64 = limits_of("i64")
_MOST_BITS = 64
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_ON_FLOATS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.power: operator.pow,
    np.negative: operator.neg,
    np.absolute: abs,
}
# In `f64`, which tells whether the exact result leaves 64 bits.
_ESTIMATES: dict[np.ufunc, str] = {
    np.add: "{0} + {1}",
    np.subtract: "{0} - {1}",
    np.multiply: "{0} * {1}",
    np.floor_divide: "{0} if {1} == -1 else 0",
    np.power: "pow({0}, {1})",
    np.left_shift: "{0} * exp2(min({1}, 64))",
    np.negative: "{0}",
    np.absolute: "{0}",
}
_LARGEST_ESTIMATE = 2.0**63 - 2**13
"""Leaves room for the estimate's own rounding."""


def apply_operator(memory: Memory, ufunc: np.ufunc, *operands: Any) -> Any:
    """As `apply_ufunc`, but Python numbers give a Python number."""
    if any(isinstance(x, Selection) or not as_array(x).weak for x in operands):
        return _numpy_power(memory, *operands) if ufunc is np.power else apply_ufunc(memory, ufunc, *operands)
    if any(is_complex(as_array(x).type) for x in operands):
        operands = (operands[0], _divisor(memory, operands[1])) if ufunc is np.divide else operands
        return replace(apply_ufunc(memory, ufunc, *operands), weak=True)
    if ufunc is np.power and all(as_array(x).index is not None for x in operands):
        exponent = memory.constant(operands[1])
        is_of_a_shape = is_number(exponent) and (memory.written_out or not is_number(operands[1]))
        base = memory.constant(operands[0]) if is_of_a_shape else operands[0]
        if is_number(base) and is_number(exponent) and exponent < _MOST_BITS:
            return base**exponent
        operands = (base, exponent)
    if ufunc not in _BITWISE:
        operands = tuple(int(x) if isinstance(x, bool) else _as_number(x) for x in operands)
    if ufunc is np.power and is_number(operands[1]) and operands[1] < 0:
        operands = (operands[0], float(operands[1]))
    on_floats = ufunc is np.divide or any(as_array(x).type == "f64" for x in operands)
    step = memory.rehearsed(_ON_FLOATS[ufunc], operands) if on_floats and ufunc in _ON_FLOATS else None
    memory.relies_on_rehearsal |= ufunc is np.power and step is not None
    if ufunc in (np.divide, np.floor_divide, np.remainder):
        operands = (operands[0], _divisor(memory, operands[1]))
    if not on_floats:
        return _on_integers(memory, ufunc, operands)
    if ufunc is np.power and step is None:
        operands = tuple(_held(memory, x) for x in operands)
        return _finite(memory, apply_ufunc(memory, ufunc, *operands), operands, "this power is not a finite float")
    return replace(apply_ufunc(memory, ufunc, *operands), weak=True, step=step)


def _numpy_power(memory: Memory, base: Any, exponent: Any) -> Any:
    """An array's `**` may take a short cut with another type: `bool ** 2` is a square, and so `int8`."""
    array = base.values if isinstance(base, Selection) else as_array(base)
    if array.type == "bool" and not array.is_scalar and is_number(exponent):
        base = apply_ufunc(memory, np.multiply, base, (np.ones(1, bool) ** exponent)[0])
    return apply_ufunc(memory, np.power, base, exponent)


def _as_number(value: Any) -> Any:
    if isinstance(value, Array) and value.type == "bool":
        return replace(value.cast("i64"), weak=True, span=(0, 1))
    return value


def _held(memory: Memory, value: Any) -> Any:
    return memory.reusable(value) if isinstance(value, Array) else value


def _divisor(memory: Memory, value: Any) -> Any:
    if value != 0 if is_number(value) else not (is_inexact(value.type) or within((0, 0), span_of(value))):
        return value
    if memory.rehearsed(lambda divisor: 1 / divisor, [value]) is not None:
        memory.relies_on_rehearsal = True
        return value
    value = _held(memory, value)
    memory.fail_if(formula("({0} == 0)", "bool", (), as_array(value)), "division by zero")
    return value


def _span_of_result(ufunc: np.ufunc, a: Span, b: Span = (0, 0)) -> Span:
    most = max(-a[0], a[1])
    if ufunc in (np.add, np.subtract, np.multiply):
        corners = [_ON_FLOATS[ufunc](x, y) for x in a for y in b]
        return min(corners), max(corners)
    if ufunc is np.bitwise_and and max(a[0], b[0]) >= 0:
        return 0, min(high for low, high in (a, b) if low >= 0)
    if ufunc in _BITWISE:
        limit = 1 << max(-a[0] - 1, a[1], -b[0] - 1, b[1], 0).bit_length()
        return -limit if min(a[0], b[0]) < 0 else 0, limit - 1
    if ufunc is np.remainder:
        return min(b[0] + 1, 0), max(b[1] - 1, 0)
    if ufunc is np.right_shift or (ufunc is np.floor_divide and b[0] >= 0):
        return min(a[0], 0), max(a[1], 0)
    if ufunc is np.negative or ufunc is np.invert:
        return -a[1] - (ufunc is np.invert), -a[0] - (ufunc is np.invert)
    if ufunc is np.maximum or ufunc is np.minimum:
        return int(ufunc(a[0], b[0])), int(ufunc(a[1], b[1]))
    if ufunc is np.power or ufunc is np.left_shift:
        count = min(max(b[1], 0), 64)
        most = most**count if ufunc is np.power else most << count
        return -most if a[0] < 0 else 0, max(most, 1)
    return a if ufunc is np.positive else (0 if ufunc is np.absolute else -most, most)


def _on_integers(memory: Memory, ufunc: np.ufunc, operands: tuple[Any, ...]) -> Array:
    spans = [span_of(x) for x in operands]
    if ufunc in (np.left_shift, np.right_shift) and spans[1][0] < 0:
        operands = (operands[0], _held(memory, operands[1]))
        memory.fail_if(formula("({0} < 0)", "bool", (), as_array(operands[1])), "negative shift count")
    span = _span_of_result(ufunc, *spans)
    if ufunc in _ESTIMATES and not within(span, _I64):
        operands = tuple(_held(memory, x) for x in operands)
        test = f"(abs({_ESTIMATES[ufunc]}) > {_LARGEST_ESTIMATE})"
        memory.fail_if(
            formula(test, "bool", (), *(as_array(x).cast("f64") for x in operands)), "an integer outgrows 64 bits"
        )
    result: Array = apply_ufunc(memory, ufunc, *operands)
    span = max(span[0], _I64[0]), min(span[1], _I64[1])
    return replace(result, weak=True, span=span if result.type == "i64" else None)


def _finite(memory: Memory, result: Array, operands: tuple[Any, ...], message: str) -> Array:
    """Python raises where NaN comes of numbers, or an infinity of finite numbers."""
    result = memory.reusable(result)
    names = [f"{{{n}}}" for n in range(1, len(operands) + 1)]
    numbers, finite = (" and ".join(test.replace("x", x) for x in names) for test in ("x == x", "abs(x) < inf"))
    test = f"(not abs({{0}}) < inf and ({{0}} != {{0}} and {numbers} or {finite}))"
    memory.fail_if(formula(test, "bool", (), result, *(as_array(x).cast("f64") for x in operands)), message)
    return replace(result, weak=True)


def python_integer(memory: Memory, x: Array) -> Array:
    """`int(x)`"""
    if not is_inexact(x.type):
        return replace(memory.fitted(x, "i64"), weak=True, span=None if x.type == "u64" else span_of(x))
    step = memory.rehearsed(int, [x])
    memory.relies_on_rehearsal |= step is not None
    return replace(memory.fitted(x, "i64") if step is None else x.cast("i64"), weak=True, step=step)


def math_function(memory: Memory, name: str, operands: tuple[Array, ...]) -> Array:
    """One of `math` that has a namesake in NumPy."""
    if name in ("floor", "ceil", "trunc") and not is_inexact(operands[0].type):
        return python_integer(memory, operands[0])
    step = memory.rehearsed(getattr(math, name), operands)
    may_raise = name not in (
        "fabs",
        "tanh",
        "atan",
        "atan2",
        "asinh",
        "copysign",
        "floor",
        "ceil",
        "trunc",
        "isnan",
        "isinf",
        "isfinite",
    )
    memory.relies_on_rehearsal |= may_raise and step is not None
    is_checked = may_raise and step is None
    operands = tuple((memory.reusable(x) if is_checked else x).cast("f64") for x in operands)
    result = apply_ufunc(memory, np.power if name == "pow" else getattr(np, name), *operands)
    if is_checked:
        return _finite(memory, result, operands, f"math.{name} is out of its domain or range")
    result = replace(result, weak=True, step=step)
    return python_integer(memory, result) if name in ("floor", "ceil", "trunc") else result
