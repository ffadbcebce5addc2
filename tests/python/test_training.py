"""Kernels in a training step: under autograd, checkpointing and the compilers, and in narrow types."""

import copy
import runpy

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import warploom
from tests import ROOT
from tests.support.paths import CPU, SM_90

LAYER = warploom.kernel(
    """kernel layer(x: f32[M, K], w: f32[N, 2 * K], scale: f32, shift: i64) -> (y: f32[M, N], best: i64[M]) {
      let z[m, n] = sum(x[m, k] * w[n, 2 * k] for k) * scale
      y[m, n] = silu(z[m, n] + shift)
      best[m] = argmax(z[m, n] for n)
    }""",
    target="interpreter",
)
ADD_TO = warploom.kernel("kernel add_to(inout y: f32[N], x: f32[N]) { y[i] += y[i] * x[i] }", target="interpreter")


def loss_of(x, w):
    return LAYER(x, w, 0.5, 1)[0].square().sum()


def eager_loss_of(x, w):
    return F.silu(x @ w[:, ::2].T * 0.5 + 1).square().sum()


def operands(rows=5):
    torch.manual_seed(0)
    return torch.randn(rows, 3, requires_grad=True), torch.randn(4, 6, requires_grad=True)


def through_autograd(function):
    return lambda *args: torch.autograd.grad(function(*args), args)


def compiled(function, backend, **options):
    torch.compiler.reset()
    return torch.compile(function, backend=backend, fullgraph=True, **options)


WAYS = {
    "autograd": lambda: through_autograd(loss_of),
    "func.grad": lambda: torch.func.grad(loss_of, argnums=(0, 1)),
    "checkpoint": lambda: through_autograd(lambda *args: checkpoint(loss_of, *args, use_reentrant=False)),
    "compile": lambda: through_autograd(compiled(loss_of, "aot_eager")),
    "compile with symbols": lambda: through_autograd(compiled(loss_of, "aot_eager", dynamic=True)),
    "compile a checkpoint": lambda: through_autograd(
        compiled(lambda *args: checkpoint(loss_of, *args, use_reentrant=False), "aot_eager")
    ),
    "compile func.grad": lambda: compiled(torch.func.grad(loss_of, argnums=(0, 1)), "aot_eager"),
    "our back end": lambda: through_autograd(compiled(loss_of, "warploom", options={"target": "interpreter"})),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_kernel_trains(way):
    gradients_of = WAYS[way]()
    for rows in (5, 7):
        assert_close(gradients_of(*operands(rows)), through_autograd(eager_loss_of)(*operands(rows)))


def test_reentrant_checkpointing_and_a_penalty_on_the_gradient():
    def penalised(function, x, w):
        checkpoint(function, x, w, use_reentrant=True).backward()
        torch.autograd.grad(function(x, w), x, create_graph=True)[0].square().sum().backward()
        return x.grad, w.grad

    assert_close(penalised(loss_of, *operands()), penalised(eager_loss_of, *operands()))


def test_gradients_for_each_sample():
    def each(function, x, w):
        return torch.vmap(torch.func.grad(function, argnums=1), in_dims=(0, None))(x.detach()[:, None], w.detach())

    assert_close(each(loss_of, *operands()), each(eager_loss_of, *operands()))


@pytest.mark.parametrize("trains", [False, True])
def test_a_compiled_function_sees_what_a_kernel_updates(trains):
    def step(x):
        y = x + 1
        ADD_TO(y, x)
        return y

    x = torch.tensor([1.0, 2.0], requires_grad=trains)
    y = compiled(step, "aot_eager")(x)
    assert y.tolist() == [4, 9]
    assert not trains or torch.autograd.grad(y.sum(), x)[0].tolist() == [4, 6]


def test_a_changed_argument_is_noticed():
    x, w = operands()
    h = x * 1
    loss = loss_of(h, w)
    h += 1
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


@pytest.mark.parametrize("subscripts", ["ij,jk->ik", "ii,ij->j", "...j,j->...", "ij,jk,kl->il", "ij->"])
def test_einsum_has_two_derivatives(subscripts):
    def function(*xs):
        return warploom.einsum(subscripts, *xs, target="interpreter")

    xs = [torch.randn(3, 3, dtype=torch.float64) for _ in subscripts.split(",")]
    xs = [(x[0] if n and "..." in subscripts else x).requires_grad_() for n, x in enumerate(xs)]
    assert torch.autograd.gradcheck(function, xs, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(function, xs, fast_mode=True)


def test_einsum_broadcasts_and_is_compiled_with_its_gradient():
    def loss(einsum):
        return lambda a, b: einsum("bij,bjk->bik", a, b).square().sum()

    a, b = torch.randn(1, 4, 3, requires_grad=True), torch.randn(5, 3, 2, requires_grad=True)
    ours = loss(lambda *args: warploom.einsum(*args, target="interpreter"))
    for function in (ours, compiled(ours, "aot_eager", dynamic=True)):
        assert_close(through_autograd(function)(a, b), through_autograd(loss(torch.einsum))(a, b))


def conv(x, w, bias):
    return F.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), bias, stride=2, padding=1).relu().permute(0, 2, 3, 1)


NARROW = {
    "attention_causal": (lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True), [(1, 2, 96, 32)] * 3),
    "linear_gelu": (lambda *args: F.gelu(F.linear(*args), approximate="tanh"), [(64, 48), (40, 48), (40,)]),
    "swiglu": (lambda x, gate, up: F.silu(x @ gate.T) * (x @ up.T), [(64, 48), (40, 48), (40, 48)]),
    "layer_norm": (lambda x, w, b: F.layer_norm(x, (72,), w, b), [(50, 72), (72,), (72,)]),
    "softmax": (lambda x: x.softmax(-1), [(20, 72)]),
    "conv_strided": (conv, [(2, 8, 8, 16), (24, 3, 3, 16), (24,)]),
}


@pytest.mark.parametrize("name", NARROW)
def test_bf16_errors_are_at_most_twice_those_of_pytorch(name, long):
    eager, shapes = NARROW[name]
    torch.manual_seed(0)
    inputs = [torch.randn(shape).bfloat16() for shape in shapes]
    seed = torch.randn_like(eager(*inputs))

    def gradients_of(function, dtype):
        args = [x.to(dtype).requires_grad_() for x in inputs]
        return [g.double() for g in torch.autograd.grad(function(*args), args, seed.to(dtype))]

    exact, theirs = gradients_of(eager, torch.float64), gradients_of(eager, torch.bfloat16)
    for path in (CPU, SM_90) if long or name == "attention_causal" else (CPU,):
        kernel = path.kernel((ROOT / "examples" / f"{name}.loom").read_text(encoding="utf-8"))
        for ours, other, right in zip(gradients_of(kernel, torch.bfloat16), theirs, exact, strict=True):
            assert (ours - right).norm() <= 2 * (other - right).norm()


def test_the_example_learns_as_eager_mode_does():
    example = runpy.run_path(str(ROOT / "examples" / "train.py"))
    torch.manual_seed(0)
    model = example["Model"]().to(example["DEVICE"])
    theirs = example["losses"](copy.deepcopy(model), example["eager_attention"], 40)
    ours = example["losses"](model, example["attention"], 40)
    assert ours[-1] < ours[0] / 4
    assert_close(ours, theirs, rtol=0.03, atol=0.01)
