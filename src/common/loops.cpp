#include "common/loops.h"

#include <algorithm>

namespace warploom {
namespace {

/// The greatest value of `expr` over one loop, or with `high` false the least.
Expr extreme(const Expr& expr, bool high, const For& loop, const Ranges& ranges) {
  const std::string& index = loop.index->name;
  if (!mentions(expr, index)) return expr;
  const std::vector<Expr>& args = expr->args;
  const auto of = [&](const Expr& part, bool up) { return extreme(part, up, loop, ranges); };
  const auto joined = [&](const Expr& a, const Expr& b) { return a && b ? binary(expr->op, a, b) : Expr(); };
  switch (expr->op) {
    case Op::variable: {
      const Range step = range_of(loop.step, ranges);
      if (step.low > 0) return high ? loop.end - 1 : loop.begin;
      if (step.high < 0) return high ? loop.begin : loop.end + 1;
      return {};
    }
    case Op::add:
    case Op::min:
    case Op::max: return joined(of(args[0], high), of(args[1], high));
    case Op::sub: return joined(of(args[0], high), of(args[1], !high));
    case Op::negate: return of(constant(expr->type, 0) - args[0], high);
    case Op::mul:
    case Op::floor_div:
    case Op::udiv: {
      const std::size_t scale = expr->op == Op::mul && as_integer(args[0]) ? 0 : 1;
      const auto factor = as_integer(args[scale]);
      return factor ? joined(of(args[1 - scale], high == (*factor >= 0)), args[scale]) : Expr();
    }
    default: return {};
  }
}

}  // namespace

bool reads_memory(const Expr& expr) {
  return contains(expr, [](const Expr& node) { return node->op == Op::load || node->op == Op::address; });
}

const For* only_loop(const Block& block) { return block.size() == 1 ? as<For>(block[0]) : nullptr; }

Expr trip_count(const For& loop, const Ranges& ranges) {
  const Range step = range_of(loop.step, ranges);
  const auto count = [](const Expr& span, const Expr& stride) { return ceil_div(maximum(span, 0), stride); };
  const Expr up = count(loop.end - loop.begin, loop.step);
  const Expr down = count(loop.begin - loop.end, unary(Op::negate, loop.step));
  if (step.low > 0 || step.high < 0) return simplify(step.low > 0 ? up : down, ranges);
  return simplify(select(less(0, loop.step), up, select(less(loop.step, 0), down, 0)), ranges);
}

Expr upper_bound(const Expr& expr, const std::vector<const For*>& enclosing, const Ranges& ranges) {
  Expr bound = expr;
  for (auto loop = enclosing.rbegin(); bound && loop != enclosing.rend(); ++loop) {
    bound = extreme(simplify(bound, ranges), true, **loop, ranges);
  }
  return bound && !reads_memory(bound) ? simplify(bound, ranges) : Expr();
}

std::optional<std::int64_t> register_count(const Buffer& buffer) {
  constexpr std::int64_t most = 128;
  std::int64_t count = 1;
  for (const Expr& extent : buffer.shape) {
    const auto known = as_integer(simplify(extent));
    if (!known || *known > most) return std::nullopt;
    count *= *known;
    if (count > most) return std::nullopt;
  }
  return count;
}

std::vector<Partial> partials_of(const For& loop, const std::map<std::string, Buffer>& registers) {
  std::vector<Partial> partials;
  std::set<std::string> seen;
  visit(loop.body, [&](const Stmt& stmt) {
    const auto* store = as<Store>(stmt);
    if (store == nullptr || !store->combine || !registers.contains(store->target->name)) return;
    if (seen.insert(store->target->name).second)
      partials.push_back({registers.at(store->target->name), *store->combine});
  });
  return partials;
}

Block renamed(const Block& block, const std::string& from, const std::string& to) {
  const std::map<std::string, std::string> names = {{from, to}};
  const Block result = map_expressions(block, [&](const Expr& expr) { return renamed(expr, names); });
  return rewrite(result, [&](Stmt stmt) -> Block {
    if (auto* decl = as<Decl>(stmt); decl != nullptr && decl->buffer.name == from) decl->buffer.name = to;
    if (auto* value = as<Let>(stmt); value != nullptr && value->name == from) value->name = to;
    if (auto* loop = as<For>(stmt)) loop->index = renamed(loop->index, names);
    return {std::move(stmt)};
  });
}

Block with_fresh_names(Block block, Names& names) {
  for (std::size_t position = 0; position < block.size(); ++position) {
    const std::string name = as<For>(block[position]) == nullptr ? name_defined_by(block[position]) : "";
    if (!name.empty()) block = renamed(block, name, names.fresh(name));
  }
  return block;
}

Block map_accesses(const Block& block, const std::string& buffer, const std::function<Expr(const Expr&)>& rule) {
  return map_expressions(block, [&](const Expr& expr) {
    return rewrite(expr, [&](const Expr& node) {
      return (node->op == Op::load || node->op == Op::address) && node->name == buffer ? rule(node) : node;
    });
  });
}

}  // namespace warploom
