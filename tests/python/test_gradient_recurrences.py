"""The gradients of long recurrences that are written a step at a time."""

import re

import numpy as np
import pytest

from tests.support import assert_matches_interpreter
from tests.support.paths import GFX942, SM_90

DELTA_RULE = """kernel k(q: f32[B, T, D], k: f32[B, T, D], v: f32[B, T, E]) -> (o: f32[B, T, E]) {
  var state: f32[B, D, E]
  for t in 0..T {
    let u[b, e] = v[b, t, e] - sum(state[b, d, e] * k[b, t, d] for d) / D
    state[b, d, e] = state[b, d, e] / 2 + k[b, t, d] * u[b, e] / 4
    o[b, t, e] = sum(state[b, d, e] * q[b, t, d] for d)
  }
}"""
ALIGNMENT = """kernel k(score: f32[B, T, V], label: i32[B, S]) -> (path: f32[B, S]) {
  for t in 0..T { path[b, s] = score[b, t, label[b, s]] + log(exp(path[b, s]) + exp(pad(path[b, s - 1], 0))) }
}"""
CHUNKS = """kernel k(x: f32[T, D], inout total: f32[D]) -> (y: f32[T, D]) {
  for c in 0..(T + 31) // 32 {
    for t in 0..min(T - 32 * c, 32) { y[32 * c + t, d] = x[32 * c + t, d] + total[D - 1 - d] }
    total[d] = y[32 * c, d]
  }
}"""
LARGE = {"B": 64, "T": 2000, "D": 128, "E": 128}


def milliseconds(kernel, sizes):
    number, unit = re.search(r"in all +([\d.]+) (\w+)", kernel.explain(sizes=sizes)).groups()
    return float(number) * {"us": 1e-3, "ms": 1, "s": 1e3}[unit]


def test_saving_states_now_and_then_leaves_them_in_registers():
    forward, _ = SM_90.kernel(DELTA_RULE).passes()
    assert "the state stays in registers" in forward.explain(sizes=LARGE)
    assert milliseconds(forward, LARGE) < 3 * milliseconds(SM_90.kernel(DELTA_RULE), LARGE)


def test_the_backward_pass_costs_a_few_passes_over_every_state():
    _, backward = SM_90.kernel(DELTA_RULE).passes()
    one_pass = 4 * np.prod(list(LARGE.values())) / 3e9
    assert milliseconds(backward, LARGE) < 25 * one_pass


@pytest.mark.parametrize(("path", "steps"), [(SM_90, 64), (SM_90, 41), (GFX942, 7)], ids=str)
def test_the_last_stretch_may_be_short(path, steps):
    for kernel in path.kernel(DELTA_RULE).passes():
        assert_matches_interpreter(kernel.ir(), path, B=2, T=steps, D=16, E=24)


@pytest.mark.parametrize("steps", [7, 64, 70])
def test_chunks_written_by_hand(steps):
    assert_matches_interpreter(CHUNKS, SM_90.with_settings(keep="off"), exact=True, T=steps, D=1100)


def test_a_gather_in_a_recurrence_is_scattered_after_it():
    gradient = SM_90.kernel(ALIGNMENT).grad()
    assert milliseconds(gradient, {"B": 32, "T": 800, "V": 1024, "S": 201}) < 8
    label = np.random.default_rng(0).integers(0, 5, (2, 9)).astype(np.int32)
    assert_matches_interpreter(gradient.ir(), SM_90, {"label": label}, B=2, T=12, V=5, S=9)
