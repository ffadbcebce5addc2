"""The `gradients` group: backward passes, each derived from its forward text alone.

A workload's last input is the gradient of its result. Every contender runs its forward pass once, untimed, and then
`torch.autograd.grad` again and again. Only the linear layer with cross-entropy is timed with its forward pass.
"""

import dataclasses
import functools
import importlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

import warploom
from bench import chains, convolutions, workloads
from bench.chains import rand
from bench.timing import Inputs
from bench.workloads import Compute, Workload

Gradients = Callable[..., tuple[Tensor, ...]]
WINDOW = 1024
CAP = 50


def _leaves(args: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """New arguments, and the floats among them."""
    own = [x.detach().requires_grad_(x.is_floating_point()) for x in args]
    return own, [x for x in own if x.requires_grad]


def backward_of(function: Compute) -> Gradients:
    recorded = WeakIdKeyDictionary()

    def run(*inputs: Tensor) -> tuple[Tensor, ...]:
        *args, seed = inputs
        if seed not in recorded:
            args, trained = _leaves(args)
            recorded[seed] = function(*args), trained
        result, trained = recorded[seed]
        return torch.autograd.grad(result, trained, seed, retain_graph=True)

    return run


def compiled(function: Compute) -> Compute:
    """With `torch.compile`, once a GPU calls it."""

    @functools.cache
    def built() -> Compute:
        importlib.import_module("torch._functorch.config").donated_buffer = False  # type: ignore[attr-defined]
        return torch.compile(function, dynamic=False)

    return lambda *args: built()(*args) if args[0].is_cuda else function(*args)


def gradient(forward: Workload, target: float, peers: Mapping[str, Compute] | None = None, **more: Any) -> Workload:
    """`peers` are forward functions, as those of `forward` are."""

    def make_inputs(device: str, is_small: bool) -> Inputs:
        args = forward.inputs(device, is_small)
        kernel = warploom.kernel(forward.text)
        shape = kernel._shapes(*args)[kernel.parameters[-1].name]
        return *args, torch.randn(shape, device=device).to(args[0].dtype)

    def reference(*inputs: Tensor) -> tuple[Tensor, ...]:
        with torch.backends.cudnn.flags(enabled=False):  # which would spend seconds choosing an algorithm
            return backward_of(forward.reference or forward.eager)(*inputs)

    more.setdefault("flops", 2 * forward.flops)
    return dataclasses.replace(
        forward,
        group="gradients",
        name=f"{forward.group} {forward.name}".strip(),
        eager=backward_of(forward.eager),
        reference=reference,
        other_peers={name: backward_of(peer) for name, peer in (peers or forward.other_peers).items()},
        make_inputs=make_inputs,
        derive=backward_of,
        times_inductor=False,
        target=target,
        **more,
    )


def attention(forward: Workload) -> Workload:
    """Five products, where the forward pass has two."""
    return gradient(forward, 1.0, flops=forward.flops * 5 // 2)


def variant(
    name: str,
    score: str,
    shape: tuple[int, int, int, int],
    share: float,
    score_of: Callable[..., Tensor],
    is_seen: Callable[..., Tensor] | None = None,
    extra: tuple[str, Callable[[int, int], Tensor]] | None = None,
) -> Workload:
    """Attention against FlexAttention. `share` of the scores count. `extra` declares and makes a fourth argument."""
    text = f"""kernel attention(q: bf16[B, H, S, D], k: bf16[B, H, S, D], v: bf16[B, H, S, D]
        {f", {extra[0]}" if extra else ""}) -> (o: bf16[B, H, S, D]) {{
      let s[b, h, i, j] = {score.format("sum(q[b, h, i, d] * k[b, h, j, d] for d) * rsqrt(D)")}
      let top[b, h, i] = max(s[b, h, i, j] for j)
      let p[b, h, i, j] = exp(s[b, h, i, j] - top[b, h, i])
      o[b, h, i, d] = sum(bf16(p[b, h, i, j]) * v[b, h, j, d] for j) / sum(p[b, h, i, j] for j)
    }}"""

    def make_inputs(device: str, is_small: bool) -> Inputs:
        own = (2, 2, 9, 8) if is_small else shape
        with torch.device(device):
            return *(rand(*own) for _ in range(3)), *([extra[1](own[1], own[2])] if extra else [])

    def plain(q: Tensor, k: Tensor, v: Tensor, *rest: Tensor) -> Tensor:
        heads, length = (torch.arange(n, device=q.device) for n in q.shape[1:3])
        h, i, j = heads[:, None, None], length[:, None], length
        s = score_of(q @ k.mT / math.sqrt(q.shape[-1]), h, i, j, *rest)
        return (s.where(is_seen(i, j, *rest), -math.inf) if is_seen else s).softmax(-1) @ v

    module = importlib.import_module("torch.nn.attention.flex_attention")
    fused = compiled(
        lambda q, k, v, mask, *rest: module.flex_attention(
            q, k, v, lambda s, b, h, i, j: score_of(s, h, i, j, *rest), mask
        )
    )

    def flex(q: Tensor, k: Tensor, v: Tensor, *rest: Tensor) -> Any:
        if not q.is_cuda:  # It has no backward pass on a CPU.
            return plain(q, k, v, *rest)
        length = q.shape[2]
        mask = is_seen and module.create_block_mask(lambda b, h, i, j: is_seen(i, j, *rest), 1, 1, length, length)
        return fused(q, k, v, mask, *rest)

    def first_head(x: Tensor) -> Tensor:
        return x[:, :1] if x.dim() == 4 else x[:1] if x.dim() == 3 else x

    flops = int(10 * math.prod(shape) * shape[2] * share)
    forward = Workload(
        "attention", name, text, (), plain, sample=first_head, make_inputs=make_inputs, times_eager=False
    )
    return gradient(forward, 1.5, {"flex": flex}, flops=flops)


def first_tokens(_heads: int, length: int) -> Tensor:
    """Where each token's sequence starts, for sequences of an eighth of the whole on average."""
    starts = torch.arange(length) * (torch.rand(length) < min(8 / length, 0.25))
    return starts.cummax(0).values.int()


def variants() -> list[Workload]:
    return [
        variant(
            "4x16x4096x128 soft cap, window",
            f"{CAP} * tanh({{}} / {CAP}) if i - {WINDOW} < j <= i else -inf",
            (4, 16, 4096, 128),
            7 / 32,
            lambda s, h, i, j: CAP * torch.tanh(s / CAP),
            lambda i, j: (i - WINDOW < j) & (j <= i),
        ),
        variant(
            "8x16x2048x64 learned bias",
            "{} + bias[h, i, j]",
            (8, 16, 2048, 64),
            1,
            lambda s, h, i, j, bias: s + bias[h, i, j],
            extra=("bias: bf16[H, S, S]", lambda heads, length: rand(heads, length, length)),
        ),
        variant(
            "1x16x16384x128 packed",
            "{} if first[i] <= j <= i else -inf",
            (1, 16, 16384, 128),
            1 / 9,
            lambda s, h, i, j, first: s,
            lambda i, j, first: (first[i] <= j) & (j <= i),
            ("first: i32[S]", first_tokens),
        ),
    ]


def cross_entropy(tokens: int = 32768, width: int = 2048, words: int = 128256) -> Workload:
    def make_inputs(device: str, is_small: bool) -> Inputs:
        t, d, v = (9, 8, 11) if is_small else (tokens, width, words)
        with torch.device(device):
            return rand(t, d), rand(v, d, scale=0.02), torch.randint(v, (t,)), rand(t, dtype=torch.float32)

    def step_of(function: Compute) -> Gradients:
        def step(*inputs: Tensor) -> tuple[Tensor, ...]:
            args, trained = _leaves(inputs[:-1])
            result = function(*args)
            return result.detach(), *torch.autograd.grad(result, trained, inputs[-1])

        return step

    def reference(x: Tensor, w: Tensor, label: Tensor, seed: Tensor) -> tuple[Tensor, ...]:
        """In chunks, since all the logits in `f64` fit no GPU beside their gradient."""
        results, d_x, d_w = [], [], torch.zeros_like(w)
        for rows, labels, seeds in zip(x.split(2048), label.split(2048), seed.split(2048), strict=True):
            result, d_rows, part = step_of(chains.label_logit)(rows, w, labels, seeds)
            results.append(result)
            d_x.append(d_rows)
            d_w += part
        return torch.cat(results), torch.cat(d_x), d_w

    return Workload(
        "gradients",
        f"cross-entropy {tokens}x{width}x{words}",
        (chains.FOLDER / "label_logit.loom").read_text(encoding="utf-8"),
        (),
        reference,
        6 * tokens * width * words,
        other_peers={"inductor": step_of(compiled(chains.label_logit))},
        make_inputs=make_inputs,
        times_eager=False,
        target=1.05,
        derive=lambda kernel: kernel.grad(with_results=True),
    )


def norm(forward: Workload) -> Workload:
    """The floor reads `x` and the result's gradient, and writes as much as the gradient of `x`."""
    return gradient(forward, 0.85, floor=lambda x, *rest: x + rest[-1])


def suite() -> list[Workload]:
    forwards = workloads.suite() + convolutions.suite() + chains.suite()
    convs = [w for w in forwards if w.group == "conv" and "gradient" not in w.name]
    return [
        *(attention(w) for w in forwards if w.group == "attention"),
        *variants(),
        cross_entropy(),
        *(gradient(w, 1.0) for w in convs),
        *(norm(w) for w in forwards if w.group == "memory" and "norm" in w.name),
        *(gradient(w, 1.0, times_eager=not w.other_peers) for w in forwards if w.name == "linear_attention"),
    ]
