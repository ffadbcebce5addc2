"""Integer expressions for extents and subscripts, kept as sums so that their text stays plain."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

_serials = itertools.count()


@dataclass(frozen=True)
class Atom:
    """A name, or an expression that is not a sum. Atoms with the same text are the same."""

    text: str
    fixed: bool = field(default=False, compare=False)
    """It has one value throughout a call."""
    value: int | None = field(default=None, compare=False)
    """That value, if it is known for the call being translated."""
    is_size: bool = field(default=False, compare=False)
    """It may stand in a parameter's shape."""
    low: Index | None = field(default=None, compare=False)
    high: Index | None = field(default=None, compare=False)
    """Inclusive bounds, in terms of older atoms."""
    factors: tuple[Atom, ...] = field(default=(), compare=False)
    """Of a product that has been multiplied out."""
    serial: int = field(default_factory=lambda: next(_serials), compare=False)


class Index:
    """`constant + sum of coefficient * atom`"""

    def __init__(self, constant: int = 0, terms: dict[Atom, int] | None = None) -> None:
        self.constant = constant
        self.terms = {atom: coefficient for atom, coefficient in (terms or {}).items() if coefficient}

    @staticmethod
    def of(value: Index | Atom | int) -> Index:
        if isinstance(value, Atom):
            return Index(0, {value: 1})
        return value if isinstance(value, Index) else Index(value)

    def __str__(self) -> str:
        parts = [(c, a.text if abs(c) == 1 else f"{abs(c)} * {a.text}") for a, c in self.terms.items()]
        if self.constant or not parts:
            parts.append((self.constant, str(abs(self.constant))))
        text = "".join(f" {'-' if sign < 0 else '+'} {part}" for sign, part in parts)
        return ("-" if parts[0][0] < 0 else "") + text[3:]

    @property
    def operand(self) -> str:
        """The text, fit to stand beside any operator."""
        text = str(self)
        return text if text.isidentifier() or text.isdigit() else f"({text})"

    @property
    def fixed(self) -> bool:
        return all(atom.fixed for atom in self.terms)

    @property
    def is_size(self) -> bool:
        return all(atom.is_size for atom in self.terms)

    @property
    def value(self) -> int | None:
        total = self.constant
        for atom, coefficient in self.terms.items():
            if atom.value is None:
                return None
            total += coefficient * atom.value
        return total

    def __add__(self, other: Index | int) -> Index:
        other = Index.of(other)
        terms = dict(self.terms)
        for atom, coefficient in other.terms.items():
            terms[atom] = terms.get(atom, 0) + coefficient
        return Index(self.constant + other.constant, terms)

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index | int) -> Index:
        return self + -other

    def __mul__(self, other: Index | int) -> Index:
        other = Index.of(other)
        if not other.terms:
            return Index(self.constant * other.constant, {a: c * other.constant for a, c in self.terms.items()})
        if not self.terms:
            return other * self
        if self.fixed and not other.fixed:
            return other * self
        return _compound("*", operator.mul, self, other, *self._scaled_bounds(other, lambda bound: bound * other))

    def __floordiv__(self, other: Index | int) -> Index:
        divisor = Index.of(other)
        if not divisor.terms and divisor.constant and all(c % divisor.constant == 0 for c in self.terms.values()):
            return Index(self.constant // divisor.constant, {a: c // divisor.constant for a, c in self.terms.items()})
        bounds = self._scaled_bounds(divisor, lambda bound: bound // divisor)
        return _compound("//", lambda a, b: a // b if b else 0, self, divisor, *bounds)

    def __mod__(self, other: Index | int) -> Index:
        divisor = Index.of(other)
        if not divisor.terms and divisor.constant and all(c % divisor.constant == 0 for c in self.terms.values()):
            return Index(self.constant % divisor.constant)
        bounds = (Index(0), divisor - 1) if divisor.at_least(1) else (None, None)
        return _compound("%", lambda a, b: a % b if b else 0, self, divisor, *bounds)

    def _scaled_bounds(self, factor: Index, scale: Callable[[Index], Index]) -> tuple[Index | None, Index | None]:
        if self.fixed or (factor.value or 0) <= 0:
            return None, None
        low, high = self.lowest(), self.highest()
        return low and scale(low), high and scale(high)

    def highest(self) -> Index | None:
        """A fixed upper bound, if one is evident."""
        bound = self
        while varying := [atom for atom in bound.terms if not atom.fixed]:
            atom = max(varying, key=lambda atom: atom.serial)
            limit = atom.high if bound.terms[atom] > 0 else atom.low
            if limit is None:
                return None
            bound += (limit - Index.of(atom)) * bound.terms[atom]
        return bound

    def lowest(self) -> Index | None:
        bound = (-self).highest()
        return bound and -bound

    def at_least(self, other: Index | int) -> bool:
        """Whether that evidently holds throughout the call being translated."""
        gap = (self - other).lowest()
        return gap is not None and gap.value is not None and gap.value >= 0

    def same_as(self, other: Index | int) -> bool:
        return (self - other).value == 0


def _compound(
    symbol: str, apply: Callable[[int, int], int], a: Index, b: Index, low: Index | None, high: Index | None
) -> Index:
    value = None if a.value is None or b.value is None else apply(a.value, b.value)
    is_size = a.is_size and b.is_size and symbol != "%"
    return Index.of(Atom(f"({a.operand} {symbol} {b.operand})", a.fixed and b.fixed, value, is_size, low, high))


def _smaller(a: Index | None, b: Index | None) -> Index | None:
    return None if a is None or b is None else b if a.at_least(b) else a


def _larger(a: Index | None, b: Index | None) -> Index | None:
    return None if a is None or b is None else a if a.at_least(b) else b


def minimum(a: Index, b: Index) -> Index:
    if b.at_least(a) or a.at_least(b):
        return a if b.at_least(a) else b
    return Index.of(Atom(f"min({a}, {b})", low=_smaller(a.lowest(), b.lowest()), high=b if b.highest() else a))


def maximum(a: Index, b: Index) -> Index:
    if a.at_least(b) or b.at_least(a):
        return a if a.at_least(b) else b
    return Index.of(Atom(f"max({a}, {b})", low=b if b.lowest() else a, high=_larger(a.highest(), b.highest())))


def product(factors: Iterable[Index]) -> Index:
    total = Index(1)
    for factor in factors:
        total *= factor
    return total


def size(name: str, value: int | None = None) -> Index:
    return Index.of(Atom(name, fixed=True, value=value, is_size=True))


def counter(name: str, extent: Index) -> Index:
    """A variable that runs from 0 up to `extent`."""
    return Index.of(Atom(name, low=Index(0), high=extent - 1))
