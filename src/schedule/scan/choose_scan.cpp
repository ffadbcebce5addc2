#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "common/facts.h"
#include "schedule/explain_places.h"
#include "schedule/nest/costs.h"
#include "schedule/nest/streams.h"
#include "schedule/scan/scan.h"
#include "schedule/scan/steps.h"
#include "schedule/settings.h"

namespace warploom {
namespace {

constexpr int usual_scan_threads = 256;
constexpr int most_scan_unroll = 16;
constexpr int held_scan_bytes = 128;  ///< Of a tile, in one thread's registers.
constexpr int group_bytes = 128;      ///< Of one iteration of a group, where lanes take neighbouring points.
constexpr std::int64_t fewest_row_trips = 32;
constexpr std::int64_t fewest_column_trips = 128;
constexpr int points_that_fill = 256;  ///< For each multiprocessor: so many threads in order keep memory busy.
constexpr int groups_that_fill = 2;    ///< For each multiprocessor.

int power_of_two_within(std::int64_t value, std::int64_t most) {
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::clamp<std::int64_t>(value, 1, most))));
}

class ScanChooser {
 public:
  ScanChooser(const Recurrence& found, const Facts& facts, const Integers& values, const Settings& settings,
              Names& names)
      : found_(found),
        target_(*facts.target),
        settings_(settings),
        draft_({{found.loop}}, unused_, facts, names),
        costs_(draft_, values),
        trips_(costs_.count(found.loop.end)) {
    bool is_known = evaluate(found.loop.end, values).has_value();
    std::vector<Index> indices;
    for (const For& map : found.maps) {
      indices.push_back({map.index->name, trip_count(map, facts.ranges)});
      is_known = is_known && evaluate(indices.back().extent, values);
    }
    points_ = costs_.count(indices);
    schedule_.small = is_known && std::max(points_, trips_) < small_limit / 4;
  }

  std::optional<ScanSchedule> choose(const std::optional<std::string>& wish) {
    choose_direction();
    const bool gains = schedule_.by_rows
                           ? trips_ >= fewest_row_trips
                           : trips_ >= fewest_column_trips && points_ < points_that_fill * target_.multiprocessors;
    if (!wish && !gains) return std::nullopt;
    schedule_.threads = power_of_two_setting("threads", target_.lanes, usual_scan_threads).value_or(usual_scan_threads);
    const std::int64_t tile = schedule_.by_rows ? shape_rows() : shape_columns();
    const bool has_few_groups = divide_up(points_, schedule_.points) < groups_that_fill * target_.multiprocessors;
    schedule_.looks_back = wish ? wish == "look_back" : has_few_groups && trips_ > 2 * tile;
    explain(tile);
    return schedule_;
  }

 private:
  /// A setting that is meant for other nests, and is out of a scan's range, is brought into it.
  std::optional<int> power_of_two_setting(const std::string& key, int least, int most) const {
    const auto value = integer_setting(settings_, key, 1, target_.max_block_threads);
    return value ? std::optional(std::max(power_of_two_within(*value, most), least)) : std::nullopt;
  }

  void choose_direction() {
    const std::string& index = found_.loop.index->name;
    const double along_loop = costs_.along(found_.loop.body, index);
    double along_points = along_loop + 1;
    for (std::size_t depth = 0; depth < found_.maps.size(); ++depth) {
      const For& map = found_.maps[depth];
      const double cost = costs_.along(found_.loop.body, map.index->name);
      if (costs_.count(trip_count(map, draft_.facts.ranges)) == 1 || cost > along_points) continue;
      along_points = cost;
      schedule_.fastest = depth;
    }
    schedule_.by_rows = along_loop <= along_points;
    int forwards = 0;
    visit_expressions(found_.loop.body, [&](const Expr& node) {
      const auto stride =
          is_global_access(node, draft_.facts) ? as_integer(stride_along(node, index, draft_.facts)) : 0;
      if (stride == 1 || stride == -1) forwards += static_cast<int>(*stride);
    });
    schedule_.mirrored = schedule_.by_rows && forwards < 0;
  }

  /// As many chunks as a thread's registers and the block's shared memory hold.
  int most_unroll(const Block& body) const {
    int bytes = 0;
    for (const Stream& stream : streams_of(without_global_updates(body, draft_.facts), draft_.facts))
      bytes += stream.stored ? 0 : std::max(schedule_.vector * bytes_of(stream.element->type), 4);
    // By columns, more chunks make longer runs and need no more summaries.
    const int room = schedule_.by_rows ? held_scan_bytes : 2 * held_scan_bytes;
    const int held = std::clamp(room / std::max(bytes, 1), 1, most_scan_unroll / 2);
    const int wanted =
        power_of_two_setting("unroll", 1, most_scan_unroll).value_or(power_of_two_within(held / 2 + 1, held));
    return schedule_.by_rows ? std::min(wanted, most_summaries()) : wanted;
  }

  /// For each thread, in three quarters of a block's shared memory.
  int most_summaries() const {
    std::int64_t bytes = 0;
    for (const Expr& part : Summaries(found_.states).identity()) bytes += bytes_of(part->type);
    const std::int64_t room = target_.shared_bytes * 3 / 4 / bytes / schedule_.threads - 1;
    return static_cast<int>(std::bit_floor(static_cast<std::uint64_t>(std::max<std::int64_t>(room, 1))));
  }

  /// Returns the iterations in a tile, as `shape_columns` does.
  std::int64_t shape_rows() {
    const Expr& index = found_.loop.index;
    const Block body = schedule_.mirrored
                           ? simplify(substitute(found_.loop.body, {{index->name, found_.loop.end - 1 - index}}))
                           : found_.loop.body;
    int widest = 0;
    for (const Stream& stream : streams_along(body, index->name, draft_.facts))
      widest = std::max(widest, bytes_of(stream.element->type));
    const int possible = widest == 0 ? 1 : target_.vector_bytes / widest;
    schedule_.vector = power_of_two_setting("vector", 1, possible).value_or(possible);
    const std::int64_t chunks = divide_up(trips_, schedule_.vector);
    const int most = most_unroll(body);
    const int team = std::max(power_of_two_within(divide_up(chunks, most), schedule_.threads),
                              power_of_two_within(chunks, target_.lanes / 4));
    schedule_.points = schedule_.threads / team;
    schedule_.unroll = power_of_two_within(divide_up(chunks, team), most);
    return std::int64_t{team} * schedule_.unroll * schedule_.vector;
  }

  std::int64_t shape_columns() {
    const For& map = found_.maps[schedule_.fastest];
    const Block body = substitute(found_.loop.body, {{map.index->name, map.begin + map.index * map.step}});
    const Expr extent = trip_count(map, draft_.facts.ranges);
    int widest = 0;
    const std::vector<Stream> streams = streams_along(body, map.index->name, draft_.facts);
    for (const Stream& stream : streams) widest = std::max(widest, bytes_of(stream.element->type));
    int width = widest == 0 ? 1 : std::min(target_.vector_bytes / widest, most_summaries());
    const auto is_in_step = [&](const Stream& stream) {
      return is_aligned(stream.element, map.index->name, width, draft_.facts);
    };
    const std::int64_t multiple = range_of(extent, draft_.facts.ranges).multiple;
    while (width > 1 && (multiple % width != 0 || !std::ranges::all_of(streams, is_in_step))) width /= 2;
    schedule_.vector = power_of_two_setting("vector", 1, width).value_or(width);
    const int most_points =
        power_of_two_setting("columns", 1, schedule_.threads).value_or(group_bytes / std::max(widest, 2));
    schedule_.points =
        std::max(power_of_two_within(points_, std::min(most_points, schedule_.threads)), schedule_.vector);
    const int runs = schedule_.threads * schedule_.vector / schedule_.points;
    schedule_.unroll = power_of_two_within(divide_up(trips_, runs), most_unroll(body));
    return std::int64_t{runs} * schedule_.unroll;
  }

  void explain(std::int64_t tile) {
    const ScanSchedule& s = schedule_;
    schedule_.decisions = {
        {"scan", s.looks_back ? "look_back" : "walk",
         s.looks_back ? "each tile has a block, which adds up the summaries of the tiles before it"
                      : "a block walks through the tiles of its points"},
        {"threads", std::to_string(s.threads), fmt::format("a tile is {} iterations of {} points", tile, s.points)},
        {"vector", std::to_string(s.vector), "elements that one access moves"},
        {"unroll", std::to_string(s.unroll), "chunks that each thread holds while the block scans"}};
    for (const For& map : found_.maps)
      schedule_.loops.push_back(placed(map, "grid, block.x", "a map, cut into groups"));
    schedule_.loops.push_back(placed(found_.loop, s.looks_back ? "grid, block.x" : "block.x",
                                     "a scan: what its iterations do to their state can be combined"));
  }

  const Recurrence& found_;
  const Target& target_;
  const Settings& settings_;
  NestSchedule unused_;
  Draft draft_;
  NestCosts costs_;
  std::int64_t trips_;
  std::int64_t points_ = 1;
  ScanSchedule schedule_;
};

}  // namespace

std::optional<ScanSchedule> choose_scan(const Block& nest, const Facts& facts, const Integers& values,
                                        const Settings& settings) {
  const auto wish = word_setting(settings, "scan", {"off", "walk", "look_back"});
  const auto is_long = [&](const For& loop) {
    return loop.kind == LoopKind::sequential && (wish || estimate(trip_count(loop, {}), values) >= fewest_row_trips);
  };
  if (wish == "off" || !any_loop(nest, is_long)) return std::nullopt;
  Names names = names_around(nest, facts);
  const auto found = match_recurrence(nest, facts, names);
  return found ? ScanChooser(*found, facts, values, settings, names).choose(wish) : std::nullopt;
}

std::string details_of(const ScanSchedule& schedule) {
  const ScanSchedule& s = schedule;
  return fmt::format("{}", std::tuple(s.by_rows, s.mirrored, s.points, s.fastest, s.small));
}

std::vector<Settings> alternatives_to(const ScanSchedule& schedule) {
  return {{{"unroll", std::to_string(schedule.unroll * 2)}},
          {{"unroll", std::to_string(std::max(schedule.unroll / 2, 1))}},
          {{"scan", schedule.looks_back ? "walk" : "look_back"}},
          {{"threads", std::to_string(schedule.threads / 2)}}};
}

}  // namespace warploom
