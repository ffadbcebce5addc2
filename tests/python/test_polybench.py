"""The thirty PolyBench algorithms: each on every path against the interpreter, and on the interpreter against NumPy."""

import functools

import numpy as np
import pytest

from tests import ROOT
from tests.support.compare import assert_close, random_inputs, written_arrays
from tests.support.paths import INTERPRETER
from tests.support.polybench import DEFINITIONS

SOURCES = {file.stem: file.read_text() for file in sorted((ROOT / "examples" / "polybench").glob("*.loom"))}
SIZES = {"M": 37, "N": 19, "K": 11, "L": 34, "P": 5, "T": 3}
TOLERANCE = 2**-40


@functools.cache
def problem(name):
    """Well-conditioned inputs, and what the interpreter makes of them."""
    kernel = INTERPRETER.kernel(SOURCES[name])
    inputs = random_inputs(kernel, {size: SIZES[size] for size in kernel.sizes})
    generator, n = np.random.default_rng(1), SIZES["N"]
    if "steps" in inputs:
        inputs["steps"] = SIZES["T"]
    if name in ("cholesky", "lu", "ludcmp", "trisolv"):
        inputs["a"] = inputs["a"] @ inputs["a"].T + n * np.eye(n)
    special = {
        "deriche": {"alpha": 0.5},
        "durbin": {"r": generator.uniform(-0.4, 0.4, n) / n},
        "floyd_warshall": {"path": generator.integers(1, 100, (n, n), np.int32)},
        "nussinov": {"base": generator.integers(0, 4, n, np.int8)},
    }
    inputs |= special.get(name, {})
    return inputs, written_arrays(kernel, INTERPRETER, inputs)


def test_all_thirty_are_here():
    assert len(SOURCES) == 30
    assert SOURCES.keys() == DEFINITIONS.keys()


@pytest.mark.parametrize("name", SOURCES)
def test_computes_its_definition(name):
    inputs, results = problem(name)
    for array, expected in DEFINITIONS[name](**{key: np.copy(value) for key, value in inputs.items()}).items():
        assert_close(results[array], expected, TOLERANCE, array)


@pytest.mark.parametrize("name", SOURCES)
def test_matches_the_interpreter(path, name, long):
    if path.target not in ("cpu", "sm_90", "cuda") and not long:
        pytest.skip("runs with --long")
    inputs, expected = problem(name)
    for array, result in written_arrays(path.kernel(SOURCES[name]), path, inputs).items():
        assert_close(result, expected[array], TOLERANCE, array)
