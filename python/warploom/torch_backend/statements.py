"""Writes a kernel whose axes are split wherever a reshape needs it, so that its subscripts stay plain.

A linear layer flattens `x[b, s, k]` to `x[m, k]`, and its result is later read as `y[b, s, h, d]`. Here `m` becomes
`b, s` and `n` becomes `h, d` in every statement and array that has them. The splits are found by writing the kernel
again until they stop changing. Any set of splits gives the right result: where they disagree, a division is left.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import count, pairwise

from warploom._errors import Error
from warploom._text.array import Array, Shape, Storage, Subscripts
from warploom._text.index import Atom, Index, counter
from warploom._text.writer import MOST_AXES, Writer
from warploom.torch_backend.digits import exact_quotient, flatten, lies_below, split_at, times, weighted_digits

_MOST_SPLITS = 3


class Splits:
    """Which axes of arrays and loops run together, and where those are split. Axes are numbered as they are made."""

    def __init__(self) -> None:
        self._leader: dict[int, int] = {}
        self._weights: dict[int, list[Index]] = {}

    def _find(self, axis: int) -> int:
        while axis in self._leader:
            axis = self._leader[axis]
        return axis

    def join(self, a: int, b: int) -> None:
        a, b = sorted((self._find(a), self._find(b)))
        if a != b:
            self._leader[b] = a
            for weight in self._weights.pop(b, []):
                self.add(a, weight)

    def add(self, axis: int, weight: Index) -> None:
        """Asks for a digit of that weight, which is granted if it nests with the others."""
        weights = self._weights.setdefault(self._find(axis), [])
        above = [other for other in weights if exact_quotient(other, weight)]
        below = [other for other in weights if exact_quotient(weight, other)]
        is_new = not any(weight.same_as(other) for other in [*weights, Index(1)])
        if is_new and len(above) + len(below) == len(weights) < _MOST_SPLITS:
            weights.insert(len(above), weight)

    def count(self) -> dict[int, int]:
        return {axis: len(weights) for axis, weights in self.chosen().items()}

    def chosen(self) -> dict[int, list[Index]]:
        """For each axis that is split, the weights of all its digits but the last, largest first."""
        found = {axis: self._weights.get(self._find(axis)) for axis in {*self._leader, *self._weights}}
        return {axis: list(weights) for axis, weights in found.items() if weights}


class SplitWriter(Writer):
    """Uses the splits that were chosen when it was made, and adds to `splits` those that it would have liked."""

    def __init__(self, splits: Splits) -> None:
        super().__init__()
        self._splits, self._chosen, self._numbers = splits, splits.chosen(), count()
        self._digits: dict[str, tuple[int, Index]] = {}
        """The axis and the weight of each loop's index."""
        self._loops: dict[str, tuple[int, Index]] = {}
        """The axis and the extent for the text of a subscript that runs over a whole loop."""
        self.wholes: dict[Array, tuple[Shape, ...]] = {}
        """The arrays that are all of a storage, with the extents of each axis's digits."""

    def _new_axis(self, extent: Index) -> tuple[int, Shape]:
        axis = next(self._numbers)
        weights = [extent, *self._chosen.get(axis, []), Index(1)]
        extents = [exact_quotient(outer, inner) for outer, inner in pairwise(weights)]
        return axis, tuple(e for e in extents if e) if all(extents) else (extent,)

    def _count_over(self, extent: Index, name: Callable[[], str]) -> tuple[Index, list[tuple[Index, Index]]]:
        """A subscript that takes every value below `extent`, and the index and the extent of each of its loops."""
        if extent.value == 1:
            return Index(0), []
        axis, extents = self._new_axis(extent)
        indices = [counter(name(), each) for each in extents]
        for place, index in enumerate(indices):
            self._digits[str(index)] = axis, times(*extents[place + 1 :])
        subscript = flatten(indices, extents)
        self._loops[str(subscript)] = axis, extent
        return subscript, list(zip(indices, extents, strict=True))

    def divide(self, index: Index, divisor: Index) -> tuple[Index, Index]:
        """The quotient and the remainder."""
        if divisor.value == 1:
            return index, Index(0)
        quotient, rest, is_remainder = split_at(index, divisor)
        if is_remainder:
            return quotient, rest
        for weight, atom in weighted_digits(rest):
            part = exact_quotient(divisor, weight)
            if part and self._can_split(atom, part) and lies_below(rest - times(weight, Index.of(atom)), weight):
                axis, own_weight = self._digits[atom.text]
                self._splits.add(axis, times(own_weight, part))
        return quotient + rest // divisor, rest % divisor

    def _can_split(self, atom: Atom, part: Index) -> bool:
        if atom.text not in self._digits or atom.high is None or min([part.constant, *part.terms.values()]) < 0:
            return False
        parts = exact_quotient(atom.high + 1, part)
        return parts is not None and parts.value != 1

    def unflatten(self, place: Index, shape: Sequence[Index]) -> list[Index]:
        """The subscripts of a place in row-major order. If the place is out of range, so is the first."""
        subscripts = []
        for extent in reversed(shape[1:]):
            place, subscript = self.divide(place, extent)
            subscripts.append(subscript)
        return [place, *reversed(subscripts)] if shape else []

    def less(self, index: Index, limit: Index) -> str:
        """`index < limit`, without the last digits where they do not matter."""
        for weight, _ in weighted_digits(index):
            quotient, _, is_exact = split_at(index, weight)
            if is_exact and (weight.value or 0) > 1 and (bound := exact_quotient(limit, weight)):
                return self.less(quotient, bound)
        return f"{index} < {limit}"

    def _note_access(self, axis: int, extent: Index, subscript: Index) -> None:
        loop, trips = self._loops.get(str(subscript), (None, None))
        if loop is not None and trips is not None and trips.same_as(extent):
            self._splits.join(axis, loop)
        elif len(subscript.terms) > 1:
            digits = weighted_digits(subscript)
            if all(atom.text in self._digits for _, atom in digits):
                for weight, _ in digits:
                    parts = exact_quotient(extent, weight)
                    if parts and (parts.terms or parts.constant > 1) and split_at(subscript, weight)[2]:
                        self._splits.add(axis, weight)

    def array(self, name: str, type_name: str, shape: Shape, order: Sequence[int]) -> Array:
        """An array whose memory holds the axes in `order`, outermost first. Any other axis has one element."""
        axes = [self._new_axis(extent) for extent in shape]
        storage = Storage(name, type_name, tuple(extent for axis in order for extent in axes[axis][1]))
        if len(storage.shape) > MOST_AXES:
            raise Error(f"an array can have {MOST_AXES} axes at most")

        def place(at: Subscripts) -> Subscripts:
            for axis in order:
                self._note_access(axes[axis][0], shape[axis], at[axis])
            return [digit for axis in order for digit in self.unflatten(at[axis], axes[axis][1])]

        whole = Array(shape, type_name, lambda at: storage.element(place(at)), storage=storage)
        self.wholes[whole] = tuple(extents for _, extents in axes)
        return whole

    def declare(self, stem: str, type_name: str, shape: Sequence[Index], order: Sequence[int] | None = None) -> Array:
        order = [axis for axis in order or range(len(shape)) if shape[axis].value != 1]
        whole = self.array(self.fresh(stem), type_name, tuple(shape), order)
        assert whole.storage is not None
        self.block.lines.append(whole.storage)
        return whole

    def copy(self, value: Array, stem: str = "t") -> Array:
        target = self.declare(stem, value.type, value.shape)
        self.store(target, value)
        return target

    def statement(self, shape: Shape, text: Callable[[Subscripts], str]) -> None:
        """Writes `text` inside loops over `shape`."""
        at, names = [], (f"i{number}" for number in count())
        with ExitStack() as loops:
            for extent in shape:
                subscript, needed = self._count_over(extent, lambda: next(names))
                at.append(subscript)
                for index, trips in needed:
                    loops.enter_context(self.nested(f"for {index} in 0..{trips.operand}"))
            self.line(text(at))
        self._loops = {text: loop for text, loop in self._loops.items() if "i" not in text}

    def store(self, target: Array, value: Array, operator: str = "=") -> None:
        spread = value.broadcast(target.shape)
        self.statement(target.shape, lambda at: f"{self.read(target, at)} {operator} {self.read(spread, at)}")
        assert target.storage is not None
        target.storage.version += 1

    def fold(self, reduction: str, extents: Sequence[Index], taps: int = 0) -> tuple[list[Index], Callable[[str], str]]:
        """The first `taps` indices go along a window. They are never split, nor is an axis for their sake."""
        subscripts, loops = [], []
        for number, extent in enumerate(extents):
            if number < taps and extent.value != 1:
                subscript = counter(self.fresh("r"), extent)
                needed = [(subscript, extent)]
            else:
                subscript, needed = self._count_over(extent, lambda: self.fresh("k"))
            subscripts.append(subscript)
            loops += needed
        ranges = ", ".join(f"{index} in 0..{trips.operand}" for index, trips in loops)
        return subscripts, lambda term: f"{reduction}({term} for {ranges})" if ranges else f"({term})"

    def held(self, value: Array, stem: str = "t") -> Array:
        """`value` in a form that is cheap to mention many times."""
        return value if value.storage is not None or not value.reads else self.copy(value, stem)
