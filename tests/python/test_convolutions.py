"""Convolutions of every kind: their results on the emulator, and their plans at real sizes."""

import dataclasses
import re

import pytest

from tests.support import Path, assert_matches_interpreter
from tests.support.convolutions import FORWARD, SPELLINGS, TRANSPOSED, Axis, Convolution, random_convolution
from tests.support.paths import CPU, GFX942, SM_80, SM_90, WMMA, multiprocessors
from tests.support.products import settings_of

PATHS = [SM_90, SM_80, SM_90, GFX942, SM_90, CPU, WMMA]
SAME = Axis(56, padding=1)
UNITS = {"bytes": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}


@dataclasses.dataclass(frozen=True)
class Plan:
    launches: int
    workspace: float
    products: tuple[str, ...]  # Each one's rows, columns and depth.


def plan_of(text, sizes, path=SM_90):
    explained = path.kernel(text).explain(sizes=sizes)
    launches = explained.split("\nLaunches\n")[1].split("\n\n")[0]
    workspace = sum(float(count) * UNITS[unit] for count, unit in re.findall(r"workspace +([\d.]+) (\w+)", launches))
    products = re.findall(r"mma=(?:wgmma|mma_sync|mfma) +(.*) products of", explained)
    return Plan(launches.count(" threads"), workspace, tuple(products))


@pytest.mark.parametrize("spelling", range(len(SPELLINGS)), ids=SPELLINGS)
def test_random_convolutions_match_the_interpreter(spelling, long):
    for turn in range(70 if long else 4):
        path = PATHS[(spelling + turn) % len(PATHS)]
        case = random_convolution(turn * len(SPELLINGS) + spelling)
        case.check(SM_80 if path == WMMA and case.type == "tf32" else path, spoilt=turn % 2 == 1)


@pytest.mark.parametrize("path", [SM_90, SM_90.with_settings(split_k=2), SM_80, WMMA, GFX942, CPU], ids=str)
@pytest.mark.parametrize("spelling", ["forward masked", "scatter"])
def test_a_weight_that_the_edge_leaves_out_never_reaches_the_result(spelling, path):
    case = Convolution(spelling, (Axis(8, 4, 2, 1), Axis(6, 4, 2, 1)), batch=2, channels=16, filters=16)
    kernel = case.check(path, spoilt=True)
    assert "spoilt a sum" in kernel.source(sizes=case.sizes)


@pytest.mark.parametrize("path", [SM_90, SM_80, GFX942], ids=str)
@pytest.mark.parametrize("spelling", ["forward", "scatter"])
def test_narrow_groups_are_joined_and_keep_their_nan_apart(spelling, path):
    case = Convolution(spelling, (Axis(7, padding=1),), batch=3, channels=4, filters=4, groups=12)
    case.check(path, spoilt=True)
    (product,) = plan_of(case.text, case.sizes, path).products
    assert product == f"1 x ({3 * 7} x 48 x {3 * 48})"


@pytest.mark.parametrize("channels_last", [True, False])
@pytest.mark.parametrize(("path", "channels", "filters"), [(SM_90, 4, 4), (SM_80, 16, 8), (GFX942, 2, 4)], ids=str)
def test_narrow_groups_are_joined_in_a_weight_gradient(path, channels, filters, channels_last):
    axes = (Axis(12, padding=1),) * 2
    case = Convolution("weight gradient", axes, 8, channels, filters, groups=12, channels_last=channels_last)
    kernel = case.check(path, spoilt=True)
    assert "joined_groups" in kernel.explain(sizes=case.sizes)


def test_a_transposed_filter_that_is_longer_than_its_input():
    axes = (Axis(9, 7, 2), Axis(2, 2, 2), Axis(5, 7, 3, 3))
    Convolution("scatter loops", axes, batch=1, channels=3, filters=3, groups=3, channels_last=False).check(SM_90)


def test_a_mask_still_keeps_the_other_factor_inside_its_array():
    text = """kernel ramp(x: bf16[N, C], w: bf16[N, C, F]) -> (y: bf16[N, F]) {
      y[p, f] = sum(x[p - r, c] * w[r, c, f] if p - r >= 0 else 0 for r in 0..N + 3, c)
    }"""
    for path in [SM_90, SM_80, CPU]:
        assert_matches_interpreter(text, path, exact=True, N=9, C=16, F=16)


@pytest.mark.parametrize(
    ("target", "settings"),
    [
        ("sm_90", ""),
        ("sm_90", "tile=64x64x32 swap=on cluster=1x2"),
        ("sm_90", "tile=64x128x32 swap=on teams=2"),
        ("sm_90", "split_k=2 finish=fused"),
        ("sm_80", ""),
        ("gfx942", ""),
    ],
)
def test_windows_are_pooled_in_registers(target, settings):
    axes = (Axis(10, padding=1, pool=2), Axis(7, padding=1, pool=2))
    case = Convolution("forward", axes, batch=3, channels=32, filters=24)
    path = Path(target, settings_of(settings))
    with multiprocessors(2):
        assert "pooled in registers" in case.check(path).explain(sizes=case.sizes)


def test_a_filter_as_large_as_its_input_is_pooled_too():
    axes = (Axis(7, 4, 2, 1), Axis(5, 4, pool=2))
    Convolution("forward", axes, batch=3, channels=3, filters=3, channels_last=False, named_taps=True).check(SM_90)


def test_a_setting_that_rules_pooling_out_leaves_two_launches():
    case = Convolution("forward", (Axis(10, pool=2),), batch=3, channels=32, filters=24)
    assert "pooled in registers" not in case.check(SM_90.with_settings(swap="off")).explain(sizes=case.sizes)


PRODUCT = "let z[m, f] = sum(x[m, k] * w[f, k] for k)"
READERS = {
    "average": ("M // 3, F", "y[m, f] = sum(z[3 * m + r, f] for r in 0..3) / 3", True),
    "written out": ("M // 2, F", "y[m, f] = z[2 * m + 1, f] - 2 * z[2 * m, f]", True),
    "gate": ("M, F // 2", "y[m, f] = relu(z[m, 2 * f]) * z[m, 2 * f + 1]", True),
    "crop": ("M - 3, F", "y[m, f] = relu(z[m + 2, f])", True),
    "both sides": ("M // 2, F // 2", "y[m, f] = max(z[2 * m + r, 2 * f + s] for r in 0..2, s in 0..2)", False),
    "uneven": ("M // 4, F", "y[m, f] = z[4 * m, f] + z[4 * m + 1, f] - z[4 * m + 3, f]", False),
    "padded": ("M // 2, F", "y[m, f] = z[2 * m, f] + pad(z[2 * m - 1, f], 1)", False),
}


@pytest.mark.parametrize("reader", READERS)
def test_readers_of_a_few_neighbouring_sums(reader):
    shape, statement, is_fused = READERS[reader]
    text = f"kernel pooled(x: bf16[M, K], w: bf16[F, K]) -> (y: f32[{shape}]) {{\n{PRODUCT}\n{statement}\n}}"
    assert_matches_interpreter(text, SM_90, M=50, F=24, K=32)
    assert not is_fused or plan_of(text, {"M": 12288, "F": 256, "K": 256}).workspace == 0


def test_a_pool_that_overwrites_the_operand_waits_for_the_product():
    text = f"""kernel again(inout x: bf16[M, K], w: bf16[K, K]) {{
      {PRODUCT}
      x[m in 0..M // 2, f] = max(z[2 * m + r, f] for r in 0..2)
    }}"""
    with multiprocessors(1):
        assert_matches_interpreter(text, SM_90, exact=True, M=600, K=32)


@pytest.mark.parametrize("channels_last", [True, False])
@pytest.mark.parametrize(
    ("spellings", "axis"),
    [(FORWARD, SAME), (FORWARD[:3], Axis(56, padding=1, pool=2)), (TRANSPOSED, Axis(56, 4, 2, 1))],
    ids=["forward", "pooled", "transposed"],
)
def test_spellings_get_one_plan(spellings, axis, channels_last):
    cases = [Convolution(spelling, (axis, axis), 32, 64, 128, channels_last=channels_last) for spelling in spellings]
    plans = {plan_of(case.text, case.sizes) for case in cases}
    assert len(plans) == 1
    assert plans.pop().launches <= (1 if channels_last else 3)


LAYERS = {
    "strided": Convolution("forward", (Axis(56, 3, 2, 1),) * 2, 32, 64, 128),
    "dilated": Convolution("forward", (Axis(4000, 5, 1, 8, 4),), 32, 64, 128),
    "three dimensions": Convolution("forward", (Axis(32, padding=1),) * 3, 4, 32, 64, type="f16"),
    "few channels": Convolution("forward", (Axis(224, 7, 2, 3),) * 2, 32, 3, 64),
    "one row of taps": Convolution("forward loops", (Axis(56, 1), SAME), 32, 64, 64),
    "groups": Convolution("forward", (SAME, SAME), 32, 32, 32, groups=4),
    "tf32": Convolution("forward", (SAME, SAME), 32, 64, 64, type="tf32"),
    "weight gradient": Convolution("weight gradient", (SAME, SAME), 128, 64, 16),
}


@pytest.mark.parametrize("channels_last", [True, False])
@pytest.mark.parametrize("layer", LAYERS)
def test_no_array_is_unfolded(layer, channels_last):
    """Unfolding would take at least 2.25 times the input."""
    case = dataclasses.replace(LAYERS[layer], channels_last=channels_last)
    elements = case.batch * case.groups * case.channels
    for axis in case.axes:
        elements *= axis.wide
    for path in [SM_90, SM_80, *[GFX942] * (case.type != "tf32")]:
        plan = plan_of(case.text, case.sizes, path)
        assert plan.products
        assert plan.workspace < 2 * elements * (4 if case.type == "tf32" else 2)


@pytest.mark.parametrize("groups", [1, 3])
def test_a_transposed_convolution_multiplies_no_zeros_between_its_taps(groups):
    case = Convolution("scatter", (Axis(64, 4, 2, 1),) * 2, 32, 64, 128, groups)
    (product,) = plan_of(case.text, case.sizes).products
    assert product.startswith(f"{groups} x ")
    assert product.endswith(f"x {2 * 2 * 128})")
