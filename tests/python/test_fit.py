"""The fit of the cost model, on timings that the model itself made up with other constants."""

import re

import numpy as np
import pytest

import warploom
from bench.results import Report, Result, Timing

torch = pytest.importorskip("torch")
fit = pytest.importorskip("bench.fit")

TEXT = "kernel f(a: bf16[M, K], b: bf16[N, K]) -> (c: bf16[M, N]) { c[m, n] = sum(a[m, k] * b[n, k] for k) }"
HEADER = fit.HEADER.read_text()
COSTS = fit.costs_in(HEADER)
START = np.array([*COSTS.values()])


def result_of(m, n, k, variants):
    operands = [{"shape": [rows, k], "strides": [k, 1], "type": "torch.bfloat16"} for rows in (m, n)]
    timings = {str(settings): Timing(us=1, decisions=[settings]) for settings in variants}
    return Result("made up", f"{m}x{n}x{k}", operands=operands, timings=timings, text=TEXT)


@pytest.mark.parametrize("sizes", [(2000, 3000, 1000), (128, 128, 65536), (35, 8457, 2049)])
def test_the_headers_constants_give_the_estimate_that_explain_shows(sizes):
    kernel, named = warploom.kernel(TEXT, target="sm_90"), dict(zip("MNK", sizes, strict=True))
    (sweep,) = fit.sweeps_in([result_of(*sizes, [*kernel._decisions(sizes=named), {}])], "sm_90")
    shown = float(re.search(r"expects ([\d.]+) us", kernel.explain(sizes=named))[1])
    assert np.exp(sweep.log_estimates(START)) == pytest.approx([shown, shown], abs=0.051)


def test_a_fit_learns_that_clusters_have_become_slow():
    variants = [{"tile": tile, "cluster": cluster} for tile in ("64x128x64", "128x128x64") for cluster in "12"]
    results = [result_of(*sizes, variants) for sizes in [(1024, 1024, 2048), (512, 2048, 4096), (1536, 640, 3072)]]
    start, truth = (np.array([*(COSTS | {"cluster_cycles": cycles}).values()]) for cycles in (400, 8000))
    sweeps = [
        fit.Sweep(sweep.name, sweep.target, sweep.estimators, sweep.log_estimates(truth))
        for sweep in fit.sweeps_in(results, "sm_90")
    ]
    assert max(sweep.loss(start) for sweep in sweeps) > 0.1
    fitted = fit.fit(sweeps, start, stiffness=0.02)
    for sweep in sweeps:
        assert sweep.loss(fitted) < 0.01
        assert sweep.log_estimates(fitted) == pytest.approx(sweep.log_us, abs=0.02)


def test_failed_contenders_peers_and_loop_nests_are_left_out():
    result = result_of(512, 512, 512, [{"tile": "64x64x64"}, {"tile": "64x128x64"}, {"mma": "none"}])
    result.timings |= {"eager": Timing(peer=True, us=1), "wrong": Timing(us=1, failure="wrong", decisions=[{}])}
    (sweep,) = fit.sweeps_in([result], "sm_90")
    assert len(sweep.estimators) == 2


def test_an_update_changes_only_the_values():
    assert fit.with_costs(HEADER, COSTS) == HEADER
    changed = COSTS | {"start_cycles": 1234}
    assert fit.costs_in(fit.with_costs(HEADER, changed)) == changed


@pytest.mark.parametrize(("device", "text", "reason"), [("dry run", TEXT, "dry run"), ("H100", "", "text is missing")])
def test_a_run_that_cannot_be_fitted_is_refused(device, text, reason, tmp_path):
    result = result_of(64, 64, 64, [{}])
    result.text = text
    Report({"device": device}, [result]).save(tmp_path / "run.json")
    with pytest.raises(ValueError, match=reason):
        fit.results_in(tmp_path / "run.json")
