"""The `loops` group: work that is no matrix product, as people write them. Each kernel is a file in `loops/`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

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
    **options: Any,
) -> Workload:
    """`function` is the reference and the peer. With `compiles`, so is its compiled form."""
    text = (FOLDER / f"{name}.loom").read_text(encoding="utf-8")

    def make(device: str, small: bool) -> Inputs:
        with torch.device(device):
            return inputs(sizes_in(text, "small" if small else "sizes"))

    return Workload(
        "loops",
        name,
        text,
        (),
        function,
        tolerance=tolerance,
        make_inputs=make,
        times_inductor=compiles,
        target=target,
        **options,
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


def state_space_inputs(s: Sizes) -> Inputs:
    rate = -rand(s.C, 16, dtype=torch.float32).abs()
    return rand(s.B, s.T, s.C), rand(s.B, s.T, s.C).abs(), rate, rand(s.B, s.T, 16), rand(s.B, s.T, 16)


def state_space(x: Tensor, dt: Tensor, rate: Tensor, into: Tensor, outof: Tensor) -> Tensor:
    state, results = torch.zeros_like(rate), []
    for t in range(x.shape[1]):
        step = dt[:, t, :, None]
        state = (step * rate).exp() * state + step * x[:, t, :, None] * into[:, t, None]
        results.append((state * outof[:, t, None]).sum(-1))
    return torch.stack(results, 1)


def sparse_inputs(s: Sizes) -> Inputs:
    """Half of the rows have one element or none, and the longest nine times the mean."""
    start = (torch.rand(s.R + 1, dtype=torch.float64) ** 8).cumsum(0)
    start = ((start - start[0]) / (start[-1] - start[0]) * s.Z).round().int()
    return start, indices(s.R, s.Z), rand(s.Z, dtype=torch.float32), rand(s.R, dtype=torch.float32)


def sparse_rows(start: Tensor, column: Tensor, value: Tensor, x: Tensor) -> Tensor:
    shape = (len(x), len(x))
    return torch.sparse_csr_tensor(as_indices(start), as_indices(column), value, shape, check_invariants=False) @ x


def positive_definite(s: Sizes) -> Tensor:
    a = rand(s.B, s.N, s.N, dtype=torch.float32) / s.N
    matrix: Tensor = a + a.mT + 2 * torch.eye(s.N)
    return matrix


def swap_halves(x: Tensor, angle: Tensor) -> Tensor:
    first, second = x.chunk(2, 1)
    return (x * angle.cos()[:, None] + torch.cat([-second, first], 1) * angle.sin()[:, None]).to(x.dtype)


def pull_on(targets: Tensor, p: Tensor, mass: Tensor) -> Tensor:
    apart = p[None] - targets[:, None]
    return (apart * (mass * (apart.square().sum(-1) + 1e-2).rsqrt() ** 3)[..., None]).sum(1)


def depthwise(x: Tensor, w: Tensor) -> Tensor:
    filters = w.permute(2, 0, 1)[:, None]
    return F.conv2d(x.permute(0, 3, 1, 2), filters, padding=3, groups=len(filters)).permute(0, 2, 3, 1)


def dropout(x: Tensor, p: Tensor, seed: Tensor) -> Tensor:
    """Philox-4x32-10, for a seed below 2^32. A product wraps in 64 bits, which keeps both of its halves."""
    low = 2**32 - 1
    a = torch.arange(x.numel() // 4, device=x.device)
    b = c = d = torch.zeros_like(a)
    for turn in range(10):
        first, second = 0xD2511F53 * a, 0xCD9E8D57 * c
        keys = int(seed) + turn * 0x9E3779B9, turn * 0xBB67AE85
        a, b, c, d = (second >> 32 ^ b ^ keys[0]) & low, second & low, (first >> 32 ^ d ^ keys[1]) & low, first & low
    return torch.where((torch.stack([a, b, c, d], 1).view(x.shape) >> 8) / 2**24 >= p, x / (1 - p), 0)


def suite() -> list[Workload]:
    f32 = torch.float32
    return [
        loop(
            "running_sum",
            lambda s: (rand(s.R, s.C, dtype=f32),),
            lambda x: x.cumsum(1),
            TOLERANCES["f32"],
            0.7,
            True,
            times_copy=True,
        ),
        loop(
            "recurrence",
            lambda s: (rand(s.B, s.T, s.C), rand(s.B, s.T, s.C)),
            recurrence,
            TOLERANCES["bf16"],
            0.4,
            times_copy=True,
        ),
        loop("state_space", state_space_inputs, state_space, TOLERANCES["bf16"], times_eager=False, times_copy=True),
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
        loop("sparse_rows", sparse_inputs, sparse_rows, TOLERANCES["f32"], target=1, captures_peers=False),
        loop(
            "small_solves",
            lambda s: (positive_definite(s), rand(s.B, s.N, s.N, dtype=f32)),
            lambda a, rhs: torch.linalg.solve_triangular(a, rhs, upper=False),
            TOLERANCES["f32"],
            target=4,
            captures_peers=False,
        ),
        loop(
            "cholesky",
            lambda s: (positive_definite(s),),
            lambda a: torch.linalg.cholesky_ex(a)[0],
            TOLERANCES["f32"],
            target=1,
            captures_peers=False,
        ),
        loop(
            "swap_halves",
            lambda s: (rand(s.T, 2 * s.P), rand(s.T, dtype=f32)),
            swap_halves,
            TOLERANCES["bf16"],
            target=0.85,
            times_copy=True,
        ),
        loop(
            "bodies",
            lambda s: (rand(s.N, 3, dtype=f32), rand(s.N, dtype=f32).abs()),
            lambda p, mass: pull_on(p, p, mass),
            TOLERANCES["f32"],
            target=6,
            compiles=True,
            times_eager=False,
            reference=lambda p, mass: torch.cat([pull_on(part, p, mass) for part in p.split(1024)]),
        ),
        loop("depthwise", lambda s: (rand(s.B, s.H, s.W, s.C), rand(7, 7, s.C)), depthwise, TOLERANCES["bf16"], 2),
        loop(
            "dropout",
            lambda s: (rand(s.R, s.C), torch.tensor(0.125), torch.tensor(12345)),
            dropout,
            TOLERANCES["bf16"],
            target=0.9,
            times_eager=False,
            times_copy=True,
        ),
        loop("sort", lambda s: (rand(s.N, dtype=f32),), lambda x: x.sort(stable=True).indices, target=0.9),
        loop("top_of_short_rows", lambda s: (rand(s.R, s.C, dtype=f32),), lambda x: x.topk(8).values, target=2),
        loop("top_of_long_rows", lambda s: (rand(s.R, s.C, dtype=f32),), lambda x: x.topk(50).values, target=2),
    ]
