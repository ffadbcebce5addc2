"""Copies and in-place updates, with the aliasing that NumPy would have."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from warploom._errors import Error
from warploom._jit.values import Selection, as_array, broadcast_shape, converted, describe, require_same
from warploom._text.array import Array, Storage, is_float
from warploom._text.index import Atom, Index
from warploom._text.writer import Writer, axes_of


class Memory(Writer):
    def __init__(self) -> None:
        super().__init__()
        self.contiguous: set[Storage] = set()
        """Those that NumPy certainly holds in row-major order."""
        self._updates: dict[Storage, int] = {}
        self._unsure: dict[Storage, str] = {}
        self._loops: list[tuple[dict[Storage, int], set[Storage]]] = []
        self._indices: dict[tuple[Any, ...], Index] = {}

    @contextmanager
    def loop(self, header: str) -> Iterator[None]:
        self._loops.append((dict(self._updates), set()))
        with self.nested(header):
            yield
        self._loops.pop()

    def declare(self, stem: str, type_name: str, shape: Any) -> Array:
        array = super().declare(stem, type_name, shape)
        assert array.storage is not None
        for _, declared in self._loops:
            declared.add(array.storage)
        return array

    def unshare(self, original: Storage, copy: Storage) -> None:
        """Notes a copy where NumPy may share memory. That is harmless unless either is updated in place afterwards."""
        for storage in (original, copy):
            self._unsure[storage] = (
                f"'{original.name}' and '{copy.name}' may or may not share memory, after a reshape or a rebinding in a "
                "loop or a branch, so neither can be updated in place; use .copy(), or assign with [:]"
            )
            for updates, declared in self._loops:
                if storage not in declared and updates.get(storage) != self._updates.get(storage):
                    raise Error(self._unsure[storage])

    def hold(self, value: Any, stem: str = "t") -> Any:
        """`value` in a form that later statements cannot change, unless it is a view."""
        if isinstance(value, tuple):
            return tuple(self.hold(item, stem) for item in value)
        if isinstance(value, Selection):
            return Selection(self.copy(value.values, stem), self.copy(value.mask, "mask"))
        if not isinstance(value, Array) or (value.storage is not None and value.borrowed is None):
            return value
        copy = self.copy(value, stem)
        if value.borrowed is not None and copy.storage is not None:
            self.unshare(value.borrowed, copy.storage)
        return copy

    def reusable(self, value: Array) -> Array:
        """`value` in a form that is cheap to mention many times in one statement."""
        simple = re.fullmatch(r"\w+(\[[^\[\]]*\]|\([^\[\]()]*\))?", value.at(axes_of(value.shape)))
        return value if simple or value.storage is not None else self.copy(value)

    def index(self, value: Any, what: str = "an index") -> Index:
        if isinstance(value, int | np.integer) and not isinstance(value, bool):
            return Index(int(value))
        array = as_array(value)
        if array.shape or is_float(array.type) or array.type == "bool":
            raise Error(f"{what} must be an integer")
        if array.index is not None:
            return array.index
        # Reading one element twice gives one name, so that the lengths of two slices can be seen to agree.
        key = (self.block, array.at(()), *array.sources().items())
        if key not in self._indices:
            name = self.copy(array.cast("i64"), "n").at(())
            self._indices[key] = Index.of(Atom(name, low=Index(0) if array.type == "u8" else None))
        return self._indices[key]

    def update(self, target: Array, value: Any, operator: str = "=") -> None:
        """`target[...] = value`. All of `value` is read first."""
        storage = target.storage
        if storage is None:
            raise Error("this is not a view of a named array, so it cannot be updated in place")
        if storage in self._unsure:
            raise Error(self._unsure[storage])
        array = converted(value, target.type)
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
