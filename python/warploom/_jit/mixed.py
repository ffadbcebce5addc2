"""Scalars whose type only the run decides, as that of `total = 0` after a loop that may add to it.

Each type that such a value may have is a case, with an expression of its own, and a tag says which one holds. A case
also stands in for every case that NumPy would convert to it. So most uses need neither the tag nor the other cases, and
those are then left out of the kernel.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from warploom._errors import Error
from warploom._jit.checks import Span, limits_of, outside, span_of, within
from warploom._jit.memory import Memory
from warploom._jit.source import sequence_like
from warploom._jit.values import Case, Mixed, Selection, as_array, common_type
from warploom._libraries import DTYPE_NAMES, numpy_dtype
from warploom._text.array import Array, Storage, computed, formula, is_inexact, literal, scalar
from warploom._text.writer import Block

PYTHON_INTEGER = Case("i64", True)
_CASES = [*(Case(name, True) for name in ("bool", "i64", "f64", "c128")), *(Case(name, False) for name in DTYPE_NAMES)]


def code_of(case: Case) -> int:
    """Its tag. 0 is kept for a variable that is not set."""
    return 1 + _CASES.index(case)


def case_of(code: int) -> Case:
    return _CASES[code - 1]


def cases_of(value: Any) -> dict[Case, Array]:
    if isinstance(value, Mixed):
        return value.cases
    array = as_array(value)
    return {Case(array.type, array.weak): array}


def tag_of(value: Any) -> Array:
    return value.tag if isinstance(value, Mixed) else literal(code_of(*cases_of(value)), "i32")


def has_tag(tag: Array, code: int) -> Array:
    return formula(f"({{0}} == {code})", "bool", (), tag)


def result_case(a: Case, b: Case) -> Case:
    return Case(common_type(scalar("", *a), scalar("", *b)), a.weak and b.weak)


def stands_in(wider: Case, case: Case) -> bool:
    return result_case(wider, case) == wider


def widest(cases: Iterable[Case]) -> Case | None:
    """The one that stands in for all."""
    cases = list(cases)
    return next((wider for wider in cases if all(stands_in(wider, case) for case in cases)), None)


def _select(condition: Array, a: Array, b: Array) -> Array:
    is_and = a.type == "bool" and b.at(()) == "false"
    result = formula("({0} and {1})" if is_and else "({1} if {0} else {2})", a.type, (), condition, a, b)
    if a.type != "i64":
        return result
    lows, highs = zip(span_of(a), span_of(b), strict=True)
    return replace(result, span=(min(lows), max(highs)))


def _cast_by_tag(value: Any, cases: Sequence[Case], type_name: str) -> Array:
    arrays = cases_of(value)
    result = arrays[cases[0]].cast(type_name)
    for case in cases[1:]:
        result = _select(has_tag(tag_of(value), code_of(case)), arrays[case].cast(type_name), result)
    return result


def _as_case(value: Any, wider: Case) -> Array | None:
    """What that case holds when the value is this one. None if it does not matter."""
    cases = cases_of(value)
    narrower = [wider] if wider in cases else [case for case in cases if stands_in(wider, case)]
    if wider == PYTHON_INTEGER and narrower == [Case("bool", True)]:
        return replace(cases[narrower[0]].cast("i64"), span=(0, 1))
    return _cast_by_tag(value, narrower, wider.type) if narrower else None


class Slots:
    """The `var`s that hold a scalar of any of these cases."""

    def __init__(self, memory: Memory, stem: str, cases: Iterable[Case]) -> None:
        self._memory = memory
        self.parts = {case: memory.declare(stem, case.type, ()) for case in sorted(cases, key=code_of, reverse=True)}
        self.tag = memory.dispensable(memory.declare(f"{stem}_tag", "i32", ()))
        for part in self.parts.values() if len(self.parts) > 1 else ():
            memory.dispensable(part)

    def store(self, value: Any) -> None:
        if len(self.parts) > 1:
            value = self._memory.hold(value if isinstance(value, Mixed) else as_array(value))
        for case, part in self.parts.items():
            if (held := _as_case(value, case)) is not None:
                self._memory.store(part, held)
        self.mark(value)

    def mark(self, value: Any) -> None:
        # As a maximum, the last tag does not tie a loop's iterations to their order.
        is_last = list(cases_of(value)) == list(self.parts)[:1]
        self._memory.store(self.tag, tag_of(value), "max=" if is_last else "=")

    def read(self, cases: Iterable[Case], span: Span, is_final: bool) -> Any:
        def current(var: Array) -> Array:
            return scalar(var.at(()), var.type) if is_final else computed((), var.type, var.at, var)

        arrays = {
            case: replace(current(self.parts[case]), weak=case.weak, span=span if case == PYTHON_INTEGER else None)
            for case in sorted(cases, key=code_of)
        }
        return Mixed(current(self.tag), arrays) if len(arrays) > 1 else next(iter(arrays.values()))


def python_span(value: Any) -> Span | None:
    """Of what a slot for a Python integer would be given."""
    held = _as_case(value, PYTHON_INTEGER)
    return None if held is None else span_of(held)


def choose(memory: Memory, truth: Array | bool, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """Evaluates only the arm that is chosen, with any statements that it needs."""
    if not isinstance(truth, Array):
        return then() if truth else otherwise()
    memory.read(truth)
    arms, blocks = [], (Block(), Block())
    for arm, block in zip((then, otherwise), blocks, strict=True):
        with memory.inside(block):
            arms.append(arm())
    return one_of(memory, _merged(memory, truth, arms, blocks), arms)


def one_of(memory: Memory, chosen: Any, options: Iterable[Any]) -> Any:
    """`chosen` is a copy, where Python gives one of the options itself. That matters for an array without axes."""
    storages = list(dict.fromkeys(storage for option in options if (storage := memory_of(option))))
    if not storages:
        return chosen
    for other in storages[1:]:
        memory.unshare(storages[0], other)
    marked = {case: replace(array, borrowed=storages[0]) for case, array in cases_of(chosen).items()}
    return Mixed(chosen.tag, marked) if isinstance(chosen, Mixed) else next(iter(marked.values()))


def memory_of(value: Any) -> Storage | None:
    """What an update of this value in place would change in NumPy, or might."""
    if isinstance(value, Mixed):
        return next(filter(None, map(memory_of, value.cases.values())), None)
    return value.storage or value.borrowed if isinstance(value, Array) else None


def _merged(memory: Memory, truth: Array, arms: Sequence[Any], blocks: Sequence[Block]) -> Any:
    if any(array.shape for arm in arms for array in cases_of(arm).values()):
        raise Error("a condition on data can only choose between scalars here; use an if statement or numpy.where")
    cases = sorted({case for arm in arms for case in cases_of(arm)}, key=code_of)
    if blocks[0].lines or blocks[1].lines:
        slots = Slots(memory, "chosen", cases)
        for arm, needed, block in zip(arms, blocks, memory.branch(truth), strict=True):
            block.lines += needed.lines
            with memory.inside(block):
                slots.store(arm)
        ends = [end for arm in arms for end in python_span(arm) or ()]
        return slots.read(cases, (min(ends, default=0), max(ends, default=0)), is_final=True)
    merged = {}
    for case in cases:
        held = [array for arm in arms if (array := _as_case(arm, case)) is not None]
        array = _select(truth, *held) if len(held) == 2 else held[0]
        if len(held) == 1:  # It must not be read unless its arm is chosen.
            pair = [array, literal(0, case.type)]
            array = _select(truth, *(pair if _as_case(arms[0], case) else reversed(pair)))
        merged[case] = replace(array, weak=case.weak)
    return Mixed(_select(truth, *map(tag_of, arms)), merged) if len(cases) > 1 else merged[cases[0]]


def by_case(memory: Memory, apply: Callable[..., Any], operands: Sequence[Any]) -> Any:
    """`apply` on scalars, once for each combination of their cases."""
    position = next((n for n, x in enumerate(operands) if isinstance(x, Mixed)), None)
    if position is None:
        return apply(*operands)
    operands = memory.hold(tuple(operands))
    value = operands[position]

    def among(cases: list[Case]) -> Any:
        def first() -> Any:
            return by_case(memory, apply, [*operands[:position], value.cases[cases[0]], *operands[position + 1 :]])

        truth = has_tag(value.tag, code_of(cases[0])) if cases[1:] else True
        return choose(memory, truth, first, lambda: among(cases[1:]))

    return among(list(value.cases))


def _fits(value: Mixed, wider: Case) -> bool:
    python = value.cases.get(PYTHON_INTEGER)
    return python is None or is_inexact(wider.type) or within(span_of(python), limits_of(wider.type))


def stand_in(value: Any, other: Any) -> Any:
    """A single case of `value`, if beside `other` every case would be converted to it. Otherwise `value`."""
    if not isinstance(value, Mixed) or isinstance(other, Selection) or (wider := widest(value.cases)) is None:
        return value
    is_absorbed = all(result_case(a, b) == wider for a in value.cases for b in cases_of(other))
    return value.cases[wider] if is_absorbed and _fits(value, wider) else value


def for_comparison(value: Any) -> Any:
    """In a type that holds every case."""
    if not isinstance(value, Mixed):
        return value
    if (wider := widest(value.cases)) is not None and _fits(value, wider):
        return value.cases[wider]
    return _cast_by_tag(
        value, list(value.cases), "f64" if any(is_inexact(case.type) for case in value.cases) else "i64"
    )


def settled(memory: Memory, value: Any, beside: Sequence[Any] = ()) -> Any:
    """With one type for each scalar, where cases cannot be told apart. The kernel fails if that changes a result."""
    if isinstance(value, tuple):
        return sequence_like(value, (settled(memory, item, beside) for item in value))
    if not isinstance(value, Mixed):
        return value
    if (wider := widest(value.cases)) is None:
        array = _cast_by_tag(value, list(value.cases), common_type(*value.cases.values()))
    else:
        array = value.cases[wider]
        if not _fits(value, wider):
            python = outside(value.cases[PYTHON_INTEGER], wider.type)
            test = formula("({0} and {1})", "bool", (), has_tag(value.tag, code_of(PYTHON_INTEGER)), python)
            memory.fail_if(
                test, f"a Python integer does not fit the {numpy_dtype(wider.type)} that it may also be; convert it"
            )
    for case, own in value.cases.items():
        types = [(common_type(own, x), common_type(array, x)) for x in beside]
        if any(due != given and not is_inexact(due) for due, given in types):
            message = "the type of this array depends on which value a loop or a branch has left; convert the scalar"
            memory.fail_if(has_tag(value.tag, code_of(case)), message)
    return array


def stored(memory: Memory, value: Any, type_name: str) -> Any:
    """Ready to be assigned to an array of that type."""
    if isinstance(value, Mixed):
        value = stand_in(value, scalar("", type_name))
    if not isinstance(value, Mixed):
        return value
    return by_case(memory, lambda case: memory.stored(case, type_name), [value])
