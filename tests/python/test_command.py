"""The command's flags, messages and exit statuses."""

import re

import numpy as np
import pytest

from tests.support.command import EXAMPLES, warploom
from tests.support.paths import AMD_TARGETS, NVIDIA_TARGETS

AXPY = "kernel axpy(a: f32, x: f32[N], inout y: f32[N]) { y[i] += a * x[i] }"
STAGGER = "kernel stagger(x: f32[2 * N + 1], w: f32[N]) -> (y: f32[N]) { y[i] = x[2 * i + 1] * w[i] }"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "axpy.loom").write_text(AXPY)
    (tmp_path / "both kernels.loom").write_text(f"{AXPY}\n{STAGGER}")


@pytest.mark.parametrize("target", ["interpreter", "cpu", "sm_90 --emulate"])
def test_run_reads_files_and_numbers_and_saves_results(target):
    np.save("x.npy", np.arange(5))
    flags = "--in a=0.5 --in x=x.npy --in y=3 --out y=y.npy --check --target"
    done = warploom("run", "axpy.loom", *flags.split(), *target.split())
    assert np.load("y.npy").tolist() == [3, 3.5, 4, 4.5, 5]
    assert done.stdout.endswith("ok\n")


def test_grad_runs_the_gradient_in_place_of_the_kernel():
    flags = "--kernel stagger --grad w --size N=2 --in x=3 --in d_y=2 --out d_w=d_w.npy --target cpu --check"
    warploom("run", "both kernels.loom", *flags.split())
    assert np.load("d_w.npy").tolist() == [6, 6]


def test_auto_says_which_target_it_chose_and_which_sizes_it_assumed():
    done = warploom("run", "axpy.loom")
    assert re.match(r"target: \w+.*\nassuming N = 128", done.stderr)
    assert done.stdout.startswith("y: f32[128] = [")


def test_random_inputs_follow_the_seed():
    first, again, other = (warploom("run", "axpy.loom", "--target=interpreter", "--seed", s).stdout for s in (1, 1, 2))
    assert first == again != other


def test_a_size_is_solved_from_an_expression():
    np.save("x.npy", np.arange(7.0))
    run = ["run", "both kernels.loom", "--kernel=stagger", "--target=interpreter", "--in=x=x.npy", "--in=w=1"]
    assert warploom(*run).stdout == "y: f32[3] = [1, 3, 5]\n"
    assert "N = 4 as given" in warploom(*run, "--size=N=4", status=1).stderr
    np.save("x.npy", np.arange(6.0))
    assert "no size makes 2 * N + 1 equal 6" in warploom(*run, status=1).stderr


def test_einsum_takes_the_place_of_a_file_and_strides_leave_the_result_alone():
    a, b = np.arange(6).reshape(2, 3), np.arange(12).reshape(3, 4)
    np.save("a.npy", a)
    np.save("b.npy", b)
    flags = "--target cpu --in x0=a.npy --in x1=b.npy --out y=y.npy --strides x0=1,5 --strides y=-8,2"
    warploom("run", "-e", "ik,kj->ij", "--dtype", "bf16", *flags.split())
    result = np.load("y.npy")
    assert result.dtype == np.float32
    assert (result == a @ b).all()


def test_einsum_takes_ranks_and_broadcasts_from_its_files():
    a, b = np.arange(12.0).reshape(2, 2, 3), np.arange(3.0).reshape(1, 3)
    np.save("a.npy", a)
    np.save("b.npy", b)
    flags = "--dtype f64 --target interpreter --in x0=a.npy --in x1=b.npy --out y=y.npy"
    warploom("run", "-e", "...k,...k->...", *flags.split())
    assert (np.load("y.npy") == np.einsum("...k,...k->...", a, b)).all()


def test_a_failed_check_exits_with_1(tmp_path):
    # In f32 the square overflows; the reference, in f64, keeps it.
    (tmp_path / "lossy.loom").write_text("kernel k(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] * x[i] / x[i] }")
    done = warploom("run", "lossy.loom", "--target=interpreter", "--in=x=1e30", "--check", status=1)
    assert "is inf, not 1.0" in done.stdout


@pytest.mark.parametrize("form", ["ir", "json"])
@pytest.mark.parametrize("stage", ["loops", "tiles", "threads"])
def test_what_compile_wrote_runs(form, stage):
    common = ["--target", "cpu", "--size", "N=40"]
    warploom("compile", "axpy.loom", *common, "--emit", form, "--stage", stage, "-o", "saved")
    assert warploom("run", "saved", *common).stdout == warploom("run", "axpy.loom", *common).stdout


def test_scheduled_ir_refuses_what_it_was_not_made_for():
    warploom("compile", "axpy.loom", "--target=cpu", "--size=N=64", "--emit=ir", "--stage=threads", "-o", "saved")
    assert "(N = 1)" in warploom("run", "saved", "--size=N=1", status=1).stderr
    assert "made for stride 1" in warploom("run", "saved", "--strides=x=2", status=1).stderr
    assert "already scheduled for cpu" in warploom("run", "saved", "--target=sm_80", status=1).stderr


def test_compile_emits_source_assembly_and_binaries_without_a_gpu(tmp_path):
    compile_ = ["compile", "axpy.loom", "--target", "sm_90"]
    assert "__global__" in warploom(*compile_).stdout
    assert ".target sm_90a" in warploom(*compile_, "--emit", "asm").stdout
    warploom(*compile_, "--emit", "binary", "-o", "axpy.cubin")
    assert (tmp_path / "axpy.cubin").read_bytes().startswith(b"\x7fELF")


def test_explain_shows_proofs_and_decisions_that_set_accepts():
    explain = ["explain", EXAMPLES / "matmul.loom", "--target", "sm_90", "--size", "M=64,N=256,K=512"]
    text = warploom(*explain).stdout
    assert re.search(r"for k in 0\.\.K +reduction", text)
    assert "work: 16.8 MFLOP" in text
    decisions = re.findall(r"^  (\w+=\S+)", text, re.MULTILINE)
    assert decisions
    again = warploom(*explain, *(f"--set={decision}" for decision in decisions)).stdout
    assert re.findall(r"^  (\w+=\S+)", again, re.MULTILINE) == decisions


def test_a_setting_that_changes_nothing_is_pointed_out():
    common = [EXAMPLES / "matmul.loom", "--target=sm_90"]
    assert "no effect here: stage=4\n" in warploom("explain", *common, "--set=stage=4", "--set=stages=3").stdout
    assert "stages=3 has no effect" in warploom("compile", *common, "--set=mma=none", "--set=stages=3").stderr
    assert "no effect" not in warploom("compile", *common, "--set=mma=none").stderr


@pytest.mark.parametrize(
    ("example", "sizes", "settings"),
    [
        ("matmul", "M=64,N=64,K=64", ["classes=on"]),
        ("attention", "B=1,H=2,S=77,D=64", ["overlap=on", "mma=mma_sync", "sweep=on"]),
    ],
)
def test_a_setting_that_its_decision_does_not_follow_is_pointed_out(example, sizes, settings):
    flags = ["--target=sm_90", f"--size={sizes}", *(f"--set={setting}" for setting in settings)]
    assert f"no effect here: {settings[0]}\n" in warploom("explain", EXAMPLES / f"{example}.loom", *flags).stdout


def test_bench_reports_a_time_and_rates():
    done = warploom("bench", "axpy.loom", "--target=cpu", "--size=N=1000")
    assert re.match(r"axpy: [\d.]+ [um]s a call, [\d.]+ \w?FLOP/s, [\d.]+ \w?B/s", done.stdout)


def test_tune_stores_a_winner_for_those_sizes_alone(tmp_path):
    cache = {"WARPLOOM_CACHE": tmp_path / "cache"}
    common = ["axpy.loom", "--target=cpu", "--size=N=4096"]
    assert "the cost model's choice" in warploom("tune", *common, "--candidates=2", env=cache).stdout
    entry = next(tmp_path.glob("cache/*/*.tuned"))
    assert entry.read_text().startswith("warploom tuning, version 1\n")
    assert "tuned:" in warploom("explain", *common, env=cache).stdout
    assert "tuned:" not in warploom("explain", *common, "--untuned", env=cache).stdout
    assert "tuned:" not in warploom("explain", *common, "--size=N=8192", env=cache).stdout


def test_targets_lists_every_target():
    names = [line.split()[0] for line in warploom("targets").stdout.splitlines()]
    assert names == ["auto", "interpreter", "cpu", *NVIDIA_TARGETS, *AMD_TARGETS]


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("", 2, "Usage"),
        ("frobnicate", 2, "frobnicate"),
        ("run", 2, "either a FILE or -e"),
        ("run axpy.loom -e i->i", 2, "either a FILE or -e"),
        ("run axpy.loom --frob", 2, "--frob"),
        ("run axpy.loom --target sm_99", 2, "sm_90"),
        ("run axpy.loom --target cpu --emulate", 2, "only a GPU target"),
        ("run axpy.loom --size N", 2, "NAME=VALUE"),
        ("run axpy.loom --size N=4k", 2, "whole numbers"),
        ("run axpy.loom --in a=1 --in a=2", 2, "twice"),
        ("run -e i->i --dtype float", 2, "not a type"),
        ("compile axpy.loom --emit pdf", 2, "pdf"),
        ("compile axpy.loom -o ./axpy.loom", 2, "would overwrite"),
        ("run axpy.loom --out y=axpy.loom", 2, "would overwrite"),
        ("run absent.loom", 1, "absent.loom: No such file"),
        ("run .", 1, "Is a directory"),
        ("run /dev/zero", 1, "over the limit"),
        ("run axpy.loom --kernel other", 1, "name one of axpy"),
        ("run axpy.loom --size Q=3", 1, "its sizes are N"),
        ("run axpy.loom --size N=-1", 1, "at least 0"),
        ("run axpy.loom --in z=1", 1, "it has a, x, y"),
        ("run axpy.loom --in x=absent.npy", 1, "absent.npy: No such file"),
        ("run axpy.loom --out x=x.npy", 1, "only read"),
        ("run axpy.loom --target interpreter --out y=absent/y.npy", 1, "cannot write absent/y.npy"),
        ("run axpy.loom --target interpreter --out y=/dev/full", 1, "No space left"),
        ("run axpy.loom --target cpu --strides y=0", 1, "overlap"),
        ("run axpy.loom --target cpu --set colour=red", 1, "colour"),
        ("run -e ij,jk->ik --size i=1000000000000,j=1000000000000", 1, "too large"),
        ("compile axpy.loom --target interpreter", 1, "compiles nothing"),
        ("compile axpy.loom --target cpu -o axpy.cu", 1, "does not write .cu"),
        ("bench axpy.loom --target interpreter", 1, "not timed"),
    ],
)
def test_bad_requests_get_a_reason_and_a_status(words, status, message):
    assert message in warploom(*words.split(), status=status).stderr


def test_an_error_in_a_file_points_at_it(tmp_path):
    (tmp_path / "bad.loom").write_text("kernel k(x: f32[N]) -> (y: f32[N]) {\n  y[i] = z[i]\n}")
    message = warploom("run", "bad.loom", status=1).stderr
    assert message.startswith("error: bad.loom:2:10: ")
    assert "\n    y[i] = z[i]\n           ^\n" in message


@pytest.mark.parametrize(
    ("variable", "target", "message"),
    [("WARPLOOM_CXX", "cpu", "not a program"), ("WARPLOOM_NVRTC", "sm_90", "not a file")],
)
def test_a_missing_compiler_is_named(variable, target, message):
    done = warploom("compile", "axpy.loom", "--target", target, "--emit=asm", status=1, env={variable: "/absent"})
    assert f"{variable} names /absent, which is {message}" in done.stderr
