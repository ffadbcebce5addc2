"""What a Python expression stands for while a function is translated, and NumPy's rules for types and shapes.

A value is an `Array`, a `Selection`, a `Mixed`, a tuple of values, or any Python object that is known at translation.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from warploom._errors import Error
from warploom._libraries import numpy_dtype, type_of
from warploom._text.array import Array, Shape, integer, literal
from warploom._text.index import Index
from warploom._text.writer import axes_of

PYTHON_TYPES: dict[str, type] = {"bool": bool, "i64": int, "f64": float, "c128": complex}


@dataclass(frozen=True)
class Selection:
    """`values[mask]`, whose length only the data knows."""

    values: Array
    mask: Array
    """With the shape of `values`."""
    identity: object = field(default_factory=object)
    """The same for two that are one array in NumPy."""

    def require_mask(self, mask: Array) -> None:
        at = axes_of(mask.shape)
        if not same_shape(mask.shape, self.mask.shape) or (mask.at(at), mask.sources()) != (
            self.mask.at(at),
            self.mask.sources(),
        ):
            raise Error("selections can only be combined if they use the same mask")


class Case(NamedTuple):
    type: str
    weak: bool


@dataclass(frozen=True)
class Mixed:
    """A scalar that has one of several types. The module `mixed` works on these."""

    tag: Array
    cases: dict[Case, Array]


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | complex | np.generic)


def as_array(value: Any) -> Array:
    if isinstance(value, Array):
        return value
    if isinstance(value, np.generic):
        return literal(value.item(), type_of(value.dtype))
    if isinstance(value, bool | float):
        return replace(literal(value, "bool" if isinstance(value, bool) else "f64"), weak=True)
    if isinstance(value, complex):
        return replace(literal(value, "c128"), weak=True)
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise Error(f"the integer {value} does not fit 64 bits")
        return integer(Index(value)) if value > -(2**63) else replace(literal(value, "i64"), weak=True)
    if isinstance(value, Selection):
        raise Error("what a mask selects can only be used elementwise, reduced whole, or assigned through that mask")
    if isinstance(value, np.ndarray):
        raise Error("an array from outside the function must be passed as an argument")
    raise Error(f"expected a number or an array, not {type(value).__name__}")


def common_type(*values: Any) -> str:
    arrays = [as_array(value) for value in values]
    return type_of(np.result_type(*(PYTHON_TYPES[x.type]() if x.weak else numpy_dtype(x.type) for x in arrays)))


def type_named(dtype: Any, default: str) -> str:
    return default if dtype is None else type_of(np.dtype(dtype))


def describe(shape: Shape) -> str:
    return f"({', '.join(str(extent if extent.value is None else extent.value) for extent in shape)})"


def same_shape(a: Shape, b: Shape) -> bool:
    return len(a) == len(b) and all(map(Index.same_as, a, b))


def require_same(a: Index, b: Index, what: str) -> None:
    if not a.same_as(b):
        raise Error(f"{what} {'do not match' if a.fixed and b.fixed else 'cannot be shown to match'}")


def broadcast_shape(*shapes: Shape) -> Shape:
    result = [Index(1)] * max(map(len, shapes))
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if result[axis].value == 1:
                result[axis] = extent
            elif extent.value != 1:
                require_same(result[axis], extent, f"the shapes {' and '.join(map(describe, shapes))}")
    return tuple(result)


def known_integer(value: Any, what: str) -> int:
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, Array) and value.index is not None and value.index.value is not None:
        return value.index.value
    raise Error(f"{what} must be an integer that depends on neither a loop nor an array's elements")


def axis_of(value: Any, rank: int) -> int:
    axis = known_integer(value, "an axis")
    if not -rank <= axis < rank:
        raise Error(f"axis {axis} is out of bounds for an array of {rank} dimensions")
    return axis % rank


def axes_named(value: Any, rank: int) -> list[int]:
    if value is None:
        return list(range(rank))
    axes = [axis_of(axis, rank) for axis in as_tuple(value)]
    if len(set(axes)) != len(axes):
        raise Error("an axis is repeated")
    return axes


def as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)
