"""Translates Python expressions."""

import ast
import inspect
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from warploom._errors import Error
from warploom._jit import arranging, indexing, library, mixed, reductions
from warploom._jit.arithmetic import apply_operator
from warploom._jit.memory import Memory
from warploom._jit.recipes import RECIPES
from warploom._jit.source import Capture, FrozenList, sequence_like
from warploom._jit.ufuncs import apply_ufunc
from warploom._jit.values import Mixed, Selection, as_array, common_type, is_number, known_integer
from warploom._jit.variables import Variables
from warploom._libraries import numpy_dtype
from warploom._text.array import Array, formula

OPERATORS: dict[type[ast.AST], tuple[Callable[..., Any], np.ufunc]] = {
    ast.Add: (operator.add, np.add),
    ast.Sub: (operator.sub, np.subtract),
    ast.Mult: (operator.mul, np.multiply),
    ast.Div: (operator.truediv, np.divide),
    ast.FloorDiv: (operator.floordiv, np.floor_divide),
    ast.Mod: (operator.mod, np.remainder),
    ast.Pow: (operator.pow, np.power),
    ast.MatMult: (operator.matmul, np.matmul),
    ast.BitAnd: (operator.and_, np.bitwise_and),
    ast.BitOr: (operator.or_, np.bitwise_or),
    ast.BitXor: (operator.xor, np.bitwise_xor),
    ast.LShift: (operator.lshift, np.left_shift),
    ast.RShift: (operator.rshift, np.right_shift),
    ast.USub: (operator.neg, np.negative),
    ast.UAdd: (operator.pos, np.positive),
    ast.Invert: (operator.invert, np.invert),
    ast.Eq: (operator.eq, np.equal),
    ast.NotEq: (operator.ne, np.not_equal),
    ast.Lt: (operator.lt, np.less),
    ast.LtE: (operator.le, np.less_equal),
    ast.Gt: (operator.gt, np.greater),
    ast.GtE: (operator.ge, np.greater_equal),
}

_PHRASES = {
    "FunctionDef": "a nested function",
    "ListComp": "a comprehension",
    "GeneratorExp": "a generator",
    "JoinedStr": "an f-string",
}


def unsupported(node: ast.AST) -> Error:
    kind = type(node).__name__
    return Error(f"{_PHRASES.get(kind, repr(kind.lower()))} is not supported")


@dataclass(frozen=True)
class Method:
    name: str
    owner: Any


@dataclass(frozen=True)
class Range:
    bounds: tuple[Any, ...]


def is_symbolic(value: Any) -> bool:
    return any(map(is_symbolic, value)) if isinstance(value, tuple) else isinstance(value, Array | Selection | Mixed)


def _arrays_among(values: Iterable[Any]) -> list[Array]:
    arrays = (x.values if isinstance(x, Selection) else x for x in values)
    return [x for x in arrays if isinstance(x, Array) and x.shape]


def _known(value: Any) -> Any:
    """With numbers in place of the integers that this call's arguments decide."""
    if isinstance(value, tuple):
        return sequence_like(value, map(_known, value))
    if isinstance(value, Array) and value.index is not None and value.index.value is not None:
        return value.index.value
    return value


class Expressions:
    def __init__(self, memory: Memory, function: FunctionType, variables: Variables, captures: list[Capture]) -> None:
        self.memory = memory
        self.function = function
        self.variables = variables
        self.captures = captures

    def inline(self, function: FunctionType, call: ast.Call, args: list[Any], named: dict[str, Any]) -> Any:
        raise NotImplementedError

    def value(self, node: ast.expr | None) -> Any:
        return mixed.settled(self.memory, self.exact_value(node))

    def exact_value(self, node: ast.expr | None) -> Any:
        """It may be a `Mixed`, or a tuple with some."""
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.variables.get(name) if name in self.variables else self._capture(self.function, name, False)
            case ast.Tuple(items):
                return tuple(self._values(items))
            case ast.List(items):
                return FrozenList(self._values(items))
            case ast.Slice(lower, upper, step):
                return slice(self.value(lower), self.value(upper), self.value(step))
            case ast.UnaryOp(ast.Not(), operand):
                return self._negation(self.condition(operand))
            case ast.UnaryOp(op, operand):
                return self.operate(op, self.exact_value(operand))
            case ast.BinOp(left, op, right):
                return self.operate(op, self.exact_value(left), self.exact_value(right))
            case ast.Compare(left, ops, rest):
                return self._compare(self.exact_value(left), ops, rest)
            case ast.BoolOp(op, operands):
                return self._short_circuit(isinstance(op, ast.And), operands, self.exact_value)
            case ast.IfExp(test, then, otherwise):
                return mixed.choose(
                    self.memory,
                    self.condition(test),
                    lambda: self.exact_value(then),
                    lambda: self.exact_value(otherwise),
                )
            case ast.Attribute(owner, name):
                return self._attribute(self.value(owner), name)
            case ast.Subscript(owner, key):
                return self.item(self.exact_value(owner), self.key(key))
            case ast.Call():
                return self._call(node)
        raise unsupported(node)

    def condition(self, node: ast.expr) -> Array | bool:
        if isinstance(node, ast.BoolOp):
            return self._truth(self._short_circuit(isinstance(node.op, ast.And), node.values, self.condition))
        return self._truth(self.exact_value(node))

    def key(self, node: ast.expr) -> Any:
        return library.as_key(self.memory, self.value(node))

    def item(self, owner: Any, key: Any) -> Any:
        if owner is np.mgrid:
            return arranging.grid(self.memory, key)
        if isinstance(owner, tuple):
            if isinstance(key, slice):
                items = owner[slice(*_known((key.start, key.stop, key.step)))]
                return FrozenList(items) if isinstance(owner, FrozenList) else items
            return owner[known_integer(key, "a tuple's index")]
        return indexing.get_item(self.memory, as_array(mixed.settled(self.memory, owner)), key)

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        if type(op) not in OPERATORS:
            raise unsupported(op)
        python, ufunc = OPERATORS[type(op)]
        if any(isinstance(x, tuple) for x in operands):
            # Repeating a tuple gives its arrays second names, so they need memory first.
            operands = tuple(self.memory.hold(x) if isinstance(x, tuple) else _known(x) for x in operands)
        if any(isinstance(x, Mixed) for x in operands):
            return self._operate_on_mixed(op, operands)
        if not any(isinstance(x, Array | Selection) for x in operands):
            if any(isinstance(x, np.ndarray) for x in operands):
                raise Error("an array from outside the function must be passed as an argument")
            result = python(*operands)
            is_list = isinstance(result, tuple) and any(isinstance(x, FrozenList) for x in operands)
            return FrozenList(result) if is_list else result
        if ufunc is np.matmul:
            return reductions.matmul(self.memory, *operands)
        return apply_operator(self.memory, ufunc, *operands)

    def _operate_on_mixed(self, op: ast.AST, operands: tuple[Any, ...]) -> Any:
        operands = tuple(map(mixed.stand_in, operands, reversed(operands))) if len(operands) == 2 else operands
        if arrays := _arrays_among(operands):
            if isinstance(op, ast.cmpop):
                return self.operate(op, *(mixed.for_comparison(x) for x in operands))
            return self.operate(op, *mixed.settled(self.memory, operands, arrays))
        operands = self.memory.hold(operands) if any(isinstance(x, Mixed) for x in operands) else operands
        result = mixed.by_case(self.memory, partial(self.operate, op), operands)
        wider = mixed.widest(result.cases) if isinstance(result, Mixed) else None
        if wider in (("f32", False), ("f64", False)) and isinstance(
            op, ast.Add | ast.Sub | ast.Mult | ast.Div | ast.USub
        ):
            # The float that stands in differs only by rounding, so its result need not ask which case holds.
            floats = [x.cases.get(wider) if isinstance(x, Mixed) else x for x in operands]
            if all(x is not None for x in floats):
                return Mixed(result.tag, result.cases | {wider: self.operate(op, *floats)})
        return result

    def _capture(self, owner: Any, name: str, is_attribute: bool) -> Any:
        value = Capture.read(owner, name, is_attribute)
        self.captures.append(Capture(owner, name, is_attribute, value))
        return value

    def _values(self, nodes: list[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            values += (
                self.unpacked(self.exact_value(node.value))
                if isinstance(node, ast.Starred)
                else [self.exact_value(node)]
            )
        return values

    def unpacked(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, tuple):
            return value
        count = known_integer(library.FUNCTIONS[len](self.memory, value), "the length of what is unpacked")
        return tuple(self.item(value, n) for n in range(count))

    def _truth(self, value: Any) -> Array | bool:
        if isinstance(value, Mixed):
            return self._truth(mixed.by_case(self.memory, self._truth, [value]))
        value = _known(value)
        if not isinstance(value, Array | Selection | np.ndarray):
            return bool(value)
        if as_array(value).shape:
            raise Error("the truth of an array is ambiguous; use any(), all() or numpy.where")
        return replace(indexing.copy_of(self.memory.converted(value, "bool")), weak=True)

    @staticmethod
    def _negation(truth: Array | bool) -> Array | bool:
        return replace(formula("(not {0})", "bool", (), truth), weak=True) if isinstance(truth, Array) else not truth

    def _compare(self, left: Any, ops: list[ast.cmpop], rest: list[ast.expr]) -> Any:
        op, right = ops[0], self.exact_value(rest[0])
        a, b = _known(left), _known(right)
        if isinstance(op, ast.Is | ast.IsNot) and isinstance(a, tuple | dict | frozenset) and type(a) is type(b):
            raise Error("'is' cannot compare two lists, tuples, sets or dictionaries")
        if isinstance(op, ast.Is | ast.IsNot) and (a is None or b is None or not is_symbolic((a, b))):
            result = (a is b) == isinstance(op, ast.Is)
        elif isinstance(op, ast.Eq | ast.NotEq) and isinstance(a, str) != isinstance(b, str) and is_symbolic((a, b)):
            result = isinstance(op, ast.NotEq)
        elif isinstance(op, ast.In | ast.NotIn) and not is_symbolic((a, b)):
            result = (a in b) == isinstance(op, ast.In)
        elif not is_symbolic((a, b)):
            result = self.operate(op, a, b)
        elif isinstance(a, tuple) or isinstance(b, tuple):
            raise Error("tuples can only be compared if the call's shapes and integers decide them")
        else:
            result = self.operate(op, left, right)
        if len(ops) == 1:
            return result
        return mixed.choose(
            self.memory, self._truth(result), lambda: self._compare(right, ops[1:], rest[1:]), lambda: False
        )

    def _short_circuit(self, is_and: bool, operands: list[ast.expr], evaluate: Callable[[ast.expr], Any]) -> Any:
        first = evaluate(operands[0])
        if len(operands) == 1:
            return first
        truth, rest = self._truth(first), partial(self._short_circuit, is_and, operands[1:], evaluate)
        if isinstance(truth, Array) and isinstance(first, Array) and first.type == "bool" and first.weak:
            first = not is_and
        return (
            mixed.choose(self.memory, truth, rest, lambda: first)
            if is_and
            else mixed.choose(self.memory, truth, lambda: first, rest)
        )

    def _attribute(self, owner: Any, name: str) -> Any:
        if not isinstance(owner, Array | Selection):
            return self._capture(owner, name, True)
        if name in library.ATTRIBUTES:
            return library.ATTRIBUTES[name](self.memory, as_array(owner))
        if name not in library.METHODS:
            raise Error(f"an array's '{name}' is not supported")
        return Method(name, owner)

    def _call(self, node: ast.Call) -> Any:
        callee, args = self.value(node.func), self._values(node.args)
        if any(keyword.arg is None for keyword in node.keywords):
            raise Error("'**' arguments are not supported")
        named = {str(keyword.arg): self.exact_value(keyword.value) for keyword in node.keywords}
        if callee is range:
            return Range(tuple(self.memory.hold(bound, "bound") for bound in mixed.settled(self.memory, tuple(args))))
        name = ast.unparse(node.func)
        if isinstance(callee, Method):
            return self._translated(name, library.METHODS[callee.name], [callee.owner, *args], named)
        if isinstance(callee, np.ufunc) and len(args) == callee.nin + 1:
            named["out"] = args.pop()
        if callee is np.dtype and not is_symbolic(tuple(args)):
            return np.dtype(*args)
        is_plain = isinstance(callee, np.ufunc) or inspect.isbuiltin(callee) or callee in (int, float, complex, bool)
        if is_plain and args and all(map(is_number, args)) and not named and _folds(callee):
            return callee(*args)
        if (translation := _translation_of(callee)) is not None:
            if callee in (min, max) and not named:
                return translation(self.memory, *args)
            if not named and not _arrays_among(args) and (callee in np.ScalarType or (is_plain and _folds(callee))):
                if isinstance(callee, np.ufunc) and len(args) == 2:
                    args = list(map(mixed.stand_in, args, reversed(args)))
                return mixed.by_case(
                    self.memory, lambda *cases: self._translated(name, translation, list(cases), {}), args
                )
            return self._translated(name, translation, args, named)
        # `functools.wraps` copies `py_func` to a wrapper, which must not be skipped.
        own = callee if isinstance(callee, FunctionType) else getattr(callee, "py_func", callee)
        function = RECIPES.get(callee) or own
        if not isinstance(function, FunctionType) or function.__module__.partition(".")[0] == "numpy":
            raise Error(f"'{name}' is not supported")
        if callee in RECIPES:
            _require_arguments(name, function, args, named)
        elif function not in RECIPES.values():
            for part in ("__code__", "__defaults__", "__kwdefaults__"):
                self._capture(function, part, True)
        return self.inline(function, node, args, named)

    def _translated(self, name: str, translation: Callable[..., Any], args: list[Any], named: dict[str, Any]) -> Any:
        beside = [x for x in _arrays_among(args) if x.type != "bool"]
        args = list(mixed.settled(self.memory, tuple(args), beside))
        named = {key: mixed.settled(self.memory, value) for key, value in named.items()}
        out = named.pop("out", None)
        _require_arguments(name, translation, [self.memory, *args], named)
        if is_symbolic(named.get("keepdims")):
            raise Error("keepdims must be a constant")
        if out is not None and translation in library.WIDENED_BY_OUT and "dtype" not in named:
            args = [x.cast(common_type(x, out)) if isinstance(x, Array) and not x.weak else x for x in args]
        result = translation(self.memory, *args, **named)
        if out is None:
            return result
        self.update_in_kind(as_array(out), result)
        return out

    def update_in_kind(self, target: Array, value: Any) -> None:
        require_in_kind(target, value)
        self.memory.update(target, value)


def require_in_kind(target: Array, value: Any) -> None:
    """NumPy's rule for `out=` and for `+=` on an array."""
    source = value.values if isinstance(value, Selection) else as_array(value)
    kinds = ["bool", "u", "i", "f", "c"]
    rank = [next(n for n, kind in enumerate(kinds) if kind in x.type) for x in (source, target)]
    if rank[0] > rank[1]:
        raise Error(
            f"a result of {numpy_dtype(source.type)} cannot be stored in place "
            f"in an array of {numpy_dtype(target.type)}"
        )


def _require_arguments(name: str, function: Callable[..., Any], args: list[Any], named: dict[str, Any]) -> None:
    try:
        inspect.signature(function).bind(*args, **named)
    except TypeError as error:
        raise Error(f"'{name}' is not supported with these arguments: {error}") from None


def _folds(callee: Any) -> bool:
    return (
        isinstance(callee, np.ufunc)
        or callee.__module__ == "math"
        or callee in (abs, min, max, pow, round, int, float, complex, bool)
    )


def _translation_of(callee: Any) -> Callable[..., Any] | None:
    if callee in library.FUNCTIONS:
        return library.FUNCTIONS[callee]
    if isinstance(callee, np.ufunc):
        return lambda memory, *operands: apply_ufunc(memory, callee, *operands)
    if isinstance(ufunc := getattr(callee, "__self__", None), np.ufunc) and callee.__name__ in ("outer", "at"):
        return partial(library.ufunc_outer if callee.__name__ == "outer" else library.ufunc_at, ufunc)
    return None
