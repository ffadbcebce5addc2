"""Times GPU work side by side: graph replays, inputs rotated past the L2, contenders interleaved."""

import contextlib
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

Inputs = tuple[Tensor, ...]
Run = Callable[..., object]
Burst = Callable[[], float]  # runs many calls and returns the microseconds that one took

BURST_US = 4000
SLOW_US = 20_000  # A slower call is timed once.


def size_in_bytes(tensors: Sequence[Tensor]) -> int:
    return sum(t.numel() * t.element_size() for t in tensors)


def input_sets(make: Callable[[], Inputs]) -> list[Inputs]:
    """Enough fresh inputs that together they are four times the L2 (2 to 32 sets)."""
    first = make()
    cache = torch.cuda.get_device_properties(first[0].device).L2_cache_size if first[0].is_cuda else 0
    count = min(32, max(2, -(-4 * cache // size_in_bytes(first))))
    return [first] + [make() for _ in range(count - 1)]


def _graph_burst(run: Run, sets: Sequence[Inputs], calls: int) -> Burst:
    """Captures on the current stream, which must not be the default one."""
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    try:
        for i in range(calls):
            run(*sets[i % len(sets)])
    except Exception:
        with contextlib.suppress(RuntimeError):
            graph.capture_end()
        raise
    graph.capture_end()

    def replay() -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3 / calls

    return replay


def _stream_burst(run: Run, sets: Sequence[Inputs]) -> Burst:
    """For calls so long that the host keeps ahead of them."""

    def calls() -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        run(*sets[-1])
        start.record()
        for inputs in sets:
            run(*inputs)
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3 / len(sets)

    return calls


def _host_burst(run: Run, inputs: Inputs) -> Burst:
    def call() -> float:
        start = time.perf_counter()
        run(*inputs)
        return (time.perf_counter() - start) * 1e6

    return call


def prepare(run: Run, sets: Sequence[Inputs], captures: bool = True) -> Burst:
    """Warms `run` up and captures a burst of about 4 ms that goes through all the sets."""
    if not sets[0][0].is_cuda:
        return _host_burst(run, sets[0])
    for inputs in sets:
        run(*inputs)
    torch.cuda.synchronize()
    if not captures:
        return _stream_burst(run, sets)
    short = _graph_burst(run, sets, len(sets))
    once = short()
    if once > SLOW_US:
        return lambda: once
    repeats = min(16, round(BURST_US / max(once, 0.1) / len(sets)))
    return short if repeats <= 1 else _graph_burst(run, sets, len(sets) * repeats)


def side_by_side(bursts: Mapping[str, Burst], rounds: int) -> dict[str, float]:
    """Median microseconds per call of each contender. The order rotates, so clock drift hits all alike."""
    names = list(bursts)
    times: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds + 1):
        for place in range(len(names)):
            name = names[(turn + place) % len(names)]
            times[name].append(bursts[name]())
    return {name: statistics.median(samples[1:]) for name, samples in times.items()}
