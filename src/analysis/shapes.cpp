#include "analysis/shapes.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "ir/linear.h"
#include "ir/names.h"
#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

void add_factors(const Expr& expr, Factors& product) {
  if (expr->op == Op::mul) {
    add_factors(expr->args[0], product);
    add_factors(expr->args[1], product);
  } else if (expr->op == Op::div) {
    add_factors(expr->args[0], product);
    product.divisors.push_back(expr->args[1]);
  } else if (expr->op == Op::negate) {
    product.negated = !product.negated;
    add_factors(expr->args[0], product);
  } else {
    product.factors.push_back(expr);
  }
}

bool overwrites(const Stmt& stmt, const Buffer& buffer, std::vector<const For*> loops) {
  if (const auto* loop = as<For>(stmt)) {
    loops.push_back(loop);
    if (loops.size() > buffer.shape.size()) return false;
    return std::ranges::any_of(loop->body, [&](const Stmt& inner) { return overwrites(inner, buffer, loops); });
  }
  const auto* store = as<Store>(stmt);
  if (store == nullptr || store->combine || store->target->name != buffer.name) return false;
  for (std::size_t axis = 0; axis < buffer.shape.size(); ++axis) {
    const Expr& subscript = store->target->args[axis];
    if (as_integer(subscript) == 0 && as_integer(buffer.shape[axis]) == 1) continue;
    const auto loop = std::ranges::find(loops, subscript, &For::index);
    if (loop == loops.end() || !spans(**loop, buffer.shape[axis])) return false;
    loops.erase(loop);
  }
  return loops.empty();
}

}  // namespace

int cost_of(const Expr& expr) {
  constexpr int function_cost = 4;
  const bool is_function = (expr->op >= Op::exp && expr->op != Op::relu) || expr->op == Op::pow || expr->op == Op::div;
  int cost = is_function ? function_cost : 1;
  if (expr->op == Op::constant || expr->op == Op::variable || expr->op == Op::cast) cost = 0;
  for (const Expr& arg : expr->args) {
    if (expr->op != Op::load || has_load(arg)) cost += cost_of(arg);
  }
  return cost;
}

bool is_narrow(Type type) { return wide(type) != type; }

Expr unwidened(const Expr& expr) {
  if (expr->op != Op::cast) return expr;
  const Type from = expr->args[0]->type;
  const bool widens = is_float(from) == is_float(expr->type) && from != Type::boolean && !is_narrow(expr->type) &&
                      expr->type >= wide(from);
  return widens ? unwidened(expr->args[0]) : expr;
}

bool mentions_any(const Expr& expr, const std::set<std::string>& names) {
  return contains(expr, [&](const Expr& node) { return node->op != Op::call && names.contains(node->name); });
}

bool meet(const std::set<std::string>& a, const std::set<std::string>& b) {
  if (a.size() > b.size()) return meet(b, a);
  return std::ranges::any_of(a, [&](const std::string& name) { return b.contains(name); });
}

std::optional<std::int64_t> slope_along(const Expr& expr, const std::string& name) {
  const Linear form = linear_form(expr);
  const bool hidden = std::ranges::any_of(form.terms, [&](const Linear::Term& term) {
    return term.factor->op != Op::variable && mentions(term.factor, name);
  });
  return hidden ? std::nullopt : std::optional(coefficient_of(form, name));
}

Expr renamed(const Expr& expr, const std::map<std::string, std::string>& names) {
  return rewrite(expr, [&](const Expr& node) {
    const auto found = node->op == Op::call ? names.end() : names.find(node->name);
    if (found == names.end() || found->second == node->name) return node;
    ExprNode copy = *node;
    copy.name = found->second;
    return Expr(std::move(copy));
  });
}

Factors factors_of(const Expr& expr) {
  Factors product;
  add_factors(expr, product);
  return product;
}

std::vector<Expr> terms_of(const Expr& expr) {
  if (expr->op != Op::add && expr->op != Op::sub) return {expr};
  std::vector<Expr> terms = terms_of(expr->args[0]);
  for (const Expr& term : terms_of(expr->args[1]))
    terms.push_back(expr->op == Op::sub ? unary(Op::negate, term) : term);
  return terms;
}

Expr product_of(const std::vector<Expr>& factors, Type type) {
  Expr product;
  for (const Expr& factor : factors) product = product ? product * factor : factor;
  return product ? product : constant(type, 1);
}

void visit_expressions(const Stmt& stmt, const std::function<void(const Expr&)>& visitor) {
  for (const Expr* expr : expressions_of(stmt)) visit(*expr, visitor);
  for (const Block* inner : blocks_of(stmt)) visit_expressions(*inner, visitor);
}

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

bool has_loop(const Block& block) {
  return any_loop(block, [](const For&) { return true; });
}

bool has_binding(const Stmt& stmt) {
  if (const auto* loop = as<For>(stmt); loop != nullptr && loop->level != Level::none) return true;
  return std::ranges::any_of(blocks_of(stmt),
                             [](const Block* inner) { return std::ranges::any_of(*inner, has_binding); });
}

std::vector<const For*> perfect_nest(const Stmt& stmt) {
  std::vector<const For*> loops;
  for (const For* loop = as<For>(stmt); loop != nullptr;) {
    loops.push_back(loop);
    loop = loop->body.size() == 1 ? as<For>(loop->body.front()) : nullptr;
  }
  return loops;
}

bool bounds_mention(const For& loop, const std::set<std::string>& names) {
  return mentions_any(loop.begin, names) || mentions_any(loop.end, names) || mentions_any(loop.step, names);
}

bool bounds_load(const For& loop) { return has_load(loop.begin) || has_load(loop.end) || has_load(loop.step); }

bool same_range(const For& a, const For& b) { return a.begin == b.begin && a.end == b.end && a.step == b.step; }

bool spans(const For& loop, const Expr& extent) {
  const Expr end = simplify(cast(Type::i64, extent));
  if (as_integer(loop.step) == -1) return as_integer(loop.end) == -1 && simplify(loop.begin + 1) == end;
  return as_integer(loop.begin) == 0 && as_integer(loop.step) == 1 && loop.end == end;
}

Expr trip_count(const For& loop) {
  const std::int64_t step = loop.step->integer;
  const Expr distance = step > 0 ? loop.end - loop.begin : loop.begin - loop.end;
  return simplify(binary(Op::floor_div, distance + (std::abs(step) - 1), std::abs(step)));
}

bool overwrites(const Stmt& stmt, const Buffer& buffer) { return overwrites(stmt, buffer, {}); }

const Store* fill_of(const Stmt& stmt) {
  const std::vector<const For*> loops = perfect_nest(stmt);
  if (loops.empty() || loops.back()->body.size() != 1 || has_binding(stmt)) return nullptr;
  const auto* store = as<Store>(loops.back()->body.front());
  const bool fills = store != nullptr && !store->combine && store->value->op == Op::constant;
  return fills && std::ranges::none_of(store->target->args, has_load) ? store : nullptr;
}

Block wrap(const std::vector<const For*>& loops, Block body, const SourceSpan& span) {
  for (auto outer = loops.rbegin(); outer != loops.rend(); ++outer) {
    const For& loop = **outer;
    Stmt nest{For{loop.index, loop.begin, loop.end, loop.step, std::exchange(body, {}), loop.kind}, span};
    body.push_back(std::move(nest));
  }
  return body;
}

void refuse_binding(const For& loop, const SourceSpan& span, const std::string& reason, const std::string& advice) {
  throw Error(
      span,
      fmt::format("the loop over '{}' cannot be bound to @{}: {}", loop.index->name, spelling(loop.level), reason),
      advice);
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
