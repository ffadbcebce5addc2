"""Write the math, get the kernel."""

import sys

from warploom import _adapters, _native, emulator  # noqa: F401 (A forked child must not be the first to import it.)
from warploom._einsum import einsum
from warploom._errors import Error, OverlapError, PerformanceWarning
from warploom._jit import jit
from warploom._kernel import Kernel, Parameter, kernel, load, targets

__version__: str = _native.version
__all__ = [
    "Error",
    "Kernel",
    "OverlapError",
    "Parameter",
    "PerformanceWarning",
    "einsum",
    "emulator",
    "jit",
    "kernel",
    "load",
    "targets",
]

for _folder in filter(None, sys.path):
    _native.search_for_nvrtc_in(_folder)
