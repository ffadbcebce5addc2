#include <algorithm>

#include "analysis/dependence.h"
#include "analysis/passes.h"

namespace warploom {
namespace {

void inline_bounds(Block& block, const std::set<std::string>& written) {
  for (std::size_t position = 0; position < block.size(); ++position) {
    const auto* let = as<Let>(block[position]);
    const auto is_bounded_by_it = [&](const For& loop) { return bounds_mention(loop, {let->name}); };
    if (let != nullptr && is_integer(let->value->type) && has_load(let->value) && !mentions_any(let->value, written) &&
        cost_of(let->value) <= cheap_to_repeat && any_loop(block, is_bounded_by_it)) {
      const Substitution value = {{let->name, let->value}};
      block.erase(block.begin() + static_cast<std::ptrdiff_t>(position--));
      block = substitute(block, value);
      continue;
    }
    for (Block* inner : blocks_of(block[position])) inline_bounds(*inner, written);
  }
}

Stmt with_maps_inside(const Stmt& stmt, const Premises& premises) {
  std::vector<const For*> loops = perfect_nest(stmt);
  const auto is_over_rows = [](const For* loop) { return bounds_load(*loop); };
  const auto depth = std::ranges::find_if(loops, is_over_rows) - loops.begin();
  if (depth < 2 || depth == std::ssize(loops) || has_binding(stmt)) return stmt;
  Block marked = {stmt};
  mark_loops(marked, premises);
  loops = perfect_nest(marked[0]);
  For rows = *loops[depth];
  loops.resize(depth);
  std::set<std::string> indices;
  for (const For* loop : loops) indices.insert(loop->index->name);
  std::vector<const For*> segments;
  std::vector<const For*> maps;
  for (const For* loop : loops) {
    const bool is_over_segments = bounds_mention(rows, {loop->index->name});
    if (bounds_mention(*loop, indices) || (loop->kind == LoopKind::map) == is_over_segments) return stmt;
    (is_over_segments ? segments : maps).push_back(loop);
  }
  if (segments.size() != 1 || !is_parallel(rows) || bounds_mention(rows, effects_of(stmt).writes)) return stmt;
  rows.body = wrap(maps, std::move(rows.body), stmt.span);
  return wrap(segments, {{std::move(rows), stmt.span}}, stmt.span)[0];
}

}  // namespace

Kernel expose_segments(Kernel kernel) {
  inline_bounds(kernel.body, effects_of(kernel.body).writes);
  for (Stmt& stmt : kernel.body) stmt = with_maps_inside(stmt, premises_of(kernel));
  return kernel;
}

}  // namespace warploom
