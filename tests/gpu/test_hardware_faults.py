"""The same tests as on the emulator, with this folder's `path` and `mma_path`."""

from tests.python.test_faults import *  # noqa: F403
