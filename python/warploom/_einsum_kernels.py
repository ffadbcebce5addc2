"""The kernel for an einsum's subscripts and operands, made once."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from warploom import _native
from warploom._kernel import Kernel, kernel
from warploom._libraries import DTYPE_NAMES, type_of

_Options = tuple[str, bool, tuple[tuple[str, str | int | bool], ...]]
_Operands = tuple[tuple[Any, Sequence[int]], ...]  # the dtype and the shape of each


@functools.lru_cache(maxsize=4096)
def einsum_kernel(subscripts: str, operands: _Operands, dtype: Any, options: _Options) -> Kernel:
    typed = tuple((type_of(operand_dtype), tuple(shape)) for operand_dtype, shape in operands)
    return _kernel_of(_native.einsum_source(subscripts, typed, _result_type(dtype)), options)


@functools.lru_cache(maxsize=1024)
def _kernel_of(text: str, options: _Options) -> Kernel:
    """Shapes that give the same text share a kernel, and so its compiled code."""
    target, emulate, settings = options
    return kernel(text, target=target, emulate=emulate, set=dict(settings))


def _result_type(dtype: Any) -> str:
    if dtype is None or (isinstance(dtype, str) and dtype in DTYPE_NAMES):
        return dtype or ""
    return type_of(np.dtype(dtype) if isinstance(dtype, str | type) else dtype)
