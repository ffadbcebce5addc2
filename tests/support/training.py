"""A training step of a `bf16` image classifier, compiled and in eager mode."""

import copy
from collections import defaultdict

import torch
import torch.nn.functional as F

from warploom import torch_backend


def _step(model, function, images, labels):
    """The logits, the gradients and the running statistics, by name. The norms' vectors are joined by kind."""
    logits = function(images)
    F.cross_entropy(logits.double(), labels).backward()
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    found = defaultdict(list)
    for name, x in ({"logits": logits} | gradients | dict(model.named_buffers())).items():
        found[name if x.dim() > 1 else name.rpartition(".")[2]].append(x.detach().double().flatten())
    return {name: torch.cat(parts) for name, parts in found.items()}


def assert_resnet_trains(model, images, options):
    """Rounding to `bf16` flips some ReLUs, so no two such runs agree closely. Each is measured against `f64`."""
    model, images = model.bfloat16().train(), images.bfloat16()
    labels = torch.randint(model.fc.out_features, images.shape[:1], device=images.device)
    exact, eager, ours = copy.deepcopy(model).double(), copy.deepcopy(model), copy.deepcopy(model)
    torch.compiler.reset()
    torch_backend.report()
    reference = _step(exact, exact, images.double(), labels)
    theirs = _step(eager, eager, images, labels)
    actual = _step(ours, torch.compile(ours, backend="warploom", options=options, fullgraph=True), images, labels)
    forward, backward = torch_backend.report()
    assert sum(call.operators.count("aten.convolution") for call in forward.kernels) == 20 and backward.kernels

    for name, x in reference.items():
        # A small tensor's error varies more from one rounding to another.
        chance = 5 / x.numel() ** 0.5
        error, eagers_error = (float((run[name] - x).norm() / x.norm()) for run in (actual, theirs))
        # From one batch to another, a layer's error is between 0.7 and 1.4 times eager mode's.
        assert error <= (1.75 + chance) * eagers_error + 2**-9, name
        # Those errors point every way, so they hardly move the part along the reference. A wrong factor does.
        scale, eagers_scale = (float((run[name] * x).sum() / (x * x).sum()) for run in (actual, theirs))
        assert abs(scale - eagers_scale) <= (0.25 + chance) * eagers_error + 2**-9, name
