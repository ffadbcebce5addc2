#include "analysis/pooled.h"

#include <algorithm>

#include "analysis/loop_forms.h"
#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

/// Whether the loops set each element of the buffer, in their last statement.
bool fills_last(const std::vector<const For*>& loops, const Buffer& buffer) {
  if (loops.empty() || loops.size() != buffer.shape.size() || loops.back()->body.empty()) return false;
  const auto* store = as<Store>(loops.back()->body.back());
  return store != nullptr && store->target->name == buffer.name &&
         std::ranges::equal(loops, store->target->args, {}, &For::index) &&
         std::ranges::equal(loops, buffer.shape, [](const For* loop, const Expr& extent) {
           return as_integer(extent) && spans(*loop, extent);
         });
}

/// Moves the pool's indices out of the rows or the columns. Returns false unless one of those has them all, and more.
bool take_pool(ClippedContraction& product, const std::vector<const For*>& loops) {
  for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop)
    product.pool.push_back({(*loop)->index->name, (*loop)->end});
  const auto is_pooled = [&](const Index& index) {
    return std::ranges::count(product.pool, index.name, &Index::name) > 0;
  };
  product.pools_rows = std::ranges::any_of(product.rows, is_pooled);
  std::vector<Index>& side = product.pools_rows ? product.rows : product.columns;
  return std::erase_if(side, is_pooled) == loops.size() && !side.empty();
}

/// What `filled` stores to this element, in terms of the sums at its point; absent unless the subscripts are constants.
Expr value_at(const Expr& element, const Store& filled, const ClippedContraction& product) {
  Substitution values;
  std::int64_t point = 0;
  for (std::size_t at = 0; at < element->args.size(); ++at) {
    const Index& index = product.pool[product.pool.size() - 1 - at];
    if (!as_integer(element->args[at])) return {};
    values[index.name] = element->args[at];
    point = point * index.extent->integer + element->args[at]->integer;
  }
  for (const Product& each : product.products) values[each.sum->name] = pooled_sum(each.sum, point);
  return simplify(substitute(filled.value, values));
}

}  // namespace

std::optional<ClippedContraction> match_pooled_contraction(const Stmt& nest) {
  const std::vector<const For*> maps = perfect_nest(nest);
  if (maps.empty() || maps.back()->body.size() < 3) return std::nullopt;
  const Block& body = maps.back()->body;
  const auto* points = as<Decl>(body[0]);
  const std::vector<const For*> loops = perfect_nest(body[1]);
  const Block rest(body.begin() + 2, body.end());
  if (points == nullptr || !fills_last(loops, points->buffer) || has_loop(rest) ||
      effects_of(rest).writes.contains(points->buffer.name)) {
    return std::nullopt;
  }
  // The products are read with the pool's loops as maps. The epilogue is read after the sums of one point.
  const auto each = match_contraction(wrap(maps, {body[1]}, nest.span).front());
  Block one(loops.back()->body.begin(), loops.back()->body.end() - 1);
  append(one, rest);
  const auto whole = match_contraction(wrap(maps, std::move(one), nest.span).front());
  if (!each || !whole || each->epilogue.size() != 1) return std::nullopt;
  ClippedContraction product = {*each};
  if (!take_pool(product, loops)) return std::nullopt;
  product.epilogue = whole->epilogue;
  for (Stmt& stmt : product.epilogue) {
    rewrite_expressions(stmt, [&](const Expr& node) {
      const bool is_point = node->op == Op::load && node->name == points->buffer.name;
      const Expr value = is_point ? value_at(node, *as<Store>(each->epilogue[0]), product) : Expr();
      return value ? value : node;
    });
  }
  return mentions(product.epilogue, points->buffer.name) ? std::nullopt : std::optional(std::move(product));
}

// No user's name holds a space.
Expr pooled_sum(const Expr& sum, std::int64_t point) {
  return variable(sum->name + " at " + std::to_string(point), sum->type);
}

}  // namespace warploom
