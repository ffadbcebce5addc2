#include <algorithm>

#include "analysis/graph/lone_product.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// With fewer, nearly all of a tile's columns would be empty.
constexpr std::int64_t fewest_columns = 4;

std::vector<Expr*> expressions_of(LoneProduct& product) {
  std::vector<Expr*> all;
  for (Product& each : product.products) all.insert(all.end(), {&each.a, &each.b});
  for (Store& result : product.results) all.insert(all.end(), {&result.target, &result.value});
  if (product.stored) all.push_back(&product.stored);
  return all;
}

/// The constant in the factors' first `index // constant`, or 0.
std::int64_t divisor_of(const Product& product, const std::string& index) {
  std::int64_t divisor = 0;
  for (const Expr& factor : {product.a, product.b}) {
    visit(factor, [&](const Expr& node) {
      const bool divides = (node->op == Op::floor_div || node->op == Op::udiv) && node->args[0] == variable(index);
      if (divides && divisor == 0) divisor = as_integer(node->args[1]).value_or(0);
    });
  }
  return divisor;
}

/// Whether a side has no index but short constant ones, as the residues of a transposed convolution are.
bool is_only_residues(const std::vector<Index>& side) {
  constexpr std::int64_t largest_stride = 8;
  return std::ranges::all_of(
      side, [](const Index& index) { return as_integer(index.extent).value_or(largest_stride + 1) <= largest_stride; });
}

std::string name_for_groups(LoneProduct& product, const std::string& index, const Integers& values) {
  std::string name = index + "_group";
  const auto has_name = [&](const Expr* expr) { return mentions(*expr, name); };
  while (values.contains(name) || std::ranges::any_of(expressions_of(product), has_name)) name += "s";
  return name;
}

}  // namespace

bool counts_through(const Expr& expr, const std::string& group, const std::string& member, std::int64_t size,
                    const Ranges& ranges) {
  const Substitution joined = {{group, 0}, {member, variable(group) * size + variable(member)}};
  const auto is_same = [&](const auto& self, const Expr& a, const Expr& b) -> bool {
    if (a->type == Type::i64 && !has_load(a)) return as_integer(simplify(a - b, ranges)) == 0;
    return a->op == b->op && a->name == b->name &&
           std::ranges::equal(a->args, b->args, [&](const Expr& x, const Expr& y) { return self(self, x, y); });
  };
  return mentions(expr, member) && is_same(is_same, expr, substitute(expr, joined));
}

void split_divided_index(LoneProduct& product, const Integers& values, std::vector<Expr>& premises) {
  if (product.rounds || !(is_only_residues(product.rows) || is_only_residues(product.columns))) return;
  for (std::size_t at = 0; at < product.batch.size(); ++at) {
    const Index index = product.batch[at];
    const std::int64_t divisor = divisor_of(product.products[0], index.name);
    const std::int64_t size = evaluate(index.extent, values).value_or(0);
    if (divisor < fewest_columns || size < 1 || size % divisor != 0) continue;
    LoneProduct split = product;
    const std::string group = name_for_groups(split, index.name, values);
    const Ranges ranges = {{index.name, {0, divisor - 1}}, {group, {0, std::numeric_limits<std::int32_t>::max()}}};
    const Substitution digits = {{index.name, variable(group) * divisor + variable(index.name)}};
    for (Expr* expr : expressions_of(split)) *expr = simplify(substitute(*expr, digits), ranges);
    const auto is_in = [&](Expr Product::* side) {
      return std::ranges::any_of(split.products, [&](const Product& each) { return mentions(each.*side, index.name); });
    };
    if (is_in(&Product::a) == is_in(&Product::b)) continue;
    (is_in(&Product::a) ? split.rows : split.columns).push_back({index.name, constant(Type::i64, divisor)});
    split.batch[at] = {group, udiv(index.extent, divisor)};
    if (split.rows.empty() || split.columns.empty()) continue;
    if (!as_integer(index.extent)) premises.push_back(equal(binary(Op::floor_mod, index.extent, divisor), 0));
    product = std::move(split);
    return;
  }
}

}  // namespace warploom
