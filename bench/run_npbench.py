"""Runs a checkout of NPBench (github.com/spcl/npbench) with `@warploom.jit` on each NumPy kernel, against NumPy.

A time is the best of a few calls after the first. Numba's is that of the fastest of NPBench's versions for it.
With `--peer cupy`, warploom and CuPy both take arrays that are already on the GPU. A call of CuPy's that outlasts
`--patience` is stopped, and counts as that long.
"""

import argparse
import contextlib
import copy
import importlib.util
import json
import signal
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import warploom
from bench.pool import Facts, Prepared, add_options, run_cases
from bench.tolerance import shares

VERSIONS = {"numba": ("numba_n", "numba_np", "numba_npr", "numba_o", "numba_op", "numba_opr"), "cupy": ("cupy",)}
FIRST_CALL_S = 6  # on top of the patience, for CuPy to compile

Function = Callable[..., Any]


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


@contextlib.contextmanager
def stopped_after(seconds: float) -> Iterator[None]:
    """Raises TimeoutError. 0 sets no limit."""

    def stop(*_: Any) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def run(function: Function, args: list[Any], on_gpu: bool = False, limit: float = 0) -> tuple[list[Any], float]:
    """Everything that the call returns or may change, and its time."""
    cupy: Any = importlib.import_module("cupy") if on_gpu else None
    args = [cupy.asarray(x) if on_gpu and isinstance(x, np.ndarray) else copy.deepcopy(x) for x in args]
    wait = cupy.cuda.Device().synchronize if on_gpu else lambda: None
    wait()
    with stopped_after(limit):
        start = time.perf_counter()
        returned = function(*args)
        wait()
        seconds = time.perf_counter() - start
    results = [] if returned is None else list(returned) if isinstance(returned, tuple) else [returned]
    return results + args, seconds


def best_us(function: Function, args: list[Any], options: argparse.Namespace, limit: float = 0) -> float:
    times: list[float] = []
    start = time.perf_counter()
    while not times or (len(times) < options.calls and time.perf_counter() - start < options.patience):
        try:
            times.append(run(function, args, options.device == "cuda", limit)[1])
        except TimeoutError:
            times.append(limit)
    return round(min(times) * 1e6, 1)


def matches(actual: Any, expected: Any) -> bool:
    actual, expected = np.asarray(actual.get() if hasattr(actual, "get") else actual), np.asarray(expected)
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


def peer_versions(
    package: str, name: str, args: list[Any], expected: list[Any], options: argparse.Namespace
) -> Iterator[Function]:
    """Those that run and match, or are stopped first."""
    on_gpu = options.device == "cuda"
    for version in VERSIONS[options.peer]:
        if importlib.util.find_spec(f"{package}_{version}") is None:
            continue
        try:
            function = getattr(importlib.import_module(f"{package}_{version}"), name)
            if all_match(run(function, args, on_gpu, (options.patience + FIRST_CALL_S) * on_gpu)[0], expected):
                yield function
        except TimeoutError:
            yield function
        except Exception as error:
            print(f"{package}_{version} fails: {type(error).__name__}", file=sys.stderr)


def prepare(benchmark: dict[str, Any], options: argparse.Namespace) -> Prepared:
    package = f"npbench.benchmarks.{benchmark['relative_path'].replace('/', '.')}.{benchmark['module_name']}"
    function = getattr(importlib.import_module(package + "_numpy"), benchmark["func_name"])
    args, on_gpu = arguments(benchmark, package, options.preset, options.limit), options.device == "cuda"
    compiled = warploom.jit(target=options.target, emulate=options.emulate)(function)
    try:
        actual, _ = run(compiled, args, on_gpu)
    except warploom.Error as error:
        reason = str(error).splitlines()[0].removeprefix(str(options.checkout))
        return Prepared({}, {"verdict": f"refused: {reason}"}, measure=dict)
    expected, _ = run(function, args)
    if not all_match(actual, expected):
        return Prepared({}, {"verdict": "WRONG"}, measure=dict)
    versions = [*peer_versions(package, benchmark["func_name"], args, expected, options)] if options.peer else []

    def measure() -> dict[str, float]:
        times = {"warploom": best_us(compiled, args, options)}
        if not on_gpu:
            times["numpy"] = best_us(function, args, options)
        if versions:
            times[options.peer] = min(best_us(x, args, options, options.patience * on_gpu) for x in versions)
        return times

    return Prepared({}, {"verdict": "matches"}, measure=measure)


def summary(rows: Sequence[Facts], peer: str) -> str:
    speedups = {row["name"]: row["us"][peer] / row["us"]["warploom"] for row in rows if peer in row.get("us", ())}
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
    parser.add_argument("--patience", type=float, default=1, help="seconds after which no more calls are timed")
    add_options(parser)
    options = parser.parse_args()
    options.device = "cuda" if options.peer == "cupy" else "cpu"
    if options.peer:
        importlib.import_module(options.peer)
    sys.path.insert(0, str(options.checkout))
    cases = {
        path.stem: partial(prepare, json.loads(path.read_text())["benchmark"], options)
        for path in sorted((options.checkout / "bench_info").glob("*.json"))
        if not options.names or path.stem in options.names
    }
    rows = sorted(run_cases(cases, options), key=lambda row: str(row["name"]))
    verdicts = [f"FAILED {row['failed']}" if "failed" in row else row["verdict"] for row in rows]
    for row, verdict in zip(rows, verdicts, strict=True):
        times = "".join(f"  {name} {us / 1e3:9.2f} ms" for name, us in row.get("us", {}).items())
        print(f"{row['name']:26} {verdict}{times}")
    print(f"{verdicts.count('matches')} of {len(verdicts)} match NumPy")
    for peer in sorted({name for row in rows for name in row.get("us", ())} - {"warploom"}):
        print(summary(rows, peer))
    return int(not verdicts or any(verdict.startswith(("WRONG", "FAILED")) for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
