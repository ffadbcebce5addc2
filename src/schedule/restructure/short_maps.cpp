#include <algorithm>

#include "analysis/loop_forms.h"
#include "schedule/restructure/passes.h"

namespace warploom {
namespace {

constexpr std::int64_t most_copies = 4;

/// Whether all of the map's iterations read the same elements of an array that changes along every long map.
bool rereads(const For& map, const std::vector<const For*>& maps, const Restructuring& context) {
  return any_node(maps.back()->body, [&](const Expr& node) {
    const auto follows = [&](const For* other) {
      return context.value_of(other->end) <= most_copies || mentions(node, other->index->name);
    };
    return node->op == Op::load && !mentions(node, map.index->name) && std::ranges::all_of(maps, follows);
  });
}

Stmt with_short_maps_written_out(const Stmt& nest, Restructuring& context) {
  const std::vector<const For*> maps = perfect_nest(nest);
  const auto is_plain = [&](const For* map) {
    return map->kind == LoopKind::map && spans(*map, map->end) && context.is_counted(*map);
  };
  const Target& target = *context.facts.target;
  Block body = maps.back()->body;
  if (!std::ranges::all_of(maps, is_plain) || has_loop(body) ||
      context.iterations_of(maps) < 4.0 * most_copies * target.multiprocessors * target.resident_threads)
    return nest;
  std::vector<const For*> kept;
  std::int64_t copies = 1;
  for (auto map = maps.rbegin(); map != maps.rend(); ++map) {
    const std::int64_t count = as_integer((*map)->end).value_or(most_copies + 1);
    // Innermost, its iterations are neighbouring threads, whose accesses are joined anyway.
    const bool is_inner = context.iterations_of(kept) < most_copies;
    if (count < 2 || is_inner || count * copies > most_copies || !rereads(**map, maps, context)) {
      kept.insert(kept.begin(), *map);
      continue;
    }
    copies *= count;
    Block all;
    for (std::int64_t at = 0; at < count; ++at)
      append(all, with_fresh_names(substitute(body, {{(*map)->index->name, constant(Type::i64, at)}}), context.names));
    body = simplify(all, context.facts.ranges);
  }
  return copies == 1 ? nest : wrap(kept, body, nest.span).front();
}

}  // namespace

Block write_out_short_maps(Block host, Restructuring& context) {
  if (!is_gpu(*context.facts.target)) return host;
  for (Stmt& stmt : host) {
    if (as<For>(stmt) != nullptr && !has_binding(stmt) && !is_near_product(stmt, host))
      stmt = with_short_maps_written_out(stmt, context);
  }
  return host;
}

}  // namespace warploom
