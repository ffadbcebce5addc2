"""How the back end cuts graphs, what the compiler then fuses on a GPU, and what stays with PyTorch for being slow."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import warploom
from tests.support.eager import compiled
from tests.support.torch_plans import planned, unset, unset_module
from warploom import torch_backend
from warploom.torch_backend import launch, obstacles, planning

INTERPRETED = {"target": "interpreter"}


def attention(q, k, v):
    seen = torch.ones(q.shape[2], q.shape[2], dtype=torch.bool).tril()
    return (q @ k.mT / 8).masked_fill(~seen, -torch.inf).softmax(-1) @ v


def swiglu(x, gate, up):
    return F.silu(F.linear(x, gate)) * F.linear(x, up)


def head_norm(x, w):
    return F.rms_norm(F.linear(x, w).unflatten(-1, (16, 128)), (128,))


FUSED = {
    attention: [unset(4, 16, 2048, 64) for _ in "qkv"],
    swiglu: [unset(4, 1024, 2048), unset(8192, 2048), unset(8192, 2048)],
    head_norm: [unset(4, 1024, 2048), unset(2048, 2048)],
}


@pytest.mark.parametrize("function", FUSED, ids=lambda function: function.__name__)
def test_what_fuses_in_the_language_is_one_launch(function):
    plan = planned(function, *FUSED[function])
    assert (plan.launches, plan.left) == (1, {})


def test_attention_by_hand_is_one_launch_after_its_projection():
    def function(x, w):
        return attention(*(x @ w).view(128, 512, 3, 8, 96).permute(2, 0, 3, 1, 4))

    assert planned(function, unset(128, 512, 768), unset(768, 2304)).launches == 2


def test_attentions_gradient_stores_no_scores(monkeypatch):
    monkeypatch.setattr(planning, "slowness_of", lambda piece, estimate: None)
    args = [unset(4, 2048, heads, 64).transpose(1, 2).requires_grad_() for heads in (32, 8, 8)]
    plan = planned(lambda *x: F.scaled_dot_product_attention(*x, is_causal=True, enable_gqa=True), *args, backward=True)
    assert not plan.left and not any("2048, 2048]" in text for text in plan.explanations)


def test_weights_of_8_bits_are_widened_inside_the_product():
    args = unset(16, 4096), unset(4096, 4096, dtype=torch.int8), unset(4096)
    plan = planned(lambda x, w, scale: F.linear(x, w.bfloat16()) * scale, *args)
    assert not plan.left and len(plan.texts) == 1 and "[4096, 4096]" not in plan.explanations[0]


def test_a_linear_layers_logits_do_not_reach_memory_on_the_way_to_its_loss():
    args = unset(4096, 1024), unset(65536, 1024), unset(4096, dtype=torch.int64)
    plan = planned(lambda x, w, labels: F.cross_entropy(F.linear(x, w).float(), labels), *args)
    assert not plan.left and not any("[4096, 65536]" in text for text in plan.explanations)
    assert not any("[4096, 65536])" in text.splitlines()[0] for text in plan.texts)


def test_a_norm_and_its_statistics_leave_the_activation_beside_them_approximate():
    def function(x, w):
        return torch.native_layer_norm(F.linear(x, w).tanh(), [1024], None, None, 1e-5)

    assert "tanh.approx" in planned(function, unset(4096, 1024), unset(1024, 1024)).sources[0]
    assert "tanh.approx" not in planned(lambda x: (x + 1, x.float().tanh()), unset(4096, 1024)).sources[0]


def test_equal_layers_share_their_kernels():
    def distinct_kernels(layers):
        layer = lambda: nn.TransformerEncoderLayer(512, 8, dropout=0, batch_first=True, norm_first=True)  # noqa: E731
        plan = planned(unset_module(lambda: nn.Sequential(*(layer() for _ in range(layers)))), unset(8, 512, 512))
        return len(set(plan.texts))

    assert distinct_kernels(3) == distinct_kernels(6)


def test_convolutions_pass_images_to_each_other_with_channels_last():
    def function(x, w):
        return F.conv2d(F.max_pool2d(F.conv2d(x, w, padding=1).relu(), 3, 1, 1), w, padding=1)

    plan = planned(function, unset(32, 64, 56, 48), unset(64, 64, 3, 3))
    assert not plan.left and "bf16[32, 56, 48, 64]" in " ".join(plan.texts)


def test_a_block_of_convolutions_and_norms_trains_with_the_whole_gpu():
    def layers():
        return nn.Sequential(nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(3, 2, 1))

    x = unset(64, 56, 56, 64).permute(0, 3, 1, 2).requires_grad_()
    plan = planned(unset_module(layers).to(memory_format=torch.channels_last), x, backward=True)
    assert not plan.left and not any("idle" in text for text in plan.explanations)


def test_a_depthwise_convolution_with_channels_last_is_ours():
    x = unset(128, 56, 56, 96).permute(0, 3, 1, 2)
    assert not planned(lambda x, w: F.conv2d(x, w, padding=3, groups=96), x, unset(96, 1, 7, 7)).left


def test_a_depthwise_convolution_keeps_its_operands_layout():
    def function(x, depthwise, w):
        return F.conv2d(F.conv2d(x, depthwise, groups=64).relu(), w)

    plan = planned(function, unset(8, 64, 258, 130), unset(64, 1, 3, 3), unset(128, 64, 1, 1))
    assert not plan.left and "[8, 256, 128, 64]" not in " ".join(plan.texts)


def test_a_slow_call_stays_with_pytorch_and_its_neighbours_do_not(monkeypatch):
    estimate = launch.Request.estimate

    def slow_sorts(request):
        found = estimate(request)
        return found._replace(microseconds=1e6) if "argsort" in request.text else found

    monkeypatch.setattr(launch.Request, "estimate", slow_sorts)
    plan = planned(lambda x, w: ((x @ w).relu().sort()[0] @ w).softmax(-1), unset(4096, 512), unset(512, 512))
    assert list(plan.left) == ["aten.sort"] and "about 1000000 us" in plan.left["aten.sort"]
    assert [call.operators for call in plan.reports[0].kernels] == [
        ("aten.mm", "aten.relu"),
        ("aten.mm", "aten._softmax"),
    ]


def test_large_attention_on_a_cpu_stays_with_pytorch():
    q = torch.zeros(1, 2, 4096, 2)
    compiled(lambda q: F.scaled_dot_product_attention(q, q, q), None)(q)
    assert "would store all its scores" in str(torch_backend.report()[0])


def test_a_call_that_the_compiler_refuses_stays_with_pytorch(monkeypatch):
    def refuse_sums(request):
        if "sum(" in request.text:
            raise warploom.Error("no sums today")

    monkeypatch.setattr(launch.Request, "compile", refuse_sums)
    x = torch.randn(3, 4)
    with pytest.warns(warploom.PerformanceWarning, match="no sums today"):
        torch.testing.assert_close(compiled(lambda x: x.exp().sum(0).sin(), INTERPRETED)(x), x.exp().sum(0).sin())
    (graph,) = torch_backend.report()
    assert list(graph.left) == [("aten.sum", "the compiler refused it: no sums today")] and len(graph.kernels) == 2


def test_on_a_device_that_has_no_target_every_call_stays_as_it_was_written(monkeypatch):
    for module in (obstacles, torch_backend.compiler):
        monkeypatch.setattr(module, "device_obstacle", lambda device, target: "no target fits this GPU")
    x = torch.randn(3, 4)
    assert compiled(lambda x: F.mish(x).log_softmax(0), None)(x).equal(F.mish(x).log_softmax(0))
    (graph,) = torch_backend.report()
    assert list(graph.left) == [(name, "no target fits this GPU") for name in ("aten.mish", "aten._log_softmax")]


def test_a_dynamic_length_is_not_compiled_in():
    def function(x, w):
        q, k, v = F.linear(x, w).view(*x.shape[:2], 3, 8, 64).permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        return F.linear(y, w[:512]).flatten(0, 1).sum(0)

    x = unset(6, 1000, 512)
    torch._dynamo.mark_dynamic(x, [0, 1])
    plan = planned(function, x, unset(1536, 512))
    assert not plan.left
    for text in plan.texts:
        assert "N1" in text and "compiled in" not in warploom.kernel(text, target="sm_90").explain()


def test_a_pool_keeps_the_layout_of_its_input():
    plan = planned(lambda x, w: F.conv2d(F.max_pool2d(x, 3, 1, 1), w), unset(8, 96, 224, 224), unset(64, 96, 1, 1))
    assert not plan.left
    assert "224, 224, 96]" not in "".join(plan.texts)


def test_a_depthwise_convolution_of_small_images_keeps_no_partial_sums():
    x = unset(10, 14, 14, 672).permute(0, 3, 1, 2)
    plan = planned(lambda x, w: F.conv2d(x, w, None, 2, 2, groups=672), x, unset(672, 1, 5, 5))
    assert not plan.left
    assert "window_parts" not in plan.sources[0]


def test_the_norm_of_one_row_joins_the_next_product():
    def function(x, first, gain, second):
        x = x + F.linear(x, first)
        return x, F.linear(F.rms_norm(x, (2048,), gain), second)

    assert planned(function, unset(1, 2048), unset(2048, 2048), unset(2048), unset(4096, 2048)).launches == 2
