"""Runs cases in forked workers. They compile side by side, and while one is timed the others are paused."""

import argparse
import json
import multiprocessing
import os
import signal
import statistics
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait
from typing import Any

import torch

from warploom import torch_backend

BACKENDS: dict[str, dict[str, Any] | None] = {"eager": None, "warploom": {"backend": "warploom"}, "inductor": {}}
Facts = dict[str, Any]
Run = Callable[[], Any]

_ROUNDS = 3
_BURST_US = 2000
_TIMED_ONCE_US = 250_000
_LONGEST_TIMING_S = 35


@dataclass
class Prepared:
    """A case that has compiled, and is ready to be timed."""

    contenders: dict[str, Run]
    facts: Facts = field(default_factory=dict)
    replays: bool = True
    """Whether it runs from a CUDA graph, so that the host's time does not count."""
    measure: Callable[[], dict[str, float]] | None = None
    """For a case that times itself: the microseconds of each contender."""


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """In `f64`, since the squares of large results would overflow."""
    difference, size = (
        x.norm(dtype=torch.float64) for x in (actual.detach().float() - expected.float(), expected.float())
    )
    return float(f"{float(difference / size.clamp(min=1e-30)):.2g}")


def is_right(errors: Mapping[str, float]) -> bool:
    """Each contender's error is against eager mode in `f32`."""
    return errors["warploom"] <= max(2 * errors["eager"], 0.01)


def speedup(row: Facts) -> float:
    """Over the fastest peer."""
    return float(min(time for name, time in row["us"].items() if name != "warploom") / row["us"]["warploom"])


def report_facts() -> Facts:
    graphs = torch_backend.report()
    left = {name.removeprefix("aten."): reason for graph in graphs for name, reason in graph.left}
    return {"kernels": sum(len(graph.kernels) for graph in graphs), "left": left}


def _elapsed_us(run: Run, device: str) -> float:
    if device == "cpu":
        begun = time.perf_counter()
        run()
        return (time.perf_counter() - begun) * 1e6
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * 1e3


def _burst(run: Run, calls: int, replays: bool) -> Run:
    def repeat() -> None:
        for _ in range(calls):
            run()

    if not replays:
        return repeat
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        repeat()
    return graph.replay


def _wait_for_quiet(device: str) -> None:
    """Work that a paused process had queued goes on, and meanwhile our own launches wait for their time slice."""
    probe, quick, end = torch.zeros(1, device=device), 0, time.time() + 12
    while quick < 200 and time.time() < end:
        start = time.perf_counter()
        probe.add_(1).item()
        quick = quick + 1 if time.perf_counter() - start < 6e-4 else 0


def _measure(case: Prepared, device: str) -> dict[str, float]:
    """The median microseconds of a call."""
    firsts = {name: _elapsed_us(run, device) for name, run in case.contenders.items()}
    # All contenders are timed in the same way, since only some ways count the host's time.
    if min(firsts.values()) > _TIMED_ONCE_US or device == "cpu":
        return {name: round(once, 1) for name, once in firsts.items()}
    times: dict[str, list[float]] = {}
    bursts = {}
    for name, run in case.contenders.items():
        calls = max(1, min(8, int(_BURST_US / firsts[name]))) if case.replays else _ROUNDS
        bursts[name] = _burst(run, calls, case.replays), calls
        _elapsed_us(bursts[name][0], device)
    for _ in range(_ROUNDS):
        for name, (burst, calls) in bursts.items():
            times.setdefault(name, []).append(_elapsed_us(burst, device) / calls)
    return {name: round(statistics.median(own), 1) for name, own in times.items()}


def _slowest_launches(run: Run) -> list[tuple[str, int, int]]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA], acc_events=True) as profile:
        run()
        torch.cuda.synchronize()
    rows = sorted(profile.key_averages(), key=lambda row: -row.self_device_time_total)
    return [(row.key[:60], row.count, round(row.self_device_time_total)) for row in rows[:32]]


def _work(prepare: Callable[[], Prepared], pipe: Connection, options: argparse.Namespace) -> None:
    facts: Facts = {}
    try:
        torch.set_num_threads(1)
        torch.manual_seed(0)
        case = prepare()
        facts = case.facts
        if options.device == "cuda":
            torch.cuda.synchronize()
            torch.cuda.empty_cache()
        pipe.send(None)
        pipe.recv()
        _wait_for_quiet(options.device)
        facts["us"] = case.measure() if case.measure else _measure(case, options.device)
        if case.contenders and options.profile and speedup(facts) < options.profile:
            facts["launches"] = _slowest_launches(case.contenders["warploom"])
    except Exception as error:
        facts["failed"] = f"{type(error).__name__}: {str(error)[:400]} at {traceback.format_exc()[-600:]}"
    pipe.send(facts)
    os._exit(0)


@dataclass
class _Worker:
    name: str
    process: Any
    deadline: float


def _receive(pipe: Connection, seconds: float) -> Facts | None:
    try:
        message: Facts | None = pipe.recv() if pipe.poll(seconds) else {"failed": "timed out"}
    except EOFError:
        return {"failed": "crashed"}
    return message


def _time_alone(pipe: Connection, workers: Mapping[Connection, _Worker]) -> Facts | None:
    others = [worker for own, worker in workers.items() if own is not pipe and worker.process.is_alive()]
    paused = time.time()
    for worker in others:
        os.kill(worker.process.pid, signal.SIGSTOP)
    try:
        pipe.send(None)
        return _receive(pipe, _LONGEST_TIMING_S)
    finally:
        for worker in others:
            os.kill(worker.process.pid, signal.SIGCONT)
            worker.deadline += time.time() - paused


def _results(cases: Mapping[str, Callable[[], Prepared]], options: argparse.Namespace) -> Iterator[Facts]:
    waiting, end = list(cases.items()), time.time() + options.total
    workers: dict[Connection, _Worker] = {}
    while (waiting or workers) and time.time() < end:
        while waiting and len(workers) < options.workers:
            name, prepare = waiting.pop(0)
            ours, theirs = multiprocessing.Pipe()
            process = multiprocessing.get_context("fork").Process(target=_work, args=(prepare, theirs, options))
            process.start()
            theirs.close()
            workers[ours] = _Worker(name, process, time.time() + options.timeout)
        ready = wait(list(workers), 1)
        for pipe in [own for own, worker in workers.items() if own in ready or time.time() > worker.deadline]:
            facts = _receive(pipe, 0) or _time_alone(pipe, workers) or {}
            workers[pipe].process.kill()
            yield {"name": workers.pop(pipe).name} | facts
    for worker in workers.values():
        worker.process.kill()
    for name in [worker.name for worker in workers.values()] + [name for name, _ in waiting]:
        yield {"name": name, "failed": "the run ended first"}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", type=int, default=max(len(os.sched_getaffinity(0)) - 2, 1))
    parser.add_argument("--timeout", type=float, default=300, help="seconds for a case to get ready")
    parser.add_argument("--total", type=float, default=3600, help="seconds for the whole run")
    parser.add_argument("--json", help="append a line for each case to this file")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add_options(parser)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--peers", nargs="*", choices=["inductor"], default=["inductor"], help="beside eager mode")
    parser.add_argument("--profile", type=float, metavar="X", help="record the launches of cases under this speed-up")


def run_cases(cases: Mapping[str, Callable[[], Prepared]], options: argparse.Namespace) -> list[Facts]:
    """With cold caches. Nothing may have used the GPU in this process, since it forks."""
    import torch._inductor.compile_fx  # Once, and not in each worker.

    torch._inductor.config.compile_threads = 1 if options.workers > 1 else None
    rows = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cold:
        os.environ.update(WARPLOOM_CACHE=f"{cold}/warploom", TORCHINDUCTOR_CACHE_DIR=f"{cold}/inductor")
        for row in _results(cases, options):
            rows.append(row)
            if options.json:
                with open(options.json, "a") as file:
                    print(json.dumps(row), file=file)
    return rows


# Asking the driver whether there is a GPU would make forking unsafe.
os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
