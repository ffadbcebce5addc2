"""Where a view's elements lie in memory, and the same view of a caller's array."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from warploom._errors import Error
from warploom._libraries import library_of
from warploom._text.array import Array
from warploom._text.index import Index

Steps = list[list[int]]
"""For each axis of a view, what one step along it adds to each subscript of the storage."""


def strides_of(array: Any) -> tuple[int, ...] | None:
    """In bytes, but for PyTorch in elements. None for a library whose arrays share no memory that can be written."""
    if isinstance(array, np.ndarray):
        return array.strides
    library = library_of(type(array))
    name = library and library.name
    return tuple(array.stride()) if name == "PyTorch" else tuple(array.strides) if name == "CuPy" else None


def origin_of(view: Array) -> Sequence[Index]:
    assert view.place is not None
    return view.place([Index(0)] * view.rank)


def steps_of(view: Array) -> Steps | None:
    """None unless the call's shapes and integers decide them."""
    if view.storage is None or view.place is None or view.reads or any(n.value is None for n in view.shape):
        return None
    origin, steps = origin_of(view), []
    for axis, extent in enumerate(view.shape):
        moved = view.place([Index(int(n == axis and extent.value != 1)) for n in range(view.rank)])
        step = [(b - a).value for a, b in zip(origin, moved, strict=True)]
        if None in step:
            return None
        steps.append([n or 0 for n in step])
    return steps


def strides_along(steps: Steps, strides: Sequence[int]) -> list[int]:
    return [sum(n * stride for n, stride in zip(step, strides, strict=True)) for step in steps]


def view_of(base: Any, origin: Sequence[int], steps: Steps, shape: Sequence[int]) -> Any:
    if not all(0 <= n < extent for n, extent in zip(origin, base.shape, strict=True)):
        raise Error(f"an index of the returned view is out of bounds for an array of shape {tuple(base.shape)}")
    start = base[(*(slice(n, n + 1) for n in origin), ...)]
    strides = strides_along(steps, strides_of(base) or ())
    library = library_of(type(base))
    assert library is not None
    if library.name != "PyTorch":
        module = np if library.name == "NumPy" else __import__("cupy")
        return module.lib.stride_tricks.as_strided(start, shape, strides)
    if min(strides, default=0) < 0:
        raise Error("PyTorch has no reversed views: return a .copy()")
    return start.as_strided(shape, strides)
