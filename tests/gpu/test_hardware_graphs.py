import numpy as np
import pytest

from tests.support.attention_gradients import VARIANTS, check_gradient, gradient_of, inputs_of
from tests.support.compare import run_on_copies
from tests.support.graphs import CASES, check_case, inputs_for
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


@pytest.mark.parametrize("name", VARIANTS)
def test_a_gradient_of_attention_has_the_same_bits_every_run(path, name):
    path = path.with_settings(sweep="on")
    gradient = gradient_of(name, path)
    small = inputs_of(gradient, {"B": 1, "H": 2, "S": 328, "D": 64})
    check_gradient(gradient, path, small)
    large = inputs_of(gradient, {"B": 3, "H": 8, "S": 1608, "D": 64})
    runs = {b"".join(map(np.ndarray.tobytes, run_on_copies(gradient, path, large)[1])) for _ in range(8)}
    assert len(runs) == 1


def test_a_staged_vector_is_read_before_its_slot_is_filled_again(path):
    """Twelve warps keep the matrix units so busy that loads from shared memory wait behind them."""
    case = CASES["nearest_centre"]
    kernel = path.kernel(case.text)
    inputs = inputs_for(kernel, case.large if path.hardware else case.small)
    assert len({run_on_copies(kernel, path, inputs)[1][0].tobytes() for _ in range(6)}) == 1
