class Error(ValueError):
    """Bad input, or a request that cannot be met."""

    __module__ = "warploom"


class OverlapError(Error):
    """A written array overlaps itself or another argument. Nothing has run."""

    __module__ = "warploom"


class PerformanceWarning(UserWarning):
    """A large call is much slower, or takes much more memory, than it need. `Kernel.explain` says more."""

    __module__ = "warploom"


class GenericKernelError(Exception):
    """The text holds a generic kernel. The arguments are that text, its path, and the kernel's signature."""


class TracerError(Error):
    """An array is one of JAX's tracers, so it has no memory yet."""
