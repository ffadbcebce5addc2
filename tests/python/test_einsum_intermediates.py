"""An intermediate result of einsum must not overflow or underflow where the final one does not."""

import numpy as np
import pytest

import warploom
from tests.support.paths import CPU, INTERPRETER, SM_90
from warploom import _native


@pytest.mark.parametrize(
    ("subscripts", "shapes", "values"),
    [
        ("i,i,j->j", [(4,), (4,), (1,)], [200, 200, 0.001]),
        ("i,i,j->j", [(4,), (4,), (9,)], [1e-4, 1e-4, 6e4]),
        ("i,j->j", [(400,), (3,)], [200, 0.001]),
        ("i,i,i->i", [(4,)] * 3, [300, 300, 0.001]),
        ("ij,jk,k->i", [(2, 8), (8, 8), (8,)], [0.001, 200, 200]),
    ],
)
@pytest.mark.parametrize("path", [INTERPRETER, CPU, SM_90], ids=str)
def test_what_feeds_no_matrix_product_stays_wide(path, subscripts, shapes, values):
    assert_close_to_exact(path, subscripts, shapes, values)


@pytest.mark.parametrize("values", [(200, 200, 2**-12), (2**-16, 2**-16, 6e4)], ids=["overflow", "underflow"])
def test_a_chain_of_half_products_has_the_range_of_f32(path, values):
    assert_close_to_exact(path, "ij,jk,kl->il", [(32, 64), (64, 32), (32, 128)], values)


def assert_close_to_exact(path, subscripts, shapes, values):
    operands = [np.full(shape, value, np.float16) for shape, value in zip(shapes, values, strict=True)]
    result = path.call(warploom.einsum, subscripts, *operands, **path.options)
    np.testing.assert_allclose(result, np.einsum(subscripts, *(x.astype(float) for x in operands)), rtol=2**-9)


@pytest.mark.parametrize("type_name", ["f16", "bf16", "f8e4m3", "i8"])
def test_each_product_of_a_chain_stays_on_matrix_units(type_name):
    text = _native.einsum_source("ij,jk,kl->il", ((type_name, (512, 512)),) * 3, "")
    regions = warploom.kernel(text, target="sm_90")._decisions(sizes=dict.fromkeys("ijkl", 512))
    assert sum("mma" in region for region in regions) == 2


def test_wide_integers_are_not_rounded_to_a_narrow_result_first():
    text = _native.einsum_source("i,i->", (("i32", (2,)),) * 2, "f16")
    assert warploom.kernel(text, target="interpreter")(np.int32([70000, 3]), np.int32([0, 5])) == 15


@pytest.mark.parametrize(
    ("subscripts", "shapes"), [("j,k->k", [(0,), (3,)]), ("ij,jk,kl->il", [(2, 0), (0, 2), (2, 3)])]
)
def test_an_empty_sum_stays_zero_beside_infinity(subscripts, shapes):
    arrays = [np.full(shape, np.inf, np.float32) for shape in shapes]
    assert not warploom.einsum(subscripts, *arrays, target="cpu").any()
