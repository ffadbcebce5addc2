"""The benchmark's own logic, in dry runs. No test here looks at a time."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from bench import console, render
from bench.results import BEST_PEER, DEFAULT, Report, Result, Timing, summarise
from tests import ROOT

# The suite on the interpreter, after spoiling some workloads.
SPOILED_RUN = """
import dataclasses, os, runpy
from bench import chains, complex_numbers, gradients, loops, serving, workloads
chains.suite = complex_numbers.suite = gradients.suite = loops.suite = serving.suite = list
suite = workloads.suite()
suite[0] = dataclasses.replace(suite[0], text=suite[0].text.replace("sum(", "-sum("))
suite[1] = dataclasses.replace(suite[1], text="kernel")
suite[2] = dataclasses.replace(suite[2], other_peers={"crasher": lambda *inputs: os._exit(1)})
workloads.suite = lambda: [dataclasses.replace(w, operands=shrunk(w)) for w in suite]
shrunk = lambda w: [dataclasses.replace(o, shape=[min(n, 4) for n in o.shape]) for o in w.operands]
runpy.run_module("bench", run_name="__main__")
"""


def test_every_workload_is_checked_and_failures_do_not_stop_the_run(tmp_path):
    pytest.importorskip("torch")
    shapes, saved = tmp_path / "blas.json", tmp_path / "run.json"
    cases = [
        {"m": 2, "n": 3, "k": 4, "a_t": True, "b_t": False},
        {"subscripts": "ab,cb->ca", "sizes": dict.fromkeys("abc", 3)},
    ]
    shapes.write_text(json.dumps({"cases": cases}), encoding="utf-8-sig")
    arguments = ["all", "--dry-run", "--quick", "--target=interpreter", f"--shapes={shapes}", f"--json={saved}"]
    run = subprocess.run([sys.executable, "-c", SPOILED_RUN, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 1, run.stderr
    wrong, unparsed, crashed, *rest = Report.load(saved).results
    assert "wrong result" in wrong.timings[DEFAULT].failure
    assert "<text>:1" in unparsed.timings[DEFAULT].failure
    assert crashed.timings["crasher"].failure == "it crashed"
    assert [result.name for result in (crashed, *rest) if not result.speedup(DEFAULT, "eager")] == []
    assert [result.name for result in rest[-2:]] == ["3x2x4 nt", "ab,cb->ca"]


def test_chains_match_their_references_and_show_their_targets(tmp_path):
    pytest.importorskip("torch")
    arguments = ["chains", "--dry-run", "--quick", "--no-inductor", "--target=interpreter", f"--json={tmp_path / 'r'}"]
    run = subprocess.run([sys.executable, "-m", "bench", *arguments], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    names = [result.name for result in Report.load(tmp_path / "r").results if result.us(DEFAULT)]
    assert sorted(names) == sorted(path.stem for path in (ROOT / "bench" / "chains").glob("*.loom"))
    assert run.stdout.count("| target ") == len(names)


def test_loops_match_their_references(tmp_path):
    pytest.importorskip("torch")
    arguments = ["loops", "--dry-run", "--quick", "--no-inductor", "--target=interpreter", f"--json={tmp_path / 'r'}"]
    run = subprocess.run([sys.executable, "-m", "bench", *arguments], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    names = [result.name for result in Report.load(tmp_path / "r").results if result.us(DEFAULT)]
    assert sorted(names) == sorted(path.stem for path in (ROOT / "bench" / "loops").glob("*.loom"))


def test_serving_matches_its_references(tmp_path):
    pytest.importorskip("torch")
    arguments = ["serving", "--dry-run", "--quick", "--no-inductor", "--target=cpu", f"--json={tmp_path / 'r'}"]
    run = subprocess.run([sys.executable, "-m", "bench", *arguments], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    names = {result.name.split()[0] for result in Report.load(tmp_path / "r").results}
    assert names == {path.stem for path in (ROOT / "bench" / "serving").glob("*.loom")}


def test_the_decoding_step_matches_transformers():
    pytest.importorskip("transformers")
    command = [sys.executable, "-m", "bench.decoding", "--dry-run", "--context=20"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0 and "of the floor" in run.stdout, run.stdout + run.stderr


def test_gradients_match_their_references(tmp_path, long):
    pytest.importorskip("torch")
    some = [] if long else [f"--only={name}" for name in ("attention", "entropy", "norm", "3x3/2")]
    arguments = ["gradients", *some, "--dry-run", "--quick", "--target=interpreter", f"--json={tmp_path / 'r'}"]
    run = subprocess.run([sys.executable, "-m", "bench", *arguments], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    results = Report.load(tmp_path / "r").results
    assert results and [result.name for result in results if not result.speedup(DEFAULT, "best peer")] == []


def result(name, ours, **peers):
    timings = {label: Timing(peer=True, us=us) for label, us in peers.items()}
    return Result("dense", name, 10**9, timings=timings | {DEFAULT: Timing(us=ours, failure=None if ours else "wrong")})


REPORT = Report(
    {"device": "<a GPU>"},
    [result("a->b", 1, eager=8, compiled=2), result("slow", 4, eager=2, compiled=3), result("bad", None, eager=1)],
)


def test_summaries_are_geometric_and_count_what_is_missing():
    summary = summarise(REPORT.results, DEFAULT, "eager")
    assert (summary.mean, summary.worst, summary.worst_name) == (pytest.approx(2), 0.5, "slow")
    assert summarise(REPORT.results, DEFAULT, BEST_PEER).mean == pytest.approx(1)
    assert "1 without a result" in console.summary_lines(REPORT, [])[1]


def test_pages_and_the_chart_come_from_a_saved_report(tmp_path):
    REPORT.save(tmp_path / "run.json")
    report, page = Report.load(tmp_path / "run.json"), tmp_path / "page.md"
    page.write_text("Before\n<!-- bench summary -->\nstale\n<!-- /bench -->\nAfter\n")
    render.update(page, render.sections(report))
    assert page.read_text().splitlines()[4:] == [
        "| `dense` | 2 of 3 | 2.00x | 0.50x | 1.00x | 0.50x |",
        "<!-- /bench -->",
        "After",
    ]
    titles = ElementTree.fromstring(render.chart(report)).iterfind(".//{*}title")
    assert [title.text for title in titles] == ["a->b: 2.00x", "slow: 0.50x"]  # Each against its fastest peer.


def test_a_folder_of_modules_is_checked_and_timed(tmp_path):
    source = """
import torch
batch_size = 8
Model = type("Model", (torch.nn.Linear,), {{"forward": lambda self, x: x @ self.weight {}}})
get_init_inputs = lambda: [4, 4]
get_inputs = lambda: [torch.randn(batch_size, 4)]
"""
    (tmp_path / "right.py").write_text(source.format(""))
    (tmp_path / "wrong.py").write_text(source.format("+ torch.compiler.is_compiling()"))
    command = [sys.executable, "-m", "bench.modules", tmp_path, "--device", "cpu", "--elements", "16", "--peers"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    right, wrong, folder = done.stdout.splitlines()
    assert done.returncode == 1 and right.endswith(" us") and wrong.endswith("WRONG") and "1 timed" in folder
