"""What the Python tests share. `assert_matches_interpreter(text, path, M=3, ...)` is the usual way in."""

from tests.support.compare import assert_close, assert_matches_interpreter, random_inputs, tolerance_of
from tests.support.paths import Path

__all__ = ["Path", "assert_close", "assert_matches_interpreter", "random_inputs", "tolerance_of"]
