#include "schedule/patch/functions.h"

#include <algorithm>
#include <limits>

#include "schedule/nest/streams.h"

namespace warploom {
namespace {

using LowerBounds = std::map<std::string, double>;

/// A bound that the value is at least, unless it is NaN. Only those from 0 up are told apart.
double least_value(const Expr& value, const LowerBounds& lets) {
  const std::vector<Expr>& args = value->args;
  const auto of = [&](std::size_t place) { return least_value(args[place], lets); };
  const auto plus = [](double a, double b) { return std::min(a, b) < 0 ? -1 : std::max(a, b); };
  switch (value->op) {
    case Op::constant: return value->real;
    case Op::variable: return lets.contains(value->name) ? lets.at(value->name) : -1;
    case Op::mul: return args[0] == args[1] ? 0 : -1;
    case Op::fma: return args[0] == args[1] ? plus(0, of(2)) : -1;
    case Op::add: return plus(of(0), of(1));
    case Op::max: return std::max(of(0), of(1));
    case Op::abs: return 0;
    default: return -1;
  }
}

void find_normal_roots(Block& block, LowerBounds lets) {
  for (Stmt& stmt : block) {
    for (Expr* expr : expressions_of(stmt)) {
      *expr = rewrite(*expr, [&](const Expr& node) {
        const bool is_normal = node->op == Op::rsqrt && node->type == Type::f32 &&
                               least_value(node->args[0], lets) >= std::numeric_limits<float>::min();
        return is_normal ? call("rsqrt_of_normal", Type::f32, node->args) : node;
      });
    }
    if (const auto* value = as<Let>(stmt); value != nullptr && value->value->type == Type::f32)
      lets[value->name] = least_value(value->value, lets);
    for (Block* inner : blocks_of(stmt)) find_normal_roots(*inner, lets);
  }
}

}  // namespace

Block with_repeated_functions_named(Block run, Draft& draft) {
  const std::set<std::string> written = effects_of(run).writes;
  const auto changes = [&](const Expr& part) { return part->op == Op::call || written.contains(part->name); };
  std::vector<Expr> seen;
  std::vector<Expr> repeated;
  visit_expressions(run, [&](const Expr& node) {
    if (!may_branch(node) || contains(node, changes) || std::ranges::count(repeated, node) > 0) return;
    (std::ranges::count(seen, node) > 0 ? repeated : seen).push_back(node);
  });
  if (repeated.empty()) return run;
  std::vector<std::pair<Expr, Expr>> named;
  const std::function<Expr(const Expr&)> by_name = [&](const Expr& node) {
    const auto found = std::ranges::find(named, node, &std::pair<Expr, Expr>::first);
    if (found != named.end() || node->args.empty()) return found != named.end() ? found->second : node;
    std::vector<Expr> args;
    std::ranges::transform(node->args, std::back_inserter(args), by_name);
    return with_args(node, std::move(args));
  };
  Block result;
  for (Stmt& stmt : run) {
    std::vector<Expr> first_here;
    for (const Expr* expr : expressions_of(stmt)) {
      visit_certain(*expr, [&](const Expr& node) {
        if (std::erase(repeated, node) > 0) first_here.push_back(node);
      });
    }
    for (auto node = first_here.rbegin(); node != first_here.rend(); ++node) {
      const Expr name = draft.fresh(std::string(name_of((*node)->op)) + "_value", (*node)->type);
      result.push_back(let(name, by_name(*node)));
      named.emplace_back(*node, name);
    }
    append(result, map_expressions({std::move(stmt)}, by_name));
  }
  return result;
}

Block with_normal_roots(const Block& body) {
  Block result = body;
  find_normal_roots(result, {});
  return result;
}

}  // namespace warploom
