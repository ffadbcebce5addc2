"""PyTorch's own samples of its operators through the back end, forward and backward, against eager mode."""

import contextlib
import functools
import itertools
import random
import warnings

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from warploom import torch_backend
from warploom.torch_backend.decompositions import decompositions
from warploom.torch_backend.rules import RULES

DTYPES = [torch.float32, torch.bfloat16]
SHARES = 64
# The error allowed in an element, relative to that element, and beyond it for sums that cancel.
TOLERANCES = {torch.float64: (2**-44, 2**-44), torch.float32: (2**-19, 2**-19), torch.float16: (2**-9, 2**-16)}
TOLERANCES[torch.bfloat16] = (2**-6, 2**-16)
# The samples' scores reach the hundreds, and half a unit in the last place of a score is its weight's relative error.
ATTENTION_TOLERANCE = 2**-15
_COPIES = {torch.ops.aten.clone, torch.ops.aten._to_copy}
_TAKEN = {op.overloadpacket for op in (*RULES, *decompositions()) if not op.is_view} - _COPIES
_TAKEN |= {torch.ops.aten.native_batch_norm}
_COPYING = {"clone", "contiguous", "to", "bfloat16", "bool", "byte", "char", "double", "float", "half", "int", "long"}
# These may take equal values in any order.
_ORDERING = {"sort", "argsort", "msort", "topk"}
# These leave their results unset, read memory outside their arguments, or compile CUDA of their own.
_LEFT_OUT = ("empty", "new_empty", "resize", "as_strided", "jiterator")


@functools.cache
def operators():
    # Importing PyTorch's test support seeds its generator, and forbids later changes to `torch.backends`.
    with torch.backends.__allow_nonbracketed_mutation(), torch.random.fork_rng(devices=[]), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch.testing._internal import common_methods_invocations as samples
    # Dynamo compiles nothing inside this wrapper of attention and the random operators. `_outcome` sets the seed.
    samples.wrapper_set_seed = lambda op, *args, **named: op(*args, **named)
    return [op for op in samples.op_db if not op.name.startswith(_LEFT_OUT)]


class _Calls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.add(function)
        return function(*args, **(kwargs or {}))


def _is_float(x):
    return isinstance(x, torch.Tensor) and x.is_floating_point() and x.layout == torch.strided


def _outcome(function, arguments, backward, dtype=None, mode=None):
    """The results, the arguments afterwards and the gradients, on copies of the arguments with the same strides."""

    def copy(x):
        if x.layout != torch.strided:
            return x.detach()
        wanted = dtype if dtype and x.is_floating_point() else x.dtype
        memory = torch.empty(0, dtype=x.dtype, device=x.device).set_(x.untyped_storage()).to(wanted, copy=True)
        return (
            memory.as_strided(x.shape, x.stride(), x.storage_offset())
            .detach()
            .requires_grad_(backward and x.requires_grad)
        )

    arguments = tree_map_only(torch.Tensor, copy, arguments)
    arguments = tree_map_only(
        torch.dtype, lambda named: dtype if dtype and named.is_floating_point else named, arguments
    )
    torch.manual_seed(0)
    mode = mode or contextlib.nullcontext()
    with mode:
        results = [x for x in tree_leaves(function(*arguments)) if isinstance(x, torch.Tensor)]
    tensors = [x for x in tree_leaves(arguments) if isinstance(x, torch.Tensor)]
    ends, starts = [x for x in results if _is_float(x) and x.requires_grad], [x for x in tensors if x.requires_grad]
    gradients = []
    if ends and starts:
        # Eighths are the same numbers in every type.
        weights = [(torch.arange(y.numel(), device=y.device) * 7 % 17 / 8 - 1).view(y.shape).to(y.dtype) for y in ends]
        with mode:
            gradients = torch.autograd.grad(ends, starts, weights, materialize_grads=True)
    return [x.detach().to_dense() for x in (*results, *tensors, *gradients)]


def _difference(actual, eager, exact, least):
    """Each element must be close to eager mode's, or about as close to `f64` as eager mode's are."""
    if (actual.dtype, actual.shape) != (eager.dtype, eager.shape):
        return f"is {actual.dtype}{list(actual.shape)}, not {eager.dtype}{list(eager.shape)}"
    if actual.is_complex():
        actual, eager, exact = *(torch.view_as_real(x.resolve_conj()) for x in (actual, eager)), None
    right = actual == eager
    if actual.dtype in TOLERANCES and actual.numel():
        relative, absolute = (max(tolerance, least) for tolerance in TOLERANCES[actual.dtype])
        right |= torch.isclose(actual.double(), eager.double(), relative, absolute, equal_nan=True)
        if exact is not None and exact.shape == eager.shape:
            eagers_error = (eager.double() - exact).abs().nan_to_num(0, 0).max().item()
            right |= torch.isclose(
                actual.double(), exact.double(), relative, absolute + 4 * eagers_error, equal_nan=True
            )
    if right.all():
        return None
    return f"has {actual[~right][:3].tolist()} for {eager[~right][:3].tolist()}, in {int((~right).sum())} places"


def _fault(function, arguments, backward, eager, exact, least, **options):
    torch.compiler.reset()
    try:
        actual = _outcome(torch.compile(function, **options), arguments, backward)
    except Exception as error:
        return f"raises {type(error).__name__}: {str(error)[:300]}"
    differences = enumerate(_difference(*triple, least) for triple in zip(actual, eager, exact, strict=True))
    return next((f"tensor {number} {difference}" for number, difference in differences if difference), None)


def _check_sample(op, sample, backward, options):
    """Whether a kernel ran, and what went wrong."""
    call = op.op

    def function(first, args, named):
        return call(first, *args, **named)

    if (
        op.name in _ORDERING
        and not sample.kwargs.get("stable")
        and len(sample.input.detach().unique()) < sample.input.numel()
    ):
        return False, None
    arguments = sample.input, sample.args, sample.kwargs
    calls = _Calls()
    try:
        eager = _outcome(function, arguments, backward, mode=calls)
    except RuntimeError:  # Eager mode lacks it for this type, or has no gradient.
        return False, None
    if op.name not in _COPYING and not any(f.overloadpacket in _TAKEN for f in calls.seen):
        return False, None
    exact = [None] * len(eager)
    least = ATTENTION_TOLERANCE if "attention" in op.name else 0
    if not any(torch.Tag.nondeterministic_seeded in f.tags and "attention" not in f.name() for f in calls.seen):
        with contextlib.suppress(RuntimeError):
            exact = _outcome(function, arguments, backward, torch.float64)
    elif _is_float(sample.input):
        # `f64` would draw other numbers, so nothing shows how far eager mode's rounding of terms near 1 has moved it.
        least = max(least, torch.finfo(sample.input.dtype).eps)
    torch_backend.report()
    fault = _fault(function, arguments, backward, eager, exact, least, backend="warploom", options=options)
    reports = torch_backend.report()
    ran = any(graph.kernels for graph in reports)
    fault = fault or next((reason for graph in reports for _, reason in graph.left if "refused" in reason), None)
    if fault and "refused" in fault:
        return ran, fault
    # What goes wrong with no back end at all is PyTorch's own.
    if fault and _fault(function, arguments, backward, eager, exact, least, backend="aot_eager"):
        return False, None
    return ran, fault


def check_operator(op, dtype, device, options, most=None, seed=0):
    """How many runs reached a kernel, and their faults. `most` limits the samples, and leaves out empty ones."""
    if not op.supports_dtype(dtype, device):
        return 0, []
    differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes(device)
    torch.manual_seed(0)
    samples = list(enumerate(op.sample_inputs(device, dtype, requires_grad=differentiable)))
    if most:
        samples = [(n, s) for n, s in samples if not isinstance(s.input, torch.Tensor) or s.input.numel()]
    count, faults = 0, []
    for number, sample in random.Random(seed).sample(samples, min(most or len(samples), len(samples))):
        for backward in [False, True][: 1 + differentiable]:
            ran, fault = _check_sample(op, sample, backward, options)
            count += ran
            if fault:
                faults.append(f"{op.full_name} in {dtype}, sample {number}{', backward' * backward}: {fault}")
    return count, faults


def assert_share_matches_eager(share, device, options, long):
    """One of `SHARES` parts of the operators. Without `long`, random samples up to the first that reaches a kernel."""
    chosen = operators()[share::SHARES] if long else random.Random(share).sample(operators(), len(operators()))
    total, faults = 0, []
    with (
        warnings.catch_warnings(),
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        torch._inductor.config.patch(fallback_random=True),
    ):
        warnings.simplefilter("ignore")
        for op, dtype in itertools.product(chosen, DTYPES if long else [DTYPES[share % 2]]):
            count, found = check_operator(op, dtype, device, options, None if long else 1, share)
            total, faults = total + count, faults + found
            if total and not long:
                break
    assert not faults, "\n".join(faults)
    if long and not total:
        pytest.skip("the back end takes none of these operators")
    assert total, "no sample reached a kernel"
