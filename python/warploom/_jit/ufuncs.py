"""NumPy's elementwise functions. NumPy itself says which types each takes and gives."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from warploom._errors import Error
from warploom._jit.memory import Memory
from warploom._jit.values import (
    PYTHON_TYPES,
    Selection,
    as_array,
    broadcast_shape,
    common_type,
    is_number,
)
from warploom._libraries import numpy_dtype, type_of
from warploom._text import index
from warploom._text.array import Array, formula, integer, is_float, wide
from warploom._text.index import Index

_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//", "remainder": "%"}
_BITWISE = {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
_NAMESAKES = ("exp", "exp2", "expm1", "log", "log1p", "sqrt", "tanh", "sin", "cos", "floor", "ceil")
# Half of `exp(abs(x))`, which is finite for a little longer than the whole.
_HALF_EXP = "(exp(abs({0}) * 0.5) * 0.5 * exp(abs({0}) * 0.5))"
# The inverse of the base's logarithm, a power of the base, and the exponents for which that is a normal `f64`.
_LOGARITHMS = {"log2": (1 / math.log(2), "exp2({1})", 1022), "log10": (0.4342944819032518, "pow(10.0, {1})", 307)}

_FORMULAS = {
    **{name: f"({{0}} {symbol} {{1}})" for name, symbol in (_COMPARISONS | _INFIX | _BITWISE).items()},
    **{name: f"{name}({{0}})" for name in _NAMESAKES},
    "negative": "(-{0})",
    "positive": "{0}",
    "absolute": "abs({0})",
    "fabs": "abs({0})",
    "rint": "round({0})",
    "trunc": "(floor({0}) if {0} >= 0 else ceil({0}))",
    "sign": "(1 if {0} > 0 else -1 if {0} < 0 else abs({0}))",
    "square": "({0} * {0})",
    "power": "pow({0}, {1})",
    "maximum": "max({0}, {1})",
    "minimum": "min({0}, {1})",
    "fmax": "({0} if {0} > {1} or {1} != {1} else {1})",
    "fmin": "({0} if {0} < {1} or {1} != {1} else {1})",
    "tan": "(sin({0}) / cos({0}))",
    "sinh": f"((1 if {{0}} > 0 else -1) * {_HALF_EXP} if abs({{0}}) > 80 else (expm1({{0}}) - expm1(-{{0}})) * 0.5)",
    "cosh": f"({_HALF_EXP} if abs({{0}}) > 80 else (exp({{0}}) + exp(-{{0}})) * 0.5)",
    "isnan": "({0} != {0})",
    "isinf": "(abs({0}) == inf)",
    "isfinite": "(abs({0}) < inf)",
    "logical_and": "(bool({0}) and bool({1}))",
    "logical_or": "(bool({0}) or bool({1}))",
    "logical_xor": "(bool({0}) != bool({1}))",
    "logical_not": "(not bool({0}))",
    "invert": "({0} ^ -1)",
}
_FLOAT_FORMULAS = {
    "reciprocal": "(1 / {0})",
    # The quotient that goes with the remainder: 1.0 // 0.1 is 9.
    "floor_divide": "({0} / {1} if {1} == 0 else -1 if abs({0} % {1}) == inf else round(({0} - {0} % {1}) / {1}))",
}
_BOOL_FORMULAS = {"invert": "(not {0})", "add": "({0} or {1})", "multiply": "({0} and {1})"}
_FLOAT_POWERS = {2: "({0} * {0})", 0.5: "sqrt({0})", 1: "{0}", -1: "(1 / {0})"}
_LARGEST_INTEGER_POWER = 16

_ON_INDICES: dict[str, Callable[..., Index]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "negative": operator.neg,
    "minimum": index.minimum,
    "maximum": index.maximum,
}


def _template(name: str, type_name: str, operands: tuple[Any, ...]) -> str:
    if name in ("left_shift", "right_shift"):
        # The language takes a count modulo the width, and NumPy shifts every bit out.
        bits = 8 * numpy_dtype(type_name).itemsize
        symbol, rest = ("<<", "0") if name == "left_shift" else (">>", "-1 if {0} < 0 else 0")
        if is_number(operands[1]) and 0 <= operands[1] < bits:
            return f"({{0}} {symbol} {{1}})"
        return f"({{0}} {symbol} {{1}} if 0 <= {{1}} < {bits} else {rest})"
    if name == "power":
        exponent: Any = operands[1] if is_number(operands[1]) else None
        if is_float(type_name):
            return _FLOAT_POWERS.get(exponent, _FORMULAS[name])
        if exponent not in range(_LARGEST_INTEGER_POWER + 1):
            raise Error(f"an integer's exponent must be a constant from 0 to {_LARGEST_INTEGER_POWER}")
        return f"({' * '.join(['{0}'] * exponent) or f'{type_name}(1)'})"
    special = _FLOAT_FORMULAS if is_float(type_name) else _BOOL_FORMULAS if type_name == "bool" else {}
    if template := special.get(name, _FORMULAS.get(name)):
        return template
    raise Error(f"numpy.{name} is not supported on {numpy_dtype(type_name)}")


def elementwise(memory: Memory, template: str, type_name: str, *operands: Array) -> Array:
    """Rounded to `type_name`, as NumPy rounds after every operation."""
    shape = broadcast_shape(*(x.shape for x in operands))
    held = [memory.reusable(x) if template.count(f"{{{n}}}") > 1 else x for n, x in enumerate(operands)]
    exact = wide(type_name) == type_name != "bool"
    return formula(template if exact else f"{type_name}({template})", type_name, shape, *held)


def on_selections(apply: Callable[..., Array], operands: tuple[Any, ...]) -> Array | Selection:
    selections = [x for x in operands if isinstance(x, Selection)]
    if not selections:
        return apply(*operands)
    for x in operands:
        if isinstance(x, Selection):
            x.require_mask(selections[0].mask)
        elif as_array(x).shape:
            raise Error("what a mask selects can only be combined with scalars, and with what the same mask selects")
    return Selection(apply(*(x.values if isinstance(x, Selection) else x for x in operands)), selections[0].mask)


def apply_ufunc(memory: Memory, ufunc: np.ufunc, *operands: Any) -> Any:
    if len(operands) != ufunc.nin or ufunc.nout != 1 or ufunc.signature:
        raise Error(f"numpy.{ufunc.__name__} is not supported with these arguments")
    return on_selections(lambda *values: _apply(memory, ufunc, values), operands)


def _apply(memory: Memory, ufunc: np.ufunc, operands: tuple[Any, ...]) -> Array:
    name, arrays = ufunc.__name__, [as_array(x) for x in operands]
    if name in _ON_INDICES and all(x.index is not None for x in arrays):
        return integer(_ON_INDICES[name](*(x.index for x in arrays)), weak=False)
    kinds = [PYTHON_TYPES[x.type] if x.weak and x.type != "bool" else numpy_dtype(x.type) for x in arrays]
    if name in _COMPARISONS and not any(is_float(x.type) for x in arrays) and any(x.weak for x in arrays):
        kinds = [np.dtype(np.int64)] * 2  # a Python integer compares exactly, whatever its size
    *inputs, output = map(type_of, ufunc.resolve_dtypes((*kinds, None)))
    if name in _LOGARITHMS:
        return _logarithm(memory, name, memory.converted(operands[0], output))
    template = _template(name, inputs[0], operands)
    if name == "power" and template == _FLOAT_POWERS[0.5] and arrays[0].is_scalar:
        template = "(inf if {0} == -inf else abs(sqrt({0})))"  # Only an array takes a square root.
    return elementwise(memory, template, output, *map(memory.converted, operands, inputs))


def _logarithm(memory: Memory, name: str, x: Array) -> Array:
    """Exact at each power of the base, as `int(math.log2(8))` needs."""
    scale, power, most = _LOGARITHMS[name]
    if x.type != "f64":
        return elementwise(memory, f"f32(log(f64({{0}})) * {scale})", x.type, x)
    x = memory.reusable(x)
    whole = elementwise(memory, f"min(max(round(log({{0}}) * {scale}), -{most}), {most})", "f64", x)
    return elementwise(memory, f"({{1}} + log({{0}} / {power}) * {scale})", "f64", x, whole)


def where(memory: Memory, condition: Any, x: Any, y: Any) -> Array:
    type_name = common_type(x, y)
    operands = memory.converted(condition, "bool"), memory.converted(x, type_name), memory.converted(y, type_name)
    return elementwise(memory, "({1} if {0} else {2})", type_name, *operands)
