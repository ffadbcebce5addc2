#include "schedule/precision.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "analysis/terms.h"
#include "ir/traverse.h"
#include "schedule/means.h"
#include "schedule/settings.h"

namespace warploom {
namespace {

bool has_only_narrow_results(const Kernel& kernel) {
  return std::ranges::all_of(kernel.parameters, [](const Parameter& parameter) {
    return !is_written(parameter) || parameter.buffer.type == Type::f16 || parameter.buffer.type == Type::bf16;
  });
}

/// Whether the smallest error in an operand can change the result by a whole step, as in `floor(6.0 / 3.0)`.
bool is_step(const Expr& node) {
  if (node->op == Op::cast) return is_integer(node->type) && is_float(node->args[0]->type);
  if (node->op == Op::bitcast) return is_float(node->args[0]->type);
  if (!is_comparison(node->op)) {
    return node->op == Op::floor_div || node->op == Op::floor_mod || (node->op >= Op::floor && node->op <= Op::round);
  }
  // An approximation keeps a value's sign, and whether it is infinite or NaN.
  const auto is_landmark = [](const Expr& side) {
    const Expr& size = side->op == Op::negate ? side->args[0] : side;
    return size->op == Op::constant && (size->real == 0 || std::isinf(size->real));
  };
  return node->args[0] != node->args[1] && std::ranges::none_of(node->args, is_landmark);
}

bool approximation_would_reach_step(const Block& body) {
  std::set<std::string> inexact;
  const std::function<bool(const Expr&)> is_inexact = [&](const Expr& expr) {
    if (!is_float(expr->type)) return false;
    return may_be_approximated(expr) || inexact.contains(expr->name) || std::ranges::any_of(expr->args, is_inexact);
  };
  for (bool grew = true; grew;) {
    grew = false;
    visit(body, [&](const Stmt& stmt) {
      if (const auto* let = as<Let>(stmt); let != nullptr && is_inexact(let->value))
        grew |= inexact.insert(let->name).second;
      const auto* store = as<Store>(stmt);
      if (store != nullptr && is_inexact(store->value)) grew |= inexact.insert(store->target->name).second;
    });
  }
  bool found = false;
  visit_expressions(
      body, [&](const Expr& node) { found = found || (is_step(node) && std::ranges::any_of(node->args, is_inexact)); });
  return found;
}

bool is_count(const Expr& divisor) {
  if (divisor->op == Op::cast) return is_integer(divisor->args[0]->type);
  if (divisor->op == Op::mul || divisor->op == Op::sub) return std::ranges::all_of(divisor->args, is_count);
  return divisor->op == Op::constant && divisor->real == std::floor(divisor->real) && divisor->real < 0x1p63;
}

/// The scalars that only ever hold zero or a sum of exponentials.
std::set<std::string> sums_of_exponentials(const Block& body) {
  std::set<std::string> sums;
  visit(body, [&](const Stmt& stmt) {
    if (const auto* decl = as<Decl>(stmt); decl != nullptr && decl->buffer.shape.empty())
      sums.insert(decl->buffer.name);
    if (const auto* let = as<Let>(stmt)) sums.insert(let->name);
  });
  visit_expressions(body, [&](const Expr& node) {
    if (node->op == Op::address) sums.erase(node->name);
  });
  const auto fits = [&](const Expr& term) {
    if (term->type != Type::f32) return false;
    if (term->op == Op::constant) return term->real == 0;
    return term->op == Op::exp || term->op == Op::exp2 || sums.contains(term->name);
  };
  for (std::size_t before = 0; before != sums.size();) {
    before = sums.size();
    visit(body, [&](const Stmt& stmt) {
      if (const auto* let = as<Let>(stmt); let != nullptr && !fits(let->value)) sums.erase(let->name);
      const auto* store = as<Store>(stmt);
      if (store != nullptr && (store->combine.value_or(Op::add) != Op::add || !fits(store->value)))
        sums.erase(store->target->name);
    });
  }
  return sums;
}

/// Whether the statement is `sum += a * b` in `f32`, with `a` and `b` both read from arrays.
bool adds_product(const Store& store) {
  if (store.combine != Op::add || store.value->op != Op::mul || store.value->type != Type::f32) return false;
  return std::ranges::all_of(store.value->args, [](const Expr& factor) {
    return contains(factor, [](const Expr& node) { return node->op == Op::load && !node->args.empty(); });
  });
}

Block round_factors_to_tf32(Stmt stmt) {
  auto* store = as<Store>(stmt);
  if (store == nullptr || !adds_product(*store)) return {std::move(stmt)};
  const Expr a = store->value->args[0];
  const Expr b = store->value->args[1];
  const bool narrow_already = a->op == Op::cast && b->op == Op::cast && a->args[0]->type == b->args[0]->type &&
                              a->args[0]->type != Type::f64 && is_float(a->args[0]->type);
  if (!narrow_already) store->value = cast(Type::tf32, a) * cast(Type::tf32, b);
  return {std::move(stmt)};
}

/// The general power takes dozens of instructions, and is no more accurate for these exponents.
Expr small_power_as_product(const Expr& node) {
  constexpr int costliest_base = 64;
  if (node->op != Op::pow || node->args[1]->op != Op::constant || cost_of(node->args[0]) > costliest_base) return node;
  const Expr& base = node->args[0];
  const double exponent = node->args[1]->real;
  if (exponent == 2) return base * base;
  if (exponent == 3) return base * base * base;
  return exponent == 4 ? (base * base) * (base * base) : node;
}

}  // namespace

bool may_be_approximated(const Expr& node) {
  constexpr std::array ops = {Op::div,   Op::exp,  Op::exp2,    Op::expm1, Op::log1p, Op::sqrt,
                              Op::rsqrt, Op::tanh, Op::sigmoid, Op::silu,  Op::gelu,  Op::gelu_tanh};
  return node->type == Type::f32 && std::ranges::count(ops, node->op) > 0;
}

Kernel choose_precision(Kernel kernel, const Settings& settings) {
  const auto math = word_setting(settings, "math", {"fast", "precise", "approximate"});
  kernel.approximate = math != "precise" && (math == "approximate" || has_only_narrow_results(kernel)) &&
                       !approximation_would_reach_step(kernel.body);
  if (switch_setting(settings, "tf32").value_or(false)) kernel.body = rewrite(kernel.body, round_factors_to_tf32);
  kernel.body =
      map_expressions(std::move(kernel.body), [](const Expr& expr) { return rewrite(expr, small_power_as_product); });
  return with_bounded_means(std::move(kernel));
}

Block with_exact_means(const Block& body) {
  std::set<std::string> sums;
  visit(body, [&](const Stmt& stmt) {
    const auto* store = as<Store>(stmt);
    if (store != nullptr && store->combine == Op::add) sums.insert(store->target->name);
    if (store != nullptr && sums.contains(store->value->name)) sums.insert(store->target->name);
    if (const auto* let = as<Let>(stmt); let != nullptr && sums.contains(let->value->name)) sums.insert(let->name);
  });
  return map_expressions(body, [&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) {
      const bool is_mean = node->op == Op::div && node->type == Type::f32 && sums.contains(node->args[0]->name) &&
                           is_count(node->args[1]);
      return is_mean ? call("corrected_quotient", Type::f32, node->args) : node;
    });
  });
}

Block with_shared_reciprocals(const Block& body, Names& names) {
  const std::set<std::string> sums = sums_of_exponentials(body);
  std::map<std::string, std::string> inverses;
  const Block multiplied = map_expressions(body, [&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) {
      if (node->op != Op::div || node->args[1]->op != Op::variable || !sums.contains(node->args[1]->name)) return node;
      std::string& inverse = inverses[node->args[1]->name];
      if (inverse.empty()) inverse = names.fresh(node->args[1]->name + "_inverse");
      return node->args[0] * variable(inverse, Type::f32);
    });
  });
  return rewrite(multiplied, [&](Stmt stmt) -> Block {
    const auto* let = as<Let>(stmt);
    if (let == nullptr || !inverses.contains(let->name)) return {std::move(stmt)};
    const Expr inverse = binary(Op::div, constant(Type::f32, 1), variable(let->name, Type::f32));
    return {stmt, {Let{inverses.at(let->name), inverse}, stmt.span}};
  });
}

}  // namespace warploom
