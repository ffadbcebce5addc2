"""`torch.compile(backend="warploom")` and the custom operators, against eager PyTorch."""

import copy
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

import warploom
from tests import ROOT
from tests.support.compare import assert_close
from warploom import torch_backend

INTERPRETED = {"target": "interpreter"}
TOLERANCES = {torch.bfloat16: 2**-6, torch.float16: 2**-9, torch.float32: 2**-14, torch.float64: 2**-40}


@pytest.fixture(autouse=True)
def fresh():
    torch.manual_seed(0)
    torch.compiler.reset()
    torch_backend.report()


def assert_same(actual, expected, tolerance=None):
    pairs = zip(*(x if isinstance(x, tuple | list) else [x] for x in (actual, expected)), strict=True)
    for number, (a, b) in enumerate(pairs):
        assert a.dtype == b.dtype, f"result {number}"
        bound = tolerance or TOLERANCES.get(a.dtype, 0)
        a, b = (x.detach().double() if x.is_floating_point() else x for x in (a, b))
        assert_close(a, b, bound, f"result {number}")


def left_to_pytorch(reports):
    return {name for graph in reports for name, _ in graph.left}


def compare(function, *args, left=(), options=INTERPRETED, tolerance=2**-14):
    """Also holds that only the operators in `left` stay with PyTorch. Returns the graph's report."""
    with torch.no_grad():
        actual = torch.compile(function, backend="warploom", options=options, fullgraph=True)(*args)
        expected = function(*args)
    assert_same(actual, expected, tolerance)
    (graph,) = torch_backend.report()
    assert left_to_pytorch([graph]) == set(left), graph
    return graph


def test_pointwise_operators():
    def function(x, y, n, flag):
        floats = x + y, torch.sub(x, y, alpha=2), 1 - x, x / n, x.abs() ** 1.5, x**3, x.clamp(-0.5, 0.5), x.round()
        activations = F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.relu6(9 * x), F.leaky_relu(x), x.erf()
        integers = n * n * 9, n / 3, n & 5, ~n, n > 2.5, (x * 3).to(torch.int32), flag & ~(x > y), n.maximum(-n)
        return *floats, *activations, *integers, x.masked_fill(flag, -torch.inf), torch.where(flag, x, y), x.half()

    n = torch.randint(1, 100, (4, 1), dtype=torch.int8)
    compare(function, torch.randn(4, 6), torch.randn(6), n, torch.randn(4, 6) > 0)


def test_reductions():
    def function(x, w):
        plain = x.sum(), x.mean((0, 2)), x.amax(1, keepdim=True) - x, (x > 0).sum(-1), x[0, 0, 0].sum(0)
        return *plain, x.softmax(1), x.log_softmax(-1), F.layer_norm(x, (4, 5), w, -w), F.layer_norm(x, (5,))

    compare(function, torch.randn(3, 4, 5), torch.randn(4, 5))


def test_products_and_convolutions():
    def function(a, b, image, w):
        products = (
            a @ b,
            a[0] @ b[0, :, 0],
            torch.baddbmm(a[..., :1] / 0, a, b, beta=0, alpha=2),
            F.linear(a, a[0], b[0, 0, :3]),
        )
        return (
            *products,
            F.conv2d(image, w, w[:, 0, 0, 0], (2, 1), (1, 2), (1, 2)),
            F.conv1d(image[:, :, 0], w[:, :, 0]),
        )

    image = torch.randn(2, 3, 7, 8).contiguous(memory_format=torch.channels_last)
    compare(function, torch.randn(2, 3, 4), torch.randn(2, 4, 5), image, torch.randn(4, 3, 3, 2))


def test_attention_gives_zero_for_a_wholly_masked_row():
    def function(q, k, v, mask):
        plain = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return plain, F.scaled_dot_product_attention(k, k, v, mask, scale=0.3)

    mask = torch.randn(5, 5)
    mask[2] = -torch.inf
    compare(function, torch.randn(2, 5, 4, 8).transpose(1, 2), torch.randn(2, 2, 5, 8), torch.randn(2, 2, 5, 8), mask)


def aligned_as_on_a_gpu(mask):
    return F.pad(torch.where(mask, 0.0, -torch.inf), (0, 2))[..., :6].expand(2, 2, 6, 6)


# A mask from the positions of queries and keys and from data, the condition that it becomes, and whether it is loaded.
MASKS = {
    "causal": (lambda i, j, data: (j + 0 <= i + 0).expand(2, -1, 6, 6), "(i3 <= i2)", False),
    "aligned": (lambda i, j, data: aligned_as_on_a_gpu(i >= j), "(i3 <= i2)", False),
    "an empty row": (lambda i, j, data: j < i, "(i3 <= i2 - 1)", False),
    "window": (lambda i, j, data: (j <= i) & (j > i - 3), "(i3 <= i2 and i2 - 2 <= i3)", False),
    "tril": (lambda i, j, data: torch.ones(6, 6, dtype=torch.bool).tril(1), "(i3 <= i2 + 1)", False),
    "triu": (lambda i, j, data: torch.full((6, 6), -torch.inf).triu(1), "(i3 <= i2)", False),
    "and padding": (lambda i, j, data: (j <= i) & data, "(i3 <= i2)", True),
    "and a slope": (lambda i, j, data: (j <= i) & (i <= j + j), "(i3 <= i2)", False),
    "a running sum": (lambda i, j, data: torch.ones(6).cumsum(0) <= i + 1, "(i3 <= i2)", False),
    "or padding": (lambda i, j, data: (j <= i) | data, None, True),
    "one row for all": (lambda i, j, data: j <= i[:1], None, False),
    "shifted by a slice": (lambda i, j, data: j <= torch.arange(8)[2:, None], "(i3 <= i2 + 2)", False),
    "a mild penalty": (lambda i, j, data: torch.where(j <= i, 0.0, -2.0), None, False),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_made_of_positions_becomes_a_condition(name):
    mask_of, condition, loaded = MASKS[name]

    def function(q, k, v, data):
        return F.scaled_dot_product_attention(
            q, k, v, mask_of(torch.arange(6)[:, None], torch.arange(6)[None, None, None], data)
        )

    args = *torch.randn(3, 2, 2, 6, 8), torch.tensor([0, 1, 1, 0, 1, 1]).bool()
    assert_same(torch.compile(function, backend="warploom", options=INTERPRETED)(*args), function(*args))
    text = torch_backend.report()[0].kernels[-1].text
    assert f"if {condition} else -inf" in text if condition else "else -inf" not in text
    assert ("x3:" in text) == loaded


def test_results_keep_the_strides_that_later_views_need():
    def function(x):
        y = x.permute(2, 0, 1).exp()
        return y, y.permute(1, 2, 0).view(-1).lgamma()

    x = torch.randn(2, 3, 4)
    assert torch.compile(function, backend="warploom", options=INTERPRETED)(x)[0].stride() == function(x)[0].stride()
    torch_backend.report()
    torch.compiler.reset()
    assert "aten.lgamma: not supported" in str(compare(function, x, left={"aten.lgamma"}))


def test_copies_that_only_kernels_read_are_skipped():
    graph = compare(lambda x, y: torch.cat([torch.empty(0), x]) @ y.clone(), torch.randn(3, 4), torch.randn(4, 5))
    assert [call.operators for call in graph.kernels] == [("aten.mm",)]


def test_weights_may_start_at_any_byte():
    w = torch.frombuffer(bytearray(65), dtype=torch.float32, offset=1).view(4, 4).copy_(torch.randn(4, 4))
    compare(lambda x, w: x @ w, torch.randn(3, 4), w)


def test_a_linear_layer_takes_its_epilogue_across_reshapes(path):
    def function(x, w, bias, residual):
        return F.gelu(F.linear(x, w, bias)) + residual

    args = [torch.randn(shape).bfloat16() for shape in ((2, 40, 32), (48, 32), (48,), (2, 40, 48))]
    graph = compare(function, *args, options=path.options, tolerance=2**-6)
    assert [call.operators for call in graph.kernels] == [("aten.addmm", "aten.gelu", "aten.add")]


def test_the_gradients_of_an_activation_and_a_norm_are_each_one_kernel():
    def function(x, w, v):
        h = F.layer_norm(x, (8,), w[0], w[1]) @ w
        return (h * 0.5 * (torch.tanh(h + h**3) + 1)) @ v

    args = [torch.randn(shape).bfloat16().requires_grad_() for shape in ((2, 3, 8), (8, 8), (8, 4))]
    compiled = torch.compile(function, backend="warploom", options=INTERPRETED)
    actual = torch.autograd.grad(compiled(*args).sum(), args)
    expected = torch.autograd.grad(function(*(x.double() for x in args)).sum(), args)
    assert_same(actual, expected, 2**-4)
    calls = [call.operators for call in torch_backend.report()[1].kernels]
    assert any({"aten.mm", "aten.pow", "aten.rsub"} <= set(call) for call in calls), calls
    assert sum("aten.sum" in call for call in calls) == 1, calls


def test_dynamic_shapes_compile_once():
    def function(x, w):
        return F.linear(x, w).relu().softmax(-1).sum(1) / x.shape[1]

    compiled = torch.compile(function, backend="warploom", options=INTERPRETED, dynamic=True)
    for batch, rows in ((2, 3), (7, 11), (3, 2)):
        x, w = torch.randn(batch, rows, 4), torch.randn(5, 4)
        assert_same(compiled(x, w), function(x, w), 2**-14)
    (graph,) = torch_backend.report()
    assert not graph.left


def test_arguments_changed_in_place_and_excluded_operators():
    def function(x, y):
        x[1:] += x[:-1].tanh()
        return y.mul_(2) @ x

    args = torch.randn(4, 4), torch.randn(4, 4)
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    compiled = torch.compile(function, backend="warploom", options=INTERPRETED | {"exclude": ["aten.mm"]})
    assert_same([compiled(*ours), *ours], [function(*theirs), *theirs], 2**-14)
    assert torch_backend.report()[0].left["aten.mm", "excluded"] == 1
    with pytest.raises(Exception, match="no option 'tile'"):
        torch.compile(lambda x: x + 1, backend="warploom", options={"tile": 1})(args[0])


def gradients(module, model, loss_of):
    module.zero_grad()
    loss = loss_of(model)
    loss.backward()
    return [loss, torch.cat([p.grad.flatten() for p in module.parameters() if p.grad is not None])]


@pytest.mark.parametrize("name", ["gpt2", "bert", "resnet18"])
def test_models_match_eager(name):
    from bench.models import SMALL

    model, inputs = SMALL[name]()
    with torch.no_grad():
        assert_same(torch.compile(model, backend="warploom")(*inputs), model(*inputs), 2**-12)
    assert not left_to_pytorch(torch_backend.report())


def test_gpt2_trains_as_in_eager():
    from bench.models import SMALL, language_model_loss

    model, (tokens,) = SMALL["gpt2"]()
    compiled = torch.compile(model.train(), backend="warploom")
    actual, expected = (gradients(model, m, lambda m: language_model_loss(m, tokens)) for m in (compiled, model))
    assert_same(actual, expected, 2**-12)
    reports = torch_backend.report()
    assert [graph.role for graph in reports] == ["forward", "backward"]
    assert not left_to_pytorch(reports)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("bqd,bkd->bqk", [(2, 3, 4), (2, 2, 4)]),
        ("...i,...ij,j", [(3, 1, 2), (2, 2, 3), (1,)]),
        ("iij,k->k", [(2, 2, 3), (2,)]),
        (",ij->", [(), (2, 2)]),
    ],
)
def test_einsum_is_twice_differentiable(subscripts, shapes):
    def function(*operands):
        return warploom.einsum(subscripts, *operands, target="interpreter")

    operands = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert_same(function(*operands), torch.einsum(subscripts, *operands))
    assert torch.autograd.gradcheck(function, operands)
    assert torch.autograd.gradgradcheck(function, operands)


def test_einsum_is_traced():
    def function(a, b):
        return warploom.einsum("ik,kj", a, b, dtype="f64", target="interpreter").sin().sum()

    a, b = torch.randn(3, 4, requires_grad=True), torch.randn(4, 5)
    loss = torch.compile(function, backend="warploom", options=INTERPRETED, fullgraph=True)(a, b)
    assert_same(torch.autograd.grad(loss, a), torch.autograd.grad((a @ b).sin().sum(), a), 2**-14)


def test_a_kernel_becomes_a_custom_operator():
    text = """kernel k(x: f32[N], scale: f32, inout calls: i32[1]) -> (y: f32[2 * N - 1]) {
      y[i] = scale * x[i // 2]
      calls[0] += 1
    }"""
    op = torch_backend.custom_op("tests::stretch", warploom.kernel(text, target="interpreter"))
    x, calls = torch.tensor([1.0, 2.0, 3.0]), torch.zeros(1, dtype=torch.int32)
    torch.library.opcheck(op, (x, 2.0, calls.clone()), test_utils=("test_schema", "test_faketensor"))
    compiled = torch.compile(lambda x: op(x, 2.0, calls) + 1, backend="warploom", options=INTERPRETED, fullgraph=True)
    assert compiled(x).tolist() == [3, 3, 5, 5, 7]
    assert calls.item() == 1


def test_two_processes_train_with_ddp_fsdp_and_tensor_parallelism_and_one_cache(tmp_path):
    environment = os.environ | {"WARPLOOM_CACHE": str(tmp_path / "cache"), "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, ROOT / "tests" / "support" / "distributed_rank.py", tmp_path / "store"]
    ranks = [subprocess.Popen([*command, str(rank)], env=environment) for rank in range(2)]
    try:
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    assert any((tmp_path / "cache").rglob("*"))


def test_tensors_of_no_dimensions_and_conversions_to_bytes():
    def function(x, half, real, big):
        chosen = torch.maximum(x, big), torch.where(x > 3, x, big).float(), torch.where(x > 3, half, big * 1e4).float()
        return *chosen, real.sum(dtype=torch.uint8), x.to(torch.int8).amax().view(1) > big - 100

    x = torch.tensor([1, 2, 100, 114], dtype=torch.uint8)
    compare(function, x, x.half(), torch.tensor([-1.5, 2, -3, 7]), torch.tensor(300))
