#include "schedule/plan/flow.h"

#include <algorithm>
#include <bit>

#include "analysis/graph/conditions.h"
#include "analysis/graph/factoring.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// Fewer terms are not worth a matrix instruction.
constexpr std::int64_t shortest_product = 8;

/// Splits the sum's term into two factors, and gives each mask to those that it can apply to. Returns the masks that
/// hold or fail for a whole sum; absent if the value is no product.
Expr split_into_factors(const Flow& flow, TileValue& value) {
  const auto [term, masks] = unmasked(value.term, constant(value.term->type, 0));
  std::vector<Index> outer;
  for (const std::size_t at : members_of(value.dims)) outer.push_back({flow.dims[at].name, flow.dims[at].extent});
  std::int64_t depth = 1;
  for (const std::size_t at : members_of(value.over)) depth *= flow.dims[at].size;
  const std::optional<Product> product = depth < shortest_product ? std::nullopt : as_product(term, outer);
  if (!product) return {};
  std::array<Expr, 2> factors = {product->a, product->b};
  const std::array<Bits, 2> dims = {dims_in(factors[0], flow), dims_in(factors[1], flow)};
  const std::array<Bits, 2> own = {dims[0] & ~dims[1] & value.dims, dims[1] & ~dims[0] & value.dims};
  if (own[0] == 0 || own[1] == 0 || (dims[0] & dims[1] & value.over) == 0) return {};

  std::array<std::vector<Expr>, 2> applied;
  std::vector<Expr> on_sum;
  bool may_leak = false;
  for (const Expr& mask : masks) {
    const Bits moves = dims_in(mask, flow);
    const bool is_on_terms = (moves & value.over) != 0;
    if (!is_on_terms) on_sum.push_back(mask);
    if (is_on_terms && (moves & own[0]) != 0 && (moves & own[1]) != 0) return {};
    for (std::size_t side = 0; side < 2; ++side) {
      if (is_on_terms && (moves & own.at(1 - side)) == 0) {
        applied.at(side).push_back(mask);
        continue;
      }
      if (may_fault(factors.at(side))) return {};
      may_leak = may_leak || is_on_terms;
    }
  }
  for (std::size_t side = 0; side < 2; ++side)
    value.factors.at(side) = select(all_of(applied.at(side)), factors.at(side), constant(factors.at(side)->type, 0));
  value.kind = TileValue::Kind::product;
  value.may_leak = may_leak;
  return all_of(on_sum);
}

}  // namespace

std::vector<std::size_t> members_of(Bits set) {
  std::vector<std::size_t> members;
  for (; set != 0; set &= set - 1) members.push_back(std::countr_zero(set));
  return members;
}

// No name in a program holds a space.
Expr shortfall_variable(Type type) { return variable("the shortfall", type); }

Expr stand_in(const char* role, Type type, std::size_t at, Bits dims, const Flow& flow) {
  std::vector<Expr> args;
  for (const std::size_t dim : members_of(dims)) args.push_back(variable(flow.dims[dim].name));
  return call(std::string("the ") + role, type, std::move(args), {static_cast<std::int64_t>(at)});
}

std::optional<std::size_t> value_in(const Expr& expr) {
  return expr->op == Op::call && expr->name.starts_with("the ") ? std::optional(expr->constants[0]) : std::nullopt;
}

bool reads_value(const Expr& expr) {
  return contains(expr, [](const Expr& node) { return value_in(node).has_value(); });
}

Bits dims_in(const Expr& expr, const Flow& flow) {
  if (!expr) return 0;
  if (expr->op == Op::variable) {
    const auto dim = std::ranges::find(flow.dims, expr->name, &FormIndex::name);
    return dim == flow.dims.end() ? 0 : bit(dim - flow.dims.begin());
  }
  Bits dims = 0;
  for (const Expr& arg : expr->args) dims |= dims_in(arg, flow);
  return dims;
}

Expr padded_in(const Flow& flow, const Expr& element, const Facts& facts) {
  Buffer array = facts.buffers.at(element->name);
  std::vector<Index> box;
  for (const FormIndex& dim : flow.dims) {
    box.push_back({dim.name, dim.extent});
    for (std::size_t axis = 0; axis < array.shape.size() && dim.merged; ++axis) {
      if (element->args[axis] == variable(dim.name)) array.shape[axis] = dim.extent;
    }
  }
  return padded_load(element, array, box, flow.ranges);
}

bool is_match(const Expr& condition, const Flow& flow) {
  if (condition->op != Op::equal || condition->args[0]->op != Op::variable) return false;
  const Bits dim = dims_in(condition->args[0], flow);
  return dim != 0 && (dims_in(condition->args[1], flow) & dim) == 0;
}

void replace_everywhere(Flow& flow, const Expr& from, const Expr& to) {
  const auto replace = [&](Expr& expr) {
    expr = rewrite(expr, [&](const Expr& node) { return node == from ? to : node; });
  };
  for (FlowOutput& output : flow.outputs) replace(output.store.value);
  for (TileValue& value : flow.values) {
    for (Expr* expr : {&value.term, &value.initial, value.factors.data(), &value.factors[1]}) replace(*expr);
  }
}

Expr add_value(Flow& flow, TileValue value) {
  value.dims |= (dims_in(value.term, flow) | dims_in(value.initial, flow)) & ~value.over;
  const Expr on_sum = value.op == Op::add ? split_into_factors(flow, value) : Expr();
  const auto same = std::ranges::find_if(flow.values, [&](const TileValue& other) {
    return other.kind == value.kind && other.op == value.op && other.over == value.over && other.term == value.term &&
           other.dims == value.dims && other.initial == value.initial && other.online == value.online;
  });
  const Expr total = same != flow.values.end()
                         ? same->total
                         : stand_in("total", value.term->type, flow.values.size(), value.dims, flow);
  value.total = total;
  if (same == flow.values.end()) flow.values.push_back(std::move(value));
  return on_sum ? select(on_sum, total, constant(total->type, 0)) : total;
}

}  // namespace warploom
