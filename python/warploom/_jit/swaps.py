"""Loops whose arrays trade names, as in `u, v = v, u`.

After a few iterations every name is back at its array. So the body is written that many times, and nothing is copied.
A spare name, as in `t = u; u = v; v = t`, may take part if its value is not needed outside its iteration.
"""

import ast
from collections.abc import Callable, Sequence

from warploom._jit.cells import Site
from warploom._jit.memory import Memory
from warploom._jit.source import walk
from warploom._jit.values import same_shape
from warploom._jit.variables import Variables
from warploom._text.array import Array, formula, literal

_LONGEST_PERIOD = 4


def _renaming(node: ast.stmt) -> dict[str, str]:
    """From each name that the statement binds to the name that it takes the value of. Empty for any other statement."""
    if not isinstance(node, ast.Assign) or len(node.targets) != 1:
        return {}
    left, right = (side.elts if isinstance(side, ast.Tuple) else [side] for side in (node.targets[0], node.value))
    is_plain = len(left) == len(right) and all(isinstance(x, ast.Name) for x in (*left, *right))
    return dict(zip(map(ast.unparse, left), map(ast.unparse, right), strict=True)) if is_plain else {}


class Swaps:
    """A loop with none has a period of 1."""

    def __init__(
        self,
        site: Site,
        body: Sequence[ast.stmt],
        memory: Memory,
        variables: Variables,
        rebound: Callable[[Sequence[ast.stmt]], list[str]],
    ) -> None:
        self._memory, self._variables = memory, variables
        self.period = 1
        self.names: set[str] = set()
        self.statements: list[ast.stmt] = []
        self._states: list[dict[str, Array]] = []
        statements = [node for node in body if _renaming(node)]
        arrays = variables.views(name for node in statements for name in _renaming(node).values())
        held = {name: name for name in arrays}
        for node in list(statements):
            if all(name in held for name in _renaming(node).values()):
                held |= {name: held[source] for name, source in _renaming(node).items()}
            else:
                statements.remove(node)
        moved = {name: source for name, source in held.items() if name in held.values()}
        others = [node for node in body if node not in statements]
        skips = any(isinstance(node, ast.Continue) for node in walk(body))
        if skips or set(moved.values()) != moved.keys() or held.keys() & set(rebound(others)):
            return
        if any(variables.is_carried(site, name) for name in held.keys() - moved.keys()):
            return
        first = arrays[next(iter(moved))] if moved else None
        if first is None or not all(_are_alike(first, arrays[name]) for name in moved):
            return
        now = moved
        for period in range(1, _LONGEST_PERIOD + 1):
            if all(name == source for name, source in now.items()):
                self.period, self.names, self.statements = period, set(moved), statements
                self._turn = memory.dispensable(memory.declare("turn", "i32", ()))
                self._states = [variables.views(moved)]
                return
            now = {name: moved[source] for name, source in now.items()}

    def note(self) -> None:
        """After each statement that trades names."""
        self._memory.store(self._turn, literal(len(self._states), "i32"))
        self._states.append(self._variables.views(self.names))

    def finish(self, trips: int | None) -> None:
        """Gives each name the array that it ends with. Where data decides that, it gets a copy."""
        states = self._states
        if trips is not None and states:
            states = [states[((trips - 1) % self.period + 1) * len(self.statements) if trips else 0]]
        for name in sorted(self.names):
            value = states[0][name]
            options = [state[name] for state in states]
            for turn, option in enumerate(options):
                if option is not options[0]:
                    value = formula(
                        f"({{0}} if {{1}} == {turn} else {{2}})", option.type, option.shape, option, self._turn, value
                    )
            self._variables.set(name, value)
            if value is not options[0]:
                (copy,) = self._variables.views([name]).values()
                for option in options:
                    assert option.storage is not None and copy.storage is not None
                    self._memory.unshare(option.storage, copy.storage)


def _are_alike(a: Array, b: Array) -> bool:
    return a.type == b.type and same_shape(a.shape, b.shape)
