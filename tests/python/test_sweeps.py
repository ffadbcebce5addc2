"""Reductions along the columns of a product, attention among them: one kernel, which never stores the scores."""

import re

import numpy as np
import pytest

from tests.support import Path, assert_matches_interpreter
from tests.support.compare import random_inputs
from tests.support.paths import SM_90, multiprocessors
from tests.support.sweeps import SCORE, SWEEPS, attention, rows_of, sizes_for

LONG = {"B": 2, "H": 8, "G": 2, "S": 32768, "T": 32768, "D": 128, "E": 128}


@pytest.mark.parametrize("target", ["sm_80", "sm_90", "gfx942"])
@pytest.mark.parametrize("name", SWEEPS)
def test_a_variation_is_one_kernel(name, target):
    kernel = Path(target).kernel(SWEEPS[name])
    [region] = kernel._decisions(sizes=sizes_for(kernel, **LONG))
    assert region["sweep"] == "on"


def test_long_attention_allocates_nothing():
    kernel = SM_90.kernel(SWEEPS["attention_causal"])
    assert not re.search(r"decl .* global", kernel.ir("tiles", sizes=sizes_for(kernel, **LONG)))


@pytest.mark.parametrize(
    ("name", "target", "settings"),
    [
        ("cross", "sm_90", "tile=64x64x32 split_k=3"),
        ("normalised first", "sm_90", "tile=192x32x48 warps=12x1"),
        ("rows without keys", "sm_90", "tile=128x64x48 warps=8x1 split_k=2"),
        ("late keys", "gfx942", "tile=64x64x48"),
        ("lengths", "sm_80", "tile=64x32x16 stages=3"),
        ("alibi", "gfx1100", "sweep=on"),
        ("relative", "sm_90", "pack=all sweep=on"),
        ("log-sum-exp too", "sm_80", "split_k=2 sweep=on"),
        ("dropout", "sm_90", "sweep=on"),
        ("sigmoid", "sm_90", "sweep=on"),
        ("column minimum", "gfx942", "sweep=on"),
        ("argmax", "sm_90", "tile=64x32x48 split_k=2"),
        ("log-sum-exp", "sm_80", "sweep=on"),
    ],
)
def test_a_variation_is_right(name, target, settings):
    with multiprocessors(3):
        path = Path(target, dict(pair.split("=") for pair in settings.split()))
        kernel = path.kernel(SWEEPS[name])
        sizes = sizes_for(kernel, H=1, B=2 if name == "lengths" else 1)
        assert kernel._decisions(sizes=sizes)[-1]["sweep"] == "on"
        assert_matches_interpreter(SWEEPS[name], path, **sizes)


def test_huge_infinite_and_hidden_scores():
    text = attention(f"{SCORE} + bias[i, j] if j != 3 else -inf", more=", bias: f32[S, T]")
    path = SM_90.with_settings(tile="64x32x48")
    sizes = sizes_for(path.kernel(text), B=1, H=1, S=8, T=100)
    inputs = random_inputs(path.kernel(text), sizes)
    inputs["k"][0, 0, 3] = np.nan  # hidden by the condition
    bias = inputs["bias"]
    bias[0, :70], bias[1], bias[2, 50], bias[3, 99], bias[4, 80] = -np.inf, -np.inf, np.inf, np.nan, 1e30
    bias[5] = np.finfo(np.float32).min
    assert_matches_interpreter(text, path, inputs)


@pytest.mark.parametrize("window", [-(2**62), 0, 40, 2**62])
def test_any_window(window):
    text = attention(f"{SCORE} * 0.1 if i - window < j else -inf", more=", window: i64")
    sizes = {"B": 1, "H": 1, "S": 130, "T": 130, "D": 16, "E": 16}
    assert_matches_interpreter(text, SM_90.with_settings(tile="64x32x16"), {"window": window}, **sizes)


def test_a_term_that_cannot_go_online_takes_a_second_pass():
    weights = """let top[b, h, i] = max(s[b, h, i, j] for j)
      let p[b, h, i, j] = tanh(s[b, h, i, j] - top[b, h, i])
      let total[b, h, i] = sum(p[b, h, i, j] for j)"""
    text, path = attention(SCORE, weights=weights), SM_90.with_settings(sweep="on")
    kernel = assert_matches_interpreter(text, path, **sizes_for(path.kernel(text), B=1, H=1, T=300))
    assert len(kernel._decisions(sizes=sizes_for(kernel, **LONG))) == 1


def test_a_declined_sweep_is_a_decision_that_tuning_keeps_or_reverses():
    text = """kernel f(x: bf16[M, K], w: bf16[N, K]) -> (y: i32[M]) {
      y[m] = argmax(sum(x[m, k] * w[n, k] for k) for n)
    }"""
    sizes = {"M": 7, "N": 1001, "K": 4096}
    product, _ = SM_90.kernel(text)._decisions(sizes=sizes)
    assert product["sweep"] == "off"
    assert SM_90.with_settings(**product).kernel(text)._decisions(sizes=sizes)[0] == product
    for key in product.keys() - {"tile"}:
        assert SM_90.with_settings(**{key: product[key]}).kernel(text)._decisions(sizes=sizes)[0]["sweep"] == "off"

    candidates = SM_90.kernel(text)._candidates(sizes=sizes)
    assert candidates[0] == {"sweep": "on"}
    tiled = [settings for settings in candidates if "f.tile" in settings]
    assert len(tiled) > 5
    assert all(len(SM_90.with_settings(**settings).kernel(text)._decisions(sizes=sizes)) == 2 for settings in tiled)


TOP = "let m[i] = max(SCORE / 9 for j)\nlet p[i, j] = exp(SCORE / 9 - m[i])"
DELICATE = {
    "a value read before a store": (
        "for i in 0..S { let old = u[i]; u[i] = max(SCORE for j); y[i] = old + max(SCORE for j) }",
        ", inout u: f32[S]",
    ),
    "gathered keys": (
        f"{TOP}\ny[i] = sum(p[i, j] for j)".replace("SCORE", "sum(q[i, d] * x[t[j], d] for d)"),
        ", t: i32[T]",
    ),
    "a cast that would overflow": (f"{TOP}\ny[i] = sum(f16(p[i, j] / sum(p[i, l] for l) * 1e5) for j)", ""),
    "a cast that would saturate": (f"{TOP}\ny[i] = sum(f8e4m3(p[i, j] / sum(p[i, l] for l) * 2048) for j)", ""),
    "zero over zero": (f"{TOP} if j < i else 0\nlet z[i] = sum(p[i, j] for j)\ny[i] = sum(p[i, j] / z[i] for j)", ""),
    "zero over zero under a second mask": (
        f"{TOP} if j < i else 0\nlet z[i] = sum(p[i, j] for j)\ny[i] = sum(p[i, j] / z[i] if j % 3 == 0 else 0 for j)",
        "",
    ),
    "rows that update one element": ("for i in 0..S { y[i % 4] += max(SCORE for j) }", ""),
    "a masked infinity": (
        "let s[i, j] = SCORE + (inf if j == 20 else 0)\nlet m[i] = max(s[i, j] for j)\n"
        "y[i] = sum(exp(s[i, j] - m[i]) if j < i else 0 for j)",
        "",
    ),
}


@pytest.mark.parametrize("name", DELICATE)
def test_the_online_form_keeps_the_meaning(name):
    formula, more = DELICATE[name]
    text = rows_of("f32[S]", formula).replace("x: f16[T, D]", "x: f16[T, D]" + more)
    assert_matches_interpreter(text, SM_90.with_settings(sweep="on"), S=40, T=600, D=32)
