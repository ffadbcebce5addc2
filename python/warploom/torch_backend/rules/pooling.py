"""ATen's pooling and its gradients."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from warploom._text.array import Array, Subscripts, computed, is_float
from warploom._text.index import Index
from warploom.torch_backend.digits import flatten
from warploom.torch_backend.nodes import example
from warploom.torch_backend.rules.operands import (
    Context,
    Kind,
    chosen,
    inside,
    only_shape_of_self,
    per_axis,
    require,
    rules_of,
)

aten = torch.ops.aten


@dataclass(frozen=True)
class _Window:
    """Along one axis, output `p` reads the inputs `p * stride - padding + r * dilation` for `r` below `taps`."""

    inputs: Index
    outputs: Index
    taps: int
    stride: int
    padding: int = 0
    dilation: int = 1
    counts_padding: bool = False

    def read(self, p: Index, r: Index) -> tuple[Index, list[str]]:
        """An input, and the conditions under which it counts."""
        i = p * self.stride - self.padding + r * self.dilation
        return i, inside(i, self.inputs)

    def count(self, p: Index) -> str:
        """What an average divides by."""
        start, margin = p * self.stride - self.padding, self.padding * self.counts_padding
        if start.at_least(-margin) and (self.inputs + margin).at_least(start + self.taps):
            return str(self.taps)
        return f"(min({start + self.taps}, {self.inputs + margin}) - max({start}, {-margin}))"

    @property
    def readers(self) -> int:
        """The most outputs whose windows span one input."""
        return (self.taps - 1) * self.dilation // self.stride + 1

    def reader(self, i: Index, u: Index) -> tuple[Index, list[str]]:
        """One of those outputs, and the conditions under which it does."""
        p, offset = (i + self.padding) // self.stride - u, (i + self.padding) % self.stride + u * self.stride
        return p, inside(p, self.outputs) + inside(offset, Index((self.taps - 1) * self.dilation + 1))


@dataclass(frozen=True)
class _UnevenWindow:
    """The same for adaptive pooling whose outputs do not divide its inputs."""

    inputs: int
    outputs: int

    def _span(self, p: Index) -> tuple[Index, Index]:
        return p * self.inputs // self.outputs, ((p + 1) * self.inputs + self.outputs - 1) // self.outputs

    @property
    def taps(self) -> int:
        return max(end.constant - start.constant for start, end in map(self._span, map(Index, range(self.outputs))))

    def read(self, p: Index, r: Index) -> tuple[Index, list[str]]:
        start, end = self._span(p)
        return start + r, [f"{start + r} < {end}"]

    def count(self, p: Index) -> str:
        start, end = self._span(p)
        return (end - start).operand

    @property
    def readers(self) -> int:
        return _UnevenWindow(self.outputs, self.inputs).taps

    def reader(self, i: Index, u: Index) -> tuple[Index, list[str]]:
        return _UnevenWindow(self.outputs, self.inputs).read(i, u)


_Windows = Sequence[_Window | _UnevenWindow]


def _extents(context: Context, rank: int) -> list[tuple[Index, Index]]:
    """The inputs and the outputs of each pooled axis, for a pooling or for its gradient."""
    first, result = example(context.node.args[0]).shape, context.example().shape
    inputs, outputs = (result, first) if "backward" in str(context.node.target) else (first, result)
    require(is_float(context.type), "integers")
    return [(context.index(a), context.index(b)) for a, b in zip(inputs[-rank:], outputs[-rank:], strict=True)]


def _even(
    context: Context, rank: int, taps: Any, stride: Any, padding: Any, dilation: Any = 1, counts_padding: bool = False
) -> _Windows:
    geometry = zip(*(per_axis(values, rank) for values in (taps, stride or taps, padding, dilation)), strict=True)
    return [
        _Window(inputs, outputs, count, step, margin, gap, counts_padding)
        for (inputs, outputs), (count, step, margin, gap) in zip(_extents(context, rank), geometry, strict=True)
    ]


def _adaptive(context: Context, rank: int) -> _Windows:
    pairs = _extents(context, rank)
    require(not any(extent.terms for pair in pairs for extent in pair), "its geometry varies")
    return [
        _UnevenWindow(a.constant, b.constant)
        if a.constant % b.constant
        else _Window(a, b, a.constant // b.constant, a.constant // b.constant)
        for a, b in pairs
    ]


def _over(
    context: Context,
    name: str,
    steps: Sequence[tuple[int, Any]],
    term: Callable[[Subscripts, Subscripts], str],
    empty: str,
) -> Callable[[Subscripts], str]:
    """A reduction of `term(at, reached)`. Each axis has a count, and a function from a place and a step to another."""
    rank = len(steps)
    taps, fold = context.writer.fold(name, [Index(count) for count, _ in steps], taps=rank)

    def element(at: Subscripts) -> str:
        found = [step(place, tap) for (_, step), place, tap in zip(steps, at[-rank:], taps, strict=True)]
        conditions = [condition for _, own in found for condition in own]
        return fold(chosen(conditions, term(at, [*at[:-rank], *(place for place, _ in found)]), empty))

    return element


def _reads(windows: _Windows) -> list[tuple[int, Any]]:
    return [(window.taps, window.read) for window in windows]


def _readers(windows: _Windows) -> list[tuple[int, Any]]:
    return [(window.readers, window.reader) for window in windows]


def _divisor(windows: _Windows, at: Subscripts, override: int | None) -> str:
    counts = [window.count(p) for window, p in zip(windows, at[-len(windows) :], strict=True)]
    if override or all(count.isdigit() for count in counts):
        return f"({override or math.prod(map(int, counts))})"
    return f"({' * '.join(counts)})"


def _average(context: Context, x: Array, windows: _Windows, override: int | None = None) -> Array:
    x = x.cast(context.carried)
    total = _over(context, "sum", _reads(windows), lambda _, place: x.at(place), "0")
    return computed(context.shape, x.type, lambda at: f"({total(at)} / {_divisor(windows, at, override)})", x)


def _average_gradient(context: Context, gradient: Array, windows: _Windows, override: int | None = None) -> Array:
    wide = gradient.cast(context.carried)

    def share(_: Subscripts, output: Subscripts) -> str:
        return f"{wide.at(output)} / {_divisor(windows, output, override)}"

    return computed(context.shape, wide.type, _over(context, "sum", _readers(windows), share, "0"), wide)


def _maximum(context: Context, x: Array, windows: _Windows) -> tuple[Array, ...]:
    writer, rank = context.writer, len(windows)
    x = writer.held(x) if context.needs(1) else x
    top = computed(
        context.shape, context.carried, _over(context, "max", _reads(windows), lambda _, p: x.at(p), "-inf"), x
    )
    if not context.needs(1):
        return (top,)
    top, nowhere = writer.copy(top, "top"), "0x7FFFFFFF"
    require(math.prod(extent.value or 1 for extent in x.shape[-rank:]) < 2**31, "its planes are too large")

    def candidate(at: Subscripts, place: Subscripts) -> str:
        is_top = f"({x.at(place)} == {top.at(at)} or {x.at(place)} != {x.at(place)})"
        return chosen([is_top], f"i32({flatten(place[-rank:], x.shape[-rank:])})", nowhere)

    return top, computed(context.shape, "i32", _over(context, "min", _reads(windows), candidate, nowhere), x, top)


def _maximum_gradient(context: Context, gradient: Array, places: Array, windows: _Windows) -> Array:
    wide, rank = gradient.cast(context.carried), len(windows)

    def share(at: Subscripts, output: Subscripts) -> str:
        return chosen([f"{places.at(output)} == {flatten(at[-rank:], context.shape[-rank:])}"], wide.at(output), "0")

    return computed(context.shape, wide.type, _over(context, "sum", _readers(windows), share, "0"), wide, places)


def _average_pool(
    apply: Callable[..., Array],
    rank: int,
    context: Context,
    x: Array,
    taps: Any,
    stride: Any = (),
    padding: Any = 0,
    _ceil_mode: bool = False,
    counts_padding: bool = True,
    override: int | None = None,
) -> Array:
    return apply(context, x, _even(context, rank, taps, stride, padding, 1, counts_padding), override)


def _max_pool(
    rank: int, context: Context, x: Array, taps: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, *_: Any
) -> tuple[Array, ...]:
    return _maximum(context, x, _even(context, rank, taps, stride, padding, dilation))


def _pools(rank: int) -> dict[str, Callable[..., Any]]:
    return {
        f"avg_pool{rank}d": partial(_average_pool, _average, rank),
        f"max_pool{rank}d_with_indices": partial(_max_pool, rank),
        f"_adaptive_avg_pool{rank}d": lambda context, x, _size: _average(context, x, _adaptive(context, rank)),
        f"adaptive_max_pool{rank}d": lambda context, x, _size: _maximum(context, x, _adaptive(context, rank)),
    }


def _gradients(rank: int) -> dict[str, Callable[..., Any]]:
    return {
        f"avg_pool{rank}d": lambda context, g, _x, *more: _average_pool(_average_gradient, rank, context, g, *more),
        f"max_pool{rank}d_with_indices": lambda context, g, _x, *more: _maximum_gradient(
            context, g, more[-1], _even(context, rank, *more[:4])
        ),
        f"_adaptive_avg_pool{rank}d": lambda context, g, _x: _average_gradient(context, g, _adaptive(context, rank)),
        f"adaptive_max_pool{rank}d": lambda context, g, _x, places: _maximum_gradient(
            context, g, places, _adaptive(context, rank)
        ),
    }


POOLS = {getattr(aten, name).default: rule for rank in (2, 3) for name, rule in _pools(rank).items()}
RULES = {
    **rules_of(Kind.REDUCTION, POOLS, eager_passes=6),
    **rules_of(
        Kind.REDUCTION,
        {getattr(aten, f"{name}_backward").default: rule for rank in (2, 3) for name, rule in _gradients(rank).items()},
        unread=only_shape_of_self,
        eager_passes=6,
    ),
}
