"""ATen's elementwise operators."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node

from warploom._text.array import Array, is_float
from warploom.torch_backend.nodes import example
from warploom.torch_backend.rules.operands import (
    Context,
    Kind,
    converted,
    is_number,
    only_shape_of_self,
    operand,
    pointwise,
    promoted,
    promoted_type,
    require,
    rules_of,
)

aten = torch.ops.aten

_FLOOR_IS_NOT_TRUNCATION = "{0} % {1} != 0 and ({0} < 0) != ({1} < 0)"


def _evaluate(template: str, context: Context, *operands: Array) -> Array:
    require(context.type != "bool", "arithmetic on booleans")
    result = pointwise(template, context.carried, *operands)
    return result if is_float(context.type) else result.cast(context.type)


def arithmetic(template: str, context: Context, *operands: Any) -> Array:
    held = [
        context.writer.held(x) if isinstance(x, Array) and template.count(f"{{{number}}}") > 1 else x
        for number, x in enumerate(operands)
    ]
    return _evaluate(template, context, *(promoted(context, x) for x in held))


def _wide_on_a_gpu(context: Context, x: Any) -> Array:
    """Eager mode's GPU kernels for `+ - * /` take a Python number in the wide type."""
    return operand(x, context.carried) if is_number(x) and not context.on_host else promoted(context, x)


def _add(symbol: str, context: Context, a: Any, b: Any, alpha: Any = 1) -> Array:
    if context.type == "bool" and symbol == "+" and alpha == 1:
        return _logical("({0} or {1})", context, a, b)
    terms = [_wide_on_a_gpu(context, x) for x in (a, b)]
    if alpha == 1:
        return _evaluate(f"({{0}} {symbol} {{1}})", context, *terms)
    return _evaluate(f"({{0}} {symbol} {{2}} * {{1}})", context, *terms, _wide_on_a_gpu(context, alpha))


def _scale(symbol: str, context: Context, a: Any, b: Any) -> Array:
    """On the CPU, eager mode takes a second operand of one element in the wide type, even if it is a tensor."""
    if context.type == "bool":
        return _logical("({0} and {1})", context, a, b)
    is_wide = is_number(b) or (context.on_host and all(extent.value == 1 for extent in b.shape))
    factor = operand(b, context.carried) if is_wide else promoted(context, b)
    return _evaluate(f"({{0}} {symbol} {{1}})", context, _wide_on_a_gpu(context, a), factor)


def _power(context: Context, x: Array, exponent: Any) -> Array:
    if exponent in (2, 3):
        return arithmetic(f"({' * '.join(['{0}'] * int(exponent))})", context, x)
    require(is_float(context.type), "a power of integers")
    special = {1: "{0}", 0.5: "sqrt({0})", -0.5: "rsqrt({0})", -1: "(1 / {0})"}
    return arithmetic(special.get(exponent, "pow({0}, {1})"), context, x, exponent)


def _gelu(context: Context, x: Array, approximate: str = "none") -> Array:
    return arithmetic("gelu_tanh({0})" if approximate == "tanh" else "gelu({0})", context, x)


def _mish(context: Context, x: Array) -> Array:
    """`tanh(log(1 + e))` is `n / (n + 2)` with `n = e * (e + 2)`, which needs one function in place of three."""
    x = context.writer.held(x)
    e = context.writer.held(arithmetic("exp(min({0}, 20))", context, x))
    n = context.writer.held(pointwise("({0} * ({0} + 2))", context.carried, e))
    return arithmetic("({0} * ({1} / ({1} + 2)))", context, x, n)


def _clamp(context: Context, x: Array, min: Any = None, max: Any = None) -> Array:
    for template, bound in (("max({0}, {1})", min), ("min({0}, {1})", max)):
        # What a bound of NaN does in eager mode depends on the operator, the device and the other bound.
        may_be_nan = bound.weak and is_float(bound.type) if isinstance(bound, Array) else bound != bound
        require(not may_be_nan, "a bound may be NaN")
        x = x if bound is None else arithmetic(template, context, x, bound)
    return x


def _compare(symbol: str, context: Context, *operands: Any) -> Array:
    common = promoted_type(context.node)
    sides = [converted(x, common) if isinstance(x, Array) else operand(x, common) for x in operands]
    return pointwise(f"({{0}} {symbol} {{1}})", "bool", *sides)


def _logical(template: str, context: Context, *operands: Any) -> Array:
    return pointwise(template, "bool", *(operand(x, "bool") for x in operands))


def _bitwise(on_integers: str, on_booleans: str, context: Context, *operands: Any) -> Array:
    if context.type == "bool":
        return _logical(on_booleans, context, *operands)
    return arithmetic(on_integers, context, *operands)


def _where(context: Context, condition: Array, a: Any, b: Any) -> Array:
    arms = [promoted(context, arm) for arm in (a, b)]
    return pointwise("({1} if {0} else {2})", context.carried, condition.cast("bool"), *arms)


def _convert(context: Context, x: Any, **_placement: Any) -> Array:
    if not isinstance(x, Array):
        return operand(x, context.type)
    require(not _placement.get("pin_memory"), "pinned memory")
    if context.type.startswith("f8") and x.type != context.type:
        return _convert_to_f8(context, x)
    return pointwise("{0}", x.type, x) if may_skip_rounding(context.node) else converted(x, context.type)


def may_skip_rounding(node: Node) -> bool:
    """Whether it is the cast that ends the decomposition of a 16-bit elementwise operator, and none of the user's."""
    origin = node.meta.get("original_aten")
    if node.target not in CASTS or origin in CASTS or torch.Tag.pointwise not in getattr(origin, "tags", ()):
        return False
    source = example(node.args[0])
    is_narrow = example(node).dtype in (torch.bfloat16, torch.float16)
    return is_narrow and isinstance(source, torch.Tensor) and source.dtype is torch.float32 and source.dim() > 0


def _convert_to_f8(context: Context, x: Array) -> Array:
    """The language saturates. Where PyTorch gives NaN instead, so does this."""
    require(context.type == "f8e4m3", "PyTorch's casts to this type do not saturate")
    with unset_fake_temporarily():
        saturates = bool(torch.tensor(1e4, device="cpu").to(torch.float8_e4m3fn).float().isfinite())
    require(not saturates, "PyTorch's casts to this type differ from one device to another")
    wide = context.writer.held(x).cast("f32")
    return pointwise("f8e4m3(nan if abs({0}) > 464 else {0})", context.type, wide)


def _copy(context: Context, _self: None, source: Any, _non_blocking: bool = False) -> Array:
    """As `copy_` and `fill_` convert and broadcast."""
    value = _convert(context, source)
    return pointwise("{0}", value.type, value).broadcast(context.shape)


def _copy_in_place(context: Context, target: Array, source: Array, _non_blocking: bool = False) -> Array:
    require(target.storage is not None, "its target is not in memory")
    value = _convert(context, source)
    context.writer.store(target, context.writer.copy(value) if target.storage in value.sources() else value)
    return target


def _divide(context: Context, a: Any, b: Any, rounding_mode: str | None = None) -> Array:
    if rounding_mode is None:
        return _scale("/", context, a, b)
    if is_float(context.type):
        is_exact = rounding_mode == "floor" and context.type == context.carried
        require(is_exact, "eager mode's rounded quotient of floats differs from one device to another")
        special = "{0} / {1} if {1} == 0 else nan if abs({0}) == inf else -1 if abs({1}) == inf and {0} * {1} < 0"
        return arithmetic(f"({special} else {{0}} // {{1}})", context, a, b)
    truncated = f"({{0}} // {{1}} + (1 if {_FLOOR_IS_NOT_TRUNCATION} else 0))"
    return _by_nonzero("({0} // {1})" if rounding_mode == "floor" else truncated, context, a, b)


def _remainder(context: Context, a: Any, b: Any) -> Array:
    return _by_nonzero("(nan if {1} == 0 else {0} % {1})" if is_float(context.type) else "({0} % {1})", context, a, b)


def _truncated_remainder(context: Context, a: Any, b: Any) -> Array:
    if is_float(context.type):
        return arithmetic("(nan if {1} == 0 else abs({0}) % abs({1}) * (-1 if {0} < 0 else 1))", context, a, b)
    return _by_nonzero(f"({{0}} % {{1}} - ({{1}} if {_FLOOR_IS_NOT_TRUNCATION} else 0))", context, a, b)


def _by_nonzero(template: str, context: Context, a: Any, b: Any) -> Array:
    raises = context.on_host and not is_float(context.type) and (isinstance(b, Array) or b == 0)
    require(not raises or (isinstance(b, Array) and b.weak), "eager mode raises if a divisor is 0")
    return arithmetic(template, context, a, b)


def _float_only(template: str, context: Context, *operands: Any) -> Array:
    require(is_float(context.type), "integers")
    return arithmetic(template, context, *operands)


def _logarithm(base: int, context: Context, x: Array) -> Array:
    """In `f64`, so that the result is exact at each power of the base."""
    require(context.type != "f64", "no wider type makes it exact at each power of its base")
    return arithmetic(f"f32(log(f64({{0}})) * {1 / math.log(base)!r})", context, x)


def _rounding(template: str, context: Context, x: Array) -> Array:
    return arithmetic(template if is_float(context.type) else "{0}", context, x)


def _test(template: str, context: Context, x: Array) -> Array:
    if not is_float(x.type):
        return operand(False, "bool").broadcast(x.shape)
    return pointwise(template, "bool", context.writer.held(x))


def _extreme(name: str, on_booleans: str, context: Context, a: Any, b: Any) -> Array:
    return _bitwise(f"{name}({{0}}, {{1}})", f"({{0}} {on_booleans} {{1}})", context, a, b)


def _shift(symbol: str, context: Context, x: Array, count: Any) -> Array:
    require(isinstance(count, int) and 0 <= count < 8 * context.example().element_size(), "the count may be too large")
    return arithmetic(f"({{0}} {symbol} {{1}})", context, x, count)


_NAMESAKES = "abs exp exp2 expm1 log log1p sqrt rsqrt tanh erf sin cos relu sigmoid silu"
# Halving the exponent first keeps a result finite for as long as it fits.
_HALF_EXP = "exp(abs({0}) * 0.5) * 0.5 * exp(abs({0}) * 0.5)"
_FORMULAS = {
    "neg": "(-{0})",
    "reciprocal": "(1 / {0})",
    "sign": "((1 if {0} > 0 else 0) - (1 if {0} < 0 else 0))",
    "tan": "(sin({0}) / cos({0}))",
    "cosh": f"({_HALF_EXP} + 0.5 * exp(-abs({{0}})))",
    "sinh": f"((expm1({{0}}) - expm1(-{{0}})) * 0.5 if abs({{0}}) < 20 else {_HALF_EXP} * (1 if {{0}} > 0 else -1))",
    "atanh": "((log1p({0}) - log1p(-{0})) * 0.5)",
}
_ROUNDINGS = {name: f"{name}({{0}})" for name in ("floor", "ceil", "round")}
_ROUNDINGS["trunc"] = "(floor({0}) if {0} >= 0 else ceil({0}))"
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_BITWISE = {"and": ("&", "and"), "or": ("|", "or"), "xor": ("^", "!=")}


def _with_scalar(name: str, translate: Callable[..., Array]) -> dict[Any, Callable[..., Array]]:
    return {getattr(aten, name).Tensor: translate, getattr(aten, name).Scalar: translate}


def _smooth() -> dict[Any, Callable[..., Any]]:
    formulas = {name: f"{name}({{0}})" for name in _NAMESAKES.split()} | _FORMULAS
    return {
        **{getattr(aten, name).default: partial(arithmetic, template) for name, template in formulas.items()},
        **_with_scalar("add", partial(_add, "+")),
        **_with_scalar("sub", partial(_add, "-")),
        **_with_scalar("rsub", lambda context, a, b, alpha=1: _add("-", context, b, a, alpha)),
        **_with_scalar("mul", partial(_scale, "*")),
        **_with_scalar("div", partial(_scale, "/")),
        **_with_scalar("true_divide", partial(_scale, "/")),
        aten.maximum.default: partial(_extreme, "max", "or"),
        aten.minimum.default: partial(_extreme, "min", "and"),
        aten.pow.Tensor_Scalar: _power,
        aten.pow.Tensor_Tensor: partial(_float_only, "pow({0}, {1})"),
        aten.pow.Scalar: partial(_float_only, "pow({0}, {1})"),
        aten.log2.default: partial(_logarithm, 2),
        aten.log10.default: partial(_logarithm, 10),
        aten.gelu.default: _gelu,
        aten.mish.default: _mish,
        **dict.fromkeys(COPIES, lambda context, x, memory_format=None: pointwise("{0}", x.type, x)),
        **dict.fromkeys((aten.clamp.default, aten.clamp.Tensor, aten.clamp_min.default, aten.clamp_min.Tensor), _clamp),
        **dict.fromkeys(
            (aten.clamp_max.default, aten.clamp_max.Tensor), lambda context, x, bound: _clamp(context, x, max=bound)
        ),
        aten.hardtanh.default: lambda context, x, low=-1, high=1: _clamp(context, x, low, high),
        aten.bitwise_not.default: partial(_bitwise, "({0} ^ -1)", "(not {0})"),
        aten.bitwise_left_shift.Tensor_Scalar: partial(_shift, "<<"),
        aten.bitwise_right_shift.Tensor_Scalar: partial(_shift, ">>"),
        aten.__lshift__.Scalar: partial(_shift, "<<"),
        aten.__rshift__.Scalar: partial(_shift, ">>"),
    }


def _stepped() -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Callable[..., Any]] = {
        **{getattr(aten, name).default: partial(_rounding, template) for name, template in _ROUNDINGS.items()},
        **_with_scalar("remainder", _remainder),
        **_with_scalar("fmod", _truncated_remainder),
        aten.div.Tensor_mode: _divide,
        aten.div.Scalar_mode: _divide,
        aten.floor_divide.default: partial(_divide, rounding_mode="floor"),
        aten.isnan.default: partial(_test, "({0} != {0})"),
        aten.isinf.default: partial(_test, "(abs({0}) == inf)"),
        aten.logical_not.default: partial(_logical, "(not {0})"),
        aten._to_copy.default: _convert,
        torch.ops.prims.convert_element_type.default: lambda context, x, _dtype: _convert(context, x),
        aten.copy_.default: _copy_in_place,
    }
    for name, symbol in _COMPARISONS.items():
        table |= _with_scalar(name, partial(_compare, symbol))
    for name, (symbol, word) in _BITWISE.items():
        table |= _with_scalar(f"bitwise_{name}", partial(_bitwise, f"({{0}} {symbol} {{1}})", f"({{0}} {word} {{1}})"))
        table[getattr(aten, f"logical_{name}").default] = partial(_logical, f"({{0}} {word} {{1}})")
    return table


COPIES = (aten.clone.default, aten.lift_fresh_copy.default)
CASTS = (aten._to_copy.default, torch.ops.prims.convert_element_type.default)
RULES = {
    **rules_of(Kind.POINTWISE, _smooth()),
    **rules_of(Kind.POINTWISE, _stepped(), rounds_operands=True),
    **rules_of(
        Kind.POINTWISE,
        {aten.copy.default: _copy, **_with_scalar("fill", _copy)},
        rounds_operands=True,
        unread=only_shape_of_self,
    ),
    **rules_of(Kind.SELECTION, {aten.where.self: _where}),
    **rules_of(Kind.SELECTION, _with_scalar("masked_fill", lambda context, x, mask, n: _where(context, mask, n, x))),
}
