#include "analysis/loop_forms.h"
#include "schedule/restructure/passes.h"

namespace warploom {
namespace {

/// `min(length - index * size, size)`
struct Chunk {
  Expr trips;
  Expr length;
  std::int64_t size = 0;
};

std::optional<Chunk> chunk_of(const Expr& trips, const Expr& index) {
  for (std::size_t side = 0; trips->op == Op::min && side < 2; ++side) {
    const std::int64_t size = as_integer(trips->args[side]).value_or(0);
    const Expr& left = trips->args[1 - side];
    if (size > 1 && slope_along(left, index->name) == -size)
      return Chunk{trips, simplify(substitute(left, {{index->name, 0}})), size};
  }
  return std::nullopt;
}

}  // namespace

Block peel_last_chunk(const Stmt& stmt, Restructuring& context) {
  const For& loop = *as<For>(stmt);
  std::optional<Chunk> chunk;
  visit(loop.body, [&](const Stmt& inner) {
    if (const auto* each = as<For>(inner); each != nullptr && each->kind == LoopKind::map && !chunk)
      chunk = chunk_of(each->end, loop.index);
  });
  if (!chunk || !context.value_of(chunk->length) || range_of(chunk->length, context.facts.ranges).low < 0)
    return {stmt};
  const bool ascends = as_integer(loop.step) == 1;
  const auto is_same = [&](const Expr& a, const Expr& b) {
    return as_integer(simplify(a - b, context.facts.ranges)) == 0;
  };
  const Expr chunks = ceil_div(chunk->length, chunk->size);
  if (ascends ? !is_same(loop.begin, 0) || !is_same(loop.end, chunks)
              : as_integer(loop.step) != -1 || !is_same(loop.begin, chunks - 1) || !is_same(loop.end, -1)) {
    return {stmt};
  }

  const auto with_trips = [&](const Expr& trips) {
    Block body = loop.body;
    for (Stmt& inner : body)
      rewrite_expressions(inner, [&](const Expr& node) { return node == chunk->trips ? trips : node; });
    return body;
  };
  const Expr count = udiv(chunk->length, chunk->size);
  const Expr rest = umod(chunk->length, chunk->size);
  For whole = loop;
  (ascends ? whole.end : whole.begin) = ascends ? count : count - 1;
  whole.body = simplify(with_trips(constant(Type::i64, chunk->size)), context.facts.ranges);
  const Block last = simplify(substitute(with_trips(rest), {{loop.index->name, count}}), context.facts.ranges);
  Block parts = {{std::move(whole), stmt.span}};
  parts.insert(ascends ? parts.end() : parts.begin(), {If{less(0, rest), last, {}}, stmt.span});
  return parts;
}

}  // namespace warploom
