"""The check fails on planted errors, and passes what right hardware may give."""

import ml_dtypes
import numpy as np
import pytest

from tests import ROOT
from tests.support import assert_close, random_inputs
from tests.support.paths import INTERPRETER
from warploom import _native

BF16 = ml_dtypes.bfloat16


def example(name):
    return (ROOT / "examples" / f"{name}.loom").read_text()


def product(operand, result):
    return f"""kernel f(a: {operand}[M, K], b: {operand}[K, N]) -> (c: {result}[M, N]) {{
      c[m, n] = sum(a[m, k] * b[k, n] for k)
    }}"""


def passes(text, inputs, result, operations=500_000):
    """Whether the check takes `result` as the only result of a call."""
    inputs = tuple(inputs)
    return not _native.mismatches(INTERPRETER.kernel(text)._program, inputs, (result,), {}, inputs, operations)


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def flash_attention(q, k, v, block=128):
    """Causal, as a GPU runs it: the weights are rounded to bf16 against the maximum so far."""
    q, k, v = (x[0, 0].astype(np.float32) for x in (q, k, v))
    rows = np.arange(len(q))[:, None]
    top, total, out = np.full(rows.shape, -np.inf, np.float32), 0, 0
    for start in range(0, len(k), block):
        columns = np.arange(start, min(start + block, len(k)))
        scores = np.where(columns <= rows, q @ k[columns].T * np.float32(q.shape[1] ** -0.5), -np.inf)
        new_top = np.maximum(top, scores.max(1, keepdims=True))
        weights, decay, top = np.exp(scores - new_top), np.exp(top - new_top), new_top
        total = total * decay + weights.sum(1, keepdims=True)
        out = out * decay + weights.astype(BF16).astype(np.float32) @ v[columns]
    return (out / total).astype(BF16)[None, None]


@pytest.mark.parametrize("factor", [1.2, 1.05])
def test_causal_attention_with_its_second_half_scaled(factor):
    inputs = [normal(1, 1, 4096, 16, dtype=BF16, seed=seed) for seed in range(3)]
    right = flash_attention(*inputs)
    wrong = right.copy()
    wrong[:, :, 2048:] *= BF16(factor)
    assert passes(example("attention_causal"), inputs, right)
    assert not passes(example("attention_causal"), inputs, wrong)
    with pytest.raises(AssertionError, match=r"from \[ *0 +0 +2048"):
        assert_close(wrong, right, 2**-6)


@pytest.mark.parametrize("values", ["normal", "positive", "equal weights"])
def test_attention_may_round_its_weights_at_another_scale(values):
    q, k, v = (normal(1, 1, 200, 8, seed=seed) for seed in range(3))
    if values != "normal":
        v = abs(v)
    if values == "equal weights":  # Each rounds the same way, until a larger score comes last.
        k[:, :, 1:-1] = k[:, :, 1:2]
    inputs = [x.astype(BF16) for x in (q, k, v)]
    assert passes(example("attention_causal"), inputs, flash_attention(*inputs, block=16))


@pytest.mark.parametrize(("type", "dtype"), [("bf16", BF16), ("f32", np.float32), ("f64", np.float64)])
@pytest.mark.parametrize("axis", [0, 1], ids=["row", "column"])
def test_a_small_row_or_column_beside_large_ones(type, dtype, axis):
    a, b = normal(8, 64), normal(64, 8)
    (a, b.T)[axis][3] *= 2**-50
    a, b = a.astype(dtype), b.astype(dtype)
    right = (a.astype(float) @ b.astype(float)).astype(dtype)
    wrong = right.copy()
    wrong.swapaxes(0, axis)[3] *= dtype(1.1)
    assert passes(product(type, type), (a, b), right)
    assert not passes(product(type, type), (a, b), wrong)
    if axis == 0:
        with pytest.raises(AssertionError, match=r"from \[3 0\] to \[3 7\]"):
            assert_close(wrong, right, 2**-6)


@pytest.mark.parametrize(("type", "dtype"), [("bf16", BF16), ("f16", np.float16), ("f32", np.float32)])
def test_a_dropped_term_of_a_long_product(type, dtype):
    a, b = normal(4, 8192, dtype=dtype), normal(8192, 4, dtype=dtype)
    wide_a, wide_b = a.astype(np.float32), b.astype(np.float32)
    split = sum(wide_a[:, part::8] @ wide_b[part::8] for part in range(8))
    assert passes(product(type, type), (a, b), split.astype(dtype))
    assert not passes(product(type, type), (a, b), (wide_a[:, :-1] @ wide_b[:-1]).astype(dtype))


def test_precision_that_the_program_did_not_give_up():
    a, b = normal(8, 256), normal(256, 8)
    halves = [x.astype(np.float16).astype(np.float32) for x in (a, b)]  # as many digits as tf32
    assert not passes(product("f32", "f32"), (a, b), halves[0] @ halves[1])
    assert passes(product("f32", "f32").replace("a[m, k] * b[k, n]", "tf32(a[m, k]) * tf32(b[k, n])"), (a, b), a @ b)
    a, b = a.astype(BF16), b.astype(BF16)
    parts = [(a[:, part::2].astype(float) @ b[part::2].astype(float)).astype(BF16) for part in range(2)]
    assert not passes(product("bf16", "bf16"), (a, b), parts[0] + parts[1])


def truncating_product(a, b, group, bits, promote=None):
    """As matrix units add: a group of terms and the sum so far are cut to `bits` below the largest of them."""
    a, b = a.astype(float), b.astype(float)
    total = partial = np.zeros((len(a), b.shape[1]))

    def cut(values, largest, kept):
        place = np.ldexp(1.0, np.frexp(largest)[1] - kept)
        return np.trunc(values / place) * place

    for start in range(0, len(b), group):
        terms = np.concatenate([a.T[start : start + group, :, None] * b[start : start + group, None], partial[None]])
        partial = cut(terms, abs(terms).max(0), bits).sum(0)
        partial = cut(partial, partial, min(bits, 24))
        if promote and (start + group) % promote == 0:
            total, partial = total + partial, 0 * partial
    return (total + partial).astype(np.float32)


@pytest.mark.parametrize("signs", ["mixed", "positive", "sorted"])
@pytest.mark.parametrize(
    ("type", "dtype", "unit"),
    [("f16", np.float16, (8, 25)), ("bf16", BF16, (16, 26)), ("f8e4m3", ml_dtypes.float8_e4m3fn, (32, 14, 128))],
    ids=["Ampere", "Hopper", "Hopper's f8"],
)
def test_matrix_units_may_truncate(type, dtype, unit, signs):
    a, b = normal(3, 16384), normal(16384, 3)
    if signs != "mixed":
        a, b = abs(a), abs(b)
    if signs == "sorted":
        b[8192:] *= -1
    a, b = a.astype(dtype), b.astype(dtype)
    assert passes(product(type, "f32"), (a, b), truncating_product(a, b, *unit))


def test_f8_sums_that_are_never_promoted():
    a, b = (abs(x).astype(ml_dtypes.float8_e4m3fn) for x in (normal(3, 8192), normal(8192, 3)))
    assert not passes(product("f8e4m3", "f32"), (a, b), truncating_product(a, b, 32, 14))


TOTAL = "kernel f(x: f32[N]) -> (y: f32[1]) { y[0] = sum(x[i] for i) }"


def test_a_long_sum_must_not_drift():
    tenths = np.full(1 << 20, 0.1, np.float32)
    assert passes(TOTAL, [tenths], tenths.sum(keepdims=True))
    assert not passes(TOTAL, [tenths], tenths.cumsum()[-1:])


def test_a_sum_that_cancels_may_keep_its_rounding():
    x = np.stack([1000 + normal(500)] * 2, 1) * np.float32([1, -1])
    in_lanes = x[:, 0].cumsum()[-1:] + x[::-1, 1].cumsum()[-1:]
    assert in_lanes != 0
    assert passes(TOTAL, [x.ravel()], in_lanes)
    assert not passes(TOTAL, [x.ravel()], in_lanes + 10)


def test_only_a_narrow_result_may_use_the_approximate_tanh():
    x = np.linspace(-6, 6, 500).astype(np.float32)
    wide = x.astype(float)
    gelu = wide / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (wide + 0.044715 * wide**3)) * (1 - 2**-11))
    text = "kernel f(x: f32[N]) -> (y: {}[N]) {{ y[i] = gelu_tanh(x[i]) }}"
    assert passes(text.format("f16"), [x], gelu.astype(np.float16))
    assert not passes(text.format("f32"), [x], gelu.astype(np.float32))


def test_the_small_weights_of_a_softmax():
    x = (8 * normal(4, 300)).astype(BF16)
    right = INTERPRETER.kernel(example("softmax"))(x)
    assert passes(example("softmax"), [x], right)
    assert not passes(example("softmax"), [x], np.where(right < 1e-6, 0, right).astype(BF16))


def test_a_value_on_an_edge_may_fall_either_way():
    x = np.float32([1 / 3, 0.5])
    for formula in ("floor(x[i] * 3)", "1 if x[i] * 3 > 1 else 0"):
        text = f"kernel f(x: f32[N]) -> (y: f32[N]) {{ y[i] = {formula} }}"
        verdicts = [passes(text, [x], np.float32(y)) for y in ([1, 1], [0, 1], [1, 0])]
        assert verdicts == [True, True, False], formula


def test_a_recurrence_does_not_lose_its_bound():
    text = """kernel f(x: f32[N]) -> (y: f32[N]) {
      for i in 2..N { y[i] = x[i] + 1.5 * y[i - 1] - 0.7 * y[i - 2] }
    }"""
    kernel = INTERPRETER.kernel(text)
    x = random_inputs(kernel, {"N": 2000})["x"]
    y = kernel(x)
    assert passes(text, [x], y)
    y[1900] += 0.05
    assert not passes(text, [x], y)


@pytest.mark.parametrize("wrong", [np.nan, np.inf, 1.01])
def test_the_rule_of_rows_on_tensors(wrong):
    torch = pytest.importorskip("torch")
    from bench.tolerance import shares

    reference = torch.tensor([[1e300, 1e300, torch.inf, torch.nan], [1, 0, -1, 1]], dtype=torch.float64)
    result = reference * (1 + 2**-13)
    assert shares(result, reference, 2**-12).max() <= 1
    result[1, 0] = wrong
    assert (shares(result, reference, 2**-12) > 1).nonzero().tolist() == [[1, 0]]
