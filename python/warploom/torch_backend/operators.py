"""Any kernel as a PyTorch custom operator."""

import ast
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef

from warploom import _native
from warploom._autograd import in_forward_mode
from warploom._errors import Error
from warploom._kernel import Kernel
from warploom._libraries import DTYPE_NAMES
from warploom._text.array import is_float

_ARITHMETIC: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def _evaluate(extent: ast.expr, sizes: dict[str, Any]) -> Any:
    match extent:
        case ast.BinOp(left, op, right):
            return _ARITHMETIC[type(op)](_evaluate(left, sizes), _evaluate(right, sizes))
        case ast.Name(name) if name not in sizes:
            raise Error(f"an operator needs the size '{name}' to be a whole extent of an argument, or in sizes=")
        case ast.Name(name):
            return sizes[name]
    return ast.literal_eval(extent)


def _schema(kernel: Kernel) -> str:
    arguments = []
    for number, parameter in enumerate(p for p in kernel.parameters if p.passing != "out"):
        number_type = "float" if is_float(parameter.type) else "bool" if parameter.type == "bool" else "SymInt"
        kind = {"value": number_type, "in": "Tensor", "inout": f"Tensor(a{number}!)"}[parameter.passing]
        arguments.append(f"{kind} {parameter.name}")
    results = ["Tensor" for parameter in kernel.parameters if parameter.passing == "out"]
    return f"({', '.join(arguments)}) -> {results[0] if len(results) == 1 else '(' + ', '.join(results) + ')'}"


def custom_op(name: str, kernel: Kernel) -> CustomOpDef:
    """Registers `kernel` as the operator `name`, such as `mine::gemm`, which `torch.compile` and `torch.export` trace.

    Give it a gradient with the result's `register_autograd`.
    """
    shapes = _native.extents(kernel._program)

    def run(*args: Any) -> Any:
        # PyTorch would drop the tangents, and has already hidden which arguments have one.
        if in_forward_mode():
            raise Error(f"the operator {name} has no forward-mode gradient, so it cannot run among dual tensors")
        return _native.call(kernel._program, args, None, kernel._sizes)

    def describe(*args: Any) -> Any:
        sizes: dict[str, Any] = dict(kernel._sizes or {})
        tensors = [(x, shape) for x, shape in zip(args, shapes, strict=False) if isinstance(x, torch.Tensor)]
        for x, shape in reversed(tensors):
            sizes |= zip(shape, x.shape, strict=False)
        results = tuple(
            torch.empty(
                [_evaluate(ast.parse(extent, mode="eval").body, sizes) for extent in shape],
                dtype=getattr(torch, DTYPE_NAMES[parameter.type]),
                device=tensors[0][0].device if tensors else "cpu",
            )
            for parameter, shape in zip(kernel.parameters, shapes, strict=True)
            if parameter.passing == "out"
        )
        return results[0] if len(results) == 1 else results or None

    written = [parameter.name for parameter in kernel.parameters if parameter.passing == "inout"]
    registered = torch.library.custom_op(name, run, mutates_args=written, schema=_schema(kernel))
    registered.register_fake(describe)
    return registered
