"""One function, for one kind of call, as the text of a kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from warploom._errors import Error
from warploom._jit.indexing import is_whole
from warploom._jit.memory import Memory
from warploom._jit.source import Capture, definition_of, refusal
from warploom._jit.statements import Call
from warploom._jit.values import as_array, is_number
from warploom._jit.variables import Carried, Restart
from warploom._text.array import Array, Storage, integer, scalar
from warploom._text.index import Atom, Index, size

_LARGEST_FIXED_SIZE = 4
_SIZE_NAMES = "MNKLPQRS"


class ArrayArgument(NamedTuple):
    type: str
    shape: tuple[int, ...]
    contiguous: bool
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
    written: frozenset[int]
    returned: Rebuild
    captures: tuple[Capture, ...]


class _Signature:
    """Sizes and integers are names in the text, so calls that differ only in them mostly share one kernel. The text is
    written anew for each, and so may rely on their values: to clamp a slice, say."""

    def __init__(self, memory: Memory, arguments: dict[str, Argument]) -> None:
        self._memory = memory
        self._sizes: dict[int, Index] = {}
        self.parameters: dict[int, Storage | str] = {}
        self.results: list[Storage] = []
        names = [memory.fresh(name) for name in arguments]
        for argument in arguments.values():
            for extent in argument.shape if isinstance(argument, ArrayArgument) else ():
                if extent > _LARGEST_FIXED_SIZE and extent not in self._sizes:
                    self._sizes[extent] = size(memory.fresh(_SIZE_NAMES[len(self._sizes) % len(_SIZE_NAMES)]), extent)
        self.values = {
            name: self._value(position, names[position], argument)
            for position, (name, argument) in enumerate(arguments.items())
        }

    def _value(self, position: int, name: str, argument: Argument) -> Any:
        if isinstance(argument, ConstantArgument):
            return argument.value
        if isinstance(argument, ArrayArgument):
            shape = tuple(self._sizes.get(extent, Index(extent)) for extent in argument.shape)
            storage = self.parameters.setdefault(argument.same_as, Storage(name, argument.type, shape))
            assert isinstance(storage, Storage)
            if argument.contiguous:
                self._memory.contiguous.add(storage)
            return storage.whole()
        if argument.integer in self._sizes:
            return integer(self._sizes[argument.integer], argument.weak)
        self.parameters[position] = f"{name}: {argument.type}"
        if argument.integer is None:
            return scalar(name, argument.type, argument.weak)
        return integer(Index.of(Atom(name, fixed=True, value=argument.integer)), argument.weak)

    def declarations(self) -> list[str]:
        return [
            p if isinstance(p, str) else ("inout " if p.version else "") + p.declaration()
            for p in self.parameters.values()
        ]

    def returned(self, value: Any) -> Rebuild:
        if isinstance(value, tuple):
            parts = [self.returned(item) for item in value]
            return lambda args, results: tuple(part(args, results) for part in parts)
        if value is None or is_number(value) or isinstance(value, str | np.dtype):
            return lambda args, results: value
        array = as_array(value)
        if array.index is not None and array.weak and (known := array.index.value) is not None:
            return lambda args, results: known
        for position, parameter in self.parameters.items():
            if parameter is array.storage and is_whole(array):
                return lambda args, results: args[position]
        number = self._result(array)
        if array.weak:
            return lambda args, results: results[number].item()
        return lambda args, results: results[number][()] if array.is_scalar else results[number]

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
            storage.shape = tuple(extent if extent.is_size else Index(extent.value or 0) for extent in storage.shape)
            self.results.append(storage)
        return self.results.index(storage)


def translate(function: FunctionType, arguments: dict[str, Argument]) -> Translation:
    carried: Carried = {}
    while True:
        memory = Memory()
        captures: list[Capture] = []
        signature = _Signature(memory, arguments)
        try:
            value = Call(memory, function, signature.values, captures, carried).run()
        except Restart:
            continue
        try:
            returned = signature.returned(value)
        except Error as error:
            line = definition_of(function).body[-1].lineno
            raise refusal(function.__code__, line, f"this cannot be returned: {error}") from None
        return Translation(
            memory.kernel(function.__name__, signature.declarations(), signature.results),
            tuple(signature.parameters),
            frozenset(n for n, p in signature.parameters.items() if isinstance(p, Storage) and p.version),
            returned,
            tuple({(id(c.owner), c.name, c.is_attribute): c for c in captures}.values()),
        )
