"""`argsort`, against NumPy's stable sort: short and long rows, every kind of key, and the first places only."""

import numpy as np
import pytest

import warploom
from tests.support import assert_matches_interpreter
from tests.support.paths import CPU, GFX942, INTERPRETER, SM_90
from warploom._libraries import numpy_dtype

SORT = """kernel k(x: {}[R, C]) -> (y: i64[R, {}]) {{
  let order[r, k] = argsort(x[r, c] for c)
  y[r, k] = order[r, k]
}}"""


def keys_of(type_name, rows, length):
    """With many ties, and each type's extremes."""
    generator = np.random.default_rng(length)
    dtype = numpy_dtype(type_name)
    if type_name[0] in "iu":
        info = np.iinfo(dtype)
        keys, special = generator.integers(info.min, info.max, (rows, length), dtype), [info.min, info.max, 0, 1]
    else:
        keys = generator.standard_normal((rows, length)).astype(dtype)
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]
    return np.where(generator.random(keys.shape) < 0.2, generator.choice(np.array(special, dtype), keys.shape), keys)


def check_sort(path, type_name, rows, length, places=None):
    x = keys_of(type_name, rows, length)
    expected = np.argsort(x if type_name[0] in "iu" else x.astype(np.float64), kind="stable")[:, :places]
    kernel = path.kernel(SORT.format(type_name, "K" if places else "C"))
    assert np.array_equal(path.call(kernel, x, sizes={"K": places} if places else None), expected)
    return kernel


@pytest.mark.parametrize("path", [INTERPRETER, CPU, SM_90], ids=str)
@pytest.mark.parametrize("length", [0, 1, 2, 37])
def test_the_shortest_rows(path, length):
    check_sort(path, "f32", 3, length)


@pytest.mark.parametrize(
    ("path", "type_name", "rows", "length"),
    [
        (CPU, "f32", 3, 1001),
        (CPU, "i64", 1, 5000),
        (CPU, "bf16", 2, 300),
        (SM_90, "f32", 5, 300),
        (SM_90, "f64", 1, 1025),
        (SM_90, "i8", 70, 16),
        (SM_90, "f32", 1, 9001),
        (SM_90, "i64", 1, 4100),
        (GFX942, "i32", 2, 4096),
        (GFX942, "f16", 2, 5003),
    ],
    ids=str,
)
def test_it_is_stable_and_puts_nan_last(path, type_name, rows, length):
    check_sort(path, type_name, rows, length)


@pytest.mark.parametrize(("path", "length", "places"), [(CPU, 70001, 5), (SM_90, 5003, 9), (GFX942, 8192, 50)], ids=str)
def test_the_first_places_need_no_full_sort(path, length, places):
    kernel = check_sort(path, "f32", 2, length, places)
    assert "least_keys" in kernel.ir("tiles", sizes={"R": 2, "C": length, "K": places})


@pytest.mark.parametrize(
    ("path", "type_name", "rows", "length", "places"),
    [
        (SM_90, "f32", 37, 256, 8),
        (SM_90, "bf16", 5, 61, 3),
        (SM_90, "i32", 130, 8, 2),
        (SM_90, "u8", 3, 1000, 1),
        (GFX942, "f16", 9, 777, 16),
        (GFX942, "f32", 2, 13, 13),
    ],
    ids=str,
)
def test_the_first_places_of_short_rows_stay_in_registers(path, type_name, rows, length, places):
    kernel = check_sort(path, type_name, rows, length, places)
    assert "in registers" in kernel.explain(sizes={"R": rows, "C": length, "K": places})


def test_rounds_of_maxima_written_by_hand_share_each_row():
    text = """kernel k(x: f32[R, C]) -> (y: f32[R, 4]) {
      for r in 0..R {
        var top: f32[5]
        top[0] = inf
        for p in 0..4 { top[p + 1] = max(x[r, c] if x[r, c] < top[p] else -inf for c) }
        y[r, p] = top[p + 1] / sum(top[q] for q in 1..5)
      }
    }"""
    assert "shared by each point's team" in SM_90.kernel(text).explain(sizes={"R": 65536, "C": 256})
    assert_matches_interpreter(text, SM_90, R=5, C=256)


def test_the_first_places_of_equal_keys(path):
    x = np.zeros((1, 5003), np.float32)
    assert path.kernel(SORT.format("f32", "9"))(x).tolist() == [list(range(9))]


def test_sorts_among_other_work(path):
    text = """kernel k(x: f32[C, R]) -> (y: f32[C, R], z: i32[R]) {
      let top[r] = max(x[c, r] for c)
      let up[k, r] = argsort(exp(x[c, r] - top[r]) > 0.1 for c)
      let down[r, k] = argsort(-x[c, r] for c in 2..C)
      y[k, r] = x[up[k, r], r]
      z[r] = i32(down[r, 3])
    }"""
    kernel = assert_matches_interpreter(text, path, exact=True, C=100, R=3)
    assert not path.is_gpu or kernel.explain(sizes={"C": 100, "R": 3}).count("a map of sorts") == 2


@pytest.mark.parametrize(("type_name", "rows"), [("f32", 1), ("i64", 2), ("u8", 1)])
def test_threads_of_a_cpu_share_a_sort(type_name, rows):
    kernel = check_sort(CPU.with_settings(threads=5), type_name, rows, 1003)
    assert "part on threads" in kernel.explain(sizes={"R": rows, "C": 1003})


@pytest.mark.parametrize("path", [SM_90, GFX942], ids=str)
def test_keys_of_twenty_bits(path):
    text = "kernel k(x: i32[N]) -> (y: i64[N]) { let order[k] = argsort(x[n] & 0xFFFFF for n); y[k] = order[k] }"
    x = keys_of("i32", 1, 5001)[0]
    assert np.array_equal(path.kernel(text)(x), np.argsort(x & 0xFFFFF, kind="stable"))


@pytest.mark.parametrize(("type_name", "length"), [("u8", 25), ("f32", 32), ("bf16", 7), ("i32", 2)])
def test_many_short_sorts_stay_in_registers(type_name, length):
    text = f"""kernel k(x: {type_name}[R, {length}]) -> (y: i64[R]) {{
      let order[r, k] = argsort(x[r, c] for c)
      y[r] = {" + ".join(f"order[r, {k}] * {(k + 1) ** 2}" for k in range(length))}
    }}"""
    assert "workspace" not in SM_90.kernel(text).explain(sizes={"R": 1 << 20})
    x = keys_of(type_name, 70, length)
    order = np.argsort(x if type_name[0] in "iu" else x.astype(np.float64), kind="stable")
    y = SM_90.with_settings(patch="on").kernel(text)(x)
    assert np.array_equal(y, order @ np.arange(1, length + 1) ** 2)


def test_cheap_keys_are_not_stored(path):
    text = """kernel k(p: f32[N, 3]) -> (near: i64[N, 4]) {
      let order[i, k] = argsort(sum((p[i, c] - p[j, c]) ** 2 for c) for j)
      near[i, k] = order[i, k]
    }"""
    assert "[8192, 8192]" not in path.kernel(text).explain(sizes={"N": 8192})
    assert_matches_interpreter(text, path, exact=True, N=70)


def test_the_ir_reads_back_as_a_sort():
    sizes = {"R": 2, "C": 100}
    text = SM_90.kernel(SORT.format("f32", "C")).ir(sizes=sizes)
    assert "bitonic" in SM_90.kernel(text).explain(sizes=sizes)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y[k] = argsort(x[c] for c)", "the whole right side of a 'let'"),
        ("let o[k] = argsort(x[c] + x[d] for c, d)", "runs over one index"),
        ("let o = argsort(x[c] for c)", "needs an index for the places"),
        ("let o[k] = argsort(x[c] for c in 0..y[0])", "depend on an index or on data"),
    ],
)
def test_mistakes(body, message):
    with pytest.raises(warploom.Error, match=message):
        warploom.kernel(f"kernel k(x: f32[N], inout y: i64[N]) {{ {body} }}")


def test_an_array_may_have_the_name_of_a_sorts_own_variable():
    text = """kernel named(x: f32[N], row: f32[N, 2], place: f32[N, 2], count: f32[N, 2]) -> (y: i64[N], z: f32[N]) {
      var sum: f32[N, 2]
      sum[i, j] = row[i, j] + place[i, j] * count[N - 1 - i, j]
      let order[k] = argsort(x[i] for i)
      y[k] = order[k]
      z[i] = sum[order[i], 0] + sum[i, 1]
    }"""
    assert "radix" in SM_90.kernel(text).explain(sizes={"N": 1 << 20})
