"""An array as the text of its element at any subscripts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from warploom._text.index import Index

Shape = tuple[Index, ...]
Subscripts = Sequence[Index]

_WIDE = {
    "f8e4m3": "f32",
    "f8e5m2": "f32",
    "f16": "f32",
    "bf16": "f32",
    **dict.fromkeys(("i8", "u8", "i16", "u16"), "i32"),
}


def wide(type_name: str) -> str:
    return _WIDE.get(type_name, type_name)


def is_float(type_name: str) -> bool:
    return "f" in type_name


def is_complex(type_name: str) -> bool:
    return type_name.startswith("c")


def is_inexact(type_name: str) -> bool:
    return is_float(type_name) or is_complex(type_name)


@dataclass(eq=False)
class Storage:
    """A parameter, a result or a `var`."""

    name: str
    type: str
    shape: Shape
    version: int = 0
    """How many statements have written it."""
    label: str = ""
    """What the user calls it, for messages."""

    def declaration(self) -> str:
        return f"{self.name}: {self.type}[{', '.join(map(str, self.shape))}]"

    def element(self, at: Subscripts) -> str:
        return f"{self.name}[{', '.join(map(str, at))}]" if at else self.name

    def whole(self) -> Array:
        return Array(self.shape, self.type, self.element, storage=self, place=lambda at: at)


@dataclass(frozen=True, eq=False)
class Array:
    shape: Shape
    type: str
    at: Callable[[Subscripts], str]
    """Text that is fit to stand beside any operator."""
    storage: Storage | None = None
    """Set for a view, whose elements can be assigned to."""
    reads: Mapping[Storage, int] = field(default_factory=dict)
    """The versions that a computed array was made from."""
    weak: bool = False
    """A Python number, which takes the other operand's type."""
    index: Index | None = None
    """An integer scalar's value."""
    borrowed: Storage | None = None
    """A copy, where NumPy might give a view of this."""
    place: Callable[[Subscripts], Subscripts] | None = None
    """From a view's subscripts to its storage's."""
    span: tuple[int, int] | None = None
    """Inclusive bounds of an integer, where they are tighter than its type's."""
    step: int | None = None
    """Where a scalar that the call's arguments decide is computed in Python too."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_scalar(self) -> bool:
        return not self.shape and self.storage is None

    def sources(self) -> dict[Storage, int]:
        return {**({self.storage: self.storage.version} if self.storage else {}), **self.reads}

    def viewed(self, shape: Sequence[Index], subscripts: Callable[[Subscripts], Subscripts]) -> Array:
        """The same elements, arranged anew: `subscripts` maps the new subscripts to the old."""
        place = self.place
        return replace(
            self,
            shape=tuple(shape),
            at=lambda at: self.at(subscripts(at)),
            index=None,
            weak=False,
            place=place and (lambda at: place(subscripts(at))),
        )

    def broadcast(self, shape: Shape) -> Array:
        return self.viewed(shape, lambda at: _trailing(self.shape, at))

    def cast(self, type_name: str) -> Array:
        if is_complex(self.type) and not is_complex(type_name):
            template = "({0} != 0)" if type_name == "bool" else f"{type_name}(real({{0}}))"
            return formula(template, type_name, self.shape, self)
        return self if type_name == self.type else formula(f"{type_name}({{0}})", type_name, self.shape, self)


def _trailing(shape: Shape, at: Subscripts) -> Subscripts:
    return [Index(0) if extent.value == 1 else i for extent, i in zip(shape, at[len(at) - len(shape) :], strict=True)]


def computed(shape: Sequence[Index], type_name: str, at: Callable[[Subscripts], str], *operands: Array) -> Array:
    reads: dict[Storage, int] = {}
    for operand in operands:
        for storage, version in operand.sources().items():
            reads[storage] = min(version, reads.get(storage, version))
    return Array(tuple(shape), type_name, at, reads=reads)


def formula(template: str, type_name: str, shape: Shape, *operands: Array) -> Array:
    """Elementwise, with broadcasting: `template` names the operands `{0}`, `{1}` and so on."""
    return computed(
        shape, type_name, lambda at: template.format(*(x.at(_trailing(x.shape, at)) for x in operands)), *operands
    )


def scalar(text: str, type_name: str, weak: bool = False) -> Array:
    return Array((), type_name, lambda _: text, weak=weak)


def integer(index: Index, weak: bool = True) -> Array:
    text = index.operand if index.terms else f"i64({index})"
    return Array((), "i64", lambda _: text, weak=weak, index=index)


def literal(value: Any, type_name: str) -> Array:
    if is_complex(type_name):
        return scalar(f"{type_name}(complex({float(value.real)!r}, {float(value.imag)!r}))", type_name)
    if type_name == "bool":
        return scalar("true" if value else "false", "bool")
    if is_float(type_name):
        return scalar(f"{type_name}({float(value)!r})", type_name)
    # The lowest integer has no positive twin to negate.
    digits = f"{int(value) + 1} - 1" if value == -(2**63) else hex(value) if value >= 2**63 else str(int(value))
    return scalar(f"{type_name}({digits})", type_name)
