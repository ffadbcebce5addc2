"""A kernel as a function that `jax.jit`, `jax.grad` and `jax.vmap` can transform."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from warploom._errors import Error
from warploom._jax.ffi import TARGET, dense_layout, description_of
from warploom._kernel import Kernel, Parameter, Sizes
from warploom._libraries import numpy_dtype, type_of

Arrays = tuple[Any, ...]
_ALIGNED_ADDRESS = 256


def _is_real(parameter: Parameter) -> bool:
    return "f" in parameter.type


def _is_available(parameter: Parameter) -> bool:
    return bool(jax.dtypes.canonicalize_dtype(numpy_dtype(parameter.type)) == numpy_dtype(parameter.type))


@dataclass(frozen=True, eq=False)
class _Call:
    """All but the arrays."""

    kernel: Kernel
    numbers: list[Any]
    sizes: dict[str, int]

    @property
    def inputs(self) -> list[Parameter]:
        return [parameter for parameter in self.kernel.parameters if parameter.passing == "in"]

    @property
    def results(self) -> list[Parameter]:
        return [parameter for parameter in self.kernel.parameters if parameter.passing == "out"]

    def batched(self, stacked: Sequence[str], count: int) -> "_Call":
        kernel = self.kernel._batched(tuple(stacked))
        return replace(self, kernel=kernel, sizes={**self.sizes, kernel.sizes[-1]: count})


def _custom_call(call: _Call, arrays: Arrays) -> Arrays:
    layouts = (dense_layout(_ALIGNED_ADDRESS, type_of(x.dtype), x.shape) for x in arrays)
    numbers = iter(call.numbers)
    args = [next(numbers if p.passing == "value" else layouts) for p in call.kernel.parameters if p.passing != "out"]
    shapes = call.kernel._shapes(*args, sizes=call.sizes)
    results = []
    for result in call.results:
        if not _is_available(result):
            raise Error(f"'{result.name}' is {result.type}, which JAX has only with jax_enable_x64")
        results.append(jax.ShapeDtypeStruct(shapes[result.name], numpy_dtype(result.type)))
    return tuple(jax.ffi.ffi_call(TARGET, results)(*arrays, call=description_of(call.kernel, call.numbers, call.sizes)))


def _mappable(call: _Call, arrays: Arrays) -> Arrays:
    """Under `vmap`, one launch takes the whole batch."""
    function = jax.custom_batching.custom_vmap(lambda *operands: _custom_call(call, operands))

    def for_batch(count: int, is_stacked: Sequence[bool], *operands: Any) -> tuple[Arrays, tuple[bool, ...]]:
        stacked = [parameter.name for parameter, flag in zip(call.inputs, is_stacked, strict=True) if flag]
        results = _mappable(call.batched(stacked, count), operands)
        return results, (True,) * len(results)

    function.def_vmap(for_batch)
    return tuple(function(*arrays))


def _passes(call: _Call, wrt: Sequence[str]) -> tuple[_Call, _Call]:
    forward, backward = (replace(call, kernel=kernel) for kernel in call.kernel.passes(wrt))
    if all(map(_is_available, forward.results)):
        return forward, backward
    return call, replace(call, kernel=call.kernel.grad(wrt))


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Wanted:
    """The names of the arrays whose gradients are asked for."""

    names: tuple[str, ...]


def _differentiable(call: _Call, arrays: Arrays) -> Arrays:
    count = len(call.results)

    def forward_pass(*primals: Any) -> tuple[Arrays, Any]:
        operands = tuple(primal.value for primal in primals)
        wrt = tuple(p.name for p, primal in zip(call.inputs, primals, strict=True) if primal.perturbed and _is_real(p))
        if not wrt or not any(map(_is_real, call.results)):
            return _mappable(call, operands), ((), _Wanted(()))
        forward, backward = _passes(call, wrt)
        outputs = _differentiable(forward, operands)
        taken = {parameter.name for parameter in backward.inputs}
        saved = [x for x, result in zip(outputs, forward.results, strict=True) if result.name in taken]
        return outputs[:count], ((*operands, *saved), _Wanted(wrt))

    def backward_pass(residuals: Any, cotangents: Arrays) -> Arrays:
        operands, wanted = residuals
        if not wanted.names:
            return (None,) * len(call.inputs)
        seeds = [
            jnp.zeros(x.shape, x.dtype) if isinstance(x, jax.custom_derivatives.SymbolicZero) else x
            for x, result in zip(cotangents, call.results, strict=True)
            if _is_real(result)
        ]
        gradients = _differentiable(_passes(call, wanted.names)[1], (*operands, *seeds))
        found = dict(zip(wanted.names, gradients, strict=True))
        return tuple(found.get(parameter.name) for parameter in call.inputs)

    function = jax.custom_vjp(lambda *operands: _mappable(call, operands))
    function.defvjp(forward_pass, backward_pass, symbolic_zeros=True)
    return tuple(function(*arrays))


def traced_call(kernel: Kernel, args: tuple[Any, ...], out: Any, sizes: Sizes | None) -> Any:
    inputs = [parameter for parameter in kernel.parameters if parameter.passing != "out"]
    if out is not None or any(parameter.passing == "inout" for parameter in inputs):
        raise Error("JAX arrays are immutable, so they cannot be `inout` or `out=`")
    if len(args) != len(inputs):
        raise TypeError(
            f"{kernel.name}({', '.join(p.name for p in inputs)}) takes {len(inputs)} arguments, not {len(args)}"
        )
    arrays, numbers, traced = [], [], []
    for x, parameter in zip(args, inputs, strict=True):
        if parameter.passing != "value":
            arrays.append(jnp.asarray(x))
        elif isinstance(x, jax.core.Tracer):
            if x.shape or not (_is_real(parameter) or x.dtype.kind in "iub"):
                raise Error(f"'{parameter.name}' is a scalar of type {parameter.type}, not {x.dtype}{list(x.shape)}")
            if not _is_available(parameter):
                raise Error(f"'{parameter.name}' is {parameter.type}, which JAX can trace only with jax_enable_x64")
            arrays.append(jnp.asarray(x, numpy_dtype(parameter.type))[None])
            traced.append(parameter.name)
        else:
            numbers.append(np.asarray(x).item())
    call = _Call(kernel, numbers, dict(sizes or {}))
    if traced:  # A traced number stays on the device, where a batch of one call reads it.
        results = tuple(x[0] for x in _differentiable(call.batched(traced, 1), tuple(arrays)))
    else:
        results = _differentiable(call, tuple(arrays))
    return results[0] if len(results) == 1 else results or None
