#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "schedule/nest/chooser.h"
#include "schedule/nest/uneven.h"
#include "schedule/temporaries.h"

namespace warploom {

int NestChooser::reread_bytes(const NestCosts::Sharing& sharing, const std::vector<Domain>& domains) const {
  if (sharing.nested || !evaluate(domains[0].indices[0].extent, values_)) return 0;
  const std::set<std::string> written =
      written_before_last(domain_.body, [&](const For& loop) { return &loop == sharing.loops.back(); });
  std::vector<Expr> seen;
  int bytes = 0;
  for (const Domain& domain : domains) {
    const Index& index = domain.indices[0];
    if (domain.indices.size() > 1 || index.extent != domains[0].indices[0].extent || has_loop(domain.body)) return 0;
    for (const Stream& stream : streams_of(without_global_updates(domain.body, draft_.facts), draft_.facts)) {
      const auto may_change = [&](const Expr& subscript) { return mentions_any(subscript, written); };
      if (std::ranges::any_of(stream.element->args, may_change)) return 0;
      if (stream.stored || written.contains(stream.element->name) || !mentions(stream.element, index.name)) continue;
      seen.push_back(substitute(stream.element, {{index.name, variable("")}}));
      if (std::ranges::count(seen, seen.back()) == 2) bytes += bytes_of(stream.element->type);
    }
  }
  return bytes;
}

void NestChooser::choose_rows(const NestCosts::Sharing& sharing) {
  schedule_.form = Form::rows;
  schedule_.shared = sharing.places;
  std::vector<Domain> domains;
  for (const For* loop : sharing.loops) domains.push_back(inner_domain(*loop, draft_));
  const Domain& longest =
      *std::ranges::max_element(domains, {}, [&](const Domain& d) { return costs_.count(d.indices); });
  int possible = target_.vector_bytes;
  for (const Domain& domain : domains)
    possible = std::min(
        possible, has_loop(domain.body)
                      ? 1
                      : width_for(domain, domain.indices.size() == 1 ? fewest_chunks_beside_ends : target_.lanes));
  // Where all points start with a pass over the same row, the last pass has the traffic, and need not wait for that.
  const auto is_own = [&](const Expr& node) {
    return node->op == Op::load &&
           std::ranges::any_of(domain_.indices, [&](const Index& index) { return mentions(node, index.name); });
  };
  schedule_.loads_early = possible > 1 && sharing.loops.back()->kind == LoopKind::reduction &&
                          !any_node(domains[0].body, is_own) && any_node(domains.back().body, is_own) &&
                          reread_bytes(sharing, domains) > 0;
  if (schedule_.loads_early) {
    Domain traffic = {domains.back().indices, {}};
    for (const Stream& stream : streams_of(domains.back().body, draft_.facts)) {
      if (is_own(stream.element)) traffic.body.push_back(let(variable("read", stream.element->type), stream.element));
    }
    possible = std::max(possible, width_for(traffic, fewest_chunks_beside_ends));
  }
  const std::int64_t trips = costs_.count(longest.indices);
  // Around a nested loop a team is a whole warp, and each lane should have a chunk.
  while (possible > 1 && trips / possible < target_.lanes &&
         (sharing.nested || points_ * trips / possible < machine_threads() / 8))
    possible /= 2;
  decide_vector(possible, longest.indices.back().name);

  const Trial trial = trial_fold(sharing);
  const bool clusters = target_.max_cluster > 1 && !trial.synchronises && !sharing.nested &&
                        !has_large_temporary(nest_) && !domain_.indices.empty();
  const std::int64_t chunks = evaluate(domains[0].indices.back().extent, values_).value_or(0) / schedule_.vector;
  // Teams that share a warp must take one path. Four wide accesses side by side use whole pairs of sectors.
  const int least_team =
      sharing.nested || trial.uneven ? target_.lanes : power_of_two_above(trips / schedule_.vector, 2, 4);
  const int reread = reread_bytes(sharing, domains) * schedule_.vector;
  if (reread > 0 && wishes_.hold != false) try_to_hold(chunks, reread, least_team, clusters);
  if (wishes_.hold == true && reread > 0 && !schedule_.hold) {
    throw Error(fmt::format("hold=on cannot hold: a row of {} elements does not fit in its team's registers", trips));
  }
  if (!schedule_.hold) stream_rows(longest, divide_up(trips, schedule_.vector), least_team, trial.splits, clusters);
  schedule_.loads_early = schedule_.loads_early && schedule_.hold;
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

void NestChooser::choose_uneven_rows() {
  constexpr std::size_t light_row_definitions = 12;
  constexpr int light_row_registers = 42;
  schedule_.form = Form::uneven;
  // With few rows, a warp takes fewer of them.
  schedule_.team = power_of_two_above(wishes_.team.value_or(std::max<std::int64_t>(machine_threads() / points_, 4)), 1,
                                      target_.lanes);
  schedule_.unroll = wishes_.unroll.value_or(long_row_unroll);
  schedule_.threads = std::max(wishes_.threads.value_or(usual_threads / 2), target_.lanes);
  // Gathers are bound by how many are on their way, so a plain sum had best spare registers for more warps.
  const bool is_light = definitions_in(domain_.body).size() <= light_row_definitions;
  const int fitting =
      std::min(target_.register_file / light_row_registers, target_.resident_threads) / schedule_.threads;
  schedule_.resident =
      std::min(wishes_.resident.value_or(is_light ? fitting : 0), target_.resident_threads / schedule_.threads);
  schedule_.decisions.push_back(
      {"balance", "on", "data decides the rows' lengths, so a whole warp takes each long one"});
  decide("team", schedule_.team, wishes_.team.has_value(), "neighbouring threads share a short row");
  decide("unroll", schedule_.unroll, wishes_.unroll.has_value(), "a short row has so many terms for each, at most");
  decide("threads", schedule_.threads, wishes_.threads.has_value(), "a block holds several warps");
  blocks_ = divide_up(points_, schedule_.threads / schedule_.team);
}

void NestChooser::choose_bins(const std::map<std::string, Op>& scattered, std::int64_t updates) {
  std::int64_t room = target_.shared_bytes / 6;
  for (const auto& [name, op] : scattered) {
    const Buffer& buffer = draft_.facts.buffers.at(name);
    const std::int64_t count = evaluate(buffer.shape[0], values_).value_or(updates);
    if (count * 2 > updates || count * bytes_of(buffer.type) > room / 2) continue;
    schedule_.bins[name] = power_of_two_above(count, 1, static_cast<int>(room));
    room -= std::int64_t{schedule_.bins[name]} * bytes_of(buffer.type);
  }
}

int NestChooser::team_for(std::int64_t chunks, int each, int least, int most) const {
  // Few points call for larger teams.
  const std::int64_t to_fill = std::min(machine_threads() / 2 / points_, chunks);
  const int team = wishes_.team.value_or(power_of_two_above(std::max(divide_up(chunks, each), to_fill), least, most));
  const bool spans_blocks = wishes_.split > 1 || schedule_.reduce == Mechanism::atomics;
  return std::max(team, spans_blocks ? target_.lanes : least);
}

void NestChooser::try_to_hold(std::int64_t chunks, int chunk_bytes, int least_team, bool clusters) {
  const int most_each = std::clamp(held_bytes / chunk_bytes, 1, most_unroll);
  const int each = wishes_.unroll.value_or(schedule_.loads_early   ? 1
                                           : schedule_.vector == 1 ? most_each
                                                                   : std::max(most_each / 2, 1));
  int split = clusters ? wishes_.split.value_or(1) : 1;
  // Where rows are many, one large block is faster than a cluster of two.
  const bool fits_one_block = points_ >= 2 * target_.multiprocessors &&
                              chunks > std::int64_t{2} * usual_threads * most_each &&
                              chunks <= std::int64_t{target_.max_block_threads} * most_each;
  const int team = team_for(divide_up(chunks, split), each, least_team,
                            clusters && !fits_one_block ? 2 * usual_threads : target_.max_block_threads);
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

bool NestChooser::is_cluster_size(int blocks) const {
  return blocks <= target_.max_cluster && std::has_single_bit(static_cast<unsigned>(blocks));
}

void NestChooser::stream_rows(const Domain& longest, std::int64_t chunks, int least_team, bool splits, bool clusters) {
  const std::vector<Stream> streams = streams_of(longest.body, draft_.facts);
  const int most_team =
      splits || points_ >= target_.multiprocessors * 2 ? 2 * usual_threads : target_.max_block_threads;
  schedule_.team = team_for(chunks, 2 * unroll_for(streams, chunks), least_team, most_team);
  // So many small blocks would start more slowly than memory serves them. Teams of one warp can share a block.
  if (!wishes_.team && schedule_.team == 2 * target_.lanes && points_ >= machine_threads() / 8)
    schedule_.team = target_.lanes;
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

}  // namespace warploom
