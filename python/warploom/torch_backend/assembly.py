"""Writes a plan as the Python function that runs it."""

import operator
import warnings
from collections.abc import Callable
from typing import Any

from torch.fx import Graph, GraphModule, Node

from warploom._errors import PerformanceWarning
from warploom.torch_backend.flow import is_arithmetic
from warploom.torch_backend.planning import Plan
from warploom.torch_backend.sizes import Symbols


class _Assembler:
    def __init__(self, plan: Plan) -> None:
        self.graph, self.values = Graph(), dict[Node, Node]()
        self._views, self._optional = plan.flow.views, list[Node]()

    def define(self, node: Node, value: Node) -> None:
        """Views, picks from tuples and arithmetic follow as soon as they can. `prune` drops the unused ones."""
        self.values[node] = value
        waiting = [node]
        while waiting:
            for user in waiting.pop().users:
                follows = user in self._views or user.target is operator.getitem or is_arithmetic(user)
                if follows and user not in self.values and all(x in self.values for x in user.all_input_nodes):
                    self.values[user] = self.graph.node_copy(user, self.values.__getitem__)
                    self._optional.append(self.values[user])
                    waiting.append(user)

    def pick(self, node: Node, values: Node, number: int) -> None:
        picked = self.graph.create_node("call_function", operator.getitem, (values, number), name=node.name)
        self._optional.append(picked)
        self.values[node] = picked

    def prune(self) -> None:
        for node in reversed(self._optional):
            if not node.users:
                self.graph.erase_node(node)


def assemble(module: GraphModule, plan: Plan) -> Callable[[list[Any]], Any]:
    """The function empties its list of arguments, so that each tensor is freed after its last use."""
    source, assembler = module.graph, _Assembler(plan)
    graph, values, symbols = assembler.graph, assembler.values, Symbols(source)
    arguments, placeholders = graph.placeholder("arguments"), source.find_nodes(op="placeholder")
    for number, node in enumerate(placeholders):
        assembler.pick(node, arguments, number)
    graph.call_method("clear", (arguments,))
    used = dict.fromkeys(symbol for step in plan.steps if isinstance(step, tuple) for symbol in step[1].symbols)
    numbers = {symbol: symbols.node_for(symbol, graph, values.__getitem__) for symbol in used}
    for node in source.nodes:
        if node.op == "placeholder":
            assembler.define(node, values[node])
        elif node.op == "get_attr" or (is_arithmetic(node) and not node.all_input_nodes):
            assembler.define(node, graph.node_copy(node))
    for step in plan.steps:
        if isinstance(step, Node):
            assembler.define(step, graph.node_copy(step, values.__getitem__))
            continue
        piece, launcher = step
        call = graph.call_function(
            launcher.function, (*(values[x] for x in piece.inputs), *(numbers[x] for x in launcher.symbols))
        )
        for number, node in enumerate(piece.outputs):
            assembler.pick(node, call, number)
        for node in piece.outputs:
            assembler.define(node, values[node])
    graph.node_copy(source.output_node(), values.__getitem__)
    assembler.prune()
    forward: Callable[[list[Any]], Any] = GraphModule(module, graph).forward
    # A kernel's own warning is advice on its text, which the user did not write.
    forward.__globals__["__name__"] = __name__
    warnings.filterwarnings("ignore", category=PerformanceWarning, module=__name__)
    return forward
