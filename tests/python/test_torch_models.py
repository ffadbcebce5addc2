"""Whole models, and the ways in which people use `torch.compile` on them."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from tests.support.eager import compiled
from tests.support.small_models import MODELS, llama, loss_and_gradients
from warploom import torch_backend
from warploom.torch_backend import launch

INTERPRETED = {"target": "interpreter"}


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()
    torch_backend.report()


def left_to_pytorch():
    reports = torch_backend.report()
    assert any(graph.kernels for graph in reports)
    return {f"{name}: {reason}" for graph in reports for name, reason in graph.left}


def assert_trains_as_eager(model, inputs, tolerance=1e-4, **more):
    function = torch.compile(model, backend="warploom", options=INTERPRETED, **more)
    actual, expected = (loss_and_gradients(model, each, inputs) for each in (function, model))
    assert_close(actual, expected, rtol=tolerance, atol=tolerance / 10)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_trains_with_nothing_left_to_pytorch(name):
    assert_trains_as_eager(*MODELS[name](), tolerance=0.02 if name == "mixtral" else 1e-4)
    assert not left_to_pytorch()


def test_a_model_trains_at_new_sizes_without_compiling_again():
    model, _ = llama()
    function = torch.compile(model, backend="warploom", options=INTERPRETED)
    for number, shape in enumerate([(3, 5), (2, 9), (5, 3)]):
        tokens = torch.randint(31, shape)
        if number == 0:
            torch._dynamo.mark_dynamic(tokens, [0, 1])
        inputs = {"input_ids": tokens, "labels": tokens}
        assert_close(*(loss_and_gradients(model, each, inputs) for each in (function, model)), rtol=1e-4, atol=1e-5)
        assert not left_to_pytorch() if number == 0 else not torch_backend.report()


class Block(nn.Module):
    def __init__(self, dropout=0.0):
        super().__init__()
        self.layers = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 32), nn.GELU(), nn.Dropout(dropout), nn.Linear(32, 8))

    def forward(self, x, is_checkpointed=False):
        y = checkpoint(self.layers, x, use_reentrant=False) if is_checkpointed else self.layers(x)
        return {"loss": F.mse_loss(y, x)}


def test_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        assert_trains_as_eager(Block(), {"x": torch.randn(2, 5, 8)}, tolerance=0.05)
    assert any("bf16" in call.text for call in torch_backend.report()[0].kernels)


def test_checkpointing_computes_again_with_the_same_random_numbers():
    model, x, runs, products = Block(0.5), torch.randn(2, 5, 8), [], []
    for is_checkpointed in (False, True):
        torch.manual_seed(1)
        runs.append(
            loss_and_gradients(model, compiled(model, INTERPRETED), {"x": x, "is_checkpointed": is_checkpointed})
        )
        products.append(sum(call.operators.count("aten.addmm") for call in torch_backend.report()[1].kernels))
    assert_close(*runs)
    assert products[0] == 0 < products[1]


def test_a_small_budget_of_memory_does_not_draw_other_seeds():
    x = torch.ones(64, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=0.1):
        y = compiled(lambda x: F.dropout(x), INTERPRETED)(x)
    assert torch.autograd.grad(y.sum(), x)[0].equal(y)


def test_generating_with_a_static_cache():
    model, inputs = llama()
    asked = {"max_new_tokens": 4, "do_sample": False, "cache_implementation": "static", "use_cache": True}
    asked |= {"output_logits": True, "return_dict_in_generate": True, "eos_token_id": None}
    expected = model.eval().generate(inputs["input_ids"], **asked).logits
    model.forward = torch.compile(model.forward, backend="warploom", options=INTERPRETED)
    assert_close(model.generate(inputs["input_ids"], **asked).logits, expected)
    assert "aten.index_copy_" in [name for call in torch_backend.report()[-1].kernels for name in call.operators]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_random_numbers_follow_the_seed_and_their_distributions(dtype):
    def function(x):
        return torch.rand_like(x), torch.randn(x.shape, dtype=dtype), F.dropout(x, 0.3), torch.bernoulli(x / 4)

    draw, x = compiled(function, {"target": "cpu"}), torch.ones(200, 100, dtype=dtype)
    torch.manual_seed(1)
    first, second = draw(x), draw(x)
    torch.manual_seed(1)
    assert_close(draw(x), first, rtol=0, atol=0)
    assert not any(a.equal(b) for a, b in zip(first, second, strict=True))
    assert first[0].min() >= 0 and first[0].max() < 1
    moments = torch.tensor([[y.double().mean(), y.double().var()] for y in first])
    assert_close(
        moments, torch.tensor([[0.5, 1 / 12], [0, 1], [1, 3 / 7], [0.25, 3 / 16]]).double(), rtol=0.03, atol=0.02
    )
    assert left_to_pytorch() == {"aten.randint: it draws the seeds for the kernels' random numbers"}


def test_a_random_call_gives_the_same_numbers_outside_a_kernel():
    draws = []
    for options in (INTERPRETED, INTERPRETED | {"exclude": ["warploom.random"]}):
        torch.manual_seed(0)
        draws.append(compiled(torch.rand_like, options)(torch.ones(3, 5, dtype=torch.bfloat16).T))
    assert draws[0].equal(draws[1]) and draws[0].stride() == draws[1].stride() == (1, 5)


def test_modes(monkeypatch):
    tuned = []
    monkeypatch.setattr(launch.Request, "tune", lambda request: tuned.append(request))
    x = torch.randn(4, 4)
    for mode, count in (("reduce-overhead", 0), ("max-autotune", 1), ("max-autotune-no-cudagraphs", 2)):
        torch.compiler.reset()
        assert_close(torch.compile(lambda x: x @ x + 1, backend="warploom", mode=mode)(x), x @ x + 1)
        assert len(tuned) == count
        assert ("not all on one GPU" in str(torch_backend.report()[0])) == ("cudagraphs" not in mode)
    with pytest.raises(Exception, match="no mode 'fast'"):
        torch.compile(lambda x: x + 1, backend="warploom", mode="fast")(x)
