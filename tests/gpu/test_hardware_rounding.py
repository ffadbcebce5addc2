"""The vendor's compiler and the hardware round where the IR says."""

import pytest

from tests.support import rounding


@pytest.mark.parametrize("check", rounding.FORMULA_CHECKS)
def test_value_is_the_formulas(path, check):
    check(path)


@pytest.mark.parametrize("order", "CF")
def test_long_sums(path, order):
    rounding.check_long_sums(path, 2**20 if path.hardware else 2**10, 16, order)
    rounding.check_long_sums(path.with_settings(team=2, split=1), 2**13, 4, order)


def test_long_sums_keep_infinities(path):
    rounding.check_long_sums_keep_infinities(path.with_settings(team=2, split=1), 5000)


@pytest.mark.parametrize("block", [1, 128])
def test_block_scales_whose_product_is_out_of_range(path, block):
    rounding.check_block_scales(path, block)


@pytest.mark.parametrize("order", "CF")
def test_tf32_is_rounded(path, order):
    rounding.check_tf32_is_rounded(path, order)
    rounding.check_tf32_is_rounded(path.with_settings(mma="mma_sync"), order)
