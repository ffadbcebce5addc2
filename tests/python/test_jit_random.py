"""Random functions whose arrays share memory get NumPy's answer, or a refusal that says why."""

import copy
import runpy

import numpy as np
import pytest

import warploom
from tests.support.random_numpy import program

REASONS = ("may or may not share memory", "changes while this statement is using it")


def matches_unless_refused(seed, folder):
    path = folder / f"program_{seed}.py"
    path.write_text(program(seed))
    function = runpy.run_path(path)["f"]
    compiled = warploom.jit(function, target="interpreter")
    generator = np.random.default_rng(seed)
    for count in (4, 3, 0):
        theirs = [*(generator.integers(-5, 9, shape) for shape in (4, 4, (4, 4))), count]
        ours = copy.deepcopy(theirs)
        try:
            results = compiled(*ours)
        except warploom.Error as error:
            if any(reason in str(error) for reason in REASONS):
                return False
            raise
        np.testing.assert_equal([*results, *ours], [*function(*theirs), *theirs], program(seed))
    return True


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_shared_memory_is_followed_or_refused(first, tmp_path):
    assert sum(matches_unless_refused(seed, tmp_path) for seed in range(first, first + 50)) >= 15
