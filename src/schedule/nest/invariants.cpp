#include "schedule/nest/invariants.h"

#include <algorithm>

#include "analysis/loop_forms.h"
#include "schedule/nest/streams.h"

namespace warploom {
namespace {

/// Each takes a register for every point of a chunk.
constexpr std::size_t most_invariants = 8;

class Hoister {
 public:
  Hoister(const Stmt& loop, Draft& draft) : changing_(definitions_in(loop)), draft_(draft) {
    changing_.merge(effects_of(loop).writes);
  }

  Expr hoist(const Expr& expr) {
    if (is_float(expr->type) && is_invariant(expr)) return named(expr);
    if (expr->op == Op::load || expr->op == Op::call || expr->args.empty()) return expr;
    // A load in an arm of a choice may be out of bounds where the other arm is taken.
    if (expr->op == Op::select || expr->type == Type::boolean) return expr;
    std::vector<Expr> args;
    for (const Expr& arg : expr->args) args.push_back(hoist(arg));
    return with_args(expr, std::move(args));
  }

  Block take_lets() { return std::move(lets_); }

 private:
  [[nodiscard]] bool is_invariant(const Expr& expr) const {
    return contains(expr, [&](const Expr& node) { return is_global_access(node, draft_.facts); }) &&
           !contains(expr, [&](const Expr& node) { return node->op == Op::call || changing_.contains(node->name); });
  }

  Expr named(const Expr& value) {
    const auto known = std::ranges::find(lets_, value, [](const Stmt& stmt) { return as<Let>(stmt)->value; });
    if (known != lets_.end()) return variable(as<Let>(*known)->name, value->type);
    if (lets_.size() == most_invariants) return value;
    const Expr name = draft_.fresh("steady", value->type);
    lets_.push_back(let(name, value));
    return name;
  }

  std::set<std::string> changing_;
  Draft& draft_;
  Block lets_;
};

bool is_sure_to_run(const For* loop, const Ranges& ranges) {
  return is_parallel(*loop) && !bounds_load(*loop) && range_of(trip_count(*loop, ranges), ranges).low > 0;
}

}  // namespace

Block with_invariants_hoisted(const Block& body, Draft& draft) {
  Block result;
  for (Stmt stmt : body) {
    const auto runs = [&](const For* loop) { return is_sure_to_run(loop, draft.facts.ranges); };
    if (as<For>(stmt) != nullptr && std::ranges::all_of(perfect_nest(stmt), runs)) {
      Hoister hoister(stmt, draft);
      Block* innermost = &as<For>(stmt)->body;
      while (innermost->size() == 1 && as<For>(innermost->front()) != nullptr)
        innermost = &as<For>(innermost->front())->body;
      for (Stmt& inner : *innermost) {
        if (auto* store = as<Store>(inner)) store->value = hoister.hoist(store->value);
        if (auto* value = as<Let>(inner)) value->value = hoister.hoist(value->value);
      }
      append(result, hoister.take_lets());
    }
    result.push_back(std::move(stmt));
  }
  return result;
}

}  // namespace warploom
