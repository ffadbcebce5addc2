"""Small inputs on which similar compilers have gone wrong. tests/gpu runs these on hardware, at their full sizes."""

import mmap

import ml_dtypes
import numpy as np
import pytest

import warploom
from tests.support import assert_close
from tests.support.paths import multiprocessors

MAP_NORESERVE = 0x4000  # The mmap module names it only from Python 3.13.
MATMUL = """kernel matmul(a: f16[B, M, K], b: f16[B, K, N]) -> (c: f32[B, M, N]) {
  c[z, m, n] = sum(a[z, m, k] * b[z, k, n] for k)
}"""


def matmul_of(operand, result):
    return MATMUL.replace("f32[", f"{result}[").replace("f16[B, M, K], b: f16", f"{operand}[B, M, K], b: {operand}")


def size(path, full, emulated):
    return emulated if path.is_gpu and not path.hardware else full


def whole_numbers(*shape, dtype=np.float16, seed=0):
    return np.random.default_rng([seed, *shape]).integers(-2, 3, shape).astype(dtype)


def among_nan(values, margin=8):
    """A view of `values` with NaN beyond its last two axes."""
    rows, columns = values.shape[-2:]
    whole = np.full((*values.shape[:-2], rows + 2 * margin, columns + 2 * margin), np.nan, values.dtype)
    view = whole[..., margin : margin + rows, margin : margin + columns]
    view[...] = values
    return view


def product(path, a, b, kernel=None):
    """Calls twice, into a result that starts as NaN and lies among NaN."""
    kernel = kernel or path.kernel(MATMUL)
    results = []
    for _ in range(2):
        c = among_nan(np.full((*a.shape[:2], b.shape[2]), np.nan, np.float32))
        path.call(kernel, a, b, out=c)
        results.append(c.copy())
        c[...] = np.nan
        assert np.isnan(c.base).all(), "it wrote outside the result"
    assert_close(*results)
    return results[0]


def assert_exact_product(path, a, b, kernel=None):
    assert_close(product(path, a, b, kernel), a.astype(np.float32) @ b.astype(np.float32))


def test_terms_past_a_ragged_k_add_exactly_zero(mma_path):
    m, n, k = size(mma_path, (1000, 999, 1001), (100, 99, 101))
    assert_exact_product(mma_path, among_nan(whole_numbers(1, m, k)), among_nan(whole_numbers(1, k, n)))


def test_the_last_step_is_not_dropped(mma_path):
    side = size(mma_path, 256, 17)
    a, b = among_nan(np.ones((1, side, 4097), np.float16)), among_nan(np.ones((1, 4097, side), np.float16))
    assert (product(mma_path, a, b) == 4097).all()


def test_size_one_scales_the_row(mma_path):
    row = np.arange(128, dtype=np.float16).reshape(1, 1, 128)
    assert_close(product(mma_path, np.full((1, 1, 1), 3, np.float16), row), 3 * row)


def test_an_empty_sum_gives_zeros_whatever_the_buffer_held(mma_path):
    result = product(mma_path, np.empty((3, 2, 0), np.float16), np.empty((3, 0, 3), np.float16))
    assert_close(result, np.zeros((3, 2, 3)))


def test_misaligned_rows_take_narrower_loads(mma_path):
    assert_exact_product(mma_path, whole_numbers(1, 3, 2).swapaxes(1, 2), whole_numbers(1, 4, 3).swapaxes(1, 2))


def test_alignment_is_judged_on_the_address_of_the_view(path):
    kernel = path.kernel("kernel add(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] + 1 }")
    x = np.arange(1025, dtype=np.float32)
    assert_close(path.call(kernel, x[:-1]), x[:-1] + 1)
    assert_close(path.call(kernel, x[1:]), x[1:] + 1)


def test_a_strided_result_leaves_its_gaps_untouched(mma_path):
    ones, whole = np.ones((1, 2, 2), np.float16), np.full((1, 4, 4), 7, np.float32)
    expected = whole.copy()
    expected[:, ::2, ::2] = 2
    mma_path.call(mma_path.kernel(MATMUL), ones, ones, out=whole[:, ::2, ::2])
    assert_close(whole, expected)


def test_the_stride_of_a_size_one_axis_does_not_matter(path):
    row, rows = whole_numbers(100), whole_numbers(4, 100)
    for stride in (0, 2, 200, -6):
        x = np.ndarray((1, 100), np.float16, row, 0, (stride, 2))
        result = path.call(lambda *xs, out: warploom.einsum("mn,ln->ml", *xs, **path.options), x, rows)
        assert_close(result, x @ rows.T)


def test_negative_strides(path):
    kernel = path.kernel("kernel f(a: f32[M, K], x: f32[K]) -> (y: f32[M]) { y[m] = sum(a[m, k] * x[k] for k) }")
    side = size(path, 512, 72)
    a, x = whole_numbers(side, side, dtype=np.float32), whole_numbers(side, dtype=np.float32)
    assert_close(path.call(kernel, a[::-1], x), a[::-1] @ x)


def test_negative_strides_on_matrix_units(mma_path):
    assert_exact_product(mma_path, whole_numbers(2, 72, 64)[::-1, ::-1], whole_numbers(2, 64, 40)[:, :, ::-1])


def test_a_batch_beyond_the_grids_second_axis(mma_path, long):
    if mma_path.is_gpu and not mma_path.hardware and not long:
        pytest.skip("70,000 tiles take minutes on the emulator; --long runs them")
    assert_exact_product(mma_path, whole_numbers(70_000, 16, 16), whole_numbers(70_000, 16, 16, seed=1))


def test_nan_behind_a_mask_does_not_reach_the_result(path):
    kernel = path.kernel("""
      kernel attention(q: bf16[S, D], k: bf16[T, D], v: bf16[T, D]) -> (o: bf16[S, D]) {
        let s[i, j] = sum(q[i, d] * k[j, d] for d) * rsqrt(D) if j <= i else -inf
        let top[i] = max(s[i, j] for j)
        let p[i, j] = exp(s[i, j] - top[i])
        o[i, d] = sum(bf16(p[i, j]) * v[j, d] for j) / sum(p[i, j] for j)
      }""")
    queries = size(path, 300, 70)
    q, k, v = (whole_numbers(queries + 5, 64, dtype=ml_dtypes.bfloat16, seed=seed) for seed in range(3))
    clean = path.call(kernel, q[:queries], k, v)
    k[queries:] = np.nan
    assert np.isfinite(clean.astype(np.float32)).all()
    assert_close(path.call(kernel, q[:queries], k, v), clean)


def test_f32_is_not_silently_lowered(path):
    values = np.arange(46 * 46, dtype=np.float32).reshape(1, 46, 46)
    assert_close(
        product(path, np.eye(46, dtype=np.float32)[None], values, path.kernel(matmul_of("f32", "f32"))), values
    )


def test_an_i8_product_is_carried_in_i32(path):
    a, b = np.full((1, 32, 67), 11, np.int8), np.full((1, 67, 32), 12, np.int8)
    assert (path.call(path.kernel(matmul_of("i8", "i32")), a, b) == 8844).all()


def test_a_cast_to_f8_saturates(path):
    kernel = path.kernel("""kernel casts(x: f32[N]) -> (a: f32[N], b: f32[N], folded: f32[N]) {
      a[i] = f8e4m3(x[i]); b[i] = f8e5m2(x[i]); folded[i] = f8e4m3(1000.0)
    }""")
    a, b, folded = path.call(kernel, np.array([1000, -1e9, np.inf, np.nan], np.float32))
    assert_close(a, [448, -448, 448, np.nan])
    assert_close(b, [1024, -57344, 57344, np.nan])
    assert_close(folded, [448] * 4)


def test_split_k_rounds_once_after_all_parts_arrive(mma_path):
    """Partial sums here need more than f16's 11 bits, and a ReLU taken too early would keep the first part."""
    if not mma_path.is_gpu:
        pytest.skip("only GPUs split K")
    kernel = mma_path.with_settings(split_k=4).kernel("""kernel f(a: f16[M, K], b: f16[N, K]) -> (c: f16[M, N]) {
      c[m, n] = relu(sum(a[m, k] * b[n, k] for k))
    }""")
    side = size(mma_path, 1000, 40)
    a, b = 9 + whole_numbers(side, 1024), 9 + whole_numbers(side, 1024, seed=1)
    b[:, 512:] *= -1
    expected = np.maximum(a.astype(np.float32) @ b.T.astype(np.float32), 0).astype(np.float16)
    for _ in range(3):  # A counter left stale would spoil the later calls.
        assert_close(mma_path.call(kernel, a, b), expected)


def test_barrier_phases_carry_over_between_tiles(mma_path):
    if not mma_path.is_gpu:
        pytest.skip("only GPUs have barriers")
    batch, side = (160, 256) if mma_path.hardware else (5, 40)
    with multiprocessors(2):
        kernel = mma_path.kernel(MATMUL)
        for steps in (1, 3, 5, 9) if mma_path.hardware else (1, 3, 7):
            a, b = whole_numbers(batch, side, 64 * steps), whole_numbers(batch, 64 * steps, side, seed=1)
            assert_close(mma_path.call(kernel, a, b), a.astype(np.float32) @ b.astype(np.float32))


def test_an_index_statement_reads_before_it_writes(path):
    kernel = path.kernel("kernel shift(inout x: f32[R, C]) { x[r, c] = x[r - 1, c] if r > 0 else x[r, c] }")
    rows, columns = size(path, (1024, 2048), (70, 130))
    x = np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)
    expected = np.concatenate([x[:1], x[:-1]])
    path.call(kernel, x)
    assert_close(x, expected)


def test_the_later_iterations_store_wins(path):
    kernel = path.kernel("""kernel f(x: f32[N]) -> (y: f32[N + 1]) {
      for i in 0..N { y[i + 1] = -x[i]; y[i] = x[i] }
    }""")
    x = np.arange(1, 3001, dtype=np.float32)
    assert_close(path.call(kernel, x), [*x, -x[-1]])


@pytest.mark.parametrize(("outer", "inner"), [("", ""), ("@grid.x", "@block.x(64)")], ids=["free", "bound"])
def test_updates_between_the_levels_of_a_nest_happen_once(path, outer, inner):
    kernel = path.kernel(f"""kernel f(inout rows: i32[M], inout cells: i32[M, N]) {{
      for i in 0..M {outer} {{
        rows[i] += 1
        for j in 0..N {inner} {{ cells[i, j] += rows[i] }}
        rows[i] *= 3
      }}
    }}""")
    rows, cells = np.arange(37, dtype=np.int32), np.ones((37, 150), np.int32)
    path.call(kernel, rows, cells)
    assert_close(rows, 3 * (np.arange(37) + 1))
    assert_close(cells, np.broadcast_to(np.arange(37)[:, None] + 2, cells.shape))


def test_accumulators_start_afresh_at_each_call(path):
    kernel = path.kernel("""kernel atax(a: f32[M, N], x: f32[N]) -> (y: f32[N]) {
      var t: f32[M]
      for i in 0..M { for j in 0..N { t[i] += a[i, j] * x[j] } }
      for i in 0..M { for j in 0..N { y[j] += a[i, j] * t[i] } }
    }""")
    a, x = whole_numbers(190, 210, dtype=np.float32), whole_numbers(210, dtype=np.float32)
    y = np.full(210, np.nan, np.float32)
    for _ in range(2):
        path.call(kernel, a, x, out=y)
        assert_close(y, a.T @ (a @ x))


def test_tuning_leaves_the_callers_arrays_alone(path):
    if path.is_gpu and not path.hardware:
        pytest.skip("the emulator's times mean nothing")
    kernel = path.kernel("kernel f(x: f32[R, C], inout total: f32[R]) { total[r] += sum(x[r, c] for c) }")
    x, total = whole_numbers(40, 300, dtype=np.float32), np.ones(40, np.float32)

    def tune(*args, out):
        kernel.tune(*args)

    path.call(tune, x, total)
    path.call(kernel, x, total)
    assert_close(total, 1 + x.sum(1))


def test_einsums_of_equal_shapes_do_not_share_a_plan(path):
    side = size(path, 20, 6)
    x, y = whole_numbers(*[side] * 4, dtype=np.float32), whole_numbers(side, side, dtype=np.float32)
    for subscripts in ["ijkl,ik->jl", "ijkl,jl->ik", "ijkl,ik->jl"]:
        result = path.call(lambda *xs, out, s=subscripts: warploom.einsum(s, *xs, **path.options), x, y)
        assert_close(result, np.einsum(subscripts, x, y))


def test_offsets_past_two_to_the_31(mma_path):
    """Rows far apart, in memory that is otherwise never touched. tests/gpu has whole arrays of that size."""
    if mma_path.hardware or mma_path.rehearsal:
        pytest.skip("the whole span would be copied")

    def spread(values):
        _, rows, _ = values.shape
        stride = (1 << 31) // (rows - 2) // 64 * 64 * values.itemsize
        memory = mmap.mmap(-1, rows * stride, flags=mmap.MAP_PRIVATE | MAP_NORESERVE)
        view = np.ndarray(values.shape, values.dtype, memory, 0, (0, stride, values.itemsize))
        view[...] = values
        return view

    a, b = whole_numbers(1, 40, 64), whole_numbers(1, 64, 48)
    c = spread(np.full((1, 40, 48), np.nan, np.float32))
    mma_path.kernel(MATMUL)(spread(a), spread(b), out=c)
    assert_close(c, a.astype(np.float32) @ b.astype(np.float32))
