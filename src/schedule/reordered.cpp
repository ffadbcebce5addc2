#include "schedule/reordered.h"

#include <algorithm>

#include "analysis/statements.h"

namespace warploom {
namespace {

std::vector<Expr> with_last(std::vector<Expr> list, std::size_t axis) {
  const auto moved = list.begin() + static_cast<std::ptrdiff_t>(axis);
  std::rotate(moved, moved + 1, list.end());
  return list;
}

}  // namespace

std::optional<Reordered> reordered_for(const Expr& element, const Buffer& array, const std::set<std::string>& awkward,
                                       const std::string& wanted, Names& names) {
  const std::vector<Expr> strides = strides_of(array);
  const auto inner = std::ranges::find_if(strides, [](const Expr& stride) { return as_integer(stride) == 1; });
  if (inner == strides.end() || !mentions_any(element->args[inner - strides.begin()], awkward)) return std::nullopt;
  const auto found = std::ranges::find_if(element->args, [&](const Expr& subscript) {
    return mentions(subscript, wanted) && !mentions_any(subscript, awkward);
  });
  if (found == element->args.end()) return std::nullopt;
  const auto axis = static_cast<std::size_t>(found - element->args.begin());
  return Reordered{array, {names.fresh(array.name + "_reordered"), array.type, with_last(array.shape, axis)}, axis};
}

Block through_copy(const Block& block, const Reordered& reordered) {
  return map_expressions(block, [&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) {
      if (node->op != Op::load || node->name != reordered.array.name) return node;
      return load(reordered.copy.name, node->type, with_last(node->args, reordered.axis));
    });
  });
}

Stmt transfer(const Reordered& reordered, bool back, Names& names, const SourceSpan& span) {
  const auto& [array, copy, axis] = reordered;
  std::vector<Expr> indices(array.shape.size());
  std::ranges::generate(indices, [&] { return variable(names.fresh("along")); });
  const Expr own = load(array.name, array.type, indices);
  const Expr copied = load(copy.name, copy.type, with_last(indices, axis));
  const Expr& target = back ? own : copied;
  Stmt nest = {Store{target, back ? copied : own}, span};
  for (std::size_t at = indices.size(); at-- > 0;) {
    const Expr extent = cast(Type::i64, (back ? array : copy).shape[at]);
    For loop = {target->args[at],       constant(Type::i64, 0), extent,
                constant(Type::i64, 1), {std::move(nest)},      LoopKind::map};
    nest = {std::move(loop), span};
  }
  return nest;
}

}  // namespace warploom
