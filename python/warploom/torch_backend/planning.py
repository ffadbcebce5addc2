"""Decides what the kernels of a graph are and what stays with PyTorch, and compiles the kernels side by side."""

import math
import os
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from torch.fx import Graph, Node

from warploom._errors import Error, PerformanceWarning
from warploom._kernel import Settings, kernel
from warploom.torch_backend.cutting import cut, heavy_starts, starts_within
from warploom.torch_backend.flow import Flow
from warploom.torch_backend.launch import Launcher, Request
from warploom.torch_backend.layouts import choose_orders, variants_of
from warploom.torch_backend.nodes import tensors_of
from warploom.torch_backend.obstacles import find_obstacles
from warploom.torch_backend.piece import Piece, pieces_of, signature_of
from warploom.torch_backend.rules.operands import Unsupported
from warploom.torch_backend.sizes import Symbols
from warploom.torch_backend.speed import Estimate, may_gain_apart, slowness_of, slowness_on_host

_MOST_THREADS = 32
_WORTH_PARTING = 0.85
_REFUSED = "the compiler refused it"


@dataclass(frozen=True)
class Options:
    target: str | None = None
    emulate: bool = False
    set: Settings = field(default_factory=dict)
    exclude: Sequence[str] = ()

    def __post_init__(self) -> None:
        """Raises for a target or a setting that does not exist, which would otherwise leave all calls to PyTorch."""
        kernel("kernel probe() {}", target=self.target or "auto", emulate=self.emulate, set=self.set)


@dataclass(frozen=True)
class Plan:
    flow: Flow
    steps: list[tuple[Piece, Launcher] | Node]
    reasons: dict[Node, str | None]
    """Why each of PyTorch's calls is not ours."""


def _side_by_side(work: Callable[[Request], Any], requests: Mapping[Any, Request]) -> dict[Any, Any]:
    """For each request, what `work` gave or the compiler's error. The compiler lets go of the interpreter's lock."""

    def attempt(request: Request) -> Any:
        try:
            return work(request)
        except (Error, RuntimeError) as error:
            return error

    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_THREADS)) as pool:
        return dict(zip(requests, pool.map(attempt, requests.values()), strict=True))


class _Planner:
    """A piece that is slow, or that the compiler refuses, is taken apart until the calls to blame are found."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self._graph, self._options, self._hints = graph, options, Symbols(graph).hints()
        self._reasons = find_obstacles(graph, options.target, options.exclude)
        for node, reason in self._reasons.items():
            if reason is None and options.target in (None, "cpu") and tensors_of(node)[0].is_cpu:
                self._reasons[node] = slowness_on_host(node)
        self._starts: set[Node] = set()
        self._suspects: dict[Node, list[Node]] = {}
        """For each node of a piece that has been taken apart, all the nodes of that piece."""
        self._launchers: dict[Hashable, Launcher] = {}
        self._requests: dict[Hashable, Request] = {}
        self._estimates: dict[Hashable, Estimate] = {}
        self._better_whole: set[Hashable] = set()
        self._faults: dict[Hashable, str | None] = {}

    def _refuse(self, signature: Hashable, error: Exception) -> None:
        if self._options.set:
            raise error
        self._faults[signature] = f"{_REFUSED}: {str(error).splitlines()[0]}"

    def _estimate(self, pieces: Mapping[Hashable, Piece]) -> None:
        """Each new signature gets the launcher of its fastest variant, and a fault or None."""
        options, launchers = self._options, dict[Hashable, list[Launcher]]()
        for signature, piece in pieces.items():
            if signature not in self._faults:
                try:
                    variants = variants_of(piece) if piece.device.type == "cuda" or options.target else [piece]
                    launchers[signature] = [Launcher(x, options.target, options.emulate, options.set) for x in variants]
                except (Error, Unsupported) as error:
                    self._refuse(signature, error)
        requests = {launcher: launcher.request(self._hints) for own in launchers.values() for launcher in own}
        estimates = _side_by_side(Request.estimate, requests)
        for signature, own in launchers.items():
            best = min(own, key=lambda launcher: getattr(estimates[launcher], "microseconds", math.inf))
            self._launchers[signature], self._requests[signature], found = best, requests[best], estimates[best]
            if isinstance(found, Exception):
                self._refuse(signature, found)
            elif found is None or options.set:  # Whoever sets the schedule wants to see it run.
                self._faults[signature] = None
            else:
                self._estimates[signature], self._faults[signature] = found, slowness_of(pieces[signature], found)

    def _steps(self, flow: Flow, starts: set[Node]) -> tuple[list[Piece | Node], dict[Piece, Hashable]]:
        steps = pieces_of(flow, cut(flow, starts), choose_orders(flow))
        signatures = {step: signature_of(step) for step in steps if isinstance(step, Piece)}
        self._estimate({signature: piece for piece, signature in reversed(signatures.items())})
        return steps, signatures

    def _part_where_faster(self, flow: Flow, signatures: Mapping[Piece, Hashable]) -> bool:
        """The compiler fuses loops without asking what that costs. Returns whether a piece is now taken apart."""
        known = {piece: signature for piece, signature in signatures.items() if signature in self._estimates}
        doubtful = {
            piece: signature
            for piece, signature in known.items()
            if signature not in self._better_whole and may_gain_apart(piece, self._estimates[signature])
        }
        if not doubtful:
            return False
        _, parts = self._steps(flow, self._starts.union(*(heavy_starts(flow, piece.nodes) for piece in doubtful)))
        times = {
            part.nodes[0]: getattr(self._estimates.get(own), "microseconds", math.inf) for part, own in parts.items()
        }
        before = len(self._starts)
        for piece, signature in doubtful.items():
            if (
                sum(times.get(node, 0) for node in piece.nodes)
                < _WORTH_PARTING * self._estimates[signature].microseconds
            ):
                self._starts.update(heavy_starts(flow, piece.nodes))
            else:
                self._better_whole.add(signature)
        return len(self._starts) > before

    def _blame(self, flow: Flow, piece: Piece, fault: str) -> None:
        if starts := starts_within(flow, piece.nodes):
            self._starts.update(starts)
            self._suspects = dict.fromkeys(piece.nodes, piece.nodes) | self._suspects
            return
        if fault.startswith(_REFUSED):
            warnings.warn(f"a call stays with PyTorch, since {fault}", PerformanceWarning, stacklevel=1)
        self._reasons |= dict.fromkeys(piece.nodes, fault)
        self._starts.difference_update(self._suspects.get(piece.nodes[0], ()))

    def plan(self, tunes: bool) -> Plan:
        while True:
            flow = Flow(self._graph, {node for node, reason in self._reasons.items() if reason is None})
            steps, signatures = self._steps(flow, self._starts)
            if self._part_where_faster(flow, signatures):
                continue
            if not any(self._faults[signature] for signature in signatures.values()):
                # The longest first, so that none is left to compile by itself at the end.
                ordered = sorted(dict.fromkeys(signatures.values()), key=lambda s: -len(self._requests[s].text))
                requests = {signature: self._requests[signature] for signature in ordered}
                for signature, error in _side_by_side(Request.compile, requests).items():
                    if error:
                        self._refuse(signature, error)
            faults = [(piece, fault) for piece, signature in signatures.items() if (fault := self._faults[signature])]
            if not faults:
                break
            for piece, fault in faults:
                self._blame(flow, piece, fault)
        for request in requests.values() if tunes else ():
            request.tune()
        paired = [(step, self._launchers[signatures[step]]) if isinstance(step, Piece) else step for step in steps]
        return Plan(flow, paired, self._reasons)


def plan_graph(graph: Graph, options: Options, tunes: bool = False) -> Plan:
    return _Planner(graph, options).plan(tunes)
