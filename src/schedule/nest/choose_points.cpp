#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "schedule/nest/chooser.h"
#include "schedule/nest/conditions.h"
#include "schedule/nest/invariants.h"
#include "schedule/nest/tiles.h"
#include "schedule/temporaries.h"

namespace warploom {
namespace {

constexpr std::int64_t many_nodes = 128;
constexpr std::int64_t long_column = 256;
constexpr std::int64_t usual_column_blocks = 32;

/// The most loads that wait for one another, as the three of `x[a[b[i]]]` do.
int loads_in_a_chain(const Expr& expr) {
  int longest = 0;
  for (const Expr& arg : expr->args) longest = std::max(longest, loads_in_a_chain(arg));
  return longest + (expr->op == Op::load ? 1 : 0);
}

/// Anything more takes so many registers that only half of a multiprocessor's threads fit at once.
bool is_lone_sum(const NestCosts::Sharing& sharing) {
  int stores = 0;
  for (const For* loop : sharing.loops) visit(loop->body, [&](const Stmt& stmt) { stores += as<Store>(stmt) ? 1 : 0; });
  return stores == 1 && sharing.loops[0]->kind == LoopKind::reduction;
}

}  // namespace

void NestChooser::choose_pointwise() {
  if (domain_.indices.empty()) return decide("threads", 1, false, "there is no loop to share");
  const std::string& index = domain_.indices.back().name;
  const Block usual = usual_case(domain_.body, index, draft_.facts);
  int width = width_for({domain_.indices, usual}, target_.lanes);
  // A chunk's gathers wait for each other, so while threads are idle each takes fewer.
  const bool gathers = any_node(usual, [&](const Expr& node) {
    return is_global_access(node, draft_.facts) &&
           std::ranges::any_of(node->args, [&](const Expr& at) { return has_load(at) && mentions(at, index); });
  });
  while (gathers && width > 1 && points_ / width < machine_threads() / 2) width /= 2;
  // A short launch would also wait longer for a chunk's code than for its data.
  std::int64_t nodes = 0;
  visit_expressions(usual, [&](const Expr&) { ++nodes; });
  if (nodes > many_nodes && points_ <= machine_threads() / 4) width = 1;
  decide_vector(width, index);
  const std::int64_t chunks = divide_up(points_, schedule_.vector);
  std::vector<Stream> streams = streams_of(without_global_updates(usual, draft_.facts), draft_.facts);
  // Where a few neighbours all read the same elements, each has only its share of those on their way.
  const std::int64_t neighbours = costs_.count(domain_.indices.back().extent);
  if (neighbours < target_.lanes && domain_.indices.size() > 1 && schedule_.vector == 1) {
    const std::string& outer = domain_.indices.front().name;
    std::int64_t seen = 0;
    std::erase_if(streams, [&](const Stream& stream) {
      return !mentions(stream.element, outer) || (!mentions(stream.element, index) && seen++ % neighbours != 0);
    });
  }
  schedule_.unroll =
      unroll_for(streams, chunks / machine_threads(), target_.vector_bytes * (schedule_.vector == 1 ? 2 : 1));
  decide("unroll", schedule_.unroll, wishes_.unroll.has_value(),
         "loads in flight for each thread, as far as the work allows");
  schedule_.threads = wishes_.threads.value_or(usual_threads);
  decide("threads", schedule_.threads, wishes_.threads.has_value(), "neighbouring threads take neighbouring points");
  blocks_ = divide_up(chunks, std::int64_t{schedule_.threads} * schedule_.unroll);
}

bool NestChooser::wants_tiles() const {
  const std::vector<Staged> boxes = loads_to_stage(domain_, draft_.facts);
  if (boxes.empty() || has_large_temporary(domain_.body)) return false;
  const auto is_long = [&](const Index& index) { return costs_.count(index.extent) >= shortest_tile_side; };
  return wishes_.stage.value_or(std::all_of(domain_.indices.end() - 2, domain_.indices.end(), is_long));
}

void NestChooser::choose_tiles() {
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
  const bool large = points_ >= machine_threads() * schedule_.vector * 4 &&
                     std::none_of(domain_.indices.end() - 2, domain_.indices.end(), is_short);
  schedule_.threads = wishes_.threads.value_or(large ? 2 * usual_threads : usual_threads);
  decide("threads", schedule_.threads, wishes_.threads.has_value(), "a block takes a tile");
  const int chunks = aligned || bytes >= 4 ? 2 : 1;
  schedule_.unroll = wishes_.unroll.value_or(std::max(chunks / static_cast<int>(boxes.size()), 1));
  decide("unroll", schedule_.unroll, wishes_.unroll.has_value(), "a tile holds so many chunks for each thread");
  const auto bits = std::bit_width(static_cast<unsigned>(schedule_.threads * schedule_.unroll * schedule_.vector) - 1);
  const int widest = boxes[0].transposed ? 1 << (bits / 2) : std::max((1 << bits) / shortest_tile_side, 1);
  const int columns = power_of_two_above(costs_.count(domain_.indices.back().extent), 1, widest);
  schedule_.columns = std::max(wishes_.columns.value_or(columns), schedule_.vector);
  decide("columns", schedule_.columns, wishes_.columns.has_value(),
         boxes[0].transposed ? "a square tile is as contiguous to read as to write"
                             : "a wide tile keeps rows contiguous, and its halo is still small");
  blocks_ = points_ / shortest_tile_side / shortest_tile_side;
}

void NestChooser::choose_columns(NestCosts::Sharing sharing) {
  if (domain_.indices.empty()) return decide("threads", 1, false, "no loop can be shared");
  std::int64_t trips = 1;
  for (const For* loop : sharing.loops) trips = std::max(trips, costs_.count(inner_domain(*loop, draft_).indices));
  int possible = costs_.jammed_width(domain_);
  const bool wanted = wishes_.team > 1 || wishes_.split > 1 || schedule_.reduce != Mechanism::automatic;
  if (wishes_.vector > possible) wishes_.vector = possible;
  const int narrowest = trips >= long_column ? std::min(possible, 4) : 1;
  if (trips >= long_column && points_ < machine_threads() && !is_lone_sum(sharing)) possible = narrowest;
  while (possible > narrowest && points_ / possible * (trips / 8 + 1) < machine_threads() / 4) possible /= 2;
  decide_vector(possible, domain_.indices.back().name);
  const std::int64_t chunks = points_ / schedule_.vector;
  // With a column for each thread, the cache would have lost its start by the time of a second pass.
  const bool rereads = sharing.loops.size() > 1 &&
                       std::min(chunks, machine_threads()) * trips * target_.vector_bytes > target_.cache_bytes;
  const bool fills_machine = chunks * 2 >= machine_threads();
  if (!wanted && ((fills_machine && !rereads) || wishes_.team == 1)) sharing = {};

  std::int64_t longest = 1;
  std::vector<Stream> streams;
  visit(sharing.loops.empty() ? domain_.body : with_invariants_hoisted(domain_.body, draft_), [&](const Stmt& stmt) {
    const auto* loop = as<For>(stmt);
    if (loop == nullptr || has_loop(loop->body)) return;
    const std::int64_t count = costs_.count(trip_count(*loop, draft_.facts.ranges));
    if (count > longest) streams = streams_of(loop->body, draft_.facts, true);
    longest = std::max(longest, count);
  });
  std::set<std::string> data;
  for (const Stmt& stmt : domain_.body) {
    const auto* value = as<Let>(stmt);
    if (value != nullptr && (has_load(value->value) || mentions_any(value->value, data))) data.insert(value->name);
  }
  const bool is_uneven =
      any_loop(domain_.body, [&](const For& loop) { return bounds_load(loop) || bounds_mention(loop, data); });

  const bool few = sharing.loops.empty() && chunks * 4 < machine_threads();
  const bool has_passes = sharing.loops.size() > 1;
  schedule_.unroll = unroll_for(
      streams, std::min<std::int64_t>(std::max(longest, trips) / 4, sharing.loops.empty() ? most_unroll : team_unroll),
      few || has_passes ? 2 * bytes_in_flight : bytes_in_flight);
  if (is_uneven && !few && sharing.loops.empty() && !wishes_.unroll) {
    // Short loops pay for each guarded iteration. A second is worth that where a load waits for two others.
    const auto gathers_twice = [](const Stream& stream) { return loads_in_a_chain(stream.element) > 2; };
    schedule_.unroll = std::ranges::any_of(streams, gathers_twice) ? 2 : std::min(schedule_.unroll, 2);
  }
  decide("unroll", schedule_.unroll, wishes_.unroll.has_value(),
         "iterations of an inner loop whose loads are in flight together");

  if (sharing.loops.empty()) {
    // A block stays until its longest loop has ended.
    schedule_.threads = wishes_.threads.value_or(few ? target_.lanes : is_uneven ? usual_threads / 4 : usual_threads);
    decide("threads", schedule_.threads, wishes_.threads.has_value(), "a thread runs the inner loops of its points");
    blocks_ = divide_up(chunks, schedule_.threads);
    return;
  }
  choose_column_teams(sharing, trips, fills_machine);
}

void NestChooser::choose_column_teams(const NestCosts::Sharing& sharing, std::int64_t trips, bool fills_machine) {
  const std::int64_t chunks = points_ / schedule_.vector;
  const bool splits = trial_fold(sharing).splits;
  const int threads = wishes_.threads.value_or(splits || fills_machine ? usual_threads : 2 * usual_threads);
  // The last block to arrive adds the parts of all the others, so with narrower blocks there are fewer of those. Where
  // blocks cannot share a point, narrower ones reach more multiprocessors.
  const std::int64_t across = splits ? usual_column_blocks : target_.multiprocessors;
  const int widest = power_of_two_above(chunks / across / 2 + 1, target_.lanes / (splits ? 4 : 8), target_.lanes);
  const int width = power_of_two_above(chunks, 1, widest);
  schedule_.shared = sharing.places;
  schedule_.team =
      wishes_.team.value_or(power_of_two_above(trips / std::max(schedule_.unroll, 4), 2, std::max(threads / width, 2)));
  schedule_.threads =
      std::max(wishes_.threads.value_or(std::min(width * schedule_.team, target_.max_block_threads)), schedule_.team);
  decide("team", schedule_.team, wishes_.team.has_value(),
         fills_machine
             ? "threads along block.y share the inner loops, so that later passes find their data in the cache"
             : "the points are too few, so threads along block.y share the inner loops");
  decide("threads", schedule_.threads, wishes_.threads.has_value(), "neighbouring lanes take neighbouring points");
  blocks_ = divide_up(chunks, schedule_.threads / schedule_.team);
  if (splits) {
    const std::int64_t room =
        machine_threads() / (is_lone_sum(sharing) ? 1 : 2) / schedule_.threads / std::max<std::int64_t>(blocks_, 1);
    const std::int64_t work = trips / (std::int64_t{schedule_.team} * schedule_.unroll * 2);
    schedule_.split = wishes_.split.value_or(
        static_cast<int>(std::max<std::int64_t>(std::min(room, work), schedule_.reduce == Mechanism::atomics ? 2 : 1)));
  }
  refuse_unmet_split();
  decide_split();
  decide_mechanism(sharing, false);
}

}  // namespace warploom
