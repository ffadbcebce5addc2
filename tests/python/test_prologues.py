"""Work on a product's operands, ranges from data, and the ways in which blocks share a sum."""

import numpy as np
import pytest

import warploom
from tests.support import Path, assert_matches_interpreter, random_inputs
from tests.support.paths import SM_90, multiprocessors
from tests.support.products import EXPERT, HOPPER_CASES, PRODUCTS, grouped, settings_of, sizes_for, starts_for


def check(name, path, **sizes):
    with multiprocessors(5):
        sizes = sizes_for(name, **sizes)
        kernel = assert_matches_interpreter(PRODUCTS[name], path, starts_for(name, sizes["M"]), exact=True, **sizes)
        return kernel._decisions(sizes=sizes)[-1]


@pytest.mark.parametrize(("name", "settings", "decision"), HOPPER_CASES)
def test_on_hopper(name, settings, decision):
    decisions = check(name, Path("sm_90", settings_of(settings)), M=140, N=72, K=288)
    assert settings_of(decision).items() <= decisions.items()


@pytest.mark.parametrize("name", ["i8", "4 bits", "column scales", "experts that add"])
def test_on_amd(name):
    assert check(name, Path("gfx942", {"pack": "needed"}), M=70, N=40, K=160)["mma"] == "mfma"


@pytest.mark.parametrize("columns", [131, 77])
def test_rows_of_a_result_that_start_anywhere(columns):
    assert check("plain", SM_90.with_settings(store="shared"), M=70, N=columns, K=64)["store"] == "shared"


@pytest.mark.parametrize("name", ["i8", "4 bits", "column scales", "block scales"])
def test_narrow_weights_are_read_once_as_they_lie(name):
    source = SM_90.kernel(PRODUCTS[name]).source(sizes={"M": 16, "N": 14336, "K": 4096})
    assert "_pack_" not in source


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
@pytest.mark.parametrize("starts", [[-1, 3, 8], [0, 3, 9]])
def test_a_range_that_leaves_the_rows_is_reported(target, starts):
    kernel = Path(target).kernel(PRODUCTS["experts"])
    inputs = random_inputs(kernel, {"M": 8, "N": 8, "K": 16, "E": 2})
    with pytest.raises(warploom.Error, match="out of bounds"):
        kernel(inputs["x"], inputs["w"], np.array(starts, np.int32))
    assert not kernel(inputs["x"], inputs["w"], np.array([20, 20, -5], np.int32)).any()


@pytest.mark.parametrize(
    "body", [f"y[m, n] = {EXPERT} + y[max(m - 1, 0), n]", "y[m, n] = sum(x[m - starts[e], k] * w[e, n, k] for k)"]
)
def test_ranges_that_tiles_cannot_take_in_any_order(body):
    assert_matches_interpreter(grouped(body), "sm_90", starts_for("experts", 20), M=20, N=8, K=16, E=5)


def test_a_value_that_was_read_before_a_store_stays_as_it_was(mma_path):
    text = """kernel momentum(x: bf16[M, K], w: bf16[N, K], inout u: f32[M, N]) -> (z: f32[M, N]) {
      let v[m, n] = u[m, n] + sum(x[m, k] * w[n, k] for k)
      u[m, n] = v[m, n]
      z[m, n] = v[m, n]
    }"""
    assert_matches_interpreter(text, mma_path, exact=True, M=70, N=40, K=64)
