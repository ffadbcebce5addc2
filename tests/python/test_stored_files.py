"""What a release wrote opens whole, and still means the same. Nothing under tests/fixtures may be written again."""

import json
import shutil

import pytest

import warploom
from tests import ROOT
from tests.support import command
from tests.support.compare import assert_passes_check, random_inputs, run_on_copies
from tests.support.paths import INTERPRETER, SM_80, SM_90

RELEASE = ROOT / "tests" / "fixtures" / "0.1.0"
KERNELS = {
    "product": (SM_90, {"M": 64, "N": 64, "K": 64}),
    "attention": (SM_90, {"S": 128, "D": 64}),
    "nest": (SM_80, {"M": 8, "N": 64}),
}


def holds(whole, part):
    """Whether every field of `part` is in `whole`, which a later release may give more."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize("form", ["ir", "json"])
@pytest.mark.parametrize("stage", ["loops", "tiles", "threads"])
@pytest.mark.parametrize("name", KERNELS)
def test_stored_ir_opens_whole_and_runs_right(name, stage, form):
    path, sizes = KERNELS[name]
    file = RELEASE / f"{name}.{stage}.{form}"
    # The interpreter leaves Loops as it is, where another target would analyse it again.
    words = ["compile", file, *["--target=interpreter"] * (stage == "loops")]
    assert command.warploom(*words, "--emit=ir").stdout == file.with_suffix(".ir").read_text()
    if form == "json":
        written = json.loads(command.warploom(*words, "--emit=json").stdout)
        assert holds(written["kernel"], json.loads(file.read_text())["kernel"])

    source = INTERPRETER.kernel((RELEASE / f"{name}.loom").read_text())
    inputs = random_inputs(source, sizes)
    args, results = run_on_copies(warploom.load(file, **path.options), path, inputs)
    assert_passes_check(source, inputs, args, results)


def test_a_stored_tuning_result_is_found_and_used(tmp_path):
    cache = {"WARPLOOM_CACHE": tmp_path}
    words = [RELEASE / "nest.loom", "--target=cpu", "--size=M=512,N=512", "--set=threads=1"]
    command.warploom("run", *words, env=cache)
    (folder,) = tmp_path.iterdir()
    (stored,) = RELEASE.glob("*.tuned")
    shutil.copy(stored, folder)
    explained = command.warploom("explain", *words, env=cache)
    assert "tuned:" in explained.stdout
    assert "threads=1" in explained.stdout
    assert explained.stderr == ""
    assert command.warploom("run", *words, "--check", env=cache).stdout.endswith("ok\n")
