"""ATen's convolutions and their weights' gradients. An input's gradient is itself a convolution."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from warploom._text.array import Array, Subscripts, computed, is_float
from warploom._text.index import Index
from warploom.torch_backend.nodes import example, hint, named_arguments
from warploom.torch_backend.rules.operands import (
    Context,
    Kind,
    Rule,
    along,
    chosen,
    inside,
    per_axis,
    pointwise,
    require,
)

aten = torch.ops.aten


@dataclass(frozen=True)
class _Geometry:
    axes: list[tuple[int, ...]]
    """The stride, the padding and the dilation of each."""
    groups: int

    @staticmethod
    def of(context: Context, rank: int, stride: Any, padding: Any, dilation: Any, groups: Any) -> "_Geometry":
        require(is_float(context.type), "integers")
        require(isinstance(groups, int), "its geometry varies")
        return _Geometry(list(zip(*(per_axis(x, rank) for x in (stride, padding, dilation)), strict=True)), groups)

    def padded(self, x: Array, image: Index, channel: Index, positions: Subscripts, taps: Subscripts) -> str:
        """What a tap of a window reads."""
        steps = zip(positions, taps, self.axes, strict=True)
        places = [p * stride + r * gap - padding for p, r, (stride, padding, gap) in steps]
        conditions = [
            condition
            for place, extent, (_, padding, _) in zip(places, x.shape[2:], self.axes, strict=True)
            for condition in (inside(place, extent) if padding else ())
        ]
        return chosen(conditions, x.at([image, channel, *places]), "0")

    def in_group(self, channel: Index, channels: Index, member: Index, members: Index) -> Index:
        """On the other side of the weights, that member of the group that `channel` is in."""
        return member if self.groups == 1 else channel // (channels // self.groups) * members + member


def _plain(context: Context, x: Array, w: Array, geometry: _Geometry) -> Array:
    rank = x.rank - 2
    (*taps, member), fold = context.writer.fold("sum", [*w.shape[2:], w.shape[1]], rank + (geometry.groups > 1))

    def element(at: Subscripts) -> str:
        channel = geometry.in_group(at[1], w.shape[0], member, w.shape[1])
        return fold(f"{geometry.padded(x, at[0], channel, at[2:], taps)} * {w.at([at[1], member, *taps])}")

    return computed(context.shape, context.carried, element, x, w)


def _transposed(context: Context, x: Array, w: Array, geometry: _Geometry) -> Array:
    rank, members = x.rank - 2, w.shape[0] // geometry.groups
    (*taps, member), fold = context.writer.fold("sum", [*w.shape[2:], members], rank + (geometry.groups > 1))

    def element(at: Subscripts) -> str:
        channel = geometry.in_group(at[1], context.shape[1], member, members)
        places, on_grid, within = [], [], []
        for i, r, extent, (stride, padding, gap) in zip(at[2:], taps, x.shape[2:], geometry.axes, strict=True):
            offset = i + padding - r * gap
            places.append(offset // stride)
            on_grid += [f"{offset % stride} == 0"] * (stride > 1)
            within += inside(places[-1], extent)
        pixel = chosen(within, x.at([at[0], channel, *places]), "0")
        weight = w.at([channel, at[1] if geometry.groups == 1 else at[1] % w.shape[1], *taps])
        return fold(chosen(on_grid, f"{pixel} * {weight}", "0"))

    return computed(context.shape, context.carried, element, x, w)


def is_depthwise(node: Node) -> bool:
    given = example(named_arguments(node))
    return bool(given["groups"] > 1 and [*map(hint, given["weight"].shape[:2])] == [given["groups"], 1])


def _with_channels_last(context: Context, w: Array) -> Array:
    """A thread of a depthwise convolution takes neighbouring channels, and needs their weights side by side."""
    packed = context.writer.declare("weights", context.carried, w.shape, [*range(1, w.rank), 0])
    context.writer.store(packed, w, "+=")  # Analysis would see through a plain copy, and drop it.
    return packed


def _convolution(
    context: Context,
    x: Array,
    w: Array,
    bias: Array | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    _output_padding: Sequence[int],
    groups: int,
) -> Array:
    require(x.rank == w.rank, "it has no batch")
    geometry = _Geometry.of(context, x.rank - 2, stride, padding, dilation, groups)
    if is_depthwise(context.node) and context.order_of(context.node.all_input_nodes[0])[-1] == 1:
        w = _with_channels_last(context, w)
    total = (_transposed if transposed else _plain)(context, x, w, geometry)
    if bias is None:
        return total
    return pointwise("({0} + {1})", total.type, total, along(bias, 1, x.rank).cast(total.type))


def _weight_gradient(
    context: Context,
    gradient: Array,
    x: Array,
    _w: None,
    _bias_shape: Any,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    _output_padding: Sequence[int],
    groups: int,
    wanted: Sequence[bool],
) -> tuple[None, Array]:
    require(list(wanted) == [False, True, False], "it gives several gradients")
    geometry, shape = _Geometry.of(context, x.rank - 2, stride, padding, dilation, groups), context.shape_of(1)
    coarse, fine = (x, gradient) if transposed else (gradient, x)
    (*positions, image), fold = context.writer.fold("sum", [*coarse.shape[2:], coarse.shape[0]], x.rank - 2)

    def element(at: Subscripts) -> str:
        pixel = geometry.padded(fine, image, geometry.in_group(at[0], shape[0], at[1], shape[1]), positions, at[2:])
        return fold(f"{coarse.at([image, at[0], *positions])} * {pixel}")

    return None, computed(shape, context.carried, element, coarse, fine)


def _only_shape_of_weight(_node: Node) -> Collection[str]:
    return ("weight",)


RULES = {
    aten.convolution.default: Rule(Kind.PRODUCT, _convolution, eager_passes=3, eager_arithmetic=1.7),
    aten.convolution_backward.default: Rule(
        Kind.PRODUCT, _weight_gradient, unread=_only_shape_of_weight, eager_passes=3, eager_arithmetic=2
    ),
}
