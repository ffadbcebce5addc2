"""Unsigned and 16-bit integers, bits, complex numbers and the rarer functions, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import warploom
from tests.support.compare import assert_close
from tests.support.paths import CPU, GFX942, INTERPRETER, SM_90
from warploom._libraries import numpy_dtype

RANDOM = np.random.default_rng(0)
everywhere = pytest.mark.parametrize("path", [INTERPRETER, CPU, SM_90, GFX942], ids=str)


def each(path, expressions, result, **arrays):
    """A row for each expression of the arrays' elements."""
    parameters = ", ".join(f"{name}s: {warploom._libraries.type_of(x.dtype)}[N]" for name, x in arrays.items())
    lets = "".join(f"let {name} = {name}s[i]\n" for name in arrays)
    rows = "".join(f"y[{row}, i] = {text}\n" for row, text in enumerate(expressions))
    text = f"kernel k({parameters}) -> (y: {result}[{len(expressions)}, N]) {{ for i in 0..N {{\n{lets}{rows} }} }}"
    return dict(zip(expressions, path.kernel(text)(*arrays.values()), strict=True))


def pairs_of(values, dtype):
    return (x.ravel() for x in np.meshgrid(*[np.array(values, dtype)] * 2))


@everywhere
@pytest.mark.parametrize("type_name", ["i16", "u16", "u32", "u64"])
def test_integers(path, type_name):
    dtype = numpy_dtype(type_name)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    a, b = pairs_of([0, 1, 3, 10, high // 2, high // 2 + 1, high // 3 * 2, high - 1, high, low + 1], dtype)
    texts = ["a + b", "a - b", "a * b", "a // b", "a % b", "a >> 3", "a >> (b & 15)", "a << 5", "~a", "-a", "a ^ b"]
    texts += ["a < b", "a >= b", "a == b", "min(a, b)", "max(a, 7)"]
    with np.errstate(all="ignore"):
        for text, found in each(path, texts, type_name, a=a, b=b).items():
            assert_close(found, eval(text, {"a": a, "b": b, "min": np.minimum, "max": np.maximum}), name=text)


@everywhere
def test_a_hash_wraps_at_its_own_width(path):
    a = RANDOM.integers(0, 2**32, 50, np.uint32)
    b = RANDOM.integers(0, 2**64, 50, np.uint64)
    texts = ["(a * 0x85EBCA6B + 1) >> 13", "(b ^ b >> 30) * 0xBF58476D1CE4E5B9 >> 27", "a + b", "a if a > 9 else 1"]
    expected = [(a * 0x85EBCA6B + 1) >> 13, (b ^ b >> 30) * 0xBF58476D1CE4E5B9 >> 27, a + b, a]
    assert_close(list(each(path, texts, "u64", a=a, b=b).values()), np.array(expected, np.uint64))


@everywhere
def test_u64_through_floats_reductions_and_arguments(path):
    text = """kernel k(x: u64[N], n: u64) -> (r: f64[N], back: u64[N], y: u64[5], order: i64[N]) {
      r[i] = x[i] / 2
      back[i] = r[i] * 2.5 - 9
      y[0] = sum(x[k] for k); y[1] = min(x[k] for k); y[2] = argmax(x[k] for k); y[3] = n
      for k in 0..N { y[4] max= x[k] }
      let sorted[k] = argsort(x[c] for c)
      order[i] = sorted[i]
    }"""
    halves, back, y, order = path.kernel(text)(np.uint64([2**63, 2, 2**64 - 1]), 2**64 - 2)
    assert halves.tolist() == [2.0**62, 1, 2.0**63]
    assert back.tolist() == [5 * 2**61, 0, 2**64 - 1]
    assert y.tolist() == [2**63 + 1, 2, 2, 2**64 - 2, 2**64 - 1]
    assert order.tolist() == [1, 0, 2]
    with pytest.raises(warploom.Error, match="cannot hold -1"):
        path.kernel(text)(np.uint64([1]), -1)


@everywhere
def test_bits_as_floats(path):
    bits = np.arange(256, dtype=np.uint8)
    formats = {
        "f4e2m1(b)": (bits & 15).view(ml_dtypes.float4_e2m1fn),
        "f8e8m0(b)": bits.view(ml_dtypes.float8_e8m0fnu),
        "bitcast(f8e5m2, b)": bits.view(ml_dtypes.float8_e5m2),
        "bitcast(bf16, b << 7 | 5)": (bits.astype(np.uint16) << 7 | 5).view(ml_dtypes.bfloat16),
        "bitcast(u16, f16(b - 99))": (bits - 99.0).astype(np.float16).view(np.uint16),
        "bitcast(i32, f32(b)) >> 16": bits.astype(np.float32).view(np.int32) >> 16,
    }
    with np.errstate(invalid="ignore"):
        for text, found in each(path, formats, "f32", b=bits).items():
            np.testing.assert_array_equal(found, formats[text].astype(np.float32), text)


def test_new_operations_survive_printing():
    kernel = INTERPRETER.kernel(
        "kernel k(x: u16[N]) -> (y: u64[N]) { y[i] = bitcast(u64, log2(f64(bitcast(f16, x[i])))) | 0x8000000000000000 }"
    )
    x = np.float16([8]).view(np.uint16)
    assert INTERPRETER.kernel(kernel.ir())(x).view(np.float64).tolist() == [-3]


@everywhere
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions(path, dtype):
    tiny, huge = np.finfo(dtype).smallest_subnormal, np.finfo(dtype).max
    sizes = [0, tiny, 1e-20, 1e-3, 0.41, 0.42, 0.9999, 1, 1.0001, 2.4, 2.5, 8, 85, 1000, 1e25, huge, np.inf]
    a, b = pairs_of([*sizes, *(-x for x in np.array(sizes)), np.nan], dtype)
    names = "log2 log10 tan asin acos atan sinh cosh asinh acosh atanh sign trunc isnan isinf isfinite"
    texts = [*(f"{name}(a)" for name in names.split()), "atan2(a, b)", "hypot(a, b)", "clamp(a, -1, 2)"]
    found = each(path, [*texts, "copysign(a, b) if b == b else a"], f"f{8 * a.itemsize}", a=a, b=b)
    known = vars(np) | {"a": a.astype(np.float64), "b": b.astype(np.float64), "clamp": np.clip}
    with np.errstate(all="ignore"):
        expected = [*(eval(text, known) for text in texts), np.where(b == b, np.copysign(a, b), a)]
        for (text, row), wanted in zip(found.items(), expected, strict=True):
            np.testing.assert_allclose(row, wanted.astype(dtype), 4 * np.finfo(dtype).eps, 2 * tiny, err_msg=text)


@everywhere
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logarithms_are_exact_at_powers_of_their_base(path, dtype):
    n = np.arange(11)
    found = each(path, ["log2(a)", "log10(b)"], "f64", a=(2.0 ** (-13 * n)).astype(dtype), b=(10.0**n).astype(dtype))
    assert [row.tolist() for row in found.values()] == [(-13 * n).tolist(), n.tolist()]


def test_gradients_of_the_functions():
    names = "log2(x) log10(x) tan(x) asin(x) acos(x) sinh(x) asinh(x) acosh(x+1) atanh(x) atan2(x,-0.5) hypot(x,2)"
    body = " + ".join(f"{n} * {name.replace('x', 'x[i]')}" for n, name in enumerate(names.split(), 1))
    kernel = INTERPRETER.kernel(f"kernel k(x: f64[N]) -> (y: f64[N]) {{ y[i] = {body} }}")
    x = np.array([0.1, 0.45, 0.9])
    assert_close(kernel.grad()(x, np.ones(3)), (kernel(x + 1e-6) - kernel(x - 1e-6)) / 2e-6, 1e-7)


def complexes(*shape, dtype=np.complex64):
    return (RANDOM.standard_normal(shape) + 1j * RANDOM.standard_normal(shape)).astype(dtype)


@everywhere
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.complex64, 2e-6), (np.complex128, 1e-14)])
def test_complex_arithmetic(path, dtype, tolerance):
    a, b = complexes(2, 40, dtype=dtype)
    texts = "a+b a-b 2-a a*b a/b 3/a a/2 -a a*2j a**2 a**-3 a**0 a**b a**0.5 2**a abs(a) exp(a) log(a) sqrt(a) sin(a)"
    texts = [*texts.split(), "cos(a)", "conj(a)", "real(a) - imag(b)", "a == b", "a != b", "a * b * a * b * a * b * a"]
    for text, found in each(path, texts, f"c{8 * a.itemsize}", a=a, b=b).items():
        np.testing.assert_allclose(found, eval(text, vars(np) | {"a": a, "b": b}), tolerance, err_msg=text)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("z[i] = z[i] * z[i]", lambda z: z * z),
        ("z[i] *= w", lambda z: z * (2 - 1j)),
        ("z[i] -= w; z[i] += 1", lambda z: z - 1 + 1j),
        ("z[i] = z[N - 1 - i] * 1j", lambda z: z[::-1] * 1j),
        ("z[i] = pad(z[i + 1], 1)", lambda z: np.append(z[1:], 1)),
        ("z[i] = z[i] if real(z[i]) > 0 else 0", lambda z: np.where(z.real > 0, z, 0)),
        ("let t[i] = conj(z[i]); z[i] = prod(t[k] for k)", lambda z: z * 0 + z.conj().prod()),
        ("var s: c64; for i in 0..N { s += z[i]; z[i] = s }", np.cumsum),
        ("z[i32(abs(z[i]) < 0) + i] = complex(imag(z[i]), real(z[i]))", lambda z: z.conj() * 1j),
    ],
)
@pytest.mark.parametrize("path", [INTERPRETER, SM_90], ids=str)
def test_complex_statements(path, body, expected):
    z = complexes(12)[::2]
    wanted = expected(z)
    path.kernel(f"kernel k(inout z: c64[N], w: c64) {{ {body} }}")(z, 2 - 1j)
    np.testing.assert_allclose(z, wanted, 1e-5)


PRODUCT = "kernel k(a: c64[M, K], b: c64[K, N]) -> (c: c64[M, N]) { c[m, n] = sum(a[m, k] * conj(b[k, n]) for k) }"


def test_a_complex_product_is_one_tiled_launch(path):
    a, b, kernel = complexes(70, 40), complexes(40, 90), path.kernel(PRODUCT)
    np.testing.assert_allclose(kernel(a, b), a @ b.conj(), atol=2e-5)
    assert ["tile" in region for region in kernel._decisions(sizes=dict.fromkeys("MNK", 1024))] == [True]


def test_a_gate_is_one_pass_with_no_workspace(path):
    kernel = path.kernel("""kernel gate(x: c64[A, 2, B, 2, C], u: c64[2, 2, 2, 2]) -> (y: c64[A, 2, B, 2, C]) {
      y[a, p, b, q, c] = sum(u[p, q, r, s] * x[a, r, b, s, c] for r, s)
    }""")
    x, u = complexes(3, 2, 4, 2, 8), complexes(2, 2, 2, 2)
    np.testing.assert_allclose(kernel(x, u), np.einsum("pqrs,arbsc->apbqc", u, x), atol=1e-5)
    assert kernel.ir("tiles", sizes={"A": 128, "B": 4096, "C": 128}).count("launch ") == 1


def test_complex_einsum():
    a, b, c = complexes(3, 4), RANDOM.standard_normal((4, 5)), complexes(5, 2, dtype=np.complex128)
    found = warploom.einsum("ij,jk,kl->il", a, b, c, optimize="greedy", target="interpreter")
    np.testing.assert_allclose(found, a @ b @ c, 1e-12, strict=True)
    with pytest.raises(warploom.Error, match="the result must be too"):
        warploom.einsum("ij->", a, dtype="f32")
    with pytest.raises(warploom.Error, match="optimize="):
        warploom.einsum("ij->", a, optimize="fastest")


def test_complex_gradients_follow_pytorch():
    torch = pytest.importorskip("torch")
    a, b = (torch.tensor(complexes(4, 4), requires_grad=True) for _ in range(2))
    kernel = INTERPRETER.kernel(PRODUCT)
    expected = torch.autograd.grad((a @ b.conj()).abs().sum(), (a, b))
    torch.testing.assert_close(torch.autograd.grad(kernel(a, b).abs().sum(), (a, b)), expected)
    torch.testing.assert_close(kernel.grad()(a.detach(), b.detach(), (a @ b.conj()).sgn().detach()), expected)


def test_a_complex_parameter_takes_only_its_type():
    with pytest.raises(warploom.Error, match=r"'a' must be c64 with 2 axes, but it is f32\[2, 2\]"):
        INTERPRETER.kernel(PRODUCT)(np.ones((2, 2), np.float32), complexes(2, 2))


def test_arrays_of_64_axes():
    x = complexes(2, *[1] * 62, 3).real
    assert_close(
        CPU.kernel("kernel k(x: f32[..., C]) -> (y: f32[...]) { y[...] = sum(x[..., c] for c) }")(x), x.sum(-1), 1e-6
    )
