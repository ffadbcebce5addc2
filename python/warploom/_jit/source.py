"""A function's syntax tree, and the names that it takes from outside."""

import ast
import builtins
import functools
import inspect
import linecache
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from warploom._errors import Error


class Refusal(Error):
    """An error that already names its place in the user's file."""


def refusal(code: CodeType, line: int, message: str) -> Refusal:
    text = linecache.getline(code.co_filename, line).strip()
    return Refusal(f"{code.co_filename}:{line}: {message}" + (f"\n  {text}" if text else ""))


@functools.cache
def _parse(code: CodeType, _path: str) -> ast.FunctionDef:
    try:
        lines, first = inspect.getsourcelines(code)
    except OSError:
        message = f"the source of '{code.co_name}' cannot be read: define it in a file or a notebook"
        raise refusal(code, code.co_firstlineno, message) from None
    # Inside an `if`, any indentation is valid.
    indented = lines[0][0].isspace()
    tree = None if code.co_name == "<lambda>" else ast.parse("if 1:\n" * indented + "".join(lines))
    node = tree and next((n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)), None)
    if not isinstance(node, ast.FunctionDef):
        raise refusal(code, code.co_firstlineno, "only a function that is defined with 'def' can be compiled")
    return ast.increment_lineno(node, first - 1 - indented)


def definition_of(function: FunctionType) -> ast.FunctionDef:
    return _parse(function.__code__, function.__code__.co_filename)


def outer_value(function: FunctionType, name: str) -> Any:
    code = function.__code__
    if name in code.co_freevars and function.__closure__:
        return function.__closure__[code.co_freevars.index(name)].cell_contents
    if name not in code.co_varnames:
        for scope in (function.__globals__, vars(builtins)):
            if name in scope:
                return scope[name]
    raise Error(f"'{name}' is not defined here")


@dataclass(frozen=True)
class Capture:
    """An outer name, or an attribute of something outer, whose value a translation relies on."""

    owner: Any
    name: str
    is_attribute: bool
    value: Any

    @staticmethod
    def read(owner: Any, name: str, is_attribute: bool) -> Any:
        value = getattr(owner, name) if is_attribute else outer_value(owner, name)
        return frozen(value)

    def holds(self) -> bool:
        now = Capture.read(self.owner, self.name, self.is_attribute)
        return now is self.value or (
            type(now) is type(self.value) and repr(now) == repr(self.value) and now == self.value
        )


class FrozenList(tuple[Any, ...]):
    """Nothing can change a list during a translation. It differs from a tuple as an index."""

    identity: object
    """The same for two that are one list in Python. For a list from outside the function, it is that list."""

    def __new__(cls, items: Iterable[Any], identity: object = None) -> "FrozenList":
        self = super().__new__(cls, items)
        self.identity = object() if identity is None else identity
        return self

    def __repr__(self) -> str:
        return repr(list(self))


def sequence_like(model: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    """The same list or tuple, with its items in another form."""
    return FrozenList(items, model.identity) if isinstance(model, FrozenList) else tuple(items)


def frozen(value: Any) -> Any:
    """In a form that later changes to `value` do not reach."""
    if type(value) is list:
        return FrozenList(map(frozen, value), value)
    if type(value) is dict:
        return {key: frozen(item) for key, item in value.items()}
    if type(value) is set:
        return frozenset(value)
    return tuple(map(frozen, value)) if type(value) is tuple else value


def walk(statements: Sequence[ast.stmt]) -> Iterator[ast.AST]:
    return (node for statement in statements for node in ast.walk(statement))
