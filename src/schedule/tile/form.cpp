#include "schedule/tile/form.h"

#include <algorithm>

#include "analysis/graph/masked.h"
#include "analysis/statements.h"
#include "common/facts.h"
#include "ir/linear.h"
#include "ir/traverse.h"
#include "schedule/tile/factors.h"
#include "schedule/tile/gathers.h"
#include "schedule/tile/groups.h"
#include "schedule/tile/traits.h"
#include "schedule/tile/windows.h"

namespace warploom {
namespace {

std::array<Group*, 4> groups_of(TileForm& form) {
  return {&form.batch, form.sides.data(), &form.sides[1], &form.depth};
}

std::vector<Expr*> expressions_of(TileForm& form) {
  std::vector<Expr*> all;
  for (Store& result : form.results) all.insert(all.end(), {&result.target, &result.value});
  for (Operand& operand : form.operands) all.push_back(&operand.factor);
  for (FormProduct& product : form.products) {
    if (product.scale) all.push_back(&product.scale);
  }
  if (form.stored) all.push_back(&form.stored);
  return all;
}

void substitute(TileForm& form, const Substitution& values) {
  for (Expr* expr : expressions_of(form)) *expr = simplify(substitute(*expr, values));
}

/// Whether the two indices only ever appear together, as subscripts that nest densely.
bool nest_densely(const Expr& expr, const FormIndex& inner, const FormIndex& outer, const Facts& facts) {
  if (expr->op == Op::variable) return expr->name != inner.name && expr->name != outer.name;
  std::vector<Expr> others = expr->args;
  const auto position = [&](const FormIndex& index) {
    return static_cast<std::size_t>(std::ranges::find(others, variable(index.name)) - others.begin());
  };
  const std::size_t low = position(inner);
  const std::size_t high = position(outer);
  if (expr->op == Op::load && std::max(low, high) < others.size()) {
    const std::vector<Expr>& strides = facts.buffers.at(expr->name).strides;
    if (!same_product(strides[high], strides[low] * inner.extent)) return false;
    others[low] = others[high] = 0;
  }
  return std::ranges::all_of(others, [&](const Expr& arg) { return nest_densely(arg, inner, outer, facts); });
}

bool merge_two(TileForm& form, Group& group, const Facts& facts) {
  for (FormIndex& inner : group) {
    for (auto outer = group.begin(); outer != group.end(); ++outer) {
      const auto dense = [&](const Expr* expr) { return nest_densely(*expr, inner, *outer, facts); };
      const bool vanishes = as_integer(outer->extent) == 1;
      if (&*outer == &inner || !(vanishes || std::ranges::all_of(expressions_of(form), dense))) continue;
      substitute(form, {{outer->name, 0}});
      inner = {inner.name, inner.extent * outer->extent, inner.size * outer->size, inner.merged || !vanishes};
      group.erase(outer);
      return true;
    }
  }
  return false;
}

/// The elements between neighbours along `index` in an access, or the largest number if it does not move it.
std::int64_t stride_along(const Expr& element, const std::string& index, const Facts& facts, const Integers& values) {
  std::int64_t stride = 0;
  for (std::size_t at = 0; at < element->args.size(); ++at) {
    const std::int64_t coefficient = coefficient_of(linear_form(element->args[at]), index);
    stride += std::abs(coefficient * estimate(facts.buffers.at(element->name).strides[at], values));
  }
  return stride == 0 ? Range::unbounded : stride;
}

/// The contiguous index of the largest array leads, since the others cost less to repack. The rest follow by their
/// strides.
void sort_group(const TileForm& form, Group& group, const Facts& facts, const Integers& values) {
  std::vector<Expr> operands;
  for (const Operand& operand : form.operands) {
    if (operand.source.element || operand.raw) operands.push_back(stored_element(operand));
  }
  const auto span = [&](const Expr& element) { return estimate(span_of(facts.buffers.at(element->name)), values); };
  std::ranges::sort(operands, std::greater(), span);
  const Expr& result = form.results[0].target;
  operands.insert(std::ranges::lower_bound(operands, span(result), std::greater(), span), result);
  // Rows that end inside a sector are slow to store, unless one tile holds their neighbours too. That is worth
  // repacking an operand that is far smaller than the result.
  const auto follows_ragged_row = [&](const FormIndex& index) {
    const std::int64_t bytes =
        stride_along(result, index.name, facts, values) % Range::unbounded * bytes_of(result->type);
    return bytes > 16 && bytes < 128 && bytes % 32 != 0;
  };
  if (std::ranges::any_of(group, follows_ragged_row))
    std::erase_if(operands, [&](const Expr& element) { return span(element) < span(result) / 16; });
  std::ranges::sort(group, {}, [&](const FormIndex& index) {
    std::vector<std::int64_t> strides;
    for (const Expr& element : operands) strides.push_back(stride_along(element, index.name, facts, values));
    return std::tuple(std::ranges::find(strides, 1) - strides.begin(), strides, index.name);
  });
}

/// Takes the products' factors as narrow as they can be, with scales that are constant along `index`. Returns false
/// unless all are then of one type.
bool add_products(TileForm& form, const LoneProduct& lone, std::size_t first, const std::string& index,
                  const Target& target) {
  form.operands.clear();
  form.products.clear();
  for (const Product& product : lone.products) {
    const auto [a, b, scale] = index.empty() ? unscaled(product, target) : narrowed(product, index, target);
    if (form.products.empty()) form.type = a->type;
    if (a->type != form.type || b->type != form.type) return false;
    FormProduct& added = form.products.emplace_back(FormProduct{.sum = product.sum, .scale = scale});
    added.operands.at(first) = add_operand(form, a, first);
    added.operands.at(1 - first) = add_operand(form, b, 1 - first);
  }
  return true;
}

bool is_scale_steady(const TileForm& form, const FormIndex& index) {
  return std::ranges::all_of(form.products, [&](const FormProduct& product) {
    return !product.scale || period_along(product.scale, index.name) % 32 == 0;
  });
}

void mark_shared_subscripts(TileForm& form) {
  std::vector<Expr> sums;
  for (const Expr* expr : expressions_of(form)) {
    visit(*expr, [&](const Expr& node) {
      if (node->op != Op::load) return;
      std::ranges::copy_if(node->args, std::back_inserter(sums),
                           [](const Expr& subscript) { return linear_form(subscript).terms.size() > 1; });
    });
  }
  for (Group* group : groups_of(form)) {
    for (FormIndex& index : *group)
      index.shares_subscript = std::ranges::any_of(sums, [&](const Expr& sum) { return mentions(sum, index.name); });
  }
}

/// Tiles address an array with an `i32` for each axis.
bool has_long_axis(TileForm& form, const Facts& facts, const Integers& values) {
  const auto is_long = [&](const Expr& extent) { return estimate(extent, values) >= 2 * small_limit; };
  return std::ranges::any_of(expressions_of(form), [&](const Expr* expr) {
    return contains(*expr, [&](const Expr& node) {
      return node->op == Op::load && std::ranges::any_of(facts.buffers.at(node->name).shape, is_long);
    });
  });
}

}  // namespace

void find_raw(const TileForm& form, Operand& operand) {
  constexpr std::int64_t most_packed = 8;
  const std::string& term = form.depth[0].name;
  std::vector<Expr> loads;
  add_sure_loads(operand.factor, form, loads);
  const auto is_shared_by_many = [&](const Expr& load) {
    const std::int64_t period = period_along(load, term);
    return period == 0 || period > most_packed || !mentions(load, form.sides.at(operand.side));
  };
  std::erase_if(loads, is_shared_by_many);
  if (loads.empty() && !form.has_windows) {
    loads = sure_gathers_in(operand.factor);
    std::erase_if(loads, is_shared_by_many);
  }
  operand.raw = {};
  if (operand.source.element || loads.size() != 1 || loads[0]->type == Type::boolean) return;
  if (form.spreads_depth || form.depth[0].pitch != 0) return;
  operand.packing = static_cast<int>(period_along(loads[0], term));
  const bool is_plain = most_packed % operand.packing == 0 && per_period(loads[0], term, operand.packing);
  if (is_plain && (operand.packing == 1 || form.depth.size() == 1)) operand.raw = loads[0];
  const Group& side = form.sides.at(operand.side);
  const std::int64_t period = side.size() == 1 ? period_along(loads[0], side[0].name) : 1;
  operand.side_packing =
      most_packed % period == 0 && per_period(loads[0], side[0].name, period) ? static_cast<int>(period) : 1;
}

View source_of(const Expr& factor) {
  if (factor->op == Op::load) return std::ranges::any_of(factor->args, has_load) ? View() : View{factor};
  if (factor->op == Op::cast && factor->type == Type::tf32 && factor->args[0]->type == Type::f32) {
    return source_of(factor->args[0]);
  }
  if (factor->op != Op::select || factor->args[2] != constant(factor->type, 0) || has_load(factor->args[0])) return {};
  View view = source_of(factor->args[1]);
  if (view.element) view.where = view.where ? both(factor->args[0], view.where) : factor->args[0];
  return view;
}

std::size_t add_operand(TileForm& form, const Expr& factor, std::size_t side) {
  const auto same =
      std::ranges::find_if(form.operands, [&](const Operand& o) { return o.factor == factor && o.side == side; });
  if (same != form.operands.end()) return same - form.operands.begin();
  std::string name;
  visit(factor, [&](const Expr& node) {
    if (node->op == Op::load && name.empty()) name = node->name;
  });
  form.operands.push_back({name.empty() ? "factor" : name, side, factor});
  return form.operands.size() - 1;
}

bool read_group(const std::vector<Index>& indices, const Facts& facts, const Integers& values, Group& group) {
  for (const Index& index : indices) {
    const bool is_known = evaluate(index.extent, values).has_value();
    const Range range = range_of(index.extent, facts.ranges);
    if (!is_known && (range.low < 1 || range.high >= small_limit)) return false;
    group.push_back({index.name, simplify(index.extent, facts.ranges), estimate(index.extent, values)});
    if (group.back().size < 1 || group.back().size >= small_limit || size_of(group) >= small_limit) return false;
  }
  return true;
}

Expr stored_element(const Operand& operand) {
  if (!operand.raw) return operand.source.element;
  return operand.raw->op == Op::load ? operand.raw : gather_in(operand.raw).element;
}

bool only_converts(const Operand& operand) {
  Expr converted = operand.factor;
  while (converted->op == Op::cast) converted = Expr(converted->args[0]);
  return converted == operand.raw && operand.packing * operand.side_packing == 1;
}

bool reads_earlier_rounds(const TileForm& form) {
  const auto is_read = [&](const Store& result) {
    return std::ranges::any_of(form.results,
                               [&](const Store& other) { return mentions(other.value, result.target->name); });
  };
  return form.rounds && std::ranges::any_of(form.results, is_read);
}

bool has_scale(const TileForm& form) {
  return std::ranges::any_of(form.products, [](const FormProduct& product) { return !!product.scale; });
}

std::int64_t size_of(const Group& group) {
  std::int64_t size = 1;
  for (const FormIndex& index : group) size *= index.size;
  return size;
}

std::int64_t pool_of(const Group& side) {
  std::int64_t points = 1;
  for (const FormIndex& index : side) points *= index.is_pooled ? index.size : 1;
  return points;
}

std::int64_t pool_of(const TileForm& form) { return pool_of(form.sides[0]) * pool_of(form.sides[1]); }

Group without_pool(Group side) {
  std::erase_if(side, [](const FormIndex& index) { return index.is_pooled; });
  return side;
}

bool mentions(const Expr& expr, const Group& group) {
  return std::ranges::any_of(group, [&](const FormIndex& index) { return mentions(expr, index.name); });
}

std::string contiguous_index(const Expr& element, const TileForm& form, const Facts& facts) {
  const std::vector<Expr>& strides = facts.buffers.at(element->name).strides;
  for (std::size_t at = 0; at < strides.size(); ++at) {
    if (as_integer(strides[at]) != 1) continue;
    for (const Group* group : {&form.depth, &form.sides[1], form.sides.data(), &form.batch}) {
      for (const FormIndex& index : *group) {
        if (coefficient_of(linear_form(element->args[at]), index.name) == 1) return index.name;
      }
    }
  }
  return {};
}

std::optional<TileForm> form_of(LoneProduct lone, const Facts& facts, const Integers& values) {
  TileForm form;
  split_divided_index(lone, values, form.premises);
  std::vector<Expr> premises = facts.premises;
  premises.insert(premises.end(), form.premises.begin(), form.premises.end());
  // A factor that is padded anew in each round would be repacked for each.
  if (pad_factors(lone, facts.buffers, facts.ranges, std::move(premises)) && lone.rounds) return std::nullopt;
  form.stored = lone.stored;
  form.masks_terms = lone.masks_terms;
  if (lone.rows.empty() || lone.columns.empty() || !read_group(lone.batch, facts, values, form.batch) ||
      !read_group(lone.rows, facts, values, form.sides[0]) || !read_group(lone.columns, facts, values, form.sides[1]) ||
      !read_group(lone.depth, facts, values, form.depth)) {
    return std::nullopt;
  }
  form.results = lone.results;
  const std::string inner = contiguous_index(form.results[0].target, form, facts);
  const std::size_t first = mentions(variable(inner), form.sides[0]) ? 1 : 0;
  if (first == 1) std::swap(form.sides[0], form.sides[1]);
  const auto narrows_along = [&](const FormIndex& index) {
    return index.size >= 16 && add_products(form, lone, first, index.name, *facts.target) && is_narrow(form.type);
  };
  if (std::ranges::none_of(form.depth, narrows_along) && !add_products(form, lone, first, "", *facts.target))
    return std::nullopt;
  if (has_long_axis(form, facts, values) || (form.masks_terms && has_scale(form))) return std::nullopt;
  form.rounds = lone.rounds;
  widen_groups(form, facts);
  for (Group* group : groups_of(form)) {
    while (merge_two(form, *group, facts)) {
    }
  }
  for (Operand& operand : form.operands) {
    operand.source = source_of(operand.factor);
    find_raw(form, operand);
  }
  for (Group* group : groups_of(form)) sort_group(form, *group, facts, values);
  const auto steady = std::ranges::find_if(form.depth, [&](const FormIndex& i) { return is_scale_steady(form, i); });
  if (steady == form.depth.end()) return std::nullopt;
  std::rotate(form.depth.begin(), steady, steady + 1);
  Group& pooled = form.sides.at(lone.pools_rows ? first : 1 - first);
  for (const auto& [name, extent] : lone.pool)
    pooled.push_back({.name = name, .extent = extent, .size = extent->integer, .is_pooled = true});
  if (size_of(pooled) >= small_limit || !arrange_windows(form, facts)) return std::nullopt;
  for (Operand& operand : form.operands) find_raw(form, operand);
  for (Operand& operand : form.operands) {
    if (!form.has_windows) find_gather(operand);
  }
  mark_shared_subscripts(form);
  return form;
}

TileForm staged_form(const TileForm& form, const Operand& operand) {
  TileForm staged = form;
  Expr element = operand.raw;
  for (const auto& [index, packing] : {std::pair(staged.depth.data(), operand.packing),
                                       {staged.sides.at(operand.side).data(), operand.side_packing}}) {
    element = per_period(element, index->name, packing);
    if (packing > 1)
      *index = {index->name, ceil_div(index->extent, packing), divide_up(index->size, packing), index->merged};
  }
  staged.operands = {{.name = operand.name,
                      .side = operand.side,
                      .factor = element,
                      .source = element->op == Op::load ? View{element} : gather_in(element)}};
  return staged;
}

}  // namespace warploom
