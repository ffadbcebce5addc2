"""`@warploom.jit`: a Python function of loops and NumPy expressions as one kernel."""

import functools
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, Generic, ParamSpec, TypeVar, cast, overload

import numpy as np

from warploom._errors import Error, OverlapError
from warploom._jit.checks import explained
from warploom._jit.source import frozen, refusal
from warploom._jit.translation import (
    Argument,
    ArrayArgument,
    ConstantArgument,
    ScalarArgument,
    Translation,
    largest_in,
    translate,
)
from warploom._jit.views import strides_of
from warploom._kernel import Kernel, Settings, kernel
from warploom._libraries import library_of, type_of

_P = ParamSpec("_P")
_R = TypeVar("_R")
_MOST_TRANSLATIONS = 1024
_HARMLESS = "new init array_finalize array_priority doc module dict repr str reduce setstate"
_HARMLESS_OVERRIDES = {f"__{name}__" for name in _HARMLESS.split()}


def _same_array(a: Any, b: Any) -> bool:
    if type(a) is type(b) is np.ndarray and a is not b:
        return bool(a.shape == b.shape and a.__array_interface__ == b.__array_interface__)
    return a is b


@functools.cache
def _acts_as_ndarray(subclass: type) -> bool:
    """Whether it leaves arithmetic, indexing and methods alone, as `numpy.matrix` and masked arrays do not."""
    own = {name for base in subclass.__mro__ if base not in (np.memmap, np.ndarray, object) for name in vars(base)}
    return own.intersection(dir(np.ndarray)) <= _HARMLESS_OVERRIDES


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(isinstance(item, int | float | complex) or _is_constant(item) for item in value)
    return value is None or isinstance(value, bool | str | np.dtype) or callable(value)


def _describe(value: Any, position: int, values: Sequence[Any]) -> Argument:
    if isinstance(value, np.generic):
        type_name = type_of(value.dtype)
        return ScalarArgument(type_name, False, int(value.item()) if type_name == "i64" else None)
    kind: type = type(value)
    if library_of(kind) is not None:
        if isinstance(value, np.ndarray) and kind is not np.ndarray and not _acts_as_ndarray(kind):
            raise Error(f"a {kind.__name__} has rules of its own, which would be lost; pass numpy.asarray() of it")
        strides = strides_of(value)
        layout = None if strides is None else (1 if hasattr(value, "stride") else value.itemsize, *strides)
        first = next((n for n in range(position) if _same_array(values[n], value)), position)
        return ArrayArgument(type_of(value.dtype), tuple(value.shape), layout, first)
    if _is_constant(constant := frozen(value)):
        return ConstantArgument(constant, repr(constant))
    if isinstance(value, int):
        return ScalarArgument("i64", True, value)
    if isinstance(value, float):
        return ScalarArgument("f64", True, None)
    if isinstance(value, complex):
        return ScalarArgument("c128", True, None)
    raise Error(f"a {type(value).__name__} is not an array, a number or a constant")


def _copy(value: Any) -> Any:
    if hasattr(value, "clone"):
        return value.clone()
    return value.copy()


class Function(Generic[_P, _R]):
    """What `jit` makes of a function. The methods that describe a compilation take a call's arguments."""

    def __init__(self, function: Callable[_P, _R], target: str, emulate: bool, settings: Settings | None) -> None:
        if not isinstance(function, FunctionType):
            raise TypeError(f"warploom.jit takes a Python function, not {type(function).__name__}")
        functools.update_wrapper(self, function)
        self.py_func: FunctionType = function
        """The function as it was written."""
        self._signature = inspect.signature(function, follow_wrapped=False)
        self._kernel_of = functools.cache(functools.partial(kernel, target=target, emulate=emulate, set=settings))
        self._translations: dict[tuple[Argument | bool, ...], Translation] = {}

    def __call__(self, *args: _P.args, **named: _P.kwargs) -> _R:
        translation, values = self._translate(args, named)
        compiled = self._kernel_of(translation.text)
        try:
            try:
                results = compiled(*(values[n] for n in translation.passed))
            except OverlapError:
                results = compiled(
                    *(_copy(values[n]) if n in translation.copyable else values[n] for n in translation.passed)
                )
            compiled.check()  # It waits only for a kernel that can fail on a GPU.
        except Error as error:
            raise explained(error, translation.text, translation.origins) from None
        return cast(_R, translation.returned(values, results if isinstance(results, tuple) else (results,)))

    def __reduce__(self) -> str:
        """By name, as for any function."""
        return self.py_func.__qualname__

    def text(self, *args: _P.args, **named: _P.kwargs) -> str:
        """The function in warploom's language."""
        return self._translate(args, named)[0].text

    def source(self, *args: _P.args, **named: _P.kwargs) -> str:
        """The generated CUDA, HIP or C++."""
        compiled, passed = self._kernel(args, named)
        return compiled.source(*passed)

    def explain(self, *args: _P.args, **named: _P.kwargs) -> str:
        """What was proven and decided, and why."""
        compiled, passed = self._kernel(args, named)
        return compiled.explain(*passed)

    def _kernel(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Kernel, list[Any]]:
        translation, values = self._translate(args, named)
        return self._kernel_of(translation.text), [values[n] for n in translation.passed]

    def _translate(self, args: tuple[Any, ...], named: dict[str, Any]) -> tuple[Translation, list[Any]]:
        bound = self._signature.bind(*args, **named)
        bound.apply_defaults()
        values = list(bound.arguments.values())
        described = {}
        for position, name in enumerate(bound.arguments):
            try:
                described[name] = _describe(values[position], position, values)
            except Error as error:
                code = self.py_func.__code__
                raise refusal(code, code.co_firstlineno, f"argument '{name}': {error}") from None
        translation = self._translation(described, values, rehearses=True)
        if translation.rehearsal is not None and not translation.rehearsal.passes(values):
            translation = self._translation(described, values, rehearses=False)
        return translation, values

    def _translation(self, described: dict[str, Argument], values: list[Any], rehearses: bool) -> Translation:
        key = (*described.values(), rehearses)
        translation = self._translations.get(key)
        if (
            translation is None
            or not all(capture.holds() for capture in translation.captures)
            or any(largest_in(values[n]) != value for n, value in translation.largest.items())
        ):
            if len(self._translations) >= _MOST_TRANSLATIONS:
                self._translations.clear()
            translation = self._translations[key] = translate(self.py_func, described, values, rehearses)
        return translation


@overload
def jit(function: Callable[_P, _R], /) -> Function[_P, _R]: ...
@overload
def jit(
    *, target: str = "auto", emulate: bool = False, set: Settings | None = None
) -> Callable[[Callable[_P, _R]], Function[_P, _R]]: ...
def jit(function: Any = None, /, *, target: str = "auto", emulate: bool = False, set: Settings | None = None) -> Any:
    """Compiles a function of loops and NumPy expressions, with NumPy's meaning. The options are those of `kernel`."""
    decorate = functools.partial(Function, target=target, emulate=emulate, settings=set)
    return decorate if function is None else decorate(function)
