#include "emit/interrupts.h"

#include <algorithm>
#include <limits>
#include <set>

#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// In statements run. Beside an iteration this long, a poll costs nothing.
constexpr double long_iteration = 256;
constexpr double long_loop = 1 << 20;

double most_trips(const For& loop) {
  const Range span = range_of(simplify(loop.end - loop.begin), {});
  const auto step = as_integer(loop.step);
  if (step.value_or(0) == 0) return std::numeric_limits<double>::max();
  return std::max(static_cast<double>(*step > 0 ? span.high : span.low) / static_cast<double>(*step), 1.0);
}

double most_statements(const Block& block) {
  double count = 0;
  for (const Stmt& stmt : block) {
    const auto* loop = as<For>(stmt);
    const auto* effect = as<Call>(stmt);
    count += effect != nullptr && effect->call->name.ends_with("outer_products") ? long_iteration : 1;
    for (const Block* inner : blocks_of(stmt))
      count += (loop != nullptr ? most_trips(*loop) : 1) * most_statements(*inner);
  }
  return count;
}

bool moves_with(const Expr& subscript, const std::set<std::string>& indices) {
  if (subscript->op == Op::variable) return indices.contains(subscript->name);
  const Op op = subscript->op;
  return (op == Op::add || op == Op::sub || op == Op::mul || op == Op::cast) &&
         std::ranges::any_of(subscript->args, [&](const Expr& arg) { return moves_with(arg, indices); });
}

/// Then the array's length limits the loop's.
bool walks_an_array(const For& loop) {
  std::set<std::string> indices = {loop.index->name};
  visit(loop.body, [&](const Stmt& stmt) {
    if (const auto* let = as<Let>(stmt); let != nullptr && moves_with(let->value, indices)) indices.insert(let->name);
  });
  bool walks = false;
  visit_expressions(loop.body, [&](const Expr& node) {
    if (node->op != Op::load && node->op != Op::address) return;
    walks = walks || std::ranges::any_of(node->args, [&](const Expr& at) { return moves_with(at, indices); });
  });
  return walks;
}

}  // namespace

Polling polling_for(const For& loop) {
  const double iteration = most_statements(loop.body);
  if (loop.unrolled || most_trips(loop) * iteration < long_loop) return Polling::never;
  if (iteration < long_iteration && walks_an_array(loop)) return Polling::never;
  if (loop.level != Level::lane) return Polling::each_iteration;
  return as_integer(loop.step) == 1 ? Polling::each_strip : Polling::never;
}

}  // namespace warploom
