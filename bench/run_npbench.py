"""Runs a checkout of NPBench (github.com/spcl/npbench) with `@warploom.jit` on each NumPy kernel, against NumPy.

A time is the best of a few calls after the first. Numba's is that of the fastest of NPBench's versions for it.
With `--peer cupy`, warploom and CuPy both take arrays that are already on the GPU.
"""

import argparse
import copy
import importlib.util
import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import warploom
from bench.tolerance import shares

VERSIONS = {"numba": ("numba_n", "numba_np", "numba_npr", "numba_o", "numba_op", "numba_opr"), "cupy": ("cupy",)}
PATIENCE_S = 2  # No more calls are timed once they have taken this long.


@dataclass
class Outcome:
    verdict: str
    seconds: dict[str, float] = field(default_factory=dict)


def arguments(benchmark: dict[str, Any], package: str, preset: str, limit: int | None) -> list[Any]:
    values = dict(benchmark["parameters"][preset])
    if limit is not None:
        whole = sorted({value for value in values.values() if isinstance(value, int) and value > limit})
        values |= {name: limit + whole.index(value) for name, value in values.items() if value in whole}
    if init := benchmark.get("init"):
        initialize = getattr(importlib.import_module(package), init["func_name"])
        made = initialize(*(values[name] for name in init["input_args"]))
        values |= zip(init["output_args"], made if len(init["output_args"]) > 1 else [made], strict=True)
    return [values[name] for name in benchmark["input_args"]]


def run(function: Callable[..., Any], args: list[Any], on_gpu: bool = False) -> tuple[list[Any], float]:
    """Everything that the call returns or may change, and its time."""
    cupy: Any = importlib.import_module("cupy") if on_gpu else None
    args = [cupy.asarray(x) if on_gpu and isinstance(x, np.ndarray) else copy.deepcopy(x) for x in args]
    wait = cupy.cuda.Device().synchronize if on_gpu else lambda: None
    wait()
    start = time.perf_counter()
    returned = function(*args)
    wait()
    seconds = time.perf_counter() - start
    results = [] if returned is None else list(returned) if isinstance(returned, tuple) else [returned]
    return [cupy.asnumpy(x) if on_gpu else np.asarray(x) for x in results + args], seconds


def best_time(function: Callable[..., Any], args: list[Any], calls: int, on_gpu: bool = False) -> float:
    times: list[float] = []
    while len(times) < calls and sum(times) < PATIENCE_S:
        times.append(run(function, args, on_gpu)[1])
    return min(times)


def matches(actual: Any, expected: Any) -> bool:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    if expected.dtype.kind == "c":
        return matches(*(np.stack([x.real, x.imag], axis=-1).reshape(*x.shape[:-1], -1) for x in (actual, expected)))
    if expected.dtype.kind != "f":
        return bool(np.array_equal(actual, expected))
    # A chaotic simulation, as nbody is, grows one rounding error in f64 to about 1e-8.
    tolerance = 1e-4 if expected.dtype == np.float32 else 1e-6
    return bool((shares(actual.astype(np.float64), expected.astype(np.float64), tolerance) <= 1).all())


def all_match(actual: list[Any], expected: list[Any]) -> bool:
    return len(actual) == len(expected) and all(map(matches, actual, expected))


def peer_time(package: str, name: str, args: list[Any], expected: list[Any], options: argparse.Namespace) -> float:
    """Infinite if no version runs and matches."""
    best, on_gpu = math.inf, options.peer == "cupy"
    for version in VERSIONS[options.peer]:
        if importlib.util.find_spec(f"{package}_{version}") is None:
            continue
        try:
            function = getattr(importlib.import_module(f"{package}_{version}"), name)
            if all_match(run(function, args, on_gpu)[0], expected):
                best = min(best, best_time(function, args, options.calls, on_gpu))
        except Exception as error:
            print(f"  {version} fails: {type(error).__name__}", file=sys.stderr)
    return best


def outcome_of(benchmark: dict[str, Any], options: argparse.Namespace) -> Outcome:
    package = f"npbench.benchmarks.{benchmark['relative_path'].replace('/', '.')}.{benchmark['module_name']}"
    function = getattr(importlib.import_module(package + "_numpy"), benchmark["func_name"])
    args, on_gpu = arguments(benchmark, package, options.preset, options.limit), options.peer == "cupy"
    compiled = warploom.jit(target=options.target, emulate=options.emulate)(function)
    try:
        actual, _ = run(compiled, args, on_gpu)
    except warploom.Error as error:
        return Outcome(f"refused: {str(error).splitlines()[0].removeprefix(str(options.checkout))}")
    expected, numpy_seconds = run(function, args)
    if not all_match(actual, expected):
        return Outcome("WRONG")
    if numpy_seconds < PATIENCE_S:
        numpy_seconds = best_time(function, args, options.calls)
    seconds = {"warploom": best_time(compiled, args, options.calls, on_gpu), "numpy": numpy_seconds}
    if options.peer and (theirs := peer_time(package, benchmark["func_name"], args, expected, options)) < math.inf:
        seconds[options.peer] = theirs
    return Outcome("matches", seconds)


def summary(outcomes: dict[str, Outcome], peer: str) -> str:
    speedups = {name: x.seconds[peer] / x.seconds["warploom"] for name, x in outcomes.items() if peer in x.seconds}
    if not speedups:
        return f"{peer}: no times"
    slowest = ", ".join(f"{name} {speedups[name]:.2f}x" for name in sorted(speedups, key=speedups.__getitem__)[:5])
    mean = statistics.geometric_mean(speedups.values())
    return f"{peer}: a geometric mean of {mean:.2f}x over {len(speedups)} kernels. The lowest are {slowest}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("names", nargs="*", help="benchmarks to run; all by default")
    parser.add_argument("--preset", default="S", help="NPBench's name for a set of sizes")
    parser.add_argument("--limit", type=int, help="cut every size down to about this")
    parser.add_argument("--target", default="auto")
    parser.add_argument("--emulate", action="store_true")
    parser.add_argument("--peer", choices=VERSIONS, help="also time NPBench's versions for this")
    parser.add_argument("--calls", type=int, default=5, help="the most calls that are timed")
    options = parser.parse_args()
    if options.peer:
        importlib.import_module(options.peer)
    sys.path.insert(0, str(options.checkout))
    outcomes = {}
    for path in sorted((options.checkout / "bench_info").glob("*.json")):
        if not options.names or path.stem in options.names:
            outcome = outcomes[path.stem] = outcome_of(json.loads(path.read_text())["benchmark"], options)
            times = "".join(f"  {name} {seconds * 1e3:9.2f} ms" for name, seconds in outcome.seconds.items())
            print(f"{path.stem:26} {outcome.verdict}{times}", flush=True)
    verdicts = [outcome.verdict for outcome in outcomes.values()]
    print(f"{verdicts.count('matches')} of {len(verdicts)} match NumPy")
    for peer in filter(None, ("numpy", options.peer)):
        print(summary(outcomes, peer))
    return int("WRONG" in verdicts or not verdicts)


if __name__ == "__main__":
    sys.exit(main())
