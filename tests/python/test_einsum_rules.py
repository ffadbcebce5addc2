"""einsum's subscripts, broadcasting, types and contraction order, against NumPy."""

import re
import string

import numpy as np
import pytest

import warploom
from tests.support.paths import INTERPRETER
from warploom import _native


def assert_matches_numpy(path, subscripts, operands):
    expected = np.asarray(np.einsum(subscripts, *operands))
    result = np.asarray(path.call(warploom.einsum, subscripts, *operands, **path.options))
    np.testing.assert_array_equal(result, expected, f"{subscripts} on {[x.shape for x in operands]}", strict=True)


@pytest.mark.parametrize("first", ["bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize("second", ["int32", "float16", "float32"])
def test_mixed_operands_take_numpys_type(first, second):
    assert_matches_numpy(INTERPRETER, "ij,j", [np.arange(6).reshape(2, 3).astype(first), np.arange(3).astype(second)])


def test_a_long_chain_is_contracted_in_pairs():
    letters = string.ascii_letters[:31]
    subscripts = ",".join(letters[n : n + 2] for n in range(30))
    step = np.array([[1, 1], [1, 0]])
    result = warploom.einsum(subscripts, *[step] * 30, target="interpreter")
    np.testing.assert_array_equal(result, np.linalg.matrix_power(step, 30))


@pytest.mark.parametrize(
    ("shapes", "first"),
    [([(99, 99), (99, 99), (99, 2)], ["x1", "x2"]), ([(2, 99), (99, 99), (99, 99)], ["x0", "x1"])],
)
def test_the_cheapest_product_comes_first(shapes, first):
    text = _native.einsum_source("ij,jk,kl->il", tuple(("f32", shape) for shape in shapes), "")
    assert re.findall(r"x\d", text.splitlines()[1]) == first


@pytest.mark.parametrize(
    ("subscripts", "shapes", "reason"),
    [
        ("ij,jk", [(2, 3)], "for 2 operands, but 1 is given"),
        ("ijk", [(2, 3)], "2-dimensional, but has 3 subscripts"),
        ("j", [(2, 3)], "no ellipsis"),
        ("a.b", [(2, 3)], "not part of an ellipsis"),
        ("...a...", [(2, 3)], "two ellipses"),
        ("a_", [(2, 3)], "'_'"),
        ("ab->a->b", [(2, 3)], "more than one '->'"),
        ("ab->aa", [(2, 3)], "'a' more than once"),
        ("ab->c", [(2, 3)], "'c', which no operand has"),
        ("...b->b", [(2, 3)], "output needs an ellipsis"),
        ("aa", [(1, 3)], "repeats 'a' on axes of different sizes"),
        ("ab,bc", [(2, 3), (4, 5)], "'b' has size 4 in operand 1 but 3"),
        ("...,...", [(2,), (3,)], "do not broadcast"),
    ],
)
def test_rejects_what_numpy_rejects(subscripts, shapes, reason):
    operands = [np.ones(shape) for shape in shapes]
    with pytest.raises(ValueError):
        np.einsum(subscripts, *operands)
    with pytest.raises(ValueError, match=re.escape(reason)):
        warploom.einsum(subscripts, *operands, target="interpreter")
