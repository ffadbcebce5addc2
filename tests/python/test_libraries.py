"""Each library's arrays in, and the same kind out. tests/gpu does the same for device arrays."""

import subprocess
import sys

import numpy as np
import pytest

import warploom
from tests import ROOT
from tests.support import assert_close
from warploom._libraries import DTYPE_NAMES, numpy_dtype

X = np.array([[1, 0, 1], [1, 1, 0]], np.float32)


def transposer(type_name="f32"):
    text = f"kernel transpose(x: {type_name}[M, N]) -> (y: {type_name}[N, M]) {{ y[n, m] = x[m, n] }}"
    return warploom.kernel(text, target="interpreter")


@pytest.mark.parametrize("type_name", DTYPE_NAMES)
def test_every_type_through_numpy(type_name):
    y = transposer(type_name)(X.astype(numpy_dtype(type_name)))
    assert y.dtype == numpy_dtype(type_name)
    assert_close(y.real.astype(np.float32), X.T)


def test_numpy_arrays_however_they_are_stored():
    packed = np.zeros(X.shape, [("tag", "u1"), ("value", "f4")])
    packed["value"] = X
    for x in (X.astype(">f4"), packed["value"], np.asfortranarray(X), X[::-1, ::-1], np.broadcast_to(X[0], (2, 3))):
        assert_close(transposer()(x), x.T)


class Unversioned:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self):
        return self.array.__dlpack__()


class Versioned:
    def __init__(self, array, copy=None):
        self.array, self.copy = array, copy

    def __dlpack__(self, max_version):
        return self.array.__dlpack__(max_version=max_version, copy=self.copy)


@pytest.mark.parametrize("producer", [Unversioned, Versioned])
def test_any_producer_of_dlpack_with_out(producer):
    y = np.empty((3, 2), np.float32)
    transposer()(producer(X), out=producer(y))
    assert_close(y, X.T)
    with pytest.raises(warploom.Error, match="out="):
        transposer()(producer(X))


def test_a_dlpack_export_that_is_read_only_or_a_copy_is_only_read():
    frozen, y = np.broadcast_to(X, X.shape), np.empty((3, 2), np.float32)
    for export in (Versioned(frozen), Versioned(X, copy=True)):
        assert_close(transposer()(export, out=y), X.T)
        with pytest.raises(warploom.Error, match="read-only"):
            transposer()(y, out=export)


def test_calls_keep_no_references():
    kernel, x, y = transposer(), X.copy(), np.empty((3, 2), np.float32)
    before = sys.getrefcount(x), sys.getrefcount(y)
    kernel(x, out=y)
    with pytest.raises(warploom.Error):
        kernel(x, out=x)
    assert (sys.getrefcount(x), sys.getrefcount(y)) == before
    result, fresh = kernel(x), np.empty(1)
    assert sys.getrefcount(result) == sys.getrefcount(fresh)


def test_importing_warploom_imports_no_framework():
    code = "import sys, tests, warploom; sys.exit(bool({'torch', 'jax', 'cupy'} & sys.modules.keys()))"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("type_name", DTYPE_NAMES)
def test_every_type_through_pytorch(torch, type_name):
    x = torch.tensor(X).to(getattr(torch, DTYPE_NAMES[type_name]))
    y = transposer(type_name)(x.T)
    assert y.dtype == x.dtype
    assert y.is_contiguous()
    assert_close((y.real if y.is_complex() else y).float(), X)


def test_pytorch_views_parameters_and_lazy_negation(torch):
    x = torch.tensor(X)
    negated = torch.complex(x, x).conj().imag
    assert negated.is_neg()
    for view in (x[:, 1:], x[:1].expand(4, 3), x[:0], torch.nn.Parameter(x), negated):
        assert torch.equal(transposer()(view), view.T)


def test_autograd_learns_of_a_write(torch):
    weight, x = torch.ones(3, 2, requires_grad=True), torch.ones(3, 2)
    loss = (weight * x).sum()
    transposer()(torch.tensor(X), out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(warploom.Error, match="requires gradients"):
        transposer()(torch.tensor(X), out=weight)


def test_tensors_without_plain_memory_are_refused(torch):
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *args, **kwargs):
            raise NotImplementedError

    fake = torch.Tensor._make_wrapper_subclass(Wrapper, (2, 3))
    for x in (torch.ones(2, 3, device="meta"), torch.ones(2, 3).to_sparse(), fake):
        with pytest.raises((warploom.Error, RuntimeError, BufferError)):
            transposer()(x)


def test_jax():
    jax = pytest.importorskip("jax")
    x = jax.numpy.asarray(X, "bfloat16")
    first, second = transposer("bf16")(x), transposer("bf16")(1 - x)
    assert isinstance(first, jax.Array)
    assert_close(first, X.T)
    assert_close(second, 1 - X.T)
    with pytest.raises(warploom.Error, match="immutable"):
        transposer("bf16")(x, out=first)
