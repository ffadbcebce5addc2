"""The two ways in that start from Python code."""

import numpy as np

import warploom
from tests.support import assert_close


def test_a_compiled_model_matches_eager(path):
    import torch

    from bench.models import SMALL

    model, (tokens,) = SMALL["gpt2"]()
    model, tokens = model.to(path.device), tokens.to(path.device)
    with torch.no_grad():
        assert_close(torch.compile(model, backend="warploom")(tokens).cpu(), model(tokens).cpu(), 2**-12)


def normalise(x, w):
    y = x @ w
    return y / np.sqrt((y * y).sum(axis=1, keepdims=True))


def test_a_numpy_function_runs_on_the_device(path):
    x, w = np.random.default_rng(0).standard_normal((2, 70, 70))
    compiled = warploom.jit(normalise, target=path.target, emulate=not path.hardware)
    assert_close(compiled(x, w), normalise(x, w), 2**-40)
