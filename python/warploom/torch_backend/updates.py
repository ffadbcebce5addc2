"""Turns the updates of a graph's arguments back into updates in place.

Tracing spells `cache[:, at] = x` as a copy of all of `cache` with the change, and a `copy_` of that back at the end.

    before: new = index_put(cache, at, x);  y = f(new);  copy_(cache, new)
    after:  index_put_(cache, at, x);       y = f(cache)
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from warploom.torch_backend.nodes import add_call, example, hint, is_view, named_arguments, same_numbers
from warploom.torch_backend.rules.indexing import IN_PLACE

aten = torch.ops.aten

_VIEW_OF: dict[Any, Any] = {
    aten.slice_scatter.default: aten.slice.Tensor,
    aten.select_scatter.default: aten.select.int,
    aten.diagonal_scatter.default: aten.diagonal.default,
}
_RESHAPES = {aten.view.default, aten._unsafe_view.default, aten.unsqueeze.default, aten.alias.default}
_RESHAPES |= {aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims}
_TRANSPOSES = {aten.t.default, aten.transpose.int, aten.permute.default}


@dataclass(frozen=True)
class _Version:
    """A later value of some memory."""

    before: Node
    """The value that it replaces."""
    writes: bool
    """If not, an update through a view has done its work."""


def _arguments(node: Node) -> dict[str, Any]:
    """Those that say which part of the tensor is meant."""
    defaults = {a.name: a.default_value for a in node.target._schema.arguments}  # type: ignore[union-attr]
    return {name: x for name, x in (defaults | named_arguments(node)).items() if name not in ("self", "src")}


def _permutation(node: Node) -> list[int]:
    rank: int = example(node).dim()
    given: Any = node.args[1:] or (0, -1)
    if node.target is aten.permute.default or not rank:
        return [axis % rank for axis in given[0]] if rank else []
    a, b = (axis % rank for axis in given)
    return [{a: b, b: a}.get(axis, axis) for axis in range(rank)]


def _undoes(node: Node, view: Node) -> bool:
    """Whether `node` puts an updated `view` back where it came from."""
    if node.target in _VIEW_OF:
        return (
            view.target is _VIEW_OF[node.target]
            and view.args[0] is node.args[0]
            and _arguments(view) == _arguments(node)
        )
    if node.target in _TRANSPOSES:
        return view.target in _TRANSPOSES and [_permutation(view)[n] for n in _permutation(node)] == sorted(
            _permutation(node)
        )
    return view.target in _RESHAPES and same_numbers(example(view.args[0]).shape, example(node).shape)


def _history(value: Node) -> Iterator[tuple[Node, dict[Node, _Version]]]:
    """Each earlier value that `value` is an update of, latest first, with the versions that lead from it to `value`."""
    versions: dict[Node, _Version] = {}
    while True:
        yield value, versions
        found = None
        if value.target in _VIEW_OF or value.target in _RESHAPES or value.target in _TRANSPOSES:
            part: Any = value.args[value.target in _VIEW_OF]
            found = next(((view, inner) for view, inner in _history(part) if _undoes(value, view)), None)
        if not (found or value.target in _VIEW_OF or value.target in IN_PLACE):
            return
        before = (found[0] if found else value).all_input_nodes[0]
        versions |= (found[1] if found else {}) | {value: _Version(before, not found)}
        value = before


def _readers(memory: Node, versions: dict[Node, _Version]) -> Iterator[Node]:
    """What needs the elements of one version, other than to update them."""
    for user in memory.users:
        if user in versions:
            if versions[user].writes and any(x is memory for x in tree_leaves((user.args[1:], user.kwargs))):
                yield user
        elif is_view(user):
            yield from _readers(user, versions)
        else:
            yield user


def _is_safe(argument: Node, final: Node, versions: dict[Node, _Version]) -> bool:
    """Whether nothing reads a version once a later one has overwritten it, and none leaves the graph."""
    writes = sorted(node for node, version in versions.items() if version.writes)
    for memory in (argument, *versions):
        overwritten = next((write for write in writes if memory < write), final.graph.output_node())
        if any(reader is not final and not reader < overwritten for reader in _readers(memory, versions)):
            return False
    # Later views were traced with each version's strides.
    return all(_steps(node) == _steps(version.before) for node, version in versions.items())


def _steps(node: Node) -> list[str]:
    return [
        str(stride)
        for extent, stride in zip(example(node).shape, example(node).stride(), strict=True)
        if hint(extent) > 1
    ]


def _write_in_place(graph: Graph, update: Node) -> None:
    target = update.all_input_nodes[0]
    update.replace_all_uses_with(target)
    if update.target in IN_PLACE:
        update.target, update.meta["val"] = IN_PLACE[update.target], example(target)
        return
    with graph.inserting_before(update):
        part = add_call(update, _VIEW_OF[update.target], target, *update.args[2:], **update.kwargs)
    update.meta["val"] = example(part)
    update.target, update.args, update.kwargs = aten.copy_.default, (part, update.args[1]), {}


def update_in_place(graph: Graph) -> None:
    finals = graph.find_nodes(op="call_function", target=aten.copy_.default)
    # Strides and offsets that a graph names are those of the copies.
    names_strides = any("as_strided" in str(node.target) for node in graph.nodes if node.op == "call_function")
    for final in finals:
        argument, value = final.args[:2]
        final.replace_all_uses_with(argument)
        if names_strides or argument.op != "placeholder" or not isinstance(value, Node):
            continue
        versions = next((found for start, found in _history(value) if start is argument), None)
        if not versions or not _is_safe(argument, final, versions):
            continue
        graph.erase_node(final)
        # The latest first, so that each version's readers pass down to the argument.
        for node in sorted(versions, reverse=True):
            if versions[node].writes:
                _write_in_place(graph, node)
            else:
                node.replace_all_uses_with(versions[node].before)
