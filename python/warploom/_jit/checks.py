"""Where Python raises an exception, the kernel reports a fault. What is evident at translation needs no check."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any

import numpy as np

from warploom._errors import Error
from warploom._jit.source import refusal
from warploom._jit.values import as_array, is_number
from warploom._libraries import PART_TYPES, numpy_dtype
from warploom._text.array import Array, Storage, formula, is_complex, is_inexact, literal
from warploom._text.index import Index
from warploom._text.writer import Writer, axes_of

Span = tuple[int, int]


def limits_of(type_name: str) -> Span:
    if type_name == "bool":
        return 0, 1
    limits = np.iinfo(numpy_dtype(type_name))
    return int(limits.min), int(limits.max)


def within(inner: Span, outer: Span) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def span_of(value: Any) -> Span:
    """Inclusive bounds of an integer or a boolean."""
    if isinstance(value, int):
        return value, value
    array = as_array(value)
    low, high = array.span or limits_of(array.type)
    if array.index is not None:
        lowest, highest = array.index.lowest(), array.index.highest()
        low = low if lowest is None or lowest.value is None else max(low, lowest.value)
        high = high if highest is None or highest.value is None else min(high, highest.value)
    return min(low, high), high


def outside(value: Array, type_name: str) -> Array:
    """Whether `value`, truncated, does not fit that integer type."""
    low, high = limits_of(type_name)
    if value.type == "u64":
        return formula(f"({{0}} > {high})", "bool", value.shape, value)
    if not is_inexact(value.type):
        high = min(high, limits_of("i64")[1])
        return formula(f"({{0}} < {low} or {{0}} > {high})", "bool", value.shape, value.cast("i64"))
    above_low = f">= {float(low)}" if type_name == "i64" else f"> {float(low - 1)}"
    test = f"(not ({{0}} {above_low} and {{0}} < {float(high + 1)}))"
    return formula(test, "bool", value.shape, value if type_name == "i64" else value.cast("f64"))


@dataclass
class Rehearsal:
    """Arithmetic on a call's float arguments, which Python tries first so that the kernel need not check it."""

    steps: list[tuple[Callable[..., Any] | None, Any]] = field(default_factory=list)
    """A function and the steps that give its operands, or None and the position of an argument."""

    def add(self, function: Callable[..., Any] | None, operands: Any) -> int:
        self.steps.append((function, operands))
        return len(self.steps) - 1

    def passes(self, arguments: Sequence[Any]) -> bool:
        values: list[Any] = []
        try:
            for function, operands in self.steps:
                value = arguments[operands] if function is None else function(*[values[n] for n in operands])
                if isinstance(value, complex) or (type(value) is int and value.bit_length() > 63):
                    return False
                values.append(value)
        except (ArithmeticError, ValueError):
            return False
        return True


Faults = dict[str, tuple[CodeType, int, str]]


@dataclass
class Origins:
    """Where the parts of a kernel's text came from."""

    faults: Faults = field(default_factory=dict)
    places: dict[str, tuple[CodeType, int]] = field(default_factory=dict)
    """By the comment that ends a line."""
    arrays: dict[str, Storage] = field(default_factory=dict)


def explained(error: Error, text: str, origins: Origins) -> Error:
    """What Python would say, in the user's own names, if the kernel's error is an access out of bounds."""
    reason, faults = str(error).partition("\n")[0], origins.faults
    found = re.search(r"\b(fault\w*)(\[0\] is out of bounds|', whose shape)", reason)
    if found and found[1] in faults:
        return refusal(*faults[found[1]])
    found = re.search(r"<text>:(\d+):\d+: (?:index .* of '(\w+)', whose shape|(\w+)\[.* is out of bounds)", reason)
    place = found and origins.places.get(text.split("\n")[int(found[1]) - 1].partition("  # ")[2])
    if not found or not place:
        return error
    array = origins.arrays.get(found[2] or found[3])
    return refusal(*place, "an index is out of bounds" + (f" for '{array.label}'" if array and array.label else ""))


class Checks(Writer):
    def __init__(self, rehearsal: Rehearsal | None) -> None:
        super().__init__()
        self.rehearsal = rehearsal
        self.relies_on_rehearsal = False
        self.origins = Origins()
        self.place: tuple[CodeType, int] | None = None
        """The Python line that is being translated."""

    def move_to(self, code: CodeType, line: int) -> None:
        self.place = code, line
        self.comment = f"{os.path.basename(code.co_filename)!a}"[1:-1] + f":{line}"
        self.origins.places[self.comment] = self.place

    def fail_if(self, condition: Array, message: str) -> None:
        # The one fault that a kernel can report is an access out of bounds, so this writes to an empty array.
        empty = Storage(self.fresh("fault"), "bool", (Index(0),))
        assert self.place is not None
        self.origins.faults[empty.name] = (*self.place, message)
        self.body.lines.insert(0, empty)
        self.line(f"if {self.read(condition)} {{ {empty.name}[0] = true }}")

    def require_at_least(self, index: Index, least: int, message: str) -> None:
        if not index.at_least(least):
            self.fail_if(formula(f"({index} < {least})", "bool", ()), message)

    def rehearsed(self, function: Callable[..., Any], operands: Sequence[Any]) -> int | None:
        """The step that computes this, if the call's arguments decide all its operands."""
        if self.rehearsal is None:
            return None
        steps = []
        for x in operands:
            known = x if is_number(x) else None if x.index is None else x.index.value
            steps.append(x.step if known is None else self.rehearsal.add(lambda known=known: known, ()))
        return None if None in steps else self.rehearsal.add(function, steps)

    def copy(self, value: Array, stem: str = "t") -> Array:
        copy = super().copy(value, stem)
        return copy if value.shape else replace(copy, span=value.span, step=value.step)

    def reusable(self, value: Array) -> Array:
        """`value` in a form that is cheap to mention many times in one statement."""
        simple = re.fullmatch(r"\w+(\[[^\[\]]*\]|\([^\[\]()]*\))?", value.at(axes_of(value.shape)))
        return value if simple or value.storage is not None else self.copy(value)

    def fitted(self, value: Array, type_name: str) -> Array:
        """A scalar as that integer type, which it must fit."""
        if is_inexact(value.type) or not within(span_of(value), limits_of(type_name)):
            value = self.reusable(value)
            self.fail_if(outside(value, type_name), f"a number is out of bounds for {numpy_dtype(type_name)}")
        return value.cast(type_name)

    def converted(self, value: Any, type_name: str) -> Array:
        """As NumPy converts an operand. A Python number must fit; NumPy's own wrap."""
        if is_number(value):
            with np.errstate(all="ignore"):
                return literal(numpy_dtype(type_name).type(value).item(), type_name)
        array = as_array(value)
        if not array.weak or is_inexact(type_name) or type_name == "bool":
            return replace(self.cast(array, type_name), weak=False)
        if array.index is not None and array.index.value is not None:
            numpy_dtype(type_name).type(array.index.value)  # raises if it does not fit
        return replace(self.fitted(array, type_name), weak=False)

    def stored(self, value: Any, type_name: str) -> Array:
        """As NumPy converts what is assigned to an array. Its own scalars must fit a signed type too."""
        if type_name.startswith("i") and as_array(value).is_scalar:
            return self.converted(value.item() if isinstance(value, np.generic) else _as_python(value), type_name)
        return self.converted(value, type_name)

    def cast(self, value: Array, type_name: str) -> Array:
        """As `astype`. The language saturates a float, where NumPy takes what this processor gives."""
        if not is_inexact(value.type) or is_inexact(type_name) or type_name == "bool":
            return value.cast(type_name)
        if is_complex(value.type):
            value = value.cast(PART_TYPES[value.type])
        if type_name == "u64":
            return formula("(u64({0}) if {0} >= 0 else u64(i64({0})))", "u64", value.shape, self.reusable(value))
        through = "i64" if type_name in ("i64", "u32") else "i32"
        with np.errstate(all="ignore"):
            samples = np.array([np.inf, -np.inf, np.nan]).astype(numpy_dtype(through))
        above, below, undefined = (literal(n, through).at(()) for n in samples.tolist())
        rest = (
            above if above == below == undefined else f"{above} if {{0}} > 0 else {below} if {{0}} < 0 else {undefined}"
        )
        template = f"({through}({{0}}) if abs({{0}}) < {float(limits_of(through)[1] + 1)} else {rest})"
        return formula(template, through, value.shape, self.reusable(value)).cast(type_name)


def _as_python(value: Any) -> Any:
    return replace(value, weak=True) if isinstance(value, Array) else value
