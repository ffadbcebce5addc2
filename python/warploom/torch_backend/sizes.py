"""Dynamic shapes: PyTorch's symbolic integers as a kernel's sizes, and their values at a call."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node

from warploom._text.index import Index, size
from warploom.torch_backend.digits import times
from warploom.torch_backend.nodes import example, hint, is_known

aten = torch.ops.aten
_QUERIES = (aten.sym_size.int, aten.sym_numel.default, aten.sym_stride.int, aten.sym_storage_offset.default)


def expression(number: Any) -> Any:
    """An `int`, or a SymPy expression."""
    if isinstance(number, int):
        return number
    return int(number.node.expr) if number.node.expr.is_number else number.node.expr


def follows_from_shapes(node: Node) -> bool:
    """Whether it is an integer that the shapes and the integer arguments of a call decide."""
    value = example(node)
    return type(value) is int or (isinstance(value, torch.SymInt) and is_known(value))


def value_of(number: Any, symbols: dict[Any, int]) -> int:
    if isinstance(number, int):
        return number
    return int(number.xreplace({symbol: sympy.Integer(symbols[symbol]) for symbol in number.free_symbols}))


@functools.lru_cache(maxsize=4096)
def _factored(number: Any) -> tuple[int, list[tuple[Any, int]]]:
    scale, rest = sympy.factor_terms(number).as_coeff_Mul()
    powers = [factor.as_base_exp() for factor in sympy.Mul.make_args(rest)]
    if not (scale.is_Integer and scale > 0 and all(b.is_integer and n.is_Integer and n > 0 for b, n in powers)):
        return 1, [(number, 1)]
    return int(scale), [(base, int(power)) for base, power in powers]


class Sizes:
    """Names each factor that is not a constant. So every extent is a product, which a reshape can take apart."""

    def __init__(self) -> None:
        self.names: dict[Any, str] = {}

    def index(self, number: Any) -> Index:
        number = expression(number)
        if isinstance(number, int):
            return Index(number)
        scale, powers = _factored(number)
        names = (self.names.setdefault(base, f"N{len(self.names)}") for base, power in powers for _ in range(power))
        return times(Index(scale), *map(size, names))


class Symbols:
    """Where a graph's arguments give each symbol."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._places: dict[Any, tuple[Node, int | None]] = {}
        for node in graph.find_nodes(op="placeholder"):
            value = example(node)
            if isinstance(value, torch.SymInt):
                self._places[expression(value)] = node, None
            elif isinstance(value, torch.Tensor) and value.layout == torch.strided:
                for axis, extent in enumerate(value.shape):
                    self._places.setdefault(expression(extent), (node, axis))

    def give(self, number: Any) -> bool:
        return isinstance(number, int) or number.free_symbols <= self._places.keys()

    def _traced(self, symbol: Any) -> Any:
        node, axis = self._places[symbol]
        return example(node) if axis is None else example(node).shape[axis]

    def hints(self) -> dict[Any, int]:
        return {symbol: hint(self._traced(symbol)) for symbol in self._places}

    def node_for(self, symbol: Any, graph: Graph, find: Callable[[Node], Node] = lambda node: node) -> Node:
        """Its value in `graph`, where `find` gives the nodes of the arguments."""
        node, axis = self._places[symbol]
        if axis is None:
            return find(node)
        extent = graph.call_function(aten.sym_size.int, (find(node), axis))
        extent.meta["val"] = self._traced(symbol)
        return extent

    def answer_queries(self) -> None:
        """Computes the sizes of intermediate tensors from the symbols, so that those tensors need not exist."""
        graph = self._graph
        for node in list(graph.nodes):
            if node.target not in _QUERIES or node.all_input_nodes[0].op == "placeholder":
                continue
            if not follows_from_shapes(node) or not self.give(number := expression(example(node))):
                continue
            symbols = ordered_symbols([number])
            with graph.inserting_before(node):
                node.args = tuple(self.node_for(symbol, graph) for symbol in symbols)
            node.target = _evaluator(number, symbols)


def ordered_symbols(numbers: Sequence[Any]) -> list[Any]:
    return sorted({symbol for n in numbers if not isinstance(n, int) for symbol in n.free_symbols}, key=str)


def _evaluator(number: Any, symbols: Sequence[Any]) -> Callable[..., int]:
    @functools.lru_cache(maxsize=4096)
    def remembered(*values: int) -> int:
        return value_of(number, dict(zip(symbols, values, strict=True)))

    def size_of(*values: int) -> int:
        return remembered(*values)

    return size_of
