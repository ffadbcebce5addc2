import numpy as np
import pytest

from tests.python import test_sparse_attention as sparse
from tests.python.test_rounds import check_random_ranges
from tests.python.test_single_rows import JOINED, SIZES
from tests.support import assert_matches_interpreter
from tests.support.serving import CASES, check_case
from warploom._libraries import numpy_dtype


@pytest.mark.parametrize("name", CASES)
def test_a_serving_kernel(path, name):
    case = CASES[name]
    check_case(name, path.with_settings(sweep="on"))
    check_case(name, path.with_settings(sweep="on", mma="mma_sync"))
    # Several steps and tiles. Each sequence still has pages of its own.
    longer = {size: 5 * n if size in "SLPNM" else n for size, n in case.small.items()}
    check_case(name, path, longer)


@pytest.mark.parametrize("wide", ["f16", "bf16"])
@pytest.mark.parametrize("narrow", ["f8e4m3", "f8e5m2", "i8"])
def test_every_byte_is_widened_exactly(path, narrow, wide):
    text = f"""kernel pick(x: {wide}[M, K], w: {narrow}[N, K]) -> (y: f32[M, N]) {{
      y[m, n] = sum(x[m, k] * {wide}(w[n, k]) for k)
    }}"""
    codes = np.zeros((512, 64), np.uint8)
    codes[:256, 0] = codes[256:, 1] = np.arange(256)
    inputs = {"x": np.ones((8, 64), numpy_dtype(wide)), "w": codes.view(numpy_dtype(narrow))}
    assert_matches_interpreter(text, path.with_settings(pack="needed"), inputs, exact=True)


@pytest.mark.parametrize("name", sparse.MASKS)
@pytest.mark.parametrize("settings", [{}, {"mma": "mma_sync"}], ids=str)
def test_a_stored_mask(path, name, settings):
    sparse.check_masked(name, path.with_settings(**settings), sparse.SIZES | {"D": 64})


@pytest.mark.parametrize("name", sparse.TABLES)
def test_a_table_of_blocks(path, name):
    sparse.check_table(name, path)


@pytest.mark.parametrize("seed", range(5))
def test_any_ranges(path, seed):
    check_random_ranges(seed, path)


@pytest.mark.parametrize("name", JOINED)
def test_a_norm_inside_its_product(path, name):
    for sizes in SIZES:
        assert_matches_interpreter(JOINED[name], path, **sizes)
