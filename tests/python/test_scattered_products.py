"""Experts whose results are added to their tokens' rows."""

import numpy as np
import pytest

import warploom
from tests.support import assert_matches_interpreter
from tests.support.gradients import assert_gradient_is_right, in_f64, tensors_for
from tests.support.paths import CPU, GFX942, INTERPRETER, SM_90
from tests.support.plans import estimate_of

LAYER = """kernel layer(x: bf16[T, D], up: bf16[E, F, D], down: bf16[E, D, F], gate: f32[M], token: i32[M],
             starts: i32[E + 1]) -> (y: bf16[T, D]) {
  for e in 0..E {
    for m in starts[e]..starts[e + 1] {
      let h[f] = bf16(silu(sum(x[token[m], d] * up[e, f, d] for d)))
      y[token[m], d] += gate[m] * sum(h[f] * down[e, d, f] for f)
    }
  }
}"""
LARGE = {"T": 16384, "D": 2048, "F": 768, "E": 64, "M": 131072}
RANGES = {"gaps": [3, 50, 50, 90], "overlaps": [0, 70, 20, 100], "none": [9, 9, 9, 9]}


@pytest.mark.parametrize("path", [CPU, SM_90, GFX942], ids=str)
@pytest.mark.parametrize("ranges", RANGES)
def test_each_range_adds_its_rows(path, ranges):
    starts = np.int32(RANGES[ranges])
    token = np.random.default_rng(0).integers(0, 30, 100).astype(np.int32)
    token[: starts.min()] = token[starts.max() :] = -1
    assert_matches_interpreter(LAYER, path, {"starts": starts, "token": token}, T=30, D=48, F=40, E=3, M=100)


def test_a_bad_token_in_a_range_is_reported():
    kernel = CPU.kernel(LAYER)
    args = [
        x.detach() for x in tensors_for(INTERPRETER.kernel(in_f64(LAYER)), {"T": 3, "D": 2, "F": 2, "E": 1, "M": 2})
    ]
    args[:3] = [x.bfloat16() for x in args[:3]]
    args[3] = args[3].float()
    args[4][:], args[5][0], args[5][1] = 3, 0, 2
    with pytest.raises(warploom.Error, match=r"token\[m\], d\] is out of bounds"):
        kernel(*args)


def test_the_gradient_is_right_and_refuses_overlaps():
    kernel = INTERPRETER.kernel(in_f64(LAYER))
    sizes, token = {"T": 3, "D": 3, "F": 2, "E": 2, "M": 6}, np.int32([-1, 0, 2, 0, 0, -1])
    assert_gradient_is_right(kernel, tensors_for(kernel, sizes, token=token, starts=np.int32([1, 3, 5])))
    overlapping = tensors_for(kernel, sizes | {"E": 3}, token=token.clip(0), starts=np.int32([0, 4, 2, 6]))
    with pytest.raises(warploom.Error, match="two of these ranges overlap"):
        kernel(*overlapping)


def test_no_array_has_an_axis_for_the_experts():
    kernel = SM_90.kernel(LAYER)
    assert estimate_of(kernel, LARGE) < (4e3, 1.6e9)
    assert estimate_of(kernel.grad(), LARGE) < (10e3, 6e9)
