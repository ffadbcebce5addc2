"""What the back end would run on a GPU, for tensors of full size that are never read."""

import contextlib
from dataclasses import dataclass
from unittest import mock

import torch

from warploom import torch_backend
from warploom.torch_backend import compiler, launch
from warploom.torch_backend.nodes import example, hint
from warploom.torch_backend.sizes import Symbols


@dataclass(frozen=True)
class Planned:
    reports: list
    explanations: list[str]
    """For each call of a kernel, like `sources`."""
    sources: list[str]

    @property
    def left(self):
        return {name: reason for graph in self.reports for name, reason in graph.left}

    @property
    def launches(self):
        return sum(text.count(" blocks of ") for text in self.explanations)

    @property
    def texts(self):
        return [call.text for graph in self.reports for call in graph.kernels]


def unset(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype)


def unset_module(make):
    with torch.device("meta"):
        return make().bfloat16().to_empty(device="cpu")


def planned(function, *args, backward=False, **more):
    explanations, sources = [], []

    def assemble(module, plan):
        hints = Symbols(module.graph).hints()
        for request in (step[1].request(hints) for step in plan.steps if isinstance(step, tuple)):
            text = request.make().explain(*request.arguments, out=request.results, sizes=request.sizes)
            sources.append(request.make().source(*request.arguments, out=request.results, sizes=request.sizes))
            explanations.append(text[text.index("\nLaunches") :])
        return lambda _: [
            torch.empty_strided([*map(hint, x.shape)], [*map(hint, x.stride())], dtype=x.dtype)
            if torch.is_tensor(x)
            else x and hint(x)
            for x in example(module.graph.output_node().args[0])
        ]

    torch.compiler.reset()
    torch_backend.report()
    with (
        mock.patch.object(launch.Request, "compile", lambda _: None),
        mock.patch.object(compiler, "assemble", assemble),
        contextlib.nullcontext() if backward else torch.no_grad(),
    ):
        result = torch.compile(function, backend="warploom", options={"target": "sm_90"}, fullgraph=True, **more)(*args)
        if backward:
            result.backward(torch.empty_like(result))
    return Planned(torch_backend.report(), explanations, sources)
