"""Derived gradients against finite differences."""

import re

import numpy as np
import torch
from torch.testing import assert_close

from tests.support.compare import random_inputs


def in_f64(text):
    return re.sub(r"\b(f32|f16|bf16|tf32|f8e4m3|f8e5m2)\b", "f64", text)


def tensors_for(kernel, sizes, seed=0, **given):
    """Seeded arguments in order. The floats require gradients, even those that are passed by value."""
    inputs = random_inputs(kernel, sizes, seed) | given
    tensors = [torch.tensor(np.asarray(x)) for x in inputs.values()]
    by_value = [parameter.passing == "value" for parameter in kernel.parameters]
    return [
        x.requires_grad_() if x.is_floating_point() else x.item() if is_number else x
        for x, is_number in zip(tensors, by_value, strict=False)
    ]


def as_function(kernel, sizes=None):
    """It returns the float results and `inout` arrays, and changes no argument."""

    def function(*args):
        passings = [parameter.passing for parameter in kernel.parameters]
        own = [x.clone() if passing == "inout" else x for x, passing in zip(args, passings, strict=False)]
        results = kernel(*own, sizes=sizes)
        results = () if results is None else results if isinstance(results, tuple) else (results,)
        updated = [x for x, passing in zip(own, passings, strict=False) if passing == "inout"]
        return tuple(x for x in (*results, *updated) if x.is_floating_point())

    return function


def assert_gradient_is_right(kernel, args, sizes=None, twice=False):
    """Both the two passes that autograd runs and the one kernel that `grad` gives."""
    function = as_function(kernel, sizes)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        assert torch.autograd.gradcheck(function, args, fast_mode=True, check_undefined_grad=False)
        if twice:
            assert torch.autograd.gradgradcheck(function, args, fast_mode=True, check_undefined_grad=False)
        results = function(*args)
        seeds = [torch.randn_like(y) for y in results]
    trained = [x for x in args if isinstance(x, torch.Tensor) and x.requires_grad]
    expected = torch.autograd.grad(results, trained, seeds)
    with torch.no_grad():
        found = as_function(kernel.grad(with_results=True), sizes)(*args, *seeds)
        assert_close(found, (*function(*args), *expected))
        assert_close(results, found[: len(results)])
