#include <algorithm>

#include "analysis/passes.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// Costs, as `cost_of` counts them.
constexpr int largest_index = 32;
/// Keeps a long chain of lets from becoming one deep expression.
constexpr int largest_inlined_value = 100;

struct Uses {
  int count = 0;
  bool in_loop = false;
  bool in_bounds = false;  ///< Of a loop.
  bool tied = false;
  std::vector<std::size_t> statements;
};

void add_uses(const Stmt& stmt, std::size_t position, bool in_loop, std::map<std::string, Uses>& lets) {
  for (const Expr* expr : expressions_of(stmt)) {
    visit(*expr, [&](const Expr& node) {
      const auto found = node->op == Op::variable ? lets.find(node->name) : lets.end();
      if (found == lets.end()) return;
      Uses& uses = found->second;
      ++uses.count;
      uses.in_bounds = uses.in_bounds || as<For>(stmt) != nullptr;
      uses.in_loop = uses.in_loop || in_loop;
      if (uses.statements.empty() || uses.statements.back() != position) uses.statements.push_back(position);
    });
  }
  for (const Block* inner : blocks_of(stmt)) {
    for (const Stmt& child : *inner) add_uses(child, position, in_loop || as<For>(stmt) != nullptr, lets);
  }
}

bool worth_inlining(const Expr& value, const Uses& uses, Lets which) {
  const int cost = cost_of(value);
  if (!has_load(value) && !is_float(value->type) && cost <= largest_index) return true;
  if (which == Lets::indices) return false;
  if (uses.count == 0 || cost == 0 || (uses.count == 1 && !uses.in_loop && cost <= largest_inlined_value)) return true;
  return which == Lets::cheap && cost <= cheap_to_repeat &&
         (((uses.in_loop || uses.in_bounds) && !uses.tied) || cost <= 1);
}

void inline_in(Block& block, Lets which) {
  std::map<std::string, Uses> lets;
  for (std::size_t position = 0; position < block.size(); ++position) {
    if (!lets.empty()) add_uses(block[position], position, false, lets);
    if (const auto* let = as<Let>(block[position])) lets[let->name] = {};
  }
  if (lets.empty()) return;
  // Statements that share a private buffer stay together whatever becomes of the lets.
  if (which == Lets::cheap && std::ranges::any_of(block, [](const Stmt& stmt) { return as<Decl>(stmt) != nullptr; })) {
    for (auto& [name, uses] : lets) uses.tied = true;
  }
  const Writers writers(block);
  Block result;
  for (std::size_t position = 0; position < block.size(); ++position) {
    if (const auto* let = as<Let>(block[position]);
        let != nullptr && worth_inlining(let->value, lets[let->name], which)) {
      const std::vector<std::size_t>& users = lets[let->name].statements;
      if (users.empty()) continue;
      // A plain statement reads all that it needs before it writes.
      const std::size_t end = users.back() + (blocks_of(block[users.back()]).empty() ? 0 : 1);
      if (!writers.change(let->value, position, end)) {
        for (const std::size_t user : users) {
          rewrite_expressions(block[user],
                              [&](const Expr& node) { return node->name == let->name ? let->value : node; });
        }
        continue;
      }
    }
    result.push_back(std::move(block[position]));
  }
  block = std::move(result);
}

void inline_everywhere(Block& block, Lets which) {
  inline_in(block, which);
  for (Stmt& stmt : block) {
    for (Block* inner : blocks_of(stmt)) inline_everywhere(*inner, which);
  }
}

}  // namespace

Kernel inline_lets(Kernel kernel, Lets which) {
  if (which == Lets::indices) {
    inline_everywhere(kernel.body, which);
  } else {
    outermost_first(kernel.body, {}, [&](Block& block, const Site&) { inline_in(block, which); });
  }
  return kernel;
}

}  // namespace warploom
