"""Runs a checkout of NPBench (github.com/spcl/npbench) with `@warploom.jit` on each NumPy kernel, against NumPy."""

import argparse
import copy
import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import warploom
from bench.tolerance import shares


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


def run(function: Callable[..., Any], args: list[Any]) -> tuple[list[Any], float]:
    """Everything that the call returns or may change, and its time."""
    args = copy.deepcopy(args)
    start = time.perf_counter()
    returned = function(*args)
    seconds = time.perf_counter() - start
    results = [] if returned is None else list(returned) if isinstance(returned, tuple) else [returned]
    return [np.asarray(x) for x in results + args], seconds


def matches(actual: Any, expected: Any) -> bool:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    if expected.dtype.kind != "f":
        return bool(np.array_equal(actual, expected))
    # A chaotic simulation, as nbody is, grows one rounding error in f64 to about 1e-8.
    tolerance = 1e-4 if expected.dtype == np.float32 else 1e-6
    return bool((shares(actual.astype(np.float64), expected.astype(np.float64), tolerance) <= 1).all())


def verdict(benchmark: dict[str, Any], options: argparse.Namespace) -> str:
    package = f"npbench.benchmarks.{benchmark['relative_path'].replace('/', '.')}.{benchmark['module_name']}"
    function = getattr(importlib.import_module(package + "_numpy"), benchmark["func_name"])
    args = arguments(benchmark, package, options.preset, options.limit)
    compiled = warploom.jit(target=options.target, emulate=options.emulate)(function)
    try:
        actual, _ = run(compiled, args)
    except warploom.Error as error:
        return f"refused: {str(error).splitlines()[0].removeprefix(str(options.checkout))}"
    expected, theirs = run(function, args)
    if len(actual) != len(expected) or not all(map(matches, actual, expected)):
        return "WRONG"
    return f"matches  {run(compiled, args)[1] * 1e3:9.2f} ms, NumPy {theirs * 1e3:9.2f} ms"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("names", nargs="*", help="benchmarks to run; all by default")
    parser.add_argument("--preset", default="S", help="NPBench's name for a set of sizes")
    parser.add_argument("--limit", type=int, help="cut every size down to about this")
    parser.add_argument("--target", default="auto")
    parser.add_argument("--emulate", action="store_true")
    options = parser.parse_args()
    sys.path.insert(0, str(options.checkout))
    verdicts = []
    for path in sorted((options.checkout / "bench_info").glob("*.json")):
        if not options.names or path.stem in options.names:
            verdicts.append(verdict(json.loads(path.read_text())["benchmark"], options))
            print(f"{path.stem:26} {verdicts[-1]}", flush=True)
    print(f"{sum(v.startswith('matches') for v in verdicts)} of {len(verdicts)} match NumPy")
    return int("WRONG" in verdicts or not verdicts)


if __name__ == "__main__":
    sys.exit(main())
