"""`torch.ops.warploom.einsum`, which `warploom.einsum` goes through when PyTorch differentiates or traces it."""

import functools
import json
import string
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch

from warploom import _native
from warploom._autograd import in_forward_mode
from warploom._einsum import einsum_kernel
from warploom._errors import Error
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
    described = tuple((x.dtype, x.shape) for x in operands)
    compiled = einsum_kernel(subscripts, described, dtype, (target, emulate, tuple(json.loads(settings).items())))
    result: torch.Tensor = _native.call(compiled._program, tuple(operands), None, None)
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
    total: torch.Tensor = _apply(_spelled(their_labels, kept), others, x.dtype, options)
    total = total[
        tuple(slice(None) if a in kept and labels.index(a) == axis else None for axis, a in enumerate(labels))
    ]
    for axis, label in enumerate(labels):
        if (first := labels.index(label)) != axis:
            diagonal = torch.eye(x.shape[axis], dtype=torch.bool, device=x.device)
            total = total.where(diagonal[tuple(slice(None) if n in (first, axis) else None for n in range(x.dim()))], 0)
    return total.expand(x.shape)


def _gradients(ctx: Any, gradient: torch.Tensor, needed: Sequence[bool]) -> list[torch.Tensor | None]:
    operands = list(ctx.saved_tensors)
    inputs, output = einsum_labels(ctx.subscripts, [x.dim() for x in operands])
    return [
        _gradient(
            x,
            inputs[n],
            [gradient, *operands[:n], *operands[n + 1 :]],
            [output, *inputs[:n], *inputs[n + 1 :]],
            ctx.options,
        )
        if needed[n]
        else None
        for n, x in enumerate(operands)
    ]


def _remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    ctx.subscripts, operands, _, *ctx.options = inputs
    ctx.save_for_backward(*operands)


def _backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
    return None, _gradients(ctx, gradient, ctx.needs_input_grad[1]), None, None, None, None


einsum.register_autograd(_backward, setup_context=_remember)


class _Transformable(torch.autograd.Function):
    """The operator with the rules that dual tensors and `torch.func` need, which a custom operator cannot have."""

    @staticmethod
    def forward(subscripts: str, dtype: torch.dtype | None, options: Any, *operands: torch.Tensor) -> Any:
        with torch.autograd.forward_ad._set_fwd_grad_enabled(False):
            return einsum(subscripts, list(operands), dtype, *options)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.subscripts, _, ctx.options, *operands = inputs
        ctx.dtype = output.dtype
        ctx.save_for_backward(*operands)
        ctx.save_for_forward(*operands)
        # A tangent of zeros would turn another operand's infinity into NaN.
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        needed = [wanted and gradients[0] is not None for wanted in ctx.needs_input_grad[3:]]
        return None, None, None, *_gradients(ctx, gradients[0], needed)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        # PyTorch turns forward mode off in this rule, so an enclosing `jvp` would take the result for a constant.
        transforms = torch._C._functorch.get_interpreter_stack() or ()
        if sum(layer.key() == torch._C._functorch.TransformType.Jvp for layer in transforms) > 1:
            raise Error("einsum cannot be differentiated twice in forward mode: use reverse mode for one of the two")
        operands = list(ctx.saved_tensors)
        terms = [
            _apply(ctx.subscripts, [*operands[:n], tangent, *operands[n + 1 :]], ctx.dtype, ctx.options)
            for n, tangent in enumerate(tangents[3:])
            if tangent is not None
        ]
        return functools.reduce(torch.add, terms)

    @staticmethod
    def vmap(_info: Any, axes: Any, subscripts: str, dtype: Any, options: Any, *operands: torch.Tensor) -> Any:
        ranks = [x.dim() - (axis is not None) for x, axis in zip(operands, axes[3:], strict=True)]
        inputs, output = einsum_labels(subscripts, ranks)
        for labels, axis in zip(inputs, axes[3:], strict=True):
            if axis is not None:
                labels.insert(axis, "batch")
        return _apply(_spelled(inputs, ["batch", *output]), operands, dtype, options), 0


# Dynamo would inline `forward` and leave the other rules out.
_transformable = torch.compiler.disable(lambda *args: _Transformable.apply(*args))  # type: ignore[no-untyped-call]


def _apply(subscripts: str, operands: Sequence[torch.Tensor], dtype: torch.dtype | None, options: Any) -> Any:
    if torch.autograd.forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        return _transformable(subscripts, dtype, tuple(options), *operands)
    return einsum(subscripts, list(operands), dtype, *options)


def traced_einsum(
    subscripts: str, operands: Sequence[Any], dtype: Any, target: str, emulate: bool, settings: Any
) -> Any:
    if dtype is not None and not isinstance(dtype, torch.dtype):
        dtype = getattr(torch, DTYPE_NAMES.get(dtype, None) or DTYPE_NAMES[type_of(np.dtype(dtype))])
    return _apply(subscripts, operands, dtype, (target, emulate, json.dumps(dict(settings)) if settings else "{}"))
