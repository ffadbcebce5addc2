"""The `serving` group: the kernels of a language model's server. Each is a file in `serving/`."""

import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import warploom
from bench.chains import Sizes, expert_starts, rand, sizes_in
from bench.timing import Inputs
from bench.tolerance import TOLERANCES
from bench.workloads import Compute, Workload

FOLDER = Path(__file__).parent / "serving"
PAGE = 16
GROUP = 128
ALONG_TERMS = range(0, 32, 4)
INTERLEAVED = (0, 16, 4, 20, 8, 24, 12, 28)


def served(
    name: str,
    target: float,
    inputs: Callable[[Sizes], Inputs],
    function: Compute,
    changed: dict[str, int] | None = None,
    **options: Any,
) -> Workload:
    """`function` is the reference. `changed` overrides some of the file's sizes."""
    text = (FOLDER / f"{name}.loom").read_text(encoding="utf-8")
    changed = changed or {}

    def make(device: str, small: bool) -> Inputs:
        with torch.device(device):
            return inputs(sizes_in(text, "small") if small else Sizes(**vars(sizes_in(text, "sizes")) | changed))

    label = " ".join([name, *(f"{size}={value}" for size, value in changed.items())])
    options = {"tolerance": TOLERANCES["bf16"], "times_eager": False} | options
    return Workload("serving", label, text, (), function, make_inputs=make, target=target, **options)


def plain_read(count_bytes: Callable[..., int]) -> Compute:
    """The floor: a sum over as many bytes as the kernel must read."""
    total = warploom.kernel("kernel total(x: f32[N]) -> (y: f32) { y = sum(x[i] for i) }")

    @functools.cache
    def stand_in(*inputs: Tensor) -> Tensor:
        return torch.zeros(count_bytes(*inputs) // 4, device=inputs[0].device)

    return lambda *inputs: total(stand_in(*inputs))


def integers(limit: int, *shape: int) -> Tensor:
    return torch.randint(limit, shape).int()


def attend(q: Tensor, k: Tensor, v: Tensor, length: Tensor) -> Tensor:
    is_used = torch.arange(k.shape[2], device=q.device) < length[:, None, None, None]
    return F.scaled_dot_product_attention(q, k.nan_to_num(), v.nan_to_num(), is_used)


def paged_inputs(s: Sizes) -> Inputs:
    """A lone sequence fills its pages, and the others have any length."""
    length = torch.full((1,), PAGE * s.L, dtype=torch.int32) if s.B == 1 else 1 + integers(PAGE * s.L, s.B)
    table = torch.randperm(s.P)[: s.B * s.L].view(s.B, s.L).int()
    is_used = torch.arange(PAGE * s.L).view(s.L, PAGE) < length[:, None, None]
    k, v = (rand(s.P, PAGE, s.G, s.D) for _ in range(2))
    for cache in (k, v):
        cache[table] = torch.where(is_used[..., None, None], cache[table], torch.nan)
    return rand(s.B, s.H, s.D), k, v, torch.where(is_used[..., 0], table, -1), length


def paged(q: Tensor, k: Tensor, v: Tensor, table: Tensor, length: Tensor) -> Tensor:
    k, v = (cache[table.long()].flatten(1, 2).transpose(1, 2) for cache in (k, v))
    return attend(q.unflatten(1, (k.shape[1], -1)), k, v, length).flatten(1, 2)


def narrow_cache_inputs(s: Sizes) -> Inputs:
    k, v = (rand(s.B, s.G, s.S, s.D, dtype=torch.float8_e4m3fn) for _ in range(2))
    return rand(s.B, s.G, s.R, s.D), k, v, s.S - integers(s.S // 2, s.B)


def packed_inputs(s: Sizes) -> Inputs:
    cuts = F.pad(integers(s.T, 15).sort().values, (1, 0))
    first = cuts[torch.searchsorted(cuts, torch.arange(s.T), right=True) - 1]
    return *(rand(s.T, s.H, s.D) for _ in range(3)), first


@functools.cache
def sequences_in(first: Tensor) -> list[tuple[int, int]]:
    return list(itertools.pairwise([*first.unique().long().tolist(), len(first)]))


def each_sequence(q: Tensor, k: Tensor, v: Tensor, first: Tensor) -> Tensor:
    def attend_within(begin: int, end: int) -> Tensor:
        queries, keys, values = (x[begin:end].transpose(0, 1)[None] for x in (q, k, v))
        return F.scaled_dot_product_attention(queries, keys, values, is_causal=True)[0].transpose(0, 1)

    return torch.cat([attend_within(*bounds) for bounds in sequences_in(first)])


def nibbles(words: Tensor, shifts: Sequence[int]) -> Tensor:
    return (words.int()[..., None] >> torch.tensor(shifts, device=words.device, dtype=torch.int32) & 15).flatten(-2)


def gptq_weights(words: Tensor, zeros: Tensor) -> Tensor:
    return nibbles(words.T, ALONG_TERMS).T - nibbles(zeros, ALONG_TERMS).repeat_interleave(GROUP, 0) - 1


def awq_weights(words: Tensor, zeros: Tensor) -> Tensor:
    return nibbles(words, INTERLEAVED) - nibbles(zeros, INTERLEAVED).repeat_interleave(GROUP, 0)


def four_bits(name: str, target: float, weights: Compute, **changed: int) -> Workload:
    """The peer multiplies by the same weights, expanded beforehand."""

    def inputs(s: Sizes) -> Inputs:
        words = integers(2**32, *((s.K // 8, s.N) if name == "gptq" else (s.K, s.N // 8)))
        scales = rand(s.K // GROUP, s.N, dtype=torch.float16, scale=0.01)
        return rand(s.M, s.K, dtype=torch.float16), words, integers(2**32, s.K // GROUP, s.N // 8), scales

    def expanded(words: Tensor, zeros: Tensor, scales: Tensor) -> Tensor:
        whole: Tensor = weights(words, zeros)
        return (whole * scales.repeat_interleave(GROUP, 0)).half()

    kept = functools.cache(expanded)
    return served(
        name,
        target,
        inputs,
        lambda x, *stored: x @ expanded(*stored).to(x.dtype),
        changed,
        tolerance=TOLERANCES["f16"],
        other_peers={"f16 weights": lambda x, *stored: x @ kept(*stored)},
    )


def experts_inputs(s: Sizes) -> Inputs:
    order = torch.randperm(s.T * s.K)
    weights = (rand(s.E, *shape, scale=0.03) for shape in [(s.F, s.D), (s.F, s.D), (s.D, s.F)])
    routes = expert_starts(s.T * s.K, s.E), (order // s.K).int(), order.argsort().view(s.T, s.K).int()
    return rand(s.T, s.D), *weights, *routes, rand(s.T, s.K, dtype=torch.float32)


def through_experts(product: Callable[[Tensor, Tensor, Tensor], Tensor]) -> Compute:
    def experts(x: Tensor, gate: Tensor, up: Tensor, down: Tensor, *routes: Tensor) -> Tensor:
        starts, token, place, weight = routes
        rows = x[token.long()]
        z = product(F.silu(product(rows, gate, starts)) * product(rows, up, starts), down, starts)
        return (z[place.long()] * weight[..., None]).sum(1).to(x.dtype)

    return experts


def each_expert(rows: Tensor, weights: Tensor, starts: Tensor) -> Tensor:
    return torch.cat([x @ w.T for x, w in zip(rows.split(starts.long().diff().tolist()), weights, strict=True)])


def grouped_product(rows: Tensor, weights: Tensor, starts: Tensor) -> Tensor:
    return torch._grouped_mm(rows, weights.mT, starts[1:].clone())


def suite() -> list[Workload]:
    paged_floor = plain_read(lambda q, k, v, table, length: 2 * int(length.sum()) * k[0, 0].nbytes)
    return [
        served("paged", 0.82, paged_inputs, paged, floor=paged_floor),
        served("paged", 0.7, paged_inputs, paged, {"B": 1, "L": 8192}, floor=paged_floor),
        served(
            "narrow_cache",
            0.75,
            narrow_cache_inputs,
            attend,
            floor=plain_read(lambda q, k, v, length: 2 * int(length.sum()) * k[0, :, 0].nbytes),
        ),
        served(
            "latent",
            0.8,
            lambda s: (rand(s.B, s.H, 576), rand(s.B, s.S, 576)),
            lambda q, cache: (q @ cache.mT * 0.04).softmax(-1) @ cache[..., :512],
            floor=plain_read(lambda q, cache: cache.nbytes),
        ),
        served("packed", 1.15, packed_inputs, each_sequence, times_eager=True),
        four_bits("gptq", 2.4, gptq_weights),
        four_bits("gptq", 1.0, gptq_weights, M=64),
        four_bits("gptq", 0.85, gptq_weights, M=4096),
        four_bits("awq", 2.4, awq_weights),
        four_bits("awq", 1.0, awq_weights, M=64),
        four_bits("awq", 0.85, awq_weights, M=4096),
        served(
            "experts",
            1.3,
            experts_inputs,
            through_experts(grouped_product),
            tolerance=2 * TOLERANCES["bf16"],
            reference=through_experts(each_expert),
            times_inductor=True,
        ),
        served(
            "chosen_experts",
            0.9,
            lambda s: (rand(s.T, s.D), rand(s.E, s.F, s.D), torch.randperm(s.E)[: s.T * s.K].view(s.T, s.K).int()),
            lambda x, w, chosen: (w[chosen.long()] @ x[:, None, :, None])[..., 0],
            floor=plain_read(lambda x, w, chosen: chosen.numel() * w[0].nbytes),
        ),
    ]
