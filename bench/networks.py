"""Checks and times whole networks in `bf16`, with seeded weights, beside eager mode and torch.compile.

Training includes the host's time. Inference is replayed from a CUDA graph.
"""

import argparse
import copy
import multiprocessing
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
import transformers
from torch import Tensor, nn

from bench.models import gpt2
from bench.pool import BACKENDS, Prepared, add_model_options, is_right, relative_error, report_facts, run_cases, speedup

_WORDS = 99
_ONE_REFERENCE_AT_A_TIME = multiprocessing.Lock()  # In `f32` they take much of the GPU's memory.


class _DecoderLayer(nn.Module):
    keys: Tensor
    values: Tensor

    def __init__(self, width: int, inner: int, length: int, batch: int) -> None:
        super().__init__()
        self.heads, self.head = [32, 8, 8], width // 32
        linear = partial(nn.Linear, bias=False)
        self.first, self.second = nn.RMSNorm(width), nn.RMSNorm(width)
        self.qkv, self.out = linear(width, sum(self.heads) * self.head), linear(width, width)
        self.gate, self.up, self.down = linear(width, inner), linear(width, inner), linear(inner, width)
        for name in ("keys", "values"):
            self.register_buffer(name, torch.randn(batch, self.heads[1], length, self.head))

    def forward(self, x: Tensor, place: Tensor, cos: Tensor, sin: Tensor, mask: Tensor) -> Any:
        def turned(t: Tensor) -> Tensor:
            return t * cos + torch.cat([-t[..., self.head // 2 :], t[..., : self.head // 2]], -1) * sin

        q, k, v = self.qkv(self.first(x)).unflatten(-1, (-1, self.head)).transpose(1, 2).split(self.heads, 1)
        self.keys[:, :, place], self.values[:, :, place] = turned(k), v
        attended = F.scaled_dot_product_attention(turned(q), self.keys, self.values, mask, enable_gqa=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        y = self.second(x)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


class _Decoder(nn.Module):
    """One token of a model of Llama 3.2 1B's size, over a static cache."""

    angles: Tensor

    def __init__(self, batch: int, is_small: bool) -> None:
        super().__init__()
        width, inner, words, layers = (128, 96, _WORDS, 1) if is_small else (2048, 8192, 128256, 16)
        self.embed, self.norm = nn.Embedding(words, width), nn.RMSNorm(width)
        self.layers = nn.ModuleList(_DecoderLayer(width, inner, 1024, batch) for _ in range(layers))
        self.register_buffer("angles", torch.randn(1024, width // 32))

    def forward(self, token: Tensor, place: Tensor) -> Tensor:
        x, angle = self.embed(token), self.angles[place]
        mask = (torch.arange(len(self.angles), device=place.device) <= place)[None, None, None]
        for layer in self.layers:
            x = layer(x, place, angle.cos(), angle.sin(), mask)
        return F.linear(self.norm(x), self.embed.weight)


@dataclass(frozen=True)
class _Task:
    model: nn.Module
    inputs: tuple[Tensor, ...]
    function: Callable[..., Tensor] = lambda model, *inputs: model(*inputs)
    """What is compiled."""
    loss: Callable[[Tensor], Tensor] | None = None
    """For training: from the function's result to a number."""


def _llama(is_small: bool, trains: bool) -> _Task:
    sizes: dict[str, Any] = {"num_attention_heads": 32, "num_key_value_heads": 8, "use_cache": False}
    names = "hidden_size", "intermediate_size", "vocab_size", "num_hidden_layers"
    sizes |= zip(names, (64, 96, _WORDS, 1) if is_small else (2048, 8192, 128256, 4), strict=True)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes))
    tokens = torch.randint(sizes["vocab_size"], (1, 8) if is_small else (4, 2048))
    if trains:
        return _Task(model, (tokens,), lambda model, x: model(x, labels=x).loss, lambda loss: loss)
    return _Task(model, (tokens,), lambda model, x: model(x, logits_to_keep=1).logits)


def _decoder(batch: int, is_small: bool) -> _Task:
    return _Task(_Decoder(batch, is_small), (torch.randint(_WORDS, (batch, 1)), torch.tensor([700])))


def _gpt2(is_small: bool, trains: bool) -> _Task:
    model, (tokens,) = gpt2(2, 9, n_layer=1, n_embd=16, n_head=2, vocab_size=_WORDS) if is_small else gpt2()
    labels = tokens.roll(-1, 1).flatten()
    return _Task(model, (tokens,), loss=(lambda y: F.cross_entropy(y.flatten(0, 1), labels)) if trains else None)


def _images(make: Callable[[], Any], is_small: bool, trains: bool) -> _Task:
    images = torch.randn(2 if is_small else 128, 3, 224, 224).contiguous(memory_format=torch.channels_last)
    model = make().to(memory_format=torch.channels_last)
    if trains:
        return _Task(model, (images,), lambda model, x: model(x).float().square().mean(), lambda loss: loss)
    return _Task(model, (images,))


def _vit() -> Any:
    model = torchvision.models.VisionTransformer(224, 16, 6, 12, 768, 3072)
    nn.init.normal_(model.heads.head.weight, std=0.02)
    return model


TASKS: dict[str, Callable[[bool], _Task]] = {
    "resnet18-train": partial(_images, torchvision.models.resnet18, trains=True),
    "llama-train": partial(_llama, trains=True),
    "vit-train": partial(_images, _vit, trains=True),
    "gpt2-train": partial(_gpt2, trains=True),
    "resnet50": partial(_images, torchvision.models.resnet50, trains=False),
    "convnext": partial(_images, partial(torchvision.models.convnext_tiny, layer_scale=0.5), trains=False),
    "llama-prefill": partial(_llama, trains=False),
    "gpt2": partial(_gpt2, trains=False),
    "decode-1": partial(_decoder, 1),
    "decode-16": partial(_decoder, 16),
}


def _runner(task: _Task, dtype: torch.dtype, backend: dict[str, Any] | None) -> Callable[[], list[Tensor]]:
    """It gives the result, or the gradients."""
    model = copy.deepcopy(task.model).to(dtype).train(task.loss is not None)
    inputs = [x.bfloat16().to(dtype) if x.is_floating_point() else x for x in task.inputs]
    function = task.function if backend is None else torch.compile(task.function, **backend)

    def run() -> list[Tensor]:
        if task.loss is None:
            return [function(model, *inputs)]
        model.zero_grad()
        task.loss(function(model, *inputs)).backward()
        return [p.grad for p in model.parameters() if p.grad is not None]

    return run


def _prepare(name: str, options: argparse.Namespace) -> Prepared:
    on_gpu = options.device == "cuda"
    with torch.device(options.device):
        task = TASKS[name](options.small)
    task.model.bfloat16()
    torch.set_grad_enabled(task.loss is not None)

    def joined(run: Callable[[], list[Tensor]]) -> Tensor:
        """A few million elements at most from each tensor, evenly spaced."""
        return torch.cat([x.flatten()[:: x.numel() // 2**22 | 1].float() for x in run()])

    with _ONE_REFERENCE_AT_A_TIME:
        expected = joined(_runner(task, torch.float32, None))
        torch.cuda.empty_cache()
    case = Prepared({}, {"error": {}, "first_s": {}, "peak_gb": {}}, replays=task.loss is None)
    for contender in ("warploom", *options.peers, "eager"):
        run = case.contenders[contender] = _runner(task, torch.bfloat16, BACKENDS[contender])
        if on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()
        held, start = torch.cuda.memory_allocated(), time.time()
        case.facts["error"][contender] = relative_error(joined(run), expected)
        case.facts["first_s"][contender] = round(time.time() - start, 1)
        case.facts["peak_gb"][contender] = round((torch.cuda.max_memory_allocated() - held) / 1e9, 2)
    case.facts |= report_facts()
    return case


def cases_of(options: argparse.Namespace) -> dict[str, Any]:
    return {name: partial(_prepare, name, options) for name in options.only}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--small", action="store_true", help="small networks, to try the script")
    add_model_options(parser)
    parser.set_defaults(workers=2)  # More would not fit the GPU's memory.
    options, passed = parser.parse_args(), True
    for row in run_cases(cases_of(options), options):
        if "failed" in row or not is_right(row["error"]):
            print(f"{row['name']:15} FAILED {row.get('failed') or row['error']}")
            passed = False
            continue
        print(f"{row['name']:15} {speedup(row):5.2f}x", *row["left"])
        for name, microseconds in row["us"].items():
            first, peak, error = (row[fact][name] for fact in ("first_s", "peak_gb", "error"))
            print(f"  {name:9}{microseconds:9.0f} us  first call {first:5.1f} s  {peak:5.2f} GB more  error {error}")
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
