#include "schedule/estimate/estimate.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

namespace warploom {
namespace {

constexpr double modelled_launch_us = 5;  ///< The most that a model gives a repack beyond its traffic with memory.
constexpr double scalar_multiply_adds_per_cycle = 128;
/// Up to this ratio, two counts of operations differ only by how they sample a mask.
constexpr double written_per_needed = 1.5;

/// Multiply-adds a cycle on one multiprocessor. Factors of two types go at the wider one's rate at best.
double best_rate(const Target& target, const std::array<Type, 2>& types) {
  double rate = scalar_multiply_adds_per_cycle;
  for (const Atom& atom : target.atoms) {
    if (atom.operand == std::ranges::max(types)) rate = std::max(rate, atom.products_per_cycle);
  }
  return rate;
}

TimeFloor floor_of(const WorkCounts& counts, const std::set<std::string>& unread,
                   const std::set<std::string>& unwritten, const Target& target) {
  TimeFloor floor = {.operations = counts.other_operations, .depends_on_data = counts.depends_on_data};
  for (const auto& [name, bytes] : counts.bytes_read) floor.bytes += unread.contains(name) ? 0 : bytes;
  for (const auto& [name, bytes] : counts.bytes_written) floor.bytes += unwritten.contains(name) ? 0 : bytes;
  double product_cycles = 0;
  for (const CountedProduct& product : counts.products) {
    floor.operations += 2 * product.multiply_adds;
    product_cycles += product.multiply_adds / best_rate(target, product.types);
  }
  const double other_cycles = counts.other_operations / (2 * scalar_multiply_adds_per_cycle);
  floor.memory_us = floor.bytes / target.memory_bytes_per_us;
  floor.arithmetic_us = std::max(product_cycles, other_cycles) / (target.multiprocessors * target.cycles_per_us);
  return floor;
}

/// A program may write a sum out several times, and under a condition on data its terms are not counted at all. Where
/// the count is far from the plan's, takes that. Returns whether it did.
bool take_planned_work(TimeFloor& floor, const PlannedWork& work, const Target& target) {
  const double planned =
      work.multiply_adds / best_rate(target, {work.type, work.type}) / (target.multiprocessors * target.cycles_per_us);
  floor.depends_on_data = floor.depends_on_data || work.is_guess;
  const bool is_repeated = floor.operations > 2 * work.multiply_adds * written_per_needed &&
                           floor.arithmetic_us > planned * written_per_needed;
  if (!is_repeated && (work.is_guess || floor.arithmetic_us * written_per_needed > planned)) return false;
  std::tie(floor.operations, floor.arithmetic_us) = std::pair(2 * work.multiply_adds, planned);
  return true;
}

/// A region's launches are named after it, as `mlp_2` and `mlp_2_pack` are.
std::size_t region_named_in(const std::string& launch, const std::vector<RegionReport>& regions) {
  std::size_t found = 0;
  std::size_t longest = 0;
  for (std::size_t at = 0; at < regions.size(); ++at) {
    const std::string& name = regions[at].title;
    if (name.size() <= longest || !(launch == name || launch.starts_with(name + "_"))) continue;
    found = at;
    longest = name.size();
  }
  return found;
}

class CallEstimator {
 public:
  CallEstimator(const Schedule& schedule, const std::vector<RegionReport>& regions,
                const std::vector<std::int64_t>& times, const Target& target)
      : kernel_(schedule.kernel), regions_(regions), times_(times), target_(target) {
    arrays_.approximate = kernel_.approximate;
  }

  CallEstimate run(const Kernel& tiles, const Integers& values) {
    std::set<std::string> results;
    for (const Parameter& parameter : tiles.parameters) {
      if (parameter.passing == Passing::value) continue;
      arrays_.buffers[parameter.buffer.name] = parameter.buffer;
      call_.argument_bytes += bytes_in(parameter.buffer, values);
      if (parameter.passing == Passing::out) results.insert(parameter.buffer.name);
    }
    if (is_gpu(target_)) {
      const WorkCounts counts = count_work(kernel_.body, buffers_, values);
      arrays_.guesses = counts.guesses;
      call_.floor = floor_of(counts, results, {}, target_);
      call_.regions.resize(regions_.size());
    }
    sizes_ = values;
    walk_host(tiles.body, values);
    std::ranges::sort(call_.workspace, {},
                      [](const WorkspaceArray& array) { return std::pair(-array.bytes, array.name); });
    count_plans();
    time_products();
    hold_to_floor();
    return std::move(call_);
  }

 private:
  /// A launch inside a loop is estimated at the loop's middle.
  void walk_host(const Block& host, Integers values) {
    for (const Stmt& stmt : host) {
      if (const auto* launch = as<Launch>(stmt)) {
        if (is_gpu(target_)) add_launch(*launch, values);
        continue;
      }
      if (const auto* decl = as<Decl>(stmt); decl != nullptr && decl->buffer.space == Space::global) {
        add_workspace(decl->buffer, stmt.span, values);
      } else if (const auto* let = as<Let>(stmt)) {
        values[let->name] = evaluate(let->value, values).value_or(0);
      } else if (const auto* loop = as<For>(stmt)) {
        values[loop->index->name] =
            evaluate(loop->begin, values).value_or(0) / 2 + evaluate(loop->end, values).value_or(0) / 2;
      }
      for (const Block* inner : blocks_of(stmt)) {
        const std::size_t known = call_.workspace.size();
        walk_host(*inner, values);
        const auto* branch = as<If>(stmt);
        if (branch != nullptr && inner == &branch->otherwise && evaluate(branch->condition, sizes_) == 1)
          call_.workspace.resize(known);
      }
    }
  }

  void add_workspace(const Buffer& buffer, const SourceSpan& span, const Integers& values) {
    std::vector<std::int64_t> extents;
    extents.reserve(buffer.shape.size());
    for (const Expr& extent : buffer.shape) extents.push_back(evaluate(extent, values).value_or(1));
    const double bytes = bytes_in(buffer, values);
    call_.workspace.push_back(
        {buffer.name, fmt::format("{}{}", name_of(buffer.type), extents), bytes, span, buffers_.contains(buffer.name)});
    arrays_.buffers[buffer.name] = buffer;
    if (2 * bytes <= static_cast<double>(target_.cache_bytes)) arrays_.cached.insert(buffer.name);
  }

  void add_launch(const Launch& launch, const Integers& values) {
    LaunchEstimate estimate = {.name = launch.name,
                               .times = times_.at(call_.launches.size()),
                               .block_threads = std::int64_t{launch.block[0]} * launch.block[1] * launch.block[2],
                               .region = region_named_in(launch.name, regions_),
                               .effects = effects_of(launch.body)};
    const RegionReport& region = regions_.at(estimate.region);
    WorkCounts counts;
    if (region.title == launch.name) {
      counts = count_work(region.nest, buffers_, values);
      call_.regions.at(estimate.region) = {counts, floor_of(counts, arrays_.cached, arrays_.cached, target_)};
    }
    bool multiplies_tiles = false;
    visit(launch.body, [&](const Stmt& stmt) {
      const auto* mma = as<Mma>(stmt);
      multiplies_tiles = multiplies_tiles || mma != nullptr;
      if (mma != nullptr && !atom_named(target_, mma->atom).scalar) estimate.uses_matrix_units = true;
    });
    if (multiplies_tiles) {
      estimate.time = {.bottleneck = Bottleneck::products, .busy_blocks = 1};
      for (const Expr& blocks : launch.grid)
        estimate.time.busy_blocks *= static_cast<double>(evaluate(blocks, values).value_or(1));
    } else {
      estimate.time = time_of_nest(launch, counts, arrays_, values, target_);
    }
    call_.launches.push_back(std::move(estimate));
  }

  void count_plans() {
    TimeFloor all;
    bool has_changed = false;
    for (const LaunchEstimate& launch : call_.launches) {
      const RegionReport& region = regions_.at(launch.region);
      if (launch.name != region.title) continue;
      TimeFloor& own = call_.regions.at(launch.region).floor;
      has_changed |= region.work && take_planned_work(own, *region.work, target_);
      all.operations += static_cast<double>(launch.times) * own.operations;
      all.arithmetic_us += static_cast<double>(launch.times) * own.arithmetic_us;
      call_.floor.depends_on_data |= region.work && region.work->is_guess;
    }
    if (has_changed)
      std::tie(call_.floor.operations, call_.floor.arithmetic_us) = std::pair(all.operations, all.arithmetic_us);
  }

  /// A cost model's time for a region includes its repacks and finishing launches, at about the speed of memory.
  void time_products() {
    std::vector<double> others(regions_.size());
    std::vector<int> products(regions_.size());
    for (const LaunchEstimate& launch : call_.launches) {
      others.at(launch.region) += std::min(launch.time.microseconds, launch.time.memory_us + modelled_launch_us);
      products.at(launch.region) += launch.time.bottleneck == Bottleneck::products ? 1 : 0;
    }
    for (LaunchEstimate& launch : call_.launches) {
      if (launch.time.bottleneck != Bottleneck::products) continue;
      const TimeFloor& floor = call_.regions.at(launch.region).floor;
      const double modelled = regions_.at(launch.region).microseconds - others.at(launch.region);
      const double least = floor.microseconds() + target_.costs.dependent_launch_us;
      launch.time.microseconds = std::max(modelled, least) / products.at(launch.region);
      if (2 * floor.memory_us > std::max(modelled, 2 * floor.arithmetic_us))
        launch.time.bottleneck = Bottleneck::memory;
    }
  }

  void hold_to_floor() {
    double total = 0;
    for (const LaunchEstimate& launch : call_.launches) total += launch.total_us();
    call_.microseconds = std::max(total, call_.floor.microseconds());
    for (LaunchEstimate& launch : call_.launches)
      launch.time.microseconds *= total > 0 ? call_.microseconds / total : 1;
  }

  const Kernel& kernel_;
  const std::vector<RegionReport>& regions_;
  const std::vector<std::int64_t>& times_;
  const Target& target_;
  std::map<std::string, Buffer> buffers_ = buffers_of(kernel_);
  KnownArrays arrays_;
  Integers sizes_;
  CallEstimate call_;
};

}  // namespace

CallEstimate estimate_call(const Schedule& schedule, const std::vector<RegionReport>& regions, const Kernel& tiles,
                           const Integers& values, const std::vector<std::int64_t>& times, const Target& target) {
  return CallEstimator(schedule, regions, times, target).run(tiles, values);
}

bool has_matrix_units_for(const Target& target, Type type) {
  return std::ranges::any_of(target.atoms, [&](const Atom& atom) { return !atom.scalar && atom.operand == type; });
}

}  // namespace warploom
