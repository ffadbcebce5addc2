#include <algorithm>

#include "common/loops.h"
#include "ir/linear.h"
#include "lower/nest/passes.h"

namespace warploom {
namespace {

constexpr std::int64_t words_in_a_block = 4;

/// What is known at a point of the program.
struct RoundSharer {
  Ranges ranges;
  Expr index;         ///< Of the innermost loop, if that is unrolled and counts from 0.
  Substitution lets;  ///< The integers that depend on that index and not on memory.

  Expr share(const Expr& node) const {
    if (node->op != Op::philox) return node;
    Linear base = linear_form(substitute(node->args[1], lets));
    if (coefficient_of(base, index->name) != 1) return node;
    std::erase_if(base.terms, [&](const Linear::Term& term) { return term.factor == index; });
    const Expr first = to_expr(base, Type::i64);
    const Expr seed = substitute(node->args[0], lets);
    if (mentions(first, index->name) || mentions(seed, index->name)) return node;
    const bool aligned = range_of(first, ranges).multiple % words_in_a_block == 0;
    return call("philox_near", Type::i64, {seed, first, cast(Type::i32, index)}, {aligned ? 1 : 0});
  }

  void walk(Block& block) {
    for (Stmt& stmt : block) {
      for (Expr* expr : expressions_of(stmt)) {
        if (index) *expr = rewrite(*expr, [&](const Expr& node) { return share(node); });
      }
      if (const auto* check = as<Check>(stmt)) assume(check->condition, ranges);
      if (const auto* value = as<Let>(stmt); value != nullptr && is_integer(value->value->type)) {
        ranges[value->name] = range_of(value->value, ranges);
        const Expr expanded = substitute(value->value, lets);
        if (index && mentions(expanded, index->name) && !reads_memory(expanded)) lets[value->name] = expanded;
      }
      for (Block* inner : blocks_of(stmt)) inside(stmt).walk(*inner);
    }
  }

  RoundSharer inside(const Stmt& stmt) const {
    const auto* loop = as<For>(stmt);
    if (loop == nullptr) return *this;
    const bool counts = loop->unrolled && spans(*loop, loop->end) && as_integer(loop->end) > 1;
    RoundSharer result = {ranges, counts ? loop->index : Expr(), {}};
    result.ranges[loop->index->name] = range_of(*loop, ranges);
    return result;
  }
};

}  // namespace

Kernel share_random_rounds(Kernel kernel) {
  if (any_node(kernel.body, [](const Expr& node) { return node->op == Op::philox; })) RoundSharer().walk(kernel.body);
  return kernel;
}

}  // namespace warploom
