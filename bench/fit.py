"""Fits the cost model's constants to the timings that `python3 -m bench --sweep N --json FILE` saved."""

import argparse
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import least_squares
from scipy.special import softmax

import warploom
from bench.results import Report, Result
from warploom import _native

HEADER = Path(__file__).parent.parent / "src/target/tile_costs.h"
MEMBER = re.compile(r"(?P<head>double (?P<name>\w+) = )(?P<value>[^;]+);")
CLOSE = 0.02  # Estimates about this near each other are as likely to be picked.
PICK_WEIGHT = 3  # of a workload's pick, against the errors of its estimates

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Sweep:
    """One workload's schedules, and the logarithms of their times."""

    name: str
    target: str
    estimators: tuple["_native.Estimator", ...]
    log_us: Array

    def log_estimates(self, costs: Array) -> Array:
        return np.log(_native.estimate(self.estimators, self.target, tuple(costs)))

    def loss(self, costs: Array) -> float:
        """How much longer the schedule that the model picks takes than the fastest, as a fraction."""
        return float(np.expm1(self.log_us[self.log_estimates(costs).argmin()] - self.log_us.min()))

    def residuals(self, costs: Array) -> Array:
        """The errors of the estimates, and a smooth stand-in for `loss`."""
        estimates = self.log_estimates(costs)
        lost = softmax(-estimates / CLOSE) @ (self.log_us - self.log_us.min())
        return np.append((estimates - self.log_us) / np.sqrt(len(estimates)), PICK_WEIGHT * lost)


def results_in(file: Path) -> list[Result]:
    report = Report.load(file)
    if report.machine.get("device") == "dry run":
        raise ValueError("a dry run's times mean nothing")
    if any(result.operands and not result.text for result in report.results):
        raise ValueError("the kernels' text is missing; run the benchmark again")
    return report.results


def sweeps_in(results: Iterable[Result], target: str) -> Iterator[Sweep]:
    """Of the workloads that are one tiled product. The arrays are never touched, so they take no memory."""
    for result in results:
        arrays = [
            torch.empty_strided(o["shape"], o["strides"], dtype=getattr(torch, o["type"].removeprefix("torch.")))
            for o in result.operands
        ]
        estimators, times = [], []
        for label, timing in result.timings.items():
            if len(timing.decisions) == 1 and (us := result.us(label)):
                kernel = warploom.kernel(result.text, target=target, set=timing.decisions[0], use_tuned=False)
                if estimator := kernel._estimator(*arrays):
                    estimators.append(estimator)
                    times.append(us)
        if len(times) > 1:
            yield Sweep(result.name, target, tuple(estimators), np.log(times))


def fit(sweeps: list[Sweep], start: Array, stiffness: float) -> Array:
    """Scales each constant. `stiffness` holds those that the timings say little about where they are."""

    def residuals(log_scales: Array) -> Array:
        costs = start * np.exp(log_scales)
        return np.concatenate([*(sweep.residuals(costs) for sweep in sweeps), stiffness * log_scales])

    log_scales = least_squares(residuals, np.zeros_like(start), ftol=1e-4, max_nfev=40).x
    return np.array([float(f"{cost:.3g}") for cost in start * np.exp(log_scales)])


def costs_in(header: str) -> dict[str, float]:
    return {member["name"]: float(member["value"]) for member in MEMBER.finditer(header)}


def with_costs(header: str, costs: dict[str, float]) -> str:
    return MEMBER.sub(lambda member: f"{member['head']}{costs[member['name']]:g};", header)


def describe(sweeps: list[Sweep], costs: Array) -> str:
    errors = np.concatenate([sweep.log_estimates(costs) - sweep.log_us for sweep in sweeps])
    losses = [sweep.loss(costs) for sweep in sweeps]
    return (
        f"estimates are off by {np.abs(errors).mean():.1%}; picks lose {np.mean(losses):.1%}, "
        f"and {max(losses):.1%} on {sweeps[np.argmax(losses)].name}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.fit", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument(
        "--judge", nargs="+", type=Path, default=[], metavar="FILE", help="sweeps to leave out of the fit"
    )
    parser.add_argument("--target", default="sm_90", help="that the sweeps ran on")
    parser.add_argument("--stiffness", type=float, default=0.2, help="how hard the constants are to move")
    parser.add_argument("--update", action="store_true", help=f"rewrite {HEADER.name}; then format it and build")
    options = parser.parse_args()

    def read(files: list[Path]) -> list[Sweep]:
        try:
            return list(sweeps_in((result for file in files for result in results_in(file)), options.target))
        except (OSError, ValueError, KeyError, TypeError, warploom.Error) as error:
            parser.error(f"cannot read {' '.join(map(str, files))} as sweeps: {error}")

    groups = {"fitted": read(options.files), "judged": read(options.judge)}
    if not groups["fitted"]:
        parser.error("these files have no timings of tiled products: run the benchmark with --sweep")
    header = HEADER.read_text()
    old = costs_in(header)
    start = np.array([*old.values()])
    fitted = fit(groups["fitted"], start, options.stiffness)
    new = dict(zip(old, fitted, strict=True))
    for name in old:
        if abs(new[name] / old[name] - 1) > 0.02:
            print(f"{name}: {old[name]:g} -> {new[name]:g}")
    for label, sweeps in groups.items():
        if sweeps:
            print(f"{len(sweeps)} {label} workloads, {sum(len(sweep.log_us) for sweep in sweeps)} timings")
            print(f"  before: {describe(sweeps, start)}\n  after:  {describe(sweeps, fitted)}")
    if options.update:
        HEADER.write_text(with_costs(header, new))


if __name__ == "__main__":
    main()
