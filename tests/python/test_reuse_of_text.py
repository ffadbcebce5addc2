"""Constants, functions, generic kernels and calls."""

import pickle

import ml_dtypes
import numpy as np
import pytest

import warploom
from tests import ROOT
from tests.support.command import warploom as command
from tests.support.compare import assert_close, assert_matches_interpreter
from tests.support.paths import INTERPRETER, SM_90

RANDOM = np.random.default_rng(0)
RMS = """
const EPS = 1e-6
kernel rms<T>(x: T[..., C]) -> (y: T[..., C]) { y[..., c] = x[..., c] * rsqrt(sum(x[..., k] ** 2 for k) / C + EPS) }
"""
LAYER = f"""{RMS}
fn softplus(x) = x if x > 20 else log1p(exp(x))
kernel layer(x: f32[M, K], w: f32[N, K]) -> (y: f32[M, N]) {{
  let h = rms(x)
  y[m, n] = softplus(sum(h[m, k] * w[n, k] for k))
}}"""
ATTENTION = (ROOT / "examples" / "generic" / "attention.loom").read_text()


def floats(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def rms(x):
    x = x.astype(np.float64)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def test_a_layer_of_a_call_a_function_and_a_constant(path):
    x, w = floats(9, 16), floats(5, 16)
    assert_close(path.kernel(LAYER)(x, w), np.logaddexp(0, rms(x) @ w.T), 1e-5)


@pytest.mark.parametrize("shape", [(7,), (3, 7), (2, 1, 3, 7)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-14), (ml_dtypes.bfloat16, 1e-2)])
def test_a_call_decides_the_types_and_the_axes(shape, dtype, tolerance):
    x = floats(*shape, dtype=dtype)
    y = pickle.loads(pickle.dumps(INTERPRETER.kernel(RMS)))(x=x)
    assert y.dtype == dtype
    assert_close(y, rms(x), tolerance)


def test_an_instance_by_name(tmp_path):
    assert INTERPRETER.kernel(RMS, "rms<f16, 2>").parameters[0] == ("x", "f16", 3, "in")
    with pytest.raises(warploom.Error, match="name='rms<f32, 1>'"):
        INTERPRETER.kernel(RMS).explain(sizes={"C": 8})
    with pytest.raises(warploom.Error, match="no instance of rms"):
        INTERPRETER.kernel(RMS, "rms<float, 2>")
    (file := tmp_path / "rms.loom").write_text(RMS)
    command("run", file, "--kernel", "rms<bf16, 1>", "--target", "interpreter", "--size", "dots0=3,C=8")


def test_the_gradient_of_a_generic_kernel():
    squares = INTERPRETER.kernel("kernel f<T>(x: T[...]) -> (y: T) { y = sum(x[...] ** 2 for ...) }")
    for x in (floats(2, 3), floats(dtype=np.float64)):
        assert_close(squares.grad()(x, np.asarray(3, x.dtype)), 6 * x, 1e-6)


@pytest.mark.parametrize(
    ("variant", "alone"),
    [
        ("plain", "attention"),
        ("causal", "attention_causal"),
        ("window", "attention_window"),
        ("capped", "attention_soft_cap"),
    ],
)
def test_attention_from_shared_parts_has_the_plan_of_the_one_written_out(variant, alone):
    sizes = {"S": 4096, "D": 128}
    shared = SM_90.kernel(ATTENTION, f"{variant}<bf16, 2>")._decisions(sizes=sizes | {"dots0": 4, "dots1": 32})
    written = warploom.load(ROOT / "examples" / f"{alone}.loom", target="sm_90")
    assert shared == written._decisions(sizes=sizes | {"B": 4, "H": 32})


def test_attention_from_shared_parts_is_right():
    assert_matches_interpreter(ATTENTION, SM_90, name="causal<f16, 1>", dots0=2, S=150, D=64)


HELPERS = """
const TWO = 2
fn norm(x, r) = sqrt(sum(x[r, k] ** 2 for k))
kernel ends(x: f32[N]) -> (low: f32, high: f32) { low = min(x[k] for k); high = max(x[k] for k) }
kernel bump(inout x: f32[N], by: f32) { x[i] += by }
kernel odd(x: f32[TWO * N]) -> (y: f32[N]) { y[i] = x[2 * i + 1] }
kernel first(x: f32[N]) -> (y: f32[N]) { y[0] += x[0] }
kernel reverse(x: f32[N]) -> (y: f32[N]) { y[i] = x[N - 1 - i] }
kernel ramp<T>() -> (y: T[N]) { y[i] = i }
"""


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("let a, b = ends(x); y[i] = b - a", [7] * 4),
        ("var a: f32; var b: f32; a, b = ends(x); y[TWO] = a; y[3] = b", [0, 0, 1, 8]),
        ("y[i] = x[i]; for t in 0..3 { bump(y, t) }", [4, 5, 7, 11]),
        ("let t = odd(odd(x)); y[0] = t[0]", [8, 0, 0, 0]),
        ("y[i] = 9; for t in 0..2 { y = first(x) }", [1, 0, 0, 0]),
        ("y[i] = x[i]; y = reverse(y)", [8, 4, 2, 1]),
        ("let t[i in 1..N] = x[i]; let r = reverse(t); y[i in 0..N - 1] = r[i]", [8, 4, 2, 0]),
        ("y = ramp()", [0, 1, 2, 3]),
        ("var t: i8[N]; t = reverse(x); y[i] = t[i]", [8, 4, 2, 1]),
        ("let m[r, k in 0..4] = x[r]; y[k] = norm(m, k)", [2, 4, 8, 16]),
        ("let TWO = 5; y[i] = TWO", [5] * 4),
    ],
)
def test_calls(body, expected):
    kernel = INTERPRETER.kernel(HELPERS + f"kernel k(x: f32[N]) -> (y: f32[N]) {{ {body} }}", "k")
    assert kernel(np.float32([1, 2, 4, 8])).tolist() == expected


def test_shapes_that_only_a_call_can_check():
    kernel = INTERPRETER.kernel(HELPERS + "kernel k(x: f32[M]) -> (y: f32) { let t = odd(x); y = t[0] }", "k")
    with pytest.raises(warploom.Error, match="axis 0 of 'x' in 'odd' must have the length"):
        kernel(floats(5))


def test_a_large_argument_is_computed_once_and_only_under_its_condition(path):
    total = " + ".join(["x[i - 1]"] * 12)
    power = f"{'square(' * 20}({total}) / 12{')' * 20}"
    text = f"fn square(a) = a * a\nkernel k(x: f32[N]) -> (y: f32[N]) {{ y[i] = {power} if i > 0 else 7 }}"
    assert path.kernel(text)(np.float32([1, 0, -1, 5])).tolist() == [7, 1, 0, 1]


def test_new_words_are_still_names():
    text = """kernel gelu(fn: f32[N], const: f32, u32: i32) -> (while: f32[N], break: f32) {
      let clamp = gelu(const)
      while[i] = fn[i] + clamp
      break = u32
      var real: f32; real max= 2; break += real
    }"""
    first, second = INTERPRETER.kernel(text)(np.float32([1]), 0.0, 3)
    assert (first.tolist(), second) == ([1], 5)


def test_a_function_may_take_a_built_in_name():
    text = "fn abs(x) = 7\nkernel k() -> (y: f32) { y = abs(1) + hypot(-3, 4) }"
    assert INTERPRETER.kernel(text)() == 12


@pytest.mark.parametrize("broken", ["y[i] = z[i] }", "y[i] = (x[i] }", "y[i] = = 1 }", "y[i] = x[i]"])
def test_a_fault_blocks_only_its_kernel_and_those_that_call_it(broken):
    signature = "(x: f32[N]) -> (y: f32[N]) {"
    text = f"kernel bad{signature} {broken}\nkernel good{signature}\nlet two = 2\ny[i] = two }}\n"
    text += f"kernel caller{signature} y = bad(x) }}"
    assert INTERPRETER.kernel(text, "good")(floats(1)).tolist() == [2]
    for name in ("bad", "caller"):
        with pytest.raises(warploom.Error, match=r"^<text>:[12]:"):
            INTERPRETER.kernel(text, name)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = k(x)", "'k' is used inside itself"),
        ("y[i] = even(i)", "'even' is used inside itself"),
        ("y[i] = LOOP", "'LOOP' is used inside itself"),
        ("y[i] = leaks(1)", r"unknown name 'i'[\s\S]*in 'leaks', used at <text>:\d+:"),
        ("y[i] = broken(1)", "expected a value"),
        ("y[i] = norm(x)", "takes 2 arguments"),
        ("let a = ends(x)", "gives 2 results, not 1"),
        ("y[i] = 1 + reverse(x)", "is a kernel, so a call of it is a whole right side"),
        ("bump(x, 1)", "'x' is read-only"),
        ("y = reverse(x[0])", "expected an array"),
        ("let t[i] = bf16(x[i]); y = reverse(t)", "holds f32, but this holds bf16"),
        ("var m: f32[2, 2]; y = reverse(m)", "has 1 axes, but this has 2"),
        ("var t: f32[N + 1]; y = reverse(t)", "must have the length"),
        ("let t = ramp()", "no argument decides the type 'T'"),
        ("var a: f32; a, a = ends(x)", "appears twice"),
        ("TWO = 3", "is a constant"),
    ],
)
def test_misuse(body, words):
    more = (
        "fn even(n) = not uneven(n)\nfn uneven(n) = even(n - 1)\nconst LOOP = LOOP\nfn leaks(x) = i\nfn broken(x) = )\n"
    )
    with pytest.raises(warploom.Error, match=words):
        INTERPRETER.kernel(HELPERS + more + f"kernel k(x: f32[N]) -> (y: f32[N]) {{ {body} }}", "k")
