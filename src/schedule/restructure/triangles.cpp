#include <algorithm>

#include "analysis/loop_forms.h"
#include "ir/linear.h"
#include "schedule/restructure/passes.h"

namespace warploom {
namespace {

/// The inner map, counted from the outer one's index, if every subscript that has its own index adds that one.
std::optional<For> counted_from(const For& outer, For inner) {
  const std::string& row = outer.index->name;
  if (inner.kind != LoopKind::map || !spans(inner, inner.end) || !has_loop(inner.body) ||
      coefficient_of(linear_form(inner.end), row) != -1)
    return std::nullopt;
  const Expr first = simplify(outer.index - linear_form(inner.end).constant);
  inner.body = simplify(substitute(inner.body, {{inner.index->name, inner.index - first}}));
  const auto has_both = [&](const Expr& subscript) {
    return mentions(subscript, row) && mentions(subscript, inner.index->name);
  };
  if (any_node(inner.body,
               [&](const Expr& node) { return node->op == Op::load && std::ranges::any_of(node->args, has_both); }))
    return std::nullopt;
  std::tie(inner.begin, inner.end) = std::pair(first, simplify(inner.end + first));
  return inner;
}

}  // namespace

Block straighten_triangles(Block host, Restructuring& /*context*/) {
  host = rewrite(host, [](Stmt stmt) -> Block {
    auto* outer = as<For>(stmt);
    For* inner =
        outer != nullptr && outer->kind == LoopKind::map && outer->body.size() == 1 ? as<For>(outer->body[0]) : nullptr;
    if (inner == nullptr || inner->kind != LoopKind::map || !has_loop(inner->body) || has_binding(stmt))
      return {std::move(stmt)};
    *inner = counted_from(*outer, *inner).value_or(*inner);
    // A triangle without its diagonal gets back its empty last row, so that it and its mirror image lie in one square.
    const bool lacks_row = spans(*outer, outer->end) && as_integer(inner->step) == 1 &&
                           as_integer(simplify(inner->begin - outer->index)) == 1 &&
                           as_integer(simplify(inner->end - outer->end)) == 1;
    if (lacks_row) outer->end = inner->end;
    return {std::move(stmt)};
  });
  return host;
}

}  // namespace warploom
