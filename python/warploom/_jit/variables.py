"""Python's local variables, across the loops and branches that the kernel decides at run time.

A name that such a statement rebinds is at first assumed to be dead outside it, so that iterations stay independent.
Reading it proves otherwise: the translation starts again, and that name is then carried in a cell.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from warploom._errors import Error
from warploom._jit.cells import UNSET, ArrayCell, Carried, Cell, Kind, Restart, ScalarCell, Site, Tags, new_cell
from warploom._jit.memory import Memory
from warploom._jit.mixed import has_tag, memory_of
from warploom._jit.source import FrozenList
from warploom._jit.values import Mixed, Selection, as_array
from warploom._text.array import Array
from warploom._text.writer import Block


@dataclass(frozen=True)
class Dead:
    site: Site


@dataclass(frozen=True)
class InCell:
    cell: Cell
    now: Tags = frozenset([UNSET])
    is_open: bool = True
    """Inside the cell's statement, where binding the name writes the cell."""


def _views(value: Any, storage: object) -> bool:
    if isinstance(value, Selection):
        return value.identity is storage
    if isinstance(value, FrozenList) and value.identity is storage:
        return True
    if isinstance(value, tuple):
        return any(_views(item, storage) for item in value)
    if isinstance(value, InCell) and not value.is_open and isinstance(value.cell, ArrayCell):
        value = value.cell.array
    return isinstance(value, Array) and value.storage is storage


class Variables:
    """Those of one call."""

    def __init__(self, memory: Memory, carried: Carried, caller: "Variables | None", arguments: Iterable[Any]) -> None:
        self._memory = memory
        self._carried = carried
        self._caller = caller
        self._kept = list(arguments)
        """What stays in use whatever becomes of the names: the caller's arguments, and what loops run over."""
        self._names: dict[str, Any] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def holds_array(self, name: str) -> bool:
        value = self._names.get(name)
        if isinstance(value, InCell):
            return not value.is_open and isinstance(value.cell, ArrayCell)
        return isinstance(value, Array) and not value.is_scalar

    def get(self, name: str) -> Any:
        value = self._names[name]
        if isinstance(value, Dead):
            self._carried[value.site, name] = Kind()
            raise Restart
        if not isinstance(value, InCell):
            return value
        if UNSET in value.now:
            self._memory.fail_if(has_tag(value.cell.tag, UNSET), f"'{name}' is read before it is set")
        return value.cell.read(value.now, not value.is_open)

    def set(self, name: str, value: Any) -> None:
        if (carried := self._open(name)) is not None:
            self._names[name] = self._stored(carried, value)
        else:
            self._names[name] = held = self._memory.hold(value, name)
            self._note_binding(held)
            if isinstance(held, Array) and held.storage is not None and name.isidentifier():
                held.storage.label = held.storage.label or name

    @contextmanager
    def keeping(self, value: Any) -> Iterator[None]:
        self._kept.append(value)
        yield
        self._kept.pop()

    def is_carried(self, site: Site, name: str) -> bool:
        """Whether that statement, or one around it, keeps the name in a cell."""
        return (site, name) in self._carried or self._open(name) is not None

    def views(self, names: Iterable[str]) -> dict[str, Array]:
        """Those of the names that stand for one array's memory, whatever has run."""
        values = {name: self._names.get(name) for name in names}
        return {name: x for name, x in values.items() if isinstance(x, Array) and x.storage and not x.borrowed}

    def bind_argument(self, name: str, value: Any) -> None:
        is_view = isinstance(value, Array) and value.storage is not None
        self._names[name] = value if is_view else self._memory.hold(value, name)

    def reduce(self, name: str, update: Callable[[ScalarCell, Tags], Tags | None]) -> bool:
        """Tries an update of a carried scalar that the compiler can take for a reduction."""
        held = self._open(name)
        if held is None or not isinstance(held.cell, ScalarCell):
            return False
        now = update(held.cell, held.now)
        self._names[name] = replace(held, now=now or held.now)
        return now is not None

    def require_number(self, name: str) -> None:
        """Before `+=` on a scalar, which NumPy does in place if it is an array without axes."""
        held = self._names.get(name)
        if storage := held.cell.tag.storage if isinstance(held, InCell) else memory_of(held):
            self._memory.require_unshared(storage)

    def note_update(self, name: str, operand: Any) -> None:
        """After `+=` or its kin on an array."""
        if (held := self._open(name)) is not None and isinstance(held.cell, ArrayCell):
            self._names[name] = replace(held, now=held.cell.updated(held.now, bool(as_array(operand).shape)))

    def _open(self, name: str) -> InCell | None:
        value = self._names.get(name)
        return value if isinstance(value, InCell) and value.is_open else None

    def is_visible(self, storage: object, besides: str) -> bool:
        """Whether another name stands for that storage, or for the list or the selection of that identity."""
        others = tuple(value for name, value in self._names.items() if name != besides)
        if _views((*self._kept, others), storage):
            return True
        return self._caller is not None and self._caller.is_visible(storage, "")

    def _note_binding(self, value: Any) -> None:
        """An array that had no name when a cell took it over may get one next, as in `a = b = f()`."""
        if isinstance(value, tuple):
            for item in value:
                self._note_binding(item)
        elif isinstance(value, Array) and value.storage in self._memory.taken_over:
            self._memory.unshare(value.storage, self._memory.taken_over[value.storage])

    def _stored(self, held: InCell, value: Any) -> InCell:
        cell = held.cell
        if not isinstance(value, Array | Mixed | int | float | complex) and not hasattr(value, "itemsize"):
            raise Error(
                f"only a number or an array can be carried across a loop or a branch, and '{cell.name}' is neither"
            )
        shared = memory_of(value)
        own = cell.array.storage if isinstance(cell, ArrayCell) else cell.tag.storage
        assert own is not None
        if shared is None:
            self._memory.renew(own)
        elif shared is not own:
            is_view = isinstance(value, Array) and not value.borrowed
            if not is_view or self._memory.may_share(shared) or self.is_visible(shared, cell.name):
                self._memory.unshare(shared, own)
            elif (rival := self._memory.taken_over.setdefault(shared, own)) is not own:
                self._memory.unshare(rival, own)
            else:
                self._memory.renew(own)
        return replace(held, now=cell.store(value, held.now))

    def _cells(self, site: Site, names: Iterable[str]) -> dict[str, Cell | None]:
        """A new cell for each of the names that is carried. Those in an outer loop's cells stay there."""
        return {
            name: new_cell(self._memory, self._carried, site, name) if (site, name) in self._carried else None
            for name in names
            if self._open(name) is None
        }

    def _filled(self, cell: Cell) -> InCell:
        """With what its name holds now. A name that may not be set is no fault until it is read."""
        if cell.name not in self:
            return InCell(cell)
        source = self._names[cell.name]
        if not isinstance(source, InCell):
            return self._stored(InCell(cell), self.get(cell.name))
        unset = source.now & {UNSET}
        with self._memory.nested(f"if {source.cell.tag.at(())} != {UNSET}") if unset else nullcontext():
            filled = self._stored(InCell(cell), source.cell.read(source.now, True))
        return replace(filled, now=filled.now | unset)

    @contextmanager
    def loop(
        self, site: Site, rebound: list[str], header: str, trips: tuple[int, int], ends_anywhere: bool
    ) -> Iterator[None]:
        """`trips` is the fewest and the most. With `ends_anywhere`, the last iteration may stop short."""
        cells = self._cells(site, rebound)
        self._names.update({name: self._filled(cell) if cell else Dead(site) for name, cell in cells.items()})
        before = {name: held for name in rebound if (held := self._open(name))}
        self._names.update({name: replace(held, now=held.now | held.cell.kind.tags) for name, held in before.items()})
        runs_to_its_end = trips[0] >= 1 and not ends_anywhere
        with nullcontext() if runs_to_its_end else self._memory.perhaps(), self._memory.loop(header, trips[1]):
            yield
        for name, held in before.items():
            now = self._names[name].now | (frozenset() if runs_to_its_end else held.now)
            now |= held.cell.kind.tags if ends_anywhere else frozenset()
            self._names[name] = InCell(held.cell, now, name not in cells)
        self._names.update({name: Dead(site) for name, cell in cells.items() if cell is None})

    def branches(self, site: Site, rebound: list[str], condition: Array) -> Iterator[bool]:
        """Yields True, then False, with the kernel's text inside that branch."""
        cells = self._cells(site, rebound)
        blocks: tuple[Block, Block] = self._memory.branch(condition)
        before, ends = self._names, []
        for taken, block in zip((True, False), blocks, strict=True):
            self._names = dict(before)
            with self._memory.inside(block), self._memory.perhaps():
                yield taken
                ends.append(self._names | {name: self._filled(cell) for name, cell in cells.items() if cell})
        self._names = before
        for name in rebound:
            if name in cells and cells[name] is None:
                self._names[name] = Dead(site)
            else:
                a, b = (end[name] for end in ends)
                self._names[name] = InCell(a.cell, a.now | b.now, name not in cells)
