"""The shapes of a kernel's results, from its arguments' shapes. These may be PyTorch's symbolic integers."""

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from warploom import _native
from warploom._errors import Error

if TYPE_CHECKING:
    from warploom._kernel import Kernel

_ARITHMETIC: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def _evaluate(extent: ast.expr, sizes: Mapping[str, Any]) -> Any:
    match extent:
        case ast.BinOp(left, op, right):
            return _ARITHMETIC[type(op)](_evaluate(left, sizes), _evaluate(right, sizes))
        case ast.Name(name) if name not in sizes:
            raise Error(f"tracing needs the size '{name}' to follow from an argument's extent, or to be in sizes=")
        case ast.Name(name):
            return sizes[name]
    return ast.literal_eval(extent)


def _solve(extent: ast.expr, value: Any, sizes: dict[str, Any]) -> None:
    """Binds the one unknown size in a sum or a product."""

    def is_known(part: ast.expr) -> bool:
        return all(node.id in sizes for node in ast.walk(part) if isinstance(node, ast.Name))

    match extent:
        case ast.Name(name):
            sizes.setdefault(name, value)
        case ast.BinOp(left, op, right) if is_known(left) != is_known(right):
            known, unknown = (left, right) if is_known(left) else (right, left)
            other = _evaluate(known, sizes)
            if isinstance(op, ast.Add):
                _solve(unknown, value - other, sizes)
            elif isinstance(op, ast.Sub):
                _solve(unknown, value + other if unknown is left else other - value, sizes)
            elif isinstance(op, ast.Mult) and other != 0:
                _solve(unknown, value // other, sizes)


def result_shapes(kernel: "Kernel", args: Sequence[Any], given: Mapping[str, Any] | None) -> list[list[Any]]:
    shapes = [[ast.parse(extent, mode="eval").body for extent in shape] for shape in _native.extents(kernel._program)]
    axes = [axis for shape, x in zip(shapes, args, strict=False) if shape for axis in zip(shape, x.shape, strict=False)]
    sizes = dict(given or {})
    for extent, value in sorted(axes, key=lambda axis: not isinstance(axis[0], ast.Name)) * 2:
        _solve(extent, value, sizes)
    return [[_evaluate(extent, sizes) for extent in shape] for shape in shapes[len(args) :]]
