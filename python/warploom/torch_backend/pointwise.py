"""ATen's elementwise operators."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from warploom._text.array import Array, computed, is_float
from warploom._text.index import Atom, Index
from warploom.torch_backend.operands import (
    Context,
    Kind,
    Rule,
    along,
    converted,
    operand,
    pointwise,
    promoted_type,
    require,
)

aten = torch.ops.aten


def _in_result_type(context: Context, x: Any) -> Any:
    """A tensor of no dimensions may be wider than the result, and is then rounded or wrapped to it."""
    return x.cast(context.type) if isinstance(x, Array) and not x.shape else x


def _select(template: str, context: Context, *operands: Any) -> Array:
    return _arithmetic(template, context, *(_in_result_type(context, x) for x in operands))


def _arithmetic(template: str, context: Context, *operands: Any) -> Array:
    require(context.type != "bool", "arithmetic on booleans")
    arrays = [operand(x, context.carried) for x in operands]
    result = pointwise(template, context.carried, *arrays)
    return result if is_float(context.type) else result.cast(context.type)


def _add(symbol: str, context: Context, a: Any, b: Any, alpha: Any = 1) -> Array:
    if alpha == 1:
        return _arithmetic(f"({{0}} {symbol} {{1}})", context, a, b)
    return _arithmetic(f"({{0}} {symbol} {{2}} * {{1}})", context, a, b, alpha)


def _power(context: Context, x: Array, exponent: Any) -> Array:
    if exponent in (2, 3):
        return _arithmetic(f"({' * '.join(['{0}'] * int(exponent))})", context, context.once(x, "base"))
    require(is_float(context.type), "a power of integers")
    special = {1: "{0}", 0.5: "sqrt({0})", -0.5: "rsqrt({0})", -1: "(1 / {0})"}
    return _arithmetic(special.get(exponent, "pow({0}, {1})"), context, x, exponent)


def _gelu(context: Context, x: Array, approximate: str = "none") -> Array:
    return _arithmetic("gelu_tanh({0})" if approximate == "tanh" else "gelu({0})", context, x)


def _clamp(context: Context, x: Array, min: Any = None, max: Any = None) -> Array:
    for template, bound in (("max({0}, {1})", min), ("min({0}, {1})", max)):
        x = x if bound is None else _arithmetic(template, context, x, bound)
    return x


def _compare(symbol: str, context: Context, a: Any, b: Any) -> Array:
    # Rounded to the common type, as they are in memory.
    common = promoted_type(context.node)
    return pointwise(f"({{0}} {symbol} {{1}})", "bool", operand(a, common), operand(b, common))


def _logical(template: str, context: Context, *operands: Any) -> Array:
    return pointwise(template, "bool", *(operand(x, "bool") for x in operands))


def _bitwise(on_integers: str, on_booleans: str, context: Context, *operands: Any) -> Array:
    if context.type == "bool":
        return _logical(on_booleans, context, *operands)
    return _arithmetic(on_integers, context, *operands)


def _where(context: Context, condition: Array, a: Any, b: Any) -> Array:
    arms = [operand(_in_result_type(context, arm), context.carried) for arm in (a, b)]
    return pointwise("({1} if {0} else {2})", context.carried, condition.cast("bool"), *arms)


def _convert(context: Context, x: Array, **_placement: Any) -> Array:
    require(not context.type.startswith("f8"), "PyTorch's casts to f8 do not saturate")
    require(not _placement.get("pin_memory"), "pinned memory")
    return converted(x, context.type)


def _embedding(context: Context, table: Array, rows: Array, *_for_gradients: Any) -> Array:
    shape = (*rows.shape, table.shape[1])
    return computed(shape, table.type, lambda at: table.at([Index.of(Atom(rows.at(at[:-1]))), at[-1]]), table, rows)


def _batch_norm(
    context: Context,
    x: Array,
    weight: Array | None,
    bias: Array | None,
    mean: Array,
    variance: Array,
    _momentum: float,
    eps: float,
) -> tuple[Array]:
    channels = partial(along, axis=1, rank=x.rank)
    scale = 1 if weight is None else channels(weight)
    shift = 0 if bias is None else channels(bias)
    template = "(({0} - {1}) * (rsqrt({2} + {3}) * {4}) + {5})"
    return (_arithmetic(template, context, x, channels(mean), channels(variance), eps, scale, shift),)


_NAMESAKES = "abs exp exp2 expm1 log log1p sqrt rsqrt tanh erf sin cos floor ceil round relu sigmoid silu"
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_BITWISE = {"and": ("&", "and"), "or": ("|", "or"), "xor": ("^", "!=")}


def _with_scalar(name: str, translate: Callable[..., Array]) -> dict[Any, Callable[..., Array]]:
    return {getattr(aten, name).Tensor: translate, getattr(aten, name).Scalar: translate}


def _translations() -> dict[Any, Callable[..., Any]]:
    table: dict[Any, Callable[..., Any]] = {
        **{getattr(aten, name).default: partial(_arithmetic, f"{name}({{0}})") for name in _NAMESAKES.split()},
        **_with_scalar("add", partial(_add, "+")),
        **_with_scalar("sub", partial(_add, "-")),
        **_with_scalar("rsub", lambda context, a, b, alpha=1: _add("-", context, b, a, alpha)),
        **_with_scalar("mul", partial(_arithmetic, "({0} * {1})")),
        **_with_scalar("div", partial(_arithmetic, "({0} / {1})")),
        **_with_scalar("masked_fill", lambda context, x, mask, value: _where(context, mask, value, x)),
        aten.neg.default: partial(_arithmetic, "(-{0})"),
        aten.reciprocal.default: partial(_arithmetic, "(1 / {0})"),
        aten.maximum.default: partial(_select, "max({0}, {1})"),
        aten.minimum.default: partial(_select, "min({0}, {1})"),
        aten.pow.Tensor_Scalar: _power,
        aten.gelu.default: _gelu,
        aten.clamp.default: _clamp,
        aten.clamp_min.default: _clamp,
        aten.clamp_max.default: lambda context, x, bound: _clamp(context, x, max=bound),
        aten.hardtanh.default: lambda context, x, low=-1, high=1: _clamp(context, x, low, high),
        aten.where.self: _where,
        aten.logical_not.default: partial(_logical, "(not {0})"),
        aten.bitwise_not.default: partial(_bitwise, "({0} ^ -1)", "(not {0})"),
        aten._to_copy.default: _convert,
        torch.ops.prims.convert_element_type.default: lambda context, x, _dtype: _convert(context, x),
        aten.clone.default: lambda context, x, memory_format=None: pointwise("{0}", x.type, x),
        aten.embedding.default: _embedding,
        aten._native_batch_norm_legit_no_training.default: _batch_norm,
    }
    for name, symbol in _COMPARISONS.items():
        table |= _with_scalar(name, partial(_compare, symbol))
    for name, (symbol, word) in _BITWISE.items():
        table |= _with_scalar(f"bitwise_{name}", partial(_bitwise, f"({{0}} {symbol} {{1}})", f"({{0}} {word} {{1}})"))
        table[getattr(aten, f"logical_{name}").default] = partial(_logical, f"({{0}} {word} {{1}})")
    return table


RULES = {op: Rule(Kind.POINTWISE, translate) for op, translate in _translations().items()}
ELEMENTWISE = set(RULES) - {aten.embedding.default, aten._native_batch_norm_legit_no_training.default}
"""Those that give the same elements however their operands are shaped."""
