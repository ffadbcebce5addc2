"""A piece of an ATen graph as the text of one kernel."""

import operator
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from warploom._libraries import type_of
from warploom._text.array import Array, Shape, Storage, integer, is_float, scalar, wide
from warploom.torch_backend.flow import arguments_of, operands_of
from warploom.torch_backend.nodes import elements_in, example, is_write, operator_name, results_of, tensors_of
from warploom.torch_backend.piece import Piece
from warploom.torch_backend.rules import RULES
from warploom.torch_backend.rules.operands import Context, Kind, pointwise, require
from warploom.torch_backend.rules.views import RESHAPES
from warploom.torch_backend.sizes import Sizes, follows_from_shapes
from warploom.torch_backend.statements import Splits, SplitWriter

aten = torch.ops.aten

_CHOICES = {aten.where.self, aten.masked_fill.Scalar, aten.masked_fill.Tensor}
_JOINS = {op for op, rule in RULES.items() if rule.kind is Kind.SELECTION} - _CHOICES
"""These read an operand that is smaller than their result only once."""
_MOST_DRAFTS = 8
_LONGEST_FORMULA = 32


@dataclass(frozen=True)
class Translation:
    text: str
    inputs: list[tuple[Shape, ...] | None]
    """For each tensor, the extents that each of its axes is split into. None for a number."""
    outputs: list[Shape]
    """As the kernel gives them: with their axes split, and in the order of memory."""
    sizes: dict[str, Any]
    """The expression that each stands for."""
    passed: list[str]
    """The sizes that are in no array's shape. They follow the inputs, as numbers."""


class _Cost(IntEnum):
    """Of mentioning a value."""

    LOAD = 0
    FORMULA = 1
    REDUCTION = 2


_ROOM = {Kind.POINTWISE: _Cost.REDUCTION, Kind.SELECTION: _Cost.FORMULA, Kind.REDUCTION: _Cost.FORMULA}
"""The most that an operand may cost and still be written into the operator's formula."""


@dataclass
class _Formula:
    """What has been written into the formula of one node."""

    has_reduction: bool = False
    length: int = 1

    @property
    def cost(self) -> _Cost:
        return _Cost.REDUCTION if self.has_reduction else _Cost.FORMULA


def _inner_values(piece: Piece) -> set[Node]:
    """Those that only elementwise work reads, which all ends in one value. The compiler keeps them in registers."""
    ends: dict[Node, Node] = {}
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in sorted([*piece.nodes, *piece.folded], reverse=True):
        for value in results_of(node):
            found = {ends.get(reader) if _keeps_elements(reader, value) else None for reader in readers[value]}
            end = found.pop() if len(found) == 1 and value not in piece.outputs else None
            if end or node not in piece.folded:
                ends[value] = end or value
        for x in operands_of(node):
            readers[x].append(node)
    return {value for value, end in ends.items() if end is not value}


def _keeps_elements(reader: Node, value: Node) -> bool:
    is_elementwise = reader.target in RULES and RULES[reader.target].kind is Kind.POINTWISE
    if not (is_elementwise or reader.target in RESHAPES or reader.target in _CHOICES):
        return False
    return elements_in(tensors_of(reader)[0]) == elements_in(example(value))


class _Draft:
    """A value that is read once is written into its reader. Any other is stored, in the type that eager mode gives it.

    Names come from positions, not from the graph, so that equal pieces have equal texts.
    """

    def __init__(self, piece: Piece, splits: Splits, sizes: Sizes) -> None:
        self._piece, self._sizes, self._writer = piece, sizes, SplitWriter(splits)
        self._values: dict[Node, Array] = {}
        self._formulas: dict[Node, _Formula] = {}
        """The values that are neither stored nor read yet."""
        self._written: set[Storage] = set()
        self._inner = _inner_values(piece)
        self._declared: dict[Node, Array] = {}
        self._uses: Counter[Node] = Counter(piece.outputs * 2)
        for node in (*piece.nodes, *reversed(piece.folded)):
            for x in operands_of(node):
                self._uses[x] += self._uses[node] if node in piece.folded else 1

    def _shape(self, value: Node) -> Shape:
        return tuple(map(self._sizes.index, example(value).shape))

    def _parameter(self, number: int, node: Node) -> Array:
        value, name = example(node), self._writer.fresh(f"x{number}")
        if isinstance(value, torch.Tensor) and value.device == self._piece.device:
            return self._writer.array(name, type_of(value.dtype), self._shape(node), range(value.dim()))
        is_tensor = isinstance(value, torch.Tensor)
        require(is_tensor or isinstance(value, float | torch.SymInt | torch.SymFloat), "an argument is not a number")
        is_real = value.is_floating_point() if is_tensor else not isinstance(value, torch.SymInt)
        return scalar(name, "f64" if is_real else "i64", weak=True)

    def _declare(self, value: Node) -> Array:
        stem, type_name = "y" if value in self._piece.outputs else "t", type_of(example(value).dtype)
        if value in self._inner and self._uses[value] > 1 and is_float(type_name):
            type_name = wide(type_name)
        self._declared[value] = self._writer.declare(stem, type_name, self._shape(value), self._piece.order_of(value))
        return self._declared[value]

    def _store(self, value: Node) -> None:
        target = self._declare(value)
        self._writer.store(target, self._values[value])
        self._values[value] = target
        del self._formulas[value]

    def _operand(self, node: Node, room: _Cost, reader: _Formula) -> Any:
        if follows_from_shapes(node):
            return integer(self._sizes.index(example(node)))
        if node not in self._values:
            return self._apply(node, room, reader)
        if formula := self._formulas.get(node):
            if formula.cost > room or (formula.has_reduction and reader.has_reduction):
                self._store(node)
            else:
                reader.has_reduction |= formula.has_reduction
                reader.length = max(reader.length, formula.length + 1)
                del self._formulas[node]
        return self._values[node]

    def _apply(self, node: Node, room: _Cost, formula: _Formula) -> Any:
        if node.target is operator.getitem:
            return self._operand(node.all_input_nodes[0], room, formula)[node.args[1]]
        rule, size = RULES[node.target], elements_in(tensors_of(node)[0])
        may_stay_wide = rule.kind is Kind.VIEW or (rule.kind in _ROOM and not rule.rounds_operands)

        def read(x: Node) -> Any:
            value = example(x)
            if not isinstance(value, torch.Tensor) or value.device != self._piece.device:
                return self._operand(x, room, formula)
            is_repeated = elements_in(value) < size and node.target not in _JOINS
            found = self._operand(x, _Cost.LOAD if is_repeated else room, formula)
            return found if may_stay_wide else found.cast(type_of(value.dtype))

        def declare(number: int) -> Array:
            return self._declare(node if _is_tensor(node) else next(x for x in node.users if x.args[1] == number))

        args, named = map_arg(arguments_of(node), read)
        return rule.translate(
            Context(self._writer, node, self._sizes.index, self._piece.order_of, declare), *args, **named
        )

    def _compute(self, node: Node) -> None:
        if is_write(node):
            target = self._operand(node.all_input_nodes[0], _Cost.LOAD, _Formula()).storage
            self._written.add(target)
            for value in [x for x in self._formulas if target in self._values[x].sources()]:
                self._store(value)
        kind, formula = RULES[node.target].kind, _Formula()
        found = self._apply(node, _ROOM.get(kind, _Cost.LOAD), formula)
        formula.has_reduction |= kind in (Kind.REDUCTION, Kind.PRODUCT)
        for value in results_of(node):
            number: Any = value.args[1] if value is not node else None
            require(value is node or number < len(found), "its further results are needed")
            result = found if value is node else found[number]
            if result is self._declared.get(value) or not self._uses[value]:
                self._values[value] = result
                continue
            self._values[value] = pointwise("{0}", result.type, result).broadcast(self._shape(value))
            self._formulas[value] = formula
            if self._uses[value] > 1 or formula.length > _LONGEST_FORMULA:
                self._store(value)

    def write(self) -> Translation:
        piece, writer = self._piece, self._writer
        parameters = [self._parameter(number, node) for number, node in enumerate(piece.inputs)]
        self._values |= zip(piece.inputs, parameters, strict=True)
        for node in piece.nodes:
            self._compute(node)
        declarations = [
            "inout " * (x.storage in self._written) + x.storage.declaration() if x.storage else f"{x.at(())}: {x.type}"
            for x in parameters
        ]
        results = [storage for x in piece.outputs if (storage := self._values[x].storage)]
        shaping = set(re.findall(r"N\d+", " ".join([*declarations, *(result.declaration() for result in results)])))
        passed = [name for name in self._sizes.names.values() if name not in shaping]
        names = dict.fromkeys(operator_name(node).split(".")[-1].strip("_") for node in piece.nodes)
        text = writer.kernel("_".join([*names][:3]), [*declarations, *(f"{name}: i64" for name in passed)], results)
        sizes = {name: number for number, name in self._sizes.names.items()}
        return Translation(text, [*map(writer.wholes.get, parameters)], [x.shape for x in results], sizes, passed)


def _is_tensor(node: Node) -> bool:
    return isinstance(example(node), torch.Tensor)


def first_draft(piece: Piece) -> Translation:
    """Right, but with no axis split."""
    return _Draft(piece, Splits(), Sizes()).write()


def translate(piece: Piece) -> Translation:
    splits, sizes = Splits(), Sizes()
    for _ in range(_MOST_DRAFTS):
        used = splits.count()
        translation = _Draft(piece, splits, sizes).write()
        if splits.count() == used:
            break
    return translation
