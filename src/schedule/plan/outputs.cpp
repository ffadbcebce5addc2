#include "analysis/graph/nodes.h"
#include "analysis/graph/scalar_loops.h"
#include "schedule/plan/builder.h"

namespace warploom {
namespace {

Block store_chunk(PlanBuilder& builder, std::size_t task, const TileSite& site) {
  const LaunchPlan& plan = *builder.plan;
  const TileForm& form = group_of(plan.tiling, task).form;
  const StoreChoice& choice = plan.choice.stores[task - plan.tiling.flow.values.size()];
  Block block;
  std::vector<Expr> outs;
  std::vector<Expr> formulas;
  for (const Store& result : form.results) {
    outs.push_back(declare_registers(builder, block, result.target->name + "_out", result.value->type, site));
    formulas.push_back(result.value);
  }
  evaluate_tiles(builder, block, formulas, site, [&](Block& into, const std::vector<Expr>& values) {
    for (std::size_t at = 0; at < outs.size(); ++at) into.push_back({Map{{outs[at]}, values[at]}});
  });
  const Substitution in_chunk =
      site.chunk_axis ? Substitution{{builder.tile_axes[site.columns]->name, site.column}} : Substitution();
  for (std::size_t at = 0; at < outs.size(); ++at) {
    const View view = point_view(form.results[at].target, form, builder.frame, builder.facts.ranges);
    store_tile(builder, block, outs[at], {substitute(view.element, in_chunk), substitute(view.where, in_chunk)},
               choice.modes[at], site.chunk_axis ? 2 : 1);
  }
  return block;
}

/// Each thread takes every so many points of the tile.
Block recompute_group(PlanBuilder& builder, std::size_t at, int groups) {
  const LaunchPlan& plan = *builder.plan;
  const Task& task = plan.tiling.tasks[at];
  const OutputGroup& group = group_of(plan.tiling, at);
  const int columns = task.columns == no_axis ? 1 : plan.choice.tiles[task.columns];
  const Expr point = variable(builder.names->fresh("point"), Type::i32);
  Substitution axes = {{builder.tile_axes[task.rows]->name, udiv(point, columns)}};
  if (task.columns != no_axis) axes[builder.tile_axes[task.columns]->name] = umod(point, columns);

  Block compute;
  Block stores;
  for (const std::size_t output : group.outputs) {
    const Result& result = plan.graph.results[output];
    Substitution indices;
    for (const auto& [index, dim] : plan.tiling.flow.outputs[output].point)
      indices[index] = substitute(builder.frame.indices.at(dim->name), axes);
    const Expr target = substitute(result.target, indices);
    const Expr formula = substitute(whole_of(result), indices);
    const Expr value = compute_by_loops(plan.graph, formula, builder.facts.buffers, *builder.names, compute);
    const Expr named = declare_tile(builder, compute, target->name + "_value", value->type, Space::registers, {});
    compute.push_back({Store{named, value}});
    stores.push_back({Store{target, named}});
  }
  append(compute, std::move(stores));
  const Expr exists = substitute(clip_of({group.form.sides.data(), &group.form.sides[1]}, builder.frame), axes);
  const Expr thread = call("thread_index", Type::i32, {}, {0});
  const int threads = builder.launch.block[0] / groups;
  const int points = plan.choice.tiles[task.rows] * columns / groups;
  const Expr first = groups == 1 ? Expr(0) : udiv(thread, threads) * points;
  return {{For{point, first + umod(thread, threads), first + points, threads,
               exists ? guarded(exists, std::move(compute)) : std::move(compute)}}};
}

}  // namespace

Block store_outputs(PlanBuilder& builder, std::size_t at) {
  const LaunchPlan& plan = *builder.plan;
  const Task& task = plan.tiling.tasks[at];
  const int chunk = plan.choice.stores[at - plan.tiling.flow.values.size()].chunk;
  if (task.columns == no_axis || chunk == plan.choice.tiles[task.columns])
    return store_chunk(builder, at, site_of(task));
  const Expr axis = add_axis(builder, builder.names->fresh("column"), chunk);
  return repeat(builder, "chunk", plan.choice.tiles[task.columns] / chunk, [&](const Expr& index) {
    return store_chunk(builder, at, {task.rows, task.columns, axis, index * chunk + axis});
  });
}

Block recompute_outputs(PlanBuilder& builder, int groups) {
  const Tiling& tiling = builder.plan->tiling;
  Block block = {
      {Note{"A value behind the mask may have spoilt a sum, since 0 * NaN is NaN. Plain loops leave it out."}}};
  for (std::size_t at = tiling.flow.values.size(); at < tiling.tasks.size(); ++at)
    append(block, recompute_group(builder, at, groups));
  return block;
}

}  // namespace warploom
