"""warploom in PyTorch: the `torch.compile` back end, its report, and kernels as custom operators."""

# ruff: noqa: E402 (An old PyTorch lacks some of what the other modules import.)
from warploom._libraries import require_recent_pytorch

require_recent_pytorch()

from warploom.torch_backend.compiler import backend
from warploom.torch_backend.operators import custom_op
from warploom.torch_backend.reports import GraphReport, KernelReport, report

__all__ = ["GraphReport", "KernelReport", "backend", "custom_op", "report"]
