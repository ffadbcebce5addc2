#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "schedule/facts.h"
#include "schedule/nest/bins.h"
#include "schedule/nest/costs.h"
#include "schedule/nest/explain.h"
#include "schedule/nest/folding.h"
#include "schedule/nest/streams.h"
#include "schedule/nest/teams.h"
#include "schedule/nest/temporaries.h"
#include "schedule/nest/tiles.h"
#include "schedule/settings.h"

namespace warploom {
namespace {

constexpr int usual_threads = 256;
constexpr int bytes_in_flight = 64;  ///< What each thread should have on its way from memory.
constexpr int most_unroll = 16;
constexpr int held_bytes = 128;  ///< Of a row, in one thread's registers.
constexpr int shortest_tile_side = 16;
constexpr std::int64_t most_blocks_along_x = 1 << 21;
constexpr std::int64_t most_blocks_along_y = 65535;

int power_of_two_above(std::int64_t value, int least, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<std::uint64_t>(std::clamp<std::int64_t>(value, least, most))));
}

/// What `--set` says about nests.
struct Wishes {
  std::optional<int> threads, team, split, vector, unroll, columns;
  std::optional<bool> hold, stage;
};

Wishes read_wishes(const Settings& settings, const Target& target) {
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
          integer_setting(settings, "unroll", 1, most_unroll),
          power_of_two("columns", target.max_block_threads),
          switch_setting(settings, "hold"),
          switch_setting(settings, "stage")};
}

Mechanism read_mechanism(const Settings& settings) {
  const auto word = word_setting(settings, "reduce", {"register", "shared", "global"});
  if (!word) return Mechanism::automatic;
  if (word == "global") return Mechanism::atomics;
  return word == "shared" ? Mechanism::tree : Mechanism::shuffles;
}

class Chooser {
 public:
  Chooser(const Block& nest, const Facts& facts, const Integers& values, const Settings& settings)
      : nest_(prepared(nest, facts)),
        target_(*facts.target),
        values_(values),
        wishes_(read_wishes(settings, target_)),
        names_(Kernel{.body = nest_}),
        draft_(nest_, schedule_, facts, names_),
        costs_(draft_, values) {
    schedule_.reduce = read_mechanism(settings);
    schedule_.deterministic = switch_setting(settings, "deterministic").value_or(true);
  }

  NestSchedule choose() {
    if (any_loop(nest_, [](const For& loop) { return loop.level != Level::none; })) {
      schedule_.form = Form::bound;
      if (has_large_temporary(nest_)) schedule_.most_blocks = target_.multiprocessors;
    } else {
      order_points();
      choose_form();
      limit_blocks();
    }
    schedule_.loops = explain_loops(nest_, draft_);
    return schedule_;
  }

 private:
  /// The threads that keep every multiprocessor busy.
  std::int64_t machine_threads() const { return std::int64_t{target_.multiprocessors} * target_.resident_threads; }

  void decide(const std::string& key, int value, bool was_set, const std::string& reason) {
    schedule_.decisions.push_back({key, std::to_string(value), was_set ? "as set" : reason});
  }

  /// Sorts the outer loops so that the one whose accesses lie closest together is fastest.
  void order_points() {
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

  /// Greater for an index that moves the body's store less.
  std::int64_t store_closeness(const Block& body, const std::string& index) const {
    for (const Stream& stream : streams_of(body, draft_.facts)) {
      const Expr stride = stream.stored ? stride_along(stream.element, index, draft_.facts) : Expr();
      if (stride) return -std::abs(estimate(stride, values_));
    }
    return 0;
  }

  void choose_form() {
    if (!has_loop(domain_.body)) return wants_tiles() ? choose_tiles() : choose_pointwise();
    const NestCosts::Sharing by_lanes = costs_.best_sharing(domain_.body);
    if (by_lanes.loops.empty()) return choose_columns({});
    if (domain_.indices.empty() || schedule_.reduce == Mechanism::shuffles) return choose_rows(by_lanes);
    NestCosts::Sharing by_rows = costs_.outermost_sharing(domain_.body);
    if (has_large_temporary(domain_.body) || trial_fold(by_rows).shares) by_rows = {};
    const bool starved = by_rows.loops.empty() &&
                         (points_ * target_.lanes < machine_threads() || schedule_.reduce != Mechanism::automatic);
    const bool closer = by_lanes.cost < costs_.along(domain_.body, domain_.indices.back().name);
    return closer || starved || points_ == 1 ? choose_rows(by_lanes) : choose_columns(by_rows);
  }

  struct Trial {
    bool shares = false;
    bool synchronises = false;
    bool splits = false;
    std::map<std::string, Op> scattered;
  };
  Trial trial_fold(const NestCosts::Sharing& sharing) {
    if (sharing.loops.empty()) return {};
    NestSchedule trial = schedule_;
    trial.shared = sharing.places;
    Draft draft(nest_, trial, draft_.facts, names_);
    const Folded folded = fold(outer_domain(nest_, Level::block_x, draft).body, {Level::block_x}, draft);
    const bool splits = !folded.shares && !has_large_temporary(folded.body) && ready_to_split(folded.body, draft.facts);
    return {folded.shares, folded.shares || folded.has_barrier, splits, scattered_into(folded.body, draft.facts)};
  }

  /// Chunks enough to keep `in_flight` bytes coming, and no more than `chunks`.
  int unroll_for(const std::vector<Stream>& streams, std::int64_t chunks, int in_flight = bytes_in_flight) const {
    int bytes = 0;
    for (const Stream& stream : streams) bytes += stream.stored ? 0 : schedule_.vector * bytes_of(stream.element->type);
    const std::int64_t wanted =
        bytes == 0 ? 2 : std::min(in_flight / bytes, in_flight > bytes_in_flight ? most_unroll : most_unroll / 2);
    return wishes_.unroll.value_or(static_cast<int>(
        std::bit_floor(static_cast<unsigned>(std::clamp<std::int64_t>(chunks, 1, std::max<std::int64_t>(wanted, 1))))));
  }

  void decide_vector(int possible, const std::string& index) {
    schedule_.vector = wishes_.vector.value_or(possible);
    decide("vector", schedule_.vector, wishes_.vector.has_value(),
           possible > 1 ? fmt::format("the accesses are contiguous along '{}', so one moves this many elements", index)
                        : "wider accesses would be strided, conditional, too short or too few");
  }

  /// Whole chunks are rare in a short row.
  int width_for(const Domain& domain) const {
    const Index& last = domain.indices.back();
    int width = costs_.chunk_width(domain.body, last.name);
    const std::int64_t multiple = range_of(last.extent, draft_.facts.ranges).multiple;
    if (costs_.count(last.extent) < target_.lanes * width) width = static_cast<int>(std::gcd(multiple, width));
    return width;
  }

  void choose_pointwise() {
    if (domain_.indices.empty()) return decide("threads", 1, false, "there is no loop to share");
    decide_vector(width_for(domain_), domain_.indices.back().name);
    const std::int64_t chunks = divide_up(points_, schedule_.vector);
    schedule_.unroll = unroll_for(streams_of(without_global_updates(domain_.body, draft_.facts), draft_.facts),
                                  chunks / machine_threads(), target_.vector_bytes * (schedule_.vector == 1 ? 2 : 1));
    decide("unroll", schedule_.unroll, wishes_.unroll.has_value(),
           "loads in flight for each thread, as far as the work allows");
    schedule_.threads = wishes_.threads.value_or(usual_threads);
    decide("threads", schedule_.threads, wishes_.threads.has_value(), "neighbouring threads take neighbouring points");
    blocks_ = divide_up(chunks, std::int64_t{schedule_.threads} * schedule_.unroll);
  }

  bool wants_tiles() const {
    const std::vector<Staged> boxes = loads_to_stage(domain_, draft_.facts);
    if (boxes.empty() || has_large_temporary(domain_.body)) return false;
    const auto is_long = [&](const Index& index) { return costs_.count(index.extent) >= shortest_tile_side; };
    return wishes_.stage.value_or(std::all_of(domain_.indices.end() - 2, domain_.indices.end(), is_long));
  }

  void choose_tiles() {
    const std::vector<Staged> boxes = loads_to_stage(domain_, draft_.facts);
    int bytes = 1;
    for (const Staged& box : boxes) bytes = std::max(bytes, bytes_of(box.corner->type));
    schedule_.form = Form::tiles;
    schedule_.decisions.push_back(
        {"stage", "on",
         fmt::format(fmt::runtime(boxes[0].transposed ? "'{}' is read across its rows"
                                                      : "neighbouring points read the same elements of '{}'"),
                     boxes[0].corner->name)});
    decide_vector(target_.vector_bytes / bytes, domain_.indices.back().name);
    const bool aligned = std::ranges::all_of(boxes, [&](const Staged& box) {
      return draft_.facts.buffers.at(box.corner->name).alignment >= target_.vector_bytes;
    });
    const auto is_short = [&](const Index& index) { return costs_.count(index.extent) < 8 * shortest_tile_side; };
    const bool large = aligned && points_ >= machine_threads() * schedule_.vector * 4 &&
                       std::none_of(domain_.indices.end() - 2, domain_.indices.end(), is_short);
    schedule_.threads = wishes_.threads.value_or(large ? 2 * usual_threads : usual_threads);
    decide("threads", schedule_.threads, wishes_.threads.has_value(), "a block takes a tile");
    const int chunks = large ? 4 : (aligned || bytes >= 4 ? 2 : 1);
    schedule_.unroll = wishes_.unroll.value_or(std::max(chunks / static_cast<int>(boxes.size()), 1));
    decide("unroll", schedule_.unroll, wishes_.unroll.has_value(), "a tile holds so many chunks for each thread");
    const auto bits =
        std::bit_width(static_cast<unsigned>(schedule_.threads * schedule_.unroll * schedule_.vector) - 1);
    schedule_.columns =
        std::max(wishes_.columns.value_or(1 << (bits / 2 + (boxes[0].transposed ? 0 : 1))), schedule_.vector);
    decide("columns", schedule_.columns, wishes_.columns.has_value(),
           boxes[0].transposed ? "a square tile is as contiguous to read as to write"
                               : "a wide tile keeps rows contiguous, and its halo is still small");
    blocks_ = points_ / shortest_tile_side / shortest_tile_side;
  }

  /// Blocks for each point, so that the grid fills the machine once and each thread still has work.
  int split_for(std::int64_t blocks, std::int64_t chunks) const {
    const std::int64_t room = machine_threads() / schedule_.threads / blocks;
    const std::int64_t work = chunks / (std::int64_t{schedule_.team} * schedule_.unroll * 2);
    const std::int64_t split =
        room <= work ? room : static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(work)));
    return static_cast<int>(std::max<std::int64_t>(split, schedule_.reduce == Mechanism::atomics ? 2 : 1));
  }

  void decide_split() {
    std::string reason = "one block finishes each point";
    if (schedule_.split > 1) {
      reason = schedule_.cluster ? "a cluster shares each point, and combines through its blocks' shared memory"
                                 : "the points are too few to fill the machine; the last block to arrive finishes each";
    }
    decide("split", schedule_.split, false, reason);
  }

  void decide_mechanism(const NestCosts::Sharing& sharing, bool by_lanes) {
    if (std::ranges::none_of(sharing.loops, [](const For* loop) { return loop->kind == LoopKind::reduction; })) return;
    if (schedule_.reduce == Mechanism::atomics) {
      if (schedule_.split == 1 || schedule_.cluster) {
        throw Error(
            "reduce=global cannot hold: blocks would have to wait for the result, which needs a barrier across the "
            "grid");
      }
      schedule_.decisions.push_back({"reduce", "global", "blocks combine by atomics, in no fixed order"});
    } else if (by_lanes && schedule_.reduce != Mechanism::tree) {
      schedule_.decisions.push_back(
          {"reduce", "register", "lanes combine by shuffles, and warps through one exchange"});
    } else {
      schedule_.decisions.push_back({"reduce", "shared", "the team combines by a halving tree in shared memory"});
    }
  }

  /// Lanes along the points; where those are few, a team shares the inner loops.
  void choose_columns(NestCosts::Sharing sharing) {
    if (domain_.indices.empty()) return decide("threads", 1, false, "no loop can be shared");
    std::int64_t trips = 1;
    for (const For* loop : sharing.loops) trips = std::max(trips, costs_.count(inner_domain(*loop, draft_).indices));
    int possible = costs_.jammed_width(domain_);
    const bool wanted = wishes_.team > 1 || wishes_.split > 1 || schedule_.reduce != Mechanism::automatic;
    if (wishes_.vector > possible) wishes_.vector = possible;
    while (possible > 1 && points_ / possible * (trips / 8 + 1) < machine_threads() / 4) possible /= 2;
    decide_vector(possible, domain_.indices.back().name);
    const std::int64_t chunks = points_ / schedule_.vector;
    if (!wanted && (chunks * 2 >= machine_threads() || wishes_.team == 1)) sharing = {};

    std::int64_t longest = 1;
    std::vector<Stream> streams;
    visit(domain_.body, [&](const Stmt& stmt) {
      const auto* loop = as<For>(stmt);
      if (loop == nullptr || has_loop(loop->body)) return;
      const std::int64_t count = costs_.count(trip_count(*loop, draft_.facts.ranges));
      if (count > longest) streams = streams_of(loop->body, draft_.facts, true);
      longest = std::max(longest, count);
    });
    const bool few = sharing.loops.empty() && chunks * 4 < machine_threads();
    schedule_.unroll = unroll_for(streams, std::max(longest, trips) / 4, few ? 2 * bytes_in_flight : bytes_in_flight);
    decide("unroll", schedule_.unroll, wishes_.unroll.has_value(),
           "iterations of an inner loop whose loads are in flight together");

    if (sharing.loops.empty()) {
      schedule_.threads =
          wishes_.threads.value_or(power_of_two_above(chunks / target_.multiprocessors, target_.lanes, usual_threads));
      decide("threads", schedule_.threads, wishes_.threads.has_value(), "a thread runs the inner loops of its points");
      blocks_ = divide_up(chunks, schedule_.threads);
      return;
    }
    const int width = power_of_two_above(chunks, 1, target_.lanes);
    schedule_.shared = sharing.places;
    schedule_.team = wishes_.team.value_or(
        power_of_two_above(trips / 4, 2, std::max(wishes_.threads.value_or(2 * usual_threads) / width, 2)));
    schedule_.threads =
        std::max(wishes_.threads.value_or(std::min(width * schedule_.team, target_.max_block_threads)), schedule_.team);
    decide("team", schedule_.team, wishes_.team.has_value(),
           "the points are too few, so threads along block.y share the inner loops");
    decide("threads", schedule_.threads, wishes_.threads.has_value(), "neighbouring lanes take neighbouring points");
    blocks_ = divide_up(chunks, schedule_.threads / schedule_.team);
    if (trial_fold(sharing).splits) schedule_.split = wishes_.split.value_or(split_for(blocks_, trips));
    refuse_unmet_split();
    decide_split();
    decide_mechanism(sharing, false);
  }

  void refuse_unmet_split() const {
    if (wishes_.split.value_or(schedule_.split) == schedule_.split) return;
    throw Error(
        fmt::format("split={} cannot hold: the blocks of a point would have to wait for each other", *wishes_.split));
  }

  /// The bytes of one iteration that more than one of the loops read, if they could stay in registers between them.
  int reread_bytes(const NestCosts::Sharing& sharing, const std::vector<Domain>& domains) const {
    if (sharing.nested || !evaluate(domains[0].indices[0].extent, values_)) return 0;
    const std::set<std::string> written = effects_of(domain_.body).writes;
    std::vector<Expr> seen;
    int bytes = 0;
    for (const Domain& domain : domains) {
      const Index& index = domain.indices[0];
      if (domain.indices.size() > 1 || index.extent != domains[0].indices[0].extent || has_loop(domain.body)) return 0;
      for (const Stream& stream : streams_of(domain.body, draft_.facts)) {
        if (written.contains(stream.element->name) || !mentions(stream.element, index.name)) continue;
        seen.push_back(substitute(stream.element, {{index.name, variable("")}}));
        if (std::ranges::count(seen, seen.back()) == 2) bytes += bytes_of(stream.element->type);
      }
    }
    return bytes;
  }

  /// A team of neighbouring lanes for each point.
  void choose_rows(const NestCosts::Sharing& sharing) {
    schedule_.form = Form::rows;
    schedule_.shared = sharing.places;
    std::vector<Domain> domains;
    for (const For* loop : sharing.loops) domains.push_back(inner_domain(*loop, draft_));
    const Domain& longest =
        *std::ranges::max_element(domains, {}, [&](const Domain& d) { return costs_.count(d.indices); });
    int possible = target_.vector_bytes;
    for (const Domain& domain : domains) possible = std::min(possible, has_loop(domain.body) ? 1 : width_for(domain));
    const std::int64_t trips = costs_.count(longest.indices);
    while (possible > 1 && trips / possible < target_.lanes && points_ * trips / possible < machine_threads() / 8)
      possible /= 2;
    decide_vector(possible, longest.indices.back().name);

    const Trial trial = trial_fold(sharing);
    const bool clusters = target_.max_cluster > 1 && !trial.synchronises && !sharing.nested &&
                          !has_large_temporary(nest_) && !domain_.indices.empty();
    const std::int64_t chunks = evaluate(row_chunks(domains[0]), values_).value_or(0);
    // Four wide accesses side by side use whole pairs of sectors.
    const int least_team = sharing.nested ? target_.lanes : power_of_two_above(trips / schedule_.vector, 2, 4);
    const int reread = reread_bytes(sharing, domains) * schedule_.vector;
    if (reread > 0 && wishes_.hold != false) try_to_hold(chunks, reread, least_team, clusters);
    if (wishes_.hold == true && reread > 0 && !schedule_.hold) {
      throw Error(fmt::format("hold=on cannot hold: a row of {} elements does not fit in its team's registers", trips));
    }
    if (!schedule_.hold) stream_rows(longest, divide_up(trips, schedule_.vector), least_team, trial.splits, clusters);
    refuse_unmet_split();
    if (reread > 0) {
      schedule_.decisions.push_back(
          {"hold", schedule_.hold ? "on" : "off",
           schedule_.hold ? "the row stays in registers, so it is read once" : "each loop reads the row again"});
    }

    const bool alone = schedule_.team > target_.lanes || schedule_.split > 1 || schedule_.reduce == Mechanism::tree;
    const int shared_block = std::max(wishes_.threads.value_or(points_ == 1 ? 1 : usual_threads / 2), target_.lanes);
    schedule_.threads = alone ? schedule_.team : shared_block;
    decide("team", schedule_.team, wishes_.team.has_value(),
           fmt::format("neighbouring threads share a row of about {} iterations", trips));
    decide("unroll", schedule_.unroll, wishes_.unroll.has_value(), "chunks that each thread loads at once");
    decide("threads", schedule_.threads, false,
           schedule_.threads == schedule_.team ? "a block is one team" : "a block holds several teams");
    decide_split();
    decide_mechanism(sharing, true);
    blocks_ = divide_up(points_, schedule_.threads / schedule_.team);
    if (schedule_.threads == schedule_.team) choose_bins(trial.scattered, trips / schedule_.split);
  }

  /// A block gathers a scatter's results if it makes several updates for each.
  void choose_bins(const std::map<std::string, Op>& scattered, std::int64_t updates) {
    std::int64_t room = target_.shared_bytes / 6;
    for (const auto& [name, op] : scattered) {
      const Buffer& buffer = draft_.facts.buffers.at(name);
      const std::int64_t count = evaluate(buffer.shape[0], values_).value_or(updates);
      if (count * 2 > updates || count * bytes_of(buffer.type) > room / 2) continue;
      schedule_.bins[name] = power_of_two_above(count, 1, static_cast<int>(room));
      room -= std::int64_t{schedule_.bins[name]} * bytes_of(buffer.type);
    }
  }

  /// Of one row, a ragged head included.
  Expr row_chunks(const Domain& domain) const {
    const Index& index = domain.indices.back();
    const auto aligned = [&](const Stream& s) {
      return is_aligned(s.element, index.name, schedule_.vector, draft_.facts);
    };
    const bool head = !std::ranges::all_of(streams_along(domain.body, index.name, draft_.facts), aligned);
    return ceil_div(index.extent + (head ? schedule_.vector - 1 : 0), schedule_.vector);
  }

  int team_for(std::int64_t chunks, int each, int least, int most) const {
    // Few points call for larger teams.
    const std::int64_t to_fill = std::min(machine_threads() / 2 / points_, chunks);
    const int team = wishes_.team.value_or(power_of_two_above(std::max(divide_up(chunks, each), to_fill), least, most));
    const bool spans_blocks = wishes_.split > 1 || schedule_.reduce == Mechanism::atomics;
    return std::max(team, spans_blocks ? target_.lanes : least);
  }

  void try_to_hold(std::int64_t chunks, int chunk_bytes, int least_team, bool clusters) {
    const int most_each = std::clamp(held_bytes / chunk_bytes, 1, most_unroll);
    const int each = wishes_.unroll.value_or(std::max(most_each / 2, 1));
    int split = clusters ? wishes_.split.value_or(1) : 1;
    const int team =
        team_for(divide_up(chunks, split), each, least_team, clusters ? 2 * usual_threads : target_.max_block_threads);
    while (clusters && !wishes_.split && split < target_.max_cluster && chunks > std::int64_t{split} * team * most_each)
      split *= 2;
    const std::int64_t unroll =
        std::max<std::int64_t>(divide_up(chunks, std::int64_t{split} * team), wishes_.unroll.value_or(1));
    const bool asked = wishes_.hold == true || wishes_.unroll;
    if (unroll > (asked ? most_unroll : most_each) || !is_cluster_size(split) || (split > 1 && team < target_.lanes))
      return;
    schedule_.hold = true;
    schedule_.team = team;
    schedule_.split = split;
    schedule_.cluster = split > 1;
    schedule_.unroll = static_cast<int>(unroll);
  }

  bool is_cluster_size(int blocks) const {
    return blocks <= target_.max_cluster && std::has_single_bit(static_cast<unsigned>(blocks));
  }

  void stream_rows(const Domain& longest, std::int64_t chunks, int least_team, bool splits, bool clusters) {
    const std::vector<Stream> streams = streams_of(longest.body, draft_.facts);
    const int most_team =
        splits || points_ >= target_.multiprocessors * 2 ? 2 * usual_threads : target_.max_block_threads;
    schedule_.team = team_for(chunks, 2 * unroll_for(streams, chunks), least_team, most_team);
    schedule_.unroll = unroll_for(streams, divide_up(chunks, schedule_.team));
    schedule_.threads = schedule_.team;
    if (schedule_.team < target_.lanes) return;
    if (splits) {
      schedule_.split = wishes_.split.value_or(split_for(points_, chunks));
    } else if (clusters) {
      const auto useful =
          std::bit_floor(static_cast<unsigned>(std::min(split_for(points_, chunks), target_.max_cluster)));
      const int split = wishes_.split.value_or(static_cast<int>(useful));
      schedule_.split = is_cluster_size(split) ? split : 1;
      schedule_.cluster = schedule_.split > 1;
    }
  }

  /// Chooses the index width, and whether blocks must stride.
  void limit_blocks() {
    const auto is_small = [&](const std::vector<Index>& indices) {
      return std::ranges::all_of(indices,
                                 [&](const Index& index) { return evaluate(index.extent, values_).has_value(); }) &&
             costs_.count(indices) < small_limit / 4;
    };
    const bool points_known = std::ranges::all_of(
        domain_.indices, [&](const Index& index) { return evaluate(index.extent, values_).has_value(); });
    schedule_.small = is_small(domain_.indices) && !any_loop(domain_.body, [&](const For& loop) {
                        std::vector<Index> indices = inner_domain(loop, draft_).indices;
                        std::erase_if(indices, [&](const Index& index) { return !draft_.is_for_host(index.extent); });
                        return !is_small(indices);
                      });
    const std::int64_t most = schedule_.cluster ? most_blocks_along_y : most_blocks_along_x;
    if (!points_known || blocks_ > most / 4) schedule_.most_blocks = most;
    // Each block then has workspace of its own.
    if (has_large_temporary(nest_))
      schedule_.most_blocks = std::max<std::int64_t>(machine_threads() / 8 / schedule_.threads, 1);
  }

  Block nest_;
  const Target& target_;
  const Integers& values_;
  Wishes wishes_;
  NestSchedule schedule_;
  Names names_;
  Draft draft_;
  NestCosts costs_;
  Domain domain_;
  std::int64_t points_ = 1;
  std::int64_t blocks_ = 1;
};

}  // namespace

NestSchedule choose_nest(const Block& nest, const Facts& facts, const Integers& values, const Settings& settings) {
  return Chooser(nest, facts, values, settings).choose();
}

}  // namespace warploom
