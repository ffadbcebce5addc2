"""The `chains` group: products with masks, norms, scatters and further products around them, as people write them.

Each kernel is a file in `chains/`. Its `sizes:` comment gives the sizes that are timed, and `small:` a dry run's.
"""

import functools
import importlib
import importlib.util
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.timing import Inputs
from bench.tolerance import TOLERANCES
from bench.workloads import Compute, Workload

FOLDER = Path(__file__).parent / "chains"
LAYER_SCALE = 0.09

Sizes = SimpleNamespace


def sizes_in(text: str, comment: str) -> Sizes:
    [pairs] = re.findall(rf"^# {comment}: (.*)", text, re.MULTILINE)
    return Sizes(**{name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", pairs)})


def chain(
    name: str,
    target: float,
    flops: Callable[[Sizes], int],
    inputs: Callable[[Sizes], Inputs],
    function: Compute,
    tolerance: float = TOLERANCES["bf16"],
    peers: Mapping[str, Compute] | None = None,
) -> Workload:
    """`function` is the reference. It is also timed, eagerly and compiled, unless `peers` names others."""
    text = (FOLDER / f"{name}.loom").read_text(encoding="utf-8")

    def make(device: str, small: bool) -> Inputs:
        with torch.device(device):
            return inputs(sizes_in(text, "small" if small else "sizes"))

    def reference(*arguments: Tensor) -> Any:
        with torch.backends.cudnn.flags(enabled=False):  # which would spend seconds choosing an algorithm
            return function(*arguments)

    return Workload(
        "chains",
        name,
        text,
        (),
        function,
        flops(sizes_in(text, "sizes")),
        tolerance,
        reference,
        other_peers=peers or {},
        make_inputs=make,
        times_eager=peers is None,
        times_inductor=peers is None,
        target=target,
    )


def rand(*shape: int, dtype: torch.dtype = torch.bfloat16, scale: float = 1) -> Tensor:
    return (torch.randn(shape) * scale).to(dtype)


def attend(q: Tensor, k: Tensor, v: Tensor, causal: bool = False, scale: float | None = None) -> Tensor:
    return F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=causal, scale=scale)[0]


def attention_layers(x: Tensor, k: Tensor, v: Tensor, _scale: Tensor) -> Tensor:
    for layer in range(len(k)):
        x = x + attend(x, k[layer], v[layer], scale=LAYER_SCALE)
    return x


def two_depths(q: Tensor, qr: Tensor, k: Tensor, kr: Tensor, v: Tensor) -> Tensor:
    return attend(torch.cat([q, qr], -1), torch.cat([k, kr.expand(len(k), -1, -1)], -1), v, causal=True, scale=0.07)


def head_norm(x: Tensor, w: Tensor, gain: Tensor) -> Tensor:
    return F.rms_norm((x @ w.flatten(0, 1).T).unflatten(1, (-1, 128)), (128,), gain, 1e-6)


def label_logit(x: Tensor, w: Tensor, label: Tensor) -> Tensor:
    logits = (x @ w.T).to(torch.promote_types(x.dtype, torch.float32))
    return -F.cross_entropy(logits, label.long(), reduction="none")


def block_scales(x: Tensor, w: Tensor, sx: Tensor, sw: Tensor) -> Tensor:
    return (x * sx[..., None]).flatten(1) @ (w * sw.repeat_interleave(128, 0)[..., None]).flatten(1).T


@functools.cache
def column_major(matrix: Tensor) -> Tensor:
    """Cached, like `ends_of`, so that a peer is not timed on rearranging its arguments."""
    return matrix.T.contiguous().T


@functools.cache
def ends_of(starts: Tensor) -> Tensor:
    return starts[1:].clone()


def scaled_mm(x: Tensor, w: Tensor, sx: Tensor, sw: Tensor) -> Tensor:
    return torch._scaled_mm(x.flatten(1), w.flatten(1).T, column_major(sx), sw.T, out_dtype=torch.bfloat16)


def channels_first(x: Tensor) -> Tensor:
    return x.permute(0, 3, 1, 2)


def conv_pool(x: Tensor, w: Tensor) -> Tensor:
    return F.max_pool2d(F.conv2d(channels_first(x), channels_first(w), padding=1).relu(), 2).permute(0, 2, 3, 1)


def conv_transposed(x: Tensor, w: Tensor) -> Tensor:
    return F.conv_transpose2d(channels_first(x), channels_first(w), stride=2).permute(0, 2, 3, 1)


def linear_attention(q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> Tensor:
    state, chunks = q.new_zeros(len(q), q.shape[-1], v.shape[-1]), []
    for qn, kn, vn, run in zip(*(x.unbind(1) for x in (q, k, v, g.cumsum(-1)[..., None])), strict=True):
        weights = (qn @ kn.mT * (run - run.mT).exp()).tril().to(q.dtype)
        chunks.append(run.exp() * (qn @ state.to(q.dtype)) + weights @ vn)
        state = state * run[:, -1:].exp() + (kn * (run[:, -1:] - run).exp()).to(q.dtype).mT @ vn
    return torch.stack(chunks, 1).to(q.dtype)


def flash_linear_attention(*inputs: Tensor) -> Tensor:
    chunked = importlib.import_module("fla.ops.simple_gla").chunk_simple_gla
    result: Tensor = chunked(*(x.flatten(1, 2)[:, :, None] for x in inputs), scale=1.0)[0]
    return result.view_as(inputs[2])


def expert_starts(rows: int, experts: int) -> Tensor:
    return F.pad(torch.bincount(torch.randint(experts, (rows,)), minlength=experts).cumsum(0), (1, 0)).int()


def expert_gradient(x: Tensor, dy: Tensor, starts: Tensor) -> Tensor:
    counts = starts.long().diff().tolist()
    return torch.stack([a.T @ b for a, b in zip(dy.split(counts), x.split(counts), strict=True)])


def suite() -> list[Workload]:
    f8, f32 = torch.float8_e4m3fn, torch.float32
    return [
        chain(
            "masked_product",
            1.6,
            lambda s: s.M * s.M * s.N,
            lambda s: (rand(s.M, s.M), rand(s.M, s.N)),
            lambda x, w: x.tril() @ w,
        ),
        chain(
            "attention_range",
            1.0,
            lambda s: 2 * s.H * s.S**2 * s.D,
            lambda s: tuple(rand(s.H, s.S, s.D) for _ in range(3)),
            lambda q, k, v: attend(q, k, v, causal=True),
        ),
        chain(
            "attention_layers",
            1.0,
            lambda s: 4 * s.L * s.H * s.S**2 * s.D,
            lambda s: (
                rand(s.H, s.S, s.D),
                *(rand(s.L, s.H, s.S, s.D) for _ in range(2)),
                torch.tensor(LAYER_SCALE, device="cpu"),
            ),
            attention_layers,
        ),
        chain(
            "two_depths",
            1.1,
            lambda s: s.H * s.S**2 * (128 + 64 + 128),
            lambda s: (
                rand(s.H, s.S, 128),
                rand(s.H, s.S, 64),
                rand(s.H, s.S, 128),
                rand(s.S, 64),
                rand(s.H, s.S, 128),
            ),
            two_depths,
        ),
        chain(
            "head_norm",
            1.25,
            lambda s: 2 * s.M * s.K * s.H * 128,
            lambda s: (rand(s.M, s.K), rand(s.H, 128, s.K), rand(128)),
            head_norm,
        ),
        chain(
            "label_logit",
            1.25,
            lambda s: 2 * s.T * s.D * s.V,
            lambda s: (rand(s.T, s.D), rand(s.V, s.D, scale=0.02), torch.randint(s.V, (s.T,))),
            label_logit,
            TOLERANCES["f16"],  # The peers round the logits to bf16.
        ),
        chain(
            "small_mlp",
            5.0,
            lambda s: 2 * s.M * 128 * (64 + 128 + 16),
            lambda s: (rand(s.M, 64), rand(128, 64), rand(128, 128), rand(16, 128)),
            lambda x, a, b, c: ((x @ a.T).relu() @ b.T).relu() @ c.T,
            2 * TOLERANCES["bf16"],  # Among a million short rows, some are small by chance.
        ),
        chain(
            "adapter",
            1.4,
            lambda s: 2 * s.M * (s.K * s.N + s.R * (s.K + s.N)),
            lambda s: (rand(s.M, s.K), rand(s.K, s.N), rand(s.K, s.R), rand(s.R, s.N)),
            lambda x, w, a, b: torch.addmm(x @ w, x @ a, b),
        ),
        chain(
            "block_scales",
            0.95,
            lambda s: 2 * s.M * s.N * s.G * 128,
            lambda s: (
                rand(s.M, s.G, 128, dtype=f8),
                rand(s.N, s.G, 128, dtype=f8),
                rand(s.M, s.G, dtype=f32),
                rand(s.N // 128, s.G, dtype=f32),
            ),
            block_scales,
            peers={"cublas": scaled_mm},
        ),
        chain(
            "conv_planes",
            1.3,
            lambda s: 2 * s.B * s.F * (s.H - 2) * (s.W - 2) * s.C * 9,
            lambda s: (rand(s.B, s.C, s.H, s.W), rand(s.F, s.C, 3, 3)),
            lambda x, w: F.conv2d(x, w).relu(),
        ),
        chain(
            "conv_pool",
            1.15,
            lambda s: 2 * s.B * 4 * s.H * s.W * s.F * s.C * 9,
            lambda s: (rand(s.B, 2 * s.H, 2 * s.W, s.C), rand(s.F, 3, 3, s.C)),
            conv_pool,
        ),
        chain(
            "conv_transposed",
            1.0,
            lambda s: 2 * s.B * s.H * s.W * s.C * 16 * s.F,
            lambda s: (rand(s.B, s.H, s.W, s.C), rand(s.C, 4, 4, s.F)),
            conv_transposed,
        ),
        chain(
            "linear_attention",
            1.5,
            lambda s: 4 * s.B * s.N * s.C * s.D * (s.C + s.D),
            lambda s: (
                *(rand(s.B, s.N, s.C, s.D) for _ in range(3)),
                -rand(s.B, s.N, s.C, dtype=f32, scale=0.05).abs(),
            ),
            linear_attention,
            peers={"fla": flash_linear_attention} if importlib.util.find_spec("fla") else {},
        ),
        chain(
            "expert_gradient",
            1.1,
            lambda s: 2 * s.M * s.D * s.F,
            lambda s: (rand(s.M, s.D), rand(s.M, s.F), expert_starts(s.M, s.E)),
            expert_gradient,
            peers={"grouped_mm": lambda x, dy, starts: torch._grouped_mm(dy.T, x, ends_of(starts))},
        ),
    ]
