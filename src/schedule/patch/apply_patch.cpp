#include <algorithm>
#include <numeric>
#include <utility>

#include "schedule/nest/folding.h"
#include "schedule/patch/fetches.h"
#include "schedule/patch/functions.h"
#include "schedule/patch/patch.h"
#include "schedule/patch/sharing.h"
#include "schedule/patch/writing_out.h"
#include "schedule/precision.h"
#include "schedule/sums.h"

namespace warploom {
namespace {

/// A loop that need not be written out still is, if the whole patch then has no more statements for it.
constexpr std::int64_t statements_in_a_patch = 1000;

class PatchBuilder {
 public:
  PatchBuilder(const Block& nest, const PatchSchedule& schedule, const Facts& facts, Names& names)
      : schedule_(schedule), draft_(nest, options_, facts, names), domain_(domain_in_step(nest, draft_).value()) {
    draft_.launch.block = {schedule.threads, 1, 1};
    ranges_["thread_index<0>"] = {0, schedule.threads - 1};
  }

  Block build(const std::string& name) {
    Launch& launch = draft_.launch;
    const bool in_order = any_loop(domain_.body, [](const For& loop) { return !is_parallel(loop); });
    const std::vector<Substitution> points = find_patch();
    if (schedule_.team > 1) shares_ = shares_of(domain_.body, draft_.facts).value();
    Block body = domain_.body;
    stage_inputs(body, points[0]);
    visit(body, [&](const Stmt& stmt) {
      if (const auto* decl = as<Decl>(stmt)) declared_[decl->buffer.name] = decl->buffer;
    });
    arrays_ = private_arrays(body);
    const auto overwriting = body.begin() + static_cast<std::ptrdiff_t>(shares_.overwrites.value_or(body.size()));
    if (shares_.overwrites) body.insert(overwriting, effect("sync_block"));
    body = write_out(dealt_out(body), statements_in_a_patch / std::ssize(points), draft_.names);
    body = jam_points(body, points, draft_.names);
    const auto is_barrier = [](const Stmt& stmt) { return has_barrier({stmt}); };
    body.erase(std::unique(body.begin(), body.end(), [&](auto& a, auto& b) { return is_barrier(a) && is_barrier(b); }),
               body.end());
    body = with_fetches(simplify(body, ranges_));
    if (schedule_.long_sums) body = sum_in_blocks(body, {.ranges = ranges_, .names = draft_.names, .on_gpu = true});
    body = draft_.facts.approximate ? with_exact_means(body) : with_normal_roots(body);

    launch.name = name;
    launch.resident = schedule_.resident;
    launch.dependent = draft_.target().dependent_launch && !in_order;
    if (launch.dependent) launch.body = {effect("release_next_kernel"), effect("wait_for_previous_kernel")};
    append(launch.body, std::move(start_));
    append(launch.body, guarded(is_active_, std::move(body)));
    draft_.host.push_back({std::move(launch)});
    return std::move(draft_.host);
  }

 private:
  Expr define(const std::string& stem, const Expr& value) {
    const Expr name = draft_.fresh(stem);
    start_.push_back(let(name, value));
    ranges_[name->name] = range_of(value, ranges_);
    return name;
  }

  /// Defines the patch's first point, and returns the indices of each.
  std::vector<Substitution> find_patch() {
    std::vector<Index> indices;
    std::vector<Expr> counts;
    Expr total = constant(Type::i64, 1);
    for (const std::size_t depth : schedule_.order) {
      const Index& index = domain_.indices[depth];
      counts.push_back(ceil_div(index.extent, schedule_.sides[indices.size()]));
      indices.push_back(index);
      if (indices.size() == schedule_.order.size())
        counts.back() = ceil_div(counts.back(), schedule_.row_threads) * schedule_.row_threads;
      counts.back() = draft_.on_host(index.name + "_patches", counts.back());
      total = total * counts.back();
    }
    total = draft_.on_host("patches", total);
    const int per_block = schedule_.threads / schedule_.team;
    const Expr blocks = draft_.launch.grid[0] = draft_.on_host("blocks", ceil_div(total, per_block));
    ranges_["block_index<0>"] = {0, range_of(blocks, ranges_).high};
    const Expr block = cast(Type::i64, draft_.geometry().id(Level::grid_x));
    Expr number = block * per_block + udiv(thread_, schedule_.team);
    if (schedule_.team > 1) {
      start_.push_back({Note{"A team past the end repeats the last one, so that all threads keep together."}});
      number = define("patch", minimum(number, maximum(total - 1, 0)));
      member_ = define("member", umod(thread_, schedule_.team));
    } else {
      number = define("patch", number);
      is_active_ = has_row_ = less(number, total);
    }

    std::vector<Substitution> points(1);
    for (std::size_t place = indices.size(); place-- > 0;) {
      const auto& [name, extent] = indices[place];
      const int side = schedule_.sides[place];
      Expr first = (place == 0 ? number : umod(number, counts[place])) * side;
      number = udiv(number, counts[place]);
      // A last patch that would reach past the end overlaps the one before.
      const bool overlaps = range_of(extent, ranges_).multiple % side != 0;
      if (place + 1 == indices.size() && schedule_.row_threads > 1) is_active_ = both(is_active_, less(first, extent));
      first = define(name, overlaps ? minimum(first, extent - side) : first);
      Range& range = ranges_[first->name];
      if (place + 1 < indices.size() || schedule_.row_threads == 1)
        range.high = std::max(range.low, std::min(range.high, range_of(extent, ranges_).high - side));
      context_.not_negative.push_back(simplify(extent - side - first, ranges_));
      std::vector<Substitution> more;
      for (int offset = 0; offset < side; ++offset) {
        for (const Substitution& point : points) more.emplace_back(point)[name] = first + offset;
      }
      points = std::move(more);
    }
    return points;
  }

  /// The threads of a row copy to shared memory what they all read, and the body reads it there.
  void stage_inputs(Block& body, const Substitution& point) {
    const bool is_async = draft_.target().async_copy;
    for (const std::string& array : schedule_.staged) {
      const PointSlice slice = slice_of(body, draft_.facts.buffers.at(array), domain_.indices, ranges_);
      const Buffer& source = slice.array;
      const std::vector<std::size_t>& axes = slice.axes;
      const auto extent_of = [&](std::size_t axis) { return simplify(source.shape[axis], ranges_)->integer; };
      const int width = axes.back() == unit_axis(source) ? widest_access(source, extent_of(axes.back()), target()) : 1;

      Buffer copy = {.name = draft_.names.fresh(array + "_staged"), .type = source.type, .space = Space::shared};
      copy.shape = {schedule_.threads / schedule_.row_threads};
      copy.alignment = target().vector_bytes;
      const Expr row = udiv(thread_, schedule_.row_threads);
      std::vector<Expr> places = {row};
      std::vector<Index> chunks;
      for (const std::size_t axis : axes) {
        const bool is_last = axis == axes.back();
        const int unit = is_last ? target().vector_bytes / bytes_of(source.type) : 1;
        copy.shape.emplace_back(round_up(extent_of(axis), unit));
        chunks.push_back({draft_.names.fresh("e"), constant(Type::i64, extent_of(axis) / (is_last ? width : 1))});
        places.push_back(variable(chunks.back().name) * (is_last ? width : 1));
      }
      const Expr to = load(copy.name, copy.type, places);
      const Expr from = substitute(slice.element({places.begin() + 1, places.end()}), point);
      const int bytes = width * bytes_of(copy.type);
      const Expr chunk = draft_.fresh("chunk");
      Block move = decode(chunks, chunk);
      move.push_back(is_async && bytes >= target().bank_bytes
                         ? effect("copy_async", {address_of(to), address_of(from), bytes}, {bytes})
                         : effect("copy_bytes", {address_of(to), address_of(from)}, {bytes}));
      start_.push_back({Decl{copy}});
      append(start_, guarded(has_row_, {{loop_over(chunk, umod(thread_, schedule_.row_threads), size_of(chunks),
                                                   schedule_.row_threads, move)}}));
      draft_.facts.buffers[copy.name] = copy;
      body = map_accesses(body, array, [&](const Expr& element) {
        std::vector<Expr> within = slice.subscripts_of(element);
        within.insert(within.begin(), row);
        return load(copy.name, copy.type, within);
      });
    }
    if (schedule_.staged.empty()) return;
    if (is_async) append(start_, {effect("copy_async_commit"), effect("copy_async_wait", {}, {0})});
    start_.push_back(effect("sync_block"));
  }

  /// Gives the thread its share of the team's loops, and groups the iterations of long loops.
  Block dealt_out(const Block& block) {
    Block result;
    for (Stmt stmt : block) {
      auto* decl = as<Decl>(stmt);
      if (decl != nullptr && shares_.owned.contains(decl->buffer.name))
        decl->buffer.shape[shares_.owned.at(decl->buffer.name)] = rounds() * schedule_.vector;
      auto* loop = as<For>(stmt);
      if (loop == nullptr) {
        result.push_back(std::move(stmt));
      } else if (schedule_.team > 1 && is_parallel(*loop)) {
        append(result, combined_over_team(*loop, schedule_.team, declared_, draft_, [&](const For& own) {
                 return shares_.owned.empty() && !is_short(own) ? in_groups(own, schedule_.team) : in_rounds(own);
               }));
      } else {
        const bool is_long = !is_short(*loop) && !must_be_written_out(*loop, arrays_) &&
                             !any_loop(loop->body, [&](const For& inner) { return !is_short(inner); });
        if (!is_parallel(*loop) || schedule_.team == 1) loop->body = dealt_out(loop->body);
        append(result, is_long ? in_groups(*loop, 1) : Block{std::move(stmt)});
      }
    }
    return result;
  }

  bool is_short(const For& loop) const {
    const auto trips = as_integer(trip_count(loop, ranges_));
    const bool is_shared = schedule_.team > 1 && is_parallel(loop);
    return trips && (is_shared ? trips == shares_.length && *trips <= longest_share * schedule_.team
                               : is_parallel(loop) && *trips <= schedule_.longest_whole);
  }

  std::int64_t rounds() const { return divide_up(shares_.length, schedule_.team * schedule_.vector); }

  /// A short loop, whose iterations go round the team `vector` at a time. A thread keeps only its own elements.
  Block in_rounds(const For& loop) {
    const Expr round = draft_.fresh("round");
    const Expr element = draft_.fresh("v");
    Block body = loop.body;
    for (const auto& [name, axis] : shares_.owned) {
      body = map_accesses(body, name, [&, own = axis](const Expr& access) {
        std::vector<Expr> subscripts = access->args;
        subscripts[own] = round * schedule_.vector + element;
        return with_args(access, subscripts);
      });
    }
    const Expr index = (round * schedule_.team + member_) * schedule_.vector + element;
    body = guarded(less(index, loop.end), substitute(body, {{loop.index->name, index}}));
    body = simplify(body, with_counts({{round->name, rounds()}, {element->name, schedule_.vector}}));
    return {unrolled(round, rounds(), {unrolled(element, schedule_.vector, body)})};
  }

  Ranges with_counts(const Integers& counts) const {
    Ranges ranges = ranges_;
    for (const auto& [name, count] : counts) ranges[name] = {0, count - 1};
    return ranges;
  }

  /// A long loop, `unroll` iterations at a time for each of `team` threads, and then what is left over.
  Block in_groups(const For& loop, int team) {
    const Expr trips = cast(Type::i64, trip_count(loop, ranges_));
    const int span = schedule_.unroll * team;
    const Expr groups = draft_.on_host("groups", udiv(trips, span));
    const Expr member = team > 1 ? member_ : constant(Type::i64, 0);
    const auto iteration = [&](const Expr& count) {
      return substitute(loop.body, {{loop.index->name, loop.begin + count * loop.step}});
    };
    const Expr group = draft_.fresh("group");
    const Expr nth = draft_.fresh("u");
    const int run = team > 1 ? std::gcd(schedule_.vector, schedule_.unroll) : 1;
    const Expr count = group * span + (udiv(nth, run) * team + member) * run + umod(nth, run);
    Block result = {across(Level::none, group, groups, {unrolled(nth, schedule_.unroll, iteration(count))}, loop.kind)};
    if (!is_parallel(loop)) loads_ahead_.insert(group->name);
    if (range_of(trips, ranges_).multiple % span == 0) return result;
    const Expr rest = draft_.fresh("rest");
    result.push_back({loop_over(rest, groups * span + member, trips, team, iteration(rest))});
    return result;
  }

  Block with_fetches(const Block& block) {
    Block result;
    Block run;
    const auto flush = [&] {
      const FetchedRun fetched(with_repeated_functions_named(std::exchange(run, {}), draft_), context_,
                               [](const Expr&) { return Expr(0); });
      append(result, fetched.code([](const PatchFetch&) { return true; }, schedule_.lookahead));
    };
    for (Stmt stmt : block) {
      auto* loop = as<For>(stmt);
      if (loop == nullptr && !has_barrier({stmt})) {
        run.push_back(std::move(stmt));
        continue;
      }
      flush();
      if (loop == nullptr) {
        result.push_back(std::move(stmt));
        continue;
      }
      ranges_[loop->index->name] = range_of(*loop, ranges_);
      const bool counts_up = loop->step->integer > 0;
      if (counts_up) context_.not_negative.push_back(loop->end - 1 - loop->index);
      if (has_loop(loop->body)) loop->body = with_fetches(loop->body);
      append(result, has_loop(loop->body) ? Block{stmt} : innermost_with_fetches(*loop));
      if (counts_up) context_.not_negative.pop_back();
    }
    flush();
    return result;
  }

  /// What every iteration reads is fetched before the loop. One that runs in order also keeps two iterations' loads on
  /// their way, in two sets of registers that take turns.
  Block innermost_with_fetches(For loop) {
    const std::set<std::string> written = effects_of(loop.body).writes;
    const Expr index = loop.index;
    const Expr side = draft_.fresh("side");
    const auto may_leave = [&](const Expr& element) {
      return !written.contains(element->name) && draft_.facts.buffers.at(element->name).space != Space::shared;
    };
    const auto goes_ahead = [&](const Expr& element) {
      return loads_ahead_.contains(index->name) && may_leave(element) && mentions(element, index->name);
    };
    const auto goes_before = [&](const Expr& element) { return may_leave(element) && !mentions(element, index->name); };
    const FetchedRun run(with_repeated_functions_named(loop.body, draft_), context_,
                         [&](const Expr& element) { return goes_ahead(element) ? side : 0; });
    Block result;
    Block ahead;
    for (const PatchFetch& fetch : run.fetches()) {
      if (!goes_ahead(fetch.first) && !goes_before(fetch.first)) continue;
      result.push_back(fetch.declaration(goes_ahead(fetch.first) ? 2 : 1));
      append(goes_ahead(fetch.first) ? ahead : result, fetch.code());
    }
    loop.body = run.code([&](const PatchFetch& fetch) { return !goes_ahead(fetch.first) && !goes_before(fetch.first); },
                         schedule_.lookahead);
    const Expr has_trips = simplify(less(0, trip_count(loop, ranges_)), ranges_);
    if (!ahead.empty()) {
      const auto fetch_for = [&](const Expr& wanted) {
        const Expr next = draft_.fresh("next");
        Block loads = {let(next, minimum(wanted, loop.end - 1))};
        append(loads, substitute(ahead, {{index->name, next}}));
        return loads;
      };
      result.push_back(unrolled(side, 2, fetch_for(side)));
      const Expr pair = draft_.fresh("pair");
      append(loop.body, fetch_for(index + 2));
      Block turn = {let(index, pair + side)};
      append(turn, guarded(less(index, loop.end), std::move(loop.body)));
      loop = loop_over(pair, 0, loop.end, 2, {unrolled(side, 2, std::move(turn))});
    }
    result.push_back({std::move(loop)});
    return result.size() == 1 ? result : Block{{If{has_trips, std::move(result), {}}}};
  }

  const Target& target() const { return draft_.target(); }

  const PatchSchedule& schedule_;
  NestSchedule options_ = {.small = true};
  Draft draft_;
  Ranges& ranges_ = draft_.facts.ranges;
  Domain domain_;
  RunContext context_ = {draft_, {}};
  Shares shares_;
  std::map<std::string, Buffer> declared_;
  std::map<std::string, Buffer> arrays_;
  std::set<std::string> loads_ahead_;  ///< The indices of the loops that do.
  Block start_;
  Expr thread_ = cast(Type::i64, draft_.geometry().id(Level::block_x));
  Expr member_;
  Expr is_active_ = boolean(true);
  Expr has_row_ = boolean(true);
};

}  // namespace

Block apply_patches(const Block& nest, const PatchSchedule& schedule, const Facts& facts, const std::string& name,
                    Names& names) {
  return PatchBuilder(nest, schedule, facts, names).build(name);
}

}  // namespace warploom
