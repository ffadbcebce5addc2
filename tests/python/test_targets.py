"""Each row of the table of targets compiles what users write, and gets it right."""

import re

import numpy as np
import pytest

from tests import ROOT
from tests.support import Path, assert_matches_interpreter, graphs, serving
from tests.support.command import warploom
from tests.support.examples import EXAMPLES, sizes_for
from tests.support.paths import AMD_TARGETS, NVIDIA_TARGETS, multiprocessors

TARGETS = NVIDIA_TARGETS + AMD_TARGETS
BENCHMARKS = graphs.read_cases(sorted(ROOT.glob("bench/*/*.loom")))
# The rows with instructions or a schedule that no other test's target has.
PATHS = [Path("sm_75"), Path("sm_89"), Path("sm_120", {"producer": "on"}), Path("sm_100", {"producer": "on"})]
MATMUL = "kernel f(a: {0}[M, K], b: {0}[N, K]) -> (c: {1}[M, N]) {{ c[m, n] = sum(a[m, k] * b[n, k] for k) }}"
CUBE = {"M": 4096, "N": 4096, "K": 4096}


def in_f16(text, path):
    """A T4 has no matrix instruction for `bf16`."""
    return text.replace("bf16", "f16") if path.target == "sm_75" else text


@pytest.mark.parametrize("target", TARGETS)
def test_kernels_compile_to_a_binary_at_random_sizes(target, long, tmp_path):
    generator = np.random.default_rng(TARGETS.index(target))
    kernels = [(case.text, case.large) for case in BENCHMARKS.values()]
    for text in (file.read_text(encoding="utf-8") for file in EXAMPLES):
        sizes = sizes_for(Path(target).kernel(text))
        kernels.append((text, {name: 16 * size if size > 100 else size for name, size in sizes.items()}))
    for at in generator.permutation(len(kernels))[: None if long else 2]:
        text, sizes = kernels[at]
        scaled = [f"{name}={size * generator.integers(1, 4) if size >= 1024 else size}" for name, size in sizes.items()]
        (tmp_path / "kernel.loom").write_text(text, encoding="utf-8")
        options = ["--target", target, "--size", ",".join(scaled), "--emit", "binary", "-o", tmp_path / "kernel.bin"]
        warploom("compile", tmp_path / "kernel.loom", *options)
        assert (tmp_path / "kernel.bin").read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize("path", PATHS, ids=str)
def test_graphs_are_right(path, long):
    cases = [(kind, name) for kind in (graphs, serving) for name in kind.CASES]
    for at in np.random.default_rng(PATHS.index(path)).permutation(len(cases))[: None if long else 4]:
        kind, name = cases[at]
        text, sizes = in_f16(kind.CASES[name].text, path), kind.CASES[name].small
        with multiprocessors(3):
            inputs = kind.inputs_for(path.kernel(text), sizes)
            assert_matches_interpreter(text, Path(path.target, {"sweep": "on"}), inputs, **sizes)


@pytest.mark.parametrize(
    ("path", "operand", "instruction"),
    [
        (PATHS[0], "f16", "mma_sync_m16n8k8_f16"),
        (PATHS[0], "i8", "mma_sync_m8n8k16_i8"),
        (PATHS[0], "bf16", "fma_f32"),
        (PATHS[1], "f8e4m3", "mma_sync_m16n8k32_f8e4m3"),
        (PATHS[2], "f8e5m2", "mma_sync_m16n8k32_f8e5m2"),
        (PATHS[2], "bf16", "mma_sync_m16n8k16_bf16"),
        (PATHS[3], "f64", "mma_sync_m8n8k4_f64"),
    ],
    ids=str,
)
def test_a_type_gets_its_rows_instruction(path, operand, instruction):
    text = MATMUL.format(operand, {"i8": "i32", "f64": "f64"}.get(operand, "f32"))
    assert f"atom {instruction} " in path.kernel(text).ir("tiles", sizes=CUBE)
    with multiprocessors(2):
        assert_matches_interpreter(text, path, M=200, N=136, K=304)


@pytest.mark.parametrize("target", ["sm_100", "sm_120"])
@pytest.mark.parametrize("example", ["linear_gelu", "attention_causal"])
def test_a_producer_feeds_mma_sync_by_default(example, target):
    kernel = Path(target).kernel((ROOT / "examples" / f"{example}.loom").read_text(encoding="utf-8"))
    sizes = CUBE if "M" in kernel.sizes else {"B": 4, "H": 32, "S": 4096, "D": 128}
    source = kernel.source(sizes=sizes)
    assert [word for word in ("bulk_load", "mma_sync_", "wait_for_previous_kernel") if word not in source] == []


@pytest.mark.parametrize(("target", "kib"), [("sm_75", 64), ("sm_86", 99), ("sm_89", 99), ("sm_120", 99)])
def test_an_export_fits_its_target_and_checks_the_device(target, kib, tmp_path):
    (tmp_path / "f.loom").write_text(MATMUL.format("f16", "f16"))
    warploom("compile", tmp_path / "f.loom", "--target", target, "--size=M=4096,N=4096,K=4096", "-o", tmp_path / "f.cu")
    [needed] = re.findall(r"host::has_shared_bytes\((\d+)\)", (tmp_path / "f.cu").read_text())
    assert 16 << 10 < int(needed) <= kib << 10
