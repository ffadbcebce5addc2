#include "schedule/tile/streaming.h"

#include <algorithm>

#include "schedule/tile/step_cost.h"

namespace warploom {
namespace {

/// Whether a bulk copy's tile ends the use of its lines. Windows overlap, batches may share an operand, and a narrow
/// tile, or one over several indices, leaves parts of its lines to tiles that come much later.
bool has_lines_to_itself(const TileProblem& problem, const TileChoice& choice, std::size_t at) {
  const TileForm& form = *problem.form;
  const Operand& operand = form.operands[at];
  const Fetch fetch = fetch_for(problem, choice, at);
  const Group& side = form.sides.at(operand.side);
  const int extent = extent_along(choice, operand.side);
  const double bytes = real(tile_bytes(problem, choice, at));
  const double elements = real(size_of(form.batch)) * real(size_of(side)) * real(size_of(form.depth));
  const bool repeats = problem.traits.operands[at].bytes * operand.packing * operand.side_packing <
                       elements * bytes_of(operand.raw ? operand.raw->type : form.type);
  const bool is_narrow = fetch.depth_inner && bytes / extent < cache_line_bytes;
  return fetch.engine == Engine::bulk && side.size() == 1 && form.depth.size() == 1 && !repeats && !is_narrow;
}

}  // namespace

AxisFlags read_once(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts) {
  const TileForm& form = *problem.form;
  const double cache = real(problem.target->cache_bytes);
  double written = 0;
  for (const Traits& result : problem.traits.results) written += result.bytes * choice.split_k;
  if (!has_producer(choice) || 4 * written > cache) return {};
  const bool is_one_wave = tiles_of(form, counts) * choice.split_k <= multiprocessors_for(*problem.target, choice);
  AxisFlags once = {true, true};
  for (std::size_t at = 0; at < form.operands.size(); ++at) {
    const std::size_t axis = side_of(choice, form.operands[at].side);
    once.at(axis) &= 8 * problem.traits.operands[at].bytes >= cache && has_lines_to_itself(problem, choice, at) &&
                     (is_one_wave || readers_of(choice, counts, axis) == 1);
  }
  return once;
}

int steps_to_prefetch(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts,
                      const AxisFlags& streamed) {
  const Target& target = *problem.target;
  const double busy =
      std::min<double>(real(tiles_of(*problem.form, counts) * choice.split_k), multiprocessors_for(target, choice));
  double bytes = 0;
  for (std::size_t at = 0; at < problem.form->operands.size(); ++at) {
    const std::size_t axis = side_of(choice, problem.form->operands[at].side);
    if (!streamed.at(axis) || fetch_for(problem, choice, at).packed) continue;
    bytes += busy * real(tile_bytes(problem, choice, at)) / real(axis == 0 ? counts.columns : counts.rows);
  }
  // Prefetches go ahead of the first loads, and take the bulk engine as long. A wait for memory hides two steps' worth.
  const double memory_cycles = bytes / target.memory_bytes_per_us * target.cycles_per_us;
  return memory_cycles > step_cycles(problem, choice, counts, busy, 1) ? 2 : 0;
}

}  // namespace warploom
