"""Kernels, jit functions and einsum under autograd, transforms and tracers, and on tensors that lack memory."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import warploom
from tests import ROOT
from warploom import torch_backend

DOUBLE = warploom.kernel("kernel double(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i] }", target="interpreter")
SCALE = warploom.kernel("kernel scale(x: f32[N], a: f32) -> (y: f32[N]) { y[i] = a * x[i] }", target="interpreter")
ADD_TO = warploom.kernel("kernel add_to(inout y: f32[N], x: f32[N]) { y[i] += x[i] }", target="interpreter")
OPERATOR = torch_backend.custom_op("tests::double", DOUBLE)


@warploom.jit(target="interpreter")
def double(x):
    return 2 * x


def square(x):
    return warploom.einsum("i,i->i", x, x, target="interpreter")


OPAQUE = pytest.mark.parametrize("function", [DOUBLE, double], ids=["kernel", "jit"])


@pytest.fixture
def x():
    torch.compiler.reset()
    return torch.tensor([1.0, 2.0, 3.0])


@OPAQUE
def test_a_result_and_its_gradient_are_right(function, x):
    weight = torch.nn.Parameter(x)
    y = function(weight)
    assert y.tolist() == [2, 4, 6]
    assert torch.autograd.grad((y + weight).sum(), weight)[0].tolist() == [3, 3, 3]
    assert not function(weight.detach()).requires_grad
    with torch.no_grad():
        assert not function(weight).requires_grad


def test_a_gradient_is_not_lost_through_a_number_or_a_written_array(x):
    weight, total, given = torch.nn.Parameter(x), torch.zeros(2, 3), torch.zeros(3)
    for _ in range(2):
        ADD_TO(total[1], weight)
        assert DOUBLE(weight, out=given) is given
    overwritten = weight * 1
    DOUBLE(x, out=overwritten)
    cases = [(SCALE(x, weight[1]), [0, 6, 0]), (overwritten, [0, 0, 0])]
    for y, gradient in cases + [(y, [2, 2, 2]) for y in (SCALE(a=2, x=weight), total[1], given)]:
        assert y.tolist() == [2, 4, 6]
        assert torch.autograd.grad(y.sum(), weight)[0].tolist() == gradient
    with pytest.raises(warploom.Error, match="out= gives"):
        DOUBLE(weight, out=torch.zeros(2, 3))
    with pytest.raises(warploom.Error, match="not a tensor"):
        ADD_TO(np.zeros(3, np.float32), weight)
    with pytest.raises(warploom.Error, match="requires gradients"):
        ADD_TO(weight[:], x)


def test_a_kernel_serves_in_an_autograd_function(x):
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: DOUBLE(x))
        backward = staticmethod(lambda ctx, gradient: DOUBLE(gradient))

    assert torch.autograd.grad(Double.apply(x.requires_grad_()).sum(), x)[0].tolist() == [2, 2, 2]


@pytest.mark.filterwarnings("ignore::UserWarning")
@OPAQUE
def test_a_kernel_serves_inside_a_compiled_function(function, x):
    compiled = torch.compile(lambda x: function(x + 1) + x, backend="eager", fullgraph=function is DOUBLE)
    assert compiled(x).tolist() == [5, 8, 11]
    assert compiled(-x).tolist() == [-1, -4, -7]
    assert torch.autograd.grad(compiled(x.requires_grad_()).sum(), x)[0].tolist() == [3, 3, 3]


def dual_tangent(function, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x + 1))).tangent


TRANSFORMS = {
    "dual": dual_tangent,
    "jvp": lambda f, x: torch.func.jvp(f, (x,), (x + 1,))[1],
    "grad": lambda f, x: torch.func.grad(lambda x: f(x).sum())(x),
    "vmap": lambda f, x: torch.vmap(f, in_dims=1)(torch.outer(x, x + 1)),
    "jacfwd": lambda f, x: torch.func.jacfwd(f)(x),
    "jacrev": lambda f, x: torch.func.jacrev(f)(x),
    "hessian": lambda f, x: torch.func.hessian(lambda x: f(f(x)).sum())(x),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_kernels_are_transformed(name, x):
    text = "kernel k(x: f32[N]) -> (y: f32[N]) { y[i] = sin(x[i]) * sum(x[j] * x[j] for j) }"
    expected = TRANSFORMS[name](lambda x: x.sin() * (x * x).sum(), x / 3)
    assert_close(TRANSFORMS[name](warploom.kernel(text, target="interpreter"), x / 3), expected)
    assert_close(TRANSFORMS[name](double, x), TRANSFORMS[name](lambda x: 2 * x, x))


@pytest.mark.parametrize("name", TRANSFORMS)
def test_einsum_is_transformed(name, x):
    assert_close(TRANSFORMS[name](square, x), TRANSFORMS[name](torch.square, x))


@pytest.mark.parametrize("name", ["dual", "jvp"])
def test_tangents_that_have_no_rule_raise(name, x):
    with pytest.raises(warploom.Error, match="forward-mode"):
        TRANSFORMS[name](OPERATOR, x)
    with pytest.raises(warploom.Error, match="twice in forward mode"):
        torch.func.jacfwd(torch.func.jacfwd(square))(x)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["dual", "jvp", "grad", "vmap"])
@pytest.mark.parametrize("function", [torch.square, square], ids=["aten", "einsum"])
def test_compiled_functions_are_transformed(function, name, x):
    def compiled(f):
        return torch.compile(f, backend="warploom", options={"target": "interpreter"})

    inner, expected = compiled(lambda x: function(x) * 3), TRANSFORMS[name](lambda x: x * x * 3, x)
    assert_close(inner(x), x * x * 3)
    assert_close(TRANSFORMS[name](inner, x), expected)
    assert_close(compiled(lambda x: TRANSFORMS[name](lambda x: function(x) * 3, x))(x), expected)


def test_a_compiled_backward_pass_refuses_dual_tensors(x):
    y = torch.compile(lambda x: x * x, backend="warploom", options={"target": "interpreter"})(x.requires_grad_())
    with pytest.raises(warploom.Error, match="dual tensors"):
        dual_tangent(lambda weights: torch.autograd.grad(y, x, weights)[0], torch.ones(3))


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x) + 1


TRACERS = {
    "make_fx": lambda module, x: make_fx(module)(x),
    "make_fx before dispatch": lambda module, x: make_fx(module, pre_dispatch=True)(x),
    "make_fx with symbols": lambda module, x: make_fx(module, tracing_mode="symbolic")(x),
    "jit.trace": lambda module, x: torch.jit.trace(module, x),
    "export": lambda module, x: torch.export.export(module, (x,)).module(),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", TRACERS)
def test_operators_and_kernels_are_traced(name, x):
    for function in (square, OPERATOR, DOUBLE, *[double] * (name not in ("make_fx with symbols", "jit.trace"))):
        assert_close(TRACERS[name](Calling(function), x)(x + 5), function(x + 5) + 1)


def test_modes(x):
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert square(torch.empty(5)).shape == (5,)
        assert DOUBLE(x).shape == (3,)
    for mode in (FlopCounterMode(display=False), torch.device("cpu"), forward_ad.dual_level(), torch.inference_mode()):
        with mode:
            assert (DOUBLE(x) + square(x)).tolist() == [3, 8, 15]


class Scaled(torch.Tensor):
    """Its values are not those in its memory."""

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError


def resized(bytes_left, start):
    whole = torch.ones(4096)
    part = whole[start:]
    whole.untyped_storage().resize_(bytes_left)
    return part


WITHOUT_MEMORY = {
    "resized to 0": lambda: resized(0, 0),
    "a slice, resized to 0": lambda: resized(0, 1024),
    "shrunk": lambda: resized(4 * 4095, 1),
    "meta": lambda: torch.ones(8, device="meta")[2:],
    "fake": lambda: FakeTensorMode().from_tensor(torch.ones(8)[2:]),
    "wrapper": lambda: torch.Tensor._make_wrapper_subclass(Scaled, (8,), strides=(1,), storage_offset=2),
    "subclass": lambda: torch.Tensor._make_subclass(Scaled, torch.ones(8)),
    "functional": lambda: torch._to_functional_tensor(torch.ones(8)[2:]),
    "sparse": lambda: torch.ones(8).to_sparse(),
    "mkldnn": lambda: torch.ones(8).to_mkldnn(),
}


@pytest.mark.parametrize("name", WITHOUT_MEMORY)
def test_a_tensor_without_memory_is_refused(name):
    tensor = WITHOUT_MEMORY[name]()
    for call in (DOUBLE, double, square, lambda y: DOUBLE(torch.ones(y.shape), out=y)):
        with pytest.raises(warploom.Error, match=r"no memory|strided"):
            call(tensor)


def test_lazy_tensors_and_plain_subclasses_are_read(x):
    class Tagged(torch.Tensor):
        pass

    zeros = torch._efficientzerotensor(5)[2:]
    for tensor in (torch._neg_view(x), torch.complex(x, x).conj().imag, x.as_subclass(Tagged), zeros, resized(0, 4096)):
        assert DOUBLE(tensor).tolist() == [2 * value for value in tensor.clone().tolist()]
    with pytest.raises(warploom.Error, match="immutable"):
        DOUBLE(x, out=zeros)


def test_an_old_pytorch_is_refused():
    code = """
import numpy, pytest, tests, torch, warploom
torch.__version__ = "2.8.0+cu128"
del torch._C._any_requires_grad
assert warploom.einsum("i->", numpy.ones(2), target="interpreter") == 2
for use in (lambda: warploom.einsum("i->", torch.ones(2)), lambda: __import__("warploom.torch_backend")):
    with pytest.raises(warploom.Error, match="needs PyTorch 2.9 or later, and this is PyTorch 2.8.0"):
        use()
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


def test_a_pickled_kernel_outlives_its_file(tmp_path, x):
    file = tmp_path / "k.loom"
    file.write_bytes(b"\xef\xbb\xbfkernel k(x: f32[N]) -> (y: f32[N]) {\r\n  y[i] = 2 * x[i]\r\n}\r\n")
    stored = pickle.dumps(warploom.load(file, target="interpreter"))
    file.write_text("kernel k(x: f32[N]) -> (y: f32[N]) { y[i] = 0 }")
    assert pickle.loads(stored)(x).tolist() == [2, 4, 6]
