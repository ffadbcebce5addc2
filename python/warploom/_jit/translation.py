"""One function, for one kind of call, as the text of a kernel."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from warploom._errors import Error
from warploom._jit.cells import Carried, Restart
from warploom._jit.checks import Origins, Rehearsal
from warploom._jit.indexing import is_whole
from warploom._jit.memory import Memory
from warploom._jit.mixed import code_of
from warploom._jit.source import Capture, FrozenList, definition_of, refusal
from warploom._jit.statements import Call
from warploom._jit.values import Mixed, as_array, is_number
from warploom._jit.views import origin_of, steps_of, view_of
from warploom._text.array import Array, Storage, integer, scalar
from warploom._text.index import Atom, Index, size

_LARGEST_FIXED_SIZE = 4
_SIZE_NAMES = "MNKLPQRS"


class ArrayArgument(NamedTuple):
    type: str
    shape: tuple[int, ...]
    layout: tuple[int, ...] | None
    """An element's size and the strides, if the library has views."""
    same_as: int
    """The position of the first argument that is this very array."""


class ScalarArgument(NamedTuple):
    type: str
    weak: bool
    integer: int | None


class ConstantArgument(NamedTuple):
    value: Any
    spelling: str
    """Tells apart values that compare equal, as 1 and 1.0 do."""


Argument = ArrayArgument | ScalarArgument | ConstantArgument
Rebuild = Callable[[Sequence[Any], Sequence[Any]], Any]
"""From a call's arguments and the kernel's results to (a part of) what the function returns."""


@dataclass(frozen=True)
class Translation:
    text: str
    passed: tuple[int, ...]
    """The positions of the arguments that the kernel takes."""
    copyable: frozenset[int]
    """Those that are only read, and before any is written."""
    returned: Rebuild
    captures: tuple[Capture, ...]
    origins: Origins
    rehearsal: Rehearsal | None
    """The text lacks some checks, and serves only the calls that pass this."""
    largest: dict[int, int]
    """The text relies on these arguments having these largest elements."""


class _Signature:
    """Sizes and integers are names in the text, so calls that differ only in them mostly share one kernel. The text is
    written anew for each, and so may rely on their values: to clamp a slice, say."""

    def __init__(self, memory: Memory, arguments: dict[str, Argument], compiled_in: set[str]) -> None:
        self._memory, self._compiled_in = memory, compiled_in
        self._integers: dict[str, str] = {}
        """For each integer that is a name in the text, the argument that it is."""
        self.shaping: set[str] = set()
        """Those arguments that a result's shape depends on. The text then holds their values anyway."""
        self._sizes: dict[int, Index] = {}
        self.parameters: dict[int, Storage | str] = {}
        self.results: list[Storage] = []
        self.largest: dict[int, int] = {}
        self._has_views = all(x.layout is not None for x in arguments.values() if isinstance(x, ArrayArgument))
        names = [memory.fresh(name) for name in arguments]
        for argument in arguments.values():
            for extent in argument.shape if isinstance(argument, ArrayArgument) else ():
                if extent > _LARGEST_FIXED_SIZE and extent not in self._sizes:
                    self._sizes[extent] = size(memory.fresh(_SIZE_NAMES[len(self._sizes) % len(_SIZE_NAMES)]), extent)
        self.values = {
            name: self._value(position, names[position], name, argument)
            for position, (name, argument) in enumerate(arguments.items())
        }

    def _value(self, position: int, name: str, label: str, argument: Argument) -> Any:
        if isinstance(argument, ConstantArgument):
            return argument.value
        if isinstance(argument, ArrayArgument):
            shape = tuple(self._sizes.get(extent, Index(extent)) for extent in argument.shape)
            storage = self.parameters.setdefault(argument.same_as, Storage(name, argument.type, shape))
            assert isinstance(storage, Storage)
            self._memory.parameters.add(storage)
            storage.label = storage.label or label
            self._memory.origins.arrays[storage.name] = storage
            if argument.layout is not None:
                self._memory.strides[storage] = argument.layout
            return storage.whole()
        if argument.integer in self._sizes:
            return integer(self._sizes[argument.integer], argument.weak)
        if argument.integer is not None and label in self._compiled_in:
            return integer(Index(argument.integer), argument.weak)
        self.parameters[position] = f"{name}: {argument.type}"
        if argument.integer is None:
            rehearsal = self._memory.rehearsal
            step = None if rehearsal is None else rehearsal.add(None, position)
            return replace(scalar(name, argument.type, argument.weak), step=step)
        self._integers[name] = label
        return integer(Index.of(Atom(name, fixed=True, value=argument.integer)), argument.weak)

    def measure(self, values: Sequence[Any], storage: Storage) -> int | None:
        position = next((n for n, parameter in self.parameters.items() if parameter is storage), None)
        return None if position is None else self.largest.setdefault(position, largest_in(values[position]))

    def declarations(self) -> list[str]:
        return [
            p if isinstance(p, str) else ("inout " if p.version else "") + p.declaration()
            for p in self.parameters.values()
        ]

    def returned(self, value: Any, among: Sequence[Storage | None]) -> Rebuild:
        """`among` has the storage of each view that the function returns."""
        if isinstance(value, Mixed):
            return self._by_tag(value.tag, {code_of(case): x for case, x in value.cases.items()}, among)
        if isinstance(value, tuple):
            parts = [self.returned(item, among) for item in value]
            sequence = list if isinstance(value, FrozenList) else tuple
            return lambda args, results: sequence(part(args, results) for part in parts)
        if value is None or is_number(value) or isinstance(value, str | np.dtype):
            return lambda args, results: value
        array = as_array(value)
        if array.index is not None and array.weak and (known := array.index.value) is not None:
            return lambda args, results: known
        storage = array.storage
        if storage in self._memory.copied_views and is_whole(array):
            tag, codes = self._memory.copied_views.pop(storage)
            if views := {code: view for code, view in self._memory.views.items() if code in codes}:
                return self._by_tag(tag, {0: array, **views}, among)
        for position, parameter in self.parameters.items():
            if parameter is storage and is_whole(array):
                return lambda args, results: args[position]
        is_shared = self._has_views and (storage in self._memory.parameters or among.count(storage) > 1)
        if storage is not None and is_shared and not is_whole(array) and all(n.value for n in array.shape):
            return self._view(array, self.returned(storage.whole(), ()))
        number = self._result(array)
        if array.weak:
            return lambda args, results: results[number].item()
        return lambda args, results: results[number][()] if array.is_scalar else results[number]

    def _by_tag(self, tag: Array, values: dict[int, Any], among: Sequence[Storage | None]) -> Rebuild:
        """The value for 0 serves for any tag that has none."""
        number = self._result(replace(tag, storage=None))
        options = {code: self.returned(value, among) for code, value in values.items()}
        return lambda args, results: (options.get(results[number].item()) or options[0])(args, results)

    def _view(self, view: Array, base: Rebuild) -> Rebuild:
        if (steps := steps_of(view)) is None:
            raise Error("the data decide this view's strides; return a .copy()")
        origin = [self.returned(integer(index), ()) for index in origin_of(view)]
        shape = [extent.value or 0 for extent in view.shape]
        return lambda args, results: view_of(base(args, results), [at(args, results) for at in origin], steps, shape)

    def _result(self, array: Array) -> int:
        if not all(extent.fixed for extent in array.shape):
            raise Error("the shape of a result cannot depend on data")
        if array.storage in self.parameters.values() or not is_whole(array):
            copy = self._memory.declare("result", array.type, array.shape)
            self._memory.store(copy, array)
            array = copy
        storage = array.storage
        assert storage is not None
        if storage not in self.results:
            words = re.findall(r"\w+", " ".join(map(str, storage.shape)))
            self.shaping.update(self._integers[word] for word in words if word in self._integers)
            storage.shape = tuple(extent if extent.is_size else Index(extent.value or 0) for extent in storage.shape)
            self.results.append(storage)
        return self.results.index(storage)


def _storages_in(value: Any) -> list[Storage]:
    if isinstance(value, tuple):
        return [storage for item in value for storage in _storages_in(item)]
    return [value.storage] if isinstance(value, Array) and value.storage is not None else []


def largest_in(array: Any) -> int:
    return int(array.max()) if all(array.shape) else -1


def translate(
    function: FunctionType, arguments: dict[str, Argument], values: Sequence[Any], rehearses: bool
) -> Translation:
    carried: Carried = {}
    compiled_in: set[str] = set()
    while True:
        memory = Memory(Rehearsal() if rehearses else None)
        captures: list[Capture] = []
        signature = _Signature(memory, arguments, compiled_in)
        memory.largest = partial(signature.measure, values)
        try:
            value = Call(memory, function, signature.values, captures, carried).run()
        except Restart:
            continue
        try:
            returned = signature.returned(value, _storages_in(value))
        except Error as error:
            line = definition_of(function).body[-1].lineno
            raise refusal(function.__code__, line, f"this cannot be returned: {error}") from None
        if signature.shaping:  # The schedule cannot see integers, so it is better off with their values.
            compiled_in |= signature.shaping
            carried = {}
            continue
        return Translation(
            memory.kernel(function.__name__, signature.declarations(), signature.results),
            tuple(signature.parameters),
            frozenset(
                n
                for n, p in signature.parameters.items()
                if isinstance(p, Storage) and not p.version and p not in memory.read_late
            ),
            returned,
            tuple({(id(c.owner), c.name, c.is_attribute): c for c in captures}.values()),
            memory.origins,
            memory.rehearsal if memory.relies_on_rehearsal else None,
            signature.largest,
        )
