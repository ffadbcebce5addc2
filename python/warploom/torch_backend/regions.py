"""Groups a graph's nodes into the regions that each become a kernel. How a region is fused is up to the compiler."""

import operator
from dataclasses import dataclass, field

from torch.fx import Graph, Node

from warploom.torch_backend.operands import Kind
from warploom.torch_backend.translation import RULES, first_result

_MOST_NODES = 48


@dataclass(eq=False)
class Region:
    """It runs in the place of its last node, so it closes once anything outside it uses one of its values."""

    kind: Kind
    nodes: list[Node] = field(default_factory=list)
    open: bool = True


def _can_join(region: Region, node: Node, kind: Kind) -> bool:
    if not region.open or kind is Kind.PRODUCT:
        return False
    if region.kind is Kind.PRODUCT and kind is not Kind.POINTWISE:
        return False
    if region.kind is Kind.REDUCTION:
        return True
    # What is broadcast or gathered would be computed many times.
    shape = str(first_result(node).shape)
    return kind is Kind.REDUCTION or all(
        str(x.meta["val"].shape) == shape for x in node.all_input_nodes if x in region.nodes
    )


def find_regions(graph: Graph, supported: set[Node]) -> list[list[Node]]:
    region_of: dict[Node, Region] = {}
    for node in graph.nodes:
        sources = list(dict.fromkeys(region_of[x] for x in node.all_input_nodes if x in region_of))
        if node.target is operator.getitem and sources:
            continue
        joined = Region(RULES[node.target].kind) if node in supported else None
        # The latest first, so that the product that was just computed gets the epilogue.
        for source in sorted(sources, key=lambda region: max(region.nodes), reverse=True):
            fits = joined is not None and len(joined.nodes) + len(source.nodes) < _MOST_NODES
            if joined and fits and _can_join(source, node, RULES[node.target].kind) and _can_merge(joined, source):
                joined.nodes += source.nodes
                joined.kind = joined.kind if source.kind is Kind.POINTWISE else source.kind
            else:
                source.open = False
        if joined is not None:
            joined.nodes += [node, *(user for user in node.users if user.target is operator.getitem)]
            region_of |= dict.fromkeys(joined.nodes, joined)
    return [sorted(region.nodes) for region in dict.fromkeys(region_of.values())]


def _can_merge(a: Region, b: Region) -> bool:
    """A product keeps a kernel to itself and its epilogue."""
    kinds = {a.kind, b.kind}
    return Kind.PRODUCT not in kinds or Kind.POINTWISE in kinds
