"""`uniform` and `normal`: the words of Philox, the same on every target."""

import numpy as np
import pytest

import warploom
from tests.support import assert_matches_interpreter
from tests.support.paths import CPU, INTERPRETER, SM_90
from tests.support.programs import philox

DRAW = "kernel draw(seed: i64, first: i64) -> (y: f32[N]) {{ y[i] = {}(seed, first + i) }}"
DROPOUT = """kernel dropout(x: bf16[R, C], seed: i64) -> (y: bf16[R, C]) {
  let keep[r in 0..R, c in 0..C] = uniform(seed, r * C + c) >= 0.25
  y[r, c] = x[r, c] * 2 if keep[r, c] else 0
}"""


def draw(path, function, seed, first, count):
    return path.call(path.kernel(DRAW.format(function)), seed, first, sizes={"N": count})


def test_the_first_block_is_the_published_one():
    words = [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert draw(INTERPRETER, "uniform", 0, 0, 4).tolist() == [(word >> 8) / 2**24 for word in words]


def test_uniform_has_the_same_bits_everywhere(path):
    for seed, first in [(7, 0), (-(2**62) - 5, 2**34 - 21), (2**40 + 3, -22), (1, 2**63 - 23)]:
        expected = [(philox(seed, first + i) >> 8) / 2**24 for i in range(1024)]
        assert draw(path, "uniform", seed, first, 1024).tolist() == expected
        assert draw(INTERPRETER, "uniform", seed, first, 1024).tolist() == expected


@pytest.mark.parametrize("columns", [64, 301])
def test_dropout(path, columns):
    assert_matches_interpreter(DROPOUT, path, exact=True, R=9, C=columns)


def test_dropout_stores_no_mask_and_shares_its_rounds():
    kernel, sizes = SM_90.kernel(DROPOUT), {"R": 4096, "C": 4096}
    assert "workspace" not in kernel.explain(sizes=sizes)
    assert "philox_near<1>(" in kernel.source(sizes=sizes)


def test_normal_matches_the_interpreter(path):
    assert_matches_interpreter(DRAW.format("normal"), path, {"seed": 11, "first": 3}, N=1024)


def test_normal_is_standard_and_neighbours_are_independent():
    values = draw(CPU, "normal", 5, 0, 1 << 18).astype(np.float64)
    moments = [values.mean(), values.var(), (values**4).mean()]
    assert moments == pytest.approx([0, 1, 3], abs=0.05)
    for power in (1, 2):
        assert abs(np.corrcoef(values[::2] ** power, values[1::2] ** power)[0, 1]) < 0.02


def test_the_ir_reads_back():
    kernel, sizes = INTERPRETER.kernel(DRAW.format("normal")), {"N": 5}
    assert np.array_equal(INTERPRETER.kernel(kernel.ir(sizes=sizes))(1, 2, sizes=sizes), kernel(1, 2, sizes=sizes))


def test_the_new_words_are_still_names(path):
    text = """kernel philox(uniform: f32[N], normal: i64, philox: f32) -> (argsort: f32[N]) {
      argsort[i] = uniform[i] * philox + uniform(normal, i)
    }"""
    assert_matches_interpreter(text, path, N=5)


def test_a_seed_must_be_an_integer():
    with pytest.raises(warploom.Error, match="a seed must be an integer, not a float"):
        warploom.kernel("kernel k() -> (y: f32[4]) { y[i] = uniform(0.5, i) }")


@pytest.mark.parametrize("comparison", ["<", "<=", ">", ">="])
def test_a_threshold_is_met_exactly(comparison):
    """A GPU compares the random word, and not its fraction."""
    text = f"kernel k(x: f32[N], p: f32) -> (y: f32[N]) {{ y[i] = x[i] if uniform(3, i) {comparison} p else 0 }}"
    x, drawn = np.ones(64, np.float32), draw(INTERPRETER, "uniform", 3, 0, 64)
    for p in [drawn.min(), np.nextafter(drawn.min(), np.float32(1)), drawn[9], 0, 1, -1, 2, np.inf, -np.inf, np.nan]:
        assert np.array_equal(SM_90.kernel(text)(x, float(p)), INTERPRETER.kernel(text)(x, float(p))), p
