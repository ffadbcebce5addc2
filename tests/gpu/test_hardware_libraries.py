"""Each library's device arrays in, and the same kind out."""

import gc

import numpy as np
import pytest

import warploom
from tests.support import assert_close

MATMUL = "kernel matmul(a: f16[M, K], b: f16[K, N]) -> (c: f32[M, N]) { c[m, n] = sum(a[m, k] * b[k, n] for k) }"
A, B = np.random.default_rng(0).integers(-2, 3, (2, 96, 96)).astype(np.float16)
C = A.astype(np.float32) @ B.astype(np.float32)


def test_numpy_arrays_travel_to_the_device_and_back(path):
    assert_close(path.kernel(MATMUL)(A, B), C)


def test_pytorch_results_come_from_its_allocator(path):
    import torch

    a, b = torch.tensor(A, device=path.device), torch.tensor(B, device=path.device)
    gc.collect()
    before = torch.cuda.memory_allocated()
    c = path.kernel(MATMUL)(a, b)
    assert (c.device, c.dtype) == (a.device, torch.float32)
    assert torch.cuda.memory_allocated() - before == C.nbytes * path.hardware
    assert_close(c.cpu(), C)


def test_arrays_on_different_devices_are_refused(path):
    import torch

    if not path.hardware:
        pytest.skip("needs a GPU")
    with pytest.raises(warploom.Error, match="cuda:0"):
        path.kernel(MATMUL)(torch.tensor(A, device="cuda"), torch.tensor(B))


def test_cupy_on_its_own_stream(path):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        c = path.kernel(MATMUL)(cupy.asarray(A), cupy.asarray(B))
        assert isinstance(c, cupy.ndarray)
        assert_close(c.get(), C)


def test_jax(path):
    jax = pytest.importorskip("jax")
    a, b = jax.numpy.asarray(A), jax.numpy.asarray(B)
    c = path.kernel(MATMUL)(a, b)
    assert isinstance(c, jax.Array)
    assert c.devices() == a.devices()
    assert_close(c, C)


def test_an_index_out_of_range_raises_at_check(path):
    import torch

    kernel = path.kernel("kernel gather(x: f32[N], at: i32[M]) -> (y: f32[M]) { y[m] = x[at[m]] }")
    x, at = torch.ones(4, device=path.device), torch.tensor([0, 4], dtype=torch.int32, device=path.device)
    with pytest.raises(warploom.Error, match="out of"):
        kernel(x, at)
        kernel.check()
    assert kernel(x, at // 2).tolist() == [1, 1]
    kernel.check()


def test_jax_transformations(path):
    jax = pytest.importorskip("jax")
    square = path.kernel("kernel square(x: f32[M, N]) -> (y: f32[M, N]) { y[m, n] = x[m, n] * x[m, n] }")
    x = jax.numpy.stack([jax.numpy.asarray(A, "float32")] * 3)
    gradients = jax.jit(jax.vmap(jax.grad(lambda one: square(one + 1).sum())))(x)
    assert gradients.devices() == x.devices()
    assert_close(gradients, 2 * (x + 1), 1e-6)
