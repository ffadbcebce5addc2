#include "schedule/estimate/nest_time.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/loops.h"
#include "schedule/precision.h"

namespace warploom {
namespace {

// Fitted to an H200's times for loop nests of many kinds.
constexpr double instructions_per_cycle = 4;  ///< Of a multiprocessor, each for a whole warp.
constexpr double lone_warp_cycles = 3;        ///< From one of a warp's instructions to its next.
constexpr double load_latency_cycles = 400;
constexpr double near_load_latency_cycles = 70;  ///< From the first-level cache.
constexpr double near_cache_bytes = 64 << 10;
constexpr double barrier_cycles = 30;
constexpr double shuffle_cycles = 25;
constexpr double index_instructions = 0.4;  ///< For each integer operator: the compiler hoists and shares most.
constexpr double function_instructions = 8;
constexpr double approximation_instructions = 4;
constexpr double loop_instructions = 4;
constexpr double overlapped_trips = 2;   ///< Of a loop that only reads: the compiler unrolls it.
constexpr double gather_rate = 1.0 / 3;  ///< Of the cache's.
constexpr double resident_share = 0.75;  ///< Of a multiprocessor's threads; registers limit the rest.
constexpr double most_resident_blocks = 32;
constexpr double line_bytes = 128;
constexpr double sector_bytes = 32;

/// Round fractions of the grid would all fall on the first row of a batch.
constexpr std::array sampled_positions = {0.1377, 0.3821, 0.6173, 0.8629};
constexpr double sampled_blocks = sampled_positions.size();
constexpr double most_enumerated_trips = 16;

/// A value in a warp's first, second and last lane.
struct LaneValues {
  std::array<std::int64_t, 3> lanes = {};
  bool is_data = false;  ///< Then `lanes` are made up, and equal where the lanes read the same elements.
  double wait = 0;       ///< The cycles that it waits for global loads in this trip.
};

LaneValues in_all_lanes(std::int64_t value) { return {{value, value, value}}; }

/// What one warp does.
struct WarpCounts {
  double instructions = 0;
  double lines = 0;           ///< Of the first-level cache or shared memory, which serve one a cycle.
  double gathered_bytes = 0;  ///< At addresses that come from data.
  std::map<std::pair<std::string, bool>, double> bytes;  ///< By array, and by whether they are written.
  double cycles = 0;                                     ///< If it ran alone, in a block that arrives last.
  double mean_cycles = 0;                                ///< The same in an average block.
};

class WarpWalk {
 public:
  WarpWalk(const Launch& launch, const KnownArrays& arrays, const Integers& values, const Target& target,
           const std::array<std::int64_t, 3>& grid)
      : launch_(launch), arrays_(arrays), values_(values), lanes_(target.lanes), grid_(grid) {}

  /// `position` is the block's, from 0 to 1 along each axis of the grid.
  WarpCounts run(double position, int warp) {
    position_ = position;
    const int last = launch_.block[0] * launch_.block[1] * launch_.block[2] - 1;
    threads_ = {warp * lanes_, std::min(warp * lanes_ + 1, last), std::min(warp * lanes_ + lanes_ - 1, last)};
    walk(launch_.body);
    wait_for_loads();
    return std::move(counts_);
  }

 private:
  void pass(double cycles) {
    counts_.cycles += repeats_ * cycles;
    counts_.mean_cycles += repeats_ * share_ * cycles;
  }

  void issue(double instructions) {
    counts_.instructions += repeats_ * share_ * instructions;
    pass(instructions * lone_warp_cycles);
  }

  void wait_for_loads(double overlapped = 1) {
    pass(pending_wait_ / overlapped);
    pending_wait_ = 0;
    guard_wait_ = 0;
    for (auto& [name, value] : named_) value.wait = 0;
  }

  void walk(const Block& block) {
    for (const Stmt& stmt : block) {
      match(
          stmt, [&](const Let& let) { named_[let.name] = compute(let.value); },
          [&](const Store& store) { walk(store); }, [&](const If& branch) { walk(branch); },
          [&](const For& loop) { walk(loop); }, [&](const Call& effect) { compute(effect.call); },
          [&](const Arrival& arrival) { walk(arrival); }, [](const auto&) {});
    }
  }

  void walk(const Store& store) {
    LaneValues value = compute(store.value);
    if (store.combine) {
      value.wait = std::max(value.wait, access(store.target, bytes_of(store.target->type), false).wait);
      value.is_data = true;
      issue(store.value->op == Op::mul ? 0 : 1);
    }
    access(store.target, bytes_of(store.target->type), true);
    if (!arrays_.buffers.contains(store.target->name)) named_[store.target->name] = value;
  }

  /// A condition on data is taken to hold, as a check of bounds does.
  void walk(const If& branch) {
    if (is_unusual(branch)) return walk(If{branch.condition});
    const LaneValues condition = compute(branch.condition);
    const double outer = std::exchange(guard_wait_, std::max(guard_wait_, condition.wait));
    const bool some_hold = condition.is_data || std::ranges::max(condition.lanes) != 0;
    walk(some_hold ? branch.then : branch.otherwise);
    guard_wait_ = std::min(guard_wait_, outer);
    // Few loads are moved up past a branch that stores.
    if (condition.is_data && writes_memory(branch.then)) wait_for_loads(overlapped_trips);
  }

  void walk(const Arrival& arrival) {
    wait_for_loads();
    pass(2 * load_latency_cycles);
    const double outer = share_;
    share_ /= std::max(static_cast<double>(compute(arrival.count).lanes[0]), 1.0);
    walk(arrival.body);
    wait_for_loads();
    share_ = outer;
  }

  /// A thread's place along a level, and how many places there are.
  std::pair<std::int64_t, std::int64_t> place_along(Level level, int thread) const {
    const auto& [x, y, z] = launch_.block;
    if (is_grid(level)) {
      const std::int64_t blocks = grid_.at(grid_axis(level));
      return {static_cast<std::int64_t>(position_ * static_cast<double>(blocks)), blocks};
    }
    switch (level) {
      case Level::block_x: return {thread % x, x};
      case Level::block_y: return {thread / x % y, y};
      case Level::block_z: return {thread / x / y, z};
      case Level::warp: return {thread % x / lanes_, divide_up(x, lanes_)};
      case Level::lane: return {thread % x % lanes_, std::min(x, lanes_)};
      default: return {0, 1};
    }
  }

  void walk(const For& loop) {
    LaneValues first = compute(loop.begin);
    const LaneValues end = compute(loop.end);
    const std::int64_t unit = compute(loop.step).lanes[0];
    const std::int64_t places = place_along(loop.level, 0).second;
    for (std::size_t lane = 0; lane < 3; ++lane) {
      std::int64_t& index = first.lanes.at(lane);
      index += place_along(loop.level, threads_.at(lane)).first * unit;
      if (trips_between(index, end.lanes.at(lane), unit) == 0) index = first.lanes[0];
    }
    const std::int64_t step = unit * places;
    const double trips = trips_between(first.lanes[0], end.lanes[0], step);
    const bool is_straight = loop.unrolled || trips <= 1;
    const auto take = [&](double trip, double repeats) {
      LaneValues& index = named_[loop.index->name] = {first.lanes};
      for (std::int64_t& lane : index.lanes) lane += static_cast<std::int64_t>(trip) * step;
      const double outer = std::exchange(repeats_, repeats_ * repeats);
      walk(loop.body);
      if (!is_straight) {
        issue(loop_instructions);
        wait_for_loads(writes_memory(loop.body) ? 1 : overlapped_trips);
      }
      repeats_ = outer;
    };
    if (!is_straight) wait_for_loads();
    if (loop.unrolled && trips <= most_enumerated_trips && !enumerates_ && guards_its_trips(loop)) {
      enumerates_ = true;
      for (int trip = 0; trip < trips; ++trip) take(trip, 1);
      enumerates_ = false;
    } else if (trips > 0) {
      take((trips - 1) / 2, trips);
    }
    if (loop.kind == LoopKind::reduction && loop.level != Level::none) combine_across(loop.level, places);
  }

  static bool guards_its_trips(const For& loop) {
    return std::ranges::any_of(loop.body, [&](const Stmt& stmt) {
      return as<If>(stmt) != nullptr && mentions(as<If>(stmt)->condition, loop.index->name);
    });
  }

  bool writes_memory(const Block& block) const {
    return std::ranges::any_of(effects_of(block).writes,
                               [&](const std::string& name) { return arrays_.buffers.contains(name); });
  }

  void combine_across(Level level, std::int64_t places) {
    wait_for_loads();
    const double rounds = std::log2(static_cast<double>(places));
    issue(2 * rounds + (level == Level::lane ? 0 : 8));
    counts_.lines += repeats_ * share_ * rounds;
    pass(rounds * shuffle_cycles + (level == Level::lane ? 0 : 2 * barrier_cycles));
  }

  /// How many aligned pieces of `piece` bytes the lanes touch, if those along `block.x` lie evenly apart.
  double pieces_touched(const std::array<double, 3>& addresses, double bytes, double piece) const {
    const double run = std::min(launch_.block[0], lanes_);
    const double apart = std::min(std::abs(addresses[1] - addresses[0]), std::max(piece, bytes));
    const double in_runs = std::ceil(((run - 1) * apart + bytes) / piece) * std::ceil(lanes_ / run);
    const double spanned = std::ceil((std::abs(addresses[2] - addresses[0]) + bytes) / piece);
    return std::min(in_runs, addresses[1] == addresses[0] && addresses[2] != addresses[0] && run == lanes_
                                 ? std::min(spanned, 2.0)
                                 : spanned);
  }

  LaneValues access(const Expr& element, double bytes, bool writes) {
    const auto array = arrays_.buffers.find(element->name);
    if (array == arrays_.buffers.end()) {
      const auto held = named_.find(element->name);
      return held != named_.end() ? held->second : LaneValues{.is_data = true};
    }
    const std::vector<Expr> strides = strides_of(array->second);
    std::array<double, 3> offsets = {};
    LaneValues value = {.is_data = true, .wait = guard_wait_};
    bool is_gather = false;
    for (std::size_t axis = 0; axis < std::min(strides.size(), element->args.size()); ++axis) {
      const LaneValues subscript = compute(element->args[axis]);
      const auto stride = static_cast<double>(evaluate(strides[axis], values_).value_or(1));
      for (std::size_t lane = 0; lane < 3; ++lane)
        offsets.at(lane) += static_cast<double>(subscript.lanes.at(lane)) * stride;
      value.wait = std::max(value.wait, subscript.wait);
      is_gather = is_gather || subscript.is_data;
    }
    const auto guess = arrays_.guesses.find(element->name);
    for (std::size_t lane = 0; lane < 3; ++lane) {
      const double made_up = guess != arrays_.guesses.end()
                                 ? guess->second.first + guess->second.step * offsets.at(lane)
                                 : std::fmod(offsets.at(lane) * 617, 1021);
      value.lanes.at(lane) = static_cast<std::int64_t>(std::clamp(made_up, -0x1p50, 0x1p50));
      offsets.at(lane) *= bytes_of(element->type);
    }
    const double weight = repeats_ * share_;
    const double moved = sector_bytes * pieces_touched(offsets, bytes, sector_bytes);
    issue(1 + index_instructions * static_cast<double>(element->args.size()));
    counts_.lines += weight * pieces_touched(offsets, bytes, line_bytes);
    counts_.bytes[{element->name, writes}] += weight * moved;
    if (is_gather) counts_.gathered_bytes += weight * moved;
    if (writes) return value;
    // A warp that reads one element most often walks along its line.
    const bool is_near =
        (!is_gather && offsets[0] == offsets[2]) || bytes_in(array->second, values_) <= near_cache_bytes;
    value.wait += is_near ? near_load_latency_cycles : load_latency_cycles;
    pending_wait_ = std::max(pending_wait_, value.wait);
    return value;
  }

  LaneValues own_place(const Expr& index) const {
    const Level first = index->name == "thread_index" ? Level::block_x : Level::grid_x;
    const auto level = static_cast<Level>(static_cast<int>(first) + index->constants.at(0));
    LaneValues place;
    for (std::size_t lane = 0; lane < 3; ++lane) place.lanes.at(lane) = place_along(level, threads_.at(lane)).first;
    return place;
  }

  /// A primitive writes through its first address, and reads through the others.
  LaneValues call_primitive(const Expr& primitive) {
    if (primitive->name == "misalignment") return in_all_lanes(0);
    if (primitive->name == "thread_index" || primitive->name == "block_index") return own_place(primitive);
    if (primitive->name.starts_with("sync_")) {
      wait_for_loads();
      pass(barrier_cycles);
    }
    LaneValues result = {.is_data = true};
    for (std::size_t at = primitive->args.size(); at-- > 0;) {
      const Expr& arg = primitive->args[at];
      if (arg->op != Op::address) {
        result.wait = std::max(result.wait, compute(arg).wait);
        continue;
      }
      const std::int64_t bytes = primitive->name == "copy_bytes" ? primitive->constants.at(0) : bytes_of(arg->type);
      const LaneValues value = access(arg, static_cast<double>(bytes), at == 0);
      if (at > 0) result = value;
      if (at == 0 && !arrays_.buffers.contains(arg->name)) named_[arg->name] = result;
    }
    issue(primitive->name == "copy_bytes" ? 0 : 1);
    return result;
  }

  [[nodiscard]] double instructions_for(const Expr& expr) const {
    const Op op = expr->op;
    if (op >= Op::div && op <= Op::umod && expr->args[1]->op == Op::constant) return 2;
    if (arrays_.approximate && may_be_approximated(expr) && op < Op::sigmoid) return approximation_instructions;
    if (op >= Op::div && op <= Op::umod) return function_instructions;
    if (op == Op::pow || (op >= Op::exp && op != Op::relu)) return function_instructions;
    if (op == Op::cast) return is_float(expr->type) ? 0.5 : 0;
    return is_float(expr->type) ? 1 : index_instructions;
  }

  LaneValues compute(const Expr& expr) {
    switch (expr->op) {
      case Op::constant: return in_all_lanes(expr->integer);
      case Op::variable:
        if (const auto found = named_.find(expr->name); found != named_.end()) return found->second;
        if (const auto found = values_.find(expr->name); found != values_.end()) return in_all_lanes(found->second);
        return {.is_data = true};
      case Op::load: return access(expr, bytes_of(expr->type), false);
      case Op::call: return call_primitive(expr);
      default: break;
    }
    if (expr->args.empty()) return {.is_data = true};
    issue(instructions_for(expr));
    LaneValues result = compute(expr->args[0]);
    if (expr->op == Op::select) {
      // A masked term costs as much as any other.
      const bool holds = result.is_data || result.lanes[0] != 0 || expr->args[2]->op == Op::constant;
      LaneValues chosen = compute(expr->args[holds ? 1 : 2]);
      chosen.wait = std::max(chosen.wait, result.wait);
      return chosen;
    }
    for (std::size_t at = 1; at < expr->args.size(); ++at) {
      const LaneValues other = compute(expr->args[at]);
      result.is_data = result.is_data || other.is_data;
      result.wait = std::max(result.wait, other.wait);
      if (is_float(expr->args[0]->type)) continue;
      for (std::size_t lane = 0; lane < 3; ++lane) {
        std::int64_t& value = result.lanes.at(lane);
        value = apply_to_integers(expr->op, expr->args[0]->type, value, other.lanes.at(lane)).value_or(0);
      }
    }
    for (std::int64_t& value : result.lanes) {
      if (expr->op == Op::logical_not) value = static_cast<std::int64_t>(value == 0);
      if (expr->op == Op::negate) value = apply_to_integers(Op::sub, Type::i64, 0, value).value_or(0);
    }
    result.is_data = result.is_data || is_float(expr->args[0]->type);
    return result;
  }

  const Launch& launch_;
  const KnownArrays& arrays_;
  const Integers& values_;
  int lanes_;
  std::array<std::int64_t, 3> grid_;
  double position_ = 0;
  std::array<int, 3> threads_ = {};
  std::map<std::string, LaneValues> named_;  ///< Variables, and what was last stored in each buffer on the chip.
  double repeats_ = 1;                       ///< How often the warp runs the current statement.
  double share_ = 1;                         ///< Of the blocks, which run it.
  double pending_wait_ = 0;
  double guard_wait_ = 0;  ///< Of the conditions around the statement.
  bool enumerates_ = false;
  WarpCounts counts_;
};

}  // namespace

LaunchTime time_of_nest(const Launch& launch, const WorkCounts& counts, const KnownArrays& arrays,
                        const Integers& values, const Target& target) {
  std::array<std::int64_t, 3> grid = {};
  double blocks = 1;
  for (std::size_t axis = 0; axis < 3; ++axis) {
    grid.at(axis) = std::max<std::int64_t>(evaluate(launch.grid.at(axis), values).value_or(1), 1);
    blocks *= static_cast<double>(grid.at(axis));
  }
  const auto warps = static_cast<int>(divide_up(launch.block[0] * launch.block[1] * launch.block[2], target.lanes));

  // A block's first warp often works alone, so it is counted apart from the others.
  std::vector<std::pair<int, double>> samples = {{0, 1}};
  if (warps > 1)
    samples.insert(samples.end(), {{1 + warps / 6, (warps - 1) / 2.0}, {warps * 3 / 4, (warps - 1) / 2.0}});
  WarpCounts all;
  for (const double position : sampled_positions) {
    for (const auto& [warp, count] : samples) {
      const WarpCounts one = WarpWalk(launch, arrays, values, target, grid).run(position, warp);
      const double weight = count * blocks / sampled_blocks;
      all.instructions += weight * one.instructions;
      all.lines += weight * one.lines;
      all.gathered_bytes += weight * one.gathered_bytes;
      for (const auto& [access, bytes] : one.bytes) all.bytes[access] += weight * bytes;
      all.cycles = std::max(all.cycles, one.cycles);
      if (warp == 0) all.mean_cycles += one.mean_cycles / sampled_blocks;
    }
  }
  double memory_bytes = 0;
  for (const auto& [access, bytes] : all.bytes) {
    const auto& [name, is_written] = access;
    if (arrays.cached.contains(name)) continue;
    // The cache serves what is asked for again. The counts are of an array's widest access, so they get a margin.
    const auto& counted = is_written ? counts.bytes_written : counts.bytes_read;
    const double touched = counted.contains(name) ? 2 * counted.at(name) : bytes;
    memory_bytes += std::min({bytes, touched, bytes_in(arrays.buffers.at(name), values)});
  }

  const double busy_blocks = std::max(blocks * all.mean_cycles / std::max(all.cycles, 1.0), 1.0);
  const double used_cycles_per_us = std::min<double>(busy_blocks, target.multiprocessors) * target.cycles_per_us;
  const double resident = std::clamp(std::floor(resident_share * target.resident_threads / (warps * target.lanes)), 1.0,
                                     most_resident_blocks);
  const double waves = blocks / (resident * target.multiprocessors);
  const auto [longest, bottleneck] = std::max<std::pair<double, Bottleneck>>({
      {memory_bytes / target.memory_bytes_per_us, Bottleneck::memory},
      {all.lines / used_cycles_per_us, Bottleneck::cache},
      {all.gathered_bytes / (gather_rate * target.cache_bytes_per_us), Bottleneck::cache},
      {all.instructions / instructions_per_cycle / used_cycles_per_us, Bottleneck::instructions},
      {std::max(all.cycles, waves * all.mean_cycles) / target.cycles_per_us, Bottleneck::latency},
  });
  const double launching = launch.dependent ? target.costs.dependent_launch_us : 2;
  return {launching + longest, longest < launching ? Bottleneck::launching : bottleneck,
          memory_bytes / target.memory_bytes_per_us, busy_blocks};
}

}  // namespace warploom
