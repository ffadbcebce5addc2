#include "schedule/cpu/costs.h"

#include <algorithm>
#include <cstdlib>

#include "analysis/loop_forms.h"
#include "common/facts.h"
#include "common/loops.h"
#include "ir/linear.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

constexpr std::int64_t elements_in_a_line = 16;

}  // namespace

std::int64_t Costs::trips(const For& loop) const {
  const Expr count = trip_count(loop, facts.ranges);
  return std::max<std::int64_t>(std::min(estimate(count, values), range_of(count, facts.ranges).high), 1);
}

double Costs::work(const Block& block) const {
  double total = 0;
  for (const Stmt& stmt : block) {
    for (const Expr* expr : expressions_of(stmt)) total += cost_of(*expr);
    const auto* loop = as<For>(stmt);
    const double repeats = loop != nullptr ? static_cast<double>(trips(*loop)) : 1;
    for (const Block* inner : blocks_of(stmt)) total += repeats * work(*inner);
  }
  return total;
}

std::int64_t Costs::stride(const Expr& element, const std::string& index) const {
  const auto buffer = facts.buffers.find(element->name);
  std::int64_t total = 0;
  for (std::size_t axis = 0; axis < element->args.size(); ++axis) {
    const Expr& subscript = element->args[axis];
    if (!mentions(subscript, index)) continue;
    std::int64_t step = coefficient_of(linear_form(subscript), index);
    if (step == 0) step = has_load(subscript) ? elements_in_a_line : 1;
    const std::int64_t if_private = axis + 1 == element->args.size() ? 1 : elements_in_a_line;
    const std::int64_t apart =
        buffer == facts.buffers.end() ? if_private : estimate(buffer->second.strides[axis], values);
    constexpr std::int64_t far = 1 << 28;
    total += std::clamp(step, -far, far) * std::clamp(apart, -far, far);
  }
  return std::abs(total);
}

double Costs::along(const Expr& expr, const std::string& index) const {
  double total = 0;
  visit(expr, [&](const Expr& node) {
    if (node->op == Op::load) total += static_cast<double>(std::min(stride(node, index), elements_in_a_line));
  });
  return total;
}

double Costs::along(const Block& block, const std::string& index) const {
  double total = 0;
  for (const Stmt& stmt : block) {
    if (as<For>(stmt) != nullptr) continue;
    for (const Expr* expr : expressions_of(stmt)) total += along(*expr, index);
    if (const auto* store = as<Store>(stmt)) total += along(store->target, index);
    for (const Block* inner : blocks_of(stmt)) total += along(*inner, index);
  }
  return total;
}

}  // namespace warploom
