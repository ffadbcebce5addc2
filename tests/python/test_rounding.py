"""Where programs round: fused products, long sums, factors of sums, `tf32` and the bytes of a `bool`."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import warploom
from tests.support import rounding
from tests.support.paths import CPU, GFX942, INTERPRETER, SM_80, SM_90, multiprocessors

everywhere = pytest.mark.parametrize("path", [INTERPRETER, CPU, SM_90, GFX942], ids=str)


@everywhere
@pytest.mark.parametrize("check", rounding.FORMULA_CHECKS)
def test_value_is_the_formulas(path, check):
    check(path)


def test_jit_rounds_as_numpy_does():
    @warploom.jit(target="cpu")
    def twins(a, b):
        return np.sqrt(a * a - b * b), a * b + a

    a = rounding.normal(1000)
    root, plain = twins(a, a.copy())
    assert not root.any()
    np.testing.assert_array_equal(plain, a * a + a)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("threads", [1, 3])
def test_long_sums_on_the_cpu(order, threads):
    rounding.check_long_sums(CPU.with_settings(threads=threads), 2**20, 16, order)


def test_long_sums_in_the_interpreter():
    rounding.check_long_sums(INTERPRETER, 2**14, 2, "C")


@pytest.mark.parametrize("order", "CF")
def test_long_sums_in_few_threads_of_a_gpu(order):
    with multiprocessors(1):
        rounding.check_long_sums(SM_90.with_settings(team=2, split=1), 2**13, 4, order)


@pytest.mark.parametrize("path", [CPU, SM_90], ids=str)
def test_long_sums_of_bound_and_ragged_loops(path):
    text = """kernel k(x: f32[N], ends: i32[R]) -> (bound: f32, ragged: f32[R]) {
      for i in 0..N @block.x(4) { bound += x[i] }
      ragged[r] = sum(x[i] * x[i] for i in 0..ends[r])
    }"""
    x, ends = np.full(2**15, 0.1, np.float32), np.int32([0, 5, 2**15 - 3])
    bound, ragged = rounding.run(path, text, x, ends)
    np.testing.assert_allclose(bound, float(x[0]) * x.size, rtol=1.5e-6)
    np.testing.assert_allclose(ragged, float(x[0]) ** 2 * ends, rtol=1.5e-6)


@pytest.mark.parametrize("path", [INTERPRETER, CPU, SM_90.with_settings(team=2, split=1)], ids=str)
def test_long_sums_keep_infinities(path):
    rounding.check_long_sums_keep_infinities(path, 5000)


@pytest.mark.parametrize("block", [1, 128])
def test_block_scales_whose_product_is_out_of_range(path, block):
    rounding.check_block_scales(path, block)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("path", [SM_80, SM_80.with_settings(pack="all"), SM_90.with_settings(mma="wgmma")], ids=str)
def test_tf32_is_rounded(path, order):
    rounding.check_tf32_is_rounded(path, order)


def test_a_step_forbids_approximations():
    a = np.ones(64, np.float16)
    for value, approximate in [("floor(q)", False), ("f32(q >= 1)", False), ("q if q > 0 else 0", True)]:
        text = f"kernel k(a: f16[N], b: f16[N]) -> (y: f16[N]) {{ let q[i] = a[i] / b[i]; y[i] = {value} }}"
        source = SM_90.kernel(re.sub(r"\bq\b(?!\[)", "q[i]", text)).source(a, a)
        assert ("rcp.approx" in source) == approximate


@pytest.mark.parametrize(("term", "shared"), [("exp(x[r, c])", True), ("exp(x[r, c]) * 1e-40", False)])
def test_a_row_shares_a_reciprocal_only_if_it_cannot_overflow(term, shared):
    text = f"""kernel k(x: bf16[R, C]) -> (y: bf16[R, C]) {{
      let total[r] = sum({term} for c)
      y[r, c] = {term} / total[r]
    }}"""
    x = np.zeros((3, 16), rounding.BF16)
    assert ("total_inverse" in SM_90.kernel(text).source(x)) == shared
    np.testing.assert_array_equal(rounding.run(SM_90, text, x), 1 / 16)


GAP = "kernel gap(a: f32[N], b: f32[N]) -> (y: f32[N]) { y[i] = (a[i] * a[i] - b[i] * b[i]) + a[i] * b[i] }"


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_cpu_source_does_not_fuse_under_the_compilers_defaults(compiler, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    a = rounding.normal(64)
    (tmp_path / "k.cpp").write_text(CPU.kernel(GAP).source(a, a.copy()))
    command = [compiler, "-std=c++20", "-O3", "-march=native", "-S", "-o", "-", tmp_path / "k.cpp"]
    assembly = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "mul" in assembly
    assert not re.search(r"fn?m(add|sub|la|ls)", assembly)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_cuda_source_does_not_fuse_under_nvccs_defaults(tmp_path):
    a = rounding.normal(64)
    (tmp_path / "k.cu").write_text(SM_80.kernel(GAP).source(a, a.copy()))
    subprocess.run(["nvcc", "-std=c++17", "-arch=sm_80", "-ptx", "k.cu"], cwd=tmp_path, check=True)
    # The assembler may fuse a product that states no rounding.
    assert set(re.findall(r"\b(?:mul|fma)[.\w]*\.f32", (tmp_path / "k.ptx").read_text())) == {"mul.rn.f32"}


def test_sums_of_products_are_fused(path):
    text = "kernel k(a: f32[R, C], b: f32[C]) -> (y: f32[R]) { y[r] = sum(a[r, c] * b[c] for c) }"
    source = path.kernel(text).source(rounding.normal(8, 256), rounding.normal(256))
    assert re.search(r"(\w+) = multiply_add\(.*, \1\);", source[source.rindex("namespace wl {") :])
