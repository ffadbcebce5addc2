#include "gradient/scales.h"

#include <algorithm>
#include <numeric>

#include "analysis/graph/nodes.h"
#include "gradient/definitions.h"

namespace warploom::gradient {
namespace {

/// Every order of so many indices is tried.
constexpr std::size_t most_matched_indices = 6;

/// The factors without their roundings, with the formula of each rounded matrix in place of its name.
std::vector<Expr> exact_factors(const Expr& term, const Definitions& definitions) {
  const Factors parts = factors_of(term);
  if (parts.negated || !parts.divisors.empty()) return {term};
  std::vector<Expr> factors;
  for (const Expr& factor : parts.factors) {
    Expr inner = unwidened(factor);
    if (const Expr formula = definitions.formula_of(inner); formula && formula->op == Op::cast) inner = formula;
    if (inner->op == Op::cast && is_float(inner->args[0]->type)) {
      std::ranges::copy(exact_factors(inner->args[0], definitions), std::back_inserter(factors));
    } else {
      factors.push_back(inner);
    }
  }
  return factors;
}

/// The element of `product` that holds the sum `wanted`, whose target is a bundle of its indices; absent if none does.
Expr element_for(const Step& wanted, const Step& product, const Definitions& definitions) {
  if (wanted.indices.size() != product.indices.size() || wanted.guards.size() != product.guards.size() ||
      wanted.indices.size() > most_matched_indices) {
    return {};
  }
  const std::vector<Expr> factors = exact_factors(wanted.value, definitions);
  std::vector<std::size_t> order(wanted.indices.size());
  std::iota(order.begin(), order.end(), 0);
  do {
    Substitution point;
    for (std::size_t at = 0; at < order.size(); ++at) {
      const Index& own = product.indices[at];
      const Index& other = wanted.indices[order[at]];
      if (own.extent != other.extent || mentions(product.target, own.name) != mentions(wanted.target, other.name))
        break;
      point[own.name] = variable(other.name);
    }
    if (point.size() == order.size() && substitute(test_of(product.guards), point) == test_of(wanted.guards) &&
        std::ranges::is_permutation(exact_factors(substitute(product.value, point), definitions), factors)) {
      return substitute(product.target, point);
    }
  } while (std::ranges::next_permutation(order).found);
  return {};
}

/// The sum in terms of another product than the one that is its factor at `position`, if there is one.
std::optional<Step> from_factor(const Step& sum, std::size_t position, const Definitions& definitions,
                                Symbols& symbols) {
  auto [factors, divisors, negated] = factors_of(sum.value);
  const Expr element = unwidened(factors[position]);
  const Step* product = definitions.find(element);
  if (product == nullptr || !is_matrix_product(*product) || !product->guards.empty() || negated || !divisors.empty())
    return std::nullopt;
  Substitution point = indices_at(product->target, element);
  std::vector<Index> depth;
  for (const Index& index : indices_not_in(product->target, product->indices))
    point[index.name] = variable(depth.emplace_back(symbols.new_index(index.name, index.extent)).name);
  const Expr term = substitute(product->value, point);
  const std::vector<Index> summed = indices_not_in(sum.target, sum.indices);
  if (term->op != Op::mul || mentions(term->args[0], summed) == mentions(term->args[1], summed)) return std::nullopt;
  const std::size_t steady = mentions(term->args[0], summed) ? 1 : 0;

  Step wanted = sum;
  wanted.target = bundle({sum.target, bundle(variables_of(depth))});
  wanted.indices.insert(wanted.indices.end(), depth.begin(), depth.end());
  factors[position] = term->args[1 - steady];
  wanted.value = product_of(factors, sum.value->type);
  for (const auto& [name, other] : definitions.all()) {
    const Expr found = is_matrix_product(*other) ? element_for(wanted, *other, definitions) : Expr();
    if (!found) continue;
    Step result = sum;
    result.indices = indices_not_in(bundle(variables_of(summed)), wanted.indices);
    result.guards.resize(leading_guards(sum));
    const Guards inner(sum.guards.begin() + std::ssize(result.guards), sum.guards.end());
    // Where guards leave a row no terms, its factor may be NaN.
    if (!inner.empty() &&
        !has_term_throughout(result.guards, inner, indices_in(sum.target, sum.indices), summed, symbols))
      continue;
    result.value = cast(sum.value->type, term->args[steady] * found);
    if (is_safe(result.value, result.guards, result.indices, symbols)) return result;
  }
  return std::nullopt;
}

}  // namespace

void take_scales_from_factors(Reversed& whole, Symbols& symbols) {
  Steps all = whole.forward;
  all.insert(all.end(), whole.backward.begin(), whole.backward.end());
  const Definitions definitions(all, nullptr);
  Steps& steps = whole.backward;
  for (const Step& sum : Steps(steps)) {
    if (sum.combine != Op::add || definitions.find(sum.target) == nullptr || is_matrix_product(sum)) continue;
    std::optional<Step> other;
    for (std::size_t at = 0; !other && at < factors_of(sum.value).factors.size(); ++at)
      other = from_factor(sum, at, definitions, symbols);
    if (!other) continue;
    // It moves to just before its first reader, which must follow the product.
    const auto own = std::ranges::find(steps, sum.target, &Step::target);
    const auto reader =
        std::find_if(own, steps.end(), [&](const Step& step) { return reads_of(step).contains(sum.target->name); });
    if (meet(writes_of(Steps{reader, steps.end()}), reads_of(*other))) continue;
    *own = std::move(*other);
    std::rotate(own, own + 1, reader);
  }
}

}  // namespace warploom::gradient
