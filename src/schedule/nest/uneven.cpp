#include "schedule/nest/uneven.h"

#include <algorithm>
#include <utility>

#include "schedule/nest/strips.h"
#include "schedule/patch/sharing.h"

namespace warploom {
namespace {

/// One of the two ways to run a point.
struct Tier {
  int team = 1;
  int unroll = 1;
  Expr member;
  Expr runs;  ///< If false, the threads only keep the others company.
  Expr most;  ///< If present, no loop has more iterations.
};

/// `body` starts with the first loop. `declared` holds the scalars that come before it.
Block run_tier(const Block& body, const Tier& tier, std::map<std::string, Buffer> declared, Draft& draft) {
  Block result;
  for (const Stmt& stmt : body) {
    if (const auto* decl = as<Decl>(stmt)) declared[decl->buffer.name] = decl->buffer;
    const auto* loop = as<For>(stmt);
    if (loop == nullptr) {
      const auto is_global = [&](const std::string& name) { return draft.facts.buffers.contains(name); };
      const bool stores = std::ranges::any_of(effects_of(stmt).writes, is_global);
      append(result, guarded(stores ? both(tier.runs, equal(tier.member, 0)) : boolean(true), {stmt}));
      continue;
    }
    const Expr count = draft.fresh("count");
    const Expr trips = maximum(minimum(loop->end - loop->begin, tier.most ? tier.most : loop->end), 0);
    result.push_back(let(count, select(tier.runs, trips, 0)));
    draft.facts.ranges[count->name] = range_of(select(tier.runs, trips, 0), draft.facts.ranges);
    append(
        result, combined_over_team(*loop, tier.team, declared, draft, [&](const For& own) {
          const Chunks chunks = {.indices = {{own.index->name, count}}, .per_row = count, .count = count};
          const Expr chunk = draft.fresh("chunk");
          Strip strip = strip_of(chunks, chunk, tier.team, tier.unroll, draft);
          strip.complete = {};
          const Block terms = substitute(own.body, {{own.index->name, own.begin + own.index}});
          return Block{{loop_over(chunk, tier.member, count, tier.team * tier.unroll, run_strip(terms, strip, draft))}};
        }));
  }
  return result;
}

/// Names the bounds of the loops before the first, and returns where that is then.
std::size_t name_bounds(Block& body, Draft& draft) {
  const auto first = std::ranges::find_if(body, [](const Stmt& stmt) { return as<For>(stmt) != nullptr; });
  const auto position = static_cast<std::size_t>(first - body.begin());
  Block lets;
  for (Stmt& stmt : body) {
    auto* loop = as<For>(stmt);
    if (loop == nullptr) continue;
    for (Expr* bound : {&loop->begin, &loop->end}) {
      if (!reads_memory(*bound)) continue;
      const Expr value = draft.fresh(loop->index->name + (bound == &loop->begin ? "_begin" : "_end"));
      lets.push_back(let(value, std::exchange(*bound, value)));
    }
  }
  body.insert(first, lets.begin(), lets.end());
  return position + lets.size();
}

}  // namespace

bool has_uneven_rows(const Domain& domain, const Facts& facts) {
  const Block& body = domain.body;
  const auto is_own_data = [&](const Expr& value) {
    return has_load(value) && mentions(value, domain.indices.back().name);
  };
  const auto first = std::ranges::find_if(body, [](const Stmt& stmt) { return has_loop({stmt}); });
  std::set<std::string> data;
  for (auto stmt = body.begin(); stmt != first; ++stmt) {
    const auto* value = as<Let>(*stmt);
    if (value != nullptr && (is_own_data(value->value) || mentions_any(value->value, data))) data.insert(value->name);
  }
  std::set<std::string> later = definitions_in(Block(first, body.end()));
  visit(body, [&](const Stmt& stmt) {
    if (const auto* store = as<Store>(stmt)) later.insert(store->target->name);
  });
  const std::set<std::string> own = definitions_in(body);
  for (auto stmt = body.begin(); stmt != body.end(); ++stmt) {
    const Effects effects = effects_of(*stmt);
    const auto is_global = [&](const std::string& name) { return facts.buffers.contains(name); };
    const bool stores = std::ranges::any_of(effects.writes, is_global);
    const auto* loop = as<For>(*stmt);
    if (as<Decl>(*stmt) != nullptr && !as<Decl>(*stmt)->buffer.shape.empty()) return false;
    if (stores && (stmt < first || loop != nullptr || meet(effects.writes, own))) return false;
    // Only the thread that stores may read what is stored.
    if (!stores &&
        std::ranges::any_of(effects.reads, [&](auto& name) { return is_global(name) && later.contains(name); }))
      return false;
    if (!has_loop({*stmt})) continue;
    if (loop == nullptr || loop->kind != LoopKind::reduction || has_loop(loop->body) || as_integer(loop->step) != 1 ||
        bounds_mention(*loop, later) || range_of(loop->begin, facts.ranges).low < 0 ||
        !(is_own_data(loop->begin) || bounds_mention(*loop, data))) {
      return false;
    }
  }
  const auto shares = shares_of(
      Block(
          body.begin(),
          std::ranges::find_if(body.rbegin(), body.rend(), [](auto& stmt) { return as<For>(stmt) != nullptr; }).base()),
      facts);
  return first != body.end() && shares;
}

void build_uneven_rows(const Block& nest, Draft& draft) {
  const NestSchedule& schedule = draft.schedule;
  const int lanes = draft.target().lanes;
  const int each = lanes / schedule.team;
  draft.launch.block = {schedule.threads, 1, 1};
  draft.launch.resident = schedule.resident;
  Domain domain = outer_domain(nest, Level::none, draft);
  const auto loops = domain.body.begin() + static_cast<std::ptrdiff_t>(name_bounds(domain.body, draft));
  const Block start(domain.body.begin(), loops);
  const Block rest(loops, domain.body.end());
  std::map<std::string, Buffer> declared;
  for (const Stmt& stmt : start) {
    if (const auto* decl = as<Decl>(stmt)) declared[decl->buffer.name] = decl->buffer;
  }
  const int longest_short = schedule.team * schedule.unroll;
  Expr has_long_loop = boolean(false);
  for (const Stmt& stmt : rest) {
    if (const auto* loop = as<For>(stmt))
      has_long_loop = binary(Op::logical_or, has_long_loop, less(loop->begin + longest_short, loop->end));
  }

  const Expr rows = draft.on_host("rows", size_of(domain.indices));
  const Expr block = draft.fresh("block");
  const Expr lane = draft.fresh("lane");
  const Expr first = draft.fresh("first_row");
  const Expr is_long = load(draft.names.fresh("is_long"), Type::i32);
  const Expr own = first + udiv(lane, schedule.team);
  const Expr exists = less(own, rows);
  Block short_rows = decode(domain.indices, minimum(own, rows - 1));
  append(short_rows, start);
  short_rows.push_back(assign(is_long, both(exists, has_long_loop)));
  append(short_rows, run_tier(rest,
                              {schedule.team, schedule.unroll, umod(lane, schedule.team),
                               both(exists, equal(is_long, 0)), longest_short},
                              declared, draft));

  const Expr nth = draft.fresh("nth");
  Block long_row = decode(domain.indices, first + nth);
  append(long_row, start);
  append(long_row, run_tier(rest, {lanes, long_row_unroll, lane, boolean(true)}, declared, draft));
  const Expr is_wanted = call("shuffle_from", Type::i32, {is_long, cast(Type::i32, nth * schedule.team)});

  const Geometry geometry = draft.geometry();
  const int per_block = schedule.threads / schedule.team;
  draft.launch.body = {
      draft.over_grid(Level::grid_x, block, ceil_div(rows, per_block),
                      {let(lane, geometry.id(Level::lane)),
                       let(first, block * per_block + geometry.id(Level::warp) * each),
                       declare(is_long->name, Type::i32),
                       {If{boolean(true), short_rows, {}}},
                       {Note{"The whole warp takes each long row in turn."}},
                       {loop_over(nth, 0, each, 1, guarded(binary(Op::not_equal, is_wanted, 0), long_row))}})};
}

}  // namespace warploom
