"""The `loops` group: scans, scatters and sorts, as people write them. Each kernel is a file in `loops/`."""

from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.chains import Sizes, rand, sizes_in
from bench.timing import Inputs
from bench.tolerance import TOLERANCES
from bench.workloads import Compute, Workload

FOLDER = Path(__file__).parent / "loops"


def loop(
    name: str,
    inputs: Callable[[Sizes], Inputs],
    function: Compute,
    tolerance: float = 0,
    target: float | None = None,
    compiles: bool = False,
) -> Workload:
    """`function` is the reference and the peer. With `compiles`, so is its compiled form."""
    text = (FOLDER / f"{name}.loom").read_text(encoding="utf-8")

    def make(device: str, small: bool) -> Inputs:
        with torch.device(device):
            return inputs(sizes_in(text, "small" if small else "sizes"))

    return Workload(
        "loops", name, text, (), function, tolerance=tolerance, make_inputs=make, times_inductor=compiles, target=target
    )


def indices(limit: int, count: int) -> Tensor:
    return torch.randint(limit, (count,), dtype=torch.int32)


def recurrence(gate: Tensor, x: Tensor) -> Tensor:
    """PyTorch has no such operator, so this doubles the steps that each element covers."""
    wide = torch.promote_types(x.dtype, torch.float32)
    scale, state, step = gate.to(wide).sigmoid(), x.to(wide), 1
    while step < x.shape[1]:
        state = state + scale * F.pad(state, (0, 0, step, -step))
        scale, step = scale * F.pad(scale, (0, 0, step, -step)), 2 * step
    return state.to(x.dtype)


def as_indices(places: Tensor) -> Tensor:
    """A reference is given all its arguments as floats."""
    return places.long() if places.is_floating_point() else places


def neighbour_sum(x: Tensor, source: Tensor, target: Tensor) -> Tensor:
    return torch.zeros_like(x).index_add_(0, as_indices(target), x[as_indices(source)])


def suite() -> list[Workload]:
    f32 = torch.float32
    return [
        loop(
            "running_sum", lambda s: (rand(s.R, s.C, dtype=f32),), lambda x: x.cumsum(1), TOLERANCES["f32"], None, True
        ),
        loop("recurrence", lambda s: (rand(s.B, s.T, s.C), rand(s.B, s.T, s.C)), recurrence, TOLERANCES["bf16"]),
        loop(
            "cache_append",
            lambda s: (rand(s.P, s.D), rand(s.T, s.D), torch.randperm(s.P)[: s.T]),
            lambda cache, rows, slot: cache.index_copy_(0, as_indices(slot), rows),
            target=0.7,
            compiles=True,
        ),
        loop(
            "neighbour_sum",
            lambda s: (rand(s.N, s.D, dtype=f32), indices(s.N, s.E), indices(s.N, s.E)),
            neighbour_sum,
            TOLERANCES["f32"],
            target=1.2,
            compiles=True,
        ),
        loop(
            "routing",
            lambda s: (indices(s.E, s.T), indices(1, s.E + 1)),
            lambda expert, _starts: expert.argsort(stable=True),
            target=1.5,
        ),
        loop("sort", lambda s: (rand(s.N, dtype=f32),), lambda x: x.sort(stable=True).indices, target=0.9),
        loop("top_of_short_rows", lambda s: (rand(s.R, s.C, dtype=f32),), lambda x: x.topk(8).values, target=2),
        loop("top_of_long_rows", lambda s: (rand(s.R, s.C, dtype=f32),), lambda x: x.topk(50).values, target=2),
    ]
