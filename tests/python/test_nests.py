"""How loop nests meet a GPU's threads: what is read, how wide, how often, and that it stays right for any view."""

import math
import random

import numpy as np
import pytest

import warploom
from tests.support import assert_matches_interpreter
from tests.support.compare import random_inputs
from tests.support.paths import GFX942, SM_80, SM_90, multiprocessors
from warploom._libraries import numpy_dtype

KERNELS = {
    "copy": "kernel k(x: T[R, C]) -> (y: T[R, C]) { y[r, c] = x[r, c] }",
    "bias": "kernel k(x: T[R, C], b: f32[C], s: T[R], inout y: T[R, C]) { y[r, c] += x[r, c] * s[r] + b[c] }",
    "transpose": "kernel k(x: T[R, C]) -> (y: T[C, R]) { y[c, r] = x[r, c] }",
    "stencil": """kernel k(a: T[R + 2, C + 2]) -> (y: T[R, C]) {
      y[i, j] = a[i + 1, j + 1] + a[i + 1, j] + a[i + 1, j + 2] + a[i + 2, j + 1] + a[i, j + 1]
    }""",
    "centre": """kernel k(x: T[R, C], w: T[C]) -> (y: T[R, C]) {
      let top[r] = max(x[r, c] for c)
      let total[r] = sum(x[r, c] - top[r] for c)
      y[r, c] = (x[r, c] - top[r]) * w[c] + total[r]
    }""",
    "rows": """kernel k(x: T[R, C]) -> (y: f32[R], at: i64[R]) {
      y[r] = sum(x[r, c] for c); at[r] = argmax(x[r, c] for c)
    }""",
    "columns": "kernel k(x: T[R, C]) -> (y: f32[C]) { y[c] = sum(x[r, c] for r) }",
    "total": "kernel k(x: T[R, C]) -> (y: f32) { y = sum(x[r, c] for r, c) }",
    "scan": """kernel k(x: T[R, C], inout h: T[R + 1, C]) {
      for t in 0..R { for c in 0..C { h[t + 1, c] = max(h[t, c], x[t, c]) - 1 } }
    }""",
    "masked": "kernel k(x: T[R, C], z: T[R, C]) -> (y: T[R, C]) { y[r, c] = x[r, c] if c <= r else z[r, c] }",
    "padded": """kernel k(x: T[R, C]) -> (y: T[R, C]) {
      y[r, c] = pad(x[r, c - 1], 1) + pad(x[r - 1, c + 3], 2) - pad(x[r + 1, c], 0)
    }""",
    "joined": """kernel k(x: T[R, C], z: T[R, C]) -> (y: T[R, 3 * C]) {
      y[r, c] = x[r, c] if c < C else (z[r, c - C] if c < 2 * C else x[r, c - 2 * C])
    }""",
    "upper": "kernel k(x: T[R, C], inout y: T[R, C]) { for r in 0..R { for c in r..C { y[r, c] += x[r, c - r] } } }",
    "window": """kernel k(x: T[R + 2, C + 2], w: T[3, 3]) -> (y: T[R, C]) {
      y[r, c] = sum(x[r + i, c + j] * w[i, j] for i, j)
    }""",
    "filter": """kernel k(x: T[R, C], w: T[R, 4]) -> (y: T[R, C]) {
      y[r, c] = sum(pad(x[r, c + j - 3], 0) * w[r, j] for j)
    }""",
    "in place": "kernel k(inout x: T[R, C]) { let top[r] = max(x[r, c] for c); x[r, c] -= top[r] }",
    "gather": "kernel k(x: T[R, C], at: u8[R]) -> (y: T[R, C]) { y[r, c] = pad(x[at[r] - 1, c], 7) }",
    "running": """kernel k(x: T[R, C]) -> (y: f32[R, C]) {
      for r in 0..R { var s: f32; for c in 0..C { s = max(s, x[r, c]) - 0.25; y[r, c] = s } }
    }""",
    "triangle": "kernel k(x: T[R, C]) -> (y: f32[R]) { y[r] = sum(x[r, c] for c in 0..min(r + 1, C)) }",
}


def kernel_text(name, type_name="f32"):
    return KERNELS[name].replace("T[", f"{type_name}[")


def zeros_from_a_sector(shape, type_name):
    """NumPy's own arrays may start in the middle of one."""
    dtype = np.dtype(numpy_dtype(type_name))
    room = np.zeros(math.prod(shape) * dtype.itemsize + 32, np.uint8)
    return room[-room.ctypes.data % 32 :][: room.size - 32].view(dtype).reshape(shape)


def transactions(text, inputs=None, **sizes):
    """The 32-byte sectors of global memory that a checked call touches, and its bank conflicts for each request."""
    kernel = assert_matches_interpreter(text, SM_90, inputs, exact=True, **sizes)
    shapes = kernel._shapes(sizes=sizes)
    arrays = {p.name: zeros_from_a_sector(shapes[p.name], p.type) for p in kernel.parameters} | (inputs or {})
    results = tuple(arrays.pop(p.name) for p in kernel.parameters if p.passing == "out")
    warploom.emulator.take_counts()
    kernel(**arrays, out=results)
    counts = warploom.emulator.take_counts()
    conflicts = sum(line.bank_conflicts for line in counts) / max(sum(line.shared_requests for line in counts), 1)
    return sum(line.global_transactions for line in counts), sum(line.global_requests for line in counts), conflicts


@pytest.mark.parametrize(
    ("name", "passes", "sizes"),
    [
        ("copy", 2, {"R": 64, "C": 512}),
        ("transpose", 2, {"R": 128, "C": 256}),
        ("stencil", 2.7, {"R": 126, "C": 254}),  # a halo, and rows of y that start within a sector
        ("centre", 3, {"R": 16, "C": 2048}),  # x, w and y
        ("window", 3, {"R": 126, "C": 254}),  # the same, and each warp reads the weights
        ("in place", 2, {"R": 16, "C": 2048}),
        ("columns", 1.1, {"R": 512, "C": 128}),
    ],
)
def test_each_array_crosses_memory_once_in_whole_sectors(name, passes, sizes):
    with multiprocessors(1):
        sectors, _, conflicts = transactions(kernel_text(name), **sizes)
    assert sectors * 32 <= passes * sizes["R"] * sizes["C"] * 4
    assert conflicts <= 0.5


def test_misaligned_rows_are_still_moved_sixteen_bytes_a_lane():
    x = np.arange(8 * 4100, dtype=np.float32).reshape(8, 4100).astype(np.float16)[:, 3:4099]
    with multiprocessors(1):
        _, requests, _ = transactions(kernel_text("copy", "f16"), inputs={"x": x}, R=8, C=4096)
    assert requests <= x.size / (32 * 8) * 3 + 8 * 16  # two loads and a store a chunk, and each row's ends


@pytest.mark.parametrize(("name", "accesses"), [("padded", 6), ("joined", 6)])
def test_accesses_behind_a_condition_on_the_index_are_wide(name, accesses):
    _, requests, _ = transactions(kernel_text(name, "bf16"), R=32, C=8192)
    assert requests <= 1.5 * accesses * 32 * 8192 / (32 * 8)  # The ends of a row go element by element.


@pytest.mark.parametrize("settings", [{}, {"hold": "off"}, {"team": 2}, {"split": 2}], ids=str)
def test_a_rows_ends_are_right_at_every_alignment_and_length(settings):
    """With an odd stride, the rows of one array start at each place in a chunk."""
    path = SM_90.with_settings(vector=8, **settings)
    room = np.random.default_rng(0).integers(-2, 3, (8, 131)).astype(np.float16)
    for length in (1, 6, 9, 15, 17, 119):
        inputs = {"x": room[:, :length], "w": room[1, :length]}
        assert_matches_interpreter(kernel_text("centre", "f16"), path, inputs, exact=True)


@pytest.mark.parametrize("order", ["C", "F"])
def test_points_whose_loops_differ_do_not_share_a_barrier_in_them(order):
    text = """kernel k(x: f32[R, C], inout a: f32[R, R]) -> (y: f32[R]) {
      for r in 0..R {
        var s: f32
        for c in 0..C { s += x[r, c] }
        for t in 0..r { s = s % 3 + a[r, 0]; a[r, 0] = a[r, t] + s % 2 }
        y[r] = s
      }
    }"""
    for columns in (3, 64):
        x = np.random.default_rng(0).integers(-2, 3, (40, columns)).astype(np.float32, order=order)
        assert_matches_interpreter(
            text,
            SM_90.with_settings(reduce="register" if columns == 3 else "shared"),
            {"x": x},
            exact=True,
            R=40,
            C=columns,
        )


def test_a_long_row_is_held_by_a_cluster():
    kernel = assert_matches_interpreter(kernel_text("centre", "bf16"), SM_90, exact=True, R=2, C=50257)
    assert "cluster_read" in kernel.source(sizes={"R": 2, "C": 50257})


def test_a_recurrence_is_one_launch_that_never_reads_its_own_results():
    with multiprocessors(1):
        sectors, _, _ = transactions(kernel_text("scan"), R=40, C=256)
    assert sectors * 32 <= (2 * 40 + 1) * 256 * 4
    assert SM_90.kernel(kernel_text("scan")).source(sizes={"R": 40, "C": 256}).count("__global__") == 1


def test_explain_names_the_accesses_that_keep_a_loop_in_order():
    text = SM_90.kernel(kernel_text("scan")).explain(sizes={"R": 40, "C": 256})
    (line,) = [line for line in text.splitlines() if "in order" in line and "for t" in line]
    assert "h[t + 1, c]" in line
    assert "h[t, c]" in line


def test_conditions_and_bounds_that_are_data_stay_on_the_device():
    text = """kernel k(n: i32[2], x: f32[N], inout y: f32[N]) {
      if x[0] > x[1] { y[i] += 1 } else { y[i] -= x[i] }
      for t in 0..n[0] + 2 { for i in 0..N { y[i] = y[i] * 2 - y[0] * 0 } }
      for i in n[1]..N { y[i] += 5 }
    }"""
    assert_matches_interpreter(text, SM_90, exact=True, N=700)


def test_large_private_temporaries_live_in_workspace():
    text = """kernel k(x: f32[R, C]) -> (y: f32[R, C]) {
      for r in 0..R {
        var t: f32[C + 1]
        for c in 0..C { t[c + 1] = max(t[c], x[r, c]) }
        for c in C - 1..-1 step -1 { t[c] = t[c + 1] - t[c]; y[r, c] = t[c] }
      }
    }"""
    with multiprocessors(1):
        assert_matches_interpreter(text, SM_90, exact=True, R=600, C=19)


def test_offsets_are_64_bit_only_where_they_must_be():
    kernel = SM_90.kernel(kernel_text("bias"))
    assert "i64" not in body_of(kernel.source(sizes={"R": 4096, "C": 4096}))
    assert "i64" in body_of(kernel.source(sizes={"R": 65536, "C": 65536}))


def body_of(source):
    start = source.index("__global__")
    return source[source.index("{", start) : source.index("\n}", start)]


def scattered(array, generator):
    """The same values, with gaps, a shifted start and perhaps other axes first."""
    order = generator.sample(range(array.ndim), array.ndim) if generator.random() < 0.25 else list(range(array.ndim))
    starts = [generator.choice([0, 0, 0, 1, 3, 8]) for _ in order]
    steps = [generator.choice([1] * 8 + [2, -1]) for _ in order]
    shape = [array.shape[axis] for axis in order]
    room = np.zeros(
        [a + n * abs(s) + generator.choice([0, 0, 0, 5]) for a, n, s in zip(starts, shape, steps, strict=True)],
        array.dtype,
    )
    view = room[tuple(slice(a, a + n * abs(s)) for a, n, s in zip(starts, shape, steps, strict=True))]
    view = view[tuple(slice(None, None, s) for s in steps)].transpose(np.argsort(order))
    view[...] = array
    return view


def check_random_nest(seed, paths=(SM_90, SM_90, SM_80, GFX942)):
    generator = random.Random(seed)
    name = list(KERNELS)[seed % len(KERNELS)]
    text = kernel_text(name, generator.choice(["f32", "f16", "bf16", "f64", "i8", "i32"]))
    sizes = {"R": generator.choice([1, 3, 17, 64, 130]), "C": generator.choice([1, 5, 24, 96, 131, 512, 1031])}
    choices = {
        "vector": [1, 2, 4, 8],
        "unroll": [1, 2, 3],
        "team": [2, 8, 64, 128],
        "split": [2, 4],
        "threads": [64, 128],
    }
    choices |= {"stage": ["on", "off"], "hold": ["off"], "reduce": ["register", "shared", "global"]}
    settings = {key: generator.choice(values) for key, values in choices.items() if generator.random() < 0.15}
    path = generator.choice(paths).with_settings(**settings)
    inputs = random_inputs(path.kernel(text), sizes, seed, exact=True)
    inputs = {key: scattered(array, generator) if generator.random() < 0.5 else array for key, array in inputs.items()}
    with multiprocessors(generator.choice([1, 1, 4, 132])):
        try:
            assert_matches_interpreter(text, path, inputs, exact=True)
        except warploom.Error as error:
            if not any(str(error).startswith(f"{key}={value} cannot hold") for key, value in settings.items()):
                raise


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(400 if metafunc.config.getoption("--long") else 30))


def test_any_view_and_settings(seed):
    check_random_nest(seed)


@pytest.mark.parametrize("outer", ["for i in 0..count[0] + 2 {", "for t in 0..2 { let i = count[t]"])
def test_a_repeated_sum_under_a_range_from_data(path, outer):
    text = f"""kernel f(s: f32[N, K], count: i32[2], inout a: f32[N, K]) {{
      {outer}
        for j in 0..i + 1 {{
          for k in 0..K {{ a[j, k] = a[(j + 1) % N, k] + sum(pad(s[i + j, r], 0) for r in 0..K) }}
        }}
      }}
    }}"""
    assert_matches_interpreter(text, path, exact=True, N=9, K=5)


def test_column_sums_beside_a_scatter():
    """The scatter leaves their nest, so they add to memory."""
    text = """kernel k(x: f32[T, D], at: i32[T]) -> (total: f32[D], y: f32[N, D]) {
      for d in 0..D { var s: f32; for t in 0..T { s += x[t, d]; y[at[t], d] += x[t, d] }; total[d] = s }
    }"""
    assert_matches_interpreter(text, SM_90.with_settings(vector=4), exact=True, T=256, D=16, N=3)


def test_a_team_shares_all_loops_of_a_sum_whose_scales_lie_along_another_axis():
    text = """kernel k(x: f32[S, 8, 32], q: u8[N, S, 8, 32], scale: f32[N, S, 24]) -> (y: f32[N]) {
      y[n] = sum(x[s, j, l] * (q[n, s, j, l] * scale[n, s, j] - scale[n, s, j + 8] * scale[n, s, j + 16])
                 for s, j in 0..8, l)
    }"""
    assert "in order" not in SM_90.kernel(text).explain(sizes={"N": 14336, "S": 16})
    assert_matches_interpreter(text, SM_90, N=3, S=5)
