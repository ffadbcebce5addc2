"""The schedules of the other NVIDIA rows, under those rows' limits, on the GPU that is here."""

import dataclasses

import pytest

import warploom
from tests.python.test_targets import MATMUL, in_f16
from tests.support import assert_matches_interpreter, graphs, random_matmul, serving

ROWS = ["sm_75", "sm_86", "sm_89", "sm_100", "sm_120"]


@pytest.fixture(params=ROWS)
def row(request, path):
    row = dataclasses.replace(path, target=request.param)
    try:
        row.kernel(MATMUL.format("f16", "f32")).compile(sizes={"M": 16, "N": 16, "K": 16})
    except warploom.Error as error:
        if "cannot run target" not in str(error):
            raise
        pytest.skip(str(error))
    return row


@pytest.mark.parametrize("share", range(2))
def test_random_products(row, share, long):
    count = len(random_matmul.FAMILIES) * (20 if long else 1)
    first = (2 * ROWS.index(row.target) + share) * count
    for seed in range(first, first + count):
        kernel = row.kernel(random_matmul.FAMILIES[seed % len(random_matmul.FAMILIES)].text)
        problem = random_matmul.Problem(seed, row.device, small=not row.hardware)
        assert not problem.fault(kernel, exact=True), f"seed {seed}, {problem}"


@pytest.mark.parametrize("operand", ["f16", "i8", "f8e4m3", "f8e5m2", "f64"])
def test_each_type(row, operand):
    text = MATMUL.format(operand, {"i8": "i32", "f64": "f64"}.get(operand, "f32"))
    assert_matches_interpreter(text, row, M=200, N=136, K=304)


@pytest.mark.parametrize("share", range(2))
def test_the_benchmarks_of_graphs_and_serving(row, share):
    names = [(graphs, file.stem) for file in graphs.FILES[1:]] + [(serving, file.stem) for file in serving.BENCHMARKS]
    for kind, name in names[share::2]:
        text, sizes = in_f16(kind.CASES[name].text, row), kind.CASES[name].small
        assert_matches_interpreter(
            text, row.with_settings(sweep="on"), kind.inputs_for(row.kernel(text), sizes), **sizes
        )
