"""A sample of the problems that tests/gpu runs on hardware, on the emulator."""

import pytest

from tests.support.paths import GFX942, SM_80, SM_90, WMMA

random_matmul = pytest.importorskip("tests.support.random_matmul")
PATHS = [SM_90, SM_80, WMMA, GFX942]


@pytest.mark.parametrize("family", range(len(random_matmul.FAMILIES)))
def test_random_products_match_float64(family, long):
    """Each family takes one path in turn, or with --long all of them."""
    count = len(random_matmul.FAMILIES)
    for path in PATHS if long else [PATHS[family % len(PATHS)]]:
        kernel = path.kernel(random_matmul.FAMILIES[family].text)
        for seed in range(family, count * (24 if long else 1), count):
            problem = random_matmul.Problem(seed, "cpu", small=True)
            fault = problem.fault(kernel, exact=False) or problem.fault(kernel, exact=True)
            assert not fault, f"{path}, seed {seed}, {problem}: {fault}"


def spill(a, b, out):
    out[0].copy_(a @ b)
    out[0].as_strided((1,), (1,), out[0].storage_offset() - 1).zero_()


@pytest.mark.parametrize(
    ("faulty", "report"),
    [
        (spill, "wrote outside"),
        (lambda a, b, out: out[0][1:].copy_(a[1:] @ b), "NaN), from [0, 0] to [0, "),
        (lambda a, b, out: out[0].copy_(a[:, 1:] @ b[1:]), "on whole numbers"),
    ],
    ids=["spills", "skips a row", "drops a term"],
)
def test_the_problems_catch_a_faulty_kernel(faulty, report):
    assert report in random_matmul.Problem(0, "cpu", small=True).fault(faulty, exact=True)
