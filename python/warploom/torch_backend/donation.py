"""Lets a backward pass write over a large tensor that was saved for it alone, as a loss's gradient does the logits."""

import torch
from torch._guards import TracingContext
from torch.fx import Graph, Node
from torch.multiprocessing.reductions import StorageWeakRef

from warploom.torch_backend.nodes import add_call, bytes_in, elements_in, example, has_known_sizes, is_view, tensors_of
from warploom.torch_backend.rules import RULES
from warploom.torch_backend.rules.operands import Kind
from warploom.torch_backend.rules.views import RESHAPES

aten = torch.ops.aten

# A smaller share of what is saved hardly moves the peak, and an update in place may keep a product from fusing.
_LEAST_SHARE = 0.25


def _is_plain(value: object) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    return all(isinstance(n, int) for n in (*value.shape, *value.stride())) and value.is_contiguous()


def _keeps_places(node: Node, elements: int) -> bool:
    is_elementwise = node.target in RULES and RULES[node.target].kind is Kind.POINTWISE
    if not (is_elementwise or node.target in (*RESHAPES, aten.alias.default, aten.where.self)):
        return False
    return _is_plain(example(node)) and elements_in(example(node)) == elements


def _heir(graph: Graph, saved: Node) -> Node | None:
    """The last value that follows from `saved` elementwise, has its type, and leaves no other use for it."""
    unread, heir = {saved: set(saved.users)}, None
    for node in graph.nodes:
        if not any(x in unread for x in node.all_input_nodes):
            continue
        if not _keeps_places(node, elements_in(example(saved))):
            break
        unread = {x: rest for x, users in unread.items() if (rest := users - {node})}
        if not unread and not is_view(node) and example(node).dtype == example(saved).dtype:
            heir = None if any(user.op == "output" for user in node.users) else node
        unread[node] = set(node.users)
    return heir


def reuse_saved_tensors(graph: Graph) -> None:
    context, inputs = TracingContext.try_get(), graph.find_nodes(op="placeholder")
    donated = context.fw_metadata.bw_donated_idxs if context and context.fw_metadata else None
    tensors = [x for node in inputs for x in tensors_of(node)]
    if not all(x.layout is torch.strided and has_known_sizes(x) for x in tensors):
        return
    total, memories = sum(map(bytes_in, tensors)), [StorageWeakRef(x.untyped_storage()) for x in tensors]
    for saved in (inputs[number] for number in donated or ()):
        value = example(saved)
        is_large = _is_plain(value) and bytes_in(value) >= _LEAST_SHARE * total
        if is_large and memories.count(StorageWeakRef(value.untyped_storage())) == 1 and (heir := _heir(graph, saved)):
            readers = list(heir.users)
            with graph.inserting_before(heir.next):
                shaped = add_call(heir, aten.view.default, heir, list(value.shape))
                add_call(heir, aten.copy_.default, saved, shaped)
                result = add_call(heir, aten.view.default, saved, list(example(heir).shape))
            for reader in readers:
                reader.replace_input_with(heir, result)
