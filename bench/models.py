"""Whole models through `torch.compile(backend="warploom")`: do they match eager PyTorch, and how fast is GPT-2?"""

import argparse
import copy
import functools
import os
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import torchvision
import transformers
from torch import Tensor, nn

from bench.timing import side_by_side
from warploom import torch_backend

Example = tuple[nn.Module, tuple[Tensor, ...]]
CALLS_PER_BURST = 5
PEERS: dict[str, dict[str, Any]] = {
    "warploom": {"backend": "warploom"},
    "inductor": {},
    "max-autotune": {"mode": "max-autotune-no-cudagraphs"},
}


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor) -> Any:
        return self.model(*inputs)[0]


def gpt2(batch: int = 8, tokens: int = 1024, **sizes: Any) -> Example:
    no_dropout: dict[str, Any] = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
    config = transformers.GPT2Config(bos_token_id=0, eos_token_id=0, **no_dropout, **sizes)
    return FirstOutput(transformers.GPT2LMHeadModel(config)).eval(), (
        torch.randint(config.vocab_size, (batch, tokens)),
    )


def bert(batch: int = 8, tokens: int = 512, **sizes: Any) -> Example:
    config = transformers.BertConfig(**sizes)
    unpadded = torch.arange(tokens) < torch.linspace(tokens // 2, tokens, batch)[:, None]
    inputs = torch.randint(config.vocab_size, (batch, tokens)), unpadded.long()
    return FirstOutput(transformers.BertModel(config)).eval(), inputs


def resnet18(batch: int = 8, pixels: int = 224, width: int = 64) -> Example:
    model = torchvision.models.resnet18()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            assert layer.running_mean is not None and layer.running_var is not None
            layer.running_mean.normal_(std=0.1)
            layer.running_var.uniform_(0.5, 1.5)
    # Keeps the first channels of every layer.
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data[tuple(slice(n * width // 64 if n % 64 == 0 else n) for n in tensor.shape)].clone()
    return model.eval(), (torch.randn(batch, 3, pixels, pixels),)


FULL: dict[str, Callable[[], Example]] = {"gpt2": gpt2, "bert": bert, "resnet18": resnet18}
SMALL: dict[str, Callable[[], Example]] = {
    "gpt2": functools.partial(gpt2, 2, 9, n_layer=1, n_embd=16, n_head=2, vocab_size=31),
    "bert": functools.partial(
        bert, 2, 9, num_hidden_layers=1, hidden_size=16, num_attention_heads=2, intermediate_size=24, vocab_size=31
    ),
    "resnet18": functools.partial(resnet18, 2, 40, 4),
}


def language_model_loss(model: Callable[..., Tensor], tokens: Tensor) -> Tensor:
    return nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.roll(-1, 1).flatten())


def placed(name: str, options: argparse.Namespace, dtype: torch.dtype) -> Example:
    torch.manual_seed(0)
    model, inputs = (SMALL if options.small else FULL)[name]()
    return model.to(options.device, dtype), tuple(
        x.to(options.device, dtype if x.is_floating_point() else None) for x in inputs
    )


def relative_error(actual: Tensor, expected: Tensor) -> float:
    return float((actual.float() - expected).abs().max() / expected.abs().max())


def print_report() -> None:
    print(*torch_backend.report(), sep="\n", flush=True)


def match(options: argparse.Namespace) -> bool:
    """Against eager in `f32`. In `bf16` the error may be twice that of eager in `bf16`."""
    passed = True
    torch.backends.cudnn.allow_tf32 = False
    for name in options.models:
        with torch.no_grad():
            model, inputs = placed(name, options, torch.float32)
            expected = model(*inputs)
            for dtype in options.dtypes:
                torch.compiler.reset()
                model, inputs = placed(name, options, getattr(torch, dtype))
                error = relative_error(torch.compile(model, backend="warploom")(*inputs), expected)
                allowed = max(2 * relative_error(model(*inputs), expected), 2**-12)
                passed &= error <= allowed
                verdict = "ok" if error <= allowed else "WRONG"
                print(f"{name} in {dtype}: error {error:.2e}, allowed {allowed:.2e}: {verdict}")
                print_report()
    return passed


def race(options: argparse.Namespace, step: Callable[[Any, Tensor], Tensor], training: bool) -> bool:
    """Wall time with PyTorch's own overhead, as a user has it: no graphs are captured."""
    model, (tokens,) = placed("gpt2", options, torch.bfloat16)
    finish: Callable[[], None] = torch.cuda.synchronize if tokens.is_cuda else lambda: None

    def burst(module: Any, calls: int = CALLS_PER_BURST) -> float:
        finish()
        start = time.perf_counter()
        for _ in range(calls):
            step(module, tokens)
        finish()
        return (time.perf_counter() - start) / calls

    bursts, first_calls, results = {}, {}, {}
    for name in ["eager", *options.peers]:
        module: Any = copy.deepcopy(model).train(training)
        module = module if name == "eager" else torch.compile(module, **PEERS[name])
        start = time.perf_counter()
        results[name] = step(module, tokens).detach().float()
        finish()
        first_calls[name], bursts[name] = time.perf_counter() - start, functools.partial(burst, module)
    print_report()
    times = side_by_side(bursts, options.rounds)
    errors = {name: relative_error(result, results["eager"]) for name, result in results.items()}
    print(f"GPT-2 {'training step' if training else 'forward'}, bf16, {tuple(tokens.shape)} tokens")
    for name, seconds in times.items():
        speed = f"{seconds * 1e3:8.2f} ms {times['eager'] / seconds:5.2f}x eager"
        print(f"  {name:13}{speed}  first call {first_calls[name]:5.1f} s  differs from eager by {errors[name]:.1e}")
    if options.profile:
        with torch.profiler.profile() as profile:
            bursts["warploom"]()
        print(profile.key_averages().table(sort_by="self_device_time_total", row_limit=20, max_name_column_width=50))
    return max(errors.values()) < 2**-4


def forward(options: argparse.Namespace) -> bool:
    with torch.no_grad():
        return race(options, lambda model, tokens: model(tokens)[:, -1], training=False)


def train(options: argparse.Namespace) -> bool:
    def step(model: Any, tokens: Tensor) -> Tensor:
        model.zero_grad()
        language_model_loss(model, tokens).backward()
        gradient: Tensor = next(model.parameters()).grad
        return gradient

    return race(options, step, training=True)


def greedy(options: argparse.Namespace) -> bool:
    """Downloads GPT-2's real weights, and continues a prompt in `f32`."""
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    weights = transformers.GPT2LMHeadModel.from_pretrained("openai-community/gpt2", use_cache=False)
    model = FirstOutput(weights).eval().to(options.device)
    texts = []
    for module in (model, torch.compile(model, backend="warploom")):
        tokens = tokenizer("The best way to multiply two matrices is", return_tensors="pt").input_ids.to(options.device)
        with torch.no_grad():
            for _ in range(20):
                tokens = torch.cat([tokens, module(tokens)[:, -1:].argmax(-1)], 1)
        texts.append(tokenizer.decode(tokens[0]))
    print_report()
    print(f"eager:    {texts[0]!r}\nwarploom: {texts[1]!r}")
    return bool(texts[0] == texts[1])


def main() -> int:
    tasks = {task.__name__: task for task in (match, forward, train, greedy)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=list(tasks))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--small", action="store_true", help="tiny models, to try the script")
    parser.add_argument("--models", nargs="+", choices=list(FULL), default=list(FULL), help="for match")
    parser.add_argument(
        "--dtypes", nargs="+", choices=["float32", "bfloat16"], default=["float32", "bfloat16"], help="for match"
    )
    parser.add_argument("--peers", nargs="+", choices=list(PEERS), default=["warploom", "inductor"])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--profile", action="store_true", help="list where warploom's time goes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cold:
        os.environ.update(WARPLOOM_CACHE=f"{cold}/warploom", TORCHINDUCTOR_CACHE_DIR=f"{cold}/inductor")
        passed = []
        for name in options.tasks:
            torch.compiler.reset()
            passed.append(tasks[name](options))
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
