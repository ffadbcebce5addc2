"""Random views and settings of loop nests, with this folder's `path`."""

from tests.python.test_nests import check_random_nest, pytest_generate_tests

__all__ = ["pytest_generate_tests"]


def test_any_view_and_settings(path, seed):
    check_random_nest(seed, [path])
