"""Python's local variables, across the loops and branches that the kernel decides at run time.

A name that such a statement rebinds is at first assumed to be dead outside it, so that iterations stay independent.
Reading it proves otherwise: the translation starts again, and that name is then carried in a `var`.
"""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from warploom._errors import Error
from warploom._jit.indexing import copy_of
from warploom._jit.memory import Memory
from warploom._jit.values import as_array, common_type, converted, describe
from warploom._text.array import Array, Shape, Storage, scalar
from warploom._text.writer import Block

Site = tuple[Hashable, ...]
"""A statement, after the calls that lead to it."""


@dataclass(frozen=True)
class Kind:
    """What a carried name holds. Everything widens the default."""

    type: str = "bool"
    weak: bool = True
    shape: Shape = ()


Carried = dict[tuple[Site, str], Kind]


class Restart(Exception):
    """`Carried` has changed, so the text so far is of no use."""


@dataclass(frozen=True)
class Dead:
    site: Site


@dataclass(frozen=True)
class Cell:
    site: Site
    array: Array
    weak: bool


def _views(value: Any, storage: Storage) -> bool:
    if isinstance(value, tuple):
        return any(_views(item, storage) for item in value)
    return isinstance(value, Array) and value.storage is storage


class Variables:
    """Those of one call."""

    def __init__(self, memory: Memory, carried: Carried, caller: "Variables | None", arguments: Iterable[Any]) -> None:
        self._memory = memory
        self._carried = carried
        self._caller = caller
        self._arguments = tuple(arguments)
        self._names: dict[str, Any] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def holds_array(self, name: str) -> bool:
        value = self._names.get(name)
        return isinstance(value, Array) and not value.is_scalar

    def get(self, name: str) -> Any:
        value = self._names[name]
        if isinstance(value, Dead):
            self._carried[value.site, name] = Kind()
            raise Restart
        if not isinstance(value, Cell):
            return value
        if value.array.shape:
            return replace(value.array, borrowed=value.array.storage)  # rebinding the name overwrites it
        return replace(copy_of(value.array), weak=value.weak)

    def set(self, name: str, value: Any) -> None:
        if isinstance(cell := self._names.get(name), Cell):
            self._store(name, cell, value)
        else:
            self._names[name] = self._memory.hold(value, name)

    def bind_argument(self, name: str, value: Any) -> None:
        is_view = isinstance(value, Array) and value.storage is not None
        self._names[name] = value if is_view else self._memory.hold(value, name)

    def accumulator(self, name: str) -> Array | None:
        """The `var` that carries a scalar."""
        cell = self._names.get(name)
        return cell.array if isinstance(cell, Cell) and not cell.array.shape else None

    def _is_visible(self, storage: Storage, besides: str) -> bool:
        others = tuple(value for name, value in self._names.items() if name != besides)
        if _views((self._arguments, others), storage):
            return True
        return self._caller is not None and self._caller._is_visible(storage, "")

    def _fit(self, name: str, cell: Cell, value: Array) -> None:
        """Widens what `cell` holds, if `value` needs that."""
        held = replace(cell.array, weak=cell.weak)
        if held.rank == value.rank and all(a.same_as(b) for a, b in zip(held.shape, value.shape, strict=True)):
            shape = held.shape
        elif (held.weak or value.weak) and all(extent.fixed for extent in value.shape):
            shape = held.shape or value.shape
        else:
            raise Error(f"'{name}' must keep one shape across a loop or a branch, but takes {describe(value.shape)}")
        if held.type != value.type and not (held.weak or value.weak):
            raise Error(f"'{name}' must keep one type across a loop or a branch, but is {held.type} and {value.type}")
        kind = Kind(common_type(held, value), held.weak and value.weak, shape)
        if kind != Kind(held.type, held.weak, held.shape):
            self._carried[cell.site, name] = kind
            raise Restart

    def _store(self, name: str, cell: Cell, value: Any) -> None:
        if not isinstance(value, Array | int | float) and not hasattr(value, "itemsize"):
            raise Error(f"only a number or an array can be carried across a loop or a branch, and '{name}' is neither")
        array, storage = as_array(value), cell.array.storage
        assert storage is not None
        self._fit(name, cell, array)
        shared = array.storage or array.borrowed
        if shared is not None and shared is not storage and (array.borrowed or self._is_visible(shared, name)):
            self._memory.unshare(shared, storage)
        if array.shape and storage in array.sources():
            value = self._memory.copy(array, name)
        self._memory.store(cell.array, converted(value, cell.array.type))

    def _cells(self, site: Site, names: Iterable[str]) -> dict[str, Cell | None]:
        """A new cell for each of the names that is carried. Those in an outer loop's cells stay there."""
        cells: dict[str, Cell | None] = {}
        for name in names:
            if not isinstance(self._names.get(name), Cell):
                cells[name] = None
                if kind := self._carried.get((site, name)):
                    cells[name] = Cell(site, self._memory.declare(name, kind.type, kind.shape), kind.weak)
        return cells

    def _fill(self, cells: dict[str, Cell | None]) -> None:
        for name, cell in cells.items():
            if cell is not None and name in self:
                self._store(name, cell, self.get(name))

    def _leave(self, site: Site, cells: dict[str, Cell | None]) -> None:
        for name, cell in cells.items():
            if cell is None:
                self._names[name] = Dead(site)
            else:
                array = cell.array
                self._names[name] = array if array.shape else scalar(array.at(()), array.type, cell.weak)

    @contextmanager
    def loop(self, site: Site, rebound: Iterable[str], header: str) -> Iterator[None]:
        cells = self._cells(site, rebound)
        self._fill(cells)
        self._names.update({name: cell or Dead(site) for name, cell in cells.items()})
        with self._memory.loop(header):
            yield
        self._leave(site, cells)

    def branches(self, site: Site, rebound: Iterable[str], condition: Array) -> Iterator[bool]:
        """Yields True, then False, with the kernel's text inside that branch."""
        cells = self._cells(site, rebound)
        blocks: tuple[Block, Block] = self._memory.branch(condition)
        before = self._names
        for taken, block in zip((True, False), blocks, strict=True):
            self._names = dict(before)
            with self._memory.inside(block):
                yield taken
                self._fill(cells)
        self._names = before
        self._leave(site, cells)
