"""How Dynamo meets a kernel call. Importing Dynamo takes seconds, so only a call that it follows imports this."""

from typing import Any

import torch

from warploom._autograd import call_on_tensors, eager_call
from warploom._kernel import Kernel, Sizes, kernel_of_recipe


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _kernel_call(recipe: str, names: tuple[str, ...], values: tuple[int, ...], *args: Any) -> tuple[torch.Tensor, ...]:
    return call_on_tensors(kernel_of_recipe(recipe), args, dict(zip(names, values, strict=True)))


_outside_graph = torch.compiler.disable(eager_call)


def followed_call(kernel: Kernel, args: tuple[Any, ...], out: Any, sizes: Sizes | None) -> Any:
    """One node of the graph, which AOTAutograd opens. Arrays of other libraries, and `out=`, break the graph."""
    inputs = [parameter for parameter in kernel.parameters if parameter.passing != "out"]
    arrays = [x for x, parameter in zip(args, inputs, strict=False) if parameter.passing != "value"]
    if (
        out is not None
        or len(args) != len(inputs)
        or not arrays
        or not all(isinstance(x, torch.Tensor) for x in arrays)
    ):
        return _outside_graph(kernel, args, out, sizes)
    results = _kernel_call(kernel._recipe, tuple((sizes or {}).keys()), tuple((sizes or {}).values()), *args)
    return results[0] if len(results) == 1 else results or None
