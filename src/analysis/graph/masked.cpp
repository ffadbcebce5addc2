#include "analysis/graph/masked.h"

#include <algorithm>

#include "analysis/graph/conditions.h"
#include "analysis/graph/lone_product.h"
#include "analysis/terms.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// Whether one subscript in the factor has every index that the condition has.
bool is_about_subscript(const Expr& condition, const Expr& factor, const std::vector<Index>& indices) {
  const auto covers = [&](const Expr& subscript) {
    return std::ranges::all_of(indices, [&](const Index& index) {
      return !mentions(condition, index.name) || mentions(subscript, index.name);
    });
  };
  return contains(factor,
                  [&](const Expr& node) { return node->op == Op::load && std::ranges::any_of(node->args, covers); });
}

/// Whether the factor needs only padding to be read at any point.
bool reads_plainly(const Expr& factor) {
  return !contains(factor, [](const Expr& node) {
    const bool chooses = node->op == Op::select || node->op == Op::logical_and || node->op == Op::logical_or;
    return chooses || node->op == Op::call || (node->op == Op::load && std::ranges::any_of(node->args, has_load));
  });
}

/// What must be tested before the element is read, where the conditions hold.
using TestsFor = std::function<std::vector<Expr>(const Expr& element, const std::vector<Expr>& conditions)>;

Expr padded_where_needed(const Expr& expr, const std::vector<Expr>& known, const TestsFor& tests_for) {
  std::vector<Expr> args;
  for (const Expr& arg : expr->args) {
    std::vector<Expr> inside = known;
    const bool is_lazy = expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or;
    if (is_lazy && !args.empty()) {
      const bool is_else = expr->op == Op::logical_or || args.size() == 2;
      std::ranges::copy(conjuncts(is_else ? negation_of(expr->args[0]) : expr->args[0]), std::back_inserter(inside));
    }
    args.push_back(padded_where_needed(arg, inside, tests_for));
  }
  const Expr result = with_args(expr, std::move(args));
  return expr->op == Op::load ? select(all_of(tests_for(result, known)), result, constant(expr->type, 0)) : result;
}

}  // namespace

Expr with_mask_in_factor(const Expr& term, const std::vector<Index>& maps, const std::vector<Index>& depth) {
  if (term->op != Op::select || term->args[2] != constant(term->type, 0)) return {};
  const std::vector<Expr> conditions = conjuncts(term->args[0]);
  const auto is_on_positions = [&](const Expr& condition) {
    const auto is_data = [](const Expr& node) { return node->op == Op::load || node->op == Op::call; };
    return !contains(condition, is_data) && mentions(condition, maps);
  };
  auto [factors, divisors, negated] = factors_of(term->args[1]);
  if (negated || !divisors.empty() || factors.size() < 2 || !std::ranges::all_of(conditions, is_on_positions))
    return {};
  std::vector<Index> indices = maps;
  indices.insert(indices.end(), depth.begin(), depth.end());
  const auto masked = std::ranges::find_if(factors, [&](const Expr& factor) {
    return std::ranges::all_of(conditions, [&](const Expr& each) { return is_about_subscript(each, factor, indices); });
  });
  const auto is_safe = [&](const Expr& factor) { return &factor == &*masked || reads_plainly(factor); };
  if (masked == factors.end() || !std::ranges::all_of(factors, is_safe)) return {};
  *masked = select(term->args[0], *masked, term->args[2]);
  return product_of(factors, term->type);
}

std::vector<Expr> guards_of_term(const Expr& term) {
  const bool is_masked = term->op == Op::select && term->args[2] == constant(term->type, 0);
  if (!is_masked && term->op != Op::mul && term->op != Op::cast) return {};
  std::vector<Expr> guards = is_masked ? conjuncts(term->args[0]) : std::vector<Expr>();
  for (const Expr& part : is_masked ? std::vector{term->args[1]} : term->args)
    std::ranges::copy(guards_of_term(part), std::back_inserter(guards));
  return guards;
}

bool pad_factors(LoneProduct& product, const std::map<std::string, Buffer>& buffers, const Ranges& ranges,
                 std::vector<Expr> premises) {
  if (!product.is_guarded) return false;
  std::vector<Index> box;
  for (const std::vector<Index>* group :
       {&product.batch, &product.rows, &product.columns, &product.depth, &product.pool})
    box.insert(box.end(), group->begin(), group->end());
  for (const auto& [name, extent] : box)
    premises.insert(premises.end(), {less_equal(0, variable(name)), less(variable(name), extent)});
  bool pads = false;
  const TestsFor tests_for = [&](const Expr& element, const std::vector<Expr>& known) {
    const Expr padded = padded_load(element, buffers.at(element->name), box, ranges);
    std::vector<Expr> tests = unmasked(padded, constant(padded->type, 0)).conditions;
    std::vector<Expr> all = premises;
    all.insert(all.end(), known.begin(), known.end());
    std::erase_if(tests,
                  [&](const Expr& test) { return as_integer(assuming(test, known)) == 1 || implies(all, test); });
    pads = pads || !tests.empty();
    return tests;
  };
  for (Product& each : product.products) {
    for (Expr* factor : {&each.a, &each.b}) *factor = padded_where_needed(*factor, {}, tests_for);
  }
  return pads;
}

}  // namespace warploom
