"""Scans, scatters, sorts and random numbers at sizes where blocks really meet, with this folder's `path`."""

import numpy as np
import pytest

from tests import ROOT
from tests.python import test_computed_scatters as computed
from tests.python import test_partial_totals as totals
from tests.python import test_rows_by_offsets as sparse
from tests.python.test_column_sums import check_norm
from tests.python.test_on_chip import CASES, check_on_chip
from tests.python.test_random_numbers import test_uniform_has_the_same_bits_everywhere
from tests.python.test_scans import check_random_scan, pytest_generate_tests, scan_text
from tests.python.test_scatters import SCATTERS, places, text_of
from tests.python.test_sorts import check_sort
from tests.support import assert_matches_interpreter

__all__ = ["pytest_generate_tests", "test_uniform_has_the_same_bits_everywhere"]


def test_any_scan(path, seed):
    check_random_scan(seed, path)


@pytest.mark.parametrize("name", CASES)
def test_work_on_chip(path, name):
    check_on_chip(name, path)


@pytest.mark.parametrize("name", totals.CASES)
def test_totals_in_parts(path, name):
    count = next(iter(totals.CASES[name].small))
    totals.check_partial_totals(name, path, **({count: 401} if path.hardware else {}))


def test_random_totals(path):
    for seed in range(12 if path.hardware else 1):
        totals.check_random_totals(seed, path)


def test_a_sum_of_solutions(path):
    totals.check_sum_of_solutions(path, *((150, 70) if path.hardware else (5, 10)))


@pytest.mark.parametrize(("name", "columns"), [("rms_norm", 1032), ("layer_norm", 257)])
def test_a_norms_gradient(path, name, columns):
    check_norm(name, path, 5000 if path.hardware else 3, columns)


@pytest.mark.parametrize("name", SCATTERS)
def test_a_scatter(path, name):
    count = 20001 if path.hardware else 101
    assert_matches_interpreter(text_of(name), path, places(0, count, 300), exact=True, T=count, N=300, D=12)


@pytest.mark.parametrize("name", computed.TEXTS)
def test_a_scatter_at_computed_places(path, name):
    assert_matches_interpreter(computed.TEXTS[name], path, exact=True, B=2, M=300 if path.hardware else 30, N=67)


@pytest.mark.parametrize("ascends", [True, False])
@pytest.mark.parametrize("name", sparse.TEXTS)
def test_rows_that_write_by_entry(path, name, ascends):
    assert_matches_interpreter(sparse.TEXTS[name], path, sparse.matrix(ascends), **sparse.SIZES)


@pytest.mark.parametrize(
    ("type_name", "rows", "length", "first"),
    [
        ("f32", 1, 1_000_003, None),
        ("i64", 3, 50_001, None),
        ("bf16", 999, 300, None),
        ("f32", 7, 50_257, 50),
        ("f32", 40_001, 256, 8),
        ("bf16", 999, 61, 3),
        ("f32", 3, 50_257, 4),
    ],
)
def test_a_sort(path, type_name, rows, length, first):
    check_sort(path, type_name, rows if path.hardware else 1, length if path.hardware else min(length, 5000), first)


@pytest.mark.parametrize(
    "name", ["running_sum", "recurrence", "neighbour_sum", "routing", "sparse_rows", "bodies", "sort"]
)
def test_the_bits_never_change(path, name):
    torch = pytest.importorskip("torch")
    length, runs = (1 << 22, 1000) if path.hardware else (1 << 10, 2)
    with torch.device(path.device):
        arguments = {
            "running_sum": [torch.randn(1, length + 1)],
            "recurrence": [torch.randn(1, length // 32, 32).bfloat16() + shift for shift in (4, 0)],
            "neighbour_sum": [torch.randn(99, 8), *torch.randint(99, (2, length // 16), dtype=torch.int32)],
            "routing": [torch.randint(99, (length // 16,), dtype=torch.int32), torch.zeros(100, dtype=torch.int32)],
            "sparse_rows": [
                (torch.linspace(0, 1, 2001) ** 64 * length).int(),
                torch.randint(2000, (length,), dtype=torch.int32),
                torch.randn(length),
                torch.randn(2000),
            ],
            "bodies": [torch.randn(length // 512, 3), torch.rand(length // 512)],
            "sort": [torch.randn(length // 16).round()],
        }[name]
    kernel = path.kernel((ROOT / "bench" / "loops" / f"{name}.loom").read_text())
    first = kernel(*arguments)
    assert all(torch.equal(kernel(*arguments), first) for _ in range(runs))


@pytest.mark.parametrize("by_rows", [True, False])
def test_a_long_scan_of_whole_numbers_is_exact(path, by_rows):
    shape = (3, 3_000_001 if path.hardware else 501)[:: 1 if by_rows else -1]
    x = np.random.default_rng(0).integers(-2, 3, shape).astype(np.float32)
    y = path.call(path.kernel(scan_text("in place on a copy", by_rows)), x, x, np.zeros(3, np.float32))
    assert np.array_equal(y, x.cumsum(1 if by_rows else 0))
