#include "emit/data_flow.h"

#include <algorithm>
#include <ranges>

#include "ir/traverse.h"

namespace warploom {
namespace {

/// `name = value`, by a `let`, a store or a loop's bounds.
struct Assignment {
  std::string name;
  Expr value;
};

std::vector<Assignment> assignments_in(const Block& body) {
  std::vector<Assignment> assignments;
  visit(body, [&](const Stmt& stmt) {
    if (const auto* let = as<Let>(stmt)) assignments.push_back({let->name, let->value});
    if (const auto* store = as<Store>(stmt)) assignments.push_back({store->target->name, store->value});
    if (const auto* loop = as<For>(stmt)) assignments.push_back({loop->index->name, loop->begin});
  });
  return assignments;
}

void mark_reaching(const Expr& expr, bool is_data, DataFlow& flow) {
  if (is_data && (expr->op == Op::variable || expr->op == Op::load)) flow.to_data.insert(expr->name);
  for (std::size_t position = 0; position < expr->args.size(); ++position) {
    mark_reaching(expr->args[position], operand_is_data(expr, position, is_data), flow);
  }
}

}  // namespace

bool is_data_source(const Expr& expr, const DataFlow& flow) {
  constexpr std::int64_t hash_multiplier = 1 << 24;  // A factor this large is meant to overflow.
  switch (expr->op) {
    case Op::variable:
    case Op::load: return flow.from_data.contains(expr->name);
    case Op::cast: return is_float(expr->args[0]->type);
    case Op::bitcast: return true;
    case Op::mul:
      return std::ranges::any_of(expr->args, [](const Expr& factor) {
        const std::int64_t value = as_integer(factor).value_or(0);
        return value > hash_multiplier || value < -hash_multiplier;
      });
    default: return false;
  }
}

bool operand_is_data(const Expr& expr, std::size_t position, bool expr_is_data) {
  if (expr->op == Op::load || expr->op == Op::address || is_comparison(expr->op)) return false;
  if (expr->op == Op::select && position == 0) return false;
  return expr_is_data || is_float(expr->type) || expr->name.starts_with("atomic_");
}

DataFlow data_flow_of(const Launch& launch) {
  DataFlow flow;
  std::set<std::string> in_registers;
  visit(launch.body, [&](const Stmt& stmt) {
    const auto* decl = as<Decl>(stmt);
    if (decl != nullptr)
      (decl->buffer.space == Space::registers ? in_registers : flow.from_data).insert(decl->buffer.name);
  });
  visit_expressions(launch.body, [&](const Expr& expr) {
    const bool in_memory = expr->op == Op::load && !in_registers.contains(expr->name);
    if (in_memory || expr->op == Op::address) flow.from_data.insert(expr->name);
  });
  flow.to_data = flow.from_data;
  visit(launch.body, [&](const Stmt& stmt) {
    for (const Expr* expr : expressions_of(stmt)) mark_reaching(*expr, false, flow);
  });

  const std::vector<Assignment> assignments = assignments_in(launch.body);
  const auto is_source = [&](const Expr& expr) { return is_data_source(expr, flow); };
  for (std::size_t known = 0; known != flow.from_data.size() + flow.to_data.size();) {
    known = flow.from_data.size() + flow.to_data.size();
    for (const auto& [name, value] : assignments) {
      if (!flow.from_data.contains(name) && contains(value, is_source)) flow.from_data.insert(name);
    }
    for (const auto& [name, value] : std::views::reverse(assignments)) {
      if (flow.to_data.contains(name)) mark_reaching(value, true, flow);
    }
  }
  return flow;
}

}  // namespace warploom
