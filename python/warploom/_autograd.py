"""Kernel calls while PyTorch is differentiating or tracing. PyTorch cannot see what a kernel does to memory."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch._compile import _disable_dynamo

from warploom import _native
from warploom._errors import Error

if TYPE_CHECKING:
    from warploom._kernel import Kernel, Sizes

_AS_OPERATOR = "Make it an operator with warploom.torch_backend.custom_op"


def is_recording() -> bool:
    """Whether `torch.jit.trace`, `make_fx`, `torch.export` or fake mode is following this thread's operators."""
    keys = torch._C._TorchDispatchModeKey
    modes = [torch._C._get_dispatch_mode(key) for key in (keys.FAKE, keys.PROXY, keys.FUNCTIONAL)]
    modes.append(torch._ops._get_dispatch_mode_pre_dispatch(keys.PROXY))
    return torch._C._is_tracing() or any(mode is not None for mode in modes)


def in_forward_mode() -> bool:
    """Whether a tensor may have a tangent, from `torch.autograd.forward_ad` or from `torch.func.jvp`."""
    return torch.autograd.forward_ad._current_level >= 0 and torch._C._is_fwd_grad_enabled()


def _is_transformed(x: torch.Tensor) -> bool:
    return torch._C._functorch.is_functorch_wrapped_tensor(x)


def has_tangent(x: torch.Tensor) -> bool:
    return in_forward_mode() and torch.autograd.forward_ad.unpack_dual(x).tangent is not None


def must_see(operands: Sequence[Any]) -> bool:
    """Whether PyTorch has to see a call on these as an operator: to differentiate, transform or trace it."""
    tensors = [x for x in operands if isinstance(x, torch.Tensor)]
    if torch.compiler.is_compiling() or (tensors and is_recording()):
        return True
    return any(_is_transformed(x) or has_tangent(x) or (x.requires_grad and torch.is_grad_enabled()) for x in tensors)


class _WithoutGradient(torch.autograd.Function):
    """Makes `written` depend on `sources`, so that a backward pass which needs the kernel's gradient raises."""

    @staticmethod
    def forward(ctx: Any, written: torch.Tensor, name: str, *_sources: torch.Tensor) -> torch.Tensor:
        ctx.kernel_name = name
        ctx.mark_dirty(written)
        return written

    @staticmethod
    def backward(ctx: Any, *_gradients: torch.Tensor) -> Any:
        raise Error(
            f"the kernel '{ctx.kernel_name}' has no gradient. {_AS_OPERATOR} and register one, or detach its arguments"
        )


def _as_tuple(arrays: Any) -> tuple[Any, ...]:
    return () if arrays is None else tuple(arrays) if isinstance(arrays, tuple | list) else (arrays,)


def _is_trained(x: Any) -> bool:
    """Whether it is a leaf that requires gradients, or a view of one."""
    return isinstance(x, torch.Tensor) and x.requires_grad and (x.is_leaf or (x._base is not None and x._base.is_leaf))


def _refuse_transforms(name: str, tensors: Sequence[torch.Tensor]) -> None:
    if tensors and is_recording():
        raise Error(f"PyTorch cannot trace the kernel '{name}'. {_AS_OPERATOR}")
    if any(map(_is_transformed, tensors)):
        raise Error(f"the kernel '{name}' cannot take tensors from a torch.func transform, such as grad, jvp or vmap")
    if any(map(has_tangent, tensors)):
        raise Error(f"the kernel '{name}' cannot take a dual tensor: it has no forward-mode gradient")


def _call(kernel: "Kernel", args: tuple[Any, ...], out: Any, sizes: "Sizes | None") -> Any:
    tensors = [x for x in (*args, *_as_tuple(out)) if isinstance(x, torch.Tensor)]
    _refuse_transforms(kernel.name, tensors)
    sources = [x for x in tensors if x.requires_grad]
    if not (sources and torch.is_grad_enabled()):
        return _native.call(kernel._program, args, out, sizes)

    updated = [x for x, parameter in zip(args, kernel.parameters, strict=False) if parameter.passing == "inout"]
    if any(map(_is_trained, (*updated, *_as_tuple(out)))):
        raise Error("the kernel writes to a tensor that requires gradients: call it under torch.no_grad()")
    arrays = [x for x, parameter in zip(args, kernel.parameters, strict=False) if parameter.passing != "value"]
    arrays += [x for x in _as_tuple(out) if x is not None]
    # Results belong to the first array's library.
    if not arrays or not all(
        isinstance(x, torch.Tensor) for x in (arrays[0], *updated, *_as_tuple(out)) if x is not None
    ):
        raise Error(
            f"the kernel '{kernel.name}' takes a tensor that requires gradients, and writes an array that is not a "
            "tensor: detach the tensor, or call the kernel under torch.no_grad()"
        )
    with torch.no_grad():
        results = _native.call(kernel._program, args, out, sizes)
    for written in (*updated, *_as_tuple(results)):
        if written.is_floating_point():
            others = [x for x in sources if x is not written]
            _WithoutGradient.apply(written, kernel.name, *others)  # type: ignore[no-untyped-call]
    return results


_call_outside_dynamo = _disable_dynamo(_call)


def watched_call(kernel: "Kernel", args: tuple[Any, ...], out: Any, sizes: "Sizes | None") -> Any:
    """A call that loses no gradient and leaves no constant in a trace: it raises, at once or in the backward pass."""
    # Disabling Dynamo imports it, which takes seconds.
    return (_call_outside_dynamo if torch.compiler.is_dynamo_compiling() else _call)(kernel, args, out, sizes)
