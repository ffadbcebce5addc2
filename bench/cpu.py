"""Times the `cpu` target beside NumPy, on the same threads, and checks each result against float64.

The two take turns and each keeps its best time, so that a busy machine slows both alike. Both allocate their result.
With --threads 1 a time is the thread's CPU time, which leaves out the waits for a core.
NumPy has no bf16, so everything is f32.
"""

import argparse
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import warploom
from bench.tolerance import TOLERANCES, shares

Array = NDArray[Any]
REST_S = 0.15  # Idle OpenMP and OpenBLAS threads spin for a while, and would take the other contender's cores.


@dataclass(frozen=True)
class Workload:
    group: str
    name: str
    source: str
    compute: Callable[..., Any]
    shapes: tuple[tuple[int, ...], ...]


def product(m: int, n: int, k: int, layout: str = "nn") -> Workload:
    """`t` stores that operand transposed."""
    a_is_turned, b_is_turned = (letter == "t" for letter in layout)
    a, b = "km" if a_is_turned else "mk", "nk" if b_is_turned else "kn"
    sizes = {"m": m, "n": n, "k": k}
    source = (
        f"kernel matmul(a: f32[{', '.join(a.upper())}], b: f32[{', '.join(b.upper())}]) -> (c: f32[M, N]) {{"
        f"c[m, n] = sum(a[{', '.join(a)}] * b[{', '.join(b)}] for k) }}"
    )
    return Workload(
        "dense",
        f"{m}x{n}x{k} {layout}",
        source,
        lambda x, y: (x.T if a_is_turned else x) @ (y.T if b_is_turned else y),
        tuple(tuple(sizes[axis] for axis in operand) for operand in (a, b)),
    )


def softmax(x: Array) -> Any:
    y = np.exp(x - x.max(-1, keepdims=True))
    y /= y.sum(-1, keepdims=True)
    return y


def rms_norm(x: Array, w: Array) -> Any:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w


def layer_norm(x: Array, w: Array, b: Array) -> Any:
    y = x - x.mean(-1, keepdims=True)
    return y / np.sqrt((y * y).mean(-1, keepdims=True) + 1e-5) * w + b


def jacobi(a: Array) -> Any:
    return 0.2 * (a[1:-1, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] + a[2:, 1:-1] + a[:-2, 1:-1])


SOFTMAX = """kernel softmax(x: f32[R, C]) -> (y: f32[R, C]) {
  let top[r] = max(x[r, c] for c)
  let total[r] = sum(exp(x[r, c] - top[r]) for c)
  y[r, c] = exp(x[r, c] - top[r]) / total[r]
}"""
RMS_NORM = """kernel rms_norm(x: f32[R, C], w: f32[C]) -> (y: f32[R, C]) {
  let scale[r] = rsqrt(sum(x[r, c] * x[r, c] for c) / C + 1e-6)
  y[r, c] = x[r, c] * scale[r] * w[c]
}"""
LAYER_NORM = """kernel layer_norm(x: f32[R, C], w: f32[C], b: f32[C]) -> (y: f32[R, C]) {
  let mean[r] = sum(x[r, c] for c) / C
  let variance[r] = sum((x[r, c] - mean[r]) * (x[r, c] - mean[r]) for c) / C
  y[r, c] = (x[r, c] - mean[r]) * rsqrt(variance[r] + 1e-5) * w[c] + b[c]
}"""
COLUMN_SUM = "kernel column_sum(x: f32[R, C]) -> (y: f32[C]) { y[c] = sum(x[r, c] for r) }"
TOTAL = "kernel total(x: f32[N]) -> (y: f32) { y = sum(x[i] for i) }"
TRANSPOSE = "kernel transpose(x: f32[R, C]) -> (y: f32[C, R]) { y[c, r] = x[r, c] }"
JACOBI = """kernel jacobi(a: f32[R, C]) -> (b: f32[R - 2, C - 2]) {
  b[i, j] = 0.2 * (a[i + 1, j + 1] + a[i + 1, j] + a[i + 1, j + 2] + a[i + 2, j + 1] + a[i, j + 1])
}"""

WORKLOADS = [
    *(product(1024, 1024, 1024, layout) for layout in ("nn", "nt", "tn")),
    product(256, 256, 256),
    product(1000, 1001, 1003),
    product(16, 4096, 4096, "nt"),
    Workload("memory", "softmax 16384x4096", SOFTMAX, softmax, ((16384, 4096),)),
    Workload("memory", "softmax 1024x50257", SOFTMAX, softmax, ((1024, 50257),)),
    Workload("memory", "rms norm 16384x4096", RMS_NORM, rms_norm, ((16384, 4096), (4096,))),
    Workload("memory", "layer norm 65536x768", LAYER_NORM, layer_norm, ((65536, 768), (768,), (768,))),
    Workload("memory", "column sum 16384x4096", COLUMN_SUM, lambda x: x.sum(0), ((16384, 4096),)),
    Workload("memory", "total 2^26", TOTAL, lambda x: x.sum(), ((1 << 26,),)),
    Workload("memory", "transpose 8192x8192", TRANSPOSE, lambda x: np.ascontiguousarray(x.T), ((8192, 8192),)),
    Workload("memory", "jacobi 8192x8192", JACOBI, jacobi, ((8192, 8192),)),
]


def best_seconds(function: Callable[..., Any], inputs: list[Array], clock: Callable[[], float]) -> float:
    """Of as many calls as fit a short turn."""
    time.sleep(REST_S)
    best, stop = math.inf, time.perf_counter() + REST_S
    while time.perf_counter() < stop:
        start = clock()
        function(*inputs)
        best = min(best, clock() - start)
    return best


def measure(workload: Workload, turns: int, threads: int | None) -> tuple[float, float]:
    generator = np.random.default_rng(0)
    inputs = [generator.random(shape, np.float32) for shape in workload.shapes]
    kernel = warploom.kernel(workload.source, target="cpu", set={"threads": threads} if threads else {})
    reference = workload.compute(*(array.astype(np.float64) for array in inputs))
    share = shares(kernel(*inputs).astype(np.float64), np.asarray(reference), TOLERANCES["f32"]).max()
    if share > 1:
        raise SystemExit(f"{workload.name}: an element errs by {share:.2g} times its tolerance")
    del reference
    clock = time.thread_time if threads == 1 else time.perf_counter
    times = [(best_seconds(kernel, inputs, clock), best_seconds(workload.compute, inputs, clock)) for _ in range(turns)]
    return min(ours for ours, _ in times), min(theirs for _, theirs in times)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.cpu", description=__doc__)
    parser.add_argument("only", nargs="*", help="groups (dense, memory) or parts of names; all by default")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--threads", type=int, help="warploom's; give NumPy as many by OPENBLAS_NUM_THREADS")
    options = parser.parse_args()
    if options.threads and os.environ.get("OPENBLAS_NUM_THREADS") != str(options.threads):
        parser.error(f"set OPENBLAS_NUM_THREADS={options.threads}, so that NumPy has as many threads")
    speedups: dict[str, list[float]] = {}
    print(f"{'workload':26}{'warploom ms':>12}{'NumPy ms':>10}{'speedup':>9}")
    for workload in WORKLOADS:
        if options.only and not any(word == workload.group or word in workload.name for word in options.only):
            continue
        ours, theirs = measure(workload, options.turns, options.threads)
        speedups.setdefault(workload.group, []).append(theirs / ours)
        print(f"{workload.name:26}{ours * 1e3:12.2f}{theirs * 1e3:10.2f}{theirs / ours:8.2f}x", flush=True)
    for group, ratios in speedups.items():
        print(f"{group}: geometric mean {math.prod(ratios) ** (1 / len(ratios)):.2f}x")


if __name__ == "__main__":
    main()
