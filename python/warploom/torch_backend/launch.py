"""The function that stands for a region in a compiled graph."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from warploom import _native
from warploom._kernel import Kernel, Settings, kernel
from warploom.torch_backend import products
from warploom.torch_backend.translation import Translation, first_result

aten = torch.ops.aten


@functools.cache
def _kernel(text: str, target: str, emulate: bool, settings: tuple[tuple[str, Any], ...]) -> Kernel:
    return kernel(text, target=target, emulate=emulate, set=dict(settings))


def _products_allow_tf32() -> bool:
    return bool(torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32")


def _convolutions_allow_tf32() -> bool:
    """Without cuDNN, eager mode convolves by matrix products."""
    if not torch._C._get_cudnn_enabled():
        return _products_allow_tf32()
    return bool(torch._C._get_fp32_precision_getter("cuda", "conv") == "tf32")


def tf32_switch(nodes: Sequence[Node]) -> Callable[[], bool] | None:
    """What tells whether eager mode would now round this region's factors to TF32. None if it never would."""
    for node in nodes:
        if node.target in products.RULES and first_result(node).is_cuda and first_result(node).dtype == torch.float32:
            return _convolutions_allow_tf32 if node.target is aten.convolution.default else _products_allow_tf32
    return None


def _aligned(value: Any) -> Any:
    """Weights that are mapped from a file may start at any byte."""
    return value.clone() if isinstance(value, torch.Tensor) and value.data_ptr() % value.element_size() else value


def launcher(
    nodes: Sequence[Node], translation: Translation, target: str | None, emulate: bool, settings: Settings
) -> Callable[..., Any]:
    on_host = not first_result(nodes[0]).is_cuda
    make = functools.partial(_kernel, translation.text, target or ("cpu" if on_host else "auto"), emulate)
    exact = make(tuple(settings.items()))
    # PyTorch does not compile again when cuDNN's setting changes, so each call asks.
    allows_tf32 = None if "tf32" in settings else tf32_switch(nodes)
    rounded = make((*settings.items(), ("tf32", True))) if allows_tf32 else exact
    dtypes = [getattr(node.meta["val"], "dtype", None) for node in translation.inputs]

    def run(*given: Any) -> Any:
        # Some of PyTorch's operators, such as batch norm in 16 bits, return another type than tracing said they would.
        args = [x if dtype is None or x.dtype is dtype else x.to(dtype) for x, dtype in zip(given, dtypes, strict=True)]
        chosen = rounded if allows_tf32 and allows_tf32() else exact
        return _native.call(chosen._program, tuple(map(_aligned, args) if on_host else args), None, None)

    run.__name__ = run.__qualname__ = exact.name
    return run
