"""Translates a call of a Python function, statement by statement. The functions that it calls are inlined."""

import ast
import inspect
import os
from collections.abc import Sequence
from dataclasses import replace
from types import FunctionType
from typing import Any

from warploom._errors import Error
from warploom._jit import indexing, library, mixed
from warploom._jit.cells import Carried, Site
from warploom._jit.checks import span_of
from warploom._jit.expressions import Expressions, Range, require_in_kind, unsupported
from warploom._jit.memory import Memory
from warploom._jit.source import Capture, Refusal, definition_of, frozen, refusal, walk
from warploom._jit.values import Mixed, Selection, as_array, common_type, is_number
from warploom._jit.variables import Variables
from warploom._text.array import Array, integer, wide
from warploom._text.index import Atom, Index

_RETURNED = "return value"
_COMBINING = {ast.Add: "+=", ast.Sub: "+=", ast.Mult: "*="}
# What Python and NumPy raise on bad operands.
_FAULTS = (ValueError, TypeError, ArithmeticError, LookupError, AttributeError)


def _exits(node: ast.stmt) -> bool:
    """Whether it may skip the statements after it."""
    if isinstance(node, ast.If):
        return any(map(_exits, node.body + node.orelse))
    return isinstance(node, ast.Return | ast.Continue)


class Call(Expressions):
    def __init__(
        self,
        memory: Memory,
        function: FunctionType,
        arguments: dict[str, Any],
        captures: list[Capture],
        carried: Carried,
        caller: "Call | None" = None,
        site: Site = (),
    ) -> None:
        super().__init__(
            memory,
            function,
            Variables(memory, carried, caller.variables if caller else None, arguments.values()),
            captures,
        )
        self._carried = carried
        self._site = site
        self._active: tuple[FunctionType, ...] = (*(caller._active if caller else ()), function)
        self._loops = 0
        for name, value in arguments.items():
            self.variables.bind_argument(name, value)

    def run(self) -> Any:
        """What the function returns."""
        definition = definition_of(self.function)
        self._block([*definition.body, ast.Return(None, lineno=definition.end_lineno or definition.lineno)])
        try:
            return self.variables.get(_RETURNED)
        except Error as error:
            raise refusal(self.function.__code__, definition.lineno, str(error)) from None

    def inline(self, function: FunctionType, call: ast.Call, args: list[Any], named: dict[str, Any]) -> Any:
        if function in self._active:
            raise Error("recursion is not supported")
        bound = inspect.signature(function, follow_wrapped=False).bind(*args, **named)
        bound.apply_defaults()
        arguments = {name: frozen(value) for name, value in bound.arguments.items()}
        comment, place = self.memory.comment, self.memory.place
        result = Call(self.memory, function, arguments, self.captures, self._carried, self, (*self._site, call)).run()
        self.memory.comment, self.memory.place = comment, place
        return result

    def _block(self, statements: Sequence[ast.stmt]) -> None:
        for position, node in enumerate(statements):
            file = os.path.basename(self.function.__code__.co_filename)
            self.memory.comment = f"{file!a}"[1:-1] + f":{node.lineno}"
            self.memory.place = self.function.__code__, node.lineno
            try:
                # What follows an early exit goes inside the branches that do not take it.
                self._statement(node, statements[position + 1 :] if _exits(node) else [])
            except Refusal:
                raise
            except _FAULTS as error:
                raise refusal(self.function.__code__, node.lineno, str(error)) from None
            if _exits(node):
                return

    def _statement(self, node: ast.stmt, rest: Sequence[ast.stmt]) -> None:
        match node:
            case ast.Pass() | ast.Continue() | ast.AnnAssign(value=None):
                pass
            case ast.Expr(value):
                self.exact_value(value)
            case ast.Assign([ast.Name(name)], ast.BinOp(ast.Name(first) as left, op, right)) if name == first:
                self._rebind(name, op, self.exact_value(left), self.exact_value(right))
            case ast.Assign([ast.Name(name)], ast.Call() as call) if self._is_extreme_of(name, call):
                self._take_extreme(name, call)
            case ast.Assign([target], value) | ast.AnnAssign(target, _, value):
                self._assign(target, self.exact_value(value))
            case ast.Assign(targets, value):
                held = self.memory.hold(self.exact_value(value))
                for target in targets:
                    self._assign(target, held)
            case ast.AugAssign(target, op, value):
                self._update(target, op, value)
            case ast.If():
                self._branch(node, rest)
            case ast.For(orelse=[]):
                self._loop(node)
            case ast.Return(value) if not self._loops:
                self.variables.set(_RETURNED, self.exact_value(value))
            case ast.Return() | ast.For():
                raise Error("a loop cannot have a 'return' or an 'else'")
            case ast.Assert(test):
                if (holds := self.condition(test)) is not True:
                    raise Error("this assertion fails" if holds is False else "an assertion cannot depend on data")
            case _:
                raise unsupported(node)

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.variables.set(name, value)
            case ast.Tuple(targets) | ast.List(targets):
                items = self.memory.hold(self.unpacked(self.memory.hold(value)))
                if len(items) != len(targets):
                    raise Error(f"{len(items)} values cannot be unpacked into {len(targets)} names")
                for part, item in zip(targets, items, strict=True):
                    self._assign(part, item)
            case ast.Subscript(owner, key):
                array = as_array(self.value(owner))
                indexing.set_item(self.memory, array, self.key(key), mixed.stored(self.memory, value, array.type))
            case _:
                raise unsupported(target)

    def _combine(self, target: Array, op: ast.operator, operand: Any) -> bool:
        """Writes `+=` or `*=`, which the compiler can take for a reduction, if that means the same."""
        if (
            type(op) not in _COMBINING
            or isinstance(operand, Selection | Mixed)
            or target.storage is None
            or target.reads
        ):
            return False
        is_plain = target.type == wide(target.type) != "bool" and common_type(target, operand) == target.type
        if not is_plain or target.storage in as_array(operand).sources():
            return False
        term = self.memory.converted(operand, target.type)
        self.memory.update(
            target, self.operate(ast.USub(), term) if isinstance(op, ast.Sub) else term, _COMBINING[type(op)]
        )
        return True

    def _update(self, target: ast.expr, op: ast.operator, source: ast.expr) -> None:
        if isinstance(target, ast.Subscript):
            owner, key = as_array(self.value(target.value)), self.key(target.slice)
            old = self.item(owner, key)
            operand = mixed.stand_in(self.exact_value(source), old)
            is_current = not isinstance(old, Selection) and all(s.version == v for s, v in old.reads.items())
            if not (is_current and self._combine(indexing.select(self.memory, owner, key), op, operand)):
                new = self.operate(op, old, operand)
                if isinstance(old, Selection) or old.shape:
                    require_in_kind(owner, new)
                indexing.set_item(self.memory, owner, key, mixed.stored(self.memory, new, owner.type))
            return
        if not isinstance(target, ast.Name):
            raise unsupported(target)
        old, operand = self.exact_value(target), self.exact_value(source)
        if isinstance(old, Array) and not old.is_scalar:
            operand = mixed.settled(self.memory, operand, [old])
            if not self._combine(old, op, operand):
                self.update_in_kind(old, self.operate(op, old, operand))
            self.variables.note_update(target.id, operand)
        else:
            self._rebind(target.id, op, old, operand)

    def _rebind(self, name: str, op: ast.operator, old: Any, operand: Any) -> None:
        """`name = name op operand`"""
        sign = -1 if isinstance(op, ast.Sub) else 1
        symbol = _COMBINING.get(type(op))
        if not (symbol and self.variables.reduce(name, lambda cell, now: cell.accumulate(now, symbol, operand, sign))):
            self.variables.set(name, self.operate(op, old, operand))

    def _is_extreme_of(self, name: str, call: ast.Call) -> bool:
        """Whether it is Python's `max` or `min` of that variable and another value."""
        is_pair = len(call.args) == 2 and not call.keywords and not any(isinstance(x, ast.Starred) for x in call.args)
        has_name = name in map(ast.unparse, call.args)
        return is_pair and has_name and isinstance(call.func, ast.Name) and self.value(call.func) in (max, min)

    def _take_extreme(self, name: str, call: ast.Call) -> None:
        function, operands = self.value(call.func), [self.exact_value(x) for x in call.args]
        is_second = ast.unparse(call.args[0]) != name
        term = operands[0 if is_second else 1]
        if not self.variables.reduce(
            name, lambda cell, now: cell.take_extreme(now, function.__name__, term, is_second)
        ):
            is_known = all(map(is_number, operands))
            self.variables.set(
                name, function(*operands) if is_known else library.FUNCTIONS[function](self.memory, *operands)
            )

    def _rebound(self, statements: Sequence[ast.stmt]) -> list[str]:
        """The names that the statements may bind anew. `+=` on an array does not."""
        in_place = {node.target for node in walk(statements) if isinstance(node, ast.AugAssign)}
        names = [
            node.id
            for node in walk(statements)
            if isinstance(node, ast.Name)
            and isinstance(node.ctx, ast.Store)
            and not (node in in_place and self.variables.holds_array(node.id))
        ]
        return list(dict.fromkeys(names + [_RETURNED] * any(isinstance(node, ast.Return) for node in walk(statements))))

    def _branch(self, node: ast.If, rest: Sequence[ast.stmt]) -> None:
        truth = self.condition(node.test)
        if not isinstance(truth, Array):
            self._block([*(node.body if truth else node.orelse), *rest])
            return
        outer = self._site
        for taken in self.variables.branches((*outer, node), self._rebound([node, *rest]), truth):
            self._site = (*outer, taken)  # `rest` is translated once in each branch
            self._block([*(node.body if taken else node.orelse), *rest])
        self._site = outer

    def _loop(self, node: ast.For) -> None:
        items, outer = self.memory.hold(self.exact_value(node.iter)), self._site
        self._loops += 1
        if isinstance(items, tuple):
            for position, item in enumerate(items):
                self._site = (*outer, position)
                self._assign(node.target, item)
                self._block(node.body)
        else:
            self._counted_loop(node, items)
        self._loops -= 1
        self._site = outer

    def _counted_loop(self, node: ast.For, items: Any) -> None:
        bounds = items.bounds if isinstance(items, Range) else (library.FUNCTIONS[len](self.memory, items),)
        start, stop, step = library.range_bounds(self.memory, bounds)
        name = self.memory.fresh(
            node.target.id if isinstance(items, Range) and isinstance(node.target, ast.Name) else "n"
        )
        low, high = (start, stop - 1) if step.at_least(1) else (stop + 1, start)
        if low.at_least(high + 1):
            return
        ends = [end for bound in (0, *bounds[:2]) for end in span_of(bound)]
        span = min(ends), max(ends) - step.at_least(1)
        index = replace(integer(Index.of(Atom(name, low=low, high=high))), span=span)
        trips = int((high - low).at_least(0)), span[1] - span[0] + 1
        header = f"for {name} in {start.operand}..{stop.operand}" + ("" if str(step) == "1" else f" step {step}")
        with self.variables.loop((*self._site, node), self._rebound([node]), header, trips):
            self._assign(node.target, index if isinstance(items, Range) else self.item(items, index))
            self._block(node.body)
