import operator
import string
from typing import Any

import numpy as np

from warploom import _native
from warploom._einsum_kernels import einsum_kernel
from warploom._errors import Error, TracerError
from warploom._kernel import Kernel, Settings
from warploom._libraries import is_watched


def einsum(
    subscripts: Any,
    /,
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    optimize: Any = False,
    target: str = "auto",
    emulate: bool = False,
    set: Settings | None = None,
) -> Any:
    """NumPy's einsum, on the arrays of any library. Lists of axis numbers may stand in for the subscripts.

    `dtype` is the result's: a library's, or a name such as `f32`. Sums are carried in at least 32 bits either way.
    `optimize` is NumPy's; the operands are contracted in the cheapest order whatever it says.
    The other options are those of `kernel`.
    """
    if not isinstance(subscripts, str):
        subscripts, operands = _from_sublists((subscripts, *operands))
    if optimize is not False:
        check_optimize(optimize)
    watched = is_watched(operands, out)
    if watched and _needs_operator(operands):
        if out is not None:
            raise Error("einsum cannot take out= while PyTorch traces it")
        from warploom.torch_backend.einsum import traced_einsum

        return traced_einsum(subscripts, operands, dtype, target, emulate, set)
    try:
        described = tuple([(x.dtype, x.shape) for x in operands])
    except AttributeError:
        operands = tuple(x if hasattr(x, "dtype") else np.asarray(x) for x in operands)
        described = tuple([(x.dtype, x.shape) for x in operands])
    if dtype is None and out is not None:
        dtype = out.dtype
    compiled = einsum_kernel(subscripts, described, dtype, (target, emulate, tuple(set.items()) if set else ()))
    if watched or type(compiled) is not Kernel:
        return compiled(*operands, out=out)
    try:
        return _native.call(compiled._program, operands, out, None)
    except TracerError:
        return compiled(*operands, out=out)


def check_optimize(optimize: Any) -> None:
    if isinstance(optimize, tuple | list) and optimize:
        optimize = optimize[0]
    if optimize not in (None, False, True, "greedy", "optimal", "einsum_path"):
        raise Error(f"optimize= takes a bool, 'greedy', 'optimal' or a path from numpy.einsum_path, not {optimize!r}")


def _needs_operator(operands: tuple[Any, ...]) -> bool:
    from warploom._autograd import is_traced

    # A complex kernel shows PyTorch its real views and the call on those.
    return is_traced(operands) and not any(x.is_complex() for x in operands if hasattr(x, "is_complex"))


def _from_sublists(arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """`a, [0, 1], b, [1, 2], [0, 2]` as subscripts and operands."""
    letters = string.ascii_uppercase + string.ascii_lowercase

    def letter(axis: Any) -> str:
        if axis is Ellipsis:
            return "..."
        if not 0 <= operator.index(axis) < len(letters):
            raise Error(f"einsum's axis numbers run from 0 to {len(letters) - 1}, not to {axis}")
        return letters[operator.index(axis)]

    paired = len(arguments) // 2 * 2
    inputs = ",".join("".join(map(letter, axes)) for axes in arguments[1:paired:2])
    output = "".join("->" + "".join(map(letter, axes)) for axes in arguments[paired:])
    return inputs + output, arguments[:paired:2]
