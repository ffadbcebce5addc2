"""Times a whole decoding step of `examples/llama`, at Llama-3.2-1B's sizes, beside a plain read of its weights."""

import argparse
import runpy
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import LlamaConfig, LlamaForCausalLM

import warploom
from bench import timing
from bench.serving import plain_read

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "llama" / "generate.py"))
ROUNDS = 21


def seeded_model(small: bool) -> Any:
    """In `f32`, with weights that `bf16` holds exactly."""
    names = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
    sizes = dict(zip(names, (64, 96, 2, 4, 2) if small else (2048, 8192, 16, 32, 8), strict=True))
    torch.manual_seed(0)
    config = LlamaConfig(vocab_size=200 if small else 128256, tie_word_embeddings=True, **sizes)
    model = LlamaForCausalLM(config).requires_grad_(False)
    for weight in model.parameters():
        weight.copy_(weight.bfloat16())
    return model


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 -m bench.decoding", description=__doc__)
    parser.add_argument("--context", type=int, default=128, help="tokens that are in the cache already")
    parser.add_argument("--dry-run", action="store_true", help="a tiny model, on the CPU")
    options = parser.parse_args()
    device = "cpu" if options.dry_run else "cuda"
    torch.set_default_device(device)
    if not options.dry_run:
        torch.cuda.set_stream(torch.cuda.Stream())
    model = seeded_model(options.dry_run)
    config, page = model.config, EXAMPLE["PAGE"]
    tokens = torch.randint(config.vocab_size, (1, options.context + 1), dtype=torch.int32)
    expected = model(tokens).logits[:, -1]
    *weights, rate = EXAMPLE["weights_of"](model, device)
    weights = [weight.bfloat16() for weight in weights]
    theirs = model.bfloat16()(tokens).logits[:, -1]

    pages = options.context // page + 1
    shape = (config.num_hidden_layers, pages, page, config.num_key_value_heads, config.head_dim)
    cache = [torch.zeros(shape, dtype=torch.bfloat16) for _ in range(2)]
    table = torch.randperm(pages, dtype=torch.int32)[None]
    llama = warploom.kernel(EXAMPLE["TEXT"])

    def step(new: torch.Tensor, known: torch.Tensor) -> Any:
        return llama(new, known, table, *cache, *weights, rate, config.rms_norm_eps)

    _, known, _ = step(tokens[:, :-1].clone(), torch.zeros(1, dtype=torch.int32))
    inputs = tokens[:, -1:].clone(), known
    if not (step(*inputs)[2] - expected).norm() <= 2 * (theirs - expected).norm():
        print("WRONG: the logits err over twice as much as those of transformers in bf16")
        return 1
    # Only one row of the embedding is read.
    read_bytes = timing.size_in_bytes(weights[1:])
    contenders = {"warploom": step, "floor": plain_read(lambda *inputs: read_bytes)}
    us = timing.side_by_side({name: timing.prepare(run, [inputs]) for name, run in contenders.items()}, ROUNDS)
    print(f"A step takes {us['warploom']:.0f} us, and a read of its {read_bytes / 1e9:.2f} GB {us['floor']:.0f} us")
    print(f"{us['floor'] / us['warploom']:.0%} of the floor")
    return 0


if __name__ == "__main__":
    sys.exit(main())
