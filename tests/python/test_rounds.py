"""Ranges of rows that are data get tiles of their own, unless they overlap."""

import re

import numpy as np
import pytest

import warploom
from tests.support import assert_matches_interpreter, random_inputs
from tests.support.gradients import assert_gradient_is_right, in_f64, tensors_for
from tests.support.paths import CPU, GFX942, SM_80, SM_90, multiprocessors
from tests.support.products import EXPERT, PRODUCTS, grouped

TEXTS = [
    PRODUCTS["experts"],
    PRODUCTS["experts that add"],
    PRODUCTS["experts by columns"],
    PRODUCTS["experts with gathered rows"],
    grouped(f"y[m, n] = {EXPERT}").replace("x: bf16[M, K]", "x: bf16[K, M]").replace("x[m, k]", "x[k, m]"),
]


def check_random_ranges(seed, path):
    """Most ranges follow each other. Bands make a block's tiles go back as well as on."""
    rng = np.random.default_rng(seed)
    rows, rounds = 8 * int(rng.integers(20, 60)), int(rng.integers(2, 12))
    starts = rng.choice([0, rows, *rng.integers(0, rows, 8)], rounds + 1)
    inputs = {"starts": np.int32(np.sort(starts) if seed % 4 else starts)}
    path = path.with_settings(band=str(rng.choice([1, 2, 5])))
    with multiprocessors(3):
        assert_matches_interpreter(TEXTS[seed % len(TEXTS)], path, inputs, exact=True, M=rows, N=264, K=32, E=rounds)


@pytest.mark.parametrize("seed", range(10))
def test_any_ranges(seed):
    check_random_ranges(seed, [SM_90, SM_90, SM_80, GFX942][seed % 7 % 4])


def test_a_range_that_starts_inside_a_tile_takes_no_more_work():
    kernel = SM_80.with_settings(tile="64x64x32", swap="off").kernel(PRODUCTS["experts"])
    inputs = random_inputs(kernel, {"M": 256, "N": 64, "K": 64, "E": 2})

    def reads_of_weights(first):
        warploom.emulator.take_counts()
        kernel(inputs["x"], inputs["w"], np.int32([first, first + 64, first + 128]))
        return sum(line.global_transactions for line in warploom.emulator.take_counts() if "&w_tile[" in line.text)

    assert reads_of_weights(37) == reads_of_weights(0) > 0


COUNTED = """kernel k(x: bf16[M, K], w: bf16[E, N, K], start: i32[E], count: i32[E]) -> (y: bf16[M, N]) {
  for e in 0..E { for i in 0..count[e] { y[start[e] + i, n] = sum(x[start[e] + i, k] * w[e, n, k] for k) } }
}"""
BIASED = """kernel k(x: f16[M, K], w: f16[E, K, N], b: f16[E, N], starts: i32[E + 1]) -> (y: f16[M, N]) {
  for e in 0..E { for m in starts[e]..starts[e + 1] { y[m, n] = gelu(sum(x[m, k] * w[e, k, n] for k) + b[e, n]) } }
}"""
LAYER = {"M": 16384, "K": 2048, "N": 1024, "E": 32}


@pytest.mark.parametrize("path", [CPU, SM_90, GFX942], ids=str)
@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_a_range_given_by_its_start_and_its_length(path, index):
    text = COUNTED.replace("i32", f"i{8 * index().nbytes}")
    assert "matrix units" in SM_90.kernel(text).explain(sizes=LAYER)
    # An empty range may start anywhere.
    inputs = {"start": index([130, -7, 3, 999, 60]), "count": index([70, 0, 80, -2, 9])}
    assert_matches_interpreter(text, path, inputs, exact=True, M=200, N=72, K=32, E=5)


@pytest.mark.parametrize("path", [CPU, SM_90], ids=str)
@pytest.mark.parametrize(("start", "count"), [(-1, 5), (60, 5), (2**63 - 2, 5), (5, 2**63 - 2), (-(2**63), 5)])
def test_a_start_or_a_length_that_leaves_the_array_is_reported(path, start, count):
    kernel = path.kernel(COUNTED.replace("i32", "i64"))
    inputs = random_inputs(kernel, {"M": 64, "N": 64, "K": 32, "E": 1})
    with pytest.raises(warploom.Error, match="out of bounds"):
        kernel(inputs["x"], inputs["w"], np.int64([start]), np.int64([count]))


@pytest.mark.parametrize(
    ("text", "given"),
    [
        (COUNTED, {"start": np.int32([6, 0, 2]), "count": np.int32([3, 0, 4])}),
        (BIASED, {"starts": np.int32([1, 4, 4, 8])}),
    ],
    ids=["counted", "biased"],
)
def test_gradients(text, given):
    kernel = CPU.kernel(in_f64(text))
    assert_gradient_is_right(kernel, tensors_for(kernel, {"M": 9, "N": 3, "K": 2, "E": 3}, **given))
    workspace = re.search(r"workspace +([\d.]+) (\w+)", SM_90.kernel(text).grad().explain(sizes=LAYER))
    assert workspace is None or workspace[2] != "GB"


def test_two_products_over_a_range_share_an_operand():
    text = """kernel k(x: bf16[M, K], a: bf16[M, N], b: bf16[M, N], starts: i32[E + 1])
        -> (p: f32[E, N, K], q: f32[E, N, K]) {
      p[e, n, k] = sum(a[m, n] * x[m, k] for m in starts[e]..starts[e + 1])
      q[e, n, k] = sum(b[m, n] * x[m, k] for m in starts[e]..starts[e + 1])
    }"""
    assert_matches_interpreter(text, SM_90, {"starts": np.int32([3, 70, 70, 190])}, exact=True, M=200, K=96, N=72, E=3)


def test_a_range_of_gathered_terms_runs_on_the_matrix_units():
    text = """kernel k(x: bf16[M, K], dy: bf16[M, N], token: i32[M], lo: i32[E], hi: i32[E], inout dw: f32[E, N, K]) {
      dw[e, n, k] += sum(dy[m, n] * x[token[m], k] for m in lo[e]..hi[e])
    }"""
    assert "matrix units" in SM_90.kernel(text).explain(sizes=LAYER)
    inputs = {"token": np.int32(np.arange(200) * 7 % 200), "lo": np.int32([90, 5]), "hi": np.int32([200, 101])}
    assert_matches_interpreter(text, SM_90, inputs, exact=True, M=200, K=96, N=72, E=2)
