"""States, small problems, windows, all pairs, uneven rows and updates in place, as `docs/reuse.md` describes them."""

import re

import numpy as np
import pytest

import warploom
from tests import ROOT
from tests.support.compare import assert_matches_interpreter, random_inputs
from tests.support.graphs import read_cases
from tests.support.paths import CPU, GFX942, SM_80, SM_90

BENCHMARKS = ["state_space", "small_solves", "cholesky", "sparse_rows", "bodies", "depthwise", "swap_halves"]
CASES = read_cases(
    [ROOT / "tests" / "support" / "on_chip.loom", *(ROOT / "bench" / "loops" / f"{name}.loom" for name in BENCHMARKS)]
)
AS_IF_LARGE = {"patch": "on", "balance": "on"}


def inputs_for(kernel, sizes):
    inputs, generator = random_inputs(kernel, sizes), np.random.default_rng(0)
    for name in {"a", "u"} & inputs.keys() if re.search("cholesky|lu$|solves|substitution", kernel.name) else ():
        inputs[name] = (inputs[name] + inputs[name].swapaxes(1, 2)) / 10 + 3 * np.eye(sizes["N"], dtype=np.float32)
    for name, sign in {"dt": 1, "rate": -1, "g": -1}.items():
        if name in inputs:
            inputs[name] = abs(inputs[name]) if sign > 0 else -abs(inputs[name])
    if "start" in inputs:
        inputs["start"][:] = np.linspace(0, 1, sizes["R"] + 1) ** 12 * sizes["Z"]
        inputs["column"][:] = generator.integers(0, sizes["R"], sizes["Z"])
    return inputs


def check_on_chip(name, path, **sizes):
    text, sizes = CASES[name].text, CASES[name].small | sizes
    path = path.with_settings(**AS_IF_LARGE) if path.is_gpu else path
    assert_matches_interpreter(text, path, inputs_for(path.kernel(text), sizes), **sizes)


@pytest.mark.parametrize("name", CASES)
def test_it_stays_on_chip(name):
    plan = SM_90.kernel(CASES[name].text).explain(sizes=CASES[name].large)
    assert re.search(r"(patch|keep)=on|stretch_sums", plan)
    assert name.startswith(("sparse", "filter")) or (plan.count(" blocks of ") == 1 and "workspace" not in plan)


@pytest.mark.parametrize("name", CASES)
def test_it_keeps_its_meaning(name):
    check_on_chip(name, [SM_90, GFX942, SM_80][list(CASES).index(name) % 3])


@pytest.mark.parametrize("name", ["bodies", "density", "cholesky"])
def test_on_the_cpu(name):
    check_on_chip(name, CPU)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("state_space", {"T": 0}),
        ("state_space", {"T": 1, "C": 3}),
        ("cholesky", {"N": 1}),
        ("cholesky", {"B": 1, "N": 67}),
        ("small_solves", {"B": 0}),
        ("swap_halves", {"P": 1}),
        ("swap_halves", {"T": 3, "P": 1050}),
        ("depthwise", {"H": 1, "W": 35, "C": 3}),
        ("bodies", {"N": 1}),
        ("sparse_rows", {"R": 1}),
    ],
    ids=str,
)
def test_empty_single_and_odd_sizes(name, sizes):
    check_on_chip(name, SM_90, **sizes)


def test_scheduled_code_serves_other_sizes_too():
    case = CASES["cholesky"]
    tiles = SM_90.kernel(SM_90.kernel(case.text).ir("tiles", sizes={"B": 3, "N": 20}))
    a = inputs_for(SM_90.kernel(case.text), {"B": 3, "N": 12})["a"]
    assert np.allclose(tiles(a), np.linalg.cholesky(a), atol=1e-5)


def test_explain_leaves_out_the_version_for_other_sizes():
    case = CASES["swap_halves"]
    assert "swap_halves_2" not in SM_90.kernel(case.text).explain(sizes=case.large)


@pytest.mark.parametrize("array", ["start", "column"])
def test_a_sparse_index_out_of_bounds_is_reported(array):
    case = CASES["sparse_rows"]
    kernel = SM_90.with_settings(**AS_IF_LARGE).kernel(case.text)
    inputs = inputs_for(kernel, case.small)
    inputs[array][-1] = 10**6
    with pytest.raises(warploom.Error, match="out of bounds"):
        kernel(*inputs.values())


def test_a_padded_window_keeps_an_infinite_weight():
    """The zero outside is a factor like any other."""
    kernel = SM_90.with_settings(**AS_IF_LARGE).kernel(CASES["blur"].text)
    w = np.zeros((5, 5), np.float32)
    w[0, 0] = np.inf
    y = kernel(np.ones((8, 8), np.float32), w)
    assert np.isnan(y[:2]).all()
    assert np.isinf(y[2:, 2:]).all()


def test_groups_that_lie_apart_are_no_window():
    text = "kernel k(x: bf16[R, 32 * G]) -> (y: f32[R, G]) { y[r, g] = max(abs(x[r, 32 * g + k]) for k in 0..32) }"
    assert "patch=" not in SM_90.kernel(text).explain(sizes={"R": 16384, "G": 128})


PICKED_ROWS = """kernel k(weight: f32[T, K], place: i32[T, K], z: bf16[R, D]) -> (y: bf16[T, D]) {
  y[t, d] = sum(weight[t, k] * z[place[t, k], d] for k)
}"""


def test_rows_that_data_picks_are_read_whole():
    source = SM_90.kernel(PICKED_ROWS).source(sizes={"T": 8192, "K": 4, "R": 32768, "D": 2048})
    assert re.search(r"copy_bytes<16>\(&\w+\[0\], &z\[", source)


@pytest.mark.parametrize("path", [SM_90, GFX942], ids=["sm_90", "gfx942"])
@pytest.mark.parametrize(("picks", "settings"), [(4, {}), (37, {"unroll": 4}), (300, {"team": 4})])
def test_picked_rows_keep_their_meaning_and_their_checks(path, picks, settings):
    path, sizes = path.with_settings(vector=8, **settings), {"T": 3, "K": picks, "R": 5, "D": 48}
    kernel = path.kernel(PICKED_ROWS)
    inputs = random_inputs(kernel, sizes)
    inputs["place"][:] = np.random.default_rng(0).integers(0, 5, (3, picks))
    assert "vector=8" in kernel.explain(sizes=sizes)
    assert_matches_interpreter(PICKED_ROWS, path, inputs, **sizes)
    inputs["place"][1, -1] = 5
    with pytest.raises(warploom.Error, match="out of bounds"):
        kernel(*inputs.values())


@pytest.mark.parametrize("name", ["tiny_cholesky", "solves_by_columns"])
def test_a_gradient_whose_blocks_take_several_points_keeps_its_arrays_on_chip(name):
    assert "keep=on" in SM_90.kernel(CASES[name].text).grad().explain(sizes=CASES[name].large)
