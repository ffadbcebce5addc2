"""More of the `conv` group: both layouts, few channels, groups, transposed convolutions and gradients."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.timing import Inputs
from bench.tolerance import TOLERANCES
from bench.workloads import DTYPES, Compute, Workload


@dataclass(frozen=True)
class Layer:
    """A convolution from `x` to `y`. Its data gradient, or the transposed convolution, goes the other way."""

    batch: int
    sides: tuple[int, ...]
    channels: int
    filters: int
    taps: int
    stride: int = 1
    padding: int = 1
    dilation: int = 1
    groups: int = 1
    channels_last: bool = True
    type: str = "bf16"

    @property
    def stored(self) -> str:
        return "f32" if self.type == "tf32" else self.type

    @property
    def widths(self) -> tuple[object, object, object]:
        """As written: the channels, the filters, and the channels of one group."""
        return (self.channels, self.filters, self.channels // self.groups) if self.groups > 1 else ("C", "F", "C")

    def small(self) -> "Layer":
        sides = (self.stride * (self.taps // self.stride + 1),) * len(self.sides)
        channels, filters = (self.channels, self.filters) if self.groups > 1 else (3, 4)
        return dataclasses.replace(self, batch=1, sides=sides, channels=channels, filters=filters)

    def each(self, pattern: str) -> list[str]:
        return [pattern.format(n=n, layer=self) for n in range(len(self.sides))]

    def at(self, name: str, first: object, channel: object, places: Sequence[object]) -> str:
        parts = [first, *places, channel] if self.channels_last else [first, channel, *places]
        return f"{name}[{', '.join(map(str, parts))}]"

    def factor(self, element: str) -> str:
        return f"tf32({element})" if self.type == "tf32" else element

    def narrowed(self, side: int) -> int:
        return (side + 2 * self.padding - self.dilation * (self.taps - 1) - 1) // self.stride + 1

    def declared(self, name: str, is_input: bool = True) -> str:
        reach = self.dilation * (self.taps - 1) + 1 - 2 * self.padding
        channels, filters, own = self.widths
        shapes = {
            "x": ("B", channels, self.each("H{n}")),
            "y": ("B", filters, self.each("P{n}" if is_input else f"(H{{n}} - {reach}) // {self.stride} + 1")),
            "w": (filters, own, self.each("{layer.taps}")),
        }
        return f"{name}: {self.at(self.stored, *shapes[name])}"

    def window(self) -> str:
        """The element of `x` that the weight at `f, r, c` meets at the position `p`."""
        group = f"f // {self.filters // self.groups} * {self.channels // self.groups} + " * (self.groups > 1)
        places = self.each("{layer.stride} * p{n} + {layer.dilation} * r{n} - {layer.padding}")
        element = self.at("x", "b", f"{group}c", places)
        return self.factor(f"pad({element}, 0)" if self.padding else element)

    def make(self, name: str, device: str) -> Tensor:
        batch, sides = self.batch, self.sides
        first, channel, places = {
            "x": (batch, self.channels, sides),
            "y": (batch, self.filters, [self.narrowed(side) for side in sides]),
            "w": (self.filters, self.channels // self.groups, [self.taps] * len(sides)),
        }[name]
        shape = [first, *places, channel] if self.channels_last else [first, channel, *places]
        return torch.randn(shape, device=device).to(DTYPES[self.stored])

    def workload(self, kind: str, inputs: str, result: str, body: str, function: Compute) -> Workload:
        """`function` takes and gives PyTorch's order of axes."""

        def eager(*arrays: Tensor) -> Any:
            if not self.channels_last:
                return function(*arrays)
            return function(*(array.movedim(-1, 1) for array in arrays)).movedim(1, -1)

        def reference(*arrays: Tensor) -> Any:
            with torch.backends.cudnn.flags(enabled=False):  # which would spend seconds choosing an algorithm
                return eager(*arrays)

        def make_inputs(device: str, is_small: bool) -> Inputs:
            return tuple((self.small() if is_small else self).make(name, device) for name in inputs)

        notes = {
            f"dilated {self.dilation}": self.dilation > 1,
            f"{self.groups} groups": self.groups > 1,
            "channels first": not self.channels_last,
            self.type: self.type != "bf16",
            kind: bool(kind),
        }
        shape = "x".join(map(str, [self.batch, *self.sides, self.channels]))
        taps = "x".join(self.each("{layer.taps}"))
        points = self.batch * math.prod(self.narrowed(side) * self.taps for side in self.sides)
        return Workload(
            "conv",
            ", ".join([f"{shape} -> {self.filters}", f"{taps}/{self.stride}", *filter(notes.get, notes)]),
            f"kernel conv({', '.join(map(self.declared, inputs))}) -> ({result}) {{\n  {body}\n}}",
            (),
            eager,
            2 * points * self.channels * self.filters // self.groups,
            TOLERANCES[self.type],
            reference,
            make_inputs=make_inputs,
        )


def forward(layer: Layer) -> Workload:
    taps = layer.each("r{n}")
    term = f"{layer.window()} * {layer.factor(layer.at('w', 'f', 'c', taps))}"
    body = f"{layer.at('y', 'b', 'f', layer.each('p{n}'))} = sum({term} for {', '.join(taps)}, c)"
    convolve = getattr(F, f"conv{len(layer.sides)}d")

    def function(x: Tensor, w: Tensor) -> Tensor:
        y: Tensor = convolve(x, w, None, layer.stride, layer.padding, layer.dilation, layer.groups)
        return y

    return layer.workload("", "xw", layer.declared("y", is_input=False), body, function)


def weight_gradient(layer: Layer) -> Workload:
    places = layer.each("p{n}")
    term = f"{layer.window()} * {layer.factor(layer.at('y', 'b', 'f', places))}"
    body = f"{layer.at('w', 'f', 'c', layer.each('r{n}'))} = sum({term} for b, {', '.join(places)})"
    rank = len(layer.sides)
    geometry = [[layer.stride] * rank, [layer.padding] * rank, [layer.dilation] * rank, False, [0] * rank, layer.groups]

    def function(x: Tensor, y: Tensor) -> Tensor:
        # Only its shape and its order of axes matter.
        w = x.new_empty([y.shape[1], *[layer.taps] * rank, x.shape[1] // layer.groups]).movedim(-1, 1)
        w = w if layer.channels_last else x.new_empty(w.shape)
        gradient: Tensor = torch.ops.aten.convolution_backward(y, x, w, None, *geometry, [False, True, False])[1]
        return gradient

    return layer.workload("weight gradient", "xy", layer.declared("w"), body, function)


def transposed(layer: Layer) -> Workload:
    """As a gather, to an array whose sides are `stride` times as long."""
    taps = layer.each("r{n}")
    moved = layer.each("(i{n} + {layer.padding} - r{n})")
    source = layer.at("y", "b", "f", [f"{place} // {layer.stride}" for place in moved])
    term = f"{layer.factor(f'pad({source}, 0)')} * {layer.factor(layer.at('w', 'f', 'c', taps))}"
    divides = " and ".join(f"{place} % {layer.stride} == 0" for place in moved)
    target = layer.at("x", "b", "c", layer.each("i{n}"))
    result = layer.at(layer.stored, "B", layer.widths[0], layer.each("{layer.stride} * P{n}"))
    convolve = getattr(F, f"conv_transpose{len(layer.sides)}d")

    def function(y: Tensor, w: Tensor) -> Tensor:
        x: Tensor = convolve(y, w, None, layer.stride, layer.padding, layer.stride + 2 * layer.padding - layer.taps)
        return x

    body = f"{target} = sum(({term} if {divides} else 0) for {', '.join(taps)}, f)"
    return layer.workload("transposed", "yw", f"x: {result}", body, function)


def suite() -> list[Workload]:
    planes = functools.partial(Layer, channels_last=False)
    return [
        forward(planes(64, (56, 56), 64, 64, 3)),
        forward(planes(64, (14, 14), 256, 256, 3)),
        forward(planes(64, (7, 7), 512, 512, 3)),
        forward(planes(64, (56, 56), 128, 128, 3, stride=2)),
        forward(planes(32, (56, 56), 128, 128, 3, type="tf32")),
        forward(planes(32, (3000,), 128, 512, 3)),
        forward(planes(4, (32, 32, 32), 64, 64, 3)),
        forward(Layer(16, (64, 64), 256, 256, 3, padding=2, dilation=2)),
        forward(Layer(64, (224, 224), 3, 64, 7, stride=2, padding=3)),
        forward(planes(64, (224, 224), 3, 64, 7, stride=2, padding=3)),
        forward(planes(64, (224, 224), 3, 768, 16, stride=16, padding=0)),
        forward(Layer(64, (28, 28), 256, 256, 3, groups=4)),
        forward(Layer(64, (14, 14), 512, 512, 3, groups=32)),
        forward(Layer(64, (56, 56), 128, 128, 3, groups=32)),
        transposed(Layer(64, (32, 32), 128, 256, 4, stride=2)),
        transposed(planes(64, (32, 32), 128, 256, 4, stride=2)),
        transposed(Layer(64, (56, 56), 128, 128, 3, stride=2)),
        transposed(planes(64, (56, 56), 128, 128, 3, stride=2)),
        transposed(Layer(64, (28, 28), 128, 128, 3)),
        weight_gradient(Layer(64, (56, 56), 64, 64, 3)),
        weight_gradient(Layer(64, (14, 14), 256, 256, 3)),
        weight_gradient(planes(64, (28, 28), 128, 128, 3)),
        weight_gradient(Layer(64, (28, 28), 128, 128, 3, type="tf32")),
        weight_gradient(Layer(64, (224, 224), 3, 64, 7, stride=2, padding=3)),
    ]
