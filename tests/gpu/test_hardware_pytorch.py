"""Compiled functions against eager mode on the GPU, whose rules differ from the CPU's in places."""

# ruff: noqa: E402

import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import warploom
from tests.support import eager
from tests.support.eager import compiled
from tests.support.small_models import MODELS, loss_and_gradients
from tests.support.training import assert_resnet_trains
from warploom import torch_backend

HALVES = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)


@pytest.fixture
def gpu(path):
    if not path.hardware:
        pytest.skip("needs a GPU")


def test_resnet18_trains_in_bf16(path):
    from bench.models import resnet18

    model, (images,) = resnet18(16, 224) if path.hardware else resnet18(8, 40, 4)
    options = None if path.hardware else {"target": "interpreter"}
    assert_resnet_trains(model.to(path.device), images.to(path.device), options)


@HALVES
def test_batch_norm_trains(path, dtype):
    eager.check_batch_norm_trains(dtype, path.device, path.options)


@HALVES
def test_operands_are_promoted_as_in_eager(path, dtype):
    eager.check_promotion(dtype, path.device, path.options)


def test_nan_in_scalars_and_ignored_operands(path):
    eager.check_nan_in_scalars_and_ignored_operands(path.device, path.options)


def test_functions_that_the_tracer_spells_otherwise(path):
    eager.check_functions_that_the_tracer_spells_otherwise(path.device, path.options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_layer_norm_of_offset_rows(path, dtype):
    eager.check_layer_norm_of_offset_rows(dtype, path.device, path.options)


@pytest.mark.parametrize("name", eager.FINITE_MASKS)
def test_a_finite_mask_is_added(path, name):
    eager.check_finite_mask(name, -1e5, torch.bfloat16, path.device, path.options)


@pytest.mark.parametrize("backend", [SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION], ids=lambda b: b.name)
def test_a_boolean_mask_of_positions_skips_tiles(gpu, backend):
    def function(q):
        positions = torch.arange(128, device="cuda")
        return F.scaled_dot_product_attention(q, q, q, positions <= positions[:, None])

    q = torch.randn(2, 2, 128, 64, dtype=torch.bfloat16, device="cuda")
    with sdpa_kernel(backend):
        torch.testing.assert_close(compiled(function, None)(q), function(q), rtol=2**-6, atol=2**-6)
    assert "if (i3 <= i2) else -inf" in torch_backend.report()[0].kernels[-1].text


def test_convolutions_follow_cudnns_tf32_setting_at_each_call(gpu):
    """TF32 rounds the pixels to 1."""
    x, w = torch.full((8, 64, 32, 32), 1 + 2**-12, device="cuda"), torch.ones(64, 64, 3, 3, device="cuda")
    function = compiled(lambda x, w: F.conv2d(x, w), None)
    for allowed in (True, False, True):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=allowed):
            assert function(x, w).unique().tolist() == [576 if allowed else 576 * (1 + 2**-12)]


def test_an_embedding_out_of_range_is_nan_and_then_raises(gpu):
    function = compiled(lambda rows, table: F.embedding(rows, table), None)
    rows, table = torch.tensor([0, 5, -1], device="cuda"), torch.ones(5, 24, device="cuda")
    assert function(rows, table).isnan().all(1).tolist() == [False, True, True]
    with pytest.raises(warploom.Error, match="out of"):
        function(rows * 0, table)


def test_a_slice_of_freed_memory_is_refused(path):
    whole = torch.ones(4096, device=path.device)
    part = whole[1024:]
    whole.untyped_storage().resize_(0)
    with pytest.raises(warploom.Error, match="no memory"):
        warploom.einsum("i->", part, **path.options)


@pytest.mark.parametrize("name", MODELS)
def test_a_small_model_trains(gpu, name):
    torch.manual_seed(0)
    with torch.device("cuda"):
        model, inputs = MODELS[name]()
    torch.compiler.reset()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        runs = [loss_and_gradients(model, each, inputs) for each in (torch.compile(model, backend="warploom"), model)]
    tolerance = 0.02 if name == "mixtral" else 1e-3
    torch.testing.assert_close(*runs, rtol=tolerance, atol=tolerance / 10)


@pytest.mark.parametrize("backend", [SDPBackend.CUDNN_ATTENTION, SDPBackend.EFFICIENT_ATTENTION], ids=lambda b: b.name)
@pytest.mark.parametrize("exclude", [False, True])
def test_attention_with_a_causal_mask_trains(gpu, backend, exclude):
    def function(q, k, v):
        positions = torch.arange(72, device="cuda")
        return F.scaled_dot_product_attention(q, k, v, positions <= positions[:, None])

    args = [torch.randn(2, 2, 72, 64, dtype=torch.bfloat16, device="cuda", requires_grad=True) for _ in "qkv"]
    names = [f"aten._scaled_dot_product_{form}_attention_backward" for form in ("cudnn", "efficient")]
    with sdpa_kernel(backend):
        ours = compiled(function, {"exclude": names * exclude})
        runs = [torch.autograd.grad(each(*args), args, args[0].detach().cos()) for each in (ours, function)]
    torch.testing.assert_close(*runs, rtol=2**-5, atol=2**-5)


@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
def test_cuda_graphs_replay_updates_in_place_and_random_numbers(gpu, mode):
    def function(cache, at, x):
        cache[at] = x @ x
        return cache.sum(0), torch.rand_like(x)

    torch.compiler.reset()
    torch_backend.report()
    replayed, draws = torch.compile(function, backend="warploom", mode=mode), []
    ours, theirs = torch.zeros(2, 5, 8, 8, device="cuda").unbind()
    torch._dynamo.mark_static_address(ours := ours.clone())
    for step in range(5):
        args = torch.tensor([step], device="cuda"), torch.randn(8, 8, device="cuda")
        total, drawn = replayed(ours, *args)
        torch.testing.assert_close((total, ours), (function(theirs, *args)[0], theirs))
        draws.append(drawn[0, 0].item())
    assert len(set(draws)) == 5 and not torch_backend.report()[0].not_replayed
    assert torch._inductor.cudagraph_trees.get_manager(0).current_node.graph is not None


def test_cuda_graphs_replay_a_training_step(gpu):
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.LayerNorm(64)).cuda()
    torch.compiler.reset()
    replayed = torch.compile(model, backend="warploom", mode="reduce-overhead")
    for _ in range(4):
        x, weights = torch.randn(32, 64, device="cuda"), list(model.parameters())
        runs = [torch.autograd.grad(each(x), weights, x.sin()) for each in (replayed, model)]
        torch.testing.assert_close(*runs, rtol=1e-4, atol=1e-4)
        del runs
    assert torch._inductor.cudagraph_trees.get_manager(0).current_node.graph is not None
