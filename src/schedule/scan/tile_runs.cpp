#include "schedule/scan/tile_runs.h"

#include <algorithm>
#include <utility>

namespace warploom {

TileRuns::TileRuns(const Recurrence& found, const ScanSchedule& schedule, const Expr& group, const Expr& tile,
                   Draft& draft)
    : found_(found), schedule_(schedule), draft_(draft), group_(group), thread_(draft.geometry().id(Level::block_x)) {
  for (const For& map : found.maps) {
    const std::string& name = map.index->name;
    indices_.push_back({name, draft.on_host(name + "_count", trip_count(map, draft.facts.ranges))});
    counted_[name] = map.begin + map.index * map.step;
  }
  if (!schedule.by_rows) {
    const auto fastest = indices_.begin() + static_cast<std::ptrdiff_t>(schedule.fastest);
    std::rotate(fastest, fastest + 1, indices_.end());
  }
  point_count_ = draft.on_host("points", size_of(indices_));
  groups = draft.on_host("groups", ceil_div(point_count_, schedule.points));
  schedule.by_rows ? lay_out_rows(tile) : lay_out_columns(tile);
}

void TileRuns::lay_out_rows(const Expr& tile) {
  const For& loop = found_.loop;
  if (schedule_.mirrored) counted_[loop.index->name] = loop.end - 1 - loop.index;
  const Block body = simplify(substitute(loop.body, counted_));
  const Chunks chunks = cut_into_chunks({{{loop.index->name, loop.end}}, body}, schedule_.vector, draft_);
  const int team = schedule_.threads / schedule_.points;
  const Expr first = tile * (team * schedule_.unroll) + umod(thread_, team);
  strip_ = schedule_.mirrored ? strip_of(chunks, chunks.count - 1 - first, -team, schedule_.unroll, draft_)
                              : strip_of(chunks, first, team, schedule_.unroll, draft_);
  const Expr point = group_ * schedule_.points + udiv(thread_, team);
  strip_.valid = both(less(point, point_count_), less(first + strip_.slot * team, chunks.count));
  const Block indices = decode(indices_, point);
  strip_.lets.insert(strip_.lets.begin(), indices.begin(), indices.end());
  runs_each = schedule_.unroll;
  iterations = team * schedule_.unroll * schedule_.vector;
  tiles = draft_.on_host("tiles", maximum(ceil_div(chunks.count, team * schedule_.unroll), 1));
}

void TileRuns::lay_out_columns(const Expr& tile) {
  const int across = schedule_.points / schedule_.vector;
  iterations = schedule_.threads / across * schedule_.unroll;
  const Expr trips = draft_.on_host("trips", found_.loop.end);
  const Expr slot = draft_.fresh("u");
  const Expr point = group_ * schedule_.points + umod(thread_, across) * schedule_.vector;
  const Expr iteration = tile * iterations + udiv(thread_, across) * schedule_.unroll + slot;
  strip_ = {.slot = slot,
            .count = schedule_.unroll,
            .valid = both(less(point, point_count_), less(iteration, trips)),
            .width = schedule_.vector};
  std::vector<Index> indices = indices_;
  if (schedule_.vector > 1) {
    strip_.index = indices.back().name;
    strip_.extent = indices.back().extent;
    strip_.first = draft_.fresh("first");
    strip_.element = draft_.fresh("v");
    indices.back().name = strip_.first->name;
  }
  strip_.lets = decode(indices, point);
  strip_.lets.push_back(let(found_.loop.index, iteration));
  runs_each = schedule_.vector;
  tiles = draft_.on_host("tiles", maximum(ceil_div(trips, iterations), 1));
}

Block TileRuns::at_point(const Expr& member, const Block& body) const {
  Substitution maps = counted_;
  maps.erase(found_.loop.index->name);
  const Expr point = group_ * schedule_.points + member;
  Block inside = decode(indices_, point);
  append(inside, substitute(body, maps));
  return {{If{less(point, point_count_), std::move(inside), {}}}};
}

Expr TileRuns::place_of(const Expr& thread, const Expr& nth) const {
  // The gaps send the lanes of a warp to different banks, both when they write runs and when they scan them.
  Expr place = thread * (runs_each | 1) + nth;
  if (schedule_.by_rows) return place;
  const int across = schedule_.points / schedule_.vector;
  return place + udiv(thread, schedule_.threads / across) * std::max(draft_.target().banks / across, 1);
}

Expr TileRuns::member_of(const Expr& run) const {
  if (schedule_.by_rows) return udiv(thread_, schedule_.threads / schedule_.points);
  return umod(thread_, schedule_.points / schedule_.vector) * schedule_.vector + run;
}

Expr TileRuns::place_of_run(const Expr& run) const {
  const int team = schedule_.threads / schedule_.points;
  const Expr in_point =
      schedule_.by_rows ? run * team + umod(thread_, team) : udiv(thread_, schedule_.points / schedule_.vector);
  return place_of(member_of(run) * team + udiv(in_point, runs_each), umod(in_point, runs_each));
}

Expr TileRuns::current_run() const {
  if (schedule_.by_rows) return strip_.slot;
  return schedule_.vector > 1 ? strip_.element : constant(Type::i64, 0);
}

Block TileRuns::run(const Block& body) {
  Block code = run_held(simplify(substitute(body, counted_)), {strip_}, draft_, held_);
  if (schedule_.mirrored && schedule_.vector > 1) {
    code = rewrite(code, [&](Stmt stmt) -> Block {
      if (auto* loop = as<For>(stmt); loop != nullptr && loop->index == strip_.element)
        loop->body = substitute(loop->body, {{loop->index->name, loop->end - 1 - loop->index}});
      return {std::move(stmt)};
    });
  }
  Block result = std::exchange(held_.declarations, {});
  append(result, std::move(code));
  return result;
}

Block TileRuns::summarise(const Summaries& summaries, const SummaryBuffers& shared) {
  Block result = {{Note{"Summarise each run of iterations."}}};
  const SummaryBuffers own = declare_summaries(summaries, "runs", {runs_each}, Space::registers, draft_.names, result);
  const Expr nth = draft_.fresh("run");
  result.push_back(unrolled(nth, runs_each, assign_summary(own.at({nth}), summaries.identity())));
  Block body = found_.lets;
  Summary step = summaries.step();
  for (Expr& part : step) {
    const Expr name = draft_.fresh("step", part->type);
    body.push_back(let(name, std::exchange(part, name)));
  }
  append(body, assign_summary(own.at({current_run()}), summaries.combine(own.at({current_run()}), step)));
  append(result, run(body));
  result.push_back(unrolled(nth, runs_each, assign_summary(shared.at({place_of_run(nth)}), own.at({nth}))));
  return result;
}

Block TileRuns::replay(const Summaries& summaries, const SummaryBuffers& shared, const Block& check,
                       const std::function<Block(const Expr& member)>& at_end) {
  Block result = {{Note{"Run the iterations, each run from its true first state."}}};
  Block body = check;
  append(body, found_.loop.body);
  append(body, check);
  append(body, guarded(equal(found_.loop.index, found_.loop.end - 1), at_end(member_of(current_run()))));
  const Expr nth = draft_.fresh("run");
  const std::vector<Expr> first = summaries.values(shared.at({place_of_run(nth)}));
  for (std::size_t at = 0; at < first.size(); ++at) {
    const Expr& state = found_.states[at].element;
    const std::string name = draft_.names.fresh(state->name + "_runs");
    result.push_back(declare(name, state->type, {runs_each}));
    result.push_back(unrolled(nth, runs_each, {assign(load(name, state->type, {nth}), first[at])}));
    body = map_accesses(body, state->name, [&](const Expr&) { return load(name, state->type, {current_run()}); });
  }
  append(result, run(body));
  return result;
}

}  // namespace warploom
