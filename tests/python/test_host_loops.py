"""Large work inside a loop in order fills the chip, whatever ends that loop."""

import numpy as np
import pytest

from tests.support import assert_matches_interpreter
from tests.support.paths import CPU, SM_90

HALVE = """kernel halve(inout x: f64[M, N]) {
  var top: f64 = 2
  while top > 1 { x[i, j] *= 0.5; top = max(x[i, j] for i, j) }
}"""
DEPOSIT = """kernel deposit(at: i64[N], inout w: f64[N], cells: i64, steps: i64) {
  for t in 0..steps {
    var total: f64[cells]
    for i in 0..N { total[at[i]] += w[i] }
    w[i] += total[at[i]] / N
  }
}"""
RUNNING = """kernel running(inout x: f32[N]) {
  while x[N - 1] < 100 {
    for i in 1..N { x[i] += x[i - 1] }
  }
}"""
STREAM = """kernel stream(inout f: f64[9, N, N], steps: i64) {
  for t in 0..steps {
    for p in 0..9 {
      let moved[i in 0..N, j in 0..N] = f[p, i, (j + p) % N]
      f[p, i, j] = moved[i, j]
    }
  }
}"""


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        (HALVE, {"M": 4096, "N": 4096}),
        (DEPOSIT, {"N": 1 << 24, "cells": 4096, "steps": 10}),
        (RUNNING, {"N": 1 << 24}),
        (STREAM, {"N": 2048, "steps": 10}),
    ],
    ids=["while", "scatter", "scan", "few planes"],
)
def test_no_launch_leaves_the_chip_idle(text, sizes):
    explained = SM_90.kernel(text).explain(sizes=sizes)
    assert "idle" not in explained
    assert any(int(line.split()[1].split("x")[-1]) >= 132 for line in explained.splitlines() if " blocks of " in line)


@pytest.mark.parametrize("path", [CPU, SM_90], ids=str)
def test_the_results_are_right(path):
    generator = np.random.default_rng(0)
    assert_matches_interpreter(HALVE, path, M=150, N=130)
    assert_matches_interpreter(
        DEPOSIT, path, {"at": generator.integers(0, 70, 20000), "cells": 70, "steps": 2}, N=20000
    )
    assert_matches_interpreter(RUNNING, path, {"x": np.full(20000, 2**-10, np.float32)})
