#include "schedule/tile/streaming.h"

#include <algorithm>

#include "schedule/tile/step_cost.h"

namespace warploom {
namespace {

/// The blocks or clusters that each fetch the same tile of the operands along this axis.
std::int64_t readers_of(const TileChoice& choice, const TileCounts& counts, std::size_t axis) {
  return (axis == 0 ? counts.columns : counts.rows) / sharers_of(choice, axis);
}

}  // namespace

AxisFlags read_once(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts) {
  const TileForm& form = *problem.form;
  const bool is_one_wave = tiles_of(form, counts) * choice.split_k <= multiprocessors_for(*problem.target, choice);
  AxisFlags once = {true, true};
  for (std::size_t at = 0; at < form.operands.size(); ++at) {
    const Operand& operand = form.operands[at];
    const std::size_t axis = side_of(choice, operand.side);
    const double bytes = problem.traits.operands[at].bytes;
    const double elements =
        real(size_of(form.batch)) * real(size_of(form.sides.at(operand.side))) * real(size_of(form.depth));
    // Windows overlap, and batches may share an operand.
    const bool repeats = bytes * operand.packing < elements * bytes_of(operand.raw ? operand.raw->type : form.type);
    once.at(axis) &= fetch_for(problem, choice, at).engine == Engine::bulk && !repeats &&
                     8 * bytes >= real(problem.target->cache_bytes) &&
                     (is_one_wave || readers_of(choice, counts, axis) == 1);
  }
  return once;
}

int steps_to_prefetch(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts,
                      const AxisFlags& streamed) {
  constexpr double idle_us = 2.5;  // From one kernel's last loads to the next one's first.
  const Target& target = *problem.target;
  const double busy =
      std::min<double>(real(tiles_of(*problem.form, counts) * choice.split_k), multiprocessors_for(target, choice));
  double asked = 0;
  double distinct = 0;
  for (std::size_t at = 0; at < problem.form->operands.size(); ++at) {
    const std::size_t axis = side_of(choice, problem.form->operands[at].side);
    if (!streamed.at(axis) || fetch_for(problem, choice, at).packed) continue;
    const double bytes = busy * real(tile_bytes(problem, choice, at)) / sharers_of(choice, axis);
    asked += bytes;
    distinct += bytes / real(readers_of(choice, counts, axis));
  }
  // Prefetches go ahead of the first loads, and take the bulk engine as long. Only a wait for memory hides that.
  const double memory_cycles = distinct / target.memory_bytes_per_us * target.cycles_per_us;
  if (memory_cycles <= step_cycles(problem, choice, counts, busy, 1)) return 0;
  return static_cast<int>(std::min<double>(idle_us * target.memory_bytes_per_us / asked, choice.stages));
}

}  // namespace warploom
