"""What a `for` loop takes from `enumerate`, `zip` and `reversed`."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

from warploom._errors import Error
from warploom._jit import library
from warploom._jit.expressions import Expressions, Range
from warploom._text.array import integer
from warploom._text.index import Index, minimum


@dataclass(frozen=True)
class Walk:
    count: Index
    item: Callable[[Index], Any]
    arrays: tuple[Any, ...] = ()
    """Those that it reads."""


def items_of(translator: Expressions, node: ast.expr) -> Any:
    """A tuple, a range, an array or a walk. An iterator can be used only once, so none is ever a variable's value."""
    is_plain_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    callee = translator.value(node.func) if isinstance(node, ast.Call) and is_plain_call else None
    if not isinstance(node, ast.Call) or callee not in (enumerate, zip, reversed):
        return translator.memory.hold(translator.exact_value(node))
    named = {str(keyword.arg): translator.value(keyword.value) for keyword in node.keywords}
    named |= {"start": translator.value(node.args[1])} if callee is enumerate and len(node.args) == 2 else {}
    sources = [items_of(translator, arg) for arg in (node.args[:1] if callee is enumerate else node.args)]
    allowed = {"start"} if callee is enumerate else {"strict"} if callee is zip else set()
    if not sources or named.keys() - allowed or (callee is reversed and len(sources) > 1):
        raise Error(f"these arguments of '{callee.__name__}' are not supported")
    if all(isinstance(source, tuple) for source in sources) and isinstance(named.get("start", 0), int):
        if named.get("strict") and len(set(map(len, sources))) > 1:
            raise Error("zip's arguments differ in length")
        return tuple(callee(*sources, **named))
    walks = [_as_walk(translator, source) for source in sources]
    first, memory = walks[0], translator.memory
    if callee is reversed:
        return Walk(first.count, lambda n: first.item(first.count - 1 - n), first.arrays)
    if callee is enumerate:
        start = memory.index(memory.hold(named.get("start", 0)), "enumerate's start")
        return Walk(first.count, lambda n: (integer(start + n), first.item(n)), first.arrays)
    for walk in walks[1:] if named.get("strict") else ():
        for difference in (walk.count - first.count, first.count - walk.count):
            memory.require_at_least(difference, 0, "zip's arguments differ in length")
    count = reduce(minimum, (walk.count for walk in walks))
    return Walk(count, lambda n: tuple(walk.item(n) for walk in walks), tuple(walk.arrays for walk in walks))


def _as_walk(translator: Expressions, items: Any) -> Walk:
    memory = translator.memory
    if isinstance(items, Walk):
        return items
    if isinstance(items, tuple):
        raise Error("a tuple cannot be walked together with an array or a range")
    if isinstance(items, Range):
        start, stop, step = library.range_bounds(memory, items.bounds)
        return Walk(library.range_length(start, stop, step), lambda n: integer(start + n * step))
    count = memory.index(library.FUNCTIONS[len](memory, items), "a length")
    return Walk(count, lambda n: translator.item(items, integer(n)), (items,))
