#include <algorithm>

#include "analysis/loop_forms.h"
#include "common/loops.h"
#include "ir/evaluate.h"
#include "schedule/cpu/bands.h"
#include "schedule/cpu/lanes.h"
#include "schedule/temporaries.h"

namespace warploom {
namespace {

using Lanes = BandPlan::Lanes;

constexpr std::int64_t most_stack_bytes = 48 << 10;
/// A shared reduction is cut into so many parts, whatever the number of threads that take them.
constexpr std::int64_t least_parts = 256;
/// Keeps the rows of a tile from falling into the same sets of the cache.
constexpr std::int64_t tile_padding = 16;

bool needs_workspace(const Buffer& buffer) {
  std::int64_t bytes = bytes_of(buffer.type);
  for (const Expr& extent : buffer.shape) {
    bytes *= std::min(evaluate(extent, {}).value_or(most_stack_bytes), most_stack_bytes);
    if (bytes >= most_stack_bytes) return true;
  }
  return false;
}

bool declares_workspace(const Block& block) {
  return any_statement(block,
                       [](const Stmt& stmt) { return as<Decl>(stmt) && needs_workspace(as<Decl>(stmt)->buffer); });
}

Block inside(For loop, Block body, Level level = Level::none) {
  loop.body = std::move(body);
  loop.level = level;
  return {{std::move(loop)}};
}

Block inside(const std::vector<For>& loops, Block body) {
  for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) body = inside(*loop, std::move(body));
  return body;
}

Block replaced(const Block& block, const Expr& from, const Expr& to) {
  return map_accesses(block, from->name, [&](const Expr& element) { return element == from ? to : element; });
}

class Applier {
 public:
  Applier(const BandPlans& plans, int threads, const Facts& facts, const SumContext& sums, Block& host)
      : next_(plans.begin()), threads_(threads), facts_(facts), sums_(sums), names_(sums.names), host_(host) {}

  Block apply(const Block& block) {
    Block result;
    for (Stmt stmt : block) {
      if (as<For>(stmt) != nullptr) {
        append(result, apply_band(stmt, *next_++));
        continue;
      }
      if (const auto* decl = as<Decl>(stmt)) locals_.insert(decl->buffer.name);
      for (Block* inner : blocks_of(stmt)) *inner = apply(*inner);
      result.push_back(std::move(stmt));
    }
    return result;
  }

  Block with_workspace(const Block& block, const Owner& owner) {
    return move_to_workspace(block, needs_workspace, owner, facts_.ranges, names_, host_);
  }

 private:
  Block apply_band(const Stmt& stmt, const BandPlan& plan) {
    const std::vector<const For*> nest = perfect_nest(stmt);
    const Block& original = nest[plan.order.size() - 1]->body;
    Block body = plan.lanes == Lanes::in_step ? sum_in_blocks(original, sums_) : apply(original);
    std::vector<For> loops;
    for (const std::size_t depth : plan.order) {
      const For& loop = *nest[depth];
      loops.push_back({loop.index, loop.begin, loop.end, loop.step, {}, loop.kind});
    }
    if (nest.front()->kind == LoopKind::reduction && (plan.shared > 0 || plan.lanes != Lanes::none)) {
      return apply_reduction(loops, std::move(body), *plain_accumulators(stmt), plan);
    }
    body = with_lanes(loops, std::move(body), plan);
    const auto unshared = loops.begin() + static_cast<std::ptrdiff_t>(plan.shared);
    body = inside(std::vector(unshared, loops.end()), std::move(body));
    return plan.shared > 0 ? shared({loops.begin(), unshared}, std::move(body)) : body;
  }

  /// Makes `loop` run over the starts of strips, and gives the loop over one strip.
  For cut(For& loop, std::int64_t strip, Block& lets) {
    const Expr start = variable(names_.fresh(loop.index->name + "0"), loop.index->type);
    const Expr stop = variable(names_.fresh(loop.index->name + "1"), loop.index->type);
    lets.push_back(let(stop, minimum(start + strip, loop.end)));
    For within = {loop.index, start, stop, loop.step, {}, loop.kind};
    loop.index = start;
    loop.step = constant(start->type, strip);
    return within;
  }

  /// What goes inside `loops`, the last of which are cut or taken for it.
  Block with_lanes(std::vector<For>& loops, Block body, const BandPlan& plan) {
    if (plan.lanes == Lanes::none) return body;
    if (plan.strip == 0) {
      body = inside(loops.back(), std::move(body), Level::lane);
      loops.pop_back();
      return body;
    }
    Block result;
    For last = cut(loops.back(), plan.strip, result);
    if (plan.lanes != Lanes::tiles) {
      last.body = std::move(body);
      append(result, run_in_step(last, plan.strip, names_));
      return result;
    }
    const For other = cut(loops[loops.size() - 2], plan.strip, result);
    for (const Expr& element : plan.transposed) {
      const Expr turned = load(names_.fresh(element->name + "_tile"), element->type,
                               {last.index - last.begin, other.index - other.begin});
      result.push_back(declare(turned->name, turned->type, {plan.strip, plan.strip + tile_padding}));
      append(result, inside(last, inside(other, {assign(turned, element)}, Level::lane)));
      body = replaced(body, element, turned);
    }
    append(result, inside(other, inside(last, std::move(body), Level::lane)));
    return result;
  }

  /// The loops as one, among the threads.
  Block shared(const std::vector<For>& loops, Block body) {
    For whole = loops.front();
    if (loops.size() > 1) {
      const Expr piece = variable(names_.fresh("piece"));
      Expr pieces = constant(Type::i64, 1);
      for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
        const Expr trips = trip_count(*loop, facts_.ranges);
        const Expr trip = loop + 1 == loops.rend() ? udiv(piece, pieces) : umod(udiv(piece, pieces), trips);
        body.insert(body.begin(), let(loop->index, loop->begin + trip * loop->step));
        pieces = trips * pieces;
      }
      whole = loop_over(piece, 0, pieces, 1, {});
      whole.kind = LoopKind::map;
    }
    const bool uneven = any_loop(body, [&](const For& loop) {
      return loop.level != Level::lane && bounds_mention(loop, {whole.index->name}) && as_integer(whole.step) == 1;
    });
    if (!uneven && !declares_workspace(body)) return inside(whole, std::move(body), Level::grid_x);
    // Each worker has its own workspace, and takes every nth piece.
    const Expr worker = variable(names_.fresh("worker"));
    whole.begin = cast(whole.index->type, whole.begin + worker * whole.step);
    whole.step = whole.step * threads_;
    return {
        across(Level::grid_x, worker, threads_, with_workspace(inside(whole, std::move(body)), {worker, threads_}))};
  }

  /// A SIMD loop may only accumulate into scalars of its own function, and a thread only into its own.
  Block apply_reduction(std::vector<For> loops, Block body, const std::vector<Store>& accumulators,
                        const BandPlan& plan) {
    Expr runs = boolean(true);
    for (const For& loop : loops) runs = both(runs, less(0, trip_count(loop, facts_.ranges)));
    const bool in_parts = plan.shared > 0;
    const std::int64_t parts = round_up(least_parts, threads_);
    const Expr part = in_parts ? variable(names_.fresh("part")) : Expr();
    Block before;
    Block start;
    Block finish;
    Block after;
    for (const auto& [target, identity, op] : accumulators) {
      if (!in_parts && target->args.empty() && locals_.contains(target->name)) continue;
      const Expr own = load(names_.fresh(target->name + "_part"), target->type);
      append(start, {declare(own->name, own->type), assign(own, identity)});
      body = replaced(body, target, own);
      if (!in_parts) {
        append(after, guarded(target->args.empty() ? boolean(true) : runs, {assign(target, own, op)}));
        continue;
      }
      const Expr slot = load(names_.fresh(target->name + "_parts"), target->type, {part});
      before.push_back(declare(slot->name, slot->type, {parts}));
      finish.push_back(assign(slot, own));
      append(after, guarded(target->args.empty() ? boolean(true) : runs,
                            {{loop_over(part, 0, parts, 1, {assign(target, slot, op)})}}));
    }
    if (in_parts) {
      For& first = loops.front();
      const Expr trips = variable(names_.fresh("trips"));
      before.push_back(let(trips, trip_count(first, facts_.ranges)));
      const Expr origin = variable(names_.fresh("origin"), first.index->type);
      before.push_back(let(origin, first.begin));
      first.begin = cast(origin->type, origin + udiv(trips * part, parts) * first.step);
      first.end = cast(origin->type, origin + udiv(trips * (part + 1), parts) * first.step);
    }
    body = with_lanes(loops, std::move(body), plan);
    append(start, inside(loops, std::move(body)));
    append(start, std::move(finish));
    append(before, in_parts ? shared({loop_over(part, 0, parts, 1, {})}, std::move(start)) : std::move(start));
    append(before, std::move(after));
    return before;
  }

  BandPlans::const_iterator next_;
  int threads_;
  const Facts& facts_;
  const SumContext& sums_;
  Names& names_;
  Block& host_;
  std::set<std::string> locals_;  ///< Buffers that the launch declares.
};

}  // namespace

Block apply_bands(const Block& nest, const BandPlans& plans, int threads, const Facts& facts, const SumContext& sums,
                  Block& host) {
  Applier applier(plans, threads, facts, sums, host);
  const Block placed = applier.apply(sum_in_f64(with_products_marked(nest), sums));
  return applier.with_workspace(sum_in_blocks(placed, sums), {0, 1});
}

}  // namespace warploom
