"""Operators and combinations of them that PyTorch's own samples do not reach."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import inf, nan
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.testing import assert_close

import warploom
from tests.support.eager import compiled
from warploom import torch_backend

INTERPRETED = {"target": "interpreter"}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_all_ours(function, *args, options=INTERPRETED, dynamic=None, **tolerances):
    assert_close(compiled(function, options, dynamic=dynamic)(*args), function(*args), equal_nan=True, **tolerances)
    assert not [graph.left for graph in torch_backend.report() if graph.left]


def _regrouped(rng, x):
    factors = [2, 2, 2, 3, 3, 1]
    count, shape = x.numel(), []
    for factor in rng.sample(factors, len(factors)):
        if count % factor == 0 and rng.random() < 0.6:
            count //= factor
            shape = [*shape[:-1], shape[-1] * factor] if shape and rng.random() < 0.4 else [*shape, factor]
    shape.insert(rng.randint(0, len(shape)), count)
    return lambda y: y.reshape(shape)


def _random_step(rng, x):
    axis = rng.randrange(x.dim())
    order, half = rng.sample(range(x.dim()), x.dim()), x.shape[axis] // 2
    return rng.choice(
        [_regrouped(rng, x)] * 4
        + [lambda y: y.permute(order)] * 2
        + [
            lambda y: y.narrow(axis, half, y.shape[axis] - half),
            lambda y: torch.cat([y.flip(axis), y.sin()], axis),
            lambda y: y * y.sum(axis, keepdim=True).tanh(),
            lambda y: (y @ y.mT).sin() @ y if y.dim() > 1 else y.softmax(0),
            lambda y: y.cumsum(axis).cos(),
            lambda y: y.sort(axis, descending=True)[0],
            lambda y: F.pad(y, (1, 1), value=0.5),
            lambda y: y.unsqueeze(axis).expand(*y.shape[:axis], 2, *y.shape[axis:]),
            lambda y: y.index_select(axis, (y.sum() * 0).long() + torch.arange(y.shape[axis]).roll(1)),
        ]
    )


def test_random_chains_of_reshapes_and_other_work(long):
    for seed in range(400 if long else 20):
        rng, x = random.Random(seed), torch.randn(4, 6, 3, dtype=torch.float64)
        steps, y = [], x
        for _ in range(rng.randint(4, 9)):
            steps.append(_random_step(rng, y))
            y = steps[-1](y)

        def function(x, steps=steps):
            for step in steps:
                x = step(x)
            return x.exp()

        assert_all_ours(function, x, options={"target": "cpu"} if long and seed % 4 == 0 else INTERPRETED)


def test_reshapes_of_dynamic_sizes():
    def function(x, w):
        joined = torch.cat([x, x[:, -1:].sin()], 1)
        y = F.linear(joined, w).view(x.shape[0], -1, 2, 3).transpose(1, 2).flatten(0, 1)[:, 1:-1]
        return y.reshape(-1, x.shape[0]).sum(0), F.avg_pool1d(y.mT, 2), torch.arange(x.shape[1]) * y.shape[1]

    ours = compiled(function, INTERPRETED, dynamic=True)
    for shape in ((5, 7, 4), (2, 8, 4), (3, 11, 4)):
        args = torch.randn(shape), torch.randn(6, 4)
        assert_close(ours(*args), function(*args))
    assert not any(graph.left for graph in torch_backend.report())


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16], ids=str)
def test_sorts_put_nan_beyond_infinity(dtype):
    def function(x):
        return *x.sort(stable=True), *x.sort(descending=True, stable=True), x.topk(4)[0], x.topk(4, largest=False)[0]

    assert_all_ours(function, torch.tensor([1, inf, torch.finfo(dtype).max, nan, -inf, 1, nan, inf, 0], dtype=dtype))


@pytest.mark.parametrize("shapes", [((24, 8), (3, 8, 16)), ((8, 24), (24, 16)), ((3, 8, 16), (16, 24))], ids=str)
def test_grouped_products(shapes):
    a, b = (torch.randn(shape).bfloat16() for shape in shapes)
    assert_all_ours(torch._grouped_mm, a, b, torch.tensor([8, 8, 24], dtype=torch.int32))


def test_scaled_products_and_casts_to_f8():
    def function(x, w, scale):
        narrow = (x * 200).to(torch.float8_e4m3fn)
        return narrow.float(), torch._scaled_mm(narrow, w.T, scale, scale * 3, out_dtype=torch.float32)

    x = torch.randn(16, 16)
    x[0, :3] = torch.tensor([464, 465, -inf]) / 200
    assert_all_ours(function, x, torch.randn(16, 16).to(torch.float8_e4m3fn), torch.tensor(0.5), rtol=1e-4, atol=1e-2)


def test_logarithms_are_exact_at_powers_of_their_bases():
    args = torch.exp2(torch.arange(-126.0, 127)), torch.tensor([10.0**n for n in range(11)])
    assert_all_ours(lambda x, y: (x.log2(), y.log10()), *args, rtol=0, atol=0)


def test_inverse_trigonometric_functions():
    def function(x, y):
        return torch.atan2(y[:, None], y), *(
            f(x) for f in (torch.asin, torch.acos, torch.atan, torch.asinh, torch.acosh)
        )

    sizes = torch.tensor([0, 1e-30, 1e-4, 0.3, 0.999999, 1, 1.000001, 7, 1e12, 3e38, inf, nan])
    special = torch.cat([sizes, -sizes])
    assert_all_ours(function, torch.cat([special, torch.randn(200)]), special, rtol=1e-6, atol=1e-38)


@pytest.mark.parametrize("target", ["interpreter", "cpu"])
def test_special_values_of_functions_that_are_spelled_out(target):
    def function(x, n):
        a, b = x[:, None], x
        of_two = a % b, torch.fmod(a, b), a // b, a.abs() ** b, a.clamp(b, b + 1)
        of_integers = n.fmod(7), n.fmod(-7), n % -7, n.div(-7, rounding_mode="trunc"), n // 7, n >> 3, n.sign()
        return (
            *of_two,
            *of_integers,
            *(f(x) for f in (F.mish, torch.sinh, torch.cosh, torch.atanh, torch.trunc, torch.sign)),
        )

    sizes = torch.tensor([0, 1e-6, 0.1, 1, 2.5, 21, 88, 200, inf, nan])
    integers = torch.tensor([-(2**31), -15, -14, 0, 3, 2**31 - 1], dtype=torch.int32)
    assert_all_ours(function, torch.cat([sizes, -sizes]), integers, options={"target": target}, rtol=2e-6, atol=1e-35)


def test_a_jagged_tensor():
    x = torch.nested.nested_tensor([torch.randn(2, 4), torch.randn(3, 4)], layout=torch.jagged)
    assert_all_ours(lambda x, w: F.linear(x, w).sin().values(), x, torch.randn(5, 4))


def test_flex_attention():
    def window(b, h, i, j):
        return (j <= i) & (i - j < 3)

    def function(q, k, v, slopes):
        return flex_attention(q, k, v, lambda s, b, h, i, j: s + slopes[h] * (j - i), mask, enable_gqa=True)

    mask = create_block_mask(window, None, None, 7, 7, "cpu")
    assert_all_ours(function, torch.randn(2, 4, 7, 8), *torch.randn(2, 2, 2, 7, 8), torch.rand(4))


def test_a_long_rows_variance_survives_an_unusual_start():
    x = torch.randn(2, 2**17 + 8) + 1000
    x[:, : 2**13] += 50
    variance = compiled(lambda x: x.var(1), {"target": "cpu"})(x)
    assert_close(variance.double(), x.double().var(1), rtol=1e-5, atol=0)


def test_an_index_beyond_a_slice_is_an_error_though_the_array_goes_on():
    function = compiled(lambda x, at: x.exp()[:3][at], INTERPRETED)
    with pytest.raises(warploom.Error, match="out of"):
        function(torch.ones(8), torch.tensor([4]))


def test_histograms_and_scatters_that_repeat_a_place():
    def function(x, at):
        return x.histc(7, -1, 2), torch.zeros(3).index_put((at,), x, accumulate=True)

    assert_all_ours(function, torch.cat([torch.randn(40), torch.tensor([2, -1, 9])]), torch.randint(-3, 3, (43,)))
