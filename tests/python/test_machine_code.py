"""What the vendors' compilers make of the examples: matrix instructions, wide accesses and no spills."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests import ROOT
from tests.support.command import warploom
from tests.support.examples import EXAMPLES

NVIDIA = ["sm_80", "sm_90"]
AMD = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"]

MATRIX_INSTRUCTIONS = {
    "wgmma": r"wgmma\.mma_async",
    "mma_sync": r"\smma\.sync",
    "wmma": r"wmma\.mma\.sync",
    "mfma": r"\tv_mfma",
    "amd_wmma": r"\tv_wmma",
}
DEFAULTS = {"sm_80": "mma_sync", "sm_90": "wgmma"} | {chip: "mfma" if "gfx9" in chip else "amd_wmma" for chip in AMD}
LINEAR_GELU = ROOT / "examples" / "linear_gelu.loom"
HAS_A_PRODUCT = re.compile("attention|conv|gemm|linear|matmul|swiglu")


def assembly_of(example, target, *options):
    return warploom("compile", example, "--target", target, "--emit", "asm", *options).stdout


def assert_no_spills(assembly, target, folder):
    if target in AMD:
        assert set(re.findall(r"\.(?:vgpr_spill_count|private_segment_fixed_size): +(\d+)", assembly)) == {"0"}, target
        return
    if not shutil.which("ptxas"):
        pytest.skip("ptxas is not installed")
    (folder / "kernel.ptx").write_text(assembly)
    architecture = re.search(r"\.target (\w+)", assembly)[1]
    command = ["ptxas", "-v", f"-arch={architecture}", "kernel.ptx"]
    report = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", report)) == {"0"}, report
    assert "Performance Loss" not in report  # It serialised the wgmma instructions, or ignored setmaxnreg.


@pytest.mark.parametrize("target", AMD + NVIDIA)
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda file: file.stem)
def test_an_example_compiles_without_spills(example, target, tmp_path):
    assembly = assembly_of(example, target)
    if HAS_A_PRODUCT.search(example.stem):
        assert re.search(MATRIX_INSTRUCTIONS[DEFAULTS[target]], assembly)
    assert_no_spills(assembly, target, tmp_path)


@pytest.mark.parametrize(("target", "strategy"), [("sm_90", "mma_sync"), ("sm_80", "wmma"), ("sm_90", "wmma")])
def test_another_strategy_uses_its_instructions(target, strategy, long, tmp_path):
    small = [] if long else ["--set", "tile=64x64x32"]
    assembly = assembly_of(LINEAR_GELU, target, "--set", f"mma={strategy}", *small)
    assert re.search(MATRIX_INSTRUCTIONS[strategy], assembly)
    assert_no_spills(assembly, target, tmp_path)


@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx1100"])
def test_rocwmma_compiles_to_matrix_instructions(target):
    folders = re.findall(r"-I(\S+)", os.environ.get("WARPLOOM_HIP_FLAGS", ""))
    folders.append(os.environ.get("ROCM_PATH", "/opt/rocm") + "/include")
    if not any(Path(folder, "rocwmma", "rocwmma.hpp").exists() for folder in folders):
        pytest.skip("rocWMMA's headers are not installed")
    assert re.search(MATRIX_INSTRUCTIONS[DEFAULTS[target]], assembly_of(LINEAR_GELU, target, "--set", "mma=rocwmma"))


def test_a_large_tile_does_not_spill_beside_warps_that_shift_its_rows(tmp_path):
    options = ["--size", "M=4096,N=4096,K=4097", "--set", "by_threads=rows", "--set", "tile=128x192x64"]
    assert_no_spills(assembly_of(LINEAR_GELU, "sm_90", *options), "sm_90", tmp_path)


def test_a_large_tile_does_not_spill_over_the_head_of_a_class_of_rows(tmp_path):
    options = ["--size", "M=4096,N=768,K=50257", "--set", "classes=on", "--set", "teams=2"]
    assert_no_spills(assembly_of(LINEAR_GELU, "sm_90", *options), "sm_90", tmp_path)


def first_product_loop(assembly):
    """The instructions of the first loop that is a single block and holds a matrix instruction."""
    loops = re.finditer(r"^(\.LBB\w+):(?:(?!^\.LBB).)*?s_cbranch\w+ \1$", assembly, re.MULTILINE | re.DOTALL)
    return next(loop[0] for loop in loops if re.search("v_mfma|v_wmma", loop[0]))


@pytest.mark.parametrize("target", AMD)
def test_amds_main_loop_moves_16_bytes_at_a_time_and_prefetches(target, tmp_path):
    assembly = assembly_of(LINEAR_GELU, target)
    assert_no_spills(assembly, target, tmp_path)
    loop = first_product_loop(assembly)
    accesses = set(re.findall(r"\t((?:global|flat|ds)_\w+)", loop))
    assert accesses in (
        {"global_load_dwordx4", "ds_write_b128", "ds_read_b128"},
        {"global_load_b128", "ds_store_b128", "ds_load_b128"},
    )
    until_the_product = re.split("v_mfma|v_wmma", loop.partition("global_load")[2])[0]
    assert not re.search("vmcnt|loadcnt", until_the_product)
