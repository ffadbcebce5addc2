"""Stores and float updates at places that indices alone decide, and the gradients that lead to them."""

import numpy as np
import pytest

from tests.support import assert_matches_interpreter
from tests.support.paths import CPU, GFX942, SM_90

HEAD = "kernel k(x: f32[B, M, N], w: f32[N], inout y: f32[B, 4 * (M + N), 9])"
SOLVED = {
    "diagonals": "y[b, i + j, 0] += x[b, i, j]",
    "distances": "y[b, i - j + N, 1] += x[b, i, j]",
    "frames": "y[b, 4 * i + j, 2] += x[b, i, j] * w[j]",
    "frames backwards": "y[b, 3 * (M - i) + j, 2] += x[b, i, j]",
    "frames and taps": "y[b, 2 * i + j // 8, j % 8] += x[b, i, j]",
    "blocks": "y[b, 2 * (i // 3) + 1, j % 9] += x[b, i, j]",
    "a triangle": "if j <= i { y[b, i + j, 3] += x[b, i, j] }",
    "where data says": "let v = x[b, i, j] * w[j]; if v > 0 { y[b, i + j, 8] += v }",
    "over the batch too": "y[0, i + j, b % 9] += x[b, i, j]",
}
SORTED = {
    "absolute distances": "y[b, abs(i - j), 0] += x[b, i, j]",
    "clipped distances": "y[b, min(max(j - i + 4, 0), 8), 0] += x[b, i, j]",
    "rings": "y[b, i64(sqrt(f32(i * i + j * j))), 0] += x[b, i, j]",
    "the last one stays": "y[b, i + j, 0] = x[b, i, j]",
}
TEXTS = {
    name: f"{HEAD} {{ for b in 0..B {{ for i in 0..M {{ for j in 0..N {{ {body} }} }} }} }}"
    for name, body in (SOLVED | SORTED).items()
}
BIASED = """kernel k(q: bf16[B, H, S, D], k: bf16[B, H, S, D], v: bf16[B, H, S, D], bias: f32[H, 2 * S + 16])
    -> (o: bf16[B, H, S, D]) {{
  let s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d) * rsqrt(D) + bias[h, {}]
  let top[b, h, i] = max(s[b, h, i, j] for j)
  let p[b, h, i, j] = exp(s[b, h, i, j] - top[b, h, i])
  o[b, h, i, d] = sum(bf16(p[b, h, i, j]) * v[b, h, j, d] for j) / sum(p[b, h, i, j] for j)
}}"""


@pytest.mark.parametrize("name", TEXTS)
def test_it_fills_the_chip(name):
    explained = SM_90.kernel(TEXTS[name]).explain(sizes={"B": 9, "M": 4096, "N": 2048})
    assert "idle" not in explained
    assert name not in SOLVED or "y_order" not in explained


@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.parametrize(("path", "rows", "columns"), [(SM_90, 70, 21), (GFX942, 5, 67), (CPU, 33, 40)], ids=str)
def test_it_keeps_its_meaning(name, path, rows, columns):
    assert_matches_interpreter(TEXTS[name], path, exact=True, B=2, M=rows, N=columns)


@pytest.mark.parametrize("distance", ["i - j + S", "min(max(j - i + 8, 0), 16)"])
@pytest.mark.parametrize("wrt", [None, "q", "bias"])
def test_a_bias_by_distance_stores_no_scores_for_its_gradient(distance, wrt):
    gradient = SM_90.kernel(BIASED.format(distance)).grad(wrt)
    explained = gradient.explain(sizes={"B": 8, "H": 16, "S": 2048, "D": 64})
    assert "[8, 16, 2048, 2048]" not in explained
    assert "idle" not in explained
    assert_matches_interpreter(gradient.ir(), SM_90, B=2, H=1, S=70, D=16)


def test_a_scatter_within_planes_runs_along_their_keys():
    text = "kernel k(x: f32[C, T], at: i32[T], inout y: f32[C, N]) { y[c, at[t]] += x[c, t] }"
    kernel = assert_matches_interpreter(
        text, SM_90, {"at": np.arange(200, dtype=np.int32) // 3}, exact=True, C=5, T=200, N=70
    )
    assert "for point" in kernel.explain(sizes={"C": 4096, "T": 16384, "N": 4096})


def test_the_gradient_of_frames_tries_only_those_that_overlap():
    text = "kernel k(x: f32[T], w: f32[W]) -> (y: f32[F, W]) { y[f, n] = x[16 * f + n] * w[n] }"
    gradient = SM_90.kernel(text).grad("x")
    assert "for back" in gradient.explain(sizes={"T": 1 << 20, "W": 64, "F": 65000})
    assert_matches_interpreter(gradient.ir(), SM_90, exact=True, T=400, W=40, F=20)
