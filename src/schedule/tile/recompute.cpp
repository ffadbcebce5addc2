#include <numeric>

#include "analysis/masked.h"
#include "schedule/tile/builder.h"

namespace warploom {
namespace {

/// So few leave the thread's other values in their registers.
constexpr int columns_at_a_time = 32;

/// Some of a tile's columns.
struct Columns {
  Expr axis;
  Substitution in_tile;  ///< The tile's own axis, in terms of that one.
};

/// One term of an operand, along its side of the tile.
struct OperandTerm {
  Expr value;
  Expr counts;  ///< False where a mask or the array's edge leaves it out.
};

OperandTerm read_term(TileBuilder& builder, Block& block, const Operand& operand, const Frame& frame,
                      const Columns& columns) {
  const TileSchedule& schedule = *builder.schedule;
  const TileForm& form = schedule.form;
  const Type type = form.products[0].sum->type;
  std::vector<Expr> conditions = conjuncts(clip_of({&form.sides.at(operand.side), &form.depth}, frame));
  for (const Expr& guard : guards_of_term(operand.factor)) {
    if (!has_load(guard)) conditions.push_back(in_frame(guard, frame, builder.facts.ranges));
  }
  const Expr counts = substitute(all_of(conditions), columns.in_tile);
  const Expr factor = cast(type, substitute(in_frame(operand.factor, frame, builder.facts.ranges), columns.in_tile));
  const Expr value = select(counts, factor, constant(type, 0));
  // An opaque fragment has no rows or columns to broadcast along.
  if (schedule.choice.atom->opaque) return {value, counts};
  const Expr& axis = side_of(schedule.choice, 0) == operand.side ? builder.axes[0] : columns.axis;
  const Expr held = declare_tile(builder, block, operand.name + "_term", type, Space::registers, {axis});
  block.push_back({Map{{held}, value}});
  return {held, counts};
}

/// Adds the share's terms one at a time, straight from memory.
Stmt add_terms_plainly(TileBuilder& builder, const TileWork& work, const Columns& columns) {
  const TileSchedule& schedule = *builder.schedule;
  const TileForm& form = schedule.form;
  For steps = {variable(builder.names->fresh("plain_step"), Type::i32), work.share.first_step, work.share.end_step, 1};
  For terms = {variable(builder.names->fresh("plain_term"), Type::i32), 0, schedule.choice.k, 1};
  for (const For* loop : {&steps, &terms})
    builder.facts.ranges[loop->index->name] = range_of(*loop, builder.facts.ranges);
  Frame frame = builder.frame;
  place_group(frame, form.depth, schedule.depth_boxes,
              origins_of(builder, steps.body, form.depth, schedule.depth_boxes, work.steps, steps.index), terms.index);
  std::vector<OperandTerm> operands;
  for (const Operand& operand : form.operands)
    operands.push_back(read_term(builder, terms.body, operand, frame, columns));
  for (std::size_t at = 0; at < form.products.size(); ++at) {
    const OperandTerm& a = operands[form.products[at].operands[0]];
    const OperandTerm& b = operands[form.products[at].operands[1]];
    // A factor that does not count is zero. Making the other one zero too takes no branch.
    const Expr zero = constant(a.value->type, 0);
    const Expr sum = substitute(builder.accumulators[at], columns.in_tile);
    terms.body.push_back(
        {Map{{sum}, fused_multiply_add(select(b.counts, a.value, zero), select(a.counts, b.value, zero), sum)}});
  }
  steps.body.push_back({std::move(terms)});
  return {std::move(steps)};
}

}  // namespace

Block recompute_spoilt_sums(TileBuilder& builder, const TileWork& work) {
  const Type type = builder.accumulators[0]->type;
  if (!builder.schedule->form.masks_terms || !is_float(type)) return {};
  Block block = {
      {Note{"A value behind the mask may have spoilt a sum, since 0 * NaN is NaN. Plain loops leave it out."}}};
  const Expr total = declare_tile(builder, block, "all_sums", type, Space::registers, {});
  block.push_back({Store{total, constant(type, 0)}});
  Block again;
  for (const Expr& sums : builder.accumulators) {
    block.push_back({Map{{total}, sums, Op::add}});
    again.push_back({Map{{sums}, constant(type, 0)}});
  }
  const TileChoice& choice = builder.schedule->choice;
  const int width = choice.atom->reads_shared ? std::gcd(choice.n, columns_at_a_time) : choice.n;
  const Expr axis = width == choice.n ? builder.axes[1] : add_axis(builder, builder.names->fresh("column"), width);
  append(again, repeat(builder, "part", choice.n / width, [&](const Expr& part) -> Block {
           return {add_terms_plainly(builder, work, {axis, {{builder.axes[1]->name, part * width + axis}}})};
         }));
  block.push_back({If{binary(Op::not_equal, total, total), std::move(again)}});
  block.push_back({Call{call("sync_warp", Type::none, {})}});
  return block;
}

}  // namespace warploom
