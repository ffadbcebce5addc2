"""ATen's operators that make a tensor from its positions alone, and warploom's own for random numbers."""

from functools import partial
from typing import Any

import torch

from warploom._text.array import Array, computed, integer, is_float
from warploom.torch_backend.digits import flatten
from warploom.torch_backend.randomness import FRACTION_BITS
from warploom.torch_backend.rules.operands import (
    Context,
    Kind,
    converted,
    only_shape_of_self,
    operand,
    pointwise,
    require,
    rules_of,
)

aten = torch.ops.aten


def _filled(context: Context, number: Any, pin_memory: bool | None = None, **_placement: Any) -> Array:
    require(not pin_memory, "pinned memory")
    require(not context.type.startswith("f8") or number == 0, "PyTorch's casts to f8 do not saturate")
    value = converted(number, context.type) if isinstance(number, Array) else operand(number, context.type)
    return pointwise("{0}", context.type, value).broadcast(context.shape)


def _constant(number: int, context: Context, *_shape: Any, **placement: Any) -> Array:
    return _filled(context, number, **placement)


def _full(context: Context, *args: Any, **placement: Any) -> Array:
    return _filled(context, args[-1], **placement)


def _range(context: Context, start: Any = 0, step: Any = 1, pin_memory: bool | None = None, **_placement: Any) -> Array:
    require(not pin_memory, "pinned memory")
    are_whole = all(not is_float(n.type) if isinstance(n, Array) else isinstance(n, int) for n in (start, step))
    require(are_whole or is_float(context.type), "integers from fractions")
    exact = "i64" if are_whole else "f64" if context.on_host else context.carried
    places = computed(context.shape, "i64", lambda at: integer(at[0]).at(())).cast(exact)
    if step != 1:
        places = pointwise("({0} * {1})", exact, places, operand(step, exact))
    if start != 0:
        places = pointwise("({0} + {1})", exact, places, operand(start, exact))
    return converted(places, context.type)


def _random(context: Context, seed: Array, _shape: Any, order: list[int], _dtype: Any, function: str) -> Array:
    def element(at: Any) -> str:
        return f"{function}({seed.at(())}, {flatten([at[n] for n in order], [context.shape[n] for n in order])})"

    drawn = computed(context.shape, "f32", element, seed)
    # Rounding to the nearest would sometimes give 1.
    if function == "uniform" and (bits := FRACTION_BITS.get(context.example().dtype)):
        drawn = pointwise(f"(floor({{0}} * {2**bits}) * {2.0**-bits})", "f32", drawn)
    return drawn


_NUMBERS = {"zeros": 0, "ones": 1, "empty": 0}
_SHAPED_LIKE = {
    **{getattr(aten, f"{name}_like").default: partial(_constant, n) for name, n in _NUMBERS.items()},
    **{getattr(aten, f"new_{name}").default: partial(_constant, n) for name, n in _NUMBERS.items()},
    aten.zero.default: partial(_constant, 0),
    aten.full_like.default: _full,
    aten.new_full.default: _full,
}
_FROM_NOTHING = {
    aten.zeros.default: partial(_constant, 0),
    aten.ones.default: partial(_constant, 1),
    aten.empty.memory_format: partial(_constant, 0),
    aten.empty_permuted.default: partial(_constant, 0),
    aten.full.default: _full,
    aten.scalar_tensor.default: _full,
    aten.arange.default: lambda context, _end, **named: _range(context, **named),
    aten.arange.start: lambda context, start, _end, **named: _range(context, start, **named),
    aten.arange.start_step: lambda context, start, _end, step=1, **named: _range(context, start, step, **named),
    torch.ops.prims.iota.default: lambda context, _length, **named: _range(context, **named),
}
POSITIONAL = {*_SHAPED_LIKE, *_FROM_NOTHING}
RULES = {
    **rules_of(Kind.POINTWISE, _FROM_NOTHING | {torch.ops.warploom.random.default: _random}),
    **rules_of(Kind.POINTWISE, _SHAPED_LIKE, unread=only_shape_of_self),
}
