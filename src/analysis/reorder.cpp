#include <algorithm>
#include <utility>

#include "analysis/dependence.h"
#include "analysis/graph/lone_product.h"
#include "analysis/passes.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

void distribute(Stmt stmt, const Premises& premises, Block& result) {
  For& loop = *as<For>(stmt);
  const std::vector<std::size_t> until = inseparable_until(stmt, premises);
  Block group;
  std::size_t reach = 0;
  for (std::size_t position = 0; position < until.size(); ++position) {
    group.push_back(std::move(loop.body[position]));
    reach = std::max(reach, until[position]);
    if (reach == position) append(result, wrap({&loop}, std::exchange(group, {}), stmt.span));
  }
}

/// The loops of a perfect nest that may go outside its first.
std::vector<const For*> hoistable_maps(const Stmt& stmt, const Premises& premises) {
  const std::set<std::string> written = effects_of(stmt).writes;
  std::vector<const For*> maps;
  std::set<std::string> staying;
  for (const For* loop : perfect_nest(stmt)) {
    if (bounds_mention(*loop, written)) break;
    const bool movable = !bounds_load(*loop) && !bounds_mention(*loop, staying);
    if (loop->kind == LoopKind::map && movable && is_map_across(stmt, *loop, premises)) {
      maps.push_back(loop);
    } else {
      staying.insert(loop->index->name);
    }
  }
  return maps;
}

/// A recurrence goes inside only if no parallelism is left behind in it, and no matrix product.
bool worth_entering(const Stmt& stmt, std::size_t hoistable) {
  const std::vector<const For*> loops = perfect_nest(stmt);
  const auto is_map = [](const For* loop) { return loop->kind == LoopKind::map; };
  return std::cmp_equal(std::ranges::count_if(loops, is_map), hoistable) &&
         std::ranges::none_of(loops, [](const For* loop) { return is_matrix_product(loop->body.front()); });
}

void hoist_maps_in(Stmt& stmt, const Premises& premises) {
  const std::vector<const For*> maps = hoistable_maps(stmt, premises);
  if (maps.empty() || (as<For>(stmt)->kind == LoopKind::sequential && !worth_entering(stmt, maps.size()))) return;
  std::vector<const For*> order = maps;
  const std::vector<const For*> loops = perfect_nest(stmt);
  std::ranges::copy_if(loops, std::back_inserter(order),
                       [&](const For* loop) { return std::ranges::count(maps, loop) == 0; });
  Block nest = wrap(order, loops.back()->body, stmt.span);
  mark_loops(nest, premises);
  stmt = std::move(nest.front());
}

}  // namespace

Kernel distribute_loops(Kernel kernel) {
  innermost_first(kernel.body, {premises_of(kernel)}, [](Block& block, const Site& site) {
    Block result;
    for (Stmt& stmt : block) {
      if (as<For>(stmt) != nullptr && as<For>(stmt)->body.size() > 1 && !has_binding(stmt)) {
        distribute(std::move(stmt), site.premises, result);
      } else {
        result.push_back(std::move(stmt));
      }
    }
    block = std::move(result);
  });
  return make_names_unique(std::move(kernel));
}

Kernel hoist_maps(Kernel kernel, LoopKind past) {
  outermost_first(kernel.body, {premises_of(kernel)}, [&](Block& block, const Site& site) {
    for (Stmt& stmt : block) {
      const auto* loop = as<For>(stmt);
      if (loop == nullptr || loop->kind == LoopKind::map || loop->kind > past || has_binding(stmt)) continue;
      if (perfect_nest(stmt).size() > 1 && !perfect_nest(stmt).back()->body.empty()) hoist_maps_in(stmt, site.premises);
    }
  });
  return kernel;
}

}  // namespace warploom
