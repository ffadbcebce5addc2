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
from warploom._libraries import PART_TYPES, numpy_dtype, type_of
from warploom._text import index
from warploom._text.array import Array, formula, integer, is_complex, is_inexact, wide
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
_NAMESAKES = "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh floor ceil isnan isinf isfinite"
_INVERSES = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_MIXING_REALS = ("add", "subtract", "multiply", "divide", "power")
_ON_COMPLEX = {*_MIXING_REALS, "negative", "positive", "square", "reciprocal", "absolute", "conjugate", "equal"}
_ON_COMPLEX |= {"not_equal", "exp", "log", "sqrt", "sin", "cos", "isnan", "isinf", "isfinite"}

_FORMULAS = {
    **{name: f"({{0}} {symbol} {{1}})" for name, symbol in (_COMPARISONS | _INFIX | _BITWISE).items()},
    **{name: f"{name}({{0}})" for name in _NAMESAKES.split()},
    **{f"arc{name}": f"a{name}({{0}})" for name in _INVERSES},
    **{name: f"({{0}} * {math.pi / 180})" for name in ("deg2rad", "radians")},
    **{name: f"({{0}} * {180 / math.pi})" for name in ("rad2deg", "degrees")},
    "arctan2": "atan2({0}, {1})",
    "hypot": "hypot({0}, {1})",
    "copysign": "copysign({0}, {1})",
    "conjugate": "conj({0})",
    "negative": "(-{0})",
    "positive": "{0}",
    "absolute": "abs({0})",
    "fabs": "abs({0})",
    "rint": "round({0})",
    "trunc": "trunc({0})",
    "sign": "sign({0})",
    "square": "({0} * {0})",
    "power": "pow({0}, {1})",
    "maximum": "max({0}, {1})",
    "minimum": "min({0}, {1})",
    "fmax": "({0} if {0} > {1} or {1} != {1} else {1})",
    "fmin": "({0} if {0} < {1} or {1} != {1} else {1})",
    "logical_and": "(bool({0}) and bool({1}))",
    "logical_or": "(bool({0}) or bool({1}))",
    "logical_xor": "(bool({0}) != bool({1}))",
    "logical_not": "(not bool({0}))",
    "invert": "(~{0})",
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
    if is_complex(type_name) and name not in _ON_COMPLEX:
        raise Error(f"numpy.{name} is not supported on {numpy_dtype(type_name)}")
    if name in ("left_shift", "right_shift"):
        # The language takes a count modulo the width, and NumPy shifts every bit out.
        bits = 8 * numpy_dtype(type_name).itemsize
        symbol, rest = ("<<", "0") if name == "left_shift" else (">>", "-1 if {0} < 0 else 0")
        if is_number(operands[1]) and 0 <= operands[1] < bits:
            return f"({{0}} {symbol} {{1}})"
        return f"({{0}} {symbol} {{1}} if 0 <= {{1}} < {bits} else {rest})"
    if name == "power":
        exponent: Any = operands[1] if is_number(operands[1]) else None
        if is_complex(type_name) and exponent != 0.5:
            return _FORMULAS[name]
        if is_inexact(type_name):
            return _FLOAT_POWERS.get(exponent, _FORMULAS[name])
        if exponent not in range(_LARGEST_INTEGER_POWER + 1):
            raise Error(f"an integer's exponent must be a constant from 0 to {_LARGEST_INTEGER_POWER}")
        return f"({' * '.join(['{0}'] * exponent) or f'{type_name}(1)'})"
    special = _FLOAT_FORMULAS if is_inexact(type_name) else _BOOL_FORMULAS if type_name == "bool" else {}
    if template := special.get(name, _FORMULAS.get(name)):
        return template
    raise Error(f"numpy.{name} is not supported on {numpy_dtype(type_name)}")


def elementwise(memory: Memory, template: str, type_name: str, *operands: Array) -> Array:
    """Rounded to `type_name`, as NumPy rounds after every operation."""
    shape = broadcast_shape(*(x.shape for x in operands))
    held = [memory.reusable(x) if template.count(f"{{{n}}}") > 1 else x for n, x in enumerate(operands)]
    exact = wide(type_name) == type_name and type_name not in ("bool", "u32", "u64")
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
    if name in _COMPARISONS and sorted(x.type[0] for x in arrays) == ["i", "u"] and "u64" in (x.type for x in arrays):
        return _compare_with_u64(memory, ufunc, *arrays)
    kinds = [PYTHON_TYPES[x.type] if x.weak and x.type != "bool" else numpy_dtype(x.type) for x in arrays]
    if name in _COMPARISONS and not any(is_inexact(x.type) for x in arrays) and any(x.weak for x in arrays):
        kinds = [np.dtype(np.int64)] * 2  # a Python integer compares exactly, whatever its size
    *inputs, output = map(type_of, ufunc.resolve_dtypes((*kinds, None)))
    if name == "power" and not is_inexact(output):
        operands = (operands[0], memory.constant(operands[1]))
    template = _template(name, inputs[0], operands)
    if name == "power" and template == _FLOAT_POWERS[0.5] and arrays[0].is_scalar and not is_complex(output):
        template = "(inf if {0} == -inf else abs(sqrt({0})))"  # Only an array takes a square root.
    if name in _MIXING_REALS and is_complex(output):
        inputs = [kept_real(x, output) for x in arrays]
    return elementwise(memory, template, output, *map(memory.converted, operands, inputs))


def kept_real(x: Array, type_name: str) -> str:
    """The type for an operand of arithmetic in that type. A real one takes half the work of a complex one."""
    return type_name if is_complex(x.type) else PART_TYPES.get(type_name, type_name)


def _compare_with_u64(memory: Memory, ufunc: np.ufunc, a: Array, b: Array) -> Array:
    """The language would take a negative number for a large one."""
    signed, if_negative = ("{0}", ufunc(-1, 0)) if b.type == "u64" else ("{1}", ufunc(0, -1))
    template = f"({str(if_negative).lower()} if {signed} < 0 else {_FORMULAS[ufunc.__name__]})"
    return elementwise(memory, template, "bool", a, b)


def where(memory: Memory, condition: Any, x: Any, y: Any) -> Array:
    type_name = common_type(x, y)
    operands = memory.converted(condition, "bool"), memory.converted(x, type_name), memory.converted(y, type_name)
    return elementwise(memory, "({1} if {0} else {2})", type_name, *operands)
