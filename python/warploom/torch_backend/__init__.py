"""warploom in PyTorch: the `torch.compile` back end, its report, and kernels as custom operators.

A graph goes through these modules in turn:

- `corrections`, `decompositions`, `simplification`, `duplicates`, `randomness` and `updates` rewrite it.
- `obstacles` finds the calls that `rules` cannot write, and `flow` what the others need from each other.
- `cutting` cuts it into pieces, and `layouts` orders their values' axes.
- `translation` writes each piece as a kernel, and `speed` judges that by the compiler's estimate.
- `planning` repeats the steps from `flow` on until no piece is slow, and compiles the kernels.
- `assembly` writes the function that runs the kernels and PyTorch's calls, and `replay` puts it in a CUDA graph.
"""

# ruff: noqa: E402 (An old PyTorch lacks some of what the other modules import.)
from warploom._libraries import require_recent_pytorch

require_recent_pytorch()

from warploom.torch_backend.compiler import backend
from warploom.torch_backend.operators import custom_op
from warploom.torch_backend.reports import GraphReport, KernelReport, report

__all__ = ["GraphReport", "KernelReport", "backend", "custom_op", "report"]
