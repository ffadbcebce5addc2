"""Collects a kernel's statements."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

from warploom._errors import Error
from warploom._libraries import DTYPE_NAMES
from warploom._text.array import Array, Storage, Subscripts, computed, scalar
from warploom._text.index import Index, counter

_KEYWORDS = "kernel let var for in step if else and or not inf nan true false inout tf32 min max"
MOST_AXES = 64


@dataclass(eq=False)
class Block:
    lines: list[str | Storage | Block] = field(default_factory=list)
    """A `Storage` stands for its declaration."""

    def render(self, depth: int) -> Iterator[str]:
        for line in self.lines:
            if isinstance(line, Block):
                yield from line.render(depth + 1)
            else:
                yield "  " * depth + (line if isinstance(line, str) else f"var {line.declaration()}")


def axes_of(shape: Sequence[Index]) -> list[Index]:
    """The subscripts that a statement over `shape` uses."""
    if len(shape) > MOST_AXES:
        raise Error(f"an array can have {MOST_AXES} axes at most")
    return [Index(0) if extent.value == 1 else counter(f"i{axis}", extent) for axis, extent in enumerate(shape)]


class Writer:
    def __init__(self) -> None:
        self.body = self.block = Block()
        self.comment = ""
        """Ends each statement, and so shows in the compiler's messages."""
        self._taken = {*_KEYWORDS.split(), *DTYPE_NAMES, *(f"i{axis}" for axis in range(MOST_AXES))}

    def fresh(self, stem: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", stem).lstrip("0123456789_").rstrip("_")[:60] or "t"
        name, suffix = stem, 1
        while name in self._taken:
            suffix += 1
            name = f"{stem}_{suffix}"
        self._taken.add(name)
        return name

    def line(self, text: str) -> None:
        self.block.lines.append(f"{text}  # {self.comment}" if self.comment else text)

    @contextmanager
    def inside(self, block: Block) -> Iterator[None]:
        outer, self.block = self.block, block
        yield
        self.block = outer

    @contextmanager
    def nested(self, header: str) -> Iterator[None]:
        body = Block()
        self.block.lines += [header + " {", body, "}"]
        with self.inside(body):
            yield

    @contextmanager
    def each_element(self, shape: Sequence[Index]) -> Iterator[None]:
        """Inside the loops of `axes_of(shape)`."""
        with ExitStack() as loops:
            for index, extent in zip(axes_of(shape), shape, strict=True):
                if index.terms:
                    loops.enter_context(self.nested(f"for {index} in 0..{extent.operand}"))
            yield

    def branch(self, condition: Array) -> tuple[Block, Block]:
        then, otherwise = Block(), Block()
        self.block.lines += [f"if {self.read(condition)} {{", then, "} else {", otherwise, "}"]
        return then, otherwise

    def read(self, value: Array, at: Subscripts = ()) -> str:
        for storage, version in value.reads.items():
            if storage.version != version:
                raise Error(
                    f"'{storage.label or storage.name}' changes while this statement is using it; "
                    "split the statement in two"
                )
        return value.at(at)

    def declare(self, stem: str, type_name: str, shape: Sequence[Index]) -> Array:
        """A new array of zeros. An extent that varies gets the room for its largest value."""
        room = []
        for extent in shape:
            if (highest := extent.highest()) is None:
                raise Error(f"this needs a temporary array, and its extent {extent} has no evident bound")
            room.append(highest if highest.value is None or highest.value >= 0 else Index(0))
        storage = Storage(self.fresh(stem), type_name, tuple(room))
        self.block.lines.append(storage)
        return replace(storage.whole(), shape=tuple(shape))

    def store(self, target: Array, value: Array, operator: str = "=") -> None:
        """Element by element, so `value` must not read other elements of `target`."""
        at = axes_of(target.shape)
        text = f"{self.read(target, at)} {operator} {self.read(value.broadcast(target.shape), at)}"
        with self.each_element(target.shape):
            self.line(text)
        assert target.storage is not None
        target.storage.version += 1

    def copy(self, value: Array, stem: str = "t") -> Array:
        """Computes `value` here, once."""
        if value.shape:
            target = self.declare(stem, value.type, value.shape)
            self.store(target, value)
            return target
        if value.index is not None:
            return value
        name = self.fresh(stem)
        self.line(f"let {name} = {value.type}({self.read(value)})")
        return scalar(name, value.type, value.weak)

    def fold(self, reduction: str, extents: Sequence[Index]) -> tuple[list[Index], Callable[[str], str]]:
        """New indices over `extents`, and what turns the text of a term into the text of its reduction."""
        indices = [counter(self.fresh("k"), extent) for extent in extents]
        ranges = ", ".join(f"{k} in 0..{extent.operand}" for k, extent in zip(indices, extents, strict=True))
        return indices, lambda term: f"{reduction}({term} for {ranges})" if ranges else f"({term})"

    def reduce(self, reduction: str, x: Array, axes: Sequence[int], type_name: str, keep: bool = False) -> Array:
        """`type_name` is the type that the language gives the reduction."""
        indices, fold = self.fold(reduction, [x.shape[axis] for axis in axes])
        kept = [axis for axis in range(x.rank) if keep or axis not in axes]

        def element(at: Subscripts) -> str:
            place = dict(zip(kept, at, strict=True)) | dict(zip(axes, indices, strict=True))
            return fold(x.at([place[axis] for axis in range(x.rank)]))

        return computed([Index(1) if axis in axes else x.shape[axis] for axis in kept], type_name, element, x)

    def contract(
        self, factors: Sequence[tuple[Array, Sequence[Hashable]]], kept: Sequence[Hashable], type_name: str
    ) -> Array:
        """The sum of products over the labels that are not `kept`. An axis of extent 1 broadcasts."""
        extents: dict[Hashable, Index] = {}
        for x, labels in factors:
            for label, extent in zip(labels, x.shape, strict=True):
                if label not in extents or extents[label].value == 1:
                    extents[label] = extent
        summed = [label for label in extents if label not in kept]
        indices, fold = self.fold("sum", [extents[label] for label in summed])

        def element(at: Subscripts) -> str:
            place = dict(zip([*kept, *summed], [*at, *indices], strict=True))
            return fold(
                " * ".join(
                    x.broadcast(tuple(extents[a] for a in labels)).at([place[a] for a in labels])
                    for x, labels in factors
                )
            )

        return computed([extents[label] for label in kept], type_name, element, *(x for x, _ in factors))

    def kernel(self, name: str, parameters: Sequence[str], results: Sequence[Storage]) -> str:
        """The whole text. A `var` of the outermost block may be among the results."""
        body = Block([line for line in self.body.lines if not any(line is result for result in results)])
        returns = f" -> ({', '.join(result.declaration() for result in results)})" if results else ""
        return "\n".join([f"kernel {self.fresh(name)}({', '.join(parameters)}){returns} {{", *body.render(1), "}\n"])
