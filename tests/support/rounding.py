"""Programs whose right value depends on where they round. Each function checks one kind on a path."""

import ml_dtypes
import numpy as np

BF16 = ml_dtypes.bfloat16
F8 = ml_dtypes.float8_e4m3fn


def run(path, text, *args):
    return path.call(path.kernel(text), *args)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(len(shape)).standard_normal(shape).astype(dtype)


TWINS = """kernel twins(x: f32[R, C], same: f32[R, C], a: f32) -> (
  soft: f32[R, C], gap: f32[R, C], updated: f32[R, C], active: f32[R, C], plain: f32[R, C]
) {
  let top[r] = max(x[r, c] * a for c)
  soft[r, c] = exp(x[r, c] * a - top[r])
  gap[r, c] = x[r, c] * x[r, c] - same[r, c] * same[r, c]
  updated[r, c] = x[r, c] * a
  updated[r, c] -= same[r, c] * a
  active[r, c] = (gelu(x[r, c]) - gelu(same[r, c])) + (silu(x[r, c]) - silu(same[r, c]))
  plain[r, c] = x[r, c] * a + same[r, c]
}"""


def check_one_expression_has_one_value(path):
    x, a = normal(4, 72) * np.float32([[1], [1e4], [1e12], [1]]), np.float32(0.3)
    x[3] = -1e18
    soft, gap, updated, active, plain = run(path, TWINS, x, x.copy(), float(a))
    np.testing.assert_allclose(soft, np.exp(x * a - (x * a).max(-1, keepdims=True)), rtol=1e-6, atol=1e-37)
    assert not np.any([gap, updated, active])
    np.testing.assert_array_equal(plain, x * a + x)


SUMS = """kernel sums(x: f32[R, C]) -> (columns: f32[C], looped: f32[C], dots: f32[C], whole: f32, squares: f32) {
  columns[c] = sum(x[r, c] for r)
  for r in 0..R { for c in 0..C { looped[c] = looped[c] - x[R - 1 - r, c] } }
  dots[c] = sum(x[r, c] * x[r, 0] for r)
  whole = sum(x[r, c] for r, c)
  squares = sum(x[r, c] * x[r, c] for r, c)
}"""


def check_long_sums(path, rows, columns, order):
    x = np.full((rows, columns), 0.1, np.float32, order)
    tenth = float(x[0, 0])
    terms = [tenth, -tenth, tenth**2, tenth * columns, tenth**2 * columns]
    for result, term in zip(run(path, SUMS, x), terms, strict=True):
        np.testing.assert_allclose(result, term * rows, rtol=1.5e-6)


def check_long_sums_keep_infinities(path, length):
    x = np.ones((4, length), np.float32)
    x[0, 5], x[1, 5], x[2, 5], x[2, -1], x[3, -1] = np.inf, -np.inf, np.inf, -np.inf, np.nan
    text = "kernel k(x: f32[R, C], w: f32[C]) -> (y: f32[R]) { y[r] = sum(x[r, c] * w[c] for c) }"
    np.testing.assert_array_equal(run(path, text, x, np.ones(length, np.float32)), [np.inf, -np.inf, np.nan, np.nan])


LAYER_NORM = """kernel norm(x: TYPE[R, C]) -> (y: TYPE[R, C]) {
  let mean[r] = sum(x[r, c] for c) / C
  let variance[r] = sum((x[r, c] - mean[r]) * (x[r, c] - mean[r]) for c) / C
  y[r, c] = (x[r, c] - mean[r]) * rsqrt(variance[r] + 1e-5)
}"""


def check_norm_of_equal_values(path):
    x = np.float32([1234.567, -777.77, 99999.9])[:, None].repeat(768, 1)
    assert not run(path, LAYER_NORM.replace("TYPE", "f32"), x).any()
    # The interpreter follows the formula to the letter, and that may leave the mean one unit off.
    for width in (96, 1000) if path.target != "interpreter" else ():
        x = (normal(24, 1) * 1000).repeat(width, 1).astype(np.float32)
        assert not run(path, LAYER_NORM.replace("TYPE", "f32"), x).any()
        gated = LAYER_NORM.replace("x[r, c]", "(x[r, c] * abs(x[r, c]))").replace("TYPE", "f32")
        assert not run(path, gated, x).any()
    x = (normal(24, 1) * 1000).repeat(840, 1).astype(BF16)
    assert not run(path, LAYER_NORM.replace("TYPE", "bf16"), x).astype(np.float32).any()


FLAGS = """kernel flags(a: bool[R, C], b: bool[R, C], one: bool[], w: bf16[C, N]) -> (
  count: i32[R], same: bool[R, C], opposite: bool[R, C], copy: bool[R, C], turned: bool[C, R], every: bool[R],
  chosen: f32[R, C], product: f32[R, N], pairs: i32[R, R]
) {
  count[r] = sum(a[r, c] for c)
  same[r, c] = a[r, c] == b[r, c]
  opposite[r, c] = not a[r, c]
  copy[r, c] = a[r, c]
  turned[c, r] = a[r, c]
  every[r] = min(a[r, c] for c)
  chosen[r, c] = f32(one) if a[r, c] and b[r, c] else 0.5
  product[r, n] = sum(bf16(a[r, c]) * w[c, n] for c) + a[r, n]
  pairs[r, s] = sum(i32(a[r, c]) * i32(b[s, c]) for c)
}"""


def check_any_byte_but_zero_is_true(path):
    generator = np.random.default_rng(0)
    raw = generator.choice(np.uint8([0, 1, 2, 128, 255]), (2, 48, 64))
    raw[0, 0] = 254
    a, b = raw != 0
    w = generator.integers(-2, 3, (64, 32)).astype(np.float32)
    results = run(path, FLAGS, *raw.view(bool), np.array(254, np.uint8).view(bool), w.astype(BF16))
    expected = [a.sum(1), a == b, ~a, a, a.T, a.all(1), np.where(a & b, 1, 0.5), a @ w + a[:, :32], (1 * a) @ b.T]
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result.view(np.uint8) if result.dtype == bool else result, wanted)


def check_block_scales(path, block):
    """`block` columns share a scale. The product of two scales is out of range in the first rows."""
    text = f"""kernel k(
      x: f8e4m3[M, K], w: f8e4m3[N, K], s: f32[M, K // 128], t: f32[N // {block}, K // 128]
    ) -> (y: f32[M, N]) {{
      y[m, n] = sum(x[m, k] * s[m, k // 128] * w[n, k] * t[n // {block}, k // 128] for k)
    }}"""
    x, w = np.ones((70, 256)), np.full((128, 256), 2.0**-9)
    s, t = np.full((70, 2), 1e-20, np.float32), np.full((128 // block, 2), 1e20, np.float32)
    x[0], x[1], s[:2] = 0, 2.0**-9, 1e20
    expected = (x * s.repeat(128, 1)) @ (w * t.repeat(128, 1).repeat(block, 0)).T
    y = run(path, text, x.astype(F8), w.astype(F8), s, t)
    np.testing.assert_allclose(y, expected, rtol=1e-5)


def check_factors_of_sums(path):
    text = """kernel k(a: TYPE[M, K], b: TYPE[K, N], s: f32[M], t: f32[N]) -> (y: f32[M, N], z: f32[M], q: f32[M, N]) {
      y[m, n] = sum(a[m, k] * s[m] * b[k, n] * t[n] for k)
      z[m] = sum(s[m] * a[m, k] * b[k, 0] for k)
      q[m, n] = sum(a[m, k] * b[k, n] / (1 / s[m]) for k)
    }"""
    for name, dtype in [("f32", np.float32), ("bf16", BF16)]:
        for depth, scale in [(0, np.inf), (32, 1e20)]:
            scales = np.full(32, scale, np.float32)
            zeros = np.zeros((32, depth), dtype)
            assert not any(
                y.any() for y in run(path, text.replace("TYPE", name), zeros, zeros.T.copy(), scales, scales)
            )
    large, small = np.full((32, 32), 2.0**70, np.float32), np.full(32, 2.0**-70, np.float32)
    y, z, _ = run(path, text.replace("TYPE", "f32"), large, large, small, small)
    np.testing.assert_array_equal(y, 32)
    np.testing.assert_array_equal(z, 2.0**75)


def check_tf32_is_rounded(path, order):
    text = """kernel k(a: f32[M, K], b: f32[K, N]) -> (y: f32[M, N]) {
      y[m, n] = sum(tf32(a[m, k]) * tf32(b[k, n]) for k)
    }"""
    # Above a half of the last place, below it, and ties on either side of an even value.
    values, rounded = np.float32([2049.5, 2048.5, 2049, 2051]), np.float32([2050, 2048, 2048, 2052])
    a, eye = np.asarray(np.tile(values, (48, 12)), order=order), np.eye(48, dtype=np.float32, order=order)
    np.testing.assert_array_equal(run(path, text, a, eye), np.tile(rounded, (48, 12)))
    np.testing.assert_array_equal(run(path, text, eye, a), np.tile(rounded, (48, 12)))


def check_steps_see_exact_quotients(path):
    text = "kernel k(a: f16[N], b: f16[N]) -> (y: f16[N]) { y[i] = floor(a[i] / b[i]) }"
    b = np.arange(1, 257).astype(np.float16)
    np.testing.assert_array_equal(run(path, text, b, b), 1)


def check_quotients_at_the_ends_of_the_range(path):
    text = "kernel k(a: bf16[N], b: bf16[N]) -> (y: bf16[N], z: bf16[N]) { y[i] = a[i] / b[i]; z[i] = 1 / b[i] }"
    a, b = 2.0 ** np.array([[127, 126, -130, -np.inf, -120, 0], [127, 127, -130, -133, -127, np.inf]])
    y, z = run(path, text, a.astype(BF16), (-b).astype(BF16))
    np.testing.assert_array_equal(y.astype(np.float64), -a / b)
    np.testing.assert_array_equal(z.astype(np.float64), np.where(b < 2.0**-127, -np.inf, -1 / b))


def check_floor_division(path):
    text = "kernel k(a: TYPE[N], b: TYPE[N]) -> (y: TYPE[N], z: TYPE[N]) { y[i] = a[i] // b[i]; z[i] = a[i] % b[i] }"
    for name, dtype in [("f32", np.float32), ("f64", np.float64)]:
        a, b = dtype([1, -1, 1, -1, 6, 7.5, -1e-30, 0]), dtype([0.1, -0.1, -0.1, 0.1, -3, -2, 1e30, 5])
        y, z = run(path, text.replace("TYPE", name), a, b)
        np.testing.assert_array_equal([y, z, np.signbit(z)], [a // b, a % b, b < 0])


# The checks that take only a path, and hold on every one.
FORMULA_CHECKS = [
    check_one_expression_has_one_value,
    check_norm_of_equal_values,
    check_any_byte_but_zero_is_true,
    check_factors_of_sums,
    check_steps_see_exact_quotients,
    check_quotients_at_the_ends_of_the_range,
    check_floor_division,
]
