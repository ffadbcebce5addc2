"""Passes along columns, over a single row, and those that a loop around them would only repeat."""

import numpy as np
import pytest

from tests.support import assert_matches_interpreter
from tests.support.paths import GFX942, SM_90

COLUMN_NORM = """kernel k(x: f32[R, C], gain: f32[C], inout seen: f32[C]) -> (y: f32[R, C]) {
  let total[c] = sum((x[r, c] - x[0, c]) ** 2 for r)
  y[r, c] = x[r, c] * rsqrt(total[c] + 1) * gain[c]
  seen[c] += total[c]
}"""
ROW_NORM = """kernel k(x: f32[C]) -> (y: f32[C]) {
  let top = max(x[e] for e)
  let total = sum(exp(x[e] - top) for e)
  y[c] = exp(x[c] - top) / total
}"""


def launches(text, **sizes):
    return SM_90.kernel(text).explain(sizes=sizes).count(" blocks of ")


@pytest.mark.parametrize(("path", "rows", "columns"), [(SM_90, 300, 24), (SM_90, 2100, 32), (GFX942, 70, 5)])
def test_a_norm_along_columns(path, rows, columns):
    assert_matches_interpreter(COLUMN_NORM, path, R=rows, C=columns)


def test_short_columns_take_one_launch_and_long_ones_two():
    assert [launches(COLUMN_NORM, R=rows, C=256) for rows in (2000, 32000)] == [1, 2]


def test_a_columns_own_values_are_read_once_and_its_last_update_waits_for_no_block():
    source = SM_90.kernel(COLUMN_NORM).source(sizes={"R": 32000, "C": 256})
    last = source[source.rindex("__global__") :]
    assert last.index("gain[") < last.index("for (i32 chunk")
    assert "count_arrival" not in last


def test_an_update_of_what_other_blocks_read_waits_for_them():
    text = "kernel k(x: f32[R, C], inout g: f32[C]) -> (y: f32[R, C]) { y[r, c] = x[r, c] * g[c]; g[c] = 0 }"
    assert_matches_interpreter(text, SM_90, R=2100, C=8)


@pytest.mark.parametrize("length", [3, 1000])
def test_a_single_row_takes_one_launch(length):
    assert launches(ROW_NORM, C=length) == 1
    assert_matches_interpreter(ROW_NORM, SM_90, C=length)


def test_a_long_single_row_is_shared_among_blocks():
    assert launches(ROW_NORM, C=1 << 24) > 1


def test_a_total_that_a_later_launch_needs_is_kept():
    text = """kernel k(x: f32[C], z: f32[N]) -> (y: f32[C], w: f32[N]) {
      let total = sum(x[e] ** 2 for e); y[c] = x[c] / total; w[n] = z[n] * total }"""
    assert_matches_interpreter(text, SM_90, C=100, N=40000)


def test_a_sum_whose_bounds_rely_on_the_loop_around_it_is_taken_once():
    text = "kernel k(x: f32[T, E], g: f32[C]) -> (y: f32[C]) { y[c] = g[c] * sum(x[T - 1, e] for e) }"
    kernel = assert_matches_interpreter(text, SM_90, T=3, E=50, C=70)
    loops = kernel.ir("loops")
    assert loops.index("reduction") < loops.index("map")
    assert kernel(np.zeros((0, 50), np.float32), np.zeros(0, np.float32)).shape == (0,)
