"""Finds what an attention mask says about positions alone, so that the kernel can skip tiles and load no mask."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from warploom._text.index import Index, size
from warploom.torch_backend.nodes import bytes_in, same_numbers, tensors_of

aten = torch.ops.aten

# For cuDNN, PyTorch turns a boolean mask into an additive one with the lowest `f16` in place of -inf.
_CUDNN_HIDDEN = -65504.0
_COPIES = (aten.alias.default, aten.clone.default, aten.detach.default, aten.expand.default)
_REGROUPINGS = (aten.unsqueeze.default, aten.view.default, aten._unsafe_view.default)
# `a < b` is `b - a - 1 >= 0`: the sign of `a - b`, and what is added.
_COMPARISONS = {aten.le.Tensor: (-1, 0), aten.lt.Tensor: (-1, -1), aten.ge.Tensor: (1, 0), aten.gt.Tensor: (1, -1)}
_SIGNS = {aten.add.Tensor: 1, aten.sub.Tensor: -1}
_MOST_EVALUATED_NODES = 200
_MOST_EVALUATED_BYTES = 2**28
_QUERY, _KEY = size("i"), size("j")


@dataclass(frozen=True)
class Band:
    """Query `i` sees key `j` only if `i - behind <= j <= i + ahead`. None is no bound."""

    behind: int | None = None
    ahead: int | None = None

    @property
    def shows_first_key(self) -> bool:
        """To every query, so that no row is wholly masked."""
        return self.behind is None and (self.ahead is None or self.ahead >= 0)

    def condition(self, i: Index, j: Index) -> str:
        bounds = [] if self.ahead is None else [f"{j} <= {i + self.ahead}"]
        bounds += [] if self.behind is None else [f"{i - self.behind} <= {j}"]
        return f"({' and '.join(bounds)})"


def _shape(node: Node) -> list[Any]:
    return list(node.meta["val"].shape)


def _is_one(extent: Any) -> bool:
    return statically_known_true(extent == 1)


def _origin(node: Node, at: Sequence[Index]) -> tuple[Node, list[Index]]:
    """What computes the element of `node` at `at`, which may broadcast, and the element's subscripts there."""
    shape = _shape(node)
    at = [Index(0) if _is_one(extent) else i for extent, i in zip(shape, at[len(at) - len(shape) :], strict=True)]
    if node.target in _COPIES:
        return _origin(node.all_input_nodes[0], at)
    if node.target in _REGROUPINGS:
        source = node.all_input_nodes[0]
        if same_numbers(*([extent for extent in _shape(x) if not _is_one(extent)] for x in (node, source))):
            moving = iter(i for extent, i in zip(shape, at, strict=True) if not _is_one(extent))
            return _origin(source, [Index(0) if _is_one(extent) else next(moving) for extent in _shape(source)])
    if node.target is aten.slice.Tensor and node.args[2:3] in ((), (0,)) and node.args[4:] in ((), (1,)):
        source = node.all_input_nodes[0]
        # PyTorch aligns a mask's rows by padding their ends and cutting the padding off.
        padding: Any = source.args[1] if source.target is aten.constant_pad_nd.default else None
        if padding and not any(padding[::2]) and same_numbers(shape, _shape(source.all_input_nodes[0])):
            source = source.all_input_nodes[0]
        return _origin(source, at)
    return node, at


def _rounded(number: Any, node: Node) -> Any:
    """`number` as the tensor of `node` holds it."""
    if number is None:
        return None
    with unset_fake_temporarily():
        return torch.tensor(number, dtype=torch.float64, device="cpu").to(node.meta["val"].dtype).item()


def _constant(value: Any) -> Any:
    """The number in every element, or None."""
    if not isinstance(value, Node) or not isinstance(value.meta.get("val"), torch.Tensor):
        return value if isinstance(value, int | float) else None
    node, _ = _origin(value, [Index(0)] * len(_shape(value)))
    name = getattr(getattr(node.target, "overloadpacket", None), "__name__", "")
    if name in ("scalar_tensor", "full", "full_like", "new_full"):
        return _rounded(_constant(node.args[-1]), node)
    return {"zeros": 0, "ones": 1}.get(name.removeprefix("new_").removesuffix("_like"))


def _position(value: Any, at: Sequence[Index]) -> Index | None:
    """An integer element in terms of its subscripts, or None if it is not made of ranges."""
    if type(value) is int:
        return Index(value)
    if not isinstance(value, Node) or getattr(value.meta.get("val"), "dtype", None) != torch.int64:
        return None
    node, at = _origin(value, at)
    if node.target is aten.arange.default:
        return at[0]
    if node.target is aten.arange.start and type(node.args[0]) is int:
        return at[0] + node.args[0]
    if node.target in _SIGNS and not node.kwargs:
        a, b = (_position(x, at) for x in node.args)
        return None if a is None or b is None else a + b * _SIGNS[node.target]
    return None


def _conditions(node: Node, at: Sequence[Index]) -> Iterator[Index | None]:
    """An element is true where each of these is at least 0. None stands for a condition that is not on positions."""
    node, at = _origin(node, at)
    operands: Any = node.args
    if node.meta["val"].dtype != torch.bool:
        yield None
    elif node.target in (aten.bitwise_and.Tensor, aten.logical_and.default):
        for operand in operands:
            yield from _conditions(operand, at)
    elif node.target in _COMPARISONS:
        (sign, offset), (a, b) = _COMPARISONS[node.target], (_position(x, at) for x in operands)
        yield None if a is None or b is None else (a - b) * sign + offset
    elif node.target is aten.tril.default and (diagonal := _diagonal(node)) is not None:
        yield at[-2] - at[-1] + diagonal
        yield from _conditions(operands[0], at)
    elif not _constant(node):
        yield None


def _diagonal(triangle: Node) -> int | None:
    diagonal = triangle.args[1] if len(triangle.args) > 1 else 0
    return diagonal if isinstance(diagonal, int) else None


def _stands_for_booleans(where: Node) -> bool:
    """Whether attention itself made this mask, from the caller's boolean one."""
    sources = where.meta.get("source_fn_stack")
    return bool(sources and sources[-1][1] is torch.nn.functional.scaled_dot_product_attention)


def _means_hidden(where: Node, band: Band, number: Any) -> bool:
    return bool(number == _rounded(_CUDNN_HIDDEN, where)) and _stands_for_booleans(where) and band.shows_first_key


def _additive(node: Node, at: Sequence[Index]) -> tuple[list[Index | None], Any]:
    """The conditions under which a mask adds 0 to a score, and what it adds elsewhere if that is one number."""
    if node.target is aten.where.self and _constant(node.args[1]) == 0:
        return list(_conditions(node.all_input_nodes[0], at)), _rounded(_constant(node.args[2]), node)
    if node.target is aten.triu.default and (diagonal := _diagonal(node)) is not None:
        return [at[-2] - at[-1] + diagonal - 1], _constant(node.args[0])
    return [], None


def _spelled_band(mask: Node) -> tuple[Band, float, bool]:
    node, at = _origin(mask, [size("b"), size("h"), _QUERY, _KEY])
    conditions, elsewhere = _additive(node, at)

    def tightest(difference: Index) -> tuple[int | None, int]:
        limits = [gap.value for c in conditions if c is not None and (gap := c - difference).value is not None]
        return min(limits, default=None), len(limits)

    (behind, lower_bounds), (ahead, upper_bounds) = tightest(_KEY - _QUERY), tightest(_QUERY - _KEY)
    band, whole = Band(behind, ahead), lower_bounds + upper_bounds == len(conditions)
    if whole and _means_hidden(node, band, elsewhere):
        elsewhere = -math.inf
    if elsewhere == -math.inf or (elsewhere is not None and whole and band != Band()):
        return band, elsewhere, whole
    return Band(), -math.inf, False


def _evaluated(mask: Node) -> torch.Tensor | None:
    """Its value, if it has static sizes and depends on no argument of the graph."""
    nodes, waiting = set[Node](), [mask]
    while waiting:
        node = waiting.pop()
        is_pure = isinstance(node.target, torch._ops.OpOverload) and node.target.namespace in ("aten", "prims")
        if not is_pure or node.is_impure() or "empty" in str(node.target) or len(nodes) > _MOST_EVALUATED_NODES:
            return None
        if any(not isinstance(n, int) for x in tensors_of(node) for n in x.shape):
            return None
        if any(bytes_in(x) > _MOST_EVALUATED_BYTES for x in tensors_of(node)):
            return None
        nodes.add(node)
        waiting += [x for x in node.all_input_nodes if x not in nodes]
    values: dict[Node, Any] = {}
    for node in sorted(nodes):
        args, named = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
        values[node] = node.target(*args, **named)  # type: ignore[operator]
    found: torch.Tensor = values[mask]
    return found


def _evaluated_band(mask: Node) -> tuple[Band, float] | None:
    """For a mask that is spelled in any other way, such as with a search for the ends of packed sequences."""
    with unset_fake_temporarily(), torch.no_grad():
        value = _evaluated(mask)
        if value is None or value.dim() < 2 or min(value.shape[-2:]) < 2 or not value.is_floating_point():
            return None
        value = value[tuple(slice(1 if stride == 0 else None) for stride in value.stride()[:-2])]
        queries, keys = (torch.arange(extent, device=value.device, dtype=torch.int32) for extent in value.shape[-2:])
        offsets, elsewhere = keys - queries[:, None], value.min().item()
        seen = offsets[value.flatten(0, -3)[0] == 0 if value.dim() > 2 else value == 0]
        if not seen.numel():
            return None
        least, most = int(seen.min()), int(seen.max())
        if not (value == torch.where((least <= offsets) & (offsets <= most), 0, value.min())).all():
            return None
    return Band(-least if least > 1 - len(queries) else None, most if most < len(keys) - 1 else None), elsewhere


def band_of(mask: Node) -> tuple[Band, float, bool]:
    """A band, the one number that an additive mask adds outside it, and whether the mask does nothing else.

    Only -inf hides a key. Any finite number is outweighed by a score that is high enough.
    """
    if "band_of" not in mask.meta:
        mask.meta["band_of"] = _band_of(mask)
    found: tuple[Band, float, bool] = mask.meta["band_of"]
    return found


def _band_of(mask: Node) -> tuple[Band, float, bool]:
    spelled = _spelled_band(mask)
    if spelled[2] or not (found := _evaluated_band(mask)):
        return spelled
    band, elsewhere = found
    node, _ = _origin(mask, [size("b"), size("h"), _QUERY, _KEY])
    return band, -math.inf if band == Band() or _means_hidden(node, band, elsewhere) else elsewhere, True
