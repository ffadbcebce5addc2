"""A piece's kernel, and the function that stands for it in a compiled graph."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from warploom import _native
from warploom._errors import OverlapError
from warploom._kernel import Kernel, Settings, kernel
from warploom._libraries import CUDA, HIP, HOST, Layout, type_of
from warploom.torch_backend.digits import evaluate
from warploom.torch_backend.nodes import dense_strides, example, hint, is_dense, written_by
from warploom.torch_backend.piece import Piece
from warploom.torch_backend.precision import follows_products, may_approximate, tf32_switch
from warploom.torch_backend.sizes import expression, ordered_symbols, value_of
from warploom.torch_backend.speed import Estimate
from warploom.torch_backend.translation import translate

_Numbers = tuple[int, ...]
_ALIGNED_ADDRESS = 1 << 20
# It skips PyTorch's dispatcher, and autograd does not know its result for a view, so the caller can write to that.
_reinterpret: Callable[..., torch.Tensor] = torch._C._dynamo.guards._reinterpret_tensor  # type: ignore[attr-defined]


@functools.cache
def _kernel(text: str, target: str, emulate: bool, settings: tuple[tuple[str, Any], ...]) -> Kernel:
    return kernel(text, target=target, emulate=emulate, set=dict(settings))


def layout_of(device: torch.device, dtype: torch.dtype, shape: _Numbers, strides: _Numbers, offset: int = 0) -> Layout:
    platform = HOST if device.type == "cpu" else HIP if torch.version.hip else CUDA
    address = _ALIGNED_ADDRESS + offset * dtype.itemsize
    return Layout((address, type_of(dtype), shape, strides, platform, device.index or 0, None))


def _aligned(value: Any) -> Any:
    """Weights that are mapped from a file may start at any byte."""
    return value.clone() if isinstance(value, torch.Tensor) and value.data_ptr() % value.element_size() else value


@dataclass(frozen=True)
class _Shapes:
    """What the values of a graph's symbols decide about a call."""

    sizes: dict[str, int] | None
    numbers: list[int]
    views: list[tuple[int, _Numbers]]
    """The inputs whose axes are split, and their new shapes."""
    results: list[_Numbers]
    reshapes: list[tuple[int, _Numbers, _Numbers]]
    """The results that PyTorch knows by another shape or other strides."""


class Launcher:
    """Serves every piece that has the signature of `piece`."""

    def __init__(self, piece: Piece, target: str | None, emulate: bool, settings: Settings) -> None:
        self._piece, self.translation = piece, translate(piece)
        written = [base for node in piece.nodes for base in written_by(node)]
        settings = {"math": "approximate", **settings} if may_approximate(piece.outputs + written) else settings
        on_host = piece.device.type == "cpu"
        self._make = functools.partial(
            _kernel, self.translation.text, target or ("cpu" if on_host else "auto"), emulate
        )
        self._settings = tuple(settings.items())
        # PyTorch does not compile again when cuDNN's setting changes, so each call asks.
        self._allows_tf32 = None if "tf32" in settings else tf32_switch(piece.nodes)
        rough = {"math": "approximate"} if follows_products(piece.nodes) else {}
        self._rounded_settings = tuple({**rough, **settings, "tf32": True}.items())
        self._rounds = bool(self._allows_tf32 and self._allows_tf32())
        self._outputs = [self._traced_layout(x) for x in piece.outputs]
        numbers = [*self.translation.sizes.values(), *(n for shape, strides in self._outputs for n in shape + strides)]
        self.symbols = ordered_symbols(numbers)

    def _traced_layout(self, value: Any) -> tuple[list[Any], list[Any]]:
        tensor = example(value)
        keeps_strides = value not in self._piece.orders and is_dense(tensor)
        strides = tensor.stride() if keeps_strides else dense_strides(tensor.shape, self._piece.order_of(value))
        return [*map(expression, tensor.shape)], [*map(expression, strides)]

    def _kernel(self, rounds: bool) -> Kernel:
        return self._make(self._rounded_settings if rounds else self._settings)

    def _example(self, hints: dict[Any, int]) -> tuple[tuple[Any, ...], dict[str, int]]:
        """The arguments and the sizes of the call that was traced."""
        piece, translation = self._piece, self.translation
        sizes = {name: value_of(number, hints) for name, number in translation.sizes.items()}
        arguments: list[Any] = []
        for node, axes in zip(piece.inputs, translation.inputs, strict=True):
            if axes is None:
                arguments.append(1)
                continue
            tensor, order = example(node), piece.orders.get(node)
            steps = dense_strides([*map(hint, tensor.shape)], order) if order else map(hint, tensor.stride())
            extents = [[evaluate(extent, sizes) for extent in axis] for axis in axes]
            strides = [
                step * n
                for step, own in zip(steps, extents, strict=True)
                for n in dense_strides(own, [*range(len(own))])
            ]
            shape = tuple(n for own in extents for n in own)
            arguments.append(
                layout_of(piece.device, tensor.dtype, shape, tuple(strides), hint(tensor.storage_offset()))
            )
        return (*arguments, *[sizes.pop(name) for name in translation.passed]), sizes

    def request(self, hints: dict[Any, int]) -> "Request":
        arguments, sizes = self._example(hints)
        results = None
        if not any(axes is not None for axes in self.translation.inputs):
            shapes = _shapes(self.translation, self._outputs, hints).results
            results = tuple(
                layout_of(
                    self._piece.device, example(x).dtype, shape, tuple(dense_strides(shape, [*range(len(shape))]))
                )
                for x, shape in zip(self._piece.outputs, shapes, strict=True)
            )
        return Request(self.translation.text, functools.partial(self._kernel, self._rounds), arguments, results, sizes)

    @functools.cached_property
    def function(self) -> Callable[..., Any]:
        """Takes the piece's inputs and then the values of `symbols`. It gives a list of the outputs."""
        piece, translation, outputs, symbols = self._piece, self.translation, self._outputs, self.symbols
        count, device, allows_tf32 = len(piece.inputs), piece.device, self._allows_tf32
        exact = self._kernel(False)
        rounded = self._kernel(True) if allows_tf32 else exact
        typed = [(n, example(x).dtype) for n, x in enumerate(piece.inputs) if translation.inputs[n] is not None]
        on_host = [
            n for n, x in enumerate(piece.inputs) if translation.inputs[n] is None and torch.is_tensor(example(x))
        ]
        only_read = [n for n, _ in typed if exact.parameters[n].passing == "in"]
        result_types, may_be_unaligned = [example(x).dtype for x in piece.outputs], only_read * (device.type == "cpu")

        @functools.lru_cache(maxsize=4096)
        def shapes_for(*values: int) -> _Shapes:
            return _shapes(translation, outputs, dict(zip(symbols, values, strict=True)))

        def run(*given: Any) -> Any:
            shapes, out = shapes_for(*given[count:]), None
            args: list[Any] = [*given[:count], *shapes.numbers]
            # Some of PyTorch's operators, such as batch norm in 16 bits, give another type than tracing said.
            for n, dtype in typed:
                if args[n].dtype is not dtype:
                    args[n] = args[n].to(dtype)
            for n in on_host:
                args[n] = args[n].item()
            for n in may_be_unaligned:
                args[n] = _aligned(args[n])
            for n, shape in shapes.views:
                args[n] = args[n].view(shape)
            if not typed:
                out = [
                    torch.empty(n, dtype=t, device=device) for n, t in zip(shapes.results, result_types, strict=True)
                ]
            program = (rounded if allows_tf32 and allows_tf32() else exact)._program
            try:
                found = _native.call(program, tuple(args), out, shapes.sizes)
            except OverlapError:  # The caller passed views of one tensor, where tracing saw separate ones.
                args = [x.clone() if n in only_read else x for n, x in enumerate(args)]
                found = _native.call(program, tuple(args), out, shapes.sizes)
            results = [found] if len(result_types) == 1 else [*(found or ())]
            for n, shape, strides in shapes.reshapes:
                results[n] = _reinterpret(results[n], shape, strides, 0)
            return results

        run.__name__ = run.__qualname__ = exact.name
        return run


def _shapes(translation: Any, outputs: Sequence[tuple[list[Any], list[Any]]], symbols: dict[Any, int]) -> _Shapes:
    sizes = {name: value_of(number, symbols) for name, number in translation.sizes.items()}
    views = [
        (n, tuple(evaluate(extent, sizes) for axis in axes for extent in axis))
        for n, axes in enumerate(translation.inputs)
        if axes and any(len(axis) > 1 for axis in axes)
    ]
    results = [tuple(evaluate(extent, sizes) for extent in shape) for shape in translation.outputs]
    reshapes = []
    for n, (given, layout) in enumerate(zip(results, outputs, strict=True)):
        shape, strides = (tuple(value_of(number, symbols) for number in numbers) for numbers in layout)
        if (shape, [*strides]) != (given, dense_strides(given, [*range(len(given))])):
            reshapes.append((n, shape, strides))
    numbers = [sizes.pop(name) for name in translation.passed]
    return _Shapes(sizes or None, numbers, views, results, reshapes)


@dataclass(frozen=True)
class Request:
    """The traced call of a kernel. It holds nothing of PyTorch's, so any thread may use it."""

    text: str
    make: Callable[[], Kernel]
    arguments: tuple[Any, ...]
    results: tuple[Layout, ...] | None
    sizes: dict[str, int]

    def estimate(self) -> Estimate | None:
        """None unless the target is a GPU."""
        found = _native.speed(self.make()._program, self.arguments, self.results, self.sizes)
        return found and Estimate(*found)

    def compile(self) -> None:
        self.make().compile(*self.arguments, out=self.results, sizes=self.sizes)

    def tune(self) -> None:
        self.make().tune(*self.arguments, out=self.results, sizes=self.sizes)
