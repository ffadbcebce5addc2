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
    is_number,
    operand,
    pointwise,
    promoted,
    promoted_type,
    require,
)

aten = torch.ops.aten


def _evaluate(template: str, context: Context, *operands: Array) -> Array:
    require(context.type != "bool", "arithmetic on booleans")
    result = pointwise(template, context.carried, *operands)
    return result if is_float(context.type) else result.cast(context.type)


def _arithmetic(template: str, context: Context, *operands: Any) -> Array:
    return _evaluate(template, context, *(promoted(context, x) for x in operands))


def _wide_on_a_gpu(context: Context, x: Any) -> Array:
    """Eager mode's GPU kernels for `+ - * /` take a Python number in the wide type."""
    return operand(x, context.carried) if is_number(x) and not context.on_host else promoted(context, x)


def _add(symbol: str, context: Context, a: Any, b: Any, alpha: Any = 1) -> Array:
    terms = [_wide_on_a_gpu(context, x) for x in (a, b)]
    if alpha == 1:
        return _evaluate(f"({{0}} {symbol} {{1}})", context, *terms)
    return _evaluate(f"({{0}} {symbol} {{2}} * {{1}})", context, *terms, _wide_on_a_gpu(context, alpha))


def _scale(symbol: str, context: Context, a: Any, b: Any) -> Array:
    """On the CPU, eager mode takes a second operand of one element in the wide type, even if it is a tensor."""
    is_wide = is_number(b) or (context.on_host and all(extent.value == 1 for extent in b.shape))
    factor = operand(b, context.carried) if is_wide else promoted(context, b)
    return _evaluate(f"({{0}} {symbol} {{1}})", context, _wide_on_a_gpu(context, a), factor)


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
        # What a bound of NaN does in eager mode depends on the operator, the device and the other bound.
        may_be_nan = is_float(bound.type) if isinstance(bound, Array) else bound != bound
        require(not may_be_nan, "a bound may be NaN")
        x = x if bound is None else _arithmetic(template, context, x, bound)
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
    return _arithmetic(on_integers, context, *operands)


def _where(context: Context, condition: Array, a: Any, b: Any) -> Array:
    arms = [promoted(context, arm) for arm in (a, b)]
    return pointwise("({1} if {0} else {2})", context.carried, condition.cast("bool"), *arms)


def _convert(context: Context, x: Array, **_placement: Any) -> Array:
    require(not context.type.startswith("f8"), "PyTorch's casts to f8 do not saturate")
    require(not _placement.get("pin_memory"), "pinned memory")
    return converted(x, context.type)


def _embedding(context: Context, table: Array, rows: Array, *_for_gradients: Any) -> Array:
    shape = (*rows.shape, table.shape[1])
    found = computed(shape, table.type, lambda at: table.at([Index.of(Atom(rows.at(at[:-1]))), at[-1]]), table, rows)
    if context.on_host or not is_float(table.type):
        return found
    # A GPU reports a bad index only at a later call. Until then the row must not pass for a real one.
    exists = computed(shape, "bool", lambda at: f"(0 <= {rows.at(at[:-1])} < {table.shape[0].operand})", rows)
    return pointwise("({0} * (1.0 if {1} else nan))", context.carried, found, exists).cast(table.type)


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
    operands = x, channels(mean), channels(variance), eps, scale, shift
    return (_evaluate(template, context, *(operand(value, context.carried) for value in operands)),)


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
        **_with_scalar("mul", partial(_scale, "*")),
        **_with_scalar("div", partial(_scale, "/")),
        **_with_scalar("masked_fill", lambda context, x, mask, value: _where(context, mask, value, x)),
        aten.neg.default: partial(_arithmetic, "(-{0})"),
        aten.reciprocal.default: partial(_arithmetic, "(1 / {0})"),
        aten.maximum.default: partial(_arithmetic, "max({0}, {1})"),
        aten.minimum.default: partial(_arithmetic, "min({0}, {1})"),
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


_STEPS = {*_COMPARISONS, *(f"logical_{name}" for name in (*_BITWISE, "not"))}
_STEPS |= {"floor", "ceil", "round", "_to_copy", "convert_element_type"}
RULES = {
    op: Rule(Kind.POINTWISE, translate, rounds_operands=op.overloadpacket.__name__ in _STEPS)
    for op, translate in _translations().items()
}
ELEMENTWISE = set(RULES) - {aten.embedding.default, aten._native_batch_norm_legit_no_training.default}
"""Those that give the same elements however their operands are shaped."""
