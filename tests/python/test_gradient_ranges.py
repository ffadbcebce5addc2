"""Gradients over ranges that are data: padded and packed sequences, and a window for each row."""

import re

import numpy as np
import pytest
import torch

import warploom
from tests.support import assert_matches_interpreter
from tests.support.gradients import assert_gradient_is_right, in_f64, tensors_for
from tests.support.paths import CPU, SM_90

HEADS = "h in 0..H"


def attention(parameters, loops, keys, batch=""):
    """The loop over heads is the innermost, unless it is among `loops`. A let may follow a loop's range."""
    shape = f"bf16[{'B, ' * bool(batch)}T, H, D]"
    loops = loops if HEADS in loops else [*loops, HEADS]
    headers = ["for {} {{ {}\n".format(*loop.partition(";")[::2]) for loop in loops]
    return f"""kernel k(q: {shape}, k: {shape}, v: {shape}, {parameters}) -> (o: {shape}) {{
      {" ".join(headers)}
        let s[j in {keys}] = sum(q[{batch}i, h, d] * k[{batch}j, h, d] for d) * rsqrt(D)
        let top = max(s[j] for j in {keys})
        o[{batch}i, h, d] = (sum(bf16(exp(s[j] - top)) * v[{batch}j, h, d] for j in {keys})
                             / sum(exp(s[j] - top) for j in {keys}))
      {"}" * len(loops)}
    }}"""


def data_for(tokens):
    rows = np.arange(tokens, dtype=np.int32)
    return {
        "n": np.int32([tokens - 2, 0, 3]),
        "starts": np.int32([1, tokens // 3, tokens // 3, tokens - 1]),
        "document": np.int32(rows >= tokens // 3) * 2,
        "first": rows // 4 * 4,
        "last": np.minimum(rows + 3, tokens),
    }


PACKED = ["b in 0..B", "i in starts[b]..starts[b + 1]"]
TEXTS = {
    "padded": attention("n: i32[B]", ["b in 0..B", "i in 0..n[b]"], "0..n[b]", "b, "),
    "packed": attention("starts: i32[B + 1]", PACKED, "starts[b]..starts[b + 1]"),
    "packed and causal": attention("starts: i32[B + 1]", PACKED, "starts[b]..i + 1"),
    "heads in between": attention("starts: i32[B + 1]", [PACKED[0], HEADS, PACKED[1]], "starts[b]..i + 1"),
    "heads first, with named bounds": attention(
        "starts: i32[B + 1]", [HEADS, "b in 0..B; let lo = starts[b]; let hi = starts[b + 1]", "i in lo..hi"], "lo..hi"
    ),
    "by document": attention("starts: i32[B + 1], document: i32[T]", ["i in 0..T"], "starts[document[i]] - 1..i + 1"),
    "from a first key": attention("first: i32[T]", ["i in 0..T"], "first[i]..i + 1"),
    "windows": attention("first: i32[T], last: i32[T]", ["i in 0..T"], "first[i]..last[i]"),
    "padded layers": """kernel k(x: bf16[B, T, D], w: bf16[B, 32 * H, D], n: i32[B]) -> (y: bf16[B, T, 32 * H]) {
      for b in 0..B { for i in 0..n[b] { y[b, i, c] = gelu(sum(x[b, i, d] * w[b, c, d] for d)) } }
    }""",
    "padded pooling": """kernel k(x: bf16[B, T, H, D], w: bf16[B, T], n: i32[B]) -> (y: bf16[B, H, D]) {
      y[b, h, d] = sum(x[b, t, h, d] * w[b, t] for t in 0..n[b])
    }""",
}


def given_to(kernel, **sizes):
    """The sizes and the integer arrays that this kernel has."""
    names = {parameter.name for parameter in kernel.parameters}
    data = {name: array for name, array in data_for(sizes["T"]).items() if name in names}
    return {name: size for name, size in sizes.items() if name != "B" or names & {"n", "starts"}}, data


@pytest.mark.parametrize("name", TEXTS)
def test_it_is_right(name):
    kernel = CPU.kernel(in_f64(TEXTS[name]))
    sizes, data = given_to(kernel, B=3, T=9, H=2, D=3)
    assert_gradient_is_right(kernel, tensors_for(kernel, sizes, **data), twice=name == "padded pooling")


@pytest.mark.parametrize("name", TEXTS)
def test_its_plans_are_right(name):
    kernel = SM_90.kernel(TEXTS[name])
    sizes, data = given_to(kernel, B=3, T=150, H=2, D=32)
    assert_matches_interpreter(kernel.grad().ir(), SM_90.with_settings(sweep="on"), data, **sizes)


@pytest.mark.parametrize("name", TEXTS)
def test_it_stores_no_scores_and_fills_the_chip(name):
    kernel = SM_90.kernel(TEXTS[name])
    explanation = kernel.grad().explain(sizes=given_to(kernel, B=4, T=8192, H=16, D=128)[0])
    assert not re.search(r"workspace +[\d.]+ GB", explanation)
    assert re.search(r"in all +[\d.]+ (us|ms)", explanation)
    assert not re.search(r" [2-8] blocks of 1024", explanation)


@pytest.mark.parametrize("name", TEXTS)
def test_the_forward_kernel_is_fast_and_right(name):
    kernel = SM_90.kernel(TEXTS[name])
    assert re.search(r"in all +[\d.]+ (us|ms)", kernel.explain(sizes=given_to(kernel, B=4, T=8192, H=16, D=128)[0]))
    sizes, data = given_to(kernel, B=3, T=150, H=2, D=32)
    assert_matches_interpreter(TEXTS[name], SM_90, data, **sizes)


@pytest.mark.parametrize(
    ("name", "array", "value"),
    [("by document", "document", 9), ("padded", "n", 10), ("padded pooling", "n", 10), ("windows", "first", -1)],
)
def test_a_bad_range_is_reported_when_training(name, array, value):
    kernel = CPU.kernel(in_f64(TEXTS[name]))
    sizes, data = given_to(kernel, B=3, T=9, H=2, D=3)
    data[array][2] = value
    arguments = tensors_for(kernel, sizes, **data)
    assert torch.is_grad_enabled() and arguments[0].requires_grad
    with pytest.raises(warploom.Error, match="out of bounds"):
        kernel(*arguments)
