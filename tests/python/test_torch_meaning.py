"""A compiled function means what it does in eager mode."""

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from tests.support import eager, paths
from tests.support.eager import assert_as_eager, compiled
from tests.support.training import assert_resnet_trains
from warploom import torch_backend
from warploom.torch_backend import precision
from warploom.torch_backend.rules import masks

INTERPRETED = {"target": "interpreter"}
HALVES = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
TRAINING = pytest.mark.parametrize("training", [False, True], ids=["inference", "training"])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


DRAWS = [
    torch.randn_like,
    torch.rand_like,
    lambda x: torch.randint_like(x, 1000),
    lambda x: torch.empty_like(x).uniform_(),
    lambda x: torch.empty_like(x).normal_(),
    lambda x: torch.empty_like(x).exponential_(),
    lambda x: torch.empty_like(x).cauchy_(),
    lambda x: torch.empty_like(x).geometric_(0.1),
    lambda x: torch.empty_like(x).log_normal_(),
    lambda x: torch.empty_like(x).bernoulli_(0.5),
    lambda x: torch._sample_dirichlet(x.detach()),
    lambda x: F.rrelu(-x, training=True),
    lambda x: F.dropout(x),
    lambda x: F.gumbel_softmax(x),
]


@TRAINING
def test_equal_random_calls_are_independent(training):
    function = compiled(lambda x: [(draw(x) - draw(x)) * x for draw in DRAWS], INTERPRETED)
    differences = function(torch.ones(64, requires_grad=training))
    assert [number for number, difference in enumerate(differences) if not difference.any()] == []


def test_calls_of_another_library_are_not_merged():
    noise = torch.library.custom_op(
        "tests::noise", lambda x: torch.rand_like(x), mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    noise.register_fake(torch.empty_like)
    assert compiled(lambda x: noise(x) - noise(x), INTERPRETED)(torch.ones(8)).all()


def test_equal_work_is_done_once():
    compiled(lambda x: (x @ x).sin() + (x @ x).cos(), INTERPRETED)(torch.ones(2, 2))
    assert sum(call.operators.count("aten.mm") for call in torch_backend.report()[0].kernels) == 1


@TRAINING
def test_each_result_has_its_own_memory_and_can_be_written(training):
    def function(x):
        def results():
            reshaped = (x @ x).view(-1) * 2, x.T + 1, F.layer_norm(x, (3,))
            return x.max(0).values, x.sort().values[1], torch.var_mean(x, 0)[0], x + 1, x.clone(), *reshaped

        return *results(), *results()

    x = torch.randn(3, 3, requires_grad=training)
    actual, expected = compiled(function, INTERPRETED)(x), function(x)
    for number, result in enumerate(actual):
        assert_close(result, expected[number])
        result.zero_()
    assert x.all()


@TRAINING
@pytest.mark.parametrize("target", ["interpreter", "cpu"])
def test_numbers_that_compare_equal_stay_apart(target, training):
    def function(x, n):
        zeros = 1 / (x * 0.0), 1 / (x * -0.0), 1 / torch.full_like(x, 0.0), 1 / torch.full_like(x, -0.0), 1 / -(x - x)
        return *zeros, (n + 1) * 100, (n + 1.0) * 100, ((n > 0) + True) * 2, ((n > 0) + 1) * 2

    assert_as_eager(
        function, (torch.ones(3, requires_grad=training), torch.ones(3, dtype=torch.int8) * 2), {"target": target}
    )


@HALVES
@pytest.mark.parametrize("path", [paths.INTERPRETER, paths.CPU, paths.SM_90], ids=str)
def test_operands_are_promoted_as_in_eager(dtype, path):
    eager.check_promotion(dtype, "cpu", path.options)


@pytest.mark.parametrize("path", [paths.CPU, paths.SM_90], ids=str)
def test_a_scaled_softmax_of_a_masked_row_is_finite(path):
    def function(x, bias):
        return ((x + bias) * 0.3).softmax(-1), ((x + bias) / 0.3).log_softmax(-1)

    args = torch.randn(3, 40), torch.tensor([[0], [-1e30], [1e30]])
    assert_close(compiled(function, path.options)(*args), function(*args))


def test_a_size_is_promoted_as_a_number():
    x = torch.full((257,), 3.0, dtype=torch.bfloat16)
    assert_as_eager(lambda x: (x * len(x), x - len(x), x / len(x)), (x,), INTERPRETED, dynamic=True)


def test_nan_in_scalars_and_ignored_operands():
    eager.check_nan_in_scalars_and_ignored_operands("cpu", INTERPRETED)


@pytest.mark.parametrize("path", [paths.CPU, paths.SM_90], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_layer_norm_of_offset_rows(dtype, path):
    eager.check_layer_norm_of_offset_rows(dtype, "cpu", path.options)


@pytest.mark.parametrize("name", eager.FINITE_MASKS)
@pytest.mark.parametrize("value", [-65504.0, -1e5, -1e30])
def test_a_finite_mask_is_added(value, name):
    eager.check_finite_mask(name, value, torch.float32, "cpu", INTERPRETED)


def test_a_finite_mask_is_added_in_a_fused_kernel():
    eager.check_finite_mask("triu", -1e5, torch.bfloat16, "cpu", paths.SM_90.with_settings(sweep="on").options)


def test_the_mask_that_attention_makes_of_booleans_is_told_from_the_callers():
    def function(q, seen):
        return F.scaled_dot_product_attention(q, q, q, seen), torch.where(seen, 0.0, -65504.0)

    def inspect(module, _inputs):
        wheres = module.graph.find_nodes(op="call_function", target=torch.ops.aten.where.self)
        assert list(map(masks._stands_for_booleans, wheres)) == [True, False]
        return module

    torch.compiler.reset()
    backend = torch._dynamo.backends.common.aot_autograd(fw_compiler=inspect)
    torch.compile(function, backend=backend, fullgraph=True)(torch.ones(1, 1, 4, 8), torch.eye(4).bool())


@HALVES
def test_batch_norm_trains(dtype):
    eager.check_batch_norm_trains(dtype, "cpu", INTERPRETED)


def test_a_size_that_tracing_only_guessed_stays_with_pytorch():
    value = torch.tensor(1.0, requires_grad=True)
    function = compiled(lambda x, at, value: x.index_fill(1, at, value), INTERPRETED)
    function(torch.ones(2, 5), torch.tensor([2, 1, 4, 2]), value).sum().backward()
    assert value.grad == 6


def test_a_small_resnet_trains_in_bf16():
    from bench.models import resnet18

    model, (images,) = resnet18(8, 40, 4)
    assert_resnet_trains(model, images, INTERPRETED)


def test_products_and_convolutions_each_follow_their_own_tf32_setting():
    with FakeTensorMode():
        x = torch.empty(2, 2, 2, device="cuda")
        graph = make_fx(lambda x: (torch.bmm(x, x), torch.conv1d(x, x), x * x))(x).graph
    product, convolution, elementwise = (precision.tf32_switch([node]) for node in graph.output_node().all_input_nodes)
    assert elementwise is None
    assert (product(), convolution()) == (False, True)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert (product(), convolution()) == (False, False)
    with torch.backends.cudnn.flags(enabled=False, allow_tf32=True):
        assert not convolution()
    try:
        torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision = "ieee", "tf32"
        assert (product(), convolution()) == (True, False)
    finally:
        torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision = "tf32", "none"


def test_a_decomposed_operator_stays_as_wide_as_its_neighbours():
    def divergence(p, q):
        return F.kl_div(p.log(), q, reduction="batchmean")

    args = [torch.rand(8, 4096).softmax(-1).bfloat16() for _ in "pq"]
    assert_close(compiled(divergence, {})(*args).double(), divergence(*(x.double() for x in args)), rtol=2**-7, atol=0)


@pytest.mark.parametrize("side", [20, 70, 300])
def test_a_16_bit_batch_norm_survives_an_offset_and_an_outlier_that_comes_first(side):
    def norm(x):
        return F.batch_norm(x, None, None, training=True)

    x = torch.randn(2, 3, side, side)
    x[:, 0] += 100
    x[0, 1, 0, 0] = 1e4
    assert_close(compiled(norm, {})(x.bfloat16()).float(), norm(x.bfloat16().float()), rtol=2**-7, atol=2**-9)


def test_only_what_follows_from_a_product_shares_its_roughness():
    def follows(function):
        graph = make_fx(function)(torch.ones(2, 2), torch.ones(2, 2)).graph
        return precision.follows_products([node for node in graph.nodes if node.op == "call_function"])

    assert follows(lambda x, w: (x @ w).tanh() + x)
    assert not follows(lambda x, w: x @ w + x.tanh())


LONG_NORMS = {
    "layer": lambda x: F.layer_norm(x, x.shape[-1:]),
    "rms": lambda x: F.rms_norm(x, x.shape[-1:], eps=1e-5),
    "group": lambda x: F.group_norm(x, 1),
    "instance": F.instance_norm,
    "batch": lambda x: F.batch_norm(x, None, None, training=True),
}


@pytest.mark.parametrize("name", LONG_NORMS)
def test_the_gradient_of_a_long_f16_norm_does_not_underflow(name):
    def gradient(function, x):
        return torch.autograd.grad(function(x.requires_grad_()), x, seed.to(x.dtype))[0].double()

    x, seed = (torch.randn(1, 2, 160000) * 30).half(), torch.randn(1, 2, 160000).half()
    expected = gradient(LONG_NORMS[name], x.double())
    assert_close(gradient(compiled(LONG_NORMS[name], {}), x), expected, rtol=2**-8, atol=2**-12)


def test_functions_that_the_tracer_spells_otherwise():
    eager.check_functions_that_the_tracer_spells_otherwise("cpu", INTERPRETED)
