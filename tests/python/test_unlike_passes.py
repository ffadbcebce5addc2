"""Nests whose passes have different shapes, small inputs in another order, and sums inside reverse loops."""

import pytest

from tests.support import assert_matches_interpreter
from tests.support.compare import assert_passes_check, random_inputs, run_on_copies
from tests.support.gradients import assert_gradient_is_right, in_f64, tensors_for
from tests.support.paths import CPU, INTERPRETER, SM_90
from tests.support.plans import estimate_of

SELECTIVE_SCAN = """kernel scan(u: bf16[B, L, D], dt: bf16[B, L, D], a: f32[D, N], into: bf16[B, L, N],
            out: bf16[B, L, N], skip: f32[D]) -> (y: bf16[B, L, D]) {
  var h: f32[B, D, N]
  for t in 0..L {
    let delta[b, d] = log1p(exp(dt[b, t, d]))
    h[b, d, n] = exp(-delta[b, d] * exp(a[d, n])) * h[b, d, n] + delta[b, d] * into[b, t, n] * u[b, t, d]
    y[b, t, d] = sum(h[b, d, n] * out[b, t, n] for n) + skip[d] * u[b, t, d]
  }
}"""
GROUP_NORM = """kernel norm(x: bf16[B, G, K, H, W], gain: f32[G, K], scale: bf16[B, G, K]) -> (y: bf16[B, G, K, H, W]) {
  let mean[b, g] = sum(x[b, g, k, h, w] for k, h, w) / (K * H * W)
  let variance[b, g] = sum((x[b, g, k, h, w] - mean[b, g]) ** 2 for k, h, w) / (K * H * W)
  y[b, g, k, h, w] = (x[b, g, k, h, w] - mean[b, g]) * rsqrt(variance[b, g] + 1e-5) * gain[g, k] * (1 + scale[b, g, k])
}"""
DEPTHWISE = """kernel depthwise(x: bf16[B, H, W, C], w: bf16[C, 7, 7]) -> (y: bf16[B, H, W, C]) {
  y[b, p, q, c] = sum(pad(x[b, p + r - 3, q + s - 3, c], 0) * w[c, r, s] for r, s)
}"""


@pytest.mark.parametrize("wrt", [None, "u, a, skip", "out"])
def test_the_gradient_of_a_selective_scan_takes_a_stretch_at_a_time(wrt):
    gradient = SM_90.kernel(SELECTIVE_SCAN).grad(wrt)
    assert estimate_of(gradient, {"B": 8, "L": 4096, "D": 4096, "N": 16}) < (50e3, 2e9)


def test_that_gradient_is_right_in_a_last_stretch_that_is_short():
    kernel = INTERPRETER.kernel(in_f64(SELECTIVE_SCAN))
    assert_gradient_is_right(kernel, tensors_for(kernel, {"B": 2, "L": 37, "D": 3, "N": 2}))


@pytest.mark.parametrize(
    ("text", "path", "sizes"),
    [
        (SELECTIVE_SCAN, CPU, {"B": 2, "L": 70, "D": 40, "N": 16}),
        (SELECTIVE_SCAN, SM_90, {"B": 2, "L": 37, "D": 40, "N": 16}),
        (GROUP_NORM, SM_90, {"B": 2, "G": 3, "K": 2, "H": 5, "W": 24}),
    ],
    ids=["scan-cpu", "scan", "norm"],
)
def test_a_compiled_gradient_is_right(text, path, sizes):
    gradient = path.kernel(text).grad()
    inputs = random_inputs(gradient, sizes)
    assert_passes_check(gradient, inputs, *run_on_copies(gradient, path, inputs))


def test_the_gradient_of_a_group_norm_takes_whole_planes():
    assert estimate_of(SM_90.kernel(GROUP_NORM).grad(), {"B": 32, "G": 32, "K": 10, "H": 64, "W": 64}) < (600, 1e7)


def test_small_weights_take_the_order_of_the_image():
    sizes = {"B": 2, "H": 44, "W": 44, "C": 96}
    assert "w_reordered" in assert_matches_interpreter(DEPTHWISE, SM_90, **sizes).explain(sizes=sizes)


def test_passes_of_different_shapes_get_launches_of_their_own():
    text = """kernel both(x: f32[T, B, D, N], w: f32[D, N]) -> (rows: f32[T, B, D], columns: f32[D, N]) {
      let e[t, b, d] = sum(x[t, b, d, n] * w[d, n] for n)
      rows[t, b, d] = e[t, b, d]
      columns[d, n] = sum(x[t, b, d, n] * e[t, b, d] for t, b)
    }"""
    assert estimate_of(SM_90.kernel(text), {"T": 32, "B": 8, "D": 4096, "N": 16}) < (100, 1e7)
    assert_matches_interpreter(text, SM_90, T=16, B=4, D=1024, N=16)


TOTAL_OF_ROWS = """kernel loss(x: f32[R, R], keep: bool[R]) -> (total: f32, top: f32) {{
  total = sum(log(sum(exp({0}) for c)) if keep[r] else 0 for r)
  top = max(sum({0} for c) for r)
}}"""


@pytest.mark.parametrize("element", ["x[r, c]", "x[c, r]"])
def test_a_total_over_long_rows_shares_each_row(element):
    text = TOTAL_OF_ROWS.format(element)
    assert estimate_of(SM_90.kernel(text), {"R": 16384}) < (1000, 1e7)
    assert "_rows" in assert_matches_interpreter(text, SM_90, R=520).explain(sizes={"R": 520})
