#include "schedule/restructure/restructure.h"

#include <algorithm>
#include <numeric>

#include "common/facts.h"
#include "schedule/nest/costs.h"
#include "schedule/nest/reductions.h"
#include "schedule/regions.h"
#include "schedule/restructure/passes.h"

namespace warploom {
namespace {

/// On a GPU, that includes a loop of many steps whose float sums must keep their order.
bool runs_in_order(const For& loop, const Restructuring& context) {
  if (loop.kind != LoopKind::reduction) return loop.kind == LoopKind::sequential;
  return is_gpu(*context.facts.target) && has_steps(loop.body) &&
         obstacle_to_sharing(loop, sharing_options(context.settings));
}

/// The block of the statement that the host will run in this call, or null.
Block* hosted_block(Stmt& stmt, const Restructuring& context) {
  if (auto* branch = as<If>(stmt)) {
    const auto holds = context.value_of(branch->condition);
    return !holds ? nullptr : *holds != 0 ? &branch->then : &branch->otherwise;
  }
  auto* loop = as<For>(stmt);
  const bool is_hosted = loop != nullptr && runs_in_order(*loop, context) && !has_binding(stmt) &&
                         work_in(loop->body, context.values) > work_of_a_launch;
  return is_hosted ? body_for_host(*loop) : nullptr;
}

Block restructure_host(Block host, Restructuring& context) {
  // `keep_on_chip` runs again for the recurrences that `separate_unlike_passes` has set free.
  for (const auto pass : {straighten_triangles,
                          join_small_groups,
                          run_over_padding,
                          take_heavy_maps_in_turn,
                          recompute_temporaries,
                          run_over_entries,
                          balance_rows,
                          separate_corner_sums,
                          carry_running_reductions,
                          rank_counters,
                          share_scatters,
                          take_totals_in_parts,
                          sort_in_registers,
                          shape_sorts,
                          isolate_scans,
                          skew_to_wavefronts,
                          separate_row_totals,
                          separate_passes,
                          keep_on_chip,
                          separate_unlike_passes,
                          keep_on_chip,
                          separate_windows,
                          reorder_small_inputs,
                          write_out_short_maps,
                          fix_short_sizes,
                          join_column_sums})
    host = pass(std::move(host), context);
  Block peeled;
  for (Stmt& stmt : host) {
    const bool is_hosted_loop = as<For>(stmt) != nullptr && hosted_block(stmt, context) != nullptr;
    append(peeled, is_hosted_loop && is_gpu(*context.facts.target) ? peel_last_chunk(stmt, context) : Block{stmt});
  }
  host = std::move(peeled);
  for (Stmt& stmt : host) {
    Block* inner = hosted_block(stmt, context);
    if (inner == nullptr) continue;
    const Ranges outside = context.facts.ranges;
    const auto* branch = as<If>(stmt);
    if (branch != nullptr && inner == &branch->then) context.facts.ranges = context.assuming(branch->condition).ranges;
    if (const auto* loop = as<For>(stmt)) {
      const std::int64_t first = context.value_of(loop->begin).value_or(0);
      context.host_indices[loop->index->name] = std::midpoint(first, context.value_of(loop->end).value_or(first));
    }
    *inner = restructure_host(std::move(*inner), context);
    context.facts.ranges = outside;
  }
  return host;
}

}  // namespace

Kernel restructure(Kernel stated, const Target& target, const Integers& values, const Settings& settings) {
  Restructuring context = {facts_of(stated, target), values, settings, Names(stated)};
  stated.body = join_fills(restructure_host(std::move(stated.body), context), context);
  Block checks;
  visit(stated.body, [&](const Stmt& stmt) {
    const auto* decl = as<Decl>(stmt);
    if (decl == nullptr || decl->buffer.space != Space::global) return;
    const bool is_small = context.value_of(span_of(decl->buffer)).value_or(small_limit) < small_limit;
    if (is_small && !is_checked_small(decl->buffer, stated)) checks.push_back(check_small(decl->buffer));
  });
  const auto work = std::ranges::find_if(stated.body, [](const Stmt& stmt) { return as<Check>(stmt) == nullptr; });
  stated.body.insert(work, checks.begin(), checks.end());
  return stated;
}

}  // namespace warploom
