"""Settings that name a launch, and the tuner's candidates for a kernel of several."""

import re

import numpy as np
import pytest

import warploom
from tests import ROOT
from tests.support.paths import SM_80, SM_90

# The second product needs whole columns of the first, so the two are never one launch.
TWO = """kernel two(x: f16[M, K], a: f16[N, K], b: f16[P, M]) -> (h: f16[M, N], y: f32[P, N]) {
  h[m, n] = sum(x[m, k] * a[n, k] for k)
  y[p, n] = sum(b[p, m] * h[m, n] for m)
}"""
SIZES = {"M": 4096, "K": 512, "N": 2048, "P": 1024}


def kernel_with(settings, path=SM_90):
    return path.with_settings(**{"sweep": "off"} | settings).kernel(TWO)


def tiles_with(settings):
    return [launch["tile"] for launch in kernel_with(settings)._decisions(sizes=SIZES)]


@pytest.mark.parametrize("name", ["two_2", "two_2_kernel"])
def test_a_setting_with_a_name_applies_to_that_launch_alone(name):
    assert tiles_with({f"{name}.tile": "64x64x64"}) == [tiles_with({})[0], "64x64x64"]
    assert tiles_with({f"{name}.tile": "64x64x64", "tile": "128x64x64"}) == ["128x64x64", "64x64x64"]


def test_launches_with_settings_of_their_own_give_the_right_result():
    random = np.random.default_rng(0)
    x, a, b = (random.integers(-2, 3, shape).astype(np.float16) for shape in [(40, 24), (24, 24), (20, 40)])
    _, y = kernel_with({"two.mma": "none", "two_2.tile": "32x32x32"}, SM_80)(x, a, b)
    np.testing.assert_array_equal(y, b.astype(np.float32) @ (x @ a.T))


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("three.stages", "no launch called 'three' takes settings at these sizes; choose from two, two_2"),
        (".stages", "no launch called ''"),
        ("two.stagse", "there is no setting 'stagse'"),
        ("two.math", "math is set for a whole kernel"),
    ],
)
def test_a_wrong_name_or_key_is_an_error(key, words):
    with pytest.raises(warploom.Error, match=words):
        tiles_with({key: 3})


def test_a_launch_cannot_part_itself():
    text = (ROOT / "examples" / "attention.loom").read_text()
    with pytest.raises(warploom.Error, match="sweep=off without a launch's name"):
        SM_90.with_settings(**{"attention.sweep": "off"}).kernel(text).explain(
            sizes={"B": 4, "H": 8, "S": 1024, "D": 64}
        )


def test_a_setting_that_its_launch_ignores_is_pointed_out():
    explanation = kernel_with({"two.unroll": 2, "two_2.stages": 3}).explain(sizes=SIZES)
    idle = re.search("no effect here: (.*)", explanation)[1]
    assert "two.unroll=2" in idle
    assert "stages" not in idle


@pytest.mark.parametrize("file", sorted((ROOT / "bench" / "chains").glob("*.loom")), ids=lambda file: file.stem)
def test_the_decisions_of_all_launches_can_be_passed_back(file):
    text = file.read_text()
    sizes = {name: int(n) for name, n in re.findall(r"(\w+)=(\d+)", re.search("# sizes: .*", text)[0])}
    kernel = SM_90.kernel(text)
    decisions = re.findall(r"^  ([\w.]+)=(\S+)", kernel.explain(sizes=sizes), re.MULTILINE)
    assert len(dict(decisions)) == len(decisions) > 0
    assert SM_90.with_settings(**dict(decisions)).kernel(text).source(sizes=sizes) == kernel.source(sizes=sizes)


def test_each_candidate_changes_one_launch_and_launches_take_turns():
    candidates = kernel_with({"stages": 3})._candidates(sizes=SIZES)
    changed = [{key.split(".")[0] for key in settings.keys() - {"sweep", "stages"}} for settings in candidates]
    assert all(names in ({"two"}, {"two_2"}) for names in changed)
    assert set.union(*changed[:4]) == {"two", "two_2"}
    assert not any(key.endswith(".stages") for settings in candidates for key in settings)
