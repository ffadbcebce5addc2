"""Iterations that add to the same arrays run side by side, as `docs/loops.md` describes."""

import re

import numpy as np
import pytest

import warploom
from tests import ROOT
from tests.support.compare import assert_close, assert_matches_interpreter
from tests.support.graphs import read_cases
from tests.support.paths import GFX942, SM_80, SM_90

CASES = read_cases([ROOT / "tests" / "support" / "partial_totals.loom"])


def check_partial_totals(name, path, **sizes):
    assert_matches_interpreter(CASES[name].text, path, **CASES[name].small | sizes)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("sizes", ["large", "small"])
def test_the_iterations_run_side_by_side(name, sizes):
    plan = SM_90.kernel(CASES[name].text).explain(sizes=getattr(CASES[name], sizes))
    assert re.search(r"for (p|b|e|part)\w* +grid.* a map", plan)
    assert not re.search(r"threads.*, \d+ times", plan)


@pytest.mark.parametrize("name", CASES)
def test_it_keeps_its_meaning(name):
    check_partial_totals(name, [SM_90, GFX942, SM_80][list(CASES).index(name) % 3])


@pytest.mark.parametrize("sizes", [{"P": 0}, {"P": 1}, {"T": 1}])
def test_few_iterations(sizes):
    check_partial_totals("envelope", SM_90, **sizes)


def test_the_parts_are_bounded():
    plan = SM_90.kernel(CASES["mean_path"].text).explain(sizes={"P": 2_000_000, "T": 512})
    assert float(re.search(r"workspace +([\d.]+) MB", plan)[1]) < 270


def test_iterations_that_fill_the_chip_take_turns():
    assert re.search(r"for e +host", SM_90.kernel(CASES["ensemble"].text).explain(sizes={"E": 4, "N": 2048}))


def test_a_point_keeps_its_own_arrays_on_chip():
    assert "keep=on" in SM_90.kernel(CASES["ensemble"].text).explain(sizes=CASES["ensemble"].large)


def test_an_element_that_is_read_back_is_updated_at_once():
    text = """kernel k(z: f32[P, T], inout a: f32[P, T]) -> (seen: f32[P]) {
      for p in 0..P {
        var s: f32[]
        for t in 0..T { s = tanh(s + z[p, t]); a[min(p, 5), t] += s }
        if p < 5 { seen[p] = a[p, T - 1] }
      }
    }"""
    assert_matches_interpreter(text, SM_90, P=200, T=20)


def sum_of_solutions(a, y):
    total = np.zeros(y.shape, a.dtype)
    for n in range(len(a)):
        total += np.linalg.solve(a[n], y)
    return total


def check_sum_of_solutions(path, count, size):
    generator = np.random.default_rng(0)
    a, y = (generator.standard_normal((*shape, 2)) @ [1, 1j] for shape in ((count, size, size), (size, 3)))
    function = warploom.jit(sum_of_solutions, **path.options)
    assert not re.search(r"threads.*, \d+ times", function.explain(a, y))
    assert_close(function(a, y), sum_of_solutions(a, y), 1e-9)


def test_a_sum_of_solutions():
    check_sum_of_solutions(SM_90, 5, 10)
