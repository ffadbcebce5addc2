"""What a call costs the host: a new kernel's first call, a cached kernel's, and every later one beside torch.matmul."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

import warploom
from bench.workloads import matmul_text

MATMUL = matmul_text("bf16", "bf16")


def milliseconds_to_first_result(text: str, a: torch.Tensor, b: torch.Tensor) -> float:
    start = time.perf_counter()
    warploom.kernel(text)(a, b)
    if a.is_cuda:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e3


def first_calls(device: str, size: int) -> list[float]:
    """For two kernels in turn. The first also pays for loading the compiler or the driver's entry points."""
    a, b = torch.ones(2, size, size, dtype=torch.bfloat16, device=device)
    a.sum().item()
    return [milliseconds_to_first_result(text, a, b.T) for text in (MATMUL, matmul_text("bf16", "f32"))]


def host_microseconds(calls: dict[str, Callable[[], object]], on_gpu: bool) -> dict[str, float]:
    """Bursts are short enough never to fill the GPU's queue, so they time the host alone."""
    burst = 200 if on_gpu else 2
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(31):
        for name, call in calls.items():
            if on_gpu:
                torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(burst):
                call()
            samples[name].append((time.perf_counter() - start) * 1e6 / burst)
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


def later_calls(device: str, size: int) -> dict[str, float]:
    a, b, c = torch.ones(3, size, size, dtype=torch.bfloat16, device=device)
    b = b.T
    kernel = warploom.kernel(MATMUL)
    calls: dict[str, Callable[[], object]] = {
        "torch.matmul": lambda: torch.matmul(a, b),
        "kernel": lambda: kernel(a, b),
        "kernel, out=": lambda: kernel(a, b, out=c),
        "warploom.einsum": lambda: warploom.einsum("mk,kn->mn", a, b),
        "torch.einsum": lambda: torch.einsum("mk,kn->mn", a, b),
    }
    return host_microseconds(calls, a.is_cuda)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.latency", description=__doc__)
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--dry-run", action="store_true", help="tiny sizes on the CPU")
    parser.add_argument("--calls-only", action="store_true", help="leave out the first calls, which need new processes")
    parser.add_argument("--first-calls", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    device = "cpu" if options.dry_run else "cuda"
    if options.first_calls:
        print(json.dumps(first_calls(device, 2 if options.dry_run else 4096)))
        return

    first: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "bench.latency", "--first-calls", *["--dry-run"] * options.dry_run]
        # The driver keeps a cache of its own, which would hide the compiler's time.
        environment = os.environ | {"WARPLOOM_CACHE": cache, "CUDA_CACHE_DISABLE": "1"}
        for state in () if options.calls_only else ("new kernel", "cached kernel"):
            times = json.loads(subprocess.check_output(command, env=environment))
            first |= {f"{state}, first in its process": times[0], state: times[1]}
    for name, milliseconds in first.items():
        print(f"{name:40} {milliseconds:8.1f} ms")
    later = later_calls(device, 2 if options.dry_run else 256)
    for name, microseconds in later.items():
        print(f"{name:40} {microseconds:8.2f} us  {microseconds / later['torch.matmul']:.2f} of torch.matmul")
    if options.json:
        options.json.write_text(json.dumps({"first_call_ms": first, "host_us": later}, indent=1), encoding="utf-8")


if __name__ == "__main__":
    main()
