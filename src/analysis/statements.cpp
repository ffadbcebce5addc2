#include "analysis/statements.h"

#include <algorithm>
#include <utility>

#include "ir/linear.h"
#include "ir/names.h"
#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {

void rewrite_expressions(Stmt& stmt, const std::function<Expr(const Expr&)>& rule) {
  for (Expr* expr : expressions_of(stmt)) *expr = rewrite(*expr, rule);
  for (Block* inner : blocks_of(stmt)) {
    for (Stmt& child : *inner) rewrite_expressions(child, rule);
  }
}

void visit_loads(const Stmt& stmt, const std::function<void(const Expr&)>& visitor) {
  const auto on_node = [&](const Expr& node) {
    if (node->op == Op::load || node->op == Op::address) visitor(node);
  };
  const auto* store = as<Store>(stmt);
  for (const Expr* expr : expressions_of(stmt)) {
    if (store == nullptr || expr != &store->target) {
      visit(*expr, on_node);
    } else {
      for (const Expr& subscript : store->target->args) visit(subscript, on_node);
    }
  }
}

void rename_buffer(Stmt& stmt, const std::string& from, const std::string& to) {
  rewrite_expressions(stmt, [&](const Expr& node) {
    return node->op == Op::load && node->name == from ? load(to, node->type, node->args) : node;
  });
}

bool any_statement(const Block& block, const std::function<bool(const Stmt&)>& test) {
  return std::ranges::any_of(block, [&](const Stmt& stmt) {
    return test(stmt) ||
           std::ranges::any_of(blocks_of(stmt), [&](const Block* inner) { return any_statement(*inner, test); });
  });
}

bool any_loop(const Block& block, const std::function<bool(const For&)>& test) {
  return any_statement(block, [&](const Stmt& stmt) { return as<For>(stmt) != nullptr && test(*as<For>(stmt)); });
}

bool any_node(const Block& block, const std::function<bool(const Expr&)>& test) {
  bool found = false;
  visit_expressions(block, [&](const Expr& node) { found = found || test(node); });
  return found;
}

bool mentions(const Block& block, const std::string& name) {
  return any_node(block, [&](const Expr& node) { return node->op != Op::call && node->name == name; });
}

std::set<std::string> names_in(const Stmt& stmt) {
  std::set<std::string> names;
  visit_expressions(stmt, [&](const Expr& node) {
    if (node->op != Op::call && !node->name.empty()) names.insert(node->name);
  });
  return names;
}

std::string name_defined_by(const Stmt& stmt) {
  if (const auto* decl = as<Decl>(stmt)) return decl->buffer.name;
  if (const auto* value = as<Let>(stmt)) return value->name;
  if (const auto* loop = as<For>(stmt)) return loop->index->name;
  return {};
}

std::set<std::string> definitions_in(const Stmt& stmt) {
  std::set<std::string> names;
  if (std::string name = name_defined_by(stmt); !name.empty()) names.insert(std::move(name));
  for (const Block* inner : blocks_of(stmt)) names.merge(definitions_in(*inner));
  return names;
}

std::set<std::string> definitions_in(const Block& block) {
  std::set<std::string> names;
  for (const Stmt& stmt : block) names.merge(definitions_in(stmt));
  return names;
}

Writers::Writers(const Block& block) {
  for (std::size_t position = 0; position < block.size(); ++position) {
    for (const std::string& buffer : effects_of(block[position]).writes) positions_[buffer].push_back(position);
  }
}

bool Writers::change(const Expr& expr, std::size_t begin, std::size_t end) const {
  return contains(expr, [&](const Expr& node) {
    const auto found = node->op == Op::load ? positions_.find(node->name) : positions_.end();
    if (found == positions_.end()) return false;
    const auto next = std::ranges::lower_bound(found->second, begin);
    return next != found->second.end() && *next < end;
  });
}

}  // namespace warploom
