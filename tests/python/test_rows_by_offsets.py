"""Loops over the rows of a sparse matrix that write by entry or by column, as its transpose and its gradient do."""

import numpy as np
import pytest

import warploom
from tests.support import assert_matches_interpreter
from tests.support.paths import GFX942, SM_90

HEAD = "kernel k(a: f32[P], column: i32[P], start: i32[R + 1], x: f32[R, D], inout y: f32[N, D], inout z: f32[P, D])"
BODIES = {
    "transposed": "y[column[p], d] += a[p] * x[r, d]",
    "transposed vector": "y[column[p], 0] += a[p] * x[r, 0]",
    "broadcast": "z[p, d] = x[r, d]",
    "mean": "z[p, d] += x[r, d] / f32(start[r + 1] - start[r])",
    "last row of each column": "y[column[p], d] = a[p] * x[r, d]",
}
TEXTS = {
    name: f"{HEAD} {{ for r in 0..R {{ for p in start[r]..start[r + 1] {{ {body} }} }} }}"
    for name, body in BODIES.items()
}
SPARSE_PRODUCT = """kernel k(a: f32[P], column: i32[P], start: i32[R + 1], x: f32[N, D]) -> (y: f32[R, D]) {
  y[r, d] = sum(a[p] * x[column[p], d] for p in start[r]..start[r + 1])
}"""
SIZES = {"P": 300, "R": 70, "N": 20, "D": 4}
LARGE = {"P": 1 << 22, "R": 1 << 18, "N": 1 << 18, "D": 64}


def matrix(ascends=True):
    """With empty rows, and entries before the first row and after the last."""
    generator = np.random.default_rng(0)
    start = generator.integers(5, 290, 71).astype(np.int32)
    return {"start": np.sort(start) if ascends else start, "column": generator.integers(0, 20, 300).astype(np.int32)}


@pytest.mark.parametrize("name", TEXTS)
def test_the_entries_fill_the_chip(name):
    explained = SM_90.kernel(TEXTS[name]).explain(sizes=LARGE)
    assert "row_of" in explained
    assert "idle" not in explained


@pytest.mark.parametrize("ascends", [True, False])
@pytest.mark.parametrize("name", TEXTS)
def test_it_keeps_its_meaning(name, ascends):
    assert_matches_interpreter(TEXTS[name], SM_90 if ascends else GFX942, matrix(ascends), **SIZES)


@pytest.mark.parametrize("ascends", [True, False])
def test_the_gradient_of_a_sparse_product(ascends):
    gradient = SM_90.kernel(SPARSE_PRODUCT).grad()
    assert "idle" not in gradient.explain(sizes=LARGE)
    assert_matches_interpreter(gradient.ir(), SM_90, matrix(ascends), **SIZES)


@pytest.mark.parametrize(("array", "place", "value"), [("start", 70, 301), ("start", 0, -1), ("column", 100, 20)])
def test_an_entry_out_of_bounds_is_reported(array, place, value):
    inputs = matrix()
    inputs[array][place] = value
    ones = {"a": (300,), "x": (70, 4), "y": (20, 4), "z": (300, 4)}
    with pytest.raises(warploom.Error, match="out of bounds"):
        SM_90.kernel(TEXTS["transposed"])(
            **inputs, **{name: np.ones(shape, np.float32) for name, shape in ones.items()}
        )
