"""The same test as on the emulator, with this folder's `path`."""

from tests.python.test_examples import *  # noqa: F403
