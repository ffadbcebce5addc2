"""Derived gradients: against finite differences, against PyTorch's rules, and on every kind of target."""

import pickle
import re

import numpy as np
import pytest
import torch
from torch.autograd.gradcheck import GradcheckError
from torch.testing import assert_close

import warploom
from tests import ROOT
from tests.support.compare import assert_passes_check, random_inputs, run_on_copies
from tests.support.examples import EXAMPLES
from tests.support.gradients import as_function, assert_gradient_is_right, in_f64, tensors_for
from tests.support.paths import CPU, INTERPRETER, SM_90
from tests.support.programs import shrink
from tests.support.random_gradients import random_smooth_program
from warploom import _native

PROGRAMS = 36
LONG_PROGRAMS = 2000
FILES = [*EXAMPLES, *sorted((ROOT / "examples" / "polybench").glob("*.loom"))]
FILES += [file for folder in ("chains", "loops") for file in sorted((ROOT / "bench" / folder).glob("*.loom"))]
WITHOUT_GRADIENT = {"expert_routing", "histogram", "nearest", "top_p", "floyd_warshall", "nussinov", "routing", "sort"}
WITHOUT_GRADIENT |= {"mandelbrot"}
SIZES = {"H": 4, "G": 2, "M": 5, "N": 4, "S": 5, "B": 2, "E": 2, "L": 2}


def pytest_generate_tests(metafunc):
    if "number" in metafunc.fixturenames:
        metafunc.parametrize("number", range(LONG_PROGRAMS if metafunc.config.getoption("--long") else PROGRAMS))


def interpreted(body, signature="(x: f64[N], z: f64[N]) -> (y: f64[N])"):
    return INTERPRETER.kernel(f"kernel k{signature} {{\n{body}\n}}")


def gradients_of(function, *args):
    args = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in args]
    return torch.autograd.grad(function(*args).sum(), args, allow_unused=True, materialize_grads=True)


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_an_example_passes_gradcheck(file):
    # Fewer elements keep the interpreter quick.
    text = re.sub(r"\b(64|128)\b(?=[],])", "4", in_f64(file.read_text(encoding="utf-8"))).replace("R, 50", "R, 8")
    kernel = INTERPRETER.kernel(text.replace("N // 128,", "(N + 127) // 128,").replace("N // 4,", "N,"))
    if file.stem in WITHOUT_GRADIENT:
        with pytest.raises(warploom.Error, match="no gradient"):
            kernel.grad()
        return
    sizes = {name: SIZES.get(name, 3) for name in kernel.sizes} | ({"C": 9} if "top_of" in file.stem else {})
    given = {"starts": np.array([1, 3, 5], np.int32)} if "starts:" in text else {"steps": 3} if "steps:" in text else {}
    if file.stem in ("cholesky", "lu", "ludcmp", "trisolv"):
        shape = (2, 4, 4) if "B" in sizes else (4, 4)
        given["a"] = np.random.default_rng(0).uniform(size=shape) + 4 * np.eye(4)
    if file.stem == "deriche":
        given["alpha"] = 0.25
    assert_gradient_is_right(kernel, tensors_for(kernel, sizes, **given), sizes)


def fault_in(program, twice):
    try:
        kernel = INTERPRETER.kernel(str(program))
    except warploom.Error:  # Shrinking has taken a definition away.
        return None
    try:
        assert_gradient_is_right(kernel, tensors_for(kernel, program.sizes), program.sizes, twice)
    except (AssertionError, GradcheckError) as error:
        return str(error)[:500]
    return None


def test_a_random_program_passes_gradcheck(number):
    program, twice = random_smooth_program(number), number % 12 == 0
    if fault_in(program, twice):
        smallest = shrink(program, lambda part: fault_in(part, twice))
        pytest.fail(f"{fault_in(smallest, twice)}\nat {program.sizes}, shrunk to:\n{smallest}")


FUNCTIONS = "exp exp2 expm1 log log1p sqrt rsqrt tanh erf sin cos abs floor ceil round relu sigmoid silu gelu gelu_tanh"


@pytest.mark.parametrize("function", FUNCTIONS.split())
def test_each_function_has_two_derivatives(function):
    kernel = interpreted(f"y[i] = {function}(x[i] * x[i] + 0.1) * z[i]")
    assert_gradient_is_right(kernel, tensors_for(kernel, {"N": 4}), twice=True)


KINKS = {
    "relu(x[i]) + abs(z[i])": lambda x, z: x.relu() + z.abs(),
    "max(x[i], z[i]) + 3 * min(x[i], z[i])": lambda x, z: x.maximum(z) + 3 * x.minimum(z),
    "max(x[j] for j) + min(z[j] for j)": lambda x, z: (x.amax() + z.amin()).expand(5),
    "prod(x[j] for j) + prod(z[j] for j)": lambda x, z: (x.prod() + z.prod()).expand(5),
    "pow(abs(x[i]), z[i] + 1) + x[i] ** 0 + x[i] ** 2": lambda x, z: x.abs() ** (z + 1) + x**0 + x**2,
    "x[i] % (z[i] + 2.5)": lambda x, z: x % (z + 2.5),
    "f32(x[i]) + i32(z[i]) + (z[i] > 0)": lambda x, z: x.float() + z.int() + (z > 0),
}


@pytest.mark.parametrize("formula", KINKS)
def test_ties_and_kinks_follow_pytorch(formula):
    x, z = [0, 2, 2, -1, 1], [0, 2, -1, -1, 0]
    assert_close(gradients_of(interpreted(f"y[i] = {formula}"), x, z), gradients_of(KINKS[formula], x, z))


HIDDEN = [
    "y[i] = sqrt(x[i]) * z[i] if x[i] > 0 else 0",
    "let t[i] = sqrt(x[i]) * z[i]\ny[i] = t[i] if x[i] > 0 else 0",
    "y[i] = sqrt(x[i]) * z[i]\nfor i in 0..N { if x[i] <= 0 { y[i] = 0 } }",
    "let t[i] = sqrt(x[i]) * z[i]\ny[i] = sum(t[j] if x[j] * (i + 1) > 0 else 0 for j) / N",
    "let t[i] = sqrt(x[i]) * z[i]\ny[i] = t[2 if x[i] == 1 else 0] if x[i] > 0 else 0",
    "var s: f64\nfor i in 0..N { s = sqrt(x[i]) * z[i]; if x[i] > 0 { y[i] = s } }",
]


@pytest.mark.parametrize("body", HIDDEN)
def test_what_a_condition_leaves_out_adds_zero(body):
    d_x, d_z = gradients_of(interpreted(body), [4, -1, 1], [3, float("nan"), 5])
    assert_close(d_x, torch.tensor([0.75, 0, 2.5], dtype=torch.float64))
    assert_close(d_z, torch.tensor([2, 0, 1], dtype=torch.float64))


def test_padding_that_is_nan_stays_out_of_a_recurrence_and_of_attention():
    nan = float("nan")
    scan = interpreted("var s: f64\nfor t in 0..N { s = x[t] * s + z[t]; if t < 2 { y[t] = s } }")
    assert [g.tolist() for g in gradients_of(scan, [2, 3, nan], [1, 1, nan])] == [[0, 1, 0], [4, 1, 0]]

    attention = interpreted(
        """let s[i, j] = sum(q[i, d] * k[j, d] for d) if j < 2 else -inf
        let top[i] = max(s[i, j] for j)
        let p[i, j] = exp(s[i, j] - top[i])
        o[i, d] = sum(p[i, j] * v[j, d] if j < 2 else 0 for j) / sum(p[i, j] for j)""",
        "(q: f64[S, D], k: f64[T, D], v: f64[T, D]) -> (o: f64[S, D])",
    )
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 2)).tolist()
    d_q, d_k, d_v = gradients_of(attention, q, [*k, [nan, nan]], [*v, [nan, nan]])
    assert_close((d_q, d_k[:2], d_v[:2]), gradients_of(attention, q, k, v))
    assert d_k[2].tolist() == d_v[2].tolist() == [0, 0]


def test_an_empty_sum_has_a_gradient_of_zero():
    mean = interpreted("y = sum(x[r, c] * w[c] for r, c) / R", "(x: f64[R, C], w: f64[C]) -> (y: f64)")
    assert mean.grad("w")(np.zeros((0, 2)), np.ones(2), np.ones(())).tolist() == [0, 0]


def test_a_huge_mask_keeps_its_rows_uniform():
    text = (ROOT / "examples" / "attention_bias.loom").read_text(encoding="utf-8").replace("bf16", "f32")
    q, k, v = (torch.randn(1, 1, 4, 2, requires_grad=True) for _ in range(3))
    d_v = torch.autograd.grad(INTERPRETER.kernel(text)(q, k, v, torch.full((1, 4, 4), -1e30)).sum(), v)[0]
    assert_close(d_v, torch.ones_like(v))


def test_dropout_draws_the_same_mask_again():
    dropout = interpreted("y[i] = 2 * x[i] if uniform(seed, i) >= 0.5 else 0", "(x: f64[N], seed: i64) -> (y: f64[N])")
    x = torch.ones(64, dtype=torch.float64, requires_grad=True)
    assert_close(torch.autograd.grad(dropout(x, 7).sum(), x)[0], dropout(x, 7))
    assert [p.name for p in dropout.passes()[0].parameters] == ["x", "seed", "y"]


def saved_by(kernel, sizes):
    """The shapes of what the backward pass takes from the forward pass."""
    forward, backward = kernel.passes()
    shapes = backward._shapes(sizes=sizes)
    return sorted(shapes[name] for name in forward._outputs if name in shapes)


@pytest.mark.parametrize("name", ["attention", "attention_causal", "attention_grouped", "attention_soft_cap"])
def test_attention_saves_its_result_and_one_number_a_row(name):
    kernel = warploom.load(ROOT / "examples" / f"{name}.loom")
    sizes = {size: extent for size, extent in dict(B=2, H=4, G=2, S=70, D=32).items() if size in kernel.sizes}
    assert saved_by(kernel, sizes) == [(2, 4, 70), (2, 4, 70, 32)]
    text = _native.recipe(kernel.passes()[1]._program)[0]
    assert len(re.findall(r"\+= f32\(.*\) \* f32\(", text)) == 6  # five products, and the sum of d_o * o
    assert "max=" not in text


def test_a_long_recurrence_with_a_large_state_saves_it_now_and_then():
    kernel = interpreted(
        """var h: f64[C, N]
        for t in 0..T {
          h[c, n] = sigmoid(x[t, c] * rate[c, n]) * h[c, n] + x[t, c]
          y[t, c] = sum(h[c, n] for n)
        }""",
        "(x: f64[T, C], rate: f64[C, N]) -> (y: f64[T, C])",
    )
    sizes = {"T": 70, "C": 2, "N": 4}
    assert saved_by(kernel, sizes) == [(3, 2, 4)]
    assert_gradient_is_right(kernel, tensors_for(kernel, sizes), twice=True)


SEGMENTS = """for e in 0..E {{
  for m in starts[e]..starts[e + 1] {{ y[m, n] = sin({} + bias[e, n]) }}
}}"""
EXPERTS = "(x: f64[M, N], w: f64[E, N, N], bias: f64[E, N], starts: i32[E + 1], at: i32[M]) -> (y: f64[M, N])"


@pytest.mark.parametrize("term", ["sum(x[m, k] * w[e, n, k] for k)", "sum(x[at[m], k] * w[e, n, k] for k)", "x[m, n]"])
def test_ranges_from_data_may_leave_rows_out(term):
    kernel, sizes = interpreted(SEGMENTS.format(term), EXPERTS), {"M": 6, "N": 2, "E": 3}
    args = tensors_for(kernel, sizes, starts=np.array([1, 3, 3, 5], np.int32))
    assert_gradient_is_right(kernel, args, twice=True)
    with torch.no_grad():
        args[0][5] = torch.nan
    assert not any(g.isnan().any() for g in torch.autograd.grad(kernel(*args).sum(), args[:3]))

    overlapping = tensors_for(kernel, sizes, starts=np.array([0, 4, 2, 6], np.int32))
    if "w[" in term:
        with pytest.raises(warploom.Error, match=r":2:1: two of these ranges overlap"):
            kernel(*overlapping).sum().backward()
    else:
        assert_gradient_is_right(kernel, overlapping)


def test_a_second_derivative_keeps_the_bounds_of_a_strided_read():
    kernel = interpreted(
        """var u: f64[N]
        for i in 0..i64(trips[0]) % N {
          y[] += tanh(u[i] / (2 + sin(y[])))
          u[j] += tanh(pad(x[j, 2 * j], 0))
          u[i] = 0.5 * u[i // 2] + x[i, 0]
        }""",
        "(x: f64[N, N], trips: i32[1]) -> (y: f64[])",
    )
    assert_gradient_is_right(kernel, tensors_for(kernel, {"N": 4}, trips=np.array([3], np.int32)), twice=True)


def test_the_last_of_two_writers_gets_the_gradient():
    kernel = interpreted("y[at[t]] = x[t]", "(x: f64[T], at: i64[T]) -> (y: f64[T])")
    assert kernel.grad()(np.ones(4), np.array([2, 0, 2, 1]), np.array([1.0, 2, 3, 4])).tolist() == [0, 1, 3, 2]


def test_a_recurrent_layer_sums_its_weights_gradient_in_one_product():
    kernel = interpreted(
        """var h: f64[B, H]
        for t in 0..T {
          h[b, i] = tanh(sum(h[b, j] * w[i, j] for j) + x[t, b, i])
          y[t, b, i] = h[b, i]
        }""",
        "(x: f64[T, B, H], w: f64[H, H]) -> (y: f64[T, B, H])",
    )
    assert_gradient_is_right(kernel, tensors_for(kernel, {"T": 4, "B": 2, "H": 3}), twice=True)
    after_loop = _native.recipe(kernel.passes()[1]._program)[0].split("step -1")[1].split("\n  }\n", 1)[1]
    assert "d_w[" in after_loop


LOSS = (ROOT / "bench" / "chains" / "label_logit.loom").read_text(encoding="utf-8")
HUGE = {"T": 32768, "D": 2048, "V": 128256}


def test_huge_logits_are_computed_in_chunks():
    step = warploom.kernel(LOSS, target="sm_90").grad(with_results=True)
    amount, unit = re.search(r"workspace +([\d.]+) (\w+)", step.explain(sizes=HUGE)).groups()
    assert unit == "GB" and float(amount) * 1e9 < HUGE["T"] * HUGE["V"] * 2 / 3

    # The code for those sizes is right for any others.
    exact = warploom.kernel(in_f64(LOSS), target="cpu").grad(with_results=True)
    text = exact.ir(sizes=HUGE)
    assert "z_chunk" in text and "z_chunk" not in exact.ir(sizes=HUGE | {"T": 2048})
    for tokens in (0, 2500):
        inputs = random_inputs(exact, {"T": tokens, "D": 2, "V": 3})
        expected = INTERPRETER.kernel(in_f64(LOSS)).grad(with_results=True)(**inputs)
        assert_close(INTERPRETER.kernel(text)(**inputs), expected)


AT_SIZE = {
    "examples/conv.loom": dict(B=64, H=56, W=56, C=64, F=64),
    "examples/linear_grouped.loom": dict(M=32768, N=768, K=2048, E=32),
    "examples/swiglu.loom": dict(M=4096, N=14336, K=4096),
    "bench/chains/linear_attention.loom": dict(B=128, N=64, C=64, D=128),
    "bench/loops/recurrence.loom": dict(B=2, T=65536, C=256),
    "bench/loops/cache_append.loom": dict(P=262144, T=16384, D=1024),
}


@pytest.mark.parametrize("file", AT_SIZE)
def test_both_passes_have_plans_without_warnings(file):
    for kernel in warploom.load(ROOT / file, target="sm_90").passes():
        assert "Warnings" not in kernel.explain(sizes=AT_SIZE[file])


def test_the_gradient_of_a_gate_shares_its_products_with_the_other_gradients():
    file = "bench/chains/linear_attention.loom"
    _, backward = warploom.load(ROOT / file, target="sm_90").passes()
    assert backward.explain(sizes=AT_SIZE[file]).count("sweep=on") == len(["state", "q", "k", "v"])


def test_the_gradient_of_attention_sinks_keeps_the_chip_busy():
    kernel = SM_90.kernel("""
    kernel k(q: bf16[B, H, S, D], k: bf16[B, H, S, D], v: bf16[B, H, S, D], sink: f32[H]) -> (o: bf16[B, H, S, D]) {
      let s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d) if j <= i else -inf
      let top[b, h, i] = max(s[b, h, i, j] for j)
      let p[b, h, i, j] = exp(s[b, h, i, j] - top[b, h, i])
      let total[b, h, i] = sum(p[b, h, i, j] for j) + exp(sink[h] - top[b, h, i])
      o[b, h, i, d] = sum(bf16(p[b, h, i, j]) * v[b, h, j, d] for j) / total[b, h, i]
    }""")
    assert "Warnings" not in kernel.passes()[1].explain(sizes=dict(B=4, H=16, S=4096, D=128))


def test_the_signature_of_a_gradient():
    kernel = interpreted(
        "c[i] *= a * x[i]; y[i] = c[i]; n = 1", "(a: f64, x: f64[N], inout c: f64[N]) -> (y: f64[N], n: i32)"
    )

    def signature(derived):
        return " ".join(("->" if p.passing == "out" else "") + p.name for p in derived.parameters)

    assert signature(kernel.grad()) == "a x c d_y d_c_out ->d_a ->d_x ->d_c"
    assert signature(kernel.grad("c, a", True, of="c")) == "a x c d_c_out ->y ->n ->c_out ->d_c ->d_a"
    assert signature(kernel.grad("x", of=["y"]).grad(["x", "d_y"])) == "a x c d_y d_d_x ->d_x_2 ->d_d_y"
    args = (2.0, np.ones(2), np.full(2, 3.0), np.ones(2), np.ones(2))
    assert pickle.loads(pickle.dumps(kernel.grad("x")))(*args).tolist() == [12, 12]


def test_what_has_no_gradient_is_refused():
    kernel = interpreted("y[0] = x[0]\nfor t in 0..n[0] { y[0] = sin(y[0]) }", "(x: f64[1], n: i32[1]) -> (y: f64[1])")
    with pytest.raises(warploom.Error, match=r":3:1: .*no evident bound"):
        kernel.grad()
    y = kernel(torch.ones(1, dtype=torch.float64, requires_grad=True), torch.zeros(1, dtype=torch.int32))
    with pytest.raises(warploom.Error, match="no evident bound"):
        y.backward()
    for wrt, message in [("n", "no parameter 'n' of a float type; it has x"), ("x,x", "named twice")]:
        with pytest.raises(warploom.Error, match=message):
            kernel.grad(wrt)
    with pytest.raises(TypeError, match="one or more names"):
        kernel.grad([])
    scheduled = warploom.load(ROOT / "examples" / "softmax.loom", target="sm_90").ir("tiles", sizes={"R": 8, "C": 8})
    with pytest.raises(warploom.Error, match="already tiles"):
        warploom.kernel(scheduled).grad()


def test_an_unused_result_adds_nothing_even_where_its_slope_is_infinite():
    kernel = interpreted("y[i] = 2 * x[i]; z[i] = sqrt(x[i])", "(x: f64[N]) -> (y: f64[N], z: f64[N])")
    assert gradients_of(lambda x: as_function(kernel)(x)[0], [0, 1])[0].tolist() == [2, 2]


ON_TARGETS = {
    "attention_causal": dict(B=1, H=2, S=70, D=32),
    "conv_strided": dict(B=2, H=7, W=6, C=16, F=24),
    "layer_norm": dict(R=37, C=72),
    "linear_grouped": dict(M=70, N=24, K=40, E=2),
    "scan": dict(T=150, C=5),
}


@pytest.mark.parametrize("name", ON_TARGETS)
def test_a_compiled_gradient_matches_the_interpreter(name, path, long):
    if not long and path not in (CPU, SM_90):
        pytest.skip("runs with --long")
    gradient = path.kernel((ROOT / "examples" / f"{name}.loom").read_text(encoding="utf-8")).grad(with_results=True)
    inputs = random_inputs(gradient, ON_TARGETS[name])
    inputs |= {"starts": np.array([3, 40, 66], np.int32)} if "starts" in inputs else {}
    assert_passes_check(gradient, inputs, *run_on_copies(gradient, path, inputs))
