import pytest

from tests.support.graphs import CASES, check_case
from tests.support.random_graphs import check_random_graph


@pytest.mark.parametrize("name", CASES)
def test_a_graph(path, name):
    case = CASES[name]
    check_case(name, path.with_settings(sweep="on"))
    # Several tiles along each long axis, and an edge.
    check_case(name, path, {size: 5 * n if case.large[size] >= 2048 else n for size, n in case.small.items()})


@pytest.mark.parametrize("first", range(0, 500, 10))
def test_random_graphs(path, first):
    for seed in range(first, first + 10):
        check_random_graph(seed, path)
