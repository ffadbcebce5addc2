#include "analysis/graph/conditions.h"
#include "common/facts.h"
#include "schedule/builder/builder.h"
#include "schedule/tile/detours.h"

namespace warploom {
namespace {

/// Declares a flag for each item, and adds a launch that clears them. Returns the address of item `id`'s.
Expr declare_flags(PlanBuilder& builder, const Expr& count, const Expr& id) {
  const Buffer flags = declare_workspace(builder, "progress", Type::i32, {count});
  builder.host.push_back(check_small(flags));
  const FormIndex item = {builder.names->fresh("flag"), flags.shape[0]};
  const Block clear = loops_over({item}, {{Store{load(flags.name, flags.type, {variable(item.name)}), 0}}});
  append(builder.host, launch_nest(builder, "clear", clear, builder.facts, builder.plan->values));
  return address(flags.name, flags.type, {id});
}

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
  const int batches_together = builder.plan->choice.batches_together;
  const Expr first_batch = name("first_batch", udiv(udiv(id, rows), batches_together) * batches_together);
  const Expr together = name("together", maximum(minimum(batches - first_batch, batches_together), 1));
  const Expr within = name("within", maximum(id - first_batch * rows, 0));
  const Expr turn = name("turn", udiv(within, together));
  const Expr back = declare_tile(builder, block, "turn_distance", Type::i32, Space::registers, {});
  block.push_back({Store{back, select(less(0, turn), together, 0)}});
  item.turn = {declare_flags(builder, item.count, id), back, less(0, turn), less(turn + 1, rows)};
  const Expr row = starts_later_along_rows(*builder.plan) ? rows - 1 - turn : turn;
  return name("in_turn", minimum(maximum((first_batch + umod(within, together)) * rows + row, 0), item.count - 1));
}

Block in_turn(const Turn& turn, const Expr& position, Block adds) {
  if (!turn.own) return adds;
  const Expr await = call("await_progress", Type::i32, {turn.own, address_of(turn.back), position + 1});
  adds.insert(adds.begin(), {If{turn.has_previous, {{Call{await}}}}});
  // This step's additions are still on their way, but those of the steps before are done.
  adds.push_back({If{turn.has_next, {effect("publish_progress", {turn.own, position}, {1})}}});
  return adds;
}

Block end_turn(const Turn& turn) {
  return turn.own ? Block{{If{turn.has_next, {effect("end_progress", {turn.own, turn.back})}}}} : Block();
}

}  // namespace warploom
