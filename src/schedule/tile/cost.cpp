#include <algorithm>
#include <cmath>

#include "schedule/tile/model.h"

namespace warploom {
namespace {

// For one multiprocessor, in cycles or bytes a cycle.
constexpr double shared_bandwidth = 128;
constexpr double feed_bandwidth = 52;
constexpr double fetch_latency = 1100;
constexpr double start_cycles = 2500;
constexpr double arrival_cycles = 2500;
constexpr double launch_microseconds = 2;

/// The cycles that one block's step keeps the multiprocessor's busiest unit working.
double step_cycles(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts) {
  const TileForm& form = *problem.form;
  const Atom& atom = *choice.atom;
  const double products = static_cast<double>(form.products.size());
  const double depth_bytes = choice.k * bytes_of(atom.operand);
  const double warps = choice.warps[0] * choice.warps[1] * choice.resident;
  const double matrix = products * choice.m * choice.n * choice.k / atom.products_per_cycle * std::max(1.0, 4 / warps);

  double shared = atom.reads_shared ? products * choice.m / atom.m * (atom.m + choice.n) * depth_bytes : 0;
  double fed = 0;
  double issued = 0;
  for (std::size_t at = 0; at < form.operands.size(); ++at) {
    const std::size_t axis = side_of(choice, form.operands[at].side);
    const Fetch fetch = fetch_for(problem, choice, at);
    const double extent = axis == 0 ? choice.m : choice.n;
    const double bytes = extent * depth_bytes;
    const double filled = static_cast<double>(size_of(form.sides.at(form.operands[at].side))) /
                          (extent * static_cast<double>(axis == 0 ? counts.rows : counts.columns));
    const double line =
        std::min(128.0, fetch.depth_inner ? depth_bytes
                                          : static_cast<double>(static_cast<int>(extent) & -static_cast<int>(extent)) *
                                                bytes_of(atom.operand));
    fed += bytes * std::max(filled, 0.5) / (axis == 1 ? std::sqrt(choice.cluster) : 1) * std::max(1.0, 64 / line);
    shared += bytes * (atom.reads_shared ? 0.5 : 1);
    if (atom.reads_shared) continue;
    const bool one_by_one =
        !fetch.depth_inner && !(bytes_of(atom.operand) == 2 && (problem.target->matrix_load || atom.opaque));
    shared += bytes * choice.warps.at(1 - axis) * (one_by_one ? 3 : 1) * (atom.scalar ? 2 : 1);
    const double run = fetch.packed ? 16 : static_cast<double>(problem.traits.operands[at].run_bytes);
    issued += bytes / run / problem.target->lanes * (fetch.engine == Engine::async ? 2 : 4);
  }
  if (atom.reads_shared) return std::max({matrix, shared / shared_bandwidth, fed / feed_bandwidth}) + 8;
  return std::max(matrix, fed / feed_bandwidth) + 0.3 * shared / shared_bandwidth + issued + 100.0 / choice.resident;
}

double epilogue_cycles(const TileProblem& problem, const TileChoice& choice) {
  const double elements = choice.m * choice.n;
  double cycles =
      elements * problem.traits.epilogue_operations / 100 + elements * problem.traits.epilogue_bytes[2] / 40;
  for (std::size_t at = 0; at < problem.form->results.size(); ++at) {
    const StoreMode mode = store_for(problem, choice, at);
    const double bytes = elements * bytes_of(problem.form->results[at].target->type);
    const auto run = static_cast<double>(problem.traits.results[at].run_bytes);
    cycles += mode == StoreMode::bulk     ? bytes / 100
              : mode == StoreMode::shared ? bytes / 64 + bytes / run / 8
                                          : bytes / std::min(run, 8.0) / 3;
    if (mode != StoreMode::direct) cycles += 60.0 * choice.n / choice.chunk;
  }
  return cycles + (choice.swapped ? 250 : 200);
}

}  // namespace

double estimate_microseconds(const TileProblem& problem, const TileChoice& choice, const TileCounts& counts) {
  const Target& target = *problem.target;
  const TileForm& form = *problem.form;
  const std::int64_t tiles = size_of(form.batch) * counts.rows * counts.columns;
  const auto waves = static_cast<double>(divide_up(tiles * choice.split_k, target.multiprocessors));
  const auto steps = static_cast<double>(divide_up(counts.steps, choice.split_k));
  const double together = std::min<double>(waves, choice.resident);

  const double step = std::max(step_cycles(problem, choice, counts), fetch_latency / (choice.stages - 1) / together);
  double finish = epilogue_cycles(problem, choice);
  if (choice.split_k > 1) {
    const double rows = std::min<double>(choice.m, static_cast<double>(size_of(form.sides.at(side_of(choice, 0)))));
    const double share =
        rows * choice.n * bytes_of(choice.atom->accumulator) * static_cast<double>(form.products.size());
    finish += arrival_cycles + share * (1 + choice.split_k) / 40;
  }
  const bool overlaps = choice.teams > 1 || choice.resident > 1;
  const double refill = choice.atom->reads_shared ? 0 : fetch_latency;
  const double tile = overlaps ? std::max(steps * step + 0.15 * finish, (steps * step + finish + refill) / 2)
                               : steps * step + finish + refill;
  const double computing = (start_cycles + (waves - 1) * tile + steps * step + finish) / target.cycles_per_us;

  double moved = static_cast<double>(problem.traits.epilogue_bytes[2]) * static_cast<double>(size_of(form.batch)) *
                 static_cast<double>(size_of(form.sides[0])) * static_cast<double>(size_of(form.sides[1]));
  double packing = 0;
  for (const Traits& result : problem.traits.results) moved += result.bytes;
  for (std::size_t at = 0; at < form.operands.size(); ++at) {
    const double bytes = problem.traits.operands[at].bytes;
    const double packed = static_cast<double>(size_of(form.batch)) *
                          static_cast<double>(size_of(form.sides.at(form.operands[at].side))) *
                          static_cast<double>(size_of(form.depth)) * bytes_of(form.type);
    const bool is_packed = fetch_for(problem, choice, at).packed;
    moved += is_packed ? packed : bytes;
    if (is_packed) packing += launch_microseconds + (bytes + packed) / target.memory_bytes_per_us;
  }
  const double moving = moved / target.memory_bytes_per_us + (start_cycles + finish) / target.cycles_per_us;
  // Neither limit hides the other wholly.
  return packing + std::max(computing, moving) + 0.1 * std::min(computing, moving);
}

}  // namespace warploom
