"""What went into kernels, and what stayed with PyTorch."""

from collections import Counter, deque
from dataclasses import dataclass


@dataclass(frozen=True)
class KernelReport:
    operators: tuple[str, ...]
    text: str
    """In warploom's language."""


@dataclass(frozen=True)
class GraphReport:
    role: str
    """`inference`, `forward` or `backward`."""
    kernels: tuple[KernelReport, ...]
    """One for each call."""
    left: dict[tuple[str, str], int]
    """How many calls of each operator stayed with PyTorch, for each reason. Views are not counted."""
    not_replayed: str | None = None
    """Why it does not run from a CUDA graph, in a mode that asks for one."""

    def __str__(self) -> str:
        lines = [
            f"{self.role} graph: {len(self.kernels)} kernel calls, {sum(self.left.values())} calls left to PyTorch"
        ]
        for call, count in Counter(self.kernels).items():
            lines.append(f"  {count:3} x warploom  {' '.join(name.removeprefix('aten.') for name in call.operators)}")
        lines += [f"  {count:3} x PyTorch   {name}: {reason}" for (name, reason), count in self.left.items()]
        return "\n".join(lines + [f"  not in a CUDA graph: {self.not_replayed}"] * bool(self.not_replayed))


_reports: deque[GraphReport] = deque(maxlen=1024)


def record(graph: GraphReport) -> None:
    _reports.append(graph)


def report() -> list[GraphReport]:
    """The graphs compiled since the last report, oldest first. A backward graph is compiled when it first runs."""
    return [_reports.popleft() for _ in range(len(_reports))]
