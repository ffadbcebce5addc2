"""`torch.ops.warploom.einsum`, which `warploom.einsum` goes through when PyTorch traces it."""

import json
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch

from warploom import _native
from warploom._autograd import differentiable_call, in_forward_mode
from warploom._einsum_kernels import einsum_kernel
from warploom._errors import Error
from warploom._kernel import Kernel
from warploom._libraries import DTYPE_NAMES, type_of
from warploom._text.labels import einsum_labels


def _result_dtype(subscripts: str, operands: Sequence[torch.Tensor], dtype: torch.dtype | None) -> torch.dtype:
    described = tuple((x.dtype, (1,) * x.dim()) for x in operands)
    result = einsum_kernel(subscripts, described, dtype, ("interpreter", False, ())).parameters[-1]
    found: torch.dtype = getattr(torch, DTYPE_NAMES[result.type])
    return found


@torch.library.custom_op("warploom::einsum", mutates_args=())
def einsum(
    subscripts: str,
    operands: Sequence[torch.Tensor],
    dtype: torch.dtype | None,
    target: str,
    emulate: bool,
    settings: str,
) -> torch.Tensor:
    """`settings` is a JSON object."""
    if in_forward_mode():
        raise Error("torch.ops.warploom.einsum has no forward-mode gradient: call warploom.einsum")
    compiled = _kernel_for(subscripts, operands, dtype, (target, emulate, settings))
    result: torch.Tensor = _native.call(compiled._program, tuple(operands), None, None)
    return result


@einsum.register_fake
def _(subscripts: str, operands: Sequence[torch.Tensor], dtype: torch.dtype | None, *_options: Any) -> torch.Tensor:
    inputs, output = einsum_labels(subscripts, [x.dim() for x in operands])
    extents: dict[Hashable, int] = {}
    for x, labels in zip(operands, inputs, strict=True):
        extents |= {label: extent for label, extent in zip(labels, x.shape, strict=True) if extents.get(label, 1) == 1}
    return operands[0].new_empty([extents[label] for label in output], dtype=_result_dtype(subscripts, operands, dtype))


def _kernel_for(subscripts: str, operands: Sequence[torch.Tensor], dtype: torch.dtype | None, options: Any) -> Kernel:
    """Extents only say which axes broadcast and which order is cheapest, so a symbolic one may go by its hint."""
    target, emulate, settings = options
    described = tuple(
        (x.dtype, tuple(n if isinstance(n, int) else n.node.hint or 2 for n in x.shape)) for x in operands
    )
    return einsum_kernel(subscripts, described, dtype, (target, emulate, tuple(json.loads(settings).items())))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.subscripts, operands, ctx.dtype, *ctx.options = inputs
    ctx.save_for_backward(*operands)


def _backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
    operands, needed = ctx.saved_tensors, ctx.needs_input_grad[1]
    kernel = _kernel_for(ctx.subscripts, operands, ctx.dtype, ctx.options)
    wrt = [parameter.name for parameter, wanted in zip(kernel.parameters, needed, strict=False) if wanted]
    found = iter(differentiable_call(kernel.grad(wrt), [*operands, gradient]))
    return None, [next(found) if wanted else None for wanted in needed], None, None, None, None


einsum.register_autograd(_backward, setup_context=_remember)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _transformed(subscripts: str, operands: Sequence[torch.Tensor], dtype: torch.dtype | None, options: Any) -> Any:
    """Dual tensors and `torch.func` need rules that a custom operator cannot have."""
    return differentiable_call(_kernel_for(subscripts, operands, dtype, options), operands)[0]


def traced_einsum(
    subscripts: str, operands: Sequence[Any], dtype: Any, target: str, emulate: bool, settings: Any
) -> Any:
    if dtype is not None and not isinstance(dtype, torch.dtype):
        dtype = getattr(torch, DTYPE_NAMES.get(dtype, None) or DTYPE_NAMES[type_of(np.dtype(dtype))])
    options = (target, emulate, json.dumps(dict(settings)) if settings else "{}")
    if torch.autograd.forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        return _transformed(subscripts, operands, dtype, options)
    return einsum(subscripts, list(operands), dtype, *options)
