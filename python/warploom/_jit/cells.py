"""The `var`s that carry one Python variable through a loop or a branch."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

from warploom._errors import Error
from warploom._jit import mixed
from warploom._jit.checks import Span, limits_of, span_of, within
from warploom._jit.indexing import copy_of, is_whole
from warploom._jit.memory import Memory
from warploom._jit.values import Case, Mixed, Selection, as_array, common_type, describe, is_number, same_shape
from warploom._jit.views import origin_of, steps_of
from warploom._libraries import numpy_dtype
from warploom._text.array import Array, Shape, formula, integer, is_float, literal, wide
from warploom._text.index import Index

Site = tuple[Hashable, ...]
"""A statement, after the calls that lead to it."""
Tags = frozenset[int]
"""What a variable may hold at some point: for a scalar, the codes of its cases."""

UNSET = 0
# An array's variable may start as a Python number, which is spread over the array. A view of an argument is copied too,
# and each such view has a tag of its own above these.
_ZERO, _NUMBER, OWN_ARRAY = 1, 2, 3

_COUNTER = (-(2**62), 2**62)
_MOST_COUNTED = 2**58
_SPANS = [(0, 127), limits_of("u8"), limits_of("i8"), limits_of("i32"), _COUNTER, limits_of("i64")]


@dataclass(frozen=True)
class Kind:
    """All that a carried name ever holds. It only widens."""

    tags: Tags = frozenset()
    span: Span | None = None
    """Of a Python integer."""
    shape: Shape = ()
    type: str = ""
    """Of an array."""


Carried = dict[tuple[Site, str], Kind]


class Restart(Exception):
    """`Carried` has changed, so the text so far is of no use."""


class Cell:
    tag: Array

    def __init__(self, memory: Memory, carried: Carried, site: Site, name: str) -> None:
        self._memory = memory
        self._carried = carried
        self._site = site
        self.name = name
        self.kind = carried[site, name]

    def _widen(self, kind: Kind) -> None:
        if kind != self.kind:
            self._carried[self._site, self.name] = kind
            raise Restart

    def read(self, now: Tags, is_final: bool) -> Any:
        """`is_final` once nothing writes it any more."""
        raise NotImplementedError

    def store(self, value: Any, now: Tags) -> Tags:
        raise NotImplementedError


class ScalarCell(Cell):
    def __init__(self, memory: Memory, carried: Carried, site: Site, name: str) -> None:
        super().__init__(memory, carried, site, name)
        self._slots = mixed.Slots(memory, name, map(mixed.case_of, self.kind.tags))
        self.tag = self._slots.tag
        assert self.tag.storage is not None
        self.tag.storage.label = name

    def read(self, now: Tags, is_final: bool) -> Any:
        if not now - {UNSET}:
            return integer(Index(0))  # Until a later statement shows what it holds.
        return self._slots.read(map(mixed.case_of, now - {UNSET}), self.kind.span or (0, 0), is_final)

    def store(self, value: Any, now: Tags) -> Tags:
        if not isinstance(value, Mixed) and (array := as_array(value)).shape:
            cases = [mixed.case_of(tag) for tag in self.kind.tags]
            if not all(case.weak for case in cases) or not all(extent.fixed for extent in array.shape):
                raise _changes_shape(self.name, array)
            self._widen(Kind(shape=array.shape, type=array.type))
        tags = frozenset(map(mixed.code_of, mixed.cases_of(value)))
        self._widen(replace(self.kind, tags=self.kind.tags | tags, span=self._span_with(mixed.python_span(value))))
        self._slots.store(value)
        return tags

    def _span_with(self, span: Span | None) -> Span | None:
        old = self.kind.span
        if span is None or (old is not None and within(span, old)):
            return old
        hull = span if old is None else (min(old[0], span[0]), max(old[1], span[1]))
        return hull if span[0] == span[1] else next(wider for wider in _SPANS if within(hull, wider))

    def accumulate(self, now: Tags, operator: str, term: Any, sign: int) -> Tags | None:
        """Writes `+=` or `*=`, which the compiler can take for a reduction, if that means the same."""
        if UNSET in now or isinstance(term, Mixed | Selection) or as_array(term).shape:
            return None
        if isinstance(old := mixed.stand_in(self.read(now, False), term), Mixed):
            return None
        (case,), (other,) = mixed.cases_of(old), mixed.cases_of(term)
        part = self._slots.parts[case]
        if mixed.result_case(case, other) != case or not case.type == wide(case.type) != "bool":
            return None
        has_stand_in = any(mixed.stands_in(wider, case) for wider in self._slots.parts if wider != case)
        if has_stand_in or part.storage in as_array(term).sources():
            return None
        if case == mixed.PYTHON_INTEGER:
            # A count that cannot come near 64 bits needs no check.
            if operator != "+=" or max(map(abs, span_of(term))) * self._memory.most_trips() > _MOST_COUNTED:
                return None
            self._widen(replace(self.kind, span=self._span_with(_COUNTER)))
            if self.kind.span != _COUNTER:
                return None
        value = self._memory.converted(term, case.type)
        self._memory.store(part, value if sign > 0 else formula("(-{0})", case.type, (), value), operator)
        self._slots.mark(old)
        return frozenset([mixed.code_of(case)])

    def take_extreme(self, now: Tags, name: str, term: Any, wins_ties: bool) -> Tags | None:
        """Writes `max=` or `min=` for a NumPy number that may replace a Python one, if that means the same."""
        old = self.read(now, False)
        if UNSET in now or not (isinstance(old, Mixed) and isinstance(term, Array) and term.is_scalar):
            return None
        case = Case(term.type, term.weak)
        part, others = self._slots.parts.get(case), [other for other in self._slots.parts if other != case]
        starts_as_python = others in ([mixed.PYTHON_INTEGER], [Case("f64", True)])
        if part is None or not starts_as_python or case.type not in ("i32", "i64", "f32", "f64"):
            return None
        if isinstance(mixed.stand_in(old, term), Mixed) or part.storage in term.sources() or term.borrowed:
            return None
        # A term that wins ties also wins if it is NaN, and then loses to the next.
        if is_float(case.type) and wins_ties:
            return None
        # Until a term wins, the variable holds the Python number that it started with.
        term = self._memory.reusable(term)
        wins = (">" if name == "max" else "<") + "=" * wins_ties
        tag = f"({mixed.code_of(case)} if {{0}} {wins} {{1}} else 0)"
        first = old.cases[others[0]]
        first = first.cast(case.type) if is_float(case.type) else first
        self._memory.store(self.tag, formula(tag, "i32", (), term, first), "max=")
        if is_float(case.type):
            term = formula(f"({{0}} if {{0}} == {{0}} else {'-' * (name == 'max')}inf)", case.type, (), term)
        self._memory.store(part, term, f"{name}=")
        return now


class ArrayCell(Cell):
    def __init__(self, memory: Memory, carried: Carried, site: Site, name: str) -> None:
        super().__init__(memory, carried, site, name)
        self.array = memory.declare(name, self.kind.type, self.kind.shape)
        assert self.array.storage is not None
        self.array.storage.label = name
        self.tag = memory.dispensable(memory.declare(f"{name}_tag", "i32", ()))

    def read(self, now: Tags, is_final: bool) -> Array:
        assert self.array.storage is not None
        self._memory.copied_views[self.array.storage] = self.tag, now - {UNSET, _NUMBER, OWN_ARRAY}
        if not is_final:
            return replace(self.array, borrowed=self.array.storage)  # rebinding the name overwrites it
        if _NUMBER in now:
            message = f"'{self.name}' is still a Python number, where it may also be an array; start it as an array"
            self._memory.fail_if(mixed.has_tag(self.tag, _NUMBER), message)
        return self.array

    def store(self, value: Any, now: Tags) -> Tags:
        value = mixed.settled(self._memory, value)
        array = as_array(value)
        if not same_shape(array.shape, self.array.shape) and not array.weak:
            raise _changes_shape(self.name, array)
        if (type_name := common_type(self.array, array)) != self.kind.type or not (
            array.weak or type_name == array.type
        ):
            types = f"{numpy_dtype(self.kind.type)} and {'a Python number' if array.weak else numpy_dtype(array.type)}"
            raise Error(f"'{self.name}' must keep one type across a loop or a branch, but is {types}")
        if array.shape and {storage for storage in array.sources() if storage.shape} == {self.array.storage}:
            tags = self.updated(now, from_arrays=False)
        else:
            tag, tags = self._tag_for(value, array)
            self._memory.store(self.tag, tag)
        self._widen(replace(self.kind, tags=self.kind.tags | tags))
        if array.shape and self.array.storage in array.sources():
            value = self._memory.copy(array, self.name)
        self._memory.store(self.array, self._memory.converted(value, self.kind.type))
        return tags

    def updated(self, now: Tags, from_arrays: bool) -> Tags:
        """After arithmetic on its own value. A number stays a number unless it meets an array."""
        least = OWN_ARRAY if from_arrays else _NUMBER
        self._memory.store(self.tag, formula(f"min(max({{0}}, {least}), {OWN_ARRAY})", "i32", (), self.tag))
        tags = frozenset(min(max(tag, least), OWN_ARRAY) for tag in now)
        self._widen(replace(self.kind, tags=self.kind.tags | tags))
        return tags

    def _tag_for(self, value: Any, array: Array) -> tuple[Array, Tags]:
        views, code = self._memory.views, OWN_ARRAY
        if array.weak:
            code = _ZERO if is_number(value) and value == 0 else _NUMBER
            if code == _ZERO:
                views[code] = value
        elif array.storage in self._memory.copied_views and is_whole(array):
            tag, tags = self._memory.copied_views[array.storage]
            return copy_of(tag), tags | {OWN_ARRAY}
        elif array.storage in self._memory.parameters and _is_fixed(array):
            code = OWN_ARRAY + 1 + len(views)
            views[code] = array
        return literal(code, "i32"), frozenset([code])


def _is_fixed(view: Array) -> bool:
    return steps_of(view) is not None and all(index.value is not None for index in origin_of(view))


def _changes_shape(name: str, value: Array) -> Error:
    return Error(f"'{name}' must keep one shape across a loop or a branch, but takes {describe(value.shape)}")


def new_cell(memory: Memory, carried: Carried, site: Site, name: str) -> Cell:
    return (ArrayCell if carried[site, name].shape else ScalarCell)(memory, carried, site, name)
