#include "analysis/masked.h"

#include <algorithm>

#include "analysis/terms.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

bool mentions_index(const Expr& expr, const std::vector<Index>& indices) {
  return std::ranges::any_of(indices, [&](const Index& index) { return mentions(expr, index.name); });
}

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

/// Pads the loads that are under no condition.
Expr padded_where_needed(const Expr& expr, const std::function<Expr(const Expr&)>& inside) {
  if (expr->op == Op::load) {
    const Expr holds = inside(expr);
    return as_integer(holds) == 1 ? expr : select(holds, expr, constant(expr->type, 0));
  }
  if (expr->op == Op::select || expr->args.empty()) return expr;
  std::vector<Expr> args;
  for (const Expr& arg : expr->args) args.push_back(padded_where_needed(arg, inside));
  return with_args(expr, std::move(args));
}

}  // namespace

Expr with_mask_in_factor(const Expr& term, const std::vector<Index>& maps, const std::vector<Index>& depth) {
  if (term->op != Op::select || term->args[2] != constant(term->type, 0)) return {};
  const std::vector<Expr> conditions = conjuncts(term->args[0]);
  const auto is_on_positions = [&](const Expr& condition) {
    const auto is_data = [](const Expr& node) { return node->op == Op::load || node->op == Op::call; };
    return !contains(condition, is_data) && mentions_index(condition, maps);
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

void keep_factors_inside(Contraction& product, const std::map<std::string, Buffer>& buffers, Ranges ranges) {
  if (!product.masks_terms) return;
  std::map<std::string, Expr> extents;
  for (const std::vector<Index>* group : {&product.batch, &product.rows, &product.columns, &product.depth}) {
    for (const auto& [name, extent] : *group) {
      extents[name] = simplify(extent, ranges);
      ranges[name] = {0, std::max<std::int64_t>(range_of(extent, ranges).high, 1) - 1};
    }
  }
  const auto inside = [&](const Expr& element) {
    Expr holds = boolean(true);
    for (std::size_t axis = 0; axis < element->args.size(); ++axis) {
      const Expr& subscript = element->args[axis];
      const Expr extent = simplify(cast(Type::i64, buffers.at(element->name).shape[axis]), ranges);
      const auto own = subscript->op == Op::variable ? extents.find(subscript->name) : extents.end();
      if (own == extents.end() || own->second != extent)
        holds = both(holds, both(less_equal(0, subscript), less(subscript, extent)));
    }
    return simplify(holds, ranges);
  };
  for (Product& each : product.products) {
    for (Expr* factor : {&each.a, &each.b}) *factor = padded_where_needed(*factor, inside);
  }
}

}  // namespace warploom
