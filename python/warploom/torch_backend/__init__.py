"""warploom in PyTorch: the `torch.compile` back end, its report, and kernels as custom operators."""

from warploom.torch_backend.compiler import backend
from warploom.torch_backend.operators import custom_op
from warploom.torch_backend.reports import GraphReport, KernelReport, report

__all__ = ["GraphReport", "KernelReport", "backend", "custom_op", "report"]
