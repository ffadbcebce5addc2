"""Where a compiled function could part from eager mode. Each check runs on the CPU and on a GPU."""

import copy

import torch
import torch.nn.functional as F
from torch import inf, nan
from torch.testing import assert_close

from warploom import torch_backend


def compiled(function, options, **more):
    torch.compiler.reset()
    torch_backend.report()
    return torch.compile(function, backend="warploom", options=options, fullgraph=True, **more)


def assert_as_eager(function, args, options, **more):
    """Exactly, with the same signs of infinities."""
    assert_close(compiled(function, options, **more)(*args), function(*args), rtol=0, atol=0, equal_nan=True)
    assert torch_backend.report()[0].kernels


def check_promotion(dtype, device, options):
    """`odd` is the first whole number that `dtype` rounds."""
    odd = int(2 / torch.finfo(dtype).eps) + 1

    def function(n, x, three, wide, count):
        mixed = n - n.to(dtype), x - n, n * three, n / x, torch.maximum(n, x) - x, torch.where(n > 0, n, x) - x, n == x
        numbers = x - odd, odd - x, three * odd, x / odd, torch.sub(x, x / x, alpha=odd), x == odd, x.clamp(min=odd) - x
        no_axes = x - wide, wide - x, three * wide, wide * three, x / wide, x - count, three * count, x < wide
        stored = (x + three / 3).float(), (x + three / 3).long(), (x / 2 + three / 4).floor() - x / 2
        return *mixed, *numbers, *no_axes, *stored, x.masked_fill(n > 0, odd) - x

    n = torch.full((40,), odd, device=device)
    args = n, n.to(dtype), torch.full_like(n, 3, dtype=dtype), n[0].double(), n[0].clone()
    assert_as_eager(function, args, options)


def check_nan_in_scalars_and_ignored_operands(device, options):
    def function(x, bad):
        clamps = x.clamp(min=nan), x.clamp(max=nan), x.clamp(nan, 1), x.clamp_min(nan), bad.clamp(0, 1), F.hardtanh(bad)
        skipped = torch.addmm(x, bad, x, alpha=0), torch.addmm(bad, x, x, beta=0), bad.addmm(bad, x, beta=0, alpha=0)
        skipped += torch.baddbmm(x, bad[None], x[None], alpha=0), torch.addmm(x, x[:, :0], x[:0], alpha=inf)
        return *clamps, *skipped, torch.add(x, bad, alpha=0)

    x = torch.arange(9.0, device=device).view(3, 3)
    assert_as_eager(function, (x, torch.where(x > 4, nan, inf)), options)


def check_layer_norm_of_offset_rows(dtype, device, options):
    def function(x):
        return F.layer_norm(x, x.shape[-1:])

    values = [1234.567, -0.1, 54321.0] + [1e12, 3e30] * (dtype != torch.float16)
    constant = torch.tensor(values, device=device)[:, None].repeat(1, 768).to(dtype)
    assert not compiled(function, options)(constant).any()
    if dtype != torch.float16:
        spiked = torch.ones(4, 300, device=device, dtype=dtype)
        spiked[:, 0] = torch.tensor([1e18, 1e25, 1e30, -3e38])
        expected = spiked.double().var(1).to(dtype)
        assert_close(compiled(lambda x: x.var(1), options)(spiked), expected)
    if dtype == torch.float32:
        x = torch.randn(5, 768, device=device) * 0.01 + 1234.567
        # The mean itself is rounded to `f32`: by half a unit in its last place, against a spread of 0.01.
        assert_close(compiled(function, options)(x).double(), function(x.double()), rtol=0, atol=1.1 * 2**-14 / 0.01)


FINITE_MASKS = {
    "triu": lambda i, j, value: torch.full((16, 16), value, dtype=i.dtype, device=i.device).triu(1),
    "where": lambda i, j, value: torch.where(j <= j[:, None], torch.zeros_like(i[0]), value),
}


def check_finite_mask(name, value, dtype, device, options):
    """Every key but the first scores so much higher that it outweighs the mask."""

    def function(q, k, v):
        mask = FINITE_MASKS[name](q[0, 0, 0], torch.arange(16, device=device), value)
        return F.scaled_dot_product_attention(q, k, v, mask, scale=1.0)

    q, k = torch.zeros(2, 1, 2, 16, 16, dtype=dtype, device=device)
    q[..., 0], k[..., 0, 0] = 400, value / 250
    v = torch.randn_like(q)
    actual = compiled(function, options)(q, k, v)
    assert not torch_backend.report()[0].left
    assert_close(actual[:, :, 0], v[:, :, 1:].float().mean(2).to(dtype), rtol=2**-7, atol=1e-6)


def check_batch_norm_trains(dtype, device, options):
    """Against `f64`, since eager mode rounds the batch's mean to 16 bits on the CPU."""
    ours = torch.nn.BatchNorm2d(4).to(device, dtype)
    exact, x = copy.deepcopy(ours).double(), torch.randn(3, 4, 5, 5, device=device).to(dtype)
    results = []
    for layer, function in ((ours, compiled(ours, options)), (exact, exact)):
        y = function(x.to(layer.weight.dtype))
        y.backward(x.cos().to(y.dtype))
        results.append([y, layer.weight.grad, layer.bias.grad, *layer.buffers()])
    assert not any(graph.left for graph in torch_backend.report())
    assert [x.dtype for x in results[0]] == [dtype] * 5 + [torch.int64]
    precision = torch.finfo(dtype).eps
    assert_close(*results, rtol=precision, atol=precision, check_dtype=False)


def check_functions_that_the_tracer_spells_otherwise(device, options):
    labels = torch.tensor([[1, 2, -1, 0], [3, 0, 1, 2], [-1, 0, 0, 0], [1, 1, -1, 3]], device=device)

    def function(scores, image, halves):
        losses = [
            loss
            for reduction in ("none", "mean", "sum")
            for loss in (
                F.multilabel_margin_loss(scores, labels, reduction=reduction),
                F.multilabel_margin_loss(scores[0], labels[0], reduction=reduction),
                F.multi_margin_loss(scores, labels[1], reduction=reduction),
                F.multi_margin_loss(scores[0], labels[1, 0], 2, 0.5, labels[1] + 1.0, reduction=reduction),
            )
        ]
        resized = [F.interpolate(image, scale_factor=factors, mode="bilinear") for factors in (1.1, (1.1, 2), 1.5)]
        return *losses, *resized, F.threshold(halves, 0.1, 7.0)

    def with_gradients(function):
        inputs = [x.to(device).requires_grad_() for x in (scores.clone(), image.clone(), halves.clone())]
        results = function(*inputs)
        return results, torch.autograd.grad(sum(x.sum() for x in results), inputs)

    scores = torch.tensor([[1.0, 0, 2, 1], [0, 1, 1, 3], [2, 1, 0, 0], [0, 1, 0.5, 0]])
    image, halves = torch.randn(1, 2, 6, 6), torch.tensor([0.0, 0.1, 0.2]).bfloat16()
    assert_close(with_gradients(compiled(function, options)), with_gradients(function))
