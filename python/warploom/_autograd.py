"""Kernel calls while PyTorch is differentiating, transforming or tracing."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from warploom import _native
from warploom._errors import Error
from warploom._kernel import Kernel, Sizes

Tensors = tuple[torch.Tensor, ...]


def is_recording() -> bool:
    """Whether `torch.jit.trace`, `make_fx`, `torch.export` or fake mode is following this thread's operators."""
    if torch._C._is_tracing():
        return True
    keys = torch._C._TorchDispatchModeKey
    modes = [torch._C._get_dispatch_mode(key) for key in (keys.FAKE, keys.PROXY, keys.FUNCTIONAL)]
    modes.append(torch._ops._get_dispatch_mode_pre_dispatch(keys.PROXY))
    return any(mode is not None for mode in modes)


def in_forward_mode() -> bool:
    """Whether a tensor may have a tangent, from `torch.autograd.forward_ad` or from `torch.func.jvp`."""
    return torch.autograd.forward_ad._current_level >= 0 and torch._C._is_fwd_grad_enabled()


def has_tangent(x: torch.Tensor) -> bool:
    return in_forward_mode() and torch.autograd.forward_ad.unpack_dual(x).tangent is not None


def _needs_gradient(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.requires_grad and torch.is_grad_enabled()


def _is_followed(x: Any) -> bool:
    """Whether a derivative or a transform goes through it."""
    return isinstance(x, torch.Tensor) and (
        _needs_gradient(x) or torch._C._functorch.is_functorch_wrapped_tensor(x) or has_tangent(x)
    )


def is_traced(operands: Sequence[Any]) -> bool:
    """Whether PyTorch has to see a call on these as an operator."""
    has_tensor = any(isinstance(x, torch.Tensor) for x in operands)
    return torch.compiler.is_dynamo_compiling() or (has_tensor and is_recording())


def _as_tuple(arrays: Any) -> tuple[Any, ...]:
    return () if arrays is None else tuple(arrays) if isinstance(arrays, tuple | list) else (arrays,)


def _run(kernel: Kernel, args: Sequence[Any], sizes: Sizes | None) -> Tensors:
    if is_recording():
        from warploom._operators import traced_call

        return tuple(traced_call(kernel, args, sizes))
    return _as_tuple(_native.call(kernel._program, tuple(args), None, sizes))


def _updated(kernel: Kernel, args: Sequence[Any]) -> list[Any]:
    return [x for x, parameter in zip(args, kernel.parameters, strict=False) if parameter.passing == "inout"]


def _with_copies(kernel: Kernel, args: Sequence[Any]) -> list[Any]:
    return [x.clone() if p.passing == "inout" else x for x, p in zip(args, kernel.parameters, strict=False)]


@dataclass(frozen=True)
class _Plan:
    """A call as autograd sees it. It writes no argument: the final value of an `inout` array follows the results."""

    runs: Kernel
    """It may take and give saved arrays as well."""
    meaning: Callable[[], Kernel]
    """The kernel that is differentiated."""
    places: Sequence[int]
    """Where the arguments of that are among those of `runs`."""
    results: int
    sizes: Sizes | None
    backward: Kernel | None = None
    """It takes what `runs` saves, and gives the gradients of the arguments at `wrt`."""
    wrt: tuple[int, ...] = ()
    saved: tuple[int, ...] = ()
    """Where that is among the outputs."""


def _plan(kernel: Kernel, args: Sequence[Any], sizes: Sizes | None) -> _Plan:
    places, results = range(len(args)), len(kernel._outputs)
    if wrt := tuple(at for at in places if _needs_gradient(args[at])):
        try:
            forward, backward = kernel.passes([kernel.parameters[at].name for at in wrt])
        except Error:  # The backward pass raises it, if there is one.
            return _Plan(kernel, lambda: kernel, places, results, sizes)
        runs = kernel if len(forward._outputs) == results else forward
        taken = {parameter.name for parameter in backward.parameters}
        saved = tuple(at for at, name in enumerate(forward._outputs) if name in taken)
        return _Plan(runs, lambda: kernel, places, results, sizes, backward, wrt, saved)
    return _Plan(kernel, lambda: kernel, places, results, sizes)


def _apply(plan: _Plan, args: Sequence[Any]) -> Tensors:
    if torch._C._are_functorch_transforms_active():
        outputs: Tensors = _Transformed.apply(plan, *args)  # type: ignore[no-untyped-call]
    elif any(map(_is_followed, args)):
        outputs = _Plain.apply(plan, *args)  # type: ignore[no-untyped-call]
    else:
        outputs = _forward(plan, *args)
    return outputs[: plan.results]


def differentiable_call(kernel: Kernel, args: Sequence[Any], sizes: Sizes | None = None) -> Tensors:
    """The results, and then the final values of the `inout` arrays, which themselves stay as they are."""
    return _apply(_plan(kernel, args, sizes), args)


def _forward(plan: _Plan, *args: Any) -> Tensors:
    own = _with_copies(plan.runs, args)
    return (*_run(plan.runs, own, plan.sizes), *_updated(plan.runs, own))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
    plan, *args = inputs
    args = [args[at] for at in plan.places]
    tensors = [x if isinstance(x, torch.Tensor) else None for x in args]
    ctx.plan = plan
    # Nothing would notice a later change to an array of another library.
    ctx.others = [None if isinstance(x, torch.Tensor) else copy.copy(x) if hasattr(x, "ndim") else x for x in args]
    ctx.results = [(x.shape, x.dtype, x.device) if x.is_floating_point() else None for x in output[: plan.results]]
    ctx.outputs = len(output)
    ctx.save_for_backward(*tensors, *(output[at] for at in plan.saved))
    if torch.autograd.forward_ad._current_level >= 0:
        ctx.save_for_forward(*tensors)
    ctx.mark_non_differentiable(*(x for at, x in enumerate(output) if at >= plan.results or not x.is_floating_point()))
    # A gradient of zeros would turn an infinity in a result that nothing uses into NaN.
    ctx.set_materialize_grads(False)


def _recalled(ctx: Any) -> tuple[list[Any], Tensors]:
    """The arguments, and what the forward pass saved."""
    tensors = ctx.saved_tensors
    return [other if x is None else x for x, other in zip(tensors, ctx.others, strict=False)], tensors[
        len(ctx.others) :
    ]


def _as_seed(gradient: torch.Tensor) -> torch.Tensor:
    """The gradient of a sum is one number, broadcast. Matrix units need it in memory."""
    return gradient if is_recording() or 0 not in gradient.stride() else gradient.contiguous()


def _backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
    plan: _Plan = ctx.plan
    args, saved = _recalled(ctx)
    wrt = tuple(at for at, place in enumerate(plan.places) if ctx.needs_input_grad[1 + place])
    given = [at for at, result in enumerate(ctx.results) if result and gradients[at] is not None]
    found: list[Any] = [None] * len(ctx.needs_input_grad)
    if not (wrt and given):
        return tuple(found)
    kernel = plan.meaning()
    names = [kernel.parameters[at].name for at in wrt]
    seeds = [_as_seed(gradients[at]) for at in given]
    if plan.backward and wrt == plan.wrt and len(given) == sum(map(bool, ctx.results)):
        # What was saved depends on the arguments, so a second derivative is that of the whole gradient.
        operands = [*args, *(x.detach() for x in saved), *seeds]
        places = [*range(len(args)), *range(len(args) + len(saved), len(operands))]
        results = _apply(_Plan(plan.backward, lambda: kernel.grad(names), places, len(wrt), plan.sizes), operands)
    else:
        gradient = kernel.grad(names, of=[kernel._outputs[at] for at in given])
        results = differentiable_call(gradient, [*args, *seeds], plan.sizes)
    for at, result in zip(wrt, results, strict=True):
        is_number = kernel.parameters[at].passing == "value"
        found[1 + plan.places[at]] = result.to(args[at]).reshape(args[at].shape) if is_number else result
    return tuple(found)


def _jvp(ctx: Any, *tangents: Any) -> tuple[Any, ...]:
    """A gradient is linear in its seeds, and its own gradient by those is the forward-mode one."""
    plan: _Plan = ctx.plan
    kernel = plan.meaning()
    # PyTorch turns forward mode off in this rule, so an enclosing `jvp` would take the result for a constant.
    transforms = torch._C._functorch.get_interpreter_stack() or ()
    if sum(layer.key() == torch._C._functorch.TransformType.Jvp for layer in transforms) > 1:
        raise Error(
            f"'{kernel.name}' cannot be differentiated twice in forward mode: use reverse mode for one of the two"
        )
    args, _ = _recalled(ctx)
    wrt = [at for at, place in enumerate(plan.places) if tangents[1 + place] is not None]
    floats = [at for at, result in enumerate(ctx.results) if result]
    zeros = [
        torch.zeros((), dtype=dtype, device=device).expand(shape) for shape, dtype, device in filter(None, ctx.results)
    ]
    found: list[Any] = [None] * ctx.outputs
    if wrt and floats:
        gradient = kernel.grad([kernel.parameters[at].name for at in wrt])
        seeds = [parameter.name for parameter in gradient.parameters[len(args) : len(args) + len(floats)]]
        operands = [*args, *zeros, *(tangents[1 + plan.places[at]] for at in wrt)]
        zeros = list(differentiable_call(gradient.grad(seeds), operands, plan.sizes))
    for at, tangent in zip(floats, zeros, strict=True):
        found[at] = tangent
    return tuple(found)


def _vmap(info: Any, axes: tuple[int | None, ...], plan: _Plan, *args: Any) -> tuple[Tensors, tuple[int, ...]]:
    # A backward pass takes saved arrays for constants, which they are not under a further derivative.
    takes_saved = len(plan.places) < len(args)
    kernel, places = (plan.meaning(), plan.places) if takes_saved else (plan.runs, range(len(args)))
    operands, stacked = [], []
    for parameter, place in zip(kernel.parameters, places, strict=False):
        x, axis = args[place], axes[1 + place]
        if axis is not None:
            stacked.append(parameter.name)
            x = x.movedim(axis, 0)
        elif parameter.passing == "inout":
            x = x.expand(info.batch_size, *x.shape)
        operands.append(x)
    batched = kernel._batched(tuple(stacked))
    outputs = differentiable_call(batched, operands, {**(plan.sizes or {}), batched.sizes[-1]: info.batch_size})
    return outputs, (0,) * len(outputs)


class _Transformed(torch.autograd.Function):
    forward = staticmethod(_forward)
    setup_context = staticmethod(_remember)
    backward = staticmethod(_backward)
    jvp = staticmethod(_jvp)
    vmap = staticmethod(_vmap)


class _Plain(torch.autograd.Function):
    """Without `setup_context`, which `torch.func` needs, and which costs each call tens of microseconds."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensors:
        outputs = _forward(*inputs)
        _remember(ctx, inputs, outputs)
        return outputs

    backward = staticmethod(_backward)
    jvp = staticmethod(_jvp)


def _refuse_trained(written: Sequence[Any]) -> None:
    for x in filter(_needs_gradient, written):
        if x.is_leaf or (x._base is not None and x._base.is_leaf):
            raise Error("the kernel writes to a tensor that requires gradients: call it under torch.no_grad()")


def call_on_tensors(kernel: Kernel, args: Sequence[Any], sizes: Sizes | None) -> Tensors:
    """The results of a call that PyTorch follows."""
    if not any(map(_is_followed, args)):
        return _run(kernel, args, sizes)
    updated = _updated(kernel, args)
    _refuse_trained(updated)
    outputs = differentiable_call(kernel, _with_copies(kernel, args), sizes)
    results = len(outputs) - len(updated)
    for x, value in zip(updated, outputs[results:], strict=True):
        x.copy_(value)
    return outputs[:results]


def eager_call(kernel: Kernel, args: tuple[Any, ...], out: Any, sizes: Sizes | None) -> Any:
    given = _as_tuple(out)
    results = [parameter.name for parameter in kernel.parameters if parameter.passing == "out"]
    is_well_formed = len(args) + len(results) == len(kernel.parameters) and (out is None or len(given) == len(results))
    if not (is_well_formed and (is_traced((*args, *given)) or any(map(_is_followed, (*args, *given))))):
        return _native.call(kernel._program, args, out, sizes)

    arrays = [x for x, parameter in zip(args, kernel.parameters, strict=False) if parameter.passing != "value"]
    written = [*_updated(kernel, args), *(x for x in given if x is not None)]
    # Results belong to the first array's library.
    if not arrays or not all(isinstance(x, torch.Tensor) for x in (arrays[0], *written)):
        raise Error(
            f"the kernel '{kernel.name}' takes a tensor that PyTorch follows, and writes an array that is not a "
            "tensor: detach the tensor, or call the kernel under torch.no_grad()"
        )
    _refuse_trained(written)
    values = list(call_on_tensors(kernel, args, sizes))
    for at, x in enumerate(given):
        if x is not None and (x.shape, x.dtype) != (values[at].shape, values[at].dtype):
            wanted, found = (f"{y.dtype} {list(y.shape)}" for y in (values[at], x))
            raise Error(f"the result '{results[at]}' is {wanted}, and out= gives {found}")
        values[at] = values[at] if x is None else x.copy_(values[at])
    return values[0] if len(values) == 1 else tuple(values) or None


def watched_call(kernel: Kernel, args: tuple[Any, ...], out: Any, sizes: Sizes | None) -> Any:
    """A call that loses no gradient, and leaves no constant in a trace."""
    if torch.compiler.is_dynamo_compiling():
        from warploom._dynamo import followed_call

        return followed_call(kernel, args, out, sizes)
    return eager_call(kernel, args, out, sizes)
