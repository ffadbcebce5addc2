"""Random views and settings of loop nests, with this folder's `path`."""

from tests.python.test_neighbours import MIX, TEXTS
from tests.python.test_nests import check_random_nest, pytest_generate_tests
from tests.support import assert_matches_interpreter

__all__ = ["pytest_generate_tests"]


def test_any_view_and_settings(path, seed):
    check_random_nest(seed, [path])


def test_neighbouring_elements(path):
    for text in TEXTS.values():
        assert_matches_interpreter(text, path, N=3001)
    assert_matches_interpreter(MIX, path, N=2**21 if path.hardware else 64)
