"""Kernels under JAX's transformations, against the same functions in JAX."""

from functools import partial

import numpy as np
import pytest

import warploom
from tests.support.paths import CPU, INTERPRETER, SM_90

jax = pytest.importorskip("jax")
jnp = jax.numpy
RANDOM = np.random.default_rng(0)

LAYER = """kernel layer(x: f32[M, K], w: f32[N, K], scale: f32) -> (y: f32[M, N], best: i32[M], top: f32[M]) {
  let z[m, n] = sum(x[m, k] * w[n, k] for k) * scale
  top[m] = max(z[m, n] for n)
  y[m, n] = exp(z[m, n] - top[m]) / sum(exp(z[m, j] - top[m]) for j)
  best[m] = argmax(z[m, n] for n)
}"""


def layer(x, w, scale):
    z = x @ w.T * scale
    return jax.nn.softmax(z), z.argmax(1), z.max(1)


def floats(*shape):
    """NumPy's, since an array of JAX would start its threads while the tests are being collected."""
    return RANDOM.standard_normal(shape, np.float32)


def assert_same(found, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5, strict=True), found, expected)


def loss_of(function):
    return lambda *args: (function(*args)[0] ** 2).sum()


X, W, STACK = floats(5, 8), floats(3, 8), floats(4, 5, 8)
USES = {
    "jit": lambda f: jax.jit(lambda x: f(x + 1, W, 0.5))(X),
    "traced number": lambda f: jax.jit(f)(X, W, 0.5),
    "only constants": lambda f: jax.jit(partial(f, jnp.asarray(X), W, 0.5))(),
    "grad": lambda f: jax.grad(loss_of(f), 1)(X, W, 0.5),
    "grad of a number": lambda f: jax.grad(loss_of(f), 2)(X, W, 0.5),
    "jit of grad": lambda f: jax.jit(jax.value_and_grad(loss_of(f), (0, 1, 2)))(X, W, 0.5),
    "second derivative": lambda f: jax.grad(lambda x: jax.grad(loss_of(f))(x, W, 0.5).std())(X),
    "vmap": lambda f: jax.vmap(f, (0, None, 0))(STACK, W, jnp.arange(4.0)),
    "vmap twice": lambda f: jax.vmap(jax.vmap(lambda x, w: f(x, w, 1), (0, None)), (None, 0))(STACK, STACK),
    "vmap of grad": lambda f: jax.vmap(jax.grad(loss_of(f), 1), (0, None, None))(STACK, W, 0.5),
    "grad of vmap": lambda f: jax.grad(loss_of(jax.vmap(f, (0, None, None))), 1)(STACK, W, 0.5),
    "scan": lambda f: jax.lax.scan(lambda total, x: (total + f(x, W, 2)[2], None), jnp.zeros(5), STACK)[0],
}


@pytest.mark.parametrize("use", USES)
def test_transformations(use):
    assert_same(USES[use](INTERPRETER.kernel(LAYER)), USES[use](layer))


@pytest.mark.parametrize("path", [CPU, SM_90], ids=str)
def test_compiled_code(path):
    assert_same(USES["grad"](path.kernel(LAYER)), USES["grad"](layer))


def test_a_call_is_one_custom_call_and_no_callback():
    text = jax.jit(lambda x: INTERPRETER.kernel(LAYER)(x, W, 1.0)).lower(X).as_text()
    assert (text.count("custom_call @warploom_call"), text.count("callback")) == (1, 0)


def test_einsum_with_complex_numbers():
    def loss(einsum):
        return lambda a, b: abs(einsum("ik,jk->ij", a, b)).sum()

    a, b = X * (1 + 2j), W + 1j
    ours = loss(lambda *args: warploom.einsum(*args, target="interpreter"))
    assert_same(jax.jit(jax.grad(ours, (0, 1)))(a, b), jax.grad(loss(jnp.einsum), (0, 1))(a, b))
    assert_same(jax.vmap(ours, (0, None))(STACK, W), jax.vmap(loss(jnp.einsum), (0, None))(STACK, W))


def test_a_generic_kernel():
    twice = INTERPRETER.kernel("kernel twice<T>(x: T[...]) -> (y: T[...]) { y[...] = 2 * x[...] }")
    assert_same(jax.jit(jax.vmap(twice))(STACK), 2 * STACK)


def test_errors():
    gather = INTERPRETER.kernel("kernel k(at: i32[N], x: f32[N]) -> (y: f32[N]) { y[i] = x[at[i]] }")
    with pytest.raises(warploom.Error, match="'x' must be"):
        jax.jit(gather)(jnp.arange(3), jnp.ones(4))
    with pytest.raises(Exception, match="out of bounds"):
        jax.jit(gather)(jnp.arange(3) + 1, jnp.ones(3)).block_until_ready()
    with pytest.raises(warploom.Error, match="immutable"):
        jax.jit(INTERPRETER.kernel("kernel k(inout x: f32[N]) { x[i] = 0 }"))(jnp.ones(3))
    with pytest.raises(warploom.Error, match="jax_enable_x64"):
        jax.jit(INTERPRETER.kernel("kernel k(x: f32[N]) -> (y: f64[N]) { y[i] = x[i] }"))(jnp.ones(3))
