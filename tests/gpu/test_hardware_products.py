import os
import shutil
import subprocess
import sys

import pytest

from tests import ROOT
from tests.support import assert_close, random_inputs, row_classes, row_copies, tolerance_of
from tests.support.compare import written_arrays
from tests.support.paths import Path, multiprocessors


def run_random_problems(path, seeds, *flags, wrapper=(), **environment):
    """In a process of its own, which goes on after a fault on the device."""
    command = [*wrapper, sys.executable, "-m", "tests.support.random_matmul", f"--seeds={seeds}", *flags]
    command += [f"--set={key}={value}" for key, value in path.settings.items()] + ["--dry-run"] * path.rehearsal
    run = subprocess.run(command, cwd=ROOT, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    print(run.stdout.rstrip().rpartition("\n")[2])
    if run.returncode:
        pytest.fail(
            f"status {run.returncode}\n{run.stdout[:2500]}\n...\n{run.stdout[-200:]}{run.stderr[-800:]}", pytrace=False
        )


@pytest.mark.parametrize("share", range(4))
def test_random_products_match_float64(mma_path, long, share):
    count = 1 if mma_path.rehearsal else 780 if long else 78
    run_random_problems(mma_path, f"{share * count}:{(share + 1) * count}")


@pytest.mark.parametrize("case", row_copies.CASES, ids=str)
def test_a_producers_threads_copy_rows_that_start_anywhere(path, case):
    row_copies.check(case, path, *((1931, 1277, 1059) if path.hardware else (131, 77, 259)))


@pytest.mark.parametrize("case", row_classes.CASES, ids=str)
def test_rows_that_start_alike_are_read_where_they_lie(path, case):
    row_classes.check(case, path, *((4931, 277, 1059) if path.hardware else (131, 37, 131)))
    row_classes.check(case, path, 5, 3, 3, starts=(0, 1, 3))


@pytest.mark.parametrize("cluster", ["4", "1x2", "2x2", "2x4"])
def test_a_cluster_shares_its_operands(path, cluster):
    text = "kernel f(a: bf16[M, K], b: bf16[K, N]) -> (c: f32[M, N]) { c[m, n] = sum(a[m, k] * b[k, n] for k) }"
    path = path.with_settings(cluster=cluster)
    kernel = path.kernel(text)
    sizes = {"M": 4408, "N": 3304, "K": 1048} if path.hardware else {"M": 136, "N": 72, "K": 136}
    inputs = random_inputs(kernel, sizes, exact=True)
    with multiprocessors(8):
        assert_close(written_arrays(kernel, path, inputs)["c"], inputs["a"].astype("f8") @ inputs["b"].astype("f8"), 0)


def test_compute_sanitizer_finds_nothing(mma_path):
    sanitizer = shutil.which("compute-sanitizer")
    if not (sanitizer and mma_path.hardware):
        pytest.skip("needs compute-sanitizer and a GPU")
    wrapper = [sanitizer, "--error-exitcode", "1", "--report-api-errors", "no", "--print-limit", "3"]
    wrapper += ["--show-backtrace", "no", "--kernel-name", "kns=product"]
    run_random_problems(mma_path, "0:13", "--small", wrapper=wrapper, PYTORCH_NO_CUDA_MEMORY_CACHING="1")


@pytest.mark.parametrize("k", [200, 77], ids=["aligned", "misaligned"])
def test_the_emulator_agrees_with_the_hardware(mma_path, k):
    text = """kernel linear(x: bf16[M, K], w: bf16[N, K], bias: bf16[N]) -> (y: f32[M, N]) {
      y[m, n] = relu(sum(x[m, k] * w[n, k] for k) + bias[n])
    }"""
    kernel = mma_path.kernel(text)
    emulator = Path(kernel.target(), mma_path.settings)
    emulated = emulator.kernel(text)
    for exact in (True, False):
        inputs = random_inputs(kernel, {"M": 150, "N": 136, "K": k}, exact=exact)
        result, expected = written_arrays(kernel, mma_path, inputs), written_arrays(emulated, emulator, inputs)
        assert_close(result["y"], expected["y"], 0 if exact else tolerance_of("f32"))


@pytest.mark.parametrize(
    ("operand", "factor", "result"),
    [
        ("f32", "tf32", "f32"),
        ("f32", "f32", "f32"),
        ("f64", "f64", "f64"),
        ("i8", "i8", "i32"),
        ("u8", "u8", "i32"),
        ("f8e4m3", "f8e4m3", "f32"),
        ("f8e5m2", "f8e5m2", "f32"),
    ],
)
@pytest.mark.parametrize(("m", "n", "k", "order"), [(1100, 2200, 1040, "C"), (131, 77, 333, "F")], ids=["nt", "odd-tn"])
def test_the_other_types(path, operand, factor, result, m, n, k, order):
    term = "a[m, k] * b[n, k]" if factor == operand else f"{factor}(a[m, k]) * {factor}(b[n, k])"
    text = f"kernel f(a: {operand}[M, K], b: {operand}[N, K]) -> (c: {result}[M, N]) {{ c[m, n] = sum({term} for k) }}"
    kernel = path.kernel(text)
    sizes = {"M": m, "N": n, "K": k} if path.hardware else {"M": m % 128, "N": n % 128, "K": k % 256}
    for exact in (True, False):
        inputs = {name: x.copy(order) for name, x in random_inputs(kernel, sizes, exact=exact).items()}
        expected = inputs["a"].astype("f8") @ inputs["b"].astype("f8").T
        assert_close(written_arrays(kernel, path, inputs)["c"], expected, 0 if exact else tolerance_of(text))
