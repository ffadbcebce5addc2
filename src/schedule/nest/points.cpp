#include <algorithm>

#include "analysis/loop_forms.h"
#include "ir/exits.h"
#include "schedule/nest/arrival.h"
#include "schedule/nest/carry.h"
#include "schedule/nest/conditions.h"
#include "schedule/nest/folding.h"
#include "schedule/nest/invariants.h"
#include "schedule/nest/streams.h"
#include "schedule/nest/teams.h"

namespace warploom {
namespace {

constexpr std::int64_t most_trips_to_unroll = 16;
constexpr int most_wide_chunks = 8;
constexpr int most_ragged_chunks = 2;  ///< Each has code for its edges.

bool is_barrier(const Stmt& stmt) { return as<Call>(stmt) != nullptr && has_barrier({stmt}); }

/// The chunk width along a loop whose iterations keep their order: its stores must be ones that nothing in it reads.
int width_in_order(const Domain& domain, const Facts& facts) {
  const Effects effects = effects_of(domain.body);
  int bytes = 0;
  for (const Stream& stream : streams_along(domain.body, domain.indices[0].name, facts, true)) {
    const std::string& name = stream.element->name;
    const auto uses = std::ranges::count_if(domain.body, [&](const Stmt& stmt) { return mentions(Block{stmt}, name); });
    if (stream.stored && (effects.reads.contains(name) || uses > 1)) return 1;
    bytes = std::max(bytes, bytes_of(stream.element->type));
  }
  return bytes == 0 ? 1 : facts.target->vector_bytes / bytes;
}

/// Runs a chunk's points through a body that has loops in step, so that their accesses can still be wide. Each
/// temporary gets an axis for the points.
///
///   before: for v { decl s; for k { s += x[k, j0 + v] } }
///   after:  decl s[4]; for k { for v { s[v] += x[k, j0 + v] } }
class Jammer {
 public:
  Jammer(Strip chunk, Draft& draft) : chunk_(std::move(chunk)), draft_(draft) {
    chunk_.lets.clear();
    chunk_.valid = boolean(true);
  }

  Block jam(Block block) {
    if (chunk_.width > 1) block = widen_definitions(std::move(block));
    Block result;
    Block run;
    const auto flush = [&] {
      if (!run.empty()) append(result, chunk_.width == 1 ? run : run_wide(run));
      run.clear();
    };
    for (Stmt& stmt : block) {
      // Folding puts loops under a test of a partial result, which differs from point to point.
      const bool strays = chunk_.width > 1 && as<If>(stmt) != nullptr && varies(as<If>(stmt)->condition);
      if (strays || (as<Decl>(stmt) == nullptr && as<Let>(stmt) == nullptr && !is_barrier(stmt) && !has_loop({stmt}))) {
        run.push_back(std::move(stmt));
        continue;
      }
      flush();
      result.push_back(jam_structure(std::move(stmt)));
    }
    flush();
    return result;
  }

 private:
  Block widen_definitions(Block block) const {
    for (std::size_t position = 0; position < block.size(); ++position) {
      if (const auto* value = as<Let>(block[position]); value != nullptr && varies(value->value)) {
        const Let old = *value;
        const Expr element = load(old.name, old.value->type);
        block = substitute(block, {{old.name, element}});
        block[position] = assign(element, old.value);
        block.insert(block.begin() + static_cast<std::ptrdiff_t>(position), declare(old.name, element->type));
      }
      auto* decl = as<Decl>(block[position]);
      if (decl == nullptr) continue;
      decl->buffer.shape.emplace_back(chunk_.width);
      const auto at = block.begin() + static_cast<std::ptrdiff_t>(position);
      const Block rest = map_accesses({at, block.end()}, decl->buffer.name, [&](const Expr& access) {
        std::vector<Expr> subscripts = access->args;
        subscripts.push_back(chunk_.element);
        return with_args(access, subscripts);
      });
      std::ranges::copy(rest, at);
    }
    return block;
  }

  bool varies(const Expr& expr) const { return mentions(expr, chunk_.index) || mentions(expr, chunk_.element->name); }

  std::vector<Expr> shared_guards(const Block& body) const {
    if (chunk_.width == 1) return {};
    std::vector<Expr> guards = guards_of_rows(body, chunk_.index, draft_.facts);
    std::erase_if(guards, [&](const Expr& guard) { return varies(guard); });
    return guards;
  }

  /// A row that data picks is checked once for the chunk, and then read whole.
  Block run_wide(const Block& body) {
    const std::vector<Expr> guards = shared_guards(body);
    if (guards.empty()) return run_strip(body, chunk_, draft_);
    return {
        {If{all_of(guards), run_strip(assuming(body, guards, true), chunk_, draft_), run_strip(body, chunk_, draft_)}}};
  }

  Block run_along(const Block& body, Strip strip, bool in_order) {
    if (has_loop(body) || !shared_guards(body).empty()) {
      append(strip.lets, jam(body));
      return {unrolled(strip.slot, strip.count, guarded(strip.valid, strip.lets))};
    }
    Strip both_ways = chunk_;
    both_ways.slot = strip.slot;
    both_ways.count = strip.count;
    both_ways.valid = strip.valid;
    both_ways.complete = strip.complete;
    both_ways.lets = strip.lets;
    both_ways.in_order = in_order;
    return run_strip(body, both_ways, draft_);
  }

  /// A loop that stays in order still loads ahead, and a lone point's contiguous accesses along it are wide.
  Stmt in_strips(const Domain& domain) {
    const int width = chunk_.width == 1 ? width_in_order(domain, draft_.facts) : 1;
    const Chunks chunks = cut_into_chunks(domain, width, draft_);
    const int most = is_ragged(chunks, draft_.facts) ? most_ragged_chunks : most_wide_chunks;
    const int count = width == 1 ? draft_.schedule.unroll : std::min(draft_.schedule.unroll, most);
    const Expr base = draft_.fresh("chunk");
    Strip strip = strip_of(chunks, base, 1, count, draft_);
    strip.in_order = true;
    return {loop_over(base, 0, chunks.count, count,
                      width == 1 ? run_along(domain.body, strip, true) : run_strip(domain.body, strip, draft_))};
  }

  Stmt jam_structure(Stmt stmt) {
    auto* loop = as<For>(stmt);
    const int unroll = draft_.schedule.unroll;
    if (loop != nullptr && is_shared_loop(*loop)) {
      const Domain domain = inner_domain(*loop, draft_);
      return share_chunks(*loop, cut_into_chunks(domain, 1, draft_), has_loop(domain.body) ? 1 : unroll, draft_,
                          [&](const Strip& strip) { return run_along(domain.body, strip, false); });
    }
    if (loop != nullptr && loop->level == Level::none && !has_loop(loop->body) &&
        !reads_memory(loop->begin + loop->end) && !may_end_early(*loop)) {
      const auto trips = as_integer(trip_count(*loop, draft_.facts.ranges));
      loop->unrolled = loop->unrolled || trips.value_or(most_trips_to_unroll + 1) <= most_trips_to_unroll;
      if (!loop->unrolled && unroll > 1 && as_integer(loop->step)) {
        const Domain domain = domain_of({loop}, draft_.facts.ranges);
        return in_strips(domain);
      }
    }
    for (Block* inner : blocks_of(stmt)) *inner = jam(std::move(*inner));
    return stmt;
  }

  Strip chunk_;
  Draft& draft_;
};

/// Runs one chunk, with a copy of the body for each case of the conditions that are the same all through it.
Block run_cases(const Block& body, const Strip& chunk, Draft& draft, int splits = most_case_splits) {
  const std::vector<Expr> conditions = conditions_to_decide(body, chunk.index, draft.facts);
  if (splits == 0 || conditions.empty()) return run_strip(body, chunk, draft);
  const auto run_case = [&](const Expr& premise, bool hold) {
    Strip inside = chunk;
    for (const Expr& term : conjuncts(premise)) {
      if (mentions(term, chunk.index)) inside.premise = both(inside.premise, term);
    }
    return run_cases(assuming(body, conditions, hold), inside, draft, splits - 1);
  };
  const auto throughout = [&](const Expr& premise) {
    return holds_throughout(premise, chunk.index, chunk.first, chunk.width);
  };
  const Expr all = all_of(conditions);
  const Expr none = conditions.size() == 1 ? opposite_of(all, chunk.index) : Expr();
  Block otherwise = none && !mentions(none, chunk.index) ? run_case(none, false) : run_strip(body, chunk, draft);
  if (none && mentions(none, chunk.index))
    otherwise = {{If{throughout(none), run_case(none, false), std::move(otherwise)}}};
  return {{If{throughout(all), run_case(all, true), std::move(otherwise)}}};
}

Block run_pointwise(const Block& body, const Strip& strip, Draft& draft) {
  if (strip.width == 1 || conditions_to_decide(body, strip.index, draft.facts).empty())
    return run_strip(body, strip, draft);
  Strip one = strip;
  one.slot = draft.fresh("u");
  one.count = 1;
  one.valid = boolean(true);
  one.lets.clear();
  Block chunk = strip.lets;
  append(chunk, run_cases(body, one, draft));
  return {unrolled(strip.slot, strip.count, guarded(strip.valid, chunk))};
}

}  // namespace

void build_points(const Block& nest, Draft& draft) {
  const NestSchedule& schedule = draft.schedule;
  const int width = schedule.threads / schedule.team;
  draft.launch.block = {width, schedule.team, 1};
  draft.launch.grid[1] = schedule.split;

  Domain domain = outer_domain(nest, Level::block_y, draft);
  const bool has_inner_loops = has_loop(domain.body);
  const Chunks chunks = cut_into_chunks(has_inner_loops ? Domain{domain.indices, {}} : domain, schedule.vector, draft);
  const Expr block = draft.fresh("block");
  const Expr thread = draft.fresh("thread");
  const int per_block = has_inner_loops ? width : width * schedule.unroll;
  const Strip strip = strip_of(chunks, block * per_block + thread, width, per_block / width, draft);
  Block body;
  Expr threads = width;
  if (has_inner_loops) {
    body = schedule.shared.empty() ? carry_in_registers(domain.body, draft)
                                   : fold(with_invariants_hoisted(domain.body, draft), {Level::block_y}, draft).body;
    if (schedule.split > 1) body = ready_to_split(body, draft.facts).value();
    body = Jammer(strip, draft).jam(body);
    const Block indices = substitute(strip.lets, {{strip.slot->name, 0}});
    body.insert(body.begin(), indices.begin(), indices.end());
    threads = minimum(chunks.count - block * width, width);
  } else {
    body = run_pointwise(domain.body, strip, draft);
  }
  draft.launch.body = {draft.over_grid(Level::grid_x, block, ceil_div(chunks.count, per_block),
                                       {across(Level::block_x, thread, threads, body)})};
}

}  // namespace warploom
