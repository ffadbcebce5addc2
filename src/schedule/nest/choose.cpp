#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>
#include <tuple>

#include "common/facts.h"
#include "schedule/explain_places.h"
#include "schedule/nest/arrival.h"
#include "schedule/nest/bins.h"
#include "schedule/nest/chooser.h"
#include "schedule/nest/explain.h"
#include "schedule/nest/folding.h"
#include "schedule/nest/uneven.h"
#include "schedule/nest/windows.h"
#include "schedule/settings.h"
#include "schedule/sums.h"
#include "schedule/temporaries.h"

namespace warploom {
namespace {

NestWishes read_wishes(const Settings& settings, const Target& target) {
  const auto power_of_two = [&](const std::string& key, int most) {
    const auto value = integer_setting(settings, key, 1, most);
    if (value && !std::has_single_bit(static_cast<unsigned>(*value))) {
      throw Error(fmt::format("{}={} cannot hold: it must be a power of two", key, *value));
    }
    return value;
  };
  return {power_of_two("threads", target.max_block_threads),
          power_of_two("team", target.max_block_threads),
          integer_setting(settings, "split", 1, most_blocks_along_y),
          power_of_two("vector", target.vector_bytes),
          integer_setting(settings, "unroll", 1, NestChooser::most_unroll),
          power_of_two("columns", target.max_block_threads),
          integer_setting(settings, "resident", 0, target.resident_threads / target.lanes),
          switch_setting(settings, "hold"),
          switch_setting(settings, "stage"),
          switch_setting(settings, "balance")};
}

/// The schedule does not see integer arguments. One that counts the iterations of the nest's outermost loop, and not
/// the elements of an array, may be any number, as that of the paths in a simulation is.
Integers with_open_count(const Block& nest, const Facts& facts, Integers values) {
  constexpr std::int64_t many = 1 << 22;
  for (const Stmt& stmt : nest) {
    const auto* loop = as<For>(stmt);
    if (loop == nullptr || !is_parallel(*loop) || loop->end->op != Op::variable ||
        facts.ranges.contains(loop->end->name))
      continue;
    const auto is_subscripted = [&](const Expr& node) {
      return node->op == Op::load && mentions(node, loop->index->name);
    };
    if (!any_node(loop->body, is_subscripted)) values.try_emplace(loop->end->name, many);
  }
  return values;
}

Mechanism read_mechanism(const Settings& settings) {
  const auto word = word_setting(settings, "reduce", {"register", "shared", "global"});
  if (!word) return Mechanism::automatic;
  if (word == "global") return Mechanism::atomics;
  return word == "shared" ? Mechanism::tree : Mechanism::shuffles;
}

}  // namespace

int NestChooser::power_of_two_above(std::int64_t value, int least, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::clamp<std::int64_t>(value, least, most))));
}

NestChooser::NestChooser(const Block& nest, const Facts& facts, const Integers& values, const Settings& settings)
    : nest_(prepared(nest, facts)),
      target_(*facts.target),
      values_(values),
      wishes_(read_wishes(settings, target_)),
      names_(Kernel{.body = nest_}),
      draft_(nest_, schedule_, facts, names_),
      costs_(draft_, with_typical_indices(nest_, with_open_count(nest_, facts, values))) {
  schedule_.reduce = read_mechanism(settings);
  schedule_.deterministic = switch_setting(settings, "deterministic").value_or(true);
  schedule_.on_chip = any_statement(nest,
                                    [](const Stmt& stmt) {
                                      const auto* decl = as<Decl>(stmt);
                                      return decl != nullptr && decl->buffer.space == Space::shared;
                                    }) &&
                      std::ranges::none_of(nest, has_binding);
}

NestSchedule NestChooser::choose() {
  if (std::ranges::any_of(nest_, has_binding)) {
    schedule_.form = Form::bound;
    if (has_large_temporary(nest_)) schedule_.most_blocks = target_.multiprocessors;
  } else {
    order_points();
    choose_form();
    limit_blocks();
  }
  // The last block to arrive adds a term for each of the others.
  const double terms = std::max<double>(
      longest_sum(nest_, with_open_count(nest_, draft_.facts, values_), target_.lanes) / schedule_.split,
      schedule_.split);
  schedule_.long_sums = terms / schedule_.team > 2 * terms_in_a_block;
  schedule_.loops = explain_loops(nest_, draft_);
  return schedule_;
}

std::int64_t NestChooser::machine_threads() const {
  return std::int64_t{target_.multiprocessors} * target_.resident_threads;
}

void NestChooser::decide(const std::string& key, int value, bool was_set, const std::string& reason) {
  schedule_.decisions.push_back({key, std::to_string(value), was_set ? "as set" : reason});
}

void NestChooser::order_points() {
  const std::vector<const For*> loops = outer_loops(nest_, draft_);
  std::vector<std::size_t>& order = schedule_.order;
  order.resize(loops.size());
  std::iota(order.begin(), order.end(), 0);
  if (!loops.empty()) {
    const Domain written = domain_of(loops, draft_.facts.ranges);
    std::vector<double> cost;
    for (const Index& index : written.indices) {
      cost.push_back(as_integer(index.extent) == 1 ? 1e300 : costs_.along(written.body, index.name));
    }
    // Of the rest, the loop along which a load is contiguous comes next, where a tile can pair it with the lanes'.
    const std::size_t fastest =
        *std::min_element(order.rbegin(), order.rend(), [&](auto a, auto b) { return cost[a] < cost[b]; });
    const auto rank = [&](std::size_t depth) {
      const bool across = !streams_along(written.body, written.indices[depth].name, draft_.facts).empty();
      return std::tuple(depth == fastest, across, store_closeness(written.body, written.indices[depth].name), depth);
    };
    std::ranges::sort(order, {}, rank);
  }
  domain_ = outer_domain(nest_, Level::none, draft_);
  points_ = costs_.count(domain_.indices);
}

std::int64_t NestChooser::store_closeness(const Block& body, const std::string& index) const {
  for (const Stream& stream : streams_of(body, draft_.facts)) {
    const Expr stride = stream.stored ? stride_along(stream.element, index, draft_.facts) : Expr();
    if (stride) return -std::abs(estimate(stride, values_));
  }
  return 0;
}

void NestChooser::choose_form() {
  if (schedule_.on_chip) return choose_on_chip();
  if (!has_loop(domain_.body)) return wants_tiles() ? choose_tiles() : choose_pointwise();
  if (choose_summed_rows()) return;
  const NestCosts::Sharing by_lanes = costs_.best_sharing(domain_.body);
  // A team that shared only a fill would go through the loops in order with one of its threads.
  const auto fills = [](const For* loop) {
    return std::ranges::all_of(loop->body, [](const Stmt& stmt) {
      return as<Store>(stmt) != nullptr && as<Store>(stmt)->value->op == Op::constant;
    });
  };
  const auto is_as_long = [&](const For& loop) {
    return !is_parallel(loop) && std::ranges::all_of(by_lanes.loops, [&](const For* fill) {
      return 2 * costs_.count(trip_count(loop, draft_.facts.ranges)) >=
             costs_.count(trip_count(*fill, draft_.facts.ranges));
    });
  };
  const bool only_fills = points_ >= target_.lanes && !by_lanes.nested && std::ranges::all_of(by_lanes.loops, fills) &&
                          any_loop(domain_.body, is_as_long);
  if (by_lanes.loops.empty() || only_fills) return choose_columns({});
  if (domain_.indices.empty() || schedule_.reduce == Mechanism::shuffles) return choose_rows(by_lanes);
  NestCosts::Sharing by_rows = costs_.outermost_sharing(domain_.body);
  if (has_large_temporary(domain_.body)) by_rows = {};
  if (const Trial trial = trial_fold(by_rows); trial.shares || trial.uneven) by_rows = {};
  const bool starved = by_rows.loops.empty() &&
                       (points_ * target_.lanes < machine_threads() || schedule_.reduce != Mechanism::automatic);
  const bool closer = by_lanes.cost < costs_.along(domain_.body, domain_.indices.back().name);
  const bool balances = wishes_.balance.value_or(points_ >= fewest_uneven_rows && !wishes_.split &&
                                                 schedule_.reduce == Mechanism::automatic);
  if (balances && has_uneven_rows(domain_, draft_.facts)) return choose_uneven_rows();
  return closer || starved || points_ == 1 ? choose_rows(by_lanes) : choose_columns(by_rows);
}

NestChooser::Trial NestChooser::trial_fold(const NestCosts::Sharing& sharing) {
  if (sharing.loops.empty()) return {};
  NestSchedule trial = schedule_;
  trial.shared = sharing.places;
  Draft draft(nest_, trial, draft_.facts, names_);
  const Folded folded = fold(outer_domain(nest_, Level::block_x, draft).body, {Level::block_x}, draft);
  const bool splits = !folded.shares && !has_large_temporary(folded.body) && ready_to_split(folded.body, draft.facts);
  const bool uneven = any_loop(folded.body, [&](const For& loop) {
    return loop.level == Level::none && has_barrier(loop.body) && !draft.is_for_host(loop.begin + loop.end + loop.step);
  });
  return {folded.shares, folded.shares || has_barrier(folded.body), uneven, splits,
          scattered_into(folded.body, draft.facts)};
}

int NestChooser::unroll_for(const std::vector<Stream>& streams, std::int64_t chunks, int in_flight) const {
  int bytes = 0;
  for (const Stream& stream : streams) bytes += stream.stored ? 0 : schedule_.vector * bytes_of(stream.element->type);
  const std::int64_t wanted =
      bytes == 0 ? 2 : std::min(in_flight / bytes, in_flight > bytes_in_flight ? most_unroll : most_unroll / 2);
  return wishes_.unroll.value_or(static_cast<int>(
      std::bit_floor(static_cast<unsigned>(std::clamp<std::int64_t>(chunks, 1, std::max<std::int64_t>(wanted, 1))))));
}

void NestChooser::decide_vector(int possible, const std::string& index) {
  schedule_.vector = wishes_.vector.value_or(possible);
  decide("vector", schedule_.vector, wishes_.vector.has_value(),
         possible > 1 ? fmt::format("the accesses are contiguous along '{}', so one moves this many elements", index)
                      : "wider accesses would be strided, conditional, too short or too few");
}

int NestChooser::width_for(const Domain& domain, int fewest_chunks) const {
  const Index& last = domain.indices.back();
  int width = costs_.chunk_width(domain.body, last.name);
  const std::int64_t multiple = range_of(last.extent, draft_.facts.ranges).multiple;
  if (costs_.count(last.extent) < std::int64_t{fewest_chunks} * width)
    width = static_cast<int>(std::gcd(multiple, width));
  return width;
}

int NestChooser::split_for(std::int64_t blocks, std::int64_t chunks) const {
  const std::int64_t room = machine_threads() / schedule_.threads / blocks;
  const std::int64_t work = chunks / (std::int64_t{schedule_.team} * schedule_.unroll * 2);
  const std::int64_t split =
      room <= work ? room : static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(work)));
  return static_cast<int>(std::max<std::int64_t>(split, schedule_.reduce == Mechanism::atomics ? 2 : 1));
}

void NestChooser::decide_split() {
  std::string reason = "one block finishes each point";
  if (schedule_.split > 1) {
    reason = schedule_.cluster ? "a cluster shares each point, and combines through its blocks' shared memory"
                               : "the points are too few to fill the machine; the last block to arrive finishes each";
  }
  decide("split", schedule_.split, false, reason);
}

void NestChooser::decide_mechanism(const NestCosts::Sharing& sharing, bool by_lanes) {
  if (std::ranges::none_of(sharing.loops, [](const For* loop) { return loop->kind == LoopKind::reduction; })) return;
  if (schedule_.reduce == Mechanism::atomics) {
    if (schedule_.split == 1 || schedule_.cluster) {
      throw Error(
          "reduce=global cannot hold: blocks would have to wait for the result, which needs a barrier across the "
          "grid");
    }
    schedule_.decisions.push_back({"reduce", "global", "blocks combine by atomics, in no fixed order"});
  } else if (by_lanes && schedule_.reduce != Mechanism::tree) {
    schedule_.decisions.push_back({"reduce", "register", "lanes combine by shuffles, and warps through one exchange"});
  } else {
    schedule_.decisions.push_back({"reduce", "shared", "the team combines by a halving tree in shared memory"});
  }
}

void NestChooser::refuse_unmet_split() const {
  if (wishes_.split.value_or(schedule_.split) == schedule_.split) return;
  throw Error(
      fmt::format("split={} cannot hold: the blocks of a point would have to wait for each other", *wishes_.split));
}

void NestChooser::limit_blocks() {
  const auto are_known = [&](const std::vector<Index>& indices) {
    return std::ranges::all_of(indices,
                               [&](const Index& index) { return evaluate(index.extent, values_).has_value(); });
  };
  const auto is_small = [&](const std::vector<Index>& indices) {
    return are_known(indices) && costs_.count(indices) < small_limit / 4;
  };
  schedule_.small = is_small(domain_.indices) && !any_loop(domain_.body, [&](const For& loop) {
                      std::vector<Index> indices = inner_domain(loop, draft_).indices;
                      std::erase_if(indices, [&](const Index& index) { return !draft_.is_for_host(index.extent); });
                      return !is_small(indices);
                    });
  const std::int64_t most = schedule_.cluster ? most_blocks_along_y : most_blocks_along_x;
  if (!are_known(domain_.indices) || blocks_ > most / 4) schedule_.most_blocks = most;
  // Each block then has workspace of its own.
  if (has_large_temporary(nest_) && !schedule_.on_chip)
    schedule_.most_blocks = std::max<std::int64_t>(machine_threads() / 8 / schedule_.threads, 1);
}

NestSchedule choose_nest(const Block& nest, const Facts& facts, const Integers& values, const Settings& settings) {
  NestSchedule schedule = NestChooser(nest, facts, values, settings).choose();
  for (const std::string& index : with_windows_unrolled(nest, facts).indices) {
    schedule.loops.push_back(placed(index, "unrolled", "a short window, whose loads neighbouring points share"));
  }
  return schedule;
}

}  // namespace warploom
