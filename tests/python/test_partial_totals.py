"""Iterations that add to the same arrays run side by side, as `docs/loops.md` describes."""

import random
import re

import numpy as np
import pytest

import warploom
from tests import ROOT
from tests.support.compare import assert_close, assert_matches_interpreter
from tests.support.graphs import read_cases
from tests.support.paths import GFX942, SM_80, SM_90

CASES = read_cases([ROOT / "tests" / "support" / "partial_totals.loom"])


def check_partial_totals(name, path, **sizes):
    assert_matches_interpreter(CASES[name].text, path, **CASES[name].small | sizes)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("sizes", ["large", "small"])
def test_the_iterations_run_side_by_side(name, sizes):
    plan = SM_90.kernel(CASES[name].text).explain(sizes=getattr(CASES[name], sizes))
    assert re.search(r"for (p|b|e|part)(_\d+)? +grid.* a map", plan)
    assert not re.search(r"threads.*, \d+ times", plan)


@pytest.mark.parametrize("name", CASES)
def test_it_keeps_its_meaning(name):
    check_partial_totals(name, [SM_90, GFX942, SM_80][list(CASES).index(name) % 3])


@pytest.mark.parametrize("sizes", [{"P": 0}, {"P": 1}, {"T": 1}])
def test_few_iterations(sizes):
    check_partial_totals("envelope", SM_90, **sizes)


@pytest.mark.parametrize("count", [0, 3, 70_001])
def test_a_count_that_the_schedule_cannot_see(count):
    text = """kernel k(first: i64, count: i64) -> (mean: f32[2]) {
      for p in first..count {
        var s: f32[]
        for t in 0..2 { s = sin(s) + uniform(1, 2 * p + t); mean[t] += s }
      }
    }"""
    assert re.search(r"for part\w* +grid", SM_90.kernel(text).explain(1, count))
    assert_close(SM_90.kernel(text)(1, count), warploom.kernel(text, target="interpreter")(1, count), 1e-4)


def test_loops_inside_one_that_takes_turns():
    text = """kernel k(z: f32[K, P, T]) -> (own: f32[K, T], all: f32[T]) {
      for k in 0..K { for p in 0..P {
        var s: f32[]
        for t in 0..T { s = sin(s) + z[k, p, t]; own[k, t] += s; all[t] += s }
      } }
    }"""
    assert re.search(r"in all +[\d.]+ (us|ms)", SM_90.kernel(text).explain(sizes={"K": 16, "P": 100_000, "T": 252}))
    assert_matches_interpreter(text, SM_90, K=2, P=900, T=12)


def extremes(z):
    high, low, top, bottom = np.zeros(z.shape[1]), np.zeros(z.shape[1]), 0.0, 0
    rose, stayed, fell = np.zeros(z.shape[1], bool), np.ones(z.shape[1], bool), False
    widest = 0.0
    for p in range(len(z)):
        s = 0.0
        for t in range(z.shape[1]):
            s = np.sin(s) + z[p, t]
            high[t] = max(high[t], s)
            if s < low[t]:
                low[t] = s
            top = max(top, s)
            if bottom > s:
                bottom = s
            widest = np.maximum(widest, abs(z[p, 0]))
            rose[t] |= s > 3
            stayed[t] &= s < 3
            if s < -3:
                fell = True
    return high, low, top, bottom, widest, rose, stayed, fell


@pytest.mark.parametrize("scale", [1, 0, np.nan])
def test_extremes_as_python_spells_them(scale):
    z = np.random.default_rng(0).standard_normal((200, 20)) * scale
    z[::7, 5] = np.nan
    function = warploom.jit(extremes, **SM_90.options)
    assert re.search(r"for p(_\d+)? +grid.* a map", function.explain(z))
    for actual, expected in zip(function(z), extremes(z), strict=True):
        assert type(actual) is type(expected)
        np.testing.assert_allclose(actual, expected, 1e-12)


def test_the_parts_are_bounded():
    plan = SM_90.kernel(CASES["mean_path"].text).explain(sizes={"P": 2_000_000, "T": 512})
    assert float(re.search(r"workspace +([\d.]+) MB", plan)[1]) < 270


def test_iterations_that_fill_the_chip_take_turns():
    assert re.search(r"for e +host", SM_90.kernel(CASES["ensemble"].text).explain(sizes={"E": 4, "N": 2048}))


def test_a_point_keeps_its_own_arrays_on_chip():
    assert "keep=on" in SM_90.kernel(CASES["ensemble"].text).explain(sizes=CASES["ensemble"].large)


def test_an_element_that_is_read_back_is_updated_at_once():
    text = """kernel k(z: f32[P, T], inout a: f32[P, T]) -> (seen: f32[P]) {
      for p in 0..P {
        var s: f32[]
        for t in 0..T { s = tanh(s + z[p, t]); a[min(p, 5), t] += s }
        if p < 5 { seen[p] = a[p, T - 1] }
      }
    }"""
    assert_matches_interpreter(text, SM_90, P=200, T=20)


def sum_of_solutions(a, y):
    total = np.zeros(y.shape, a.dtype)
    for n in range(len(a)):
        total += np.linalg.solve(a[n], y)
    return total


def check_sum_of_solutions(path, count, size):
    generator = np.random.default_rng(0)
    a, y = (generator.standard_normal((*shape, 2)) @ [1, 1j] for shape in ((count, size, size), (size, 3)))
    function = warploom.jit(sum_of_solutions, **path.options)
    assert not re.search(r"threads.*, \d+ times", function.explain(a, y))
    actual, expected = function(a, y), sum_of_solutions(a, y)
    assert_close(actual.real, expected.real, 1e-9)
    assert_close(actual.imag, expected.imag, 1e-9)


def test_a_sum_of_solutions():
    check_sum_of_solutions(SM_90, 5, 10)


UPDATES = [
    "a[t] += s",
    "a[T - 1 - t] -= s * s",
    "a[(p + t) % T] += s",
    "a[i32(abs(z[p, t]) * 9) % T] += s",
    "b[k, t] max= s",
    "b[k, 0] max= -s",
    "if s > b[k, t] { b[k, t] = s }",
    "c[t, j in 0..3] += s * j",
    "c[t, k % 3] += s",
    "n[t] += i32(z[p, t] > 0)",
    "n[0] += 1",
    "own[p] += s",
    "total += s",
    "if z[p, t] > 1 { seen[t] = true }",
    "if z[p, t] < 0 { a[t] += 1 }",
    "if z[p, t] > 1.5 { break }",
]


def check_random_totals(seed, path):
    generator = random.Random(seed)
    loops = ["k in 0..K", f"p in {generator.choice(['0..P', '1..P step 3', 'P - 1..-1 step -1', 'first[0]..P'])}"]
    generator.shuffle(loops)
    text = f"""kernel k(z: f32[P, T], first: i32[1], inout a: f32[T], inout b: f32[K, T], inout c: f32[T, 3],
                        inout n: i32[T], inout seen: bool[T]) -> (own: f32[P], total: f32[]) {{
      for {loops[0]} {{ for {loops[1]} {{
        var s: f32[]
        for t in {generator.choice(["0..T", "1..T", "p % 3..T"])} {{
          s = 0.5 * sin(s) + z[p, t] + k
          {"; ".join(generator.sample(UPDATES, generator.randint(1, 4)))}
        }}
      }} }}
    }}"""
    sizes = {"K": generator.choice([1, 3]), "P": generator.choice([150, 401]), "T": generator.choice([9, 16, 70])}
    assert_matches_interpreter(text, path, {"first": np.int32([2])}, **sizes)


@pytest.mark.parametrize("seed", range(8))
def test_random_totals(seed):
    check_random_totals(seed, SM_90)


def test_a_block_finishes_with_its_workspace_before_its_next_point():
    text = """kernel k(x: f32[P, N]) -> (y: f32[P, N]) {
      for p in 0..P {
        var u: f32[N]
        u[i] = x[p, i]
        for t in 0..3 {
          let v[i in 0..N] = u[N - 1 - i] + u[i // 2]
          u[i] = v[i]
        }
        y[p, i] = u[N - 1 - i]
      }
    }"""
    assert_matches_interpreter(text, SM_90.with_settings(keep="off", team=1024, threads=1024), P=40, N=100)
