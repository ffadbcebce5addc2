"""Copies and in-place updates, with the aliasing that NumPy would have."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from warploom._errors import Error
from warploom._jit.checks import Checks, Rehearsal
from warploom._jit.source import sequence_like
from warploom._jit.values import Mixed, Selection, as_array, broadcast_shape, describe, require_same
from warploom._text.array import Array, Storage, Subscripts, is_inexact
from warploom._text.index import Atom, Index
from warploom._text.writer import axes_of

MOST_TRIPS = 2**48
"""No run lasts for more iterations."""


class Memory(Checks):
    def __init__(self, rehearsal: Rehearsal | None) -> None:
        super().__init__(rehearsal)
        self.unrollers: dict[Atom, Callable[[], None]] = {}
        """For the index of each short loop, what starts the translation again with that loop written out."""
        self.written_out = 0
        """How many such loops are around the present statement."""
        self.largest: Callable[[Storage], int | None] = lambda _: None
        """The largest element of an argument, as the call passes it."""
        self.parameters: set[Storage] = set()
        self.strides: dict[Storage, tuple[int, ...]] = {}
        """Where it is certain how NumPy lays an array out: an element's size, then the strides."""
        self.read_late: set[Storage] = set()
        """Those that may be read after a parameter has been written."""
        self.views: dict[int, Any] = {}
        """What is copied into a carried array, and must be returned as itself: views of parameters, and a first 0."""
        self.copied_views: dict[Storage, tuple[Array, frozenset[int]]] = {}
        """A carried variable's tag, and which of those it may be."""
        self.taken_over: dict[Storage, Storage] = {}
        """For an array that nothing else named when it was copied into a carried variable, that variable."""
        self._reads: list[Storage] = []
        self._trips: list[int] = []
        self._dispensable: set[str] = set()
        self._updates: dict[Storage, int] = {}
        self._unsure: dict[Storage, str] = {}
        """Those that cannot be updated in place at this point, with the reason."""
        self._became_unsure: list[tuple[Storage, str]] = []
        self._loops: list[tuple[dict[Storage, int], set[Storage]]] = []
        self._indices: dict[tuple[Any, ...], Index] = {}

    @contextmanager
    def loop(self, header: str, most_trips: int) -> Iterator[None]:
        self._loops.append((dict(self._updates), set()))
        self._trips.append(most_trips)
        first_read = len(self._reads)
        with self.nested(header):
            yield
        self._note_reads(self._reads[first_read:])
        self._trips.pop()
        self._loops.pop()

    def most_trips(self) -> int:
        """How often the present statement may run."""
        return min(math.prod(self._trips), MOST_TRIPS)

    def read(self, value: Array, at: Subscripts = ()) -> str:
        self._reads += value.sources()
        self._note_reads(list(value.sources()))
        return super().read(value, at)

    def _note_reads(self, storages: list[Storage]) -> None:
        if any(parameter.version for parameter in self.parameters):
            self.read_late.update(storages)

    def dispensable(self, value: Array) -> Array:
        """Leaves this named scalar out of the kernel, if nothing comes to read it."""
        self._dispensable.add(value.at(()))
        return value

    def kernel(self, name: str, parameters: Sequence[str], results: Sequence[Storage]) -> str:
        lines = super().kernel(name, parameters, results).split("\n")
        # A line's first name is the one that it declares or writes.
        names = [re.findall(r"\w+", re.sub(r"^ *(var|let) |#.*", "", line)) or [""] for line in lines]
        kept = list(range(len(lines)))
        while True:
            read = {name for n in kept for name in names[n] if name != names[n][0]}
            needed = [n for n in kept if names[n][0] not in self._dispensable or names[n][0] in read]
            if len(needed) == len(kept):
                return "\n".join(lines[n] for n in kept)
            kept = needed

    def declare(self, stem: str, type_name: str, shape: Any) -> Array:
        array = super().declare(stem, type_name, shape)
        assert array.storage is not None
        self.origins.arrays[array.storage.name] = array.storage
        for _, declared in self._loops:
            declared.add(array.storage)
        return array

    def unshare(self, original: Storage, copy: Storage, stem: str = "") -> None:
        """Notes a copy where NumPy may share memory. That is harmless unless either is updated in place afterwards."""
        for storage in (original, copy):
            self._unsure[storage] = (
                f"'{original.label or original.name}' and '{copy.label or stem or copy.name}' may or may not share "
                "memory, after a reshape or a rebinding in a loop or a branch, so neither can be updated in place; "
                "use .copy(), or assign with [:]"
            )
            self._became_unsure.append((storage, self._unsure[storage]))
            for updates, declared in self._loops:
                if storage not in declared and updates.get(storage) != self._updates.get(storage):
                    raise Error(self._unsure[storage])

    def may_share(self, storage: Storage) -> bool:
        return storage in self._unsure

    def require_unshared(self, storage: Storage) -> None:
        if storage in self._unsure:
            raise Error(self._unsure[storage])

    def renew(self, storage: Storage) -> None:
        """Notes that a carried variable now stands for an array that nothing else names."""
        self._unsure.pop(storage, None)

    @contextmanager
    def perhaps(self) -> Iterator[None]:
        """Around statements that may be skipped or left early, so that nothing they renew is sure afterwards."""
        before, first = dict(self._unsure), len(self._became_unsure)
        yield
        self._unsure |= before | dict(self._became_unsure[first:])

    def hold(self, value: Any, stem: str = "t") -> Any:
        """`value` in a form that later statements cannot change, unless it is a view."""
        if isinstance(value, tuple):
            return sequence_like(value, (self.hold(item, stem) for item in value))
        if isinstance(value, Mixed):
            tag, *cases = (self._copy_apart(x, stem) for x in (value.tag, *value.cases.values()))
            for x in (tag, *cases):
                if x.index is None:
                    self.dispensable(x)
            return Mixed(tag, dict(zip(value.cases, cases, strict=True)))
        if isinstance(value, Selection):
            return Selection(self.copy(value.values, stem), self.copy(value.mask, "mask"), value.identity)
        if not isinstance(value, Array) or (value.storage is not None and value.borrowed is None):
            return value
        return self._copy_apart(value, stem)

    def _copy_apart(self, value: Array, stem: str) -> Array:
        copy = self.copy(value, stem)
        if value.borrowed is None:
            return copy
        own = copy.storage or Storage(stem, value.type, ())
        self.unshare(value.borrowed, own, stem)
        return copy if copy.storage else replace(copy, borrowed=own)

    def index(self, value: Any, what: str = "an index") -> Index:
        if isinstance(value, int | np.integer) and not isinstance(value, bool):
            return Index(int(value))
        array = as_array(value)
        if array.shape or is_inexact(array.type) or array.type == "bool":
            raise Error(f"{what} must be an integer")
        if array.index is not None:
            return array.index
        # Reading one element twice gives one name, so that the lengths of two slices can be seen to agree.
        key = (self.block, array.at(()), *array.sources().items())
        if key not in self._indices:
            name = self.copy(array.cast("i64"), "n").at(())
            self._indices[key] = Index.of(Atom(name, low=Index(0) if array.type in ("u8", "u16", "u32") else None))
        return self._indices[key]

    def constant(self, value: Any) -> Any:
        """An integer as a number, if the call decides it or writing a short loop out would. Otherwise `value`."""
        if not isinstance(value, Array) or value.index is None:
            return value
        for atom in value.index.terms.keys() & self.unrollers.keys():
            self.unrollers[atom]()
        return value if value.index.value is None else value.index.value

    def update(self, target: Array, value: Any, operator: str = "=") -> None:
        """`target[...] = value`. All of `value` is read first."""
        storage = target.storage
        if storage is None:
            raise Error("this is not a view of a named array, so it cannot be updated in place")
        self.require_unshared(storage)
        array = self.stored(value, target.type)
        while array.rank > target.rank and array.shape[0].value == 1:
            array = array.viewed(array.shape[1:], lambda at: [Index(0), *at])
        shapes = f"the shapes {describe(target.shape)} and {describe(array.shape)}"
        if array.rank > target.rank:
            raise Error(f"{shapes} do not match")
        for extent, both in zip(target.shape, broadcast_shape(target.shape, array.shape), strict=True):
            require_same(extent, both, shapes)
        if target.shape and storage in array.sources():
            at = axes_of(target.shape)
            elsewhere = re.sub(rf"\b{re.escape(target.at(at))}", "", array.broadcast(target.shape).at(at))
            if target.reads or re.search(rf"\b{storage.name}\b", elsewhere):
                array = self.copy(array)
        self.store(replace(target, borrowed=None), array, operator)
        self._updates[storage] = storage.version
