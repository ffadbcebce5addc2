"""Any kernel as a PyTorch custom operator."""

from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef

from warploom import _native
from warploom._autograd import in_forward_mode
from warploom._errors import Error
from warploom._kernel import Kernel
from warploom._operators import empty_results
from warploom._text.array import is_float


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

    def run(*args: Any) -> Any:
        # PyTorch would drop the tangents, and has already hidden which arguments have one.
        if in_forward_mode():
            raise Error(f"the operator {name} has no forward-mode gradient, so it cannot run among dual tensors")
        return _native.call(kernel._program, args, None, kernel._sizes)

    def describe(*args: Any) -> Any:
        results = tuple(empty_results(kernel, args, kernel._sizes))
        return results[0] if len(results) == 1 else results or None

    written = [parameter.name for parameter in kernel.parameters if parameter.passing == "inout"]
    registered = torch.library.custom_op(name, run, mutates_args=written, schema=_schema(kernel))
    registered.register_fake(describe)
    return registered
