"""Every mechanism and operator of a reduction, at both lane widths."""

import numpy as np
import pytest

import warploom
from tests.support import assert_matches_interpreter
from tests.support.compare import assert_close, written_arrays
from tests.support.paths import GFX942, INTERPRETER, SM_90

OPERATORS = """kernel every(x: f32[R, C], n: i32[R, C]) -> (s: f32[R], p: f32[R], hi: f32[R], lo: f32[R], t: i32[R]) {
  for r in 0..R {
    var total: f32; var product: f32; var top: f32; var bottom: f32; var count: i32
    product = 1; top = -inf; bottom = inf
    for c in 0..C { total += x[r, c]; product *= x[r, c]; top max= x[r, c]; bottom min= x[r, c]; count += n[r, c] }
    s[r] = total; p[r] = product; hi[r] = top; lo[r] = bottom; t[r] = count
  }
}"""


def hard_rows(length):
    """All negative; with a NaN; with either infinity; with both. Sums and products are exact in any order."""
    generator = np.random.default_rng(length)
    x = -np.ones((5, length), np.float32)
    if length > 0:
        x[:, generator.integers(0, length, 4)] = [-2, -4, -0.5, -0.25]
        x[1, length // 2], x[2, -1], x[3, 0], x[4, 0], x[4, -1] = np.nan, np.inf, -np.inf, -np.inf, np.inf
    return {"x": x, "n": generator.integers(-(2**31), 2**31, x.shape).astype(np.int32)}


def assert_same_twice(text, path, inputs):
    expected = written_arrays(INTERPRETER.kernel(text), INTERPRETER, inputs)
    kernel = path.kernel(text)
    for _ in range(2):  # The second call finds the counters as the first left them.
        for name, result in written_arrays(kernel, path, inputs).items():
            assert_close(result, expected[name], name=name)
    return kernel


@pytest.mark.parametrize("path", [SM_90, GFX942], ids=str)
@pytest.mark.parametrize("mechanism", ["register", "shared", "global"])
def test_each_operator_by_each_mechanism(path, mechanism):
    path = path.with_settings(reduce=mechanism)
    for length in (0, 1, 37, 5003):
        kernel = assert_same_twice(OPERATORS, path, hard_rows(length))
    body = kernel.source(*hard_rows(5003).values())
    body = body[body.rindex("__global__") :]
    assert ("atomic_max" in body) == (mechanism == "global")
    assert ("shuffle_xor" in body) == (mechanism != "shared")


@pytest.mark.parametrize("path", [SM_90, GFX942], ids=str)
@pytest.mark.parametrize("order", ["C", "F"])
def test_blocks_that_share_a_point_meet_by_arrival(path, order):
    inputs = {name: np.asarray(array, order=order) for name, array in hard_rows(3001).items()}
    kernel = assert_same_twice(OPERATORS, path.with_settings(split=3), inputs)
    assert "count_arrival" in kernel.source(*inputs.values())


@pytest.mark.parametrize("path", [SM_90, GFX942], ids=str)
@pytest.mark.parametrize("mechanism", ["register", "shared"])
def test_the_first_extreme_is_found_by_each_mechanism(path, mechanism):
    text = """kernel places(x: f32[R, C]) -> (hi: i64[R], lo: i64[R]) {
      hi[r] = argmax(x[r, c] for c)
      lo[r] = argmin(x[r, c] for c)
    }"""
    for length in (1, 37, 5003):
        assert_same_twice(text, path.with_settings(reduce=mechanism), {"x": hard_rows(length)["x"]})


def test_threads_share_all_the_loops_of_a_column_sum():
    text = "kernel total(x: f32[B, R, C]) -> (y: f32[C]) { y[c] = sum(x[b, r, c] for b, r) }"
    assert "for r " not in SM_90.kernel(text).ir("tiles", sizes={"B": 8, "R": 1024, "C": 768})
    assert_matches_interpreter(text, SM_90.with_settings(vector=4, team=4), exact=True, B=3, R=50, C=24)


def test_a_float_sum_has_the_same_bits_in_any_order_of_threads():
    kernel = SM_90.kernel("kernel total(x: f32[N]) -> (y: f32) { y = sum(x[i] for i) }")
    x = np.random.default_rng(0).standard_normal(100_003).astype(np.float32)
    assert "count_arrival" in kernel.source(x)
    results = set()
    try:
        for seed in range(4):
            warploom.emulator.configure(seed=seed)
            results.add(float(kernel(x)))
    finally:
        warploom.emulator.configure()
    assert len(results) == 1
    assert results.pop() == pytest.approx(x.astype(np.float64).sum(), abs=1e-2)


@pytest.mark.parametrize("path", [SM_90, GFX942], ids=str)
@pytest.mark.parametrize("level", ["lane", "warp(3)", "block.x(100)", "block.y", "grid.x(5)"])
def test_a_bound_reduction_with_outputs_at_strided_places(path, level):
    text = f"""kernel strided(x: f32[K, 4, 3], inout out: f32[40]) {{
      for k in 0..K @{level} {{
        for i in 0..4 {{ for j in 0..3 {{ out[3 * i + 12 * j] += x[k, i, j] }} }}
      }}
    }}"""
    assert_matches_interpreter(text, path, exact=True, K=333)


def test_a_float_scatter_is_sorted_unless_atomics_are_allowed():
    text = "kernel scatter(x: f32[N], to: i32[N]) -> (y: f32[3]) { y[to[n]] += x[n] }"
    ordered = assert_matches_interpreter(text, SM_90, N=3000)
    assert "atomic_add(" not in ordered.source(sizes={"N": 3000})
    assert "sort" in ordered.explain(sizes={"N": 3000})
    atomic = assert_matches_interpreter(text, SM_90.with_settings(deterministic="off"), N=3000)
    assert "atomic_add(" in atomic.source(sizes={"N": 3000})


def test_a_mechanism_that_cannot_hold_is_refused():
    text = """kernel centre(x: f32[R, C]) -> (y: f32[R, C]) {
      let top[r] = max(x[r, c] for c)
      y[r, c] = x[r, c] - top[r]
    }"""
    with pytest.raises(warploom.Error, match=r"reduce=global cannot hold: .* barrier across the grid"):
        SM_90.with_settings(reduce="global").kernel(text).source(sizes={"R": 8, "C": 4096})


@pytest.mark.parametrize("path", [SM_90, GFX942], ids=str)
def test_a_block_gathers_a_small_histogram_in_shared_memory(path):
    text = "kernel histogram(x: u8[N], inout count: i32[B]) { count[x[n] % 100] += 1 }"
    kernel = assert_matches_interpreter(text, path, N=70_001, B=100)
    assert "count_bins" in kernel.source(sizes={"N": 70_001, "B": 100})


@pytest.mark.parametrize("shape", [(2100, 32), (2, 2**19 + 8)], ids=["few columns", "long rows"])
def test_passes_over_few_points_get_a_launch_each(shape):
    along, across = ("r", "c") if shape[0] > shape[1] else ("c", "r")
    text = f"""kernel standardise(x: f32[R, C]) -> (y: f32[R, C], top: f32[{across.upper()}]) {{
      let mean[{across}] = sum(x[r, c] for {along}) / {along.upper()}
      top[{across}] = max(x[r, c] - mean[{across}] for {along})
      y[r, c] = (x[r, c] - mean[{across}]) / top[{across}]
    }}"""
    x, axis = np.random.default_rng(0).standard_normal(shape).astype(np.float32), int(along == "c")
    kernel, centred = SM_90.kernel(text), x - x.mean(axis, keepdims=True, dtype=np.float64)
    assert kernel.source(x).count("__global__") == 3
    assert kernel.source(x[:100, :100]).count("__global__") == 1
    y, top = kernel(x)
    np.testing.assert_allclose(top, centred.max(axis), rtol=1e-5)
    np.testing.assert_allclose(y, centred / centred.max(axis, keepdims=True), atol=1e-5)
