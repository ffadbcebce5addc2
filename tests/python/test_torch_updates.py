"""Updates of a compiled function's arguments happen in place, and mean what they do in eager mode."""

import copy
import random

import pytest
import torch
from torch.testing import assert_close

from tests.support.eager import compiled
from warploom import torch_backend

INTERPRETED = {"target": "interpreter"}


def run_both(function, *args, options=INTERPRETED, **more):
    ours, theirs = copy.deepcopy(args), copy.deepcopy(args)
    assert_close([compiled(function, options, **more)(*ours), *ours], [function(*theirs), *theirs], equal_nan=True)
    return torch_backend.report()[0]


def assign(key):
    def update(cache, at, row):
        cache[key(at)] = row

    return update


# Each writes one row of the cache.
UPDATES = {
    "index": assign(lambda at: (slice(None), at)),
    "slice": assign(lambda at: (slice(None), slice(3, 4))),
    "an index in a selection": assign(lambda at: (1, at)),
    "a slice in a selection": assign(lambda at: (1, slice(-1, None))),
    "index_copy_": lambda cache, at, row: cache.index_copy_(1, at, row.expand(2, 1, 4)),
    "index_add_": lambda cache, at, row: cache.index_add_(1, at, row.expand(2, 1, 4)),
    "scatter_": lambda cache, at, row: cache.scatter_(1, at.expand(1, 1, 4), row[None]),
    "through a reshape": lambda cache, at, row: cache.view(-1, 4).index_put_((at,), row),
    "through a transpose": lambda cache, at, row: cache.transpose(0, 1).index_put_((at,), row),
    "arithmetic": lambda cache, at, row: cache[:, 2].mul_(row),
}


@pytest.mark.parametrize("name", UPDATES)
def test_a_small_update_does_not_copy_the_argument(name):
    def function(cache, at, row):
        before = cache.sum(1)
        UPDATES[name](cache, at, row.sin())
        UPDATES[name](cache, at + 1, row + before[0])
        return before, cache.sum(1)

    graph = run_both(function, torch.randn(2, 37, 4), torch.tensor([5]), torch.randn(1, 4))
    assert not graph.left
    for call in graph.kernels:
        header, body = call.text.split("\n", 1)
        assert "37" not in header.partition("->")[2] and " in 0..37 {" not in body and " in 0..74 {" not in body, (
            call.text
        )


def test_a_value_from_before_an_update_is_kept():
    def function(cache, at, row):
        old, changed = cache.clone(), cache.index_put((at,), row)
        cache.copy_(changed)
        return old + cache, changed

    args = torch.randn(5, 4), torch.tensor([2]), torch.randn(4)
    run_both(function, *args)
    assert compiled(function, INTERPRETED)(*args)[1].data_ptr() != args[0].data_ptr()


def test_arguments_may_overlap_where_the_traced_ones_did_not():
    def shift(target, source):
        target.copy_(source * 2)

    function, x = compiled(shift, INTERPRETED), torch.arange(5.0)
    function(torch.ones(4), torch.ones(4))
    function(x[1:], x[:4])
    assert x.tolist() == [0, 0, 2, 4, 6]


STEPS = [
    lambda a, b, at, kept: a[1:3].copy_(b[:2] + 1),
    lambda a, b, at, kept: a.index_put_((at,), a[:2].clone()),
    lambda a, b, at, kept: a[:, 1].add_(b[2]),
    lambda a, b, at, kept: a.copy_(a.T.clone()),
    lambda a, b, at, kept: a.T[0].index_put_((at,), b[0, :2]),
    lambda a, b, at, kept: a.diagonal().mul_(0.5),
    lambda a, b, at, kept: a.view(-1)[3:9].fill_(0.25),
    lambda a, b, at, kept: a.index_add_(1, at, kept[-1][:, :2]),
    lambda a, b, at, kept: a.sub_(kept[0]),
    lambda a, b, at, kept: kept.append(a.clone()),
    lambda a, b, at, kept: kept.append((a @ b).tanh()),
    lambda a, b, at, kept: kept.append(a.double().float() * kept[-1].sin()),
    lambda a, b, at, kept: kept.append(a.erfc() + kept[0]),
    lambda a, b, at, kept: kept[-1][at].neg_(),
    lambda a, b, at, kept: kept[-1][0].add_(a[1]),
]


def test_random_programs_of_reads_and_updates(long):
    for seed in range(400 if long else 16):
        rng = random.Random(seed)
        program = [(rng.choice(STEPS), rng.random() < 0.3) for _ in range(rng.randint(2, 7))]

        def function(a, b, at, program=program):
            kept = [b.cos()]
            for step, is_swapped in program:
                step(*((b, a) if is_swapped else (a, b)), at, kept)
            return sum(kept) + a

        torch.manual_seed(seed)
        options = {"target": "cpu" if long and seed % 4 == 0 else "interpreter"}
        run_both(function, torch.randn(4, 4), torch.randn(4, 4), torch.tensor([3, 0]), options=options)


@pytest.mark.parametrize("optimiser", [torch.optim.AdamW, torch.optim.SGD])
def test_a_foreach_optimiser_takes_a_call_for_each_size_of_parameter(optimiser):
    torch.manual_seed(0)
    torch.compiler.reset()
    runs = []
    for wrap in (lambda step: torch.compile(step, backend="warploom", options=INTERPRETED), lambda step: step):
        parameters = [torch.full(shape, 0.5, requires_grad=True) for shape in [(3, 4), (4,)] * 2]
        more = {"momentum": 0.9} if optimiser is torch.optim.SGD else {}
        step = wrap(optimiser(parameters, lr=0.1, foreach=True, **more).step)
        for time in range(3):
            for number, parameter in enumerate(parameters):
                parameter.grad = (torch.arange(parameter.numel()).view_as(parameter) + time * number).sin()
            step()
        runs.append((parameters, torch_backend.report()))
    (ours, reports), (theirs, _) = runs
    assert_close(ours, theirs)
    assert not reports[-1].left and len(reports[-1].kernels) == 2


@pytest.mark.parametrize("retains", [False, True])
def test_a_losss_gradient_takes_the_place_of_the_logits_unless_they_are_needed_again(retains):
    def loss(x, w, labels):
        return torch.nn.functional.cross_entropy((x @ w).float(), labels)

    args = torch.randn(40, 8, requires_grad=True), torch.randn(8, 90, requires_grad=True), torch.randint(90, (40,))
    expected, result = torch.autograd.grad(loss(*args), args[:2]), compiled(loss, {})(*args)
    for _ in range(1 + retains):
        assert_close(torch.autograd.grad(result, args[:2], retain_graph=retains), expected)
    assert any("inout" in call.text for call in torch_backend.report()[-1].kernels) != retains
