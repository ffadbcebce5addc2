#include "schedule/sweep/sweep_model.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "analysis/statements.h"
#include "ir/digits.h"
#include "schedule/tile/model.h"

namespace warploom {
namespace {

// In cycles of one multiprocessor.
constexpr double step_overhead = 150;
constexpr double tile_overhead = 1200;
constexpr double merge_overhead = 2500;
constexpr double operations_per_cycle = 128;
constexpr double operations_per_row = 96;  // In each step: the shuffles, and the weight of what came before.

int products_in(const SweepForm& form) {
  return static_cast<int>(std::ranges::count_if(form.sweep.folds, [](const RowFold& fold) { return !!fold.factor; }));
}

/// That the terms read for each score.
int matrix_bytes(const SweepForm& form) {
  std::set<std::string> seen;
  int bytes = 0;
  for (const RowFold& fold : form.sweep.folds) {
    visit(fold.term, [&](const Expr& node) {
      if (node->op != Op::load || !mentions(node, form.scores.sides[1]) || !seen.insert(node->name).second) return;
      // A thread's rows share a vector.
      bytes += mentions(node, form.scores.sides[0]) ? bytes_of(node->type) : (bytes_of(node->type) + 1) / 2;
    });
  }
  return bytes;
}

/// Whether the threads that hold a tile of the first atom's sums are those that the second needs for an operand.
bool lines_up(const SweepChoice& choice, bool swapped) {
  const Layout& operand = swapped ? choice.second.b : choice.second.a;
  const std::size_t rows = swapped ? 1 : 0;
  return !operand.dimensions.empty() && same_threads(choice.first.c.dimensions[rows], operand.dimensions[0]) &&
         same_threads(choice.first.c.dimensions[1 - rows], operand.dimensions[1]);
}

std::int64_t operand_bytes(const TileForm& form, std::size_t side, std::int64_t elements) {
  const auto count = std::ranges::count(form.operands, side, &Operand::side);
  return count == 0 ? 0 : count * round_up(elements * bytes_of(form.type), 1024);
}

std::int64_t rows_bytes(const SweepForm& form, const SweepChoice& choice) {
  return operand_bytes(form.scores, 0, choice.m * choice.k);
}

std::int64_t columns_bytes(const SweepForm& form, const SweepChoice& choice) {
  return operand_bytes(form.scores, 1, choice.n * choice.k) + operand_bytes(form.values, 1, choice.n * choice.width);
}

bool fits_registers(const SweepForm& form, const Target& target, const SweepChoice& choice) {
  const int threads = choice.warps * target.lanes;
  const int scores = choice.m * choice.n / threads;
  const auto leaders = std::ranges::count(form.sweep.folds, Following::none, &RowFold::following);
  std::int64_t used = scores * std::max(std::ssize(form.sweep.scores), std::min<std::ptrdiff_t>(leaders, 2)) +
                      scores * matrix_bytes(form) / 4 +
                      products_in(form) * (scores / 2 + choice.m * choice.width / threads) + 32;
  if (!choice.first.reads_shared) {
    used += 48 + (choice.through_shared ? 32 + scores * matrix_bytes(form) : 0) +
            (target.async_copy
                 ? 0
                 : (columns_bytes(form, choice) + (choice.streams ? rows_bytes(form, choice) : 0)) / 4 / threads);
    return used <= std::min(target.thread_registers, target.register_file / threads);
  }
  return used <= registers_beside_producer(target, threads) &&
         std::max(choice.n, choice.width) / 2 + 32 <= target.register_file / (threads + 4 * target.lanes);
}

bool choose_stages(const SweepForm& form, const Target& target, std::optional<int> stages, SweepChoice& choice) {
  const bool has_producer = choice.first.reads_shared;
  std::int64_t room = target.shared_bytes - 512;
  for (const Store& result : form.values.results)
    room -= has_producer
                ? choice.m * choice.chunk * bytes_of(result.target->type) * (choice.chunk < choice.width ? 2 : 1)
                : 0;
  if (choice.through_shared) room -= products_in(form) * choice.m * choice.n * bytes_of(form.values.type);
  const std::int64_t rows = rows_bytes(form, choice);
  const std::int64_t stage = columns_bytes(form, choice) + (choice.streams ? rows : 0);
  // A second copy of the rows lets the producer start on the next tile.
  choice.row_stages = has_producer && room >= 2 * rows + stages.value_or(2) * stage ? 2 : 1;
  if (!choice.streams) room -= rows * choice.row_stages;
  choice.stages = stages.value_or(static_cast<int>(std::min<std::int64_t>(room / stage, has_producer ? 4 : 2)));
  return choice.stages >= 2 && choice.stages * stage <= room;
}

double size_in(const Group& group) { return static_cast<double>(size_of(group)); }

}  // namespace

bool complete(const SweepForm& form, const Target& target, std::optional<int> stages, SweepChoice& choice) {
  const bool has_products = products_in(form) > 0;
  // Rows that lie along lanes make a thread's own scores neighbours in a row.
  choice.swapped = !choice.first.reads_shared && choice.first.c.dimensions[1].back().place == Place::lane;
  choice.through_shared = has_products && !lines_up(choice, choice.swapped);
  choice.streams = form.scores.depth.size() > 1 || form.scores.depth[0].size > choice.k;
  choice.chunk = choice.first.reads_shared ? std::gcd(choice.width, 64) : choice.width;
  const auto covers = [&](const Atom& atom, int across, int depth) {
    const int rows = (choice.swapped ? atom.n : atom.m) * choice.warps / atom.warps;
    return choice.warps % atom.warps == 0 && choice.m % rows == 0 && across % (choice.swapped ? atom.m : atom.n) == 0 &&
           depth % atom.k == 0 && depth * bytes_of(atom.operand) % 32 == 0;
  };
  if (!covers(choice.first, choice.n, choice.k) || (has_products && !covers(choice.second, choice.width, choice.n)))
    return false;
  if (choice.first.promote_every != 0 && (choice.streams || choice.k > choice.first.promote_every)) return false;
  return choice.second.promote_every == 0 && fits_registers(form, target, choice) &&
         choose_stages(form, target, stages, choice);
}

double estimate_microseconds(const SweepForm& form, const Target& target, const SweepChoice& choice) {
  const Group& rows = form.scores.sides[0];
  const double work =
      size_in(form.scores.batch) * static_cast<double>(tile_count(rows, boxes_for(rows, choice.m, 1))) * choice.split;
  const double busy = std::min<double>(work, target.multiprocessors);
  const double depth_steps = size_in(form.scores.depth) / static_cast<double>(form.scores.depth[0].size) *
                             static_cast<double>(divide_up(form.scores.depth[0].size, choice.k));
  const double scores = choice.m * choice.n;
  double matrix =
      scores * choice.k * depth_steps * static_cast<double>(form.sweep.scores.size()) / choice.first.products_per_cycle;
  // Both operands of the scores come from shared memory, which keeps up with wide tiles alone.
  matrix *= std::max(1.0, 0.5 + 64.0 / choice.n);
  matrix += (depth_steps - 1) * step_overhead / 2;
  if (products_in(form) > 0) matrix += scores * choice.width * products_in(form) / choice.second.products_per_cycle;
  double operations = 0;
  for (const RowFold& fold : form.sweep.folds) operations += 1 + cost_of(fold.term) / 2.0 + (fold.weight ? 6 : 0);
  const double plain = (scores * operations + choice.m * (choice.width + operations_per_row)) / operations_per_cycle;
  const double fetched = static_cast<double>(operand_bytes(form.scores, 1, choice.n * choice.k) +
                                             (choice.streams ? rows_bytes(form, choice) : 0)) *
                             depth_steps +
                         static_cast<double>(operand_bytes(form.values, 1, choice.n * choice.width)) +
                         scores * matrix_bytes(form);
  const double feed = fetched * std::max(1 / 64.0, busy * target.cycles_per_us / target.cache_bytes_per_us);
  // Warps that share a scheduler fill each other's gaps.
  const double sharing = std::max(1.0, choice.warps / 4.0);
  const double alone = (matrix + plain) / sharing * std::max(1.0, 4.0 / choice.warps) + step_overhead;
  const double step =
      std::max({alone, std::max(matrix, plain) + 0.1 * std::min(matrix, plain) + step_overhead / 2, feed});

  double steps = std::ceil(size_in(form.scores.sides[1]) / choice.n);
  // A mask leaves about half, and the tiles on its edge.
  if (as_integer(support_of(form.sweep)) != 1)
    steps = std::min(steps, (steps + std::max(1.0, 1.0 * choice.m / choice.n)) / 2);
  const double merge = choice.split > 1 ? merge_overhead + choice.split * (100 + choice.m * choice.width / 10.0) : 0;
  const double tile = (choice.split > 1 ? std::ceil(steps / choice.split) : steps) * step + tile_overhead + merge;
  return std::ceil(work / target.multiprocessors) * tile / target.cycles_per_us;
}

double microseconds_apart(const SweepForm& form, const Target& target, const Atom& atom) {
  constexpr double launches = 10;
  const double scores = size_in(form.scores.batch) * size_in(form.scores.sides[0]) * size_in(form.scores.sides[1]);
  const double depth = size_in(form.scores.depth) * static_cast<double>(form.sweep.scores.size());
  const double terms = depth + size_in(form.values.sides[1]) * products_in(form);
  const double operands = size_in(form.scores.batch) * (size_in(form.scores.sides[0]) + size_in(form.scores.sides[1])) *
                          terms * bytes_of(form.scores.type);
  return launches + (8 * scores + operands) / target.memory_bytes_per_us +
         scores * terms / atom.products_per_cycle / target.multiprocessors / target.cycles_per_us;
}

}  // namespace warploom
