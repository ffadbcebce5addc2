"""Experts that scatter their results, and the gradients of scans and norms, at sizes that take the fast plans."""

import numpy as np
import pytest

from tests.python import test_gradient_ranges as ranges
from tests.python import test_padded_rows as padded
from tests.python.test_scattered_products import LAYER
from tests.python.test_unlike_passes import DEPTHWISE, GROUP_NORM, SELECTIVE_SCAN, TOTAL_OF_ROWS
from tests.support import assert_matches_interpreter
from tests.support.compare import assert_passes_check, random_inputs, run_on_copies


@pytest.mark.parametrize("starts", [[3, 250, 250, 590], [0, 270, 260, 600]], ids=["gaps", "overlaps"])
def test_experts_add_their_rows(path, starts):
    inputs = {"starts": np.int32(starts), "token": np.random.default_rng(0).integers(0, 130, 600).astype(np.int32)}
    assert_matches_interpreter(LAYER, path, inputs, T=130, D=128, F=72, E=3, M=600)


@pytest.mark.parametrize(
    ("text", "sizes"),
    [(SELECTIVE_SCAN, {"B": 2, "L": 37, "D": 512, "N": 16}), (GROUP_NORM, {"B": 4, "G": 8, "K": 4, "H": 32, "W": 32})],
    ids=["scan", "norm"],
)
def test_a_gradient(path, text, sizes):
    gradient = path.kernel(text).grad()
    inputs = random_inputs(gradient, sizes)
    assert_passes_check(gradient, inputs, *run_on_copies(gradient, path, inputs))


def test_reordered_weights_and_totals_of_rows(path):
    assert_matches_interpreter(DEPTHWISE, path, B=2, H=44, W=44, C=96)
    assert_matches_interpreter(TOTAL_OF_ROWS.format("x[r, c]"), path, R=1030)


@pytest.mark.parametrize("name", ranges.TEXTS)
def test_a_gradient_over_ranges_from_data(path, name):
    kernel = path.kernel(ranges.TEXTS[name])
    sizes, data = ranges.given_to(kernel, B=3, T=300 if path.hardware else 40, H=2, D=64)
    assert_matches_interpreter(kernel.grad().ir(), path, data, **sizes)


@pytest.mark.parametrize("name", padded.TEXTS)
def test_padded_rows(path, name):
    for text in (padded.TEXTS[name], path.kernel(padded.TEXTS[name]).grad().ir()):
        assert_matches_interpreter(text, path, {"n": np.int32([300, 1, 77])}, B=3, T=300, D=128)
