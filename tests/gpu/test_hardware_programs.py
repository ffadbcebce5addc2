"""PolyBench and random loop programs, with this folder's `path`."""

from tests.python.test_polybench import test_matches_the_interpreter as test_polybench
from tests.python.test_random_programs import pytest_generate_tests
from tests.python.test_random_programs import test_matches_the_interpreter as test_random_programs

__all__ = ["pytest_generate_tests", "test_polybench", "test_random_programs"]
