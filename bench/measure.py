"""Compiles, checks and times the chosen workloads. It runs in a process of its own, which a fault may end."""

import contextlib
import ctypes
import fnmatch
import functools
import importlib
import math
import multiprocessing
import os
import signal
import time
from argparse import Namespace
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

import torch
from torch import Tensor

import warploom
from bench import chains, complex_numbers, convolutions, gradients, loops, serving, timing, workloads
from bench.console import settings_text
from bench.results import DEFAULT, TUNED, Progress, Result, Timing
from bench.timing import Inputs
from bench.tolerance import shares
from bench.workloads import Workload

MOST_COMPILERS = 16  # Each holds a context and one workload's inputs on the GPU.
PEER_ROUNDINGS = 8  # to the result's type, as of a split sum's parts or of SwiGLU's factors
GRADIENT_TOLERANCE = 2**-7  # of an array's root mean square
PR_SET_PDEATHSIG = 1


def choose(options: Namespace) -> list[Workload]:
    suite = workloads.suite() + convolutions.suite() + chains.suite() + loops.suite() + gradients.suite()
    suite += serving.suite() + complex_numbers.suite()
    groups = list(dict.fromkeys(w.group for w in suite))
    if unknown := set(options.groups) - {*groups, "all"}:
        raise SystemExit(f"no such group: {', '.join(sorted(unknown))}. The groups are {', '.join(groups)} and all.")
    extra = [w for path in options.shapes for w in workloads.from_file(path)]
    extra += [workloads.matmul("matmul", *shape) for shape in options.matmul]
    extra += workloads.random_matmuls(options.random, options.seed)
    everything = "all" in options.groups or not (options.groups or extra)
    chosen = [w for w in suite if everything or w.group in options.groups] + extra
    if options.only:
        chosen = [w for w in chosen if any(fnmatch.fnmatch(f"{w.group} {w.name}", f"*{p}*") for p in options.only)]
    if not chosen:
        raise SystemExit("no workload matches --only")
    return chosen


def describe(error: Exception) -> str:
    return " ".join(f"{error}".split())[:300] or type(error).__name__


def widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def largest_share(result: Tensor, reference: Tensor, tolerance: float, peer: bool) -> float:
    """The most that any element uses of its tolerance. PyTorch also rounds what lies between its operators."""
    if result.shape != reference.shape:
        return math.inf
    if result.is_complex():
        result, reference = (torch.view_as_real(x).reshape(len(x), -1) for x in (result, reference))
    rounding = torch.finfo(result.dtype).eps / 2 if tolerance else 0
    tolerance += PEER_ROUNDINGS * rounding if peer else 0
    return float(shares(result.double(), reference, tolerance, rounding=rounding).max())


def gradient_share(result: Tensor, reference: Tensor, peer: bool) -> float:
    """A gradient's rows may cancel, and a rounding may flip a ReLU, so it is held to the size of the whole array."""
    if result.shape != reference.shape:
        return math.inf
    error, size = result.double() - reference, reference.square().mean().sqrt()
    overall = error.square().mean().sqrt() / size / GRADIENT_TOLERANCE
    single = (error.abs() / (reference.abs() + 2 * size)).max() / GRADIENT_TOLERANCE / 32
    return float(torch.maximum(overall, single).nan_to_num(math.inf, math.inf)) / (PEER_ROUNDINGS if peer else 1)


class Bench:
    def __init__(self, options: Namespace, pipe: Connection) -> None:
        self.options = options
        self.pipe = pipe
        self.device = "cpu" if options.dry_run else "cuda"
        self.kernel = functools.cache(self._make_kernel)

    def announce(self, label: str, slow: bool = False) -> None:
        """Names the contender about to run, so that a crash or a hang is put down to it."""
        self.pipe.send(("contender", (label, slow)))

    def _make_kernel(self, text: str, settings: tuple[tuple[str, str], ...], tuned: bool = False) -> warploom.Kernel:
        target = self.options.target
        emulate = self.options.dry_run and target not in ("auto", "cpu", "interpreter")
        return warploom.kernel(text, target=target, emulate=emulate, set=dict(settings), use_tuned=tuned)

    def inputs(self, workload: Workload) -> Inputs:
        return workload.inputs(self.device, self.options.dry_run)

    def candidates(self, workload: Workload, base: dict[str, str], inputs: Inputs) -> list[dict[str, str]]:
        if workload.derive:
            return []
        try:
            return self.kernel(workload.text, tuple(base.items()))._candidates(*inputs)
        except warploom.Error:
            return []  # `base` is a contender too, and reports the reason

    def variants(self, workload: Workload, inputs: Inputs) -> dict[str, dict[str, str]]:
        """The settings to time, by label. A sweep starts from each `--set`, or from none."""
        variants = list(self.options.set)
        if self.options.sweep:
            for base in self.options.set or [{}]:
                candidates = self.candidates(workload, base, inputs)
                variants += [base | candidate for candidate in candidates[: self.options.sweep]]
        return {DEFAULT: {}} | {settings_text(settings): settings for settings in variants if settings}

    def compile_all(self, chosen: list[Workload], threads: int) -> None:
        """Fills the cache. A failure is left for `measure` to meet again and report."""
        with ThreadPoolExecutor(threads) as pool:
            for workload in chosen:
                inputs = self.inputs(workload)
                variants = [*self.variants(workload, inputs).values()]
                variants += self.candidates(workload, {}, inputs) if self.options.tuned else []
                for settings in variants:
                    pool.submit(self._compile, workload, settings, inputs)
                slow_peers = [self.inductor(workload)] if self.times_inductor(workload) else []
                for peer in [*slow_peers, *(workload.other_peers.values() if workload.derive else [])]:
                    with contextlib.suppress(Exception):
                        peer(*inputs)

    def _compile(self, workload: Workload, settings: Mapping[str, str], inputs: Inputs) -> None:
        kernel = self.kernel(workload.text, tuple(settings.items()))
        (workload.derive(kernel) if workload.derive else kernel.compile)(*inputs)
        self.announce("", slow=True)

    def times_inductor(self, workload: Workload) -> bool:
        return workload.times_inductor and not self.options.no_inductor

    def inductor(self, workload: Workload) -> workloads.Compute:
        return torch.compile(workload.eager, backend="eager" if self.options.dry_run else "inductor", dynamic=False)

    def peers(self, workload: Workload) -> dict[str, workloads.Compute]:
        peers = ({"eager": workload.eager} if workload.times_eager else {}) | dict(workload.other_peers)
        if self.times_inductor(workload):
            peers["inductor"] = self.inductor(workload)
        if workload.floor:
            peers["floor"] = workload.floor
        if self.options.compiled and workload.times_eager and not (workload.other_peers or workload.derive):
            torch._dynamo.reset()
            if self.options.dry_run:
                peers["compiled"] = torch.compile(workload.eager, backend="eager", dynamic=False)
            else:
                peers["compiled"] = torch.compile(workload.eager, mode="max-autotune-no-cudagraphs", dynamic=False)
        return peers

    def contender(self, workload: Workload, label: str, record: Timing, inputs: Inputs) -> workloads.Compute:
        try:
            kernel = self.kernel(workload.text, tuple(record.settings.items()), label == TUNED)
            if workload.derive:
                return workload.derive(kernel)
            if label == TUNED:
                kernel.tune(*inputs)
            record.decisions = kernel._decisions(*inputs)
        except warploom.Error:
            record.refused = bool(record.settings)
            raise
        return kernel

    def measure(self, workload: Workload, crashed: Mapping[str, str]) -> Result:
        torch.manual_seed(self.options.seed)
        sets = timing.input_sets(lambda: self.inputs(workload))
        inputs = sets[0]
        sample = workload.sample or (lambda tensor: tensor)
        exact = [t if workload.derive and not t.is_floating_point() else widened(t) for t in map(sample, inputs)]
        reference = (workload.reference or workload.eager)(*exact)
        operands = [{"shape": list(t.shape), "strides": t.stride(), "type": str(t.dtype)} for t in inputs]
        result = Result(workload.group, workload.name, workload.flops, operands=operands, text=workload.text)
        result.target = workload.target

        peers = self.peers(workload)
        result.timings = {label: Timing(peer=True) for label in peers}
        result.timings |= {label: Timing(settings=s) for label, s in self.variants(workload, inputs).items()}
        result.timings |= {TUNED: Timing()} if self.options.tuned and not workload.derive else {}

        bursts = {}
        for label, record in result.timings.items():
            record.failure = crashed.get(label)
            if record.failure:
                continue
            self.announce(label, slow=record.peer or label == TUNED)
            try:
                run = peers.get(label) or self.contender(workload, label, record, inputs)
                run(*sets[1])  # A result that is left unwritten now holds another input's values.
                output = run(*inputs)
                output = inputs[0] if output is None else output  # A kernel with no result updates its first argument.
                if label == "floor":
                    error = 0.0
                elif workload.derive:
                    result.bytes = timing.size_in_bytes([*inputs, *output])
                    error = max(
                        gradient_share(sample(x), y, record.peer) for x, y in zip(output, reference, strict=True)
                    )
                else:
                    result.bytes = timing.size_in_bytes([*inputs, output])
                    error = largest_share(sample(output), reference, workload.tolerance, record.peer)
                record.error = error if math.isfinite(error) else None
                if error > 1:
                    record.failure = f"wrong result: an element errs by {error:.2g} times its tolerance"
                else:
                    bursts[label] = timing.prepare(run, sets, workload.captures_peers or not record.peer)
            except Exception as failure:
                record.failure = describe(failure)
                if self.device == "cuda":
                    torch.cuda.synchronize()  # Raises, and so ends this process, if the device is lost.
        if workload.times_copy:
            halves = [tuple(torch.randn(result.bytes // 8, device=self.device) for _ in range(2)) for _ in range(2)]
            result.timings["copy"], bursts["copy"] = Timing(peer=True), timing.prepare(Tensor.copy_, halves)
        self.announce("")
        for label, us in timing.side_by_side(bursts, self.options.rounds).items():
            result.timings[label].us = us
        return result


def start_compilers(bench: Bench, chosen: list[Workload]) -> list[multiprocessing.Process]:
    """NVRTC gains little from threads. Call this before the GPU is first used, since a later fork cannot use it."""
    cores = len(os.sched_getaffinity(0))
    count = min(cores, MOST_COMPILERS, len(chosen))

    def compile_share(at: int) -> None:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # The supervisor kills only this one's parent.
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # The cores are already shared out.
        bench.compile_all(chosen[at::count], cores // count)

    compilers = [multiprocessing.Process(target=compile_share, args=(at,)) for at in range(count)]
    for compiler in compilers:
        compiler.start()
    return compilers


def main(options: Namespace, progress: Progress, pipe: Connection) -> None:
    """Sends `(kind, value)` pairs: the machine, then for each workload its name, its contenders and its result."""
    if not options.dry_run and torch.cuda.device_count() == 0:  # `is_available` would count as a use.
        raise SystemExit("PyTorch finds no GPU. --dry-run tries the benchmark at tiny sizes on the CPU.")
    chosen = choose(options)[progress.finished :]
    bench = Bench(options, pipe)
    torch.set_num_threads(1)
    start = time.perf_counter()
    compilers = start_compilers(bench, chosen) if progress.compile_ahead else []
    device = "dry run" if options.dry_run else torch.cuda.get_device_name()
    pipe.send(("machine", {"device": device, "torch": str(torch.__version__), "warploom": warploom.__version__}))
    if not options.dry_run:
        torch.backends.cudnn.benchmark = True
        torch.cuda.set_stream(torch.cuda.Stream())
    if any(map(bench.times_inductor, chosen)):
        importlib.import_module("torch._inductor.compile_fx")  # It takes seconds, and this process is only waiting.
    for compiler in compilers:
        compiler.join()
        if compiler.exitcode != 0:
            os._exit(1)  # An ordinary exit would wait for the others.
    if compilers:
        print(f"{device}: compiled in {time.perf_counter() - start:.1f} s", flush=True)
    for place, workload in enumerate(chosen):
        pipe.send(("workload", Result(workload.group, workload.name)))
        pipe.send(("result", bench.measure(workload, progress.crashed if place == 0 else {})))
        if not options.dry_run:
            torch.cuda.empty_cache()  # the graphs' pools
    pipe.send(("done", None))
