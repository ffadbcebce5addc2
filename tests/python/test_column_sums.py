"""Sums of columns that are taken in the pass over the rows, as in a norm's gradient."""

import numpy as np
import pytest

from tests import ROOT
from tests.support import assert_matches_interpreter
from tests.support.compare import random_inputs
from tests.support.paths import GFX942, SM_80, SM_90

JOINED = "its columns' sums stay in registers"


def backward_of(name):
    return SM_90.kernel((ROOT / "examples" / f"{name}.loom").read_text(encoding="utf-8")).passes()[1]


def text_of(body):
    return f"kernel k(x: f32[R, C], b: f32[C]) -> (y: f32[R, C], w: f32[C]) {{\n{body}\n}}"


BODIES = {
    "row sum": "w[c] = sum(x[r, c] * x[r, c] for r); let s[r] = sum(x[r, c] for c); y[r, c] = x[r, c] - s[r]",
    "row value": "var s: f32[R]; s[r] = max(x[r, c] for c); y[r, c] = x[r, c] - s[r]; w[c] = sum(x[r, c] * s[r] for r)",
}
APART = {
    "rows need the sums": "w[c] = sum(x[r, c] for r); y[r, c] = x[r, c] - w[c]",
    "sums need other rows": "y[r, c] = x[r, c] * b[c]; w[c] = sum(x[r, c] * y[R - 1 - r, c] for r)",
    "a maximum": "y[r, c] = x[r, c] * b[c]; w[c] = max(x[r, c] for r)",
}


def check_norm(name, path, rows, columns):
    text = (ROOT / "examples" / f"{name}.loom").read_text(encoding="utf-8")
    gradient = path.kernel(text).grad().ir("loops", sizes={"R": rows, "C": columns})
    kernel = assert_matches_interpreter(gradient, path.with_settings(hold="on"), R=rows, C=columns)
    assert JOINED in kernel.explain(sizes={"R": rows, "C": columns})


@pytest.mark.parametrize("name", ["rms_norm", "layer_norm"])
def test_a_norms_gradient_reads_its_rows_once(name):
    assert JOINED in backward_of(name).explain(sizes={"R": 16384, "C": 4096})
    assert JOINED in backward_of(name).explain(sizes={"R": 65536, "C": 768})
    for sizes in ({"R": 64, "C": 4096}, {"R": 1 << 20, "C": 16}, {"R": 4096, "C": 1 << 17}):
        assert JOINED not in backward_of(name).explain(sizes=sizes)


@pytest.mark.parametrize(
    ("name", "path", "rows", "columns"),
    [("rms_norm", SM_90, 5, 1032), ("layer_norm", SM_80, 3, 257), ("layer_norm", GFX942, 2, 774)],
    ids=str,
)
def test_a_norms_gradient_is_right(name, path, rows, columns):
    check_norm(name, path, rows, columns)


@pytest.mark.parametrize("name", BODIES | APART)
def test_only_sums_that_may_move_are_joined(name):
    text, sizes = text_of((BODIES | APART)[name]), {"R": 3500, "C": 33}
    kernel = assert_matches_interpreter(text, SM_90.with_settings(hold="on"), exact=True, **sizes)
    assert (JOINED in kernel.explain(sizes=sizes)) == (name in BODIES)


def test_rows_may_start_anywhere():
    text, path = text_of(BODIES["row sum"]), SM_90.with_settings(hold="on")
    wide = random_inputs(path.kernel(text), {"R": 7, "C": 259}, 0, True)
    inputs = {"x": wide["x"][:, 1:257], "b": np.ones(256, np.float32)}
    y, w = path.kernel(text)(**inputs)
    assert JOINED in path.kernel(text).explain(*inputs.values())
    assert np.array_equal(w, (inputs["x"] ** 2).sum(0))
    assert np.array_equal(y, inputs["x"] - inputs["x"].sum(1, keepdims=True))
