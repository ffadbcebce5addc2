#include "analysis/graph/conditions.h"
#include "analysis/graph/nodes.h"
#include "analysis/graph/scalar_loops.h"
#include "schedule/builder/builder.h"
#include "schedule/tile/detours.h"
#include "schedule/tile/traits.h"

namespace warploom {
namespace {

/// Clips the frame to the round's range for as long as it lives.
class RoundClip {
 public:
  explicit RoundClip(PlanBuilder& builder) : builder_(builder), clips_(builder.frame.clips) {
    if (builder.in_round) builder.frame.clips[builder.plan->tiling.flow.rounds->range.index] = builder.in_round;
  }
  RoundClip(const RoundClip&) = delete;
  RoundClip& operator=(const RoundClip&) = delete;
  ~RoundClip() { builder_.frame.clips = std::move(clips_); }

 private:
  PlanBuilder& builder_;
  std::map<std::string, Expr> clips_;
};

/// The value in terms of the flow's, where it has the names that a lone product gives its sums.
Expr with_totals(const Expr& value, const Tiling& tiling) {
  Substitution totals;
  for (const TiledProduct& product : tiling.products) {
    const Expr& sum = product.form.products[0].sum;
    const Expr& total = tiling.flow.values[product.value].total;
    if (sum == total) continue;
    totals[sum->name] = total;
    for (std::int64_t point = 0; point < pool_of(product.form); ++point)
      totals[pooled_sum(sum, point)->name] = pooled_total(total, point);
  }
  return substitute(value, totals);
}

/// A result is evaluated outside its round's range too, where it must report no fault.
Expr within_round(const Flow& flow, const Expr& value) {
  if (!flow.rounds || !may_fault(value)) return value;
  const auto& [index, begin, end] = flow.rounds->range;
  return select(both(less_equal(begin, variable(index)), less(variable(index), end)), value, constant(value->type, 0));
}

Block store_chunk(PlanBuilder& builder, std::size_t task, const TileSite& site) {
  const LaunchPlan& plan = *builder.plan;
  const TileForm& form = *site.stored;
  const StoreChoice& choice = plan.choice.stores[task - plan.tiling.flow.values.size()];
  Block block;
  std::vector<Expr> outs;
  std::vector<Expr> formulas;
  for (const Store& result : form.results) {
    outs.push_back(declare_registers(builder, block, result.target->name + "_out", result.value->type, site));
    formulas.push_back(within_round(plan.tiling.flow, result.value));
  }
  evaluate_tiles(builder, block, formulas, site, [&](Block& into, const std::vector<Expr>& values) {
    for (std::size_t at = 0; at < outs.size(); ++at) into.push_back({Map{{outs[at]}, values[at]}});
  });
  const bool is_one_chunk = !site.chunk_axis || choice.chunk * pool_of(form) == plan.choice.tiles[site.columns];
  for (std::size_t at = 0; at < outs.size(); ++at) {
    const View view = point_view(form.results[at].target, form, builder.frame, builder.facts.ranges);
    store_tile(builder, block, outs[at], {in_chunk(builder, view.element, site), in_chunk(builder, view.where, site)},
               choice.modes[at], is_one_chunk ? choice.slots : 2);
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

Block prepare_outputs(PlanBuilder& builder, const Expr& part) {
  const LaunchPlan& plan = *builder.plan;
  for (const OutputGroup& group : plan.tiling.groups) builder.outputs.push_back(group.form);
  Block finish;
  if (const std::optional<TileForm>& form = plan.finished_apart) {
    std::vector<Store>& stored = builder.outputs[0].results;
    TileForm own = *form;
    own.results = stored;
    stored = results_in_workspace(builder, own, part, plan.choice.split);
    finish = finish_apart(builder, *form, stored, plan.choice.split, plan.values);
  }
  for (TileForm& form : builder.outputs) {
    for (Store& result : form.results) result.value = with_totals(result.value, plan.tiling);
  }
  return finish;
}

Expr pooled_total(const Expr& total, std::int64_t point) {
  return call("the point", total->type, total->args, {total->constants[0], point});
}

void hold_early_loads(PlanBuilder& builder, Block& block) {
  const LaunchPlan& plan = *builder.plan;
  if (!plan.options.vectors_early && !plan.options.matrices_early) return;
  const RoundClip clip(builder);
  const TileForm& form = builder.outputs.back();
  TileSite site = site_of(plan.tiling.tasks.back());
  site.stored = &form;
  for (const Expr& element : epilogue_loads(form)) {
    const bool is_matrix = mentions(element, form.sides[0]) && mentions(element, form.sides[1]);
    if (is_matrix ? plan.options.matrices_early : plan.options.vectors_early)
      builder.early.emplace_back(element, hold_element(builder, block, element, site));
  }
}

Block store_outputs(PlanBuilder& builder, std::size_t at) {
  const LaunchPlan& plan = *builder.plan;
  const RoundClip clip(builder);
  const std::size_t group = at - plan.tiling.flow.values.size();
  TileSite site = site_of(plan.tiling.tasks[at]);
  site.stored = &builder.outputs[group];
  const auto columns = site.columns == no_axis ? 1 : plan.choice.tiles[site.columns] / pool_of(*site.stored);
  return for_each_chunk(builder, site, static_cast<int>(columns), plan.choice.stores[group].chunk,
                        [&](const TileSite& chunk) { return store_chunk(builder, at, chunk); });
}

Block recompute_outputs(PlanBuilder& builder, int groups) {
  const Tiling& tiling = builder.plan->tiling;
  const RoundClip clip(builder);
  Block block = {
      {Note{"A value behind the mask may have spoilt a sum, since 0 * NaN is NaN. Plain loops leave it out."}}};
  for (std::size_t at = tiling.flow.values.size(); at < tiling.tasks.size(); ++at)
    append(block, adds_parts(tiling, at) ? Block() : recompute_group(builder, at, groups));
  return block;
}

}  // namespace warploom
