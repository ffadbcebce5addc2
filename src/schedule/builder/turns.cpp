#include <limits>

#include "analysis/graph/conditions.h"
#include "schedule/builder/builder.h"

namespace warploom {
namespace {

constexpr std::int64_t past_all_steps = std::numeric_limits<std::int32_t>::max();

Stmt publish(const Expr& flag, const Expr& steps, int pending) {
  return effect("publish_progress", {flag, steps}, {pending});
}

Stmt await(const Expr& flag, const Expr& steps) { return {Call{call("await_progress", Type::i32, {flag, steps})}}; }

/// Whether a mask lets later rows start later. They then go first, since they begin where the others have yet to come.
bool starts_later_along_rows(const LaunchPlan& plan) {
  const std::string& row = plan.tiling.axes[main_rows(plan.tiling)].dims[0].name;
  bool later = false;
  visit(plan.nesting.steps, [&](const PlanStep& step) {
    for (const Expr& condition : step.support ? conjuncts(step.support) : std::vector<Expr>()) {
      for (const Linear::Term& term : margin_in(condition).value_or(Linear()).terms)
        later = later || (term.coefficient < 0 && mentions(term.factor, row));
    }
  });
  return later;
}

}  // namespace

Expr take_turns(PlanBuilder& builder, Block& block, const Expr& id, const Expr& rows, const Expr& batches,
                GridItem& item) {
  const auto name = [&](const char* stem, const Expr& value) { return name_value(builder, block, stem, value); };
  // Blocks of so many batches take turns to start, so that a block runs a few steps behind the one that it waits for.
  // With ranges from data a short block may wait for a long one, and more batches leave fewer such waits at a time.
  bool follows_data = false;
  visit(builder.plan->nesting.steps,
        [&](const PlanStep& step) { follows_data = follows_data || (step.support && has_load(masks_of(step))); });
  const int batches_together = follows_data ? 64 : 8;
  const Expr first_batch = name("first_batch", udiv(udiv(id, rows), batches_together) * batches_together);
  const Expr together = name("together", maximum(minimum(batches - first_batch, batches_together), 1));
  const Expr within = name("within", maximum(id - first_batch * rows, 0));
  const Expr turn = name("turn", udiv(within, together));
  const Expr own = declare_counters(builder, item.count, id);
  item.turn = {own, with_args(own, {maximum(id - together, 0)}), less(0, turn), less(turn + 1, rows)};
  const Expr row = starts_later_along_rows(*builder.plan) ? rows - 1 - turn : turn;
  return name("in_turn", minimum(maximum((first_batch + umod(within, together)) * rows + row, 0), item.count - 1));
}

Block in_turn(const Turn& turn, const Expr& position, Block adds) {
  if (!turn.own) return adds;
  adds.insert(adds.begin(), {If{turn.has_previous, {await(turn.previous, position + 1)}}});
  // This step's additions are still on their way, but those of the steps before are done.
  adds.push_back({If{turn.has_next, {publish(turn.own, position, 1)}}});
  return adds;
}

Block end_turn(const Turn& turn) {
  if (!turn.own) return {};
  const Expr all = constant(Type::i32, past_all_steps);
  return {{Note{"Each block clears the flag that it has waited for, so that the next call finds zeros."}},
          {If{turn.has_previous, {await(turn.previous, all), publish(turn.previous, 0, 0)}}},
          {If{turn.has_next, {publish(turn.own, all, 0)}}}};
}

}  // namespace warploom
