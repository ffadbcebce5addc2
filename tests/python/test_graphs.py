"""Products with masks, reductions and further products around them: no cliffs, whatever the spelling."""

import dataclasses
import re

import numpy as np
import pytest

import warploom
from tests.support import Path, assert_matches_interpreter
from tests.support.compare import random_inputs
from tests.support.graphs import CASES, check_case, inputs_for
from tests.support.paths import GFX942, SM_80, SM_90, multiprocessors
from tests.support.random_graphs import Graph, Spelling, check_random_graph

GRAPHS = [name for name in CASES if not name.startswith("conv_")]
PATHS = [SM_90, SM_80, SM_90, GFX942]


@pytest.mark.parametrize("target", ["sm_80", "sm_90", "gfx942"])
def test_no_plan_is_warned_of(target):
    def has_warning(case):
        return "\nWarnings" in Path(target).kernel(case.text).explain(sizes=case.large)

    assert [name for name in GRAPHS if has_warning(CASES[name])] == []


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_is_right(name, long):
    other = [SM_80, GFX942][len(name) % 2]
    for path in [SM_90, SM_80, GFX942] if long else [SM_90, other]:
        with multiprocessors(3):
            check_case(name, path.with_settings(sweep="on"))


@pytest.mark.parametrize("first", range(12))
def test_random_graphs(first, long):
    for seed in range(first, 2004 if long else 36, 12):
        check_random_graph(seed, PATHS[seed % len(PATHS)])


def plan_of(graph, spelling):
    kernel = SM_90.kernel(graph.text(spelling))
    sizes = graph.sizes_for(kernel)
    tiles = kernel.ir("tiles", sizes=sizes)
    workspace = re.search(r"^  workspace +(.*)", kernel.explain(sizes=sizes), re.MULTILINE)
    return tiles.count("launch "), workspace and workspace[1], sorted(re.findall(r"atom (\w+ warps .*)", tiles))


@pytest.mark.parametrize("first", range(12))
def test_the_spelling_does_not_matter(first, long):
    for seed in range(first, 480 if long else 24, 12):
        graph = Graph(seed, sizes={"B": 16, "S": 2048, "T": 2048, "D": 64, "R": 32, "E": 64})
        plain = plan_of(graph, Spelling())
        for field in dataclasses.fields(Spelling):
            # Written inline, the label's score is a sum of its own, and a gather inside a mask needs a launch that
            # checks it only where that holds.
            if field.name == "inline" and (graph.end == "label" or graph.keys == "gathered"):
                continue
            assert plan_of(graph, Spelling(**{field.name: True})) == plain, (seed, field.name)


@pytest.mark.parametrize("path", [SM_90, SM_90.with_settings(warps="8x1"), SM_80], ids=str)
@pytest.mark.parametrize("name", ["masked_product", "two_triangles", "expert_gradient", "attention_range"])
def test_what_lies_behind_a_mask_never_reaches_the_result(name, path):
    case, path = CASES[name], path.with_settings(sweep="on")
    inputs = inputs_for(path.kernel(case.text), case.small)
    for array in inputs.values():
        if array.ndim > 1:
            array[..., -1, 1] = np.nan
            array[..., 0, -1] = np.inf
    assert_matches_interpreter(case.text, path, inputs, **case.small)


@pytest.mark.parametrize("path", [SM_90, SM_80], ids=str)
@pytest.mark.parametrize("name", ["packed_in_loops", "whole_expert"])
def test_ranges_may_overlap_run_backwards_or_leave_rows_out(name, path):
    case, path = CASES[name], path.with_settings(sweep="on")
    sizes = case.small | {"B" if "B" in case.small else "E": 4}
    assert_matches_interpreter(case.text, path, {"starts": np.int32([70, 140, 5, 90, 90])}, **sizes)


@pytest.mark.parametrize("name", ["packed_by_mask", "range_for_each_row"])
def test_each_row_may_have_any_bound(name):
    case = CASES[name]
    first = np.random.default_rng(1).integers(0, np.arange(case.small["M"]) + 1).astype(np.int32)
    first[130:] = np.maximum(first[130:], 129)
    assert_matches_interpreter(case.text, SM_90.with_settings(sweep="on"), {"first": first}, **case.small)


def test_a_gather_inside_a_mask_is_checked_only_where_that_holds():
    text = CASES["gather_inside_mask"].text.replace("0..i + 1", "0..i")
    kernel = SM_90.with_settings(sweep="on").kernel(text)
    inputs = inputs_for(kernel, CASES["gather_inside_mask"].small)
    inputs["label"][-1] = -1
    assert np.isfinite(kernel(*inputs.values()).astype(np.float32)).all()
    inputs["label"][-2] = -1
    with pytest.raises(warploom.Error, match=r"k\[label\[j\], d\] is out of bounds"):
        kernel(*inputs.values())


def test_a_wide_tile_with_scales_is_multiplied_in_halves():
    path, case = SM_90.with_settings(tile="128x256x128"), CASES["scales_on_terms"]
    assert path.kernel(case.text).ir("tiles", sizes=case.small).count("mma short_sum") == 2
    check_case("scales_on_terms", path)


@pytest.mark.parametrize("scale", [-0.1, 0.0, 30.0])
def test_a_scale_outside_the_maximum_may_have_any_sign(scale):
    case = CASES["attention_layers"]
    assert_matches_interpreter(case.text, SM_90.with_settings(sweep="on"), {"scale": scale}, **case.small | {"L": 1})


def test_a_sink_may_be_infinite_or_outweigh_every_score():
    case, path = CASES["sinks"], SM_90.with_settings(sweep="on")
    sizes = case.small | {"H": 5, "S": 40}
    inputs = random_inputs(path.kernel(case.text), sizes)
    inputs["sink"][:] = [-np.inf, np.inf, np.nan, 1e30, -1e30]
    assert_matches_interpreter(case.text, path, inputs, **sizes)


@pytest.mark.parametrize("chunks", [0, 1, 3])
def test_a_state_too_wide_for_registers_is_stored_for_each_step(chunks):
    sizes = {"H": 1, "NC": chunks, "C": 16, "D": 272, "E": 16}
    check_case("state_as_argument", SM_90.with_settings(sweep="on"), sizes)


@pytest.mark.parametrize("width", [96, 200])
def test_a_norm_of_equal_results_is_zero(width):
    kernel = SM_90.with_settings(sweep="on").kernel(CASES["linear_layer_norm"].text)
    inputs = random_inputs(kernel, {"M": 40, "K": 16, "N": width})
    inputs["b"][:] = 0.123
    inputs["r"][:] = inputs["r"][:, :1] * 1000
    inputs["w"][:] = inputs["w"][:1]
    assert not kernel(*inputs.values()).astype(np.float32).any()


def test_a_range_along_an_axis_of_constant_length_has_all_its_terms():
    text = """kernel triangle(x: bf16[128, 128], w: bf16[128, 64]) -> (y: bf16[128, 64]) {
      y[m, n] = sum(x[m, k] * w[k, n] for k in 0..m + 1)
    }"""
    assert_matches_interpreter(text, SM_90.with_settings(sweep="on"))
