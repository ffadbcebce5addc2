#include <algorithm>

#include "common/facts.h"
#include "schedule/scan/tile_runs.h"

namespace warploom {
namespace {

/// A tile reads at least so many summaries at once where it can, since each window costs a trip to memory.
constexpr int least_window = 32;
constexpr int most_window_reads = 8;  ///< For each thread.

/// In the scan of a tile's summaries, a *team* of neighbouring threads takes each point.
class ScanBuilder {
 public:
  ScanBuilder(const Recurrence& found, const ScanSchedule& schedule, Draft& draft)
      : found_(found), schedule_(schedule), draft_(draft), runs_(found, schedule, group_, tile_, draft) {}

  Block build() {
    Block body;
    shared_ = declare_summaries(summaries_, "tile", {simplify(runs_.places())}, Space::shared, draft_.names, body);
    if (found_.may_overflow) append(body, {declare(excess_->name, excess_->type), assign(excess_, 0)});
    append(body, schedule_.looks_back ? look_back() : walk());
    return body;
  }

 private:
  Stmt barrier() const { return effect("sync_block"); }
  Block by_leader(const Block& body) const { return guarded(equal(place_, 0), runs_.at_point(member_, body)); }
  Expr overflowed() const { return binary(Op::not_equal, excess_, 0); }
  bool has_finish() const { return found_.may_overflow || !found_.after.empty(); }

  Summary new_summary(const std::string& role, const Summary& value, Block& block) {
    Summary summary = declare_summaries(summaries_, role, {}, Space::registers, draft_.names, block).at();
    append(block, assign_summary(summary, value));
    return summary;
  }

  /// Runs `before`, and leaves the first states in each of `targets`.
  Block start(const std::vector<Summary>& targets) const {
    Block body = found_.before;
    for (const Summary& target : targets) append(body, assign_summary(target, summaries_.start()));
    return by_leader(body);
  }

  /// Combines `count` summaries in each thread, and scans over each team.
  TeamScan scan(int count, const std::function<Block(const Expr& nth, const Summary& own)>& add, Block& block) {
    const Summary own = new_summary("own", summaries_.identity(), block);
    const Expr nth = draft_.fresh("nth", Type::i32);
    block.push_back(unrolled(nth, count, add(nth, own)));
    return scan_team(summaries_, own, team_, draft_.geometry(), draft_.names, block);
  }

  TeamScan scan_tile(Block& block) {
    append(block, runs_.summarise(summaries_, shared_));
    append(block, {barrier(), {Note{"Scan the summaries."}}});
    const auto add = [&](const Expr& nth, const Summary& own) {
      return assign_summary(own, summaries_.combine(own, shared_.at({runs_.place_of(thread_, nth)})));
    };
    return scan(runs_.runs_each, add, block);
  }

  /// Replaces each run's summary by all that comes before it, and runs the iterations.
  Block replay(const Summary& earlier_tiles, const TeamScan& tile, const std::function<Summary(const Expr&)>& last) {
    Block block;
    const Summary so_far = new_summary("so_far", summaries_.combine(earlier_tiles, tile.before), block);
    const Expr nth = draft_.fresh("nth", Type::i32);
    const Summary run = shared_.at({runs_.place_of(thread_, nth)});
    Block exchange;
    const Summary own = new_summary("run", run, exchange);
    append(exchange, assign_summary(run, so_far));
    append(exchange, assign_summary(so_far, summaries_.combine(so_far, own)));
    append(block, {unrolled(nth, runs_.runs_each, exchange), barrier()});
    Block check;
    for (const CarriedState& state : found_.states) {
      if (!may_overflow(state)) continue;
      const Expr zero = constant(state.element->type, 0);
      check.push_back(assign(excess_, fused_multiply_add(state.element, zero, excess_)));
    }
    append(block, runs_.replay(summaries_, shared_, check, [&](const Expr& member) {
      return found_.after.empty() ? Block() : assign_summary(last(member), summaries_.start());
    }));
    return block;
  }

  /// Runs what follows the loop. If a state was not finite, first runs the loop again, in order.
  Block finish(const Expr& again, const Summary& first, const Summary& last) const {
    if (!has_finish()) return {};
    const auto set_states = [&](const Summary& summary) {
      Block block;
      for (const Expr& value : summaries_.values(summary))
        block.push_back(assign(found_.states[block.size()].element, value));
      return block;
    };
    Block body;
    for (const CarriedState& state : found_.states) body.push_back(declare(state.element->name, state.element->type));
    Block in_order = set_states(first);
    in_order.push_back({found_.loop});
    body.push_back({If{unary(Op::logical_not, again), found_.after.empty() ? Block() : set_states(last), in_order}});
    append(body, found_.after);
    return by_leader(body);
  }

  Block walk() {
    draft_.launch.grid[0] = runs_.groups;
    Block body = {let(group_, draft_.geometry().id(Level::grid_x))};
    const SummaryBuffers first =
        declare_summaries(summaries_, "first", {schedule_.points}, Space::shared, draft_.names, body);
    const SummaryBuffers last =
        declare_summaries(summaries_, "last", {schedule_.points}, Space::shared, draft_.names, body);
    append(body, start({first.at({member_}), last.at({member_})}));
    const Summary earlier = new_summary("earlier", summaries_.identity(), body);

    Block step;
    const TeamScan tile = scan_tile(step);
    append(step, guarded(equal(tile_, 0), assign_summary(earlier, first.at({member_}))));
    append(step, replay(earlier, tile, [&](const Expr& member) { return last.at({member}); }));
    append(step, assign_summary(earlier, summaries_.combine(earlier, tile.total)));
    body.push_back({loop_over(tile_, 0, runs_.tiles, 1, std::move(step))});

    Expr again = boolean(false);
    if (found_.may_overflow) {
      again = draft_.fresh("again", Type::boolean);
      body.push_back(let(again, call("sync_block_any", Type::boolean, {overflowed()})));
    } else if (has_finish()) {
      body.push_back(barrier());
    }
    append(body, finish(again, first.at({member_}), last.at({member_})));
    return body;
  }

  /// Tiles go out in the order in which blocks start, so a block only waits for those that are running or done.
  Block take_tile() {
    const Expr blocks = draft_.launch.grid[0] = draft_.on_host("blocks", runs_.groups * runs_.tiles);
    const Expr tickets = address(draft_.names.fresh("tickets"), Type::i32, {0});
    draft_.host.push_back(declare(tickets->name, Type::i32, {1}, Space::counters));
    const Expr ticket = load(draft_.names.fresh("ticket"), Type::i32, {0});
    const Expr groups = cast(Type::i32, runs_.groups);
    Block body = {declare(ticket->name, Type::i32, {1}, Space::shared)};
    append(body, guarded(equal(thread_, 0),
                         {assign(ticket, call("take_ticket", Type::i32, {tickets, cast(Type::i32, blocks)}))}));
    // The minimum changes nothing, but shows that indices fit 32 bits.
    const Expr tile = udiv(ticket, groups);
    append(body, {barrier(), let(group_, umod(ticket, groups)),
                  let(tile_, schedule_.small ? minimum(tile, small_limit / runs_.iterations) : tile)});
    return body;
  }

  /// Entry `k + 1` of a group is the summary of its tile `k`. Entry 0 is the first state, and each entry that starts a
  /// window includes all before it. Tile `k` combines its window up to entry `k`, always in the same way.
  Block look_back() {
    const int reads = std::clamp(least_window / team_, 1, most_window_reads);
    const int window = team_ * reads;
    const Expr count = runs_.tiles + 1;
    const SummaryBuffers entries = declare_summaries(summaries_, "entries", {runs_.groups, count, schedule_.points},
                                                     Space::global, draft_.names, draft_.host);
    const auto entry = [&](const Expr& number) { return entries.at({group_, number, member_}); };
    // After a flag for each entry, there is one for an overflow, and the count of finished tiles.
    const std::string flags = draft_.names.fresh("flags");
    draft_.host.push_back(declare(flags, Type::i32, {runs_.groups, count + 1}, Space::counters));
    const auto flag = [&](const Expr& number) { return load(flags, Type::i32, {group_, number}); };
    const auto publish = [&](const Expr& condition, const Expr& number, Block write) {
      write.push_back(barrier());
      append(write, guarded(equal(thread_, 0), {effect("raise_flag", {address_of(flag(number))})}));
      return guarded(condition, write);
    };
    const auto by_first = [&](const Summary& target, const Summary& value) {
      return guarded(equal(place_, 0), assign_summary(target, value));
    };
    // The last entry, which no tile reads, holds the last states.
    const Summary last = entry(runs_.tiles);

    Block body = take_tile();
    append(body, publish(equal(tile_, 0), 0, start({entry(0), last})));
    const TeamScan tile = scan_tile(body);
    const Expr next = tile_ + 1;
    const Expr is_read = less(next, runs_.tiles);
    const Expr ends_window = equal(umod(next, window), 0);
    append(body, publish(both(is_read, unary(Op::logical_not, ends_window)), next, by_first(entry(next), tile.total)));

    const Expr first = tile_ - umod(tile_, window);
    body.push_back({Note{"Look back at the tiles before this one."}});
    body.push_back({loop_over(waited_, first + thread_, next, schedule_.threads,
                              {effect("wait_for_flag", {address_of(flag(waited_))})})});
    body.push_back(barrier());
    const auto add = [&](const Expr& nth, const Summary& own) {
      const Expr number = first + place_ * reads + nth;
      Block read;
      const Summary other = new_summary("entry", summaries_.identity(), read);
      append(read, guarded(less(number, next), assign_summary(other, entry(number))));
      append(read, assign_summary(own, summaries_.combine(own, other)));
      return read;
    };
    const Summary earlier = scan(reads, add, body).total;
    append(body,
           publish(both(is_read, ends_window), next, by_first(entry(next), summaries_.combine(earlier, tile.total))));

    const Block replayed =
        replay(earlier, tile, [&](const Expr& member) { return entries.at({group_, runs_.tiles, member}); });
    const Expr again = found_.may_overflow ? equal(flag(runs_.tiles), 1) : boolean(false);
    Block finished = finish(again, entry(0), last);
    if (found_.may_overflow) finished.push_back(barrier());
    finished.push_back({loop_over(waited_, thread_, count, schedule_.threads, {assign(flag(waited_), 0)})});
    const Stmt arrival = {Arrival{address_of(flag(count)), runs_.tiles, std::move(finished)}};
    // An arrival waits for the block's stores, so it comes before them unless the last block needs them.
    if (!has_finish()) body.push_back(arrival);
    append(body, replayed);
    if (found_.may_overflow)
      append(body, guarded(overflowed(), {effect("raise_flag", {address_of(flag(runs_.tiles))})}));
    if (has_finish()) body.push_back(arrival);
    return body;
  }

  const Recurrence& found_;
  const ScanSchedule& schedule_;
  Draft& draft_;
  Summaries summaries_{found_.states};
  int team_ = schedule_.threads / schedule_.points;
  Expr thread_ = draft_.geometry().id(Level::block_x);
  Expr member_ = udiv(thread_, team_);  ///< The team's point in the group.
  Expr place_ = umod(thread_, team_);   ///< The thread's place in its team.
  Expr group_ = draft_.fresh("group");
  Expr tile_ = draft_.fresh("tile");
  Expr waited_ = draft_.fresh("entry");
  Expr excess_ = load(draft_.names.fresh("excess"), Type::f32);  ///< Zero until a state is not finite, and then NaN.
  TileRuns runs_;
  SummaryBuffers shared_;
};

}  // namespace

Block apply_scan(const Block& nest, const ScanSchedule& schedule, const Facts& facts, const std::string& name,
                 Names& names) {
  const Recurrence found = match_recurrence(nest, facts, names).value();
  const NestSchedule options = {.small = schedule.small};
  Draft draft(nest, options, facts, names);
  Launch& launch = draft.launch;
  launch.name = name;
  launch.block = {schedule.threads, 1, 1};
  launch.dependent = facts.target->dependent_launch;
  if (launch.dependent) launch.body = {effect("release_next_kernel"), effect("wait_for_previous_kernel")};
  append(launch.body, ScanBuilder(found, schedule, draft).build());
  launch.body = rewrite(launch.body, [](Stmt stmt) -> Block {
    auto* decl = as<Decl>(stmt);
    if (decl != nullptr && decl->buffer.space == Space::global) decl->buffer.space = Space::registers;
    return {std::move(stmt)};
  });
  draft.host.push_back({std::move(launch)});
  return std::move(draft.host);
}

}  // namespace warploom
