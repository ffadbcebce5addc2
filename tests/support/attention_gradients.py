"""Variants of attention, whose derived gradients can take one pass."""

import numpy as np

from tests.support.compare import assert_passes_check, random_inputs, run_on_copies

TEXT = """
kernel variant(q: bf16[B, H, S, D], k: bf16[B, {heads}, S, D], v: bf16[B, {heads}, S, {width}]{more})
    -> (o: bf16[B, H, S, {width}]) {{
  let s[b, h, i, j] = {score} if {mask} else -inf
  let top[b, h, i] = max(s[b, h, i, j] for j)
  let p[b, h, i, j] = exp(s[b, h, i, j] - top[b, h, i])
  o[b, h, i, e] = sum(bf16(p[b, h, i, j]) * v[b, {head}, j, e] if {mask} else 0 for j) / sum(p[b, h, i, j] for j)
}}
"""
PLAIN = {"heads": "H", "head": "h", "width": "D", "more": "", "score": "{}", "mask": "true"}
VARIANTS = {
    "plain": {},
    "causal": {"mask": "j <= i"},
    "capped_window": {"score": "3 * tanh({} / 3)", "mask": "i - 90 < j <= i"},
    "shared_heads": {"heads": "H // 2", "head": "h // 2", "mask": "j <= i"},
    "shared_heads_unmasked": {"heads": "H // 2", "head": "h // 2"},
    "unequal_heads": {"width": "2 * D"},
    "bias": {"more": ", bias: bf16[H, S, S]", "score": "{} + bias[h, i, j]"},
    "packed": {"more": ", first: i32[S]", "mask": "first[i] <= j <= i"},
    "documents": {"more": ", first: i32[S]", "mask": "first[i] == first[j]"},
}


def gradient_of(name, path):
    parts = PLAIN | VARIANTS[name]
    parts["score"] = parts["score"].format(f"sum(q[b, h, i, d] * k[b, {parts['head']}, j, d] for d) * rsqrt(D)")
    return path.kernel(TEXT.format(**parts)).grad("q, k, v", set=path.settings)


def inputs_of(gradient, sizes):
    inputs = random_inputs(gradient, sizes)
    if "first" in inputs:
        inputs["first"][:] = np.arange(sizes["S"]) // 136 * 136
    return inputs


def check_gradient(gradient, path, inputs):
    """Returns the results."""
    args, results = run_on_copies(gradient, path, inputs)
    assert_passes_check(gradient, inputs, args, results)
    return results
