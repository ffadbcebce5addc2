"""The CPU's schedules: each way of running a nest is chosen where it should be, and is exact on small integers."""

import numpy as np
import pytest

import warploom
from tests.support import assert_matches_interpreter
from tests.support.paths import CPU

THREADS = CPU.with_settings(threads=3)
SMALL_TILES = THREADS.with_settings(tile="24x32x8")

NESTS = {
    "strips of one long loop": (
        "kernel k(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] * 2 + 1 }",
        {"N": 1003},
        "i on threads, i on SIMD lanes in strips",
    ),
    "short outer loops shared as one": (
        "kernel k(x: bf16[A, B, C]) -> (y: f32[A, B, C]) { y[a, b, c] = x[a, B - 1 - b, c] + a }",
        {"A": 2, "B": 17, "C": 19},
        "a and b on threads, c on SIMD lanes",
    ),
    "columns in step": (
        """kernel k(x: f32[R, C]) -> (y: f32[R, C]) {
          let top[c] = max(x[r, c] for r)
          y[r, c] = x[r, c] - top[c]
        }""",
        {"R": 21, "C": 77},
        "run the inner loops in step",
    ),
    "a recurrence in step": (
        """kernel k(x: i32[T, C], inout h: i32[C]) -> (y: i32[T, C]) {
          for t in 0..T { for c in 0..C { h[c] = h[c] * 3 + x[t, c]; y[t, c] = h[c] } }
        }""",
        {"T": 40, "C": 53},
        "run the inner loops in step",
    ),
    "a transpose in tiles": (
        "kernel k(x: f16[B, R, C], z: f32[B, C, R]) -> (y: f32[B, C, R]) { y[b, c, r] = x[b, r, c] + z[b, c, r] }",
        {"B": 2, "R": 70, "C": 131},
        "x[b, r, c] turned on the stack",
    ),
    "whole reductions in parts": (
        """kernel k(x: f32[R, C]) -> (total: f32, least: f32) {
          total = sum(x[r, c] for r, c)
          least = min(x[r, c] + r for c, r)
        }""",
        {"R": 301, "C": 35},
        "r on threads, c on SIMD lanes",
    ),
    "a private array for each thread": (
        """kernel k(x: i32[R, C]) -> (y: i32[R, C]) {
          for r in 0..R {
            var sums: i32[C + 1]
            for c in 0..C { sums[c + 1] = sums[c] + x[r, c] }
            for c in 0..C { y[r, c] = sums[C - c] }
          }
        }""",
        {"R": 11, "C": 9},
        "r on threads",
    ),
}

PRODUCTS = {
    "two sums and two results": (
        """kernel k(x: bf16[M, K], g: bf16[N, K], u: bf16[K, N], inout y: f32[M, N]) -> (z: f32[N, M]) {
          z[n, m] = y[m, n]
          y[m, n] = sum(x[m, k] * g[n, k] for k) * sum(x[m, k] * u[k, n] for k) + y[m, n]
        }""",
        {"M": 53, "N": 70, "K": 19},
    ),
    "groups of several indices": (
        """kernel k(x: f64[B, A, E, C, F], w: f64[B, D, F, G, E]) -> (y: f64[A, C, B, G, D]) {
          y[a, c, b, g, d] = sum(x[b, a, e, c, f] * w[b, d, f, g, e] for e, f)
        }""",
        {"B": 2, "A": 5, "C": 7, "D": 9, "G": 5, "E": 3, "F": 7},
    ),
    "a padded factor": (
        """kernel k(x: i8[H, W, C], w: i8[F, 3, 3, C]) -> (y: i32[H, W, F]) {
          y[p, q, f] = sum(pad(x[p + r - 1, q + s - 1, c], 0) * w[f, r, s, c] for r, s, c)
        }""",
        {"H": 7, "W": 6, "C": 3, "F": 35},
    ),
}


@pytest.mark.parametrize(("text", "sizes", "words"), NESTS.values(), ids=NESTS)
def test_nest(text, sizes, words):
    kernel = assert_matches_interpreter(text, THREADS, exact=True, **sizes)
    assert words in " ".join(kernel.explain(sizes=sizes).split())


@pytest.mark.parametrize(("text", "sizes"), PRODUCTS.values(), ids=PRODUCTS)
def test_packed_product(text, sizes):
    kernel = assert_matches_interpreter(text, SMALL_TILES, exact=True, **sizes)
    assert "outer_products<" in kernel.source(sizes=sizes)


MATMUL = "kernel k(a: f32[M, K], b: f32[K, N]) -> (c: f32[M, N]) { c[m, n] = sum(a[m, k] * b[k, n] for k) }"


def test_the_chosen_tiles_cover_a_large_ragged_product_and_read_nothing_around_it():
    generator = np.random.default_rng(0)
    a, b = np.full((2, 700, 700), np.nan, np.float32)
    a, b = a[1:602, 3:520], b[2:601, 1:518].T
    a[...], b[...] = generator.integers(-2, 3, a.shape), generator.integers(-2, 3, b.shape)
    np.testing.assert_array_equal(CPU.kernel(MATMUL)(a, b), a.astype(np.float64) @ b)


THIN_PRODUCTS = {
    "mk,kn->mn": {"m": 5, "k": 300, "n": 1100},
    "mk,nk->mn": {"m": 3, "k": 300, "n": 203},
    "km,kn->mn": {"m": 19, "k": 700, "n": 35},
    "bmk,bkn->bnm": {"b": 3, "m": 17, "k": 40, "n": 300},
    "mjk,jkgn->mgn": {"m": 9, "j": 3, "k": 300, "g": 3, "n": 75},
    "gmjk,njk->gmn": {"g": 5, "m": 43, "j": 2, "k": 290, "n": 6},
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize(("subscripts", "sizes"), THIN_PRODUCTS.items(), ids=THIN_PRODUCTS)
def test_a_thin_product_reads_a_factor_in_place_and_nothing_around_it(subscripts, sizes, dtype):
    *factors, result = subscripts.replace("->", ",").split(",")
    kind = {np.float32: "f32", np.float64: "f64", np.int32: "i32"}[dtype]
    a, b, c = (", ".join(indices) for indices in (*factors, result))
    summed = ", ".join(index for index in factors[0] if index not in result)
    kernel = THREADS.kernel(
        f"kernel thin(x: {kind}[{a.upper()}], w: {kind}[{b.upper()}]) -> (y: {kind}[{c.upper()}]) {{"
        f"y[{c}] = sum(x[{a}] * w[{b}] for {summed}) }}"
    )
    generator = np.random.default_rng(0)
    arrays = []
    for indices in factors:
        shape = [sizes[index] for index in indices]
        inner = np.full([extent + 2 for extent in shape], 1000, dtype)[(slice(1, -1),) * len(shape)][::-1]
        inner[...] = generator.integers(-2, 3, shape)
        arrays.append(inner)
    assert "in place" in " ".join(kernel.explain(*arrays).split())
    np.testing.assert_array_equal(kernel(*arrays), np.einsum(subscripts, *arrays))


def test_an_empty_sum_in_a_packed_product_is_zero():
    text = """kernel k(a: f32[M, K], b: f32[K, N], n: i64) -> (c: f32[M, N]) {
      c[i, j] = sum(a[i, k] * b[k, j] for k in 0..n)
    }"""
    kernel = SMALL_TILES.kernel(text)
    a, b = np.ones((30, 20), np.float32), np.ones((20, 40), np.float32)
    for terms in (20, 0, -3):
        np.testing.assert_array_equal(kernel(a, b, terms), np.full((30, 40), max(terms, 0)))


def test_a_maximum_on_lanes_and_threads_keeps_nan_and_negative_values():
    kernel = THREADS.kernel("kernel k(x: f32[N]) -> (y: f32) { y = max(x[i] for i) }")
    x = -np.arange(1, 100_002, dtype=np.float32)
    assert kernel(x) == -1
    x[77_777] = np.nan
    assert np.isnan(kernel(x))


@pytest.mark.parametrize("setting", [{"tile": "5x32x8"}, {"tile": "24x32"}, {"mma": "wgmma"}, {"threads": 0}], ids=str)
def test_a_setting_that_cannot_hold_is_refused(setting):
    with pytest.raises(warploom.Error, match="cannot hold"):
        CPU.with_settings(**setting).kernel(MATMUL).source(sizes={"M": 64, "N": 64, "K": 64})


FORWARD_SOLVE = """kernel k(a: f64[N, N], inout x: f64[N]) {
  for i in 0..N { x[i] -= sum(a[i, j] * x[j] for j in 0..i) / N }
}"""


def test_a_loop_of_slight_iterations_is_one_call():
    kernel = assert_matches_interpreter(FORWARD_SOLVE, CPU, N=50)
    assert "host, in order" not in kernel.explain(sizes={"N": 300})
    assert "host, in order" in kernel.explain(sizes={"N": 30000})


def test_sums_along_rows_and_down_columns_each_read_in_runs():
    text = """kernel k(a: i32[N, N], x: i32[N]) -> (y: i32[N], z: i32[N]) {
      y[i] = sum(a[i, j] * x[j] for j)
      z[i] = sum(a[j, i] * x[j] for j)
    }"""
    kernel = assert_matches_interpreter(text, CPU, exact=True, N=70)
    assert kernel.ir("tiles", sizes={"N": 4096}).count("launch ") == 2


def test_only_elements_that_exist_are_read_ahead_of_a_choice():
    text = """kernel k(x: i32[N], r: i32[N], edge: i32[B]) -> (y: i32[B]) {
      y[b] = sum(x[n] + r[n + 1] if n + 1 < N and edge[b] <= r[n] else 0 for n)
    }"""
    tiles = assert_matches_interpreter(text, CPU, exact=True, N=70, B=40).ir("tiles", sizes={"N": 4096, "B": 512})
    assert "= x[n]\n" in tiles and "= r[n + 1]\n" not in tiles


@pytest.mark.parametrize("first", [0, 1], ids=["with its diagonal", "without"])
def test_a_triangle_that_slices_make_is_a_packed_product(first):
    text = f"""kernel gram(x: f32[M, N]) -> (y: f32[N, N]) {{
      for i in 0..N - {first} {{ for j in 0..N - i - {first} {{
        let t = sum(x[k, i] * x[k, i + j + {first}] for k)
        y[i + j + {first}, i] = t
        y[i, i + j + {first}] = t
      }} }}
    }}"""
    kernel = assert_matches_interpreter(text, "cpu", exact=True, M=50, N=77)
    assert "mma" in kernel._decisions(sizes={"M": 50, "N": 77})[-1]
    assert_matches_interpreter(text, "sm_90", exact=True, M=50, N=77)


@pytest.mark.parametrize("rows", [0, 7, 8, 29])
def test_a_sum_down_columns_takes_every_row_once(rows):
    text = "kernel k(a: f64[R + 2, C], x: f64[R + 2]) -> (y: f64[C]) { y[c] = sum(a[r, c] * x[r] for r in 2..R + 2) }"
    assert_matches_interpreter(text, CPU, exact=True, R=rows, C=300)
