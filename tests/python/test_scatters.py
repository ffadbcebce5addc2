"""Stores, float updates and counters at places that are data: shared among threads, with their meaning kept."""

import numpy as np
import pytest

import warploom
from tests import ROOT
from tests.support import assert_matches_interpreter
from tests.support.paths import CPU, GFX942, SM_90, multiprocessors

HEAD = "kernel k(x: f32[T, D], at: i32[T], to: i64[T], inout y: f32[N, D], inout n: i32[N]) -> (place: i32[T])"
SCATTERS = {
    "store": "y[at[t], d] = x[t, d]",
    "masked stores": "for t in 0..T { if to[t] > 0 { y[at[t], d] = x[t, d]; n[to[t]] = i32(t) } }",
    "store backwards": "for t in T - 1..-1 step -1 { y[at[t], (to[t] + t) % D] = x[t, 0] }",
    "store of a norm": "for t in 0..T { let size = sum(abs(x[t, d]) for d); y[at[t], d] = x[t, d] * size }",
    "add": "y[at[t], d] += x[to[t], d]",
    "add to both ends": "for t in 0..T { let e = at[t]; if e != 1 { y[e, d] += x[t, d]; y[to[t], d] -= x[t, d] } }",
    "add where a weight is positive": "for t in 0..T { let w = x[t, 1]; if w > 0 { y[at[t], d] += w * x[t, d] } }",
    "add elements": "y[(at[t] + d) % N, d] += x[t, d]",
    "counter": "for t in 0..T { n[at[t]] += 2; place[t] = n[at[t]] }",
    "counting sort": """var count: i32[N]; count[at[t]] += 1
      let start[e in 0..N] = sum(count[f] for f in 0..e)
      var placed: i32[N]
      for t in 0..T { place[start[at[t]] + placed[at[t]]] = i32(t); placed[at[t]] += 1 }""",
    "capacity": """var used: i32[N]
      for t in 0..T {
        if to[t] != 0 { let nth = used[at[t]]; if nth < D { y[at[t], nth] = x[t, 0] }; used[at[t]] += 1 }
      }""",
}


def text_of(name):
    return f"{HEAD} {{ {SCATTERS[name]} }}"


def places(seed, count, keys):
    """One key is far busier than the rest."""
    generator = np.random.default_rng(seed)
    at = np.where(generator.random(count) < 0.5, keys // 2, generator.integers(0, keys, count))
    return {"at": at.astype(np.int32), "to": generator.integers(0, min(keys, count), count)}


@pytest.mark.parametrize("name", SCATTERS)
def test_a_long_scatter_fills_the_chip(name):
    assert "idle" not in SM_90.kernel(text_of(name)).explain(sizes={"T": 1 << 20, "N": 4096, "D": 32})


@pytest.mark.parametrize("name", SCATTERS)
def test_it_keeps_its_meaning(name):
    number = list(SCATTERS).index(name)
    path, keys = [SM_90, GFX942][number % 2], [7, 40, 2000][number % 3]
    assert_matches_interpreter(text_of(name), path, places(number, 301, keys), exact=True, T=301, N=keys, D=12)


@pytest.mark.parametrize("name", ["store", "add", "counter"])
def test_all_places_equal(name):
    inputs = places(0, 301, 7) | {"at": np.full(301, 3, np.int32)}
    assert_matches_interpreter(text_of(name), SM_90, inputs, exact=True, T=301, N=7, D=12)


@pytest.mark.parametrize("count", [0, 1, 2])
def test_the_shortest_loops(count):
    path = SM_90.with_settings(scatter="parallel")
    assert_matches_interpreter(text_of("add"), path, places(0, count, 3), exact=True, T=count, N=3, D=2)


@pytest.mark.parametrize("name", ["store", "add", "counter"])
def test_a_place_out_of_bounds_is_reported_and_skipped(name):
    inputs = places(1, 301, 7)
    inputs["at"][[5, 200]] = -1, 7
    x = np.ones((301, 12), np.float32)
    results = []
    for path in (SM_90, SM_90.with_settings(scatter="in_order")):
        y, n = np.zeros((7, 12), np.float32), np.zeros(7, np.int32)
        with pytest.raises(warploom.Error, match=r"at\[t\].* is out of bounds"):
            path.kernel(text_of(name))(x, inputs["at"], inputs["to"], y, n)
        results.append((y.tolist(), n.tolist()))
    assert results[0] == results[1]


def test_a_float_sum_does_not_depend_on_the_order_of_blocks():
    inputs = places(2, 301, 7)
    x = np.random.default_rng(0).standard_normal((301, 12), np.float32)
    results = set()
    try:
        for seed in range(3):
            warploom.emulator.configure(seed=seed)
            y = np.zeros((7, 12), np.float32)
            SM_90.kernel(text_of("add"))(x, inputs["at"], inputs["to"], y, np.zeros(7, np.int32))
            results.add(y.tobytes())
    finally:
        warploom.emulator.configure()
    assert len(results) == 1


def test_a_scatter_for_each_row_of_a_batch():
    text = """kernel k(x: bf16[B, T], at: u8[B, T]) -> (last: bf16[B, 256], total: bf16[B, 256]) {
      last[b, at[b, t]] = x[b, t]
      total[b, at[b, t]] += x[b, t]
    }"""
    assert_matches_interpreter(text, SM_90, exact=True, B=3, T=200)


def test_scheduled_code_serves_larger_sizes_too():
    tiles = SM_90.kernel(text_of("add")).ir("tiles", sizes={"T": 101, "N": 7, "D": 12})
    inputs = places(0, 301, 41)
    x, y = np.ones((301, 12), np.float32), np.zeros((41, 12), np.float32)
    SM_90.kernel(tiles)(x, inputs["at"], inputs["to"], y, np.zeros(41, np.int32))
    assert y[:, 0].tolist() == np.bincount(inputs["at"], minlength=41).tolist()


@pytest.mark.parametrize(("path", "keys"), [(SM_90, 5), (GFX942, 700)], ids=str)
def test_ranks_look_back_on_one_multiprocessor(path, keys):
    inputs = places(3, 9001, keys)
    with multiprocessors(1):
        for _ in range(2):
            assert_matches_interpreter(text_of("counter"), path, inputs, exact=True, T=9001, N=keys, D=1)


def test_ranks_of_many_tiles_go_by_a_scan():
    tiles = SM_90.kernel(text_of("counter")).ir("tiles", sizes={"T": 1 << 22, "N": 40, "D": 2})
    assert "_scan" in tiles
    at, n = places(0, 8208, 40)["at"], np.zeros(40, np.int32)
    place = SM_90.kernel(tiles)(
        np.zeros((8208, 2), np.float32), at, at.astype(np.int64), np.zeros((40, 2), np.float32), n
    )
    assert place.tolist() == (2 * (at[:, None] == np.arange(40)).cumsum(0)[np.arange(8208), at]).tolist()


def test_a_counting_sort_takes_six_launches():
    text = (ROOT / "bench" / "loops" / "routing.loom").read_text()
    assert SM_90.kernel(text).explain(sizes={"T": 1 << 17, "E": 128}).count(" blocks of ") == 6


@pytest.mark.parametrize("name", SCATTERS)
def test_threads_of_a_cpu_share_it(name):
    keys = [7, 400, 9000][list(SCATTERS).index(name) % 3]
    assert_matches_interpreter(
        text_of(name), CPU.with_settings(threads=3), places(0, 1501, keys), exact=True, T=1501, N=keys, D=12
    )


@pytest.mark.parametrize(("threads", "keys"), [(1, 2), (3, 2), (3, 1 << 23)])
def test_a_long_sum_on_a_cpu_does_not_drift(threads, keys):
    kernel = CPU.with_settings(threads=threads).kernel(
        "kernel k(x: f32[T], at: i32[T], inout y: f32[N]) { y[at[t]] += x[t] }"
    )
    y = np.zeros(keys, np.float32)
    kernel(np.full(1 << 20, 0.1, np.float32), np.ones(1 << 20, np.int32), y)
    assert y[:2].tolist() == [0, np.float32(0.1) * 2**20]


DEPOSIT = """kernel k(at: i32[T, 2], x: f32[T]) -> (y: f32[N, N]) {
  for t in 0..T { for a in 0..2 { for b in 0..2 { y[(at[t, 0] + a) % N, (at[t, 1] + b) % N] += x[t] } } }
}"""


@pytest.mark.parametrize(("count", "deterministic"), [(1 << 20, "off"), (1 << 27, "on")])
def test_a_scatter_with_short_inner_loops_fills_the_chip(count, deterministic):
    assert "idle" not in SM_90.with_settings(deterministic=deterministic).kernel(DEPOSIT).explain(
        sizes={"T": count, "N": 64}
    )


def test_a_scatter_in_parts_keeps_its_meaning():
    tiles = SM_90.kernel(DEPOSIT).ir("tiles", sizes={"T": (1 << 26) + 1, "N": 5})
    at, x = np.random.default_rng(0).integers(0, 5, (301, 2), np.int32), np.arange(301, dtype=np.float32)
    assert np.array_equal(SM_90.kernel(tiles)(at, x, sizes={"N": 5}), CPU.kernel(DEPOSIT)(at, x, sizes={"N": 5}))


def test_a_long_loop_adds_into_a_short_vector():
    text = """kernel k(strike: f32[K], paths: i64) -> (price: f32[K]) {
      for p in 0..paths { var s: f32; for t in 0..3 { s = s * s + (p + t) % 3 }; price[k] += max(s - strike[k], 0) }
    }"""
    assert "idle" not in SM_90.kernel(text).explain(sizes={"K": 16, "paths": 1 << 22})
    assert_matches_interpreter(text, SM_90, {"paths": 1001}, exact=True, K=5)
