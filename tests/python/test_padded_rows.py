"""A few rows whose lengths are data still fill the chip."""

import re

import numpy as np
import pytest

import warploom
from tests import ROOT
from tests.support import assert_matches_interpreter, random_inputs
from tests.support.paths import GFX942, SM_90

TEXTS = {
    "norm": """kernel k(x: f32[B, T, D], w: f32[D], n: i32[B]) -> (y: f32[B, T, D]) {
      for b in 0..B { for t in 0..n[b] { y[b, t, d] = x[b, t, d] * w[d] * rsqrt(sum(x[b, t, c] ** 2 for c) / D) } }
    }""",
    "loss": """kernel k(x: f32[B, T, D], n: i32[B]) -> (y: f32[]) {
      y[] = sum(log(sum(exp(x[b, t, c]) for c)) - x[b, t, 0] for b, t in 0..n[b])
    }""",
    "pooling": """kernel k(x: f32[B, T, D], u: f32[D], n: i32[B]) -> (y: f32[B, D]) {
      let s[b, t] = sum(x[b, t, d] * u[d] for d)
      let top[b] = max(s[b, t] for t in 0..n[b])
      let p[b, t] = exp(s[b, t] - top[b])
      y[b, d] = sum(p[b, t] * x[b, t, d] for t in 0..n[b]) / sum(p[b, t] for t in 0..n[b])
    }""",
}


@pytest.mark.parametrize("name", TEXTS)
def test_it_and_its_gradient_are_near_the_floor(name):
    kernel = SM_90.kernel(TEXTS[name])
    for each in (kernel, kernel.grad(), *kernel.passes()):
        explanation = each.explain(sizes={"B": 8, "T": 16384, "D": 1024})
        assert float(re.search(r"([\d.]+)x the floor", explanation)[1]) < 8


@pytest.mark.parametrize("path", [SM_90, GFX942], ids=str)
@pytest.mark.parametrize("name", TEXTS)
def test_the_padding_is_left_out(name, path):
    lengths, sizes = np.int32([300, 1, 77]), {"B": 3, "T": 300, "D": 128}
    x = random_inputs(path.kernel(TEXTS[name]), sizes)["x"]
    assert_matches_interpreter(path.kernel(TEXTS[name]).grad().ir(), path, {"n": lengths}, **sizes)
    x[np.arange(300) >= lengths[:, None]] = np.nan
    assert_matches_interpreter(TEXTS[name], path, {"x": x, "n": lengths}, **sizes)


@pytest.mark.parametrize("name", TEXTS)
def test_a_length_past_the_room_is_reported(name):
    kernel = SM_90.kernel(TEXTS[name])
    inputs = random_inputs(kernel, {"B": 2, "T": 300, "D": 128}) | {"n": np.int32([5, 301])}
    with pytest.raises(warploom.Error, match="out of bounds"):
        kernel(**inputs)


@pytest.mark.parametrize("batch", [1, 4])
def test_decoding_a_few_long_sequences_keeps_its_plan(batch):
    kernel = SM_90.kernel((ROOT / "bench" / "serving" / "paged.loom").read_text())
    explanation = kernel.explain(sizes={"B": batch, "H": 32, "G": 8, "D": 128, "L": 8192 // batch, "P": 8192})
    assert "2 products, 2 reductions in one launch" in explanation
