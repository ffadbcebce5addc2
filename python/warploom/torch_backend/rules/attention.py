"""PyTorch's fused attention and its gradient, written out as the math."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

from warploom._text.array import Array, Subscripts, computed, integer, is_float
from warploom._text.index import Index
from warploom.torch_backend.digits import exact_quotient
from warploom.torch_backend.nodes import (
    example,
    is_copy,
    is_view,
    named_arguments,
    same_numbers,
)
from warploom.torch_backend.rules.masks import Band, band_of
from warploom.torch_backend.rules.operands import (
    Context,
    Kind,
    Unsupported,
    chosen,
    operand,
    pointwise,
    require,
    rules_of,
)
from warploom.torch_backend.rules.views import reshaped

aten = torch.ops.aten

_MASKS = ("attn_mask", "attn_bias")
_NO_MASK = Band(), -math.inf, True
_FOR_DROPOUT = ("philox_seed", "philox_offset", "cum_seq_q", "cum_seq_k")


def band_in(node: Node) -> tuple[Band, float, bool]:
    """What its mask says about positions, as `band_of` gives it."""
    if "band" not in node.meta:
        masks = [x for name, x in named_arguments(node).items() if name in _MASKS and x is not None]
        node.meta["band"] = band_of(masks[0]) if masks else _NO_MASK
    found: tuple[Band, float, bool] = node.meta["band"]
    return found


def drop_causal_masks(graph: Graph) -> None:
    """Says `is_causal` in place of such a mask. PyTorch's own kernels then skip tiles too, and no mask is saved."""
    for node in graph.nodes:
        if node.target not in (*FORWARD, *BACKWARD):
            continue
        given = named_arguments(node)
        is_square = same_numbers(example(given["query"]).shape[-2:-1], example(given["key"]).shape[-2:-1])
        if band_in(node) == (Band(ahead=0), -math.inf, True) and is_square:
            given |= {name: None for name in _MASKS if name in given} | {"is_causal": True}
            arguments = node.target._schema.arguments
            node.args = tuple(given.pop(a.name, a.default_value) for a in arguments if not a.kwarg_only)
            node.kwargs, node.meta["band"] = given, _NO_MASK


def save_no_copies(joint: Graph) -> None:
    """Keys and values often reach attention through a copy: repeated for each head, or joined to an empty cache. The
    backward pass then copies them again, which in a kernel costs nothing."""
    for node in joint.nodes:
        for x in node.args[:3] if node.target in FORWARD else ():
            chain = [x]
            while is_view(chain[-1]) or is_copy(chain[-1]):
                chain.append(chain[-1].all_input_nodes[0])
            last = max((number for number, x in enumerate(chain) if is_copy(x)), default=-1)
            # An argument may be written before the backward pass.
            for link in chain[: last + 1] if chain[-1].op == "call_function" else ():
                link.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)


def _unread(node: Node) -> Collection[str]:
    return _FOR_DROPOUT + _MASKS * band_in(node)[2]


@dataclass(frozen=True)
class _Attention:
    """The axes are the batch `b`, the keys' heads `h`, the queries' heads `g` for each, and then `i`, `j` and `d`."""

    context: Context
    given: dict[str, Any]
    group: Index

    @staticmethod
    def of(context: Context, args: Any, named: Any) -> "_Attention":
        """PyTorch's fused forms differ in the order of their arguments."""
        schema = context.node.target._schema  # type: ignore[union-attr]
        given = dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | named
        q, k, v = given["query"], given["key"], given["value"]
        require(not given.get("dropout_p"), "dropout")
        require(q.rank == 4 and k.shape[1].same_as(v.shape[1]), "not four-dimensional, or with other heads of values")
        if (group := exact_quotient(q.shape[1], k.shape[1])) is None:
            raise Unsupported("the number of heads varies")
        given["key"], given["value"] = (x.broadcast((q.shape[0], *x.shape[1:])) for x in (k, v))
        return _Attention(context, given, group)

    def grouped(self, x: Array) -> Array:
        """For an array that has the queries' heads."""
        return reshaped(self.context, x, [x.shape[0], self.given["key"].shape[1], self.group, *x.shape[2:]])

    def sum(self, kept: str, *factors: tuple[Array, str]) -> Array:
        return self.context.writer.contract(factors, kept, self.context.carried)

    def sum_where_seen(self, kept: str, scores: Array, other: Array, labels: str) -> Array:
        """As `sum` of something for each score and `other`, without the terms that the band hides."""
        extents = dict(zip("bhgij", scores.shape, strict=True)) | {"d": other.shape[-1]}
        summed = [label for label in extents if label not in kept]
        indices, fold = self.context.writer.fold("sum", [extents[label] for label in summed])

        def element(at: Subscripts) -> str:
            place = dict(zip([*kept, *summed], [*at, *indices], strict=True))
            term = f"{scores.at([place[a] for a in 'bhgij'])} * {other.at([place[a] for a in labels])}"
            return fold(
                term if self.visible == Band() else chosen([self.visible.condition(place["i"], place["j"])], term, "0")
            )

        return computed([extents[label] for label in kept], self.context.carried, element, scores, other)

    @property
    def visible(self) -> Band:
        band, penalty, _ = band_in(self.context.node)
        band = band if penalty == -math.inf else Band()
        if not self.given.get("is_causal"):
            return band
        is_square = self.given["query"].shape[2].same_as(self.given["key"].shape[2])
        require(is_square, "causal, with queries and keys of different lengths")
        return Band(band.behind, min(band.ahead or 0, 0))

    def apply(self, template: str, *operands: Array) -> Array:
        return pointwise(template, self.context.carried, *operands)

    @property
    def scale(self) -> Array:
        if (scale := self.given.get("scale")) is not None:
            return operand(scale, self.context.carried)
        return self.apply("rsqrt({0})", integer(self.given["query"].shape[3]).cast(self.context.carried))

    def scores(self) -> tuple[Array, bool]:
        """And whether a row may be wholly masked."""
        q, k, carried = self.given["query"], self.given["key"], self.context.carried
        scores = self.apply("({0} * {1})", self.sum("bhgij", (self.grouped(q), "bhgid"), (k, "bhjd")), self.scale)
        mask = self.given.get("attn_mask") or self.given.get("attn_bias")
        if mask is not None:
            require(is_float(mask.type), "a boolean mask")
            scores = self.apply("({0} + {1})", scores, self.grouped(mask.broadcast((*q.shape[:3], k.shape[2]))))
        band, penalty, _ = band_in(self.context.node)
        if penalty != -math.inf:
            favoured = computed(scores.shape, "bool", lambda at: band.condition(at[3], at[4]))
            scores = self.apply("({0} + (0 if {1} else {2}))", scores, favoured, operand(penalty, carried))
        if (visible := self.visible) != Band():
            seen = computed(scores.shape, "bool", lambda at: visible.condition(at[3], at[4]))
            scores = self.apply("({0} if {1} else -inf)", scores, seen)
        return self.context.writer.copy(scores, "s"), mask is not None or not visible.shows_first_key


def _forward(context: Context, *args: Any, **named: Any) -> tuple[Array, ...]:
    attention, writer = _Attention.of(context, args, named), context.writer
    v, (scores, may_hide_rows) = attention.given["value"], attention.scores()
    top = writer.copy(writer.reduce("max", scores, [4], context.carried, keep=True), "top")
    weights = writer.copy(attention.apply("exp({0} - {1})", scores, top), "p")
    total = writer.reduce("sum", weights, [4], context.carried, keep=True)
    total = writer.copy(total, "total") if context.needs(1) else total
    weighted = attention.sum("bhgid", (weights.cast(v.type), "bhgij"), (v, "bhjd"))
    results = [attention.apply("({0} / {1})", weighted, total)]
    if context.needs(1):
        require(context.shape_of(1)[2].same_as(scores.shape[3]), "its statistics are padded")
        results.append(attention.apply("({0} + log({1}))", top, total))
    # In PyTorch a wholly masked row is zero.
    if may_hide_rows:
        results = [attention.apply("(0 if {1} == -inf else {0})", result, top) for result in results]
    found = [reshaped(context, result, context.shape_of(number)) for number, result in enumerate(results)]
    # The rest is the state of dropout's generator, which the backward pass takes and then has no use for.
    for value in (example(user) for user in context.node.users if user.args[1] not in (0, 1)):
        is_number = isinstance(value, torch.Tensor) and value.dtype == torch.int64 and not value.dim()
        require(is_number, "its further results are needed")
    return (*found, *[operand(0, "i64")] * (len(example(context.node)) - len(found)))


def _backward(context: Context, *args: Any, **named: Any) -> tuple[Array, ...]:
    attention, writer = _Attention.of(context, args, named), context.writer
    given, carried = attention.given, context.carried
    q, gradient, out = (
        attention.grouped(given[name]) for name in ("query", "grad_out" + "_" * ("grad_out_" in given), "out")
    )
    k, v, statistics = given["key"], given["value"], given["logsumexp"]
    require(context.shape_of(1)[0].same_as(q.shape[0]), "its keys are shared by the batch")
    # Some of PyTorch's forms pad the statistics, or give them a last axis.
    offsets = statistics.viewed((*given["query"].shape[:3], Index(1)), lambda at: at[: statistics.rank])
    scores, may_hide_rows = attention.scores()
    template = "(0 if {0} == -inf else exp({0} - {1}))" if may_hide_rows else "exp({0} - {1})"
    weights = writer.copy(attention.apply(template, scores, attention.grouped(offsets)), "p")
    delta = writer.reduce("sum", attention.apply("({0} * {1})", gradient, out), [4], carried, keep=True)
    spread = attention.sum("bhgij", (gradient, "bhgid"), (v, "bhjd"))
    slopes = attention.apply("({0} * ({1} - {2}))", weights, spread, writer.copy(delta, "delta"))
    slopes = writer.copy(slopes.cast(q.type), "ds")
    of_q = attention.apply("({0} * {1})", attention.sum_where_seen("bhgid", slopes, k, "bhjd"), attention.scale)
    of_k = attention.apply("({0} * {1})", attention.sum_where_seen("bhjd", slopes, q, "bhgid"), attention.scale)
    of_v = attention.sum_where_seen("bhjd", weights.cast(q.type), gradient, "bhgid")
    return reshaped(context, of_q, context.shape), of_k, of_v


_FORMS = ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
FORWARD = [getattr(aten, f"_scaled_dot_product_{form}").default for form in _FORMS]
BACKWARD = [getattr(aten, f"_scaled_dot_product_{form}_backward").default for form in _FORMS]
RULES = {
    **rules_of(Kind.PRODUCT, dict.fromkeys(FORWARD, _forward), unread=_unread, eager_passes=2, eager_arithmetic=3),
    # PyTorch takes two to four times this, but so does the kernel against its estimate.
    **rules_of(Kind.PRODUCT, dict.fromkeys(BACKWARD, _backward), unread=_unread, eager_arithmetic=1),
}
