"""Writes kernels in the language. `@warploom.jit` and the PyTorch back end both translate through this."""
