"""Cuts a graph into the pieces that each become a kernel. What fuses within a piece is up to the compiler.

One kernel for a whole model would compile on one core, and once for each layer. So the graph is cut where the least
data is live, such as between a transformer's blocks. That rule looks only near each cut, so equal layers give equal
pieces.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, groupby, pairwise

import torch
from torch.fx import Node

from warploom.torch_backend.flow import Flow
from warploom.torch_backend.nodes import bytes_in, elements_in, hint, producer_of, results_of, tensors_of
from warploom.torch_backend.precision import tf32_switch
from warploom.torch_backend.rules import RULES, attention, convolutions, norms
from warploom.torch_backend.rules.operands import LIGHT, Kind

aten = torch.ops.aten

_BATCHED = (aten.bmm.default, aten.baddbmm.default)
_MOST_PRODUCTS = 6
_MOST_NODES = 160
_MOST_BATCHED_NODES = 80
_SMALL_ELEMENTS = 2**14
# A node with more neighbours than this, such as a learning rate, does not tie them into one piece.
_MOST_NEIGHBOURS = 16
# One tile of a product can hold a row of this many values, and pass it on to the next product.
_WIDEST_TILE = 256

Nodes = list[Node]


def _size_of(node: Node) -> int:
    return max(map(elements_in, tensors_of(node)), default=0)


def _leads_group(node: Node) -> bool:
    """A batch norm counts as a product here. It cannot join the one before it, and layers then share more kernels."""
    return RULES[node.target].kind is Kind.PRODUCT or node.target in norms.OVER_BATCH


class _Cutter:
    """Products and PyTorch's calls are *anchors*, and keep their order. Each other node gets a place among them.

    An anchor's place is even. A node that follows from a product shares its place, since it may become its epilogue.
    The remaining, *loose* nodes get the odd place before their first use.
    """

    def __init__(self, flow: Flow) -> None:
        self._flow = flow
        self._later: dict[Node, Nodes] = defaultdict(list)
        for node in flow.steps:
            for x in flow.earlier[node]:
                self._later[x].append(node)
        self._closed = {node for node in flow.steps if node not in flow.ours or node.target in attention.BACKWARD}
        """The anchors that nothing joins. Attention's gradient is one, so that its speed is judged by itself."""
        anchors = [node for node in flow.steps if node in self._closed or _leads_group(node)]
        self._anchors = {2 * number: node for number, node in enumerate(anchors)}
        self._members: dict[int, Nodes] = defaultdict(list)
        places = self._place_nodes()
        for node in flow.steps:
            self._members[places[node]].append(node)

    def _place_nodes(self) -> dict[Node, int]:
        flow, places = self._flow, {node: place for place, node in self._anchors.items()}
        latest: dict[Node, int] = {}
        as_written, next_anchor = {}, 0
        for node in flow.steps:
            as_written[node] = next_anchor - 1
            next_anchor += 2 * (node in places)
            latest[node] = places.get(node, max((latest[x] for x in flow.earlier[node]), default=-2))
            if latest[node] >= 0 and self._anchors[latest[node]] not in self._closed:
                places[node] = latest[node]
        for node in self._single_row_norms(latest):
            places.pop(node, None)
        for node in reversed(flow.steps):
            uses = [places[user] for user in self._later[node] if user in places]
            if node not in places and uses:
                places[node] = (min(uses) - 1) | 1
        for node in flow.steps:
            if node not in places:
                unbound = next_anchor - 1 if _size_of(node) <= _SMALL_ELEMENTS else as_written[node]
                places[node] = max((places[x] | 1 for x in flow.earlier[node]), default=unbound)
        return places

    def _reduces_one_row(self, node: Node) -> bool:
        if node not in self._flow.ours or RULES[node.target].kind in LIGHT or _leads_group(node):
            return False
        rows = [x for value in self._flow.sources(node) for x in tensors_of(value)]
        return bool(rows) and all(
            x.dim() and _WIDEST_TILE < elements_in(x) == hint(x.shape[-1]) <= _SMALL_ELEMENTS for x in rows
        )

    def _single_row_norms(self, latest: Mapping[Node, int]) -> set[Node]:
        """No product can have such a norm as its epilogue, but the next can work it out for itself."""
        found, anchors = set[Node](), set(self._anchors.values())
        for node in self._flow.steps:
            follows = any(x in found and latest[x] == latest[node] for x in self._flow.earlier[node])
            if node not in anchors and (follows or self._reduces_one_row(node)):
                found.add(node)
        for node in reversed(self._flow.steps):
            is_private = node not in anchors and node not in self._flow.needed and len(self._flow.earlier[node]) == 1
            if is_private and self._later[node] and found.issuperset(self._later[node]):
                found.add(node)
        return found

    def _components(self, nodes: Nodes) -> list[Nodes]:
        """The sets of loose nodes that pass values to each other or read the same array, in an order that can run."""
        flow, leader, stage = self._flow, {node: node for node in nodes}, dict.fromkeys(nodes, 0)

        def find(node: Node) -> Node:
            while leader[node] is not node:
                leader[node] = node = leader[leader[node]]
            return node

        def is_hub(node: Node) -> bool:
            return len(self._later[node]) > _MOST_NEIGHBOURS

        first_reader: dict[tuple[Node, int], Node] = {}
        for node in nodes:
            inside, gathers = [x for x in flow.earlier[node] if x in stage], len(flow.earlier[node]) > _MOST_NEIGHBOURS
            stage[node] = max((stage[x] + (gathers or is_hub(x)) for x in inside), default=0)
            largest = max(map(_size_of, [node, *flow.sources(node)]))
            large = [x for x in flow.sources(node) if _size_of(x) == largest > 1]
            for other in (*inside, *(first_reader.setdefault((x, stage[node]), node) for x in large)):
                if stage[other] == stage[node]:
                    leader[find(other)] = find(node)
        found: dict[Node, Nodes] = defaultdict(list)
        for node in sorted(nodes, key=stage.__getitem__):
            found[find(node)].append(node)
        return [
            batch
            for _, independent in groupby(found.values(), lambda component: stage[component[0]])
            for batch in self._batched(independent)
        ]

    def _batched(self, components: Iterable[Nodes]) -> list[Nodes]:
        """Small components, such as an optimiser's updates, share a call with others of their size."""
        batches: list[Nodes] = []
        open_batches: dict[int, Nodes] = {}
        for component in components:
            size = max(map(_size_of, component))
            if size > _SMALL_ELEMENTS:
                batches.append(component)
            elif size in open_batches and len(open_batches[size]) + len(component) <= _MOST_BATCHED_NODES:
                open_batches[size] += component
            else:
                batches.append(component)
                open_batches[size] = component
        return batches

    def _is_prologue(self, component: Nodes, place: int) -> bool:
        """Whether it is elementwise work that only the product at `place` and its epilogue use, or one row's norm."""
        if any(map(self._reduces_one_row, component)) and all(_size_of(x) <= _SMALL_ELEMENTS for x in component):
            return True
        users = {user for node in component for user in self._later[node]} - set(component)
        is_light = all(RULES[node.target].kind in LIGHT for node in component)
        return is_light and bool(users) and users <= set(self._members[place])

    def _live_bytes(self, places: Sequence[int]) -> list[int]:
        """Before each product and after the last: the bytes of the values that are used on both sides."""
        spans: dict[Node, list[int]] = {}
        for number, place in enumerate(places):
            for node in self._members[place]:
                for value in (*self._flow.sources(node), *results_of(node)):
                    is_earlier = value.op == "call_function" and producer_of(value) is not node
                    spans.setdefault(value, [0 if is_earlier else number, number])[1] = number
        changes = [0] * len(places)
        for value, (first, last) in spans.items():
            size = sum(map(bytes_in, tensors_of(value)))
            changes[first] += size
            changes[last] -= size
        # At the two ends, the products' own operands and result stand in.
        earliest, latest = self._anchors[places[0]], self._anchors[places[-1]]
        read = max((bytes_in(x) for value in self._flow.sources(earliest) for x in tensors_of(value)), default=0)
        return [read, *accumulate(changes[:-1]), bytes_in(tensors_of(latest)[0])]

    def _must_part(self, a: Node, b: Node) -> bool:
        is_apart = any(node.target in norms.OVER_BATCH for node in (a, b))
        return is_apart or b.target in attention.FORWARD or tf32_switch([a]) is not tf32_switch([b])

    def _cut_products(self, places: Sequence[int]) -> Iterator[Sequence[int]]:
        live, anchors = self._live_bytes(places), [self._anchors[place] for place in places]

        def is_cut(n: int) -> bool:
            around = live[n - 1 : n + 2]
            is_chain = _is_narrow(anchors[n - 1]) and anchors[n].target is not aten.convolution.default
            is_least = live[n] == min(around) and not (is_chain and live[n] == max(around))
            # Batched products that make more data, such as attention's scores, are best planned by themselves.
            is_batched = [anchors[at].target in _BATCHED for at in (n - 1, n)]
            opens_batch = is_batched == [False, True] and live[n] < live[n + 1]
            return is_least or opens_batch or self._must_part(anchors[n - 1], anchors[n])

        for first, end in pairwise([0, *filter(is_cut, range(1, len(places))), len(places)]):
            while end - first > _MOST_PRODUCTS:
                cut = min(range(first + _MOST_PRODUCTS, first + 1, -1), key=live.__getitem__)
                yield places[first:cut]
                first = cut
            yield places[first:end]

    def _is_leaf(self, place: int) -> bool:
        """Whether nothing could fuse with that product but its own epilogue, as with a weight's gradient."""
        product, members = self._anchors[place], set(self._members[place])
        is_joined = any(x not in members for node in members - {product} for x in self._flow.earlier[node])
        is_joined = is_joined or product.target in norms.OVER_BATCH
        return not (_is_narrow(product) or is_joined) and all(members.issuperset(self._later[x]) for x in members)

    def _nodes_at(self, places: Iterable[int]) -> Nodes:
        return sorted((node for place in places for node in self._members[place]), key=self._flow.places.__getitem__)

    def _cut_run(self, places: list[int]) -> Iterator[Nodes]:
        """For products with no call of PyTorch's between them."""
        ahead: dict[int, list[Nodes]] = defaultdict(list)
        for place in places:
            for component in self._components(self._members[place - 1]):
                if self._is_prologue(component, place):
                    self._members[place] += component
                else:
                    ahead[place].append(component)
        leaves = set(filter(self._is_leaf, places))
        others = [place for place in places if place not in leaves]
        firsts = [joined[0] for joined in self._cut_products(others)] if others else []
        for first, end in pairwise([places[0], *firsts[1:], places[-1] + 2]):
            covered = range(first, end, 2)
            yield from (component for place in covered for component in ahead[place])
            yield self._nodes_at(place for place in covered if place not in leaves)
            yield from (self._nodes_at([place]) for place in covered if place in leaves)

    def cut(self) -> Iterator[Nodes]:
        def is_product(place: int) -> bool:
            return place in self._anchors and self._anchors[place] not in self._closed

        for are_products, places in groupby(range(0, 2 * len(self._anchors) + 1, 2), is_product):
            if are_products:
                yield from self._cut_run(list(places))
                continue
            for place in places:
                yield from self._components(self._members[place - 1])
                yield self._members[place]


def _is_narrow(product: Node) -> bool:
    """Whether a tile could hold whole rows of its result."""
    result = tensors_of(product)[0]
    return result.dim() > 1 and hint(result.shape[-1]) <= _WIDEST_TILE and product.target not in convolutions.RULES


def cut(flow: Flow, starts: Collection[Node] = ()) -> list[Nodes]:
    """The graph's steps in an order that can run. Each of PyTorch's calls is a list of one.

    Each of `starts` is the first node of its piece.
    """
    steps: list[Nodes] = []
    for nodes in _Cutter(flow).cut():
        for number, node in enumerate(nodes):
            if number % _MOST_NODES == 0 or node in starts:
                steps.append([])
            steps[-1].append(node)
    return steps


def _narrowest_starts(flow: Flow, nodes: Nodes) -> list[tuple[int, Node]]:
    """Between each two heavy nodes: the fewest bytes that a cut must store, and the last node that it can start at."""
    places = {node: number for number, node in enumerate(nodes)}
    last_reads = {x: number for number, node in enumerate(nodes) for x in flow.sources(node)}
    crossing = [0] * len(nodes)
    for value, last in last_reads.items():
        for number in range(places.get(producer_of(value), last) + 1, last + 1):
            crossing[number] += sum(map(bytes_in, tensors_of(value)))
    heavy = [number for number, node in enumerate(nodes) if RULES[node.target].kind not in LIGHT]
    best = [min(range(b, a, -1), key=crossing.__getitem__) for a, b in pairwise(heavy)]
    return [(crossing[number], nodes[number]) for number in best]


def starts_within(flow: Flow, nodes: Nodes) -> Nodes:
    """Where to take a piece apart: near the middle of its heavy nodes, or around the only one. Empty if it has none."""
    if starts := _narrowest_starts(flow, nodes):
        margin = len(starts) // 4
        return [min(starts[margin : len(starts) - margin], key=lambda start: start[0])[1]]
    heavy = [number for number, node in enumerate(nodes) if RULES[node.target].kind not in LIGHT]
    return [node for number in heavy for node in nodes[max(number, 1) : number + 2]]


def heavy_starts(flow: Flow, nodes: Nodes) -> Nodes:
    """Where to take a piece apart so that each part has one heavy node."""
    return [node for _, node in _narrowest_starts(flow, nodes)]
