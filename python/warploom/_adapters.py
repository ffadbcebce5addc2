"""Kernels that stand in front of others: one that takes complex arrays as pairs, and one that picks an instance."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from warploom import _native
from warploom._errors import Error
from warploom._kernel import Kernel, Names, Options, Parameter, Settings, Sizes, _names
from warploom._libraries import PART_TYPES, library_of, numpy_dtype, type_of

_Request = tuple["_native.Program", tuple[Any, ...], Any, Sizes]
_COMPLEX_TYPES = {part: whole for whole, part in PART_TYPES.items()}


def _library_name(array: Any) -> str | None:
    library = library_of(type(array))
    return None if library is None else library.name


def _as_pairs(array: Any, parameter: Parameter) -> Any:
    """The same memory as real numbers, with a last axis for the two parts. JAX has no views, and copies."""
    library = _library_name(array)
    if library is None:
        raise TypeError(f"'{parameter.name}' must be an array, not {type(array).__name__}")
    if library not in ("NumPy", "PyTorch", "CuPy", "JAX"):
        raise Error(f"'{parameter.name}' is complex, so it must be an array of NumPy, PyTorch, CuPy or JAX")
    if (type_of(array.dtype), array.ndim) != (parameter.type, parameter.rank):
        found = f"{type_of(array.dtype)}{list(array.shape)}"
        raise Error(f"'{parameter.name}' must be {parameter.type} with {parameter.rank} axes, but it is {found}")
    if library == "PyTorch":
        if array.is_conj() and parameter.passing != "in":
            raise Error("the kernel writes to a conjugated view")
        return sys.modules["torch"].view_as_real(array.resolve_conj())
    if library == "JAX":
        return sys.modules["jax"].numpy.stack([array.real, array.imag], axis=-1)
    if library == "CuPy":
        strides = (*array.strides, array.itemsize // 2)
        return sys.modules["cupy"].lib.stride_tricks.as_strided(array.real, (*array.shape, 2), strides)
    return np.asanyarray(array)[..., None].view(array.real.dtype)


def _as_complex(pairs: Any) -> Any:
    library = _library_name(pairs)
    if library == "PyTorch":
        return sys.modules["torch"].view_as_complex(pairs)
    if library == "JAX":
        return sys.modules["jax"].lax.complex(pairs[..., 0], pairs[..., 1])
    return pairs.view(numpy_dtype(_COMPLEX_TYPES[type_of(pairs.dtype)])).reshape(pairs.shape[:-1])


def _parts(number: Any) -> tuple[Any, Any]:
    is_complex = isinstance(number, complex) or "complex" in str(getattr(number, "dtype", ""))
    return (number.real, number.imag) if is_complex else (number, 0.0)


class ComplexKernel(Kernel):
    """To the compiler, a complex array has a last axis of two reals, and a complex number is two parameters."""

    def __init__(self, real: Kernel, names: Sequence[str]) -> None:
        self._real = real
        self._names = tuple(names)
        self._imaginary: dict[str, str] = {}
        self._sizes = real._sizes
        self.name, self.sizes = real.name, real.sizes
        parameters, rest = [], iter(real.parameters)
        for parameter in rest:
            if parameter.name in names:
                if parameter.passing == "value":
                    self._imaginary[parameter.name] = next(rest).name
                parameter = parameter._replace(type=_COMPLEX_TYPES[parameter.type], rank=max(parameter.rank - 1, 0))
            parameters.append(parameter)
        self.parameters = tuple(parameters)
        self._results = tuple(p for p in parameters if p.passing == "out")

    def __reduce__(self) -> tuple[Any, ...]:
        return ComplexKernel, (self._real, self._names)

    def __call__(self, /, *args: Any, out: Any = None, sizes: Sizes | None = None, **named: Any) -> Any:
        args = self._in_order(args, named) if named else args
        returned = self._real(*self._real_arguments(args), out=self._real_results(out), sizes=sizes)
        made = returned if isinstance(returned, tuple) else () if returned is None else (returned,)
        results = [
            given if given is not None else _as_complex(x) if parameter.type in PART_TYPES else x
            for x, given, parameter in zip(made, self._given(out), self._results, strict=True)
        ]
        return results[0] if len(results) == 1 else tuple(results) or None

    def check(self) -> None:
        self._real.check()

    def grad(
        self,
        wrt: Names | None = None,
        with_results: bool = False,
        *,
        of: Names | None = None,
        set: Settings | None = None,
    ) -> Kernel:
        return self._like(self._real.grad(self._both_parts(wrt), with_results, of=of, set=set))

    def passes(self, wrt: Names | None = None, *, set: Settings | None = None) -> tuple[Kernel, Kernel]:
        forward, backward = self._real.passes(self._both_parts(wrt), set=set)
        return self._like(forward), self._like(backward)

    def _both_parts(self, wrt: Names | None) -> Names | None:
        names = [part for name in _names(wrt, "wrt") for part in (name, self._imaginary.get(name)) if part]
        return names or None

    def _like(self, derived: Kernel) -> Kernel:
        arrays = [p.name for p in self.parameters if p.type in PART_TYPES and p.passing != "value"]
        return ComplexKernel(derived, [*self._names, *(f"d_{name}" for name in arrays)])

    def _request(self, args: tuple[Any, ...], out: Any, sizes: Sizes | None) -> _Request:
        return self._real._request(self._real_arguments(args) if args else (), self._real_results(out), sizes)

    def _real_arguments(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        inputs = self.parameters[: len(self.parameters) - len(self._results)]
        if len(args) != len(inputs):
            raise TypeError(
                f"{self.name}({', '.join(p.name for p in inputs)}) takes {len(inputs)} arguments, not {len(args)}"
            )
        real: list[Any] = []
        for x, parameter in zip(args, inputs, strict=True):
            if parameter.type not in PART_TYPES:
                real.append(x)
            else:
                real += _parts(x) if parameter.passing == "value" else [_as_pairs(x, parameter)]
        return tuple(real)

    def _given(self, out: Any) -> tuple[Any, ...]:
        given = tuple(out) if isinstance(out, tuple | list) else (None,) * len(self._results) if out is None else (out,)
        if len(given) != len(self._results):
            raise TypeError(
                f"out= needs one array for each result of {self.name}: {len(self._results)}, not {len(given)}"
            )
        return given

    def _real_results(self, out: Any) -> Any:
        if out is None:
            return None
        pairs = zip(self._given(out), self._results, strict=True)
        return tuple(_as_pairs(x, result) if x is not None and result.type in PART_TYPES else x for x, result in pairs)


def with_complex(real: Kernel) -> Kernel:
    names = _native.complex_parameters(real._program)
    return ComplexKernel(real, names) if names else real


_Step = tuple[str, tuple[Any, ...], dict[str, Any], int | None]
"""A method that derives a kernel, its arguments, and which of several kernels is meant."""


class GenericKernel(Kernel):
    """Each call's arrays decide the types and the axes in `...`. Its parameters' ranks leave those axes out."""

    def __init__(
        self, found: tuple[Any, ...], options: Options, sizes: Sizes | None, steps: tuple[_Step, ...] = ()
    ) -> None:
        self._found, self._options, self._steps = found, options, steps
        self._text, self._path, self.name, self._type_parameters, declared = found
        self._declared = tuple(Parameter(*parameter[:4]) for parameter in declared)
        self._open = tuple(bool(parameter[4]) for parameter in declared)
        self._inputs = sum(parameter.passing != "out" for parameter in self._declared)
        self._sizes = dict(sizes) if sizes else None
        self._instances: dict[tuple[Any, ...], Kernel] = {}
        self._by_name: dict[str, Kernel] = {}
        self._derivations: dict[str, Kernel] = {}
        self.parameters = self._declared[: self._inputs] if steps else self._declared
        self.sizes = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return GenericKernel, (self._found, self._options, self._sizes, self._steps)

    def __call__(self, /, *args: Any, out: Any = None, sizes: Sizes | None = None, **named: Any) -> Any:
        by_name = tuple(named.get(parameter.name) for parameter in self._declared[len(args) : self._inputs])
        return self._instance(args + by_name, out)(*args, out=out, sizes=sizes, **named)

    def check(self) -> None:
        for instance in [*self._by_name.values(), *self._derivations.values()]:
            instance.check()

    def grad(
        self,
        wrt: Names | None = None,
        with_results: bool = False,
        *,
        of: Names | None = None,
        set: Settings | None = None,
    ) -> Kernel:
        return self._then(("grad", (wrt, with_results), {"of": of, "set": set}, None))

    def passes(self, wrt: Names | None = None, *, set: Settings | None = None) -> tuple[Kernel, Kernel]:
        return self._then(("passes", (wrt,), {"set": set}, 0)), self._then(("passes", (wrt,), {"set": set}, 1))

    def _then(self, step: _Step) -> Kernel:
        derived = GenericKernel(self._found, self._options, self._sizes, (*self._steps, step))
        return self._derivations.setdefault(repr(step), derived)

    def _request(self, args: tuple[Any, ...], out: Any, sizes: Sizes | None) -> _Request:
        return self._instance(args, out)._request(args, out, sizes)

    def _instance(self, args: tuple[Any, ...], out: Any) -> Kernel:
        results = () if out is None or self._steps else out if isinstance(out, tuple | list) else (out,)
        given = (*args[: self._inputs], *results)
        key = tuple([(getattr(x, "dtype", type(x)), getattr(x, "ndim", None)) for x in given])
        if (instance := self._instances.get(key)) is None:
            name = self._instance_name(given)
            instance = self._instances[key] = self._by_name.get(name) or self._by_name.setdefault(
                name, self._made(name)
            )
        return instance

    def _instance_name(self, given: tuple[Any, ...]) -> str:
        types: dict[str, str] = {}
        axes = None
        for x, parameter, is_open in zip(given, self._declared, self._open, strict=False):
            if parameter.passing == "value" or not hasattr(x, "dtype"):
                continue
            types.setdefault(parameter.type, type_of(x.dtype))
            if is_open and axes is None:
                axes = max(len(x.shape) - parameter.rank, 0)
        chosen = [types.get(name) for name in self._type_parameters] + [axes] * any(self._open)
        if None in chosen:
            missing = [*self._type_parameters, "..."][chosen.index(None)]
            example = ", ".join(["f32"] * len(self._type_parameters) + ["1"] * any(self._open))
            raise Error(
                f"no array here decides '{missing}' of {self.name}: "
                f"pass one, or ask for the kernel as name='{self.name}<{example}>'"
            )
        return f"{self.name}<{', '.join(map(str, chosen))}>"

    def _made(self, name: str) -> Kernel:
        make = functools.partial(_native.parse_file, self._text, self._path, name, self._options)
        instance = with_complex(Kernel(make, self._sizes))
        for method, args, named, part in self._steps:
            derived = getattr(instance, method)(*args, **named)
            instance = derived if part is None else derived[part]
        return instance
