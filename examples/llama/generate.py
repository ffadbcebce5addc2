"""Continues a prompt with a Llama-family checkpoint. Every step is one call of the kernel in `llama.loom`.

python3 examples/llama/generate.py [--model NAME_OR_FOLDER] [--tokens N] [--type f32] [PROMPT]
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

import warploom

PAGE = 16
DTYPES = {"bf16": torch.bfloat16, "f32": torch.float32}
TEXT = Path(__file__).with_name("llama.loom").read_text(encoding="utf-8")


def weights_of(model: Any, device: str) -> tuple[Tensor, ...]:
    """In the kernel's order, with the layers stacked. transformers only reads the files."""
    body, width = model.model, model.config.head_dim
    if model.config.attention_bias or model.config.mlp_bias or model.config.hidden_act != "silu":
        raise ValueError("llama.loom has no biases, and its activation is SiLU")

    def stacked(*names: str) -> Tensor:
        return torch.stack([torch.cat([layer.get_submodule(name).weight for name in names]) for layer in body.layers])

    weights = (
        body.embed_tokens.weight,
        stacked("input_layernorm", "post_attention_layernorm").unflatten(1, (2, -1)),
        stacked("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj").unflatten(1, (-1, width)),
        stacked("self_attn.o_proj").unflatten(2, (-1, width)),
        *(stacked(f"mlp.{name}_proj") for name in ("gate", "up", "down")),
        body.norm.weight,
        model.lm_head.weight,
        body.rotary_emb.inv_freq.float(),
    )
    return tuple(weight.detach().to(device) for weight in weights)


def generate(model: Any, prompt: list[int], count: int, device: str) -> Iterator[int]:
    """Yields the likeliest token, `count` times."""
    config, weights = model.config, weights_of(model, device)
    [type_name] = [name for name, dtype in DTYPES.items() if dtype == model.dtype]
    llama = warploom.kernel(TEXT.replace("bf16", type_name))
    pages = -(-(len(prompt) + count) // PAGE)
    shape = (config.num_hidden_layers, pages, PAGE, config.num_key_value_heads, config.head_dim)
    keys, values = (torch.zeros(shape, dtype=model.dtype, device=device) for _ in range(2))
    # A server hands pages out as they come free, so they lie in no order.
    table = torch.randperm(pages, dtype=torch.int32, device=device)[None]
    tokens = torch.tensor([prompt], dtype=torch.int32, device=device)
    known = torch.zeros(1, dtype=torch.int32, device=device)
    for _ in range(count):
        tokens, known, _logits = llama(tokens, known, table, keys, values, *weights, config.rms_norm_eps)
        yield int(tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="A matrix product is")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--type", choices=DTYPES, default="bf16" if torch.cuda.is_available() else "f32")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=DTYPES[options.type])
    prompt = tokenizer.encode(options.prompt)
    made, times = [], []
    for token in generate(model, prompt, options.tokens, "cuda" if torch.cuda.is_available() else "cpu"):
        made.append(token)
        times.append(time.perf_counter())
    print(tokenizer.decode(prompt + made))
    if len(times) > 2:  # The first two calls compile.
        print(f"{(len(times) - 2) / (times[-1] - times[1]):.1f} tokens a second")


if __name__ == "__main__":
    main()
