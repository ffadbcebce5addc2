"""What the translations of ATen's operators share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import torch

from warploom._libraries import DTYPE_NAMES, type_of
from warploom._text.array import Array, Shape, formula, is_float, literal, wide
from warploom._text.index import Index
from warploom._text.writer import Writer


class Unsupported(Exception):
    """This call stays with PyTorch, for the reason given."""


class Kind(Enum):
    POINTWISE = auto()
    REDUCTION = auto()
    PRODUCT = auto()


@dataclass(frozen=True)
class Context:
    writer: Writer
    node: torch.fx.Node
    type: str
    """Of the first result."""

    @property
    def carried(self) -> str:
        """Values stay this wide within a kernel, as in PyTorch's own compiler."""
        return wide(self.type)

    @property
    def on_host(self) -> bool:
        example = self.node.meta["val"]
        return not (example[0] if isinstance(example, tuple | list) else example).is_cuda

    def once(self, value: Array, stem: str) -> Array:
        """`value` in a form that is cheap to mention many times."""
        return value if value.storage is not None else self.writer.copy(value, stem)


@dataclass(frozen=True)
class Rule:
    kind: Kind
    translate: Callable[..., Array | tuple[Array, ...]]
    """Takes a `Context`, then the operator's arguments with an `Array` for each tensor. It may leave out results."""
    rounds_operands: bool = False
    """Its result jumps with its operands, so a 16-bit intermediate is first rounded, as it is in eager mode."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def operand(value: Any, type_name: str) -> Array:
    if isinstance(value, Array):
        return value.cast(type_name)
    require(isinstance(value, int | float), f"an operand is a {type(value).__name__}")
    if not is_float(type_name) and type_name != "bool":
        limits = torch.iinfo(getattr(torch, DTYPE_NAMES[type_name]))
        require(limits.min <= value <= limits.max, "a scalar is out of its type's range")
    return literal(value, type_name)


def is_number(value: Any) -> bool:
    """Whether it is a Python number, constant or symbolic, and no tensor."""
    return not isinstance(value, Array) or value.weak


def converted(x: Array, type_name: str) -> Array:
    # PyTorch wraps a float that does not fit a byte, where the language would saturate.
    if is_float(x.type) and type_name in ("i8", "u8"):
        x = x.cast("i64")
    # It also reaches a 16-bit float by way of `f32`, and so rounds twice.
    if x.type in ("f64", "i64", "i32") and type_name in ("f16", "bf16"):
        x = x.cast("f32")
    return x.cast(type_name)


def promoted(context: Context, value: Any) -> Array:
    """An operand as eager mode has it: rounded or wrapped to the result's type, and then widened for the arithmetic."""
    if not isinstance(value, Array):
        return operand(value, context.type).cast(context.carried)
    # A float tensor with axes is never wider than the result. If it seems so, it is an intermediate that stays wide.
    fits = value.shape and is_float(value.type)
    return (value if fits else converted(value, context.type)).cast(context.carried)


def broadcast_shape(*shapes: Shape) -> Shape:
    """PyTorch has checked that they agree."""
    result = [Index(1)] * max(map(len, shapes))
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if result[axis].value == 1:
                result[axis] = extent
    return tuple(result)


def pointwise(template: str, type_name: str, *operands: Array) -> Array:
    return formula(template, type_name, broadcast_shape(*(x.shape for x in operands)), *operands)


def along(x: Array, axis: int, rank: int) -> Array:
    """A vector, laid along one axis of `rank`."""
    return x.viewed([x.shape[0] if n == axis else Index(1) for n in range(rank)], lambda at: [at[axis]])


def axes_in(dims: int | Sequence[int] | None, rank: int) -> list[int]:
    if not rank:
        return []
    if isinstance(dims, int):
        return [dims % rank]
    return sorted(dim % rank for dim in dims or range(rank))


def promoted_type(node: torch.fx.Node) -> str:
    """That of the first two arguments together."""
    examples: Any = torch.fx.map_arg(node.args[:2], lambda arg: arg.meta["val"])
    stand_ins: dict[type, Any] = {torch.SymInt: 0, torch.SymFloat: 0.0}
    a, b = (stand_ins.get(type(example), example) for example in examples)
    return type_of(torch.result_type(a, b))
