#include "schedule/nest/loops.h"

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

bool any_loop(const Block& block, const std::function<bool(const For&)>& test) {
  bool found = false;
  visit(block, [&](const Stmt& stmt) {
    const auto* loop = as<For>(stmt);
    found = found || (loop != nullptr && test(*loop));
  });
  return found;
}

bool mentions(const Block& block, const std::string& name) {
  bool found = false;
  visit_expressions(block, [&](const Expr& node) { found = found || (node->op != Op::call && node->name == name); });
  return found;
}

std::set<std::string> defined_in(const Block& block) {
  std::set<std::string> names;
  visit(block, [&](const Stmt& stmt) {
    if (const auto* decl = as<Decl>(stmt)) names.insert(decl->buffer.name);
    if (const auto* value = as<Let>(stmt)) names.insert(value->name);
    if (const auto* loop = as<For>(stmt)) names.insert(loop->index->name);
  });
  return names;
}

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

Block for_each_element(const Buffer& buffer, Names& names, const std::function<Block(const Expr& element)>& body) {
  std::vector<Expr> indices;
  while (indices.size() < buffer.shape.size()) indices.push_back(variable(names.fresh("e")));
  Block result = body(load(buffer.name, buffer.type, indices));
  for (std::size_t axis = indices.size(); axis-- > 0;) {
    result = {unrolled(indices[axis], as_integer(simplify(buffer.shape[axis])).value(), result)};
  }
  return result;
}

Stmt let(const Expr& name, const Expr& value) { return {Let{name->name, cast(name->type, value)}}; }

Stmt assign(const Expr& target, const Expr& value, std::optional<Op> combine) {
  return {Store{target, cast(target->type, value), combine}};
}

Stmt declare(std::string name, Type type, std::vector<Expr> shape, Space space) {
  return {Decl{{.name = std::move(name), .type = type, .shape = std::move(shape), .space = space}}};
}

Stmt effect(std::string primitive, std::vector<Expr> args, std::vector<std::int64_t> constants) {
  return {Call{call(std::move(primitive), Type::none, std::move(args), std::move(constants))}};
}

Expr address_of(const Expr& element) { return address(element->name, element->type, element->args); }

Block guarded(const Expr& condition, Block body) {
  if (as_integer(condition) == 1) return body;
  if (as_integer(condition) == 0 || body.empty()) return {};
  return {{If{condition, std::move(body), {}}}};
}

For loop_over(const Expr& index, const Expr& begin, const Expr& end, const Expr& step, Block body) {
  const Type type = index->type;
  return {.index = index,
          .begin = cast(type, begin),
          .end = cast(type, end),
          .step = cast(type, step),
          .body = std::move(body)};
}

Stmt unrolled(const Expr& index, std::int64_t count, Block body) {
  For loop = loop_over(index, 0, count, 1, std::move(body));
  loop.unrolled = true;
  return {std::move(loop)};
}

Stmt across(Level level, const Expr& index, const Expr& count, Block body, LoopKind kind) {
  For loop = loop_over(index, 0, count, 1, std::move(body));
  loop.kind = kind;
  loop.level = level;
  return {std::move(loop)};
}

Block renamed(const Block& block, const std::string& from, const std::string& to) {
  const auto rename = [&](const Expr& node) {
    if (node->op == Op::call || node->name != from) return node;
    ExprNode copy = *node;
    copy.name = to;
    return Expr(std::move(copy));
  };
  Block result = map_expressions(block, [&](const Expr& expr) { return rewrite(expr, rename); });
  return rewrite(result, [&](Stmt stmt) -> Block {
    if (auto* decl = as<Decl>(stmt); decl != nullptr && decl->buffer.name == from) decl->buffer.name = to;
    if (auto* value = as<Let>(stmt); value != nullptr && value->name == from) value->name = to;
    if (auto* loop = as<For>(stmt)) loop->index = rename(loop->index);
    return {std::move(stmt)};
  });
}

Block with_fresh_names(Block block, Names& names) {
  for (std::size_t position = 0; position < block.size(); ++position) {
    std::string name;
    if (const auto* decl = as<Decl>(block[position])) name = decl->buffer.name;
    if (const auto* value = as<Let>(block[position])) name = value->name;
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
