"""`torch.ops.warploom.einsum`, which `warploom.einsum` goes through under autograd and `torch.compile`."""

import json
import string
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch

from warploom._einsum import einsum_kernel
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
    described = tuple((x.dtype, x.shape) for x in operands)
    result: torch.Tensor = einsum_kernel(
        subscripts, described, dtype, (target, emulate, tuple(json.loads(settings).items()))
    )(*operands)
    return result


@einsum.register_fake
def _(subscripts: str, operands: Sequence[torch.Tensor], dtype: torch.dtype | None, *_options: Any) -> torch.Tensor:
    inputs, output = einsum_labels(subscripts, [x.dim() for x in operands])
    extents: dict[Hashable, int] = {}
    for x, labels in zip(operands, inputs, strict=True):
        extents |= {label: extent for label, extent in zip(labels, x.shape, strict=True) if extents.get(label, 1) == 1}
    return operands[0].new_empty([extents[label] for label in output], dtype=_result_dtype(subscripts, operands, dtype))


def _spelled(inputs: Sequence[Sequence[Hashable]], output: Sequence[Hashable]) -> str:
    letters = dict(
        zip(dict.fromkeys(label for labels in inputs for label in labels), string.ascii_letters, strict=False)
    )
    return (
        ",".join("".join(letters[a] for a in labels) for labels in inputs) + "->" + "".join(letters[a] for a in output)
    )


def _gradient(
    x: torch.Tensor,
    labels: list[Hashable],
    others: list[torch.Tensor],
    their_labels: list[list[Hashable]],
    options: Any,
) -> torch.Tensor:
    """The product of all the others, summed over the axes that `x` lacks or broadcasts along."""
    seen = {label for theirs in their_labels for label in theirs}
    kept = [
        label
        for axis, label in enumerate(labels)
        if label in seen and x.shape[axis] != 1 and labels.index(label) == axis
    ]
    total: torch.Tensor = einsum(_spelled(their_labels, kept), others, x.dtype, *options)
    total = total[
        tuple(slice(None) if a in kept and labels.index(a) == axis else None for axis, a in enumerate(labels))
    ]
    for axis, label in enumerate(labels):
        if (first := labels.index(label)) != axis:
            diagonal = torch.eye(x.shape[axis], dtype=torch.bool, device=x.device)
            total = total.where(diagonal[tuple(slice(None) if n in (first, axis) else None for n in range(x.dim()))], 0)
    return total.expand(x.shape)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.subscripts, operands, _, *ctx.options = inputs
    ctx.save_for_backward(*operands)


def _backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
    operands = list(ctx.saved_tensors)
    inputs, output = einsum_labels(ctx.subscripts, [x.dim() for x in operands])
    gradients = [
        _gradient(
            x,
            inputs[n],
            [gradient, *operands[:n], *operands[n + 1 :]],
            [output, *inputs[:n], *inputs[n + 1 :]],
            ctx.options,
        )
        if ctx.needs_input_grad[1][n]
        else None
        for n, x in enumerate(operands)
    ]
    return None, gradients, None, None, None, None


einsum.register_autograd(_backward, setup_context=_remember)


def traced_einsum(
    subscripts: str, operands: Sequence[Any], dtype: Any, target: str, emulate: bool, settings: Any
) -> Any:
    if dtype is not None and not isinstance(dtype, torch.dtype):
        dtype = getattr(torch, DTYPE_NAMES.get(dtype, None) or DTYPE_NAMES[type_of(np.dtype(dtype))])
    return einsum(subscripts, list(operands), dtype, target, emulate, json.dumps(dict(settings)) if settings else "{}")
