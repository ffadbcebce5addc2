"""Translates a call of a Python function, statement by statement. The functions that it calls are inlined."""

import ast
import inspect
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

from warploom._errors import Error
from warploom._jit import indexing, library, mixed, recipes
from warploom._jit.cells import Carried, Kind, Restart, Site
from warploom._jit.checks import span_of
from warploom._jit.expressions import Expressions, Range, require_in_kind, unsupported
from warploom._jit.memory import MOST_TRIPS, Memory
from warploom._jit.source import Capture, FrozenList, Refusal, definition_of, frozen, refusal, walk
from warploom._jit.swaps import Swaps
from warploom._jit.values import Mixed, Selection, as_array, common_type, is_number
from warploom._jit.variables import Variables
from warploom._jit.walks import Walk, items_of
from warploom._text.array import Array, integer, wide
from warploom._text.index import Atom, Index

_RETURNED = "return value"
_WRITTEN_OUT = "written out"
"""Carried at a loop whose every iteration is translated apart."""
_MOST_WRITTEN_OUT = 64
_COMBINING = {ast.Add: "+=", ast.Sub: "+=", ast.Mult: "*="}
# What Python and NumPy raise on bad operands.
_FAULTS = (ValueError, TypeError, ArithmeticError, LookupError, AttributeError)


def _exits(node: ast.stmt) -> bool:
    """Whether it may skip the statements after it. A `break` does too, but the language sees to that."""
    if isinstance(node, ast.If):
        return any(map(_exits, node.body + node.orelse))
    return isinstance(node, ast.Return | ast.Continue)


def _breaks(statements: Sequence[ast.stmt]) -> bool:
    """Whether they hold a `break` for the loop around them."""
    return any(
        isinstance(node, ast.Break) or (isinstance(node, ast.If) and _breaks(node.body + node.orelse))
        for node in statements
    )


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
        self._conditions: int = caller._conditions if caller else 0
        """How many loops and branches that the kernel decides are around the present statement."""
        self._is_recipe = function.__module__ == recipes.__name__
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

    def _block(self, statements: Sequence[ast.stmt], swaps: Swaps | None = None) -> None:
        for position, node in enumerate(statements):
            # What goes wrong in a recipe is reported at the user's call.
            if not self._is_recipe:
                self.memory.move_to(self.function.__code__, node.lineno)
            place = self.memory.place
            assert place is not None
            try:
                # What follows an early exit goes inside the branches that do not take it.
                self._statement(node, statements[position + 1 :] if _exits(node) else [])
                if swaps is not None and node in swaps.statements:
                    swaps.note()
            except Refusal:
                raise
            except _FAULTS as error:
                raise refusal(*place, str(error)) from None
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
                if not self._took_if_better(node):
                    self._branch(node, rest)
            case ast.For(orelse=[]):
                self._loop(node)
            case ast.While(orelse=[]):
                self._while(node)
            case ast.Break():
                self.memory.line("break")
            case ast.Raise(ast.Call(_, [ast.Constant(str(message))]) | (ast.Name(message))):
                if not self._conditions:
                    raise Error(message)
                self.memory.fail_if(as_array(True), message)
            case ast.Return(value) if not self._loops:
                self.variables.set(_RETURNED, self.exact_value(value))
            case ast.Return() | ast.For() | ast.While():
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
                items = self.unpacked(value if isinstance(value, tuple) else self.memory.hold(value))
                if len(items) != len(targets):
                    raise Error(f"{len(items)} values cannot be unpacked into {len(targets)} names")
                stems = [part.id if isinstance(part, ast.Name) else "t" for part in targets]
                for part, item in zip(targets, list(map(self.memory.hold, items, stems)), strict=True):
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
        elif isinstance(old, Selection):
            self._update_selection(target.id, old, self.operate(op, old, operand))
        elif isinstance(old, FrozenList) and isinstance(old.identity, list):
            raise Error("a list from outside the function cannot be updated in place")
        elif isinstance(old, FrozenList) and self.variables.is_visible(old.identity, besides=target.id):
            raise Error("a list cannot be updated in place while it has two names")
        else:
            self.variables.require_number(target.id)
            self._rebind(target.id, op, old, operand)

    def _update_selection(self, name: str, old: Selection, new: Selection) -> None:
        """It has no memory to update, so the name gets the new values."""
        if self.variables.is_visible(old.identity, besides=name):
            raise Error("what a mask selects cannot be updated in place while it has two names")
        require_in_kind(old.values, new)
        self.variables.set(name, replace(new, values=self.memory.converted(new.values, old.values.type)))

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

    def _took_if_better(self, node: ast.If) -> bool:
        """Tries `if term > name: name = term` and its kin as `name = max(name, term)`."""
        match node:
            case ast.If(ast.Compare(left, [ast.Gt() | ast.Lt() as op], [right]), [ast.Assign([ast.Name(name)], x)], []):
                sides, own = [ast.unparse(left), ast.unparse(right)], [ast.unparse(x), name]
                if own in (sides, sides[::-1]) and not any(isinstance(part, ast.Call) for part in ast.walk(x)):
                    which = "max" if isinstance(op, ast.Gt) == (sides == own) else "min"
                    return self.variables.reduce(
                        name, lambda cell, now: cell.take_extreme(now, which, self.exact_value(x), False)
                    )
        return False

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
        self._conditions += 1
        for taken in self.variables.branches((*outer, node), self._rebound([node, *rest]), truth):
            self._site = (*outer, taken)  # `rest` is translated once in each branch
            self._block([*(node.body if taken else node.orelse), *rest])
        self._site = outer
        self._conditions -= 1

    def _loop(self, node: ast.For) -> None:
        items = items_of(self, node.iter)
        if isinstance(items, tuple) and _breaks(node.body):
            raise Error("a loop over a tuple cannot have a 'break'")
        with self.variables.keeping(items.arrays if isinstance(items, Walk) else items):
            if isinstance(items, tuple):
                self._written_out(node, items)
            else:
                self._counted_loop(node, items)

    def _written_out(self, node: ast.For, items: Sequence[Any]) -> None:
        outer = self._site
        self._loops += 1
        for position, item in enumerate(items):
            self._site = (*outer, position)
            self._assign(node.target, item)
            self._block(node.body)
        self._loops -= 1
        self._site = outer

    def _counted_loop(self, node: ast.For, items: Any) -> None:
        if isinstance(items, Walk):
            bounds: tuple[Any, ...] = (integer(items.count),)
        else:
            bounds = items.bounds if isinstance(items, Range) else (library.FUNCTIONS[len](self.memory, items),)
        start, stop, step = library.range_bounds(self.memory, bounds)
        is_known = start.value is not None and stop.value is not None and step.value is not None
        values = range(start.value or 0, stop.value or 0, step.value or 1) if is_known else None
        site = (*self._site, node)
        if values is not None and (site, _WRITTEN_OUT) in self._carried:
            self.memory.written_out += 1
            self._written_out(node, values)
            self.memory.written_out -= 1
            return
        name = self.memory.fresh(
            node.target.id if isinstance(items, Range) and isinstance(node.target, ast.Name) else "n"
        )
        low, high = (start, stop - 1) if step.at_least(1) else (stop + 1, start)
        if low.at_least(high + 1):
            return
        ends = [end for bound in (0, *bounds[:2]) for end in span_of(bound)]
        span = min(ends), max(ends) - step.at_least(1)
        counter = Atom(name, low=low, high=high)
        if (
            values is not None
            and len(values) <= _MOST_WRITTEN_OUT
            and isinstance(items, Range)
            and not _breaks(node.body)
        ):
            self.memory.unrollers[counter] = partial(self._restart_written_out, site)
        swaps = Swaps(site, node.body, self.memory, self.variables, self._rebound)

        def begin(phase: int) -> str:
            place = Index.of(counter) + step * phase
            if phase:
                self.memory.line(f"let {(later := self.memory.fresh(name))} = {place}")
                place = Index.of(Atom(later, low=low, high=high))
            index = replace(integer(place), span=span)
            if isinstance(items, Walk):
                self._assign(node.target, items.item(place))
            else:
                self._assign(node.target, index if isinstance(items, Range) else self.item(items, index))
            return f"{Index.of(counter) + step * (phase + 1)} {'<' if step.at_least(1) else '>'} {stop}"

        stride = step * swaps.period
        header = f"for {name} in {start.operand}..{stop.operand}" + ("" if str(stride) == "1" else f" step {stride}")
        self._repeat(node, header, (int((high - low).at_least(0)), span[1] - span[0] + 1), swaps, begin)
        swaps.finish(None if values is None or _breaks(node.body) else len(values))

    def _restart_written_out(self, site: Site) -> None:
        self._carried[site, _WRITTEN_OUT] = Kind()
        raise Restart

    def _while(self, node: ast.While) -> None:
        if (truth := self.condition(node.test)) is False:
            return
        flag = self.memory.declare("goes_on", "bool", ())
        self.memory.store(flag, as_array(truth))
        swaps = Swaps((*self._site, node), node.body, self.memory, self.variables, self._rebound)

        def test_again() -> None:
            if not self._is_recipe:
                self.memory.move_to(self.function.__code__, node.lineno)
            if (again := self.condition(node.test)) is True and not _breaks(node.body):
                raise Error("nothing ends this loop")
            self.memory.store(flag, as_array(again))

        self._repeat(node, f"while {flag.at(())}", (0, MOST_TRIPS), swaps, lambda _: flag.at(()), test_again)
        swaps.finish(None)

    def _repeat(
        self,
        node: ast.For | ast.While,
        header: str,
        trips: tuple[int, int],
        swaps: Swaps,
        begin: Callable[[int], str],
        end: Callable[[], None] = lambda: None,
    ) -> None:
        """Writes the body once for each phase of the swaps. `begin` gives the condition for the next phase to run."""
        outer = self._site
        rebound = [name for name in self._rebound([node]) if name not in swaps.names]
        ends_anywhere = swaps.period > 1 or _breaks(node.body)
        self._loops += 1
        self._conditions += 1
        with self.variables.loop((*outer, node), rebound, header, trips, ends_anywhere), ExitStack() as phases:
            for phase in range(swaps.period):
                self._site = (*outer, (node, phase))
                goes_on = begin(phase)
                self._block(node.body, swaps)
                end()
                if phase + 1 < swaps.period:
                    phases.enter_context(self.memory.nested(f"if {goes_on}"))
        self._conditions -= 1
        self._loops -= 1
        self._site = outer
