"""ATen's inverse trigonometric and hyperbolic functions, which the language lacks."""

import functools
import math
from typing import Any

import numpy as np
import torch

from warploom._text.array import Array
from warploom.torch_backend.rules.operands import Context, Kind, require, rules_of
from warploom.torch_backend.rules.pointwise import arithmetic

aten = torch.ops.aten

_DEGREE = 9
# Beyond this, `x * x + 1` rounds to `x * x` in any type.
_LARGE = 1e9


def _is_negative(x: str) -> str:
    """-0.0 too."""
    return f"({x} < 0 or 1 / {x} < 0)"


@functools.cache
def _series() -> str:
    """`atan(t) / t` for `t` up to 1, in powers of `t * t`. Its error is below the rounding of `f32`."""
    fit = np.polynomial.Chebyshev.interpolate(lambda s: np.arctan(np.sqrt(s)) / np.sqrt(s), _DEGREE, [0, 1])
    highest_first = map(float, fit.convert(kind=np.polynomial.Polynomial).coef[:0:-1])
    return "(1 + {0} * " + functools.reduce(lambda rest, c: f"({c!r} + {{0}} * {rest})", highest_first, "0") + ")"


def _angle(context: Context, y: Any, x: Any) -> Array:
    require(context.type != "f64", "its series has only the precision of f32")
    y, x = (context.writer.held(side) if isinstance(side, Array) else side for side in (y, x))
    smaller_by_larger = "min(abs({0}), abs({1})) / max(abs({0}), abs({1}))"
    ratio = "(0 if {0} == 0 and {1} == 0 else 1 if abs({0}) == abs({1}) else " + smaller_by_larger + ")"
    slope = context.writer.held(arithmetic(ratio, context, y, x))
    factor = arithmetic(_series(), context, arithmetic("({0} * {0})", context, slope))
    within_octant = arithmetic("({0} * {1})", context, slope, factor)
    within_quadrant = arithmetic(
        f"({math.pi / 2} - {{2}} if abs({{0}}) > abs({{1}}) else {{2}})", context, y, x, within_octant
    )
    upper = arithmetic(f"({math.pi} - {{1}} if {_is_negative('{0}')} else {{1}})", context, x, within_quadrant)
    return _with_sign_of(context, upper, y)


def _with_sign_of(context: Context, x: Any, sign: Any) -> Array:
    return arithmetic(f"(abs({{0}}) * (-1 if {_is_negative('{1}')} else 1))", context, x, sign)


def _cosine_from(context: Context, x: Array) -> Array:
    return arithmetic("sqrt((1 - {0}) * (1 + {0}))", context, x)


def _asinh(context: Context, x: Array) -> Array:
    small = "log1p(abs({0}) + {0} * {0} / (1 + sqrt(1 + {0} * {0})))"
    size = arithmetic(f"({small} if abs({{0}}) < {_LARGE} else log(abs({{0}})) + {math.log(2)})", context, x)
    return _with_sign_of(context, size, x)


def _acosh(context: Context, x: Array) -> Array:
    small = "log1p({0} - 1 + sqrt(({0} - 1) * ({0} + 1)))"
    return arithmetic(
        f"(nan if {{0}} < 1 else {small} if {{0}} < {_LARGE} else log({{0}}) + {math.log(2)})", context, x
    )


RULES = rules_of(
    Kind.ROUTINE,
    {
        aten.atan2.default: _angle,
        aten.atan.default: lambda context, x: _angle(context, x, 1),
        aten.asin.default: lambda context, x: _angle(context, x, _cosine_from(context, x)),
        aten.acos.default: lambda context, x: _angle(context, _cosine_from(context, x), x),
        aten.asinh.default: _asinh,
        aten.acosh.default: _acosh,
    },
    eager_passes=2,
)
