"""Kernel calls as operators that PyTorch can trace. A kernel goes by its recipe, which holds all of its text."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any

import torch

from warploom import _native
from warploom._errors import Error
from warploom._extents import result_shapes
from warploom._kernel import Kernel, kernel_of_recipe
from warploom._libraries import DTYPE_NAMES


def empty_results(kernel: Kernel, args: Sequence[Any], sizes: Mapping[str, Any] | None) -> list[torch.Tensor]:
    arrays = [x for x, parameter in zip(args, kernel.parameters, strict=False) if parameter.passing != "value"]
    return [
        torch.empty(shape, dtype=getattr(torch, DTYPE_NAMES[result.type]), device=arrays[0].device if arrays else "cpu")
        for result, shape in zip(kernel.parameters[len(args) :], result_shapes(kernel, args, sizes), strict=True)
    ]


def _unpacked(
    layout: str, tensors: Sequence[torch.Tensor], integers: Sequence[int], reals: Sequence[float]
) -> tuple[list[Any], dict[str, Any]]:
    """The arguments and the sizes. `layout` has a letter for each argument's list, and then the names of the sizes."""
    kinds, *names = layout.split(" ")
    lists: dict[str, Iterator[Any]] = {"t": iter(tensors), "i": iter(integers), "r": iter(reals)}
    return [next(lists[kind]) for kind in kinds], dict(zip(names, lists["i"], strict=True))


@torch.library.custom_op("warploom::call", mutates_args=())
def _call(
    recipe: str, layout: str, tensors: Sequence[torch.Tensor], integers: Sequence[int], reals: Sequence[float]
) -> list[torch.Tensor]:
    args, sizes = _unpacked(layout, tensors, integers, reals)
    results = _native.call(kernel_of_recipe(recipe)._program, tuple(args), None, sizes)
    return list(results) if isinstance(results, tuple) else [results]


@_call.register_fake
def _(recipe: str, *operands: Any) -> list[torch.Tensor]:
    return empty_results(kernel_of_recipe(recipe), *_unpacked(*operands))


@torch.library.custom_op("warploom::update", mutates_args=("written",))
def _update(
    recipe: str,
    layout: str,
    tensors: Sequence[torch.Tensor],
    integers: Sequence[int],
    reals: Sequence[float],
    written: Sequence[torch.Tensor],
) -> None:
    """`written` has the `inout` arrays and then the results."""
    kernel = kernel_of_recipe(recipe)
    read, sizes = _unpacked(layout, tensors, integers, reals)
    others, rest = iter(read), iter(written)
    args = tuple(next(rest if p.passing == "inout" else others) for p in kernel.parameters if p.passing != "out")
    _native.call(kernel._program, args, tuple(rest) or None, sizes)


def traced_call(kernel: Kernel, args: Sequence[Any], sizes: Mapping[str, Any] | None) -> list[torch.Tensor]:
    """The results, from an operator that has no gradient."""
    lists: dict[str, list[Any]] = {"t": [], "i": [], "r": []}
    kinds, updated = "", []
    for x, parameter in zip(args, kernel.parameters, strict=False):
        if parameter.passing != "value" and not isinstance(x, torch.Tensor):
            raise Error(f"PyTorch cannot trace the kernel '{kernel.name}' on arrays that are not tensors")
        if parameter.passing == "inout":
            updated.append(x)
            continue
        kinds += "t" if isinstance(x, torch.Tensor) else "i" if isinstance(x, Integral | torch.SymInt) else "r"
        lists[kinds[-1]].append(x)
    layout = " ".join([kinds, *(sizes or ())])
    operands = (
        kernel._recipe,
        layout,
        lists["t"],
        [*lists["i"], *(sizes or {}).values()],
        list(map(float, lists["r"])),
    )
    if not updated and len(kernel.parameters) > len(args):
        return list(_call(*operands))
    results = empty_results(kernel, args, sizes)
    _update(*operands, [*updated, *results])
    return results
