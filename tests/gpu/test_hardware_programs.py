"""PolyBench and random loop programs, with this folder's `path`."""

import pytest

from tests.python.test_polybench import test_matches_the_interpreter as test_polybench
from tests.python.test_random_programs import check_random_form, pytest_generate_tests
from tests.python.test_random_programs import test_matches_the_interpreter as test_random_programs
from tests.support.random_forms import FORMS

__all__ = ["pytest_generate_tests", "test_polybench", "test_random_programs"]


@pytest.mark.parametrize("name", FORMS)
def test_random_forms(path, name):
    for seed in range(4 if path.hardware else 1):
        check_random_form(path, name, seed)
