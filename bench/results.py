"""What a run records, and its JSON file."""

import json
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

DEFAULT = "warploom"  # the contender with no settings and no tuning
TUNED = "tuned"
BEST_PEER = "best peer"
BEST_VARIANT = "best variant"


@dataclass
class Timing:
    """One contender on one workload."""

    peer: bool = False
    us: float | None = None
    error: float | None = None  # the most that an element uses of its tolerance, against float64
    failure: str | None = None
    refused: bool = False  # the failure is the compiler's refusal of `settings`
    settings: dict[str, str] = field(default_factory=dict)
    decisions: list[dict[str, str]] = field(default_factory=list)  # for each region


@dataclass
class Result:
    group: str
    name: str
    flops: int = 0
    bytes: int = 0
    operands: list[dict[str, Any]] = field(default_factory=list)
    timings: dict[str, Timing] = field(default_factory=dict)
    text: str = ""  # the kernel
    target: float | None = None  # the speedup over the best peer that is aimed at

    def us(self, label: str) -> float | None:
        """The time of a contender that gave the right result."""
        if label in (BEST_PEER, BEST_VARIANT):
            fastest = self.fastest(peer=label == BEST_PEER)
            return self.us(fastest) if fastest else None
        timing = self.timings.get(label)
        return timing.us if timing and not timing.failure else None

    def fastest(self, peer: bool) -> str | None:
        times = {label: us for label, t in self.timings.items() if t.peer == peer and (us := self.us(label))}
        return min(times, key=times.__getitem__, default=None)

    def speedup(self, label: str, over: str) -> float | None:
        ours, theirs = self.us(label), self.us(over)
        return theirs / ours if ours and theirs else None

    def failed(self) -> bool:
        return any(t.failure and not t.peer and not t.refused for t in self.timings.values())


@dataclass
class Report:
    machine: dict[str, str] = field(default_factory=dict)
    results: list[Result] = field(default_factory=list)

    def groups(self) -> dict[str, list[Result]]:
        groups: dict[str, list[Result]] = {}
        for result in self.results:
            groups.setdefault(result.group, []).append(result)
        return groups

    def save(self, path: Path) -> None:
        partial = path.with_name(path.name + ".partial")
        partial.write_text(json.dumps(self, default=vars), encoding="utf-8")
        partial.replace(path)

    @staticmethod
    def load(path: Path) -> "Report":
        saved = json.loads(path.read_bytes())
        results = [
            Result(**result | {"timings": {label: Timing(**t) for label, t in result["timings"].items()}})
            for result in saved["results"]
        ]
        return Report(saved["machine"], results)


@dataclass(frozen=True)
class Summary:
    mean: float  # geometric
    worst: float
    worst_name: str
    measured: int
    above_four_fifths: int


def summarise(results: list[Result], label: str, over: str) -> Summary | None:
    """The speedups of `label` over `over`, on the workloads where both gave a result."""
    speedups = sorted((s, result.name) for result in results if (s := result.speedup(label, over)))
    if not speedups:
        return None
    values = [s for s, _ in speedups]
    return Summary(statistics.geometric_mean(values), *speedups[0], len(values), sum(s > 0.8 for s in values))


@dataclass
class Progress:
    """What earlier processes got through, so that a new one can go on after a crash."""

    finished: int = 0
    crashed: dict[str, str] = field(default_factory=dict)  # contenders of the next workload, with what happened
    compile_ahead: bool = True
