"""A decoding step's norm joins the products of its one row."""

import pytest

from tests.support import assert_matches_interpreter
from tests.support.paths import GFX942, SM_90

RMS = "let a[b, k] = bf16(x[b, k] * rsqrt(sum(x[b, e] ** 2 for e) / K + 1e-6) * gain[k])"
LAYER_NORM = """let mean[b] = sum(x[b, k] for k) / K
  let spread[b] = sum((x[b, k] - mean[b]) ** 2 for k) / K
  let a[b, k] = bf16((x[b, k] - mean[b]) * rsqrt(spread[b] + 1e-6) * gain[k])"""
PRODUCT = "sum(a[b, k] * w[n, k] for k)"


def layer(norm, body, more=""):
    return f"""kernel layer(inout x: f32[B, K], gain: bf16[K], w: bf16[N, K], u: bf16[N, K]) -> (y: f32[B, N]{more}) {{
      {norm}
      {body}
    }}"""


JOINED = {
    "rms": layer(RMS, f"y[b, n] = {PRODUCT}"),
    "layer norm": layer(LAYER_NORM, f"y[b, n] = {PRODUCT} + u[n, 0]"),
    "gated": layer(RMS, f"y[b, n] = silu({PRODUCT}) * sum(a[b, k] * u[n, k] for k)"),
}
APART = {
    "row is a result": layer(RMS, f"y[b, n] = {PRODUCT}; z[b, k] = a[b, k]", ", z: bf16[B, K]"),
    "input is overwritten": layer(RMS, f"x[b, k] = 1; y[b, n] = {PRODUCT}"),
    "product adds to its input": layer(RMS, "x[b, n in 0..K] += sum(a[b, k] * w[n, k] for k)"),
}
SIZES = [{"B": 1, "N": 1232, "K": 528}, {"B": 1, "N": 1219, "K": 531}]


@pytest.mark.parametrize("name", JOINED)
def test_one_launch_takes_the_norm_and_the_product(name):
    assert SM_90.kernel(JOINED[name]).ir("tiles", sizes={"B": 1, "N": 4096, "K": 2048}).count(" launch ") == 1


@pytest.mark.parametrize(("name", "text"), (JOINED | APART).items(), ids=[*JOINED, *APART])
def test_a_layer_is_right(name, text):
    assert_matches_interpreter(text, SM_90, **SIZES[0])
    if name in JOINED:
        assert_matches_interpreter(text, GFX942, **SIZES[1])
