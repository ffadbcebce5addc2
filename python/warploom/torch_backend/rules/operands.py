"""What the translations of ATen's operators share."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any

import torch
from torch.fx import Node

from warploom._libraries import DTYPE_NAMES, type_of
from warploom._text.array import Array, Shape, Subscripts, formula, is_float, literal, wide
from warploom._text.index import Index
from warploom.torch_backend.nodes import example, tensors_of
from warploom.torch_backend.statements import SplitWriter


class Unsupported(Exception):
    """This call stays with PyTorch, for the reason given."""


class Kind(Enum):
    """How an operator reads its operands. That decides which of them may be written into its formula."""

    VIEW = auto()
    POINTWISE = auto()
    """It reads each element once, so even a product can stand in its formula."""
    SELECTION = auto()
    """As `POINTWISE`, but under a condition, where a product would miss the matrix units."""
    REDUCTION = auto()
    ROUTINE = auto()
    """It reads its operands several times or at places that are data, as norms, scans, sorts and scatters do."""
    PRODUCT = auto()


LIGHT = (Kind.VIEW, Kind.POINTWISE, Kind.SELECTION)


@dataclass(frozen=True)
class Context:
    writer: SplitWriter
    node: Node
    index: Callable[[Any], Index]
    """For a traced integer."""
    order_of: Callable[[Node], list[int]]
    """A value's axes in memory, outermost first."""
    declare: Callable[[int], Array]
    """Makes the array for one of the results, full of zeros, for a rule that writes it with statements."""

    def example(self, number: int = 0) -> torch.Tensor:
        value = example(self.node)
        found: torch.Tensor = value[number] if isinstance(value, tuple | list) else value
        return found

    def shape_of(self, number: int) -> Shape:
        return tuple(map(self.index, self.example(number).shape))

    def needs(self, number: int) -> bool:
        return any(user.args[1] == number for user in self.node.users)

    @cached_property
    def shape(self) -> Shape:
        """Of the first result, like `type`."""
        return self.shape_of(0)

    @cached_property
    def type(self) -> str:
        return type_of(tensors_of(self.node)[0].dtype)

    @property
    def carried(self) -> str:
        """Values stay this wide within a formula, as in PyTorch's own compiler."""
        return wide(self.type)

    @property
    def on_host(self) -> bool:
        return not tensors_of(self.node)[0].is_cuda


@dataclass(frozen=True)
class Rule:
    kind: Kind
    translate: Callable[..., Any]
    """Takes a `Context`, then the operator's arguments with an `Array` for each tensor and each symbolic number.
    It gives an `Array` or a tuple of them, which may leave out results."""
    rounds_operands: bool = False
    """Its result jumps with its operands, so a 16-bit intermediate is first rounded, as it is in eager mode."""
    unread: Callable[[Node], Collection[str]] = lambda _: ()
    """Names the arguments whose elements it does not need. It gets None for those."""
    eager_passes: float = 1
    """About how many times PyTorch's own kernel takes as long as moving the operands and the results."""
    eager_arithmetic: float = 1.3
    """The same against the least time for its products."""


def rules_of(kind: Kind, translations: Mapping[Any, Any], **more: Any) -> dict[Any, Rule]:
    return {op: Rule(kind, translate, **more) for op, translate in translations.items()}


def only_shape_of_self(_node: Node) -> Collection[str]:
    return ("self",)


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


def as_index(number: Any) -> Index:
    """An integer argument, constant or symbolic."""
    index = number.index if isinstance(number, Array) else Index(number)
    if index is None:
        raise Unsupported("a size depends on data")
    return index


def replaced(at: Subscripts, axis: int, *subscripts: Index) -> list[Index]:
    return [*at[:axis], *subscripts, *at[axis + 1 :]]


def chosen(conditions: Sequence[str], then: str, otherwise: str) -> str:
    return f"({then} if {' and '.join(conditions)} else {otherwise})" if conditions else then


def inside(subscript: Index, extent: Index) -> list[str]:
    """The conditions for `0 <= subscript < extent` that are not evident."""
    bounds = {f"0 <= {subscript}": subscript.at_least(0), f"{subscript} < {extent}": (extent - 1).at_least(subscript)}
    return [condition for condition, is_evident in bounds.items() if not is_evident]


def per_axis(values: Any, rank: int) -> list[int]:
    """A stride, padding or the like, which may be given once for all axes."""
    values = list(values) if isinstance(values, Sequence) else [values]
    require(all(isinstance(n, int) for n in values), "its geometry varies")
    return [*values] * (rank // len(values))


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


def promoted_type(node: Node) -> str:
    """That of the first two arguments together."""
    stand_ins: dict[type, Any] = {torch.SymInt: 0, torch.SymFloat: 0.0}
    a, b = (stand_ins.get(type(x), x) for x in example(node.args[:2]))
    return type_of(torch.result_type(a, b))
