"""Attention takes only the tiles that a stored mask or a table of blocks leaves."""

import ml_dtypes
import numpy as np
import pytest

import warploom
from tests.support import assert_matches_interpreter
from tests.support.paths import GFX942, SM_80, SM_90
from tests.support.plans import estimate_of

MASKED = """kernel masked(q: bf16[H, S, D], k: bf16[H, S, D], v: bf16[H, S, D],
              keep: bool[{0}]) -> (o: bf16[H, S, D]) {{
  let s[h, i, j] = {1}
  let top[h, i] = max(s[h, i, j] for j)
  let p[h, i, j] = exp(s[h, i, j] - top[h, i])
  o[h, i, d] = sum(bf16(p[h, i, j]) * v[h, j, d] for j) / sum(p[h, i, j] for j)
}}"""
SCORE = "sum(q[h, i, d] * k[h, j, d] for d) * rsqrt(D)"
# The mask's shape, the score, and the same mask for every head, row and column.
MASKS = {
    "blocks": (
        "H, (S + 127) // 128, (S + 127) // 128",
        f"{SCORE} if keep[h, i // 128, j // 128] else -inf",
        lambda keep, i, j: keep[:, i // 128, j // 128],
    ),
    "small_causal_blocks": (
        "(S + 47) // 48, (S + 47) // 48",
        f"{SCORE} if keep[i // 48, j // 48] and j <= i else -inf",
        lambda keep, i, j: keep[i // 48, j // 48] & (j <= i),
    ),
    "keys": ("H, S", f"{SCORE} if keep[h, j] else -inf", lambda keep, i, j: keep[:, j] & (i >= 0)),
}
# With fewer scores, no list of steps would pay.
SIZES = {"H": 2, "S": 2920, "D": 16}


def masked_inputs(name, sizes):
    generator = np.random.default_rng(0)
    heads, length = sizes["H"], sizes["S"]
    q, k, v = generator.standard_normal((3, heads, length, sizes["D"])).astype(ml_dtypes.bfloat16)
    if name == "keys":
        keep = np.zeros((heads, length), bool)
        keep[0, [255, 1024]] = keep[1:, -1] = True
    else:
        count = -(-length // (128 if name == "blocks" else 48))
        keep = generator.random((heads, count, count)) < (0.03 if name == "blocks" else 0.003)
        keep = keep | np.eye(count, dtype=bool)
        keep[:, 3] = False
        keep = keep if name == "blocks" else keep[0]
    return q, k, v, keep


def attend(name, q, k, v, keep):
    q, k, v = (x.astype(np.float32) for x in (q, k, v))
    places = np.arange(q.shape[1])
    scores = np.where(MASKS[name][2](keep, places[:, None], places[None]), q @ k.mT / q.shape[2] ** 0.5, -np.inf)
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return weights @ v / weights.sum(-1, keepdims=True)


def check_masked(name, path, sizes):
    kernel = path.kernel(MASKED.format(*MASKS[name][:2]))
    assert "masked_list" in kernel.explain(sizes=sizes)
    inputs = masked_inputs(name, sizes)
    np.testing.assert_allclose(kernel(*inputs).astype(np.float32), attend(name, *inputs), atol=0.03, rtol=0.02)
    return kernel, inputs


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("blocks", SM_90),
        ("blocks", GFX942),
        ("small_causal_blocks", SM_90.with_settings(split_k="2", sweep="on")),
        ("keys", SM_80),
    ],
    ids=str,
)
def test_a_stored_mask_skips_tiles(name, path):
    def transactions():
        return sum(launch.global_transactions for launch in warploom.emulator.take_counts())

    transactions()
    kernel, (q, k, v, keep) = check_masked(name, path, SIZES)
    with_a_few_tiles = transactions()
    assert np.isnan(kernel(q, k, v, np.zeros_like(keep)).astype(np.float32)).all()
    assert transactions() < with_a_few_tiles


def test_a_mask_for_each_score_is_read_only_once():
    kernel = SM_90.kernel(MASKED.format("H, S, S", f"{SCORE} if keep[h, i, j] else -inf"))
    assert "masked_list" not in kernel.explain(sizes={"H": 32, "S": 4096, "D": 128})


TABLE = """kernel sparse(q: bf16[H, S, D], k: bf16[H, S, D], v: bf16[H, S, D],
              table: i32[H, M, N]) -> (o: bf16[H, S, D]) {{
  let s[h, i, {0}] = sum(q[h, i, d] * k[h, {2}, d] for d) * rsqrt(D)
  let top[h, i] = max(s[h, i, {1}] for {1})
  let p[h, i, {1}] = exp(s[h, i, {1}] - top[h, i])
  o[h, i, d] = sum(bf16(p[h, i, {1}]) * v[h, {2}, d] for {1}) / sum(p[h, i, {1}] for {1})
}}"""
TABLES = {
    "one_index": TABLE.format("j in 0..64 * N", "j", "table[h, i // 64, j // 64] * 64 + j % 64"),
    "two_indices": TABLE.format("n, c in 0..64", "n, c", "table[h, i // 64, n] * 64 + c"),
    "short_runs": TABLE.format("j in 0..16 * N", "j", "table[h, i // 64, j // 16] + j % 16"),
}


def check_table(name, path):
    table = np.random.default_rng(0).integers(0, 150 if name == "short_runs" else 3, (2, 3, 3)).astype(np.int32)
    assert_matches_interpreter(
        TABLES[name], path.with_settings(sweep="on"), {"table": table}, H=2, S=192, D=32, M=3, N=3
    )
    return table


@pytest.mark.parametrize("name", TABLES)
def test_a_table_of_blocks_is_read_in_place(name):
    assert estimate_of(SM_90.kernel(TABLES[name]), {"H": 32, "S": 16384, "D": 128, "M": 256, "N": 16}) < (5000, 1e7)


@pytest.mark.parametrize("path", [SM_90, SM_80], ids=str)
@pytest.mark.parametrize("name", TABLES)
def test_a_table_of_blocks_is_right(name, path):
    table = check_table(name, path)
    q = np.zeros((2, 192, 32), ml_dtypes.bfloat16)
    for bad in (-1, 180, 2**25 - 1):
        table[1, 2, 2] = bad
        with pytest.raises(warploom.Error, match="out of bounds"):
            path.with_settings(sweep="on").kernel(TABLES[name])(q, q, q, table)
