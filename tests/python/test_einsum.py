import ml_dtypes
import numpy as np
import pytest

import warploom
from tests.support import assert_close, paths
from tests.support.random_einsum import assert_einsum_matches_numpy

A = np.arange(6, dtype=np.float32).reshape(2, 3)


def einsum(*arguments, **options):
    return warploom.einsum(*arguments, target="interpreter", **options)


def test_random_einsums_match_numpy_on_the_interpreter(long):
    """Even seeds are the small ones, which try the front end."""
    for seed in range(0, 4000 if long else 1000, 2):
        assert_einsum_matches_numpy(seed, paths.INTERPRETER)


def test_random_einsums_match_numpy(path, long):
    first = 1000 * sum(path.target.encode())
    for seed in range(first, first + (250 if long else 4)):
        assert_einsum_matches_numpy(seed, path)


def test_lists_of_axis_numbers():
    assert_close(einsum(A, [0, 1], A, [2, 1], [2, 0]), A @ A.T)
    assert_close(einsum(A, [30, 2]), A.T)
    assert_close(einsum(A, [..., 0], [...]), A.sum(1))
    with pytest.raises(ValueError, match="0 to 51"):
        einsum(A, [0, 52])


def test_numbers_and_lists_are_operands():
    result = einsum(",i,i", 2, [1, 2], np.array([3, 4], np.int32))
    assert (result.dtype, result.shape, result) == (np.int64, (), 22)


@pytest.mark.parametrize("dtype", ["f32", "float32", np.float32, np.dtype("f4")])
def test_dtype_keeps_the_wide_sum(dtype):
    ones = np.ones(257, ml_dtypes.bfloat16)
    assert einsum("i,i", ones, ones).item() == 256
    assert einsum("i,i", ones, ones, dtype=dtype).item() == 257


def test_out_gives_the_type_and_is_returned():
    out = np.empty((2, 2), np.float64)
    assert einsum("ik,jk", A, A, out=out) is out
    assert_close(out, A @ A.T)


@pytest.mark.parametrize(
    ("subscripts", "count"), [("ij,jk", 2), ("ij->k", 1), ("ii", 1), ("i", 1), ("ij,ij", 1), ("", 0)]
)
def test_what_numpy_rejects_is_a_value_error(subscripts, count):
    for function in (np.einsum, einsum):
        with pytest.raises(ValueError):
            function(subscripts, *[A] * count)
