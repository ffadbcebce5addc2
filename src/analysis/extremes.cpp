#include <algorithm>

#include "analysis/passes.h"

namespace warploom {
namespace {

int accesses_in(const Block& block, const std::string& array) {
  int count = 0;
  visit_expressions(block, [&](const Expr& node) { count += node->op == Op::load && node->name == array ? 1 : 0; });
  return count;
}

/// For `if condition { target = value }`, where the condition compares those two.
std::optional<Store> as_extreme(const Expr& condition, const Expr& target, const Expr& value) {
  if (condition->op != Op::less && condition->op != Op::less_equal) return std::nullopt;
  const bool is_max = condition->args == std::vector{target, value};
  if ((!is_max && condition->args != std::vector{value, target}) || mentions(value, target->name)) return std::nullopt;
  const Op op = is_max ? Op::max : Op::min;
  // A NaN fails the comparison, where `max` would keep it.
  const Type type = value->type;
  return Store{target, is_float(type) ? select(equal(value, value), value, identity_of(op, type)) : value, op};
}

/// `bool(a | b)` of two booleans as `a or b`, and likewise `&`. Any other value as it is.
Expr as_logical(const Expr& value) {
  if (value->op != Op::not_equal || as_integer(value->args[1]) != 0) return value;
  const Expr& bits = value->args[0];
  const auto is_flag = [](const Expr& arg) { return arg->op == Op::cast && arg->args[0]->type == Type::boolean; };
  if ((bits->op != Op::bit_or && bits->op != Op::bit_and) || !std::ranges::all_of(bits->args, is_flag)) return value;
  return binary(bits->op == Op::bit_or ? Op::logical_or : Op::logical_and, bits->args[0]->args[0],
                bits->args[1]->args[0]);
}

/// For `flag = flag or value` and `flag = flag and value`.
std::optional<Store> as_flag(const Store& store) {
  const Expr value = as_logical(store.value);
  const bool is_or = value->op == Op::logical_or;
  if (!is_or && value->op != Op::logical_and) return std::nullopt;
  const auto self = std::ranges::find(value->args, store.target);
  if (self == value->args.end()) return std::nullopt;
  const Expr& other = value->args[self == value->args.begin() ? 1 : 0];
  // The flag may be what keeps a bad element from being read.
  const bool is_lazy = self == value->args.begin() && value == store.value;
  const auto is_element = [](const Expr& node) { return node->op == Op::load && !node->args.empty(); };
  if (mentions(other, store.target->name) || (is_lazy && contains(other, is_element))) return std::nullopt;
  return Store{store.target, other, is_or ? Op::max : Op::min};
}

/// For `flag = true` and `flag = false`. An array's fixed element is left alone: a store past the end is how a program
/// reports a fault.
std::optional<Store> as_raised_flag(const Store& store) {
  const std::vector<Expr>& at = store.target->args;
  if (!at.empty() && std::ranges::all_of(at, [](const Expr& e) { return as_integer(e).has_value(); })) return {};
  return Store{store.target, store.value, as_integer(store.value) == 1 ? Op::max : Op::min};
}

std::optional<Store> as_update(const Stmt& stmt, bool is_conditional) {
  const auto* branch = as<If>(stmt);
  if (branch != nullptr && (branch->then.size() != 1 || !branch->otherwise.empty())) return std::nullopt;
  const auto* store = as<Store>(branch != nullptr ? branch->then[0] : stmt);
  if (store == nullptr || store->combine) return std::nullopt;
  const Expr& value = store->value;
  if (branch != nullptr) return as_extreme(branch->condition, store->target, value);
  if (is_conditional && value->type == Type::boolean && as_integer(value)) return as_raised_flag(*store);
  if (value->op != Op::select) return as_flag(*store);
  if (value->args[2] == store->target) return as_extreme(value->args[0], store->target, value->args[1]);
  return is_integer(value->type) && value->args[1] == store->target && value->args[0]->op == Op::less
             ? as_extreme(less(value->args[0]->args[1], value->args[0]->args[0]), store->target, value->args[2])
             : std::nullopt;
}

/// `loops` are those around the block.
void recognise_in(Block& block, std::vector<const For*>& loops, bool is_conditional) {
  for (Stmt& stmt : block) {
    std::optional<Store> update = as_update(stmt, is_conditional);
    const auto returns = [&](const For* loop) {
      return !mentions(update->target, loop->index->name) || std::ranges::any_of(update->target->args, has_load);
    };
    const auto loop = update ? std::find_if(loops.rbegin(), loops.rend(), returns) : loops.rend();
    if (loop != loops.rend() && !bounds_mention(**loop, {update->target->name}) &&
        accesses_in((*loop)->body, update->target->name) == accesses_in({stmt}, update->target->name)) {
      stmt.node = std::move(*update);
      continue;
    }
    const auto* inner_loop = as<For>(stmt);
    if (inner_loop != nullptr) loops.push_back(inner_loop);
    for (Block* inner : blocks_of(stmt)) recognise_in(*inner, loops, inner_loop == nullptr);
    if (inner_loop != nullptr) loops.pop_back();
  }
}

}  // namespace

Kernel recognise_extremes(Kernel kernel) {
  std::vector<const For*> loops;
  recognise_in(kernel.body, loops, false);
  return kernel;
}

}  // namespace warploom
