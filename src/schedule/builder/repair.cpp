#include <numeric>

#include "analysis/graph/masked.h"
#include "schedule/builder/product_step.h"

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

OperandTerm read_term(LaunchBuilder& builder, Block& block, const ProductStep& step, const Operand& operand,
                      const Frame& frame, const Columns& columns) {
  const TileForm& form = step.form;
  const Type type = form.products[0].sum->type;
  std::vector<Expr> conditions = conjuncts(clip_of({&form.sides.at(operand.side), &form.depth}, frame));
  for (const Expr& guard : guards_of_term(operand.factor)) {
    if (!has_load(guard)) conditions.push_back(in_frame(guard, frame, builder.facts.ranges));
  }
  const Expr counts = substitute(all_of(conditions), columns.in_tile);
  const Expr factor = cast(type, substitute(in_frame(operand.factor, frame, builder.facts.ranges), columns.in_tile));
  const Expr value = select(counts, factor, constant(type, 0));
  // An opaque fragment has no rows or columns to broadcast along.
  if (step.choice.atom->opaque) return {value, counts};
  const Expr& axis = side_of(step.choice, 0) == operand.side ? step.axes[0] : columns.axis;
  const Expr held = declare_tile(builder, block, operand.name + "_term", type, Space::registers, {axis});
  block.push_back({Map{{held}, value}});
  return {held, counts};
}

/// Adds the share's terms one at a time, straight from memory.
Stmt add_terms_plainly(LaunchBuilder& builder, const ProductStep& step, const For& loop, const Boxes& boxes,
                       const Counts& counts, const Columns& columns) {
  const TileForm& form = step.form;
  For steps = {variable(builder.names->fresh("plain_step"), Type::i32), loop.begin, loop.end, 1};
  For terms = {variable(builder.names->fresh("plain_term"), Type::i32), 0, step.choice.k, 1};
  for (const For* own : {&steps, &terms}) builder.facts.ranges[own->index->name] = range_of(*own, builder.facts.ranges);
  Frame frame = builder.frame;
  place_group(frame, form.depth, boxes, origins_of(builder, steps.body, form.depth, boxes, counts, steps.index),
              terms.index);
  std::vector<OperandTerm> operands;
  for (const Operand& operand : form.operands)
    operands.push_back(read_term(builder, terms.body, step, operand, frame, columns));
  for (std::size_t at = 0; at < form.products.size(); ++at) {
    const OperandTerm& a = operands[form.products[at].operands[0]];
    const OperandTerm& b = operands[form.products[at].operands[1]];
    // A factor that does not count is zero. Making the other one zero too takes no branch.
    const Expr zero = constant(a.value->type, 0);
    const Expr sum = substitute(step.accumulators[at], columns.in_tile);
    terms.body.push_back(
        {Map{{sum}, fused_multiply_add(select(b.counts, a.value, zero), select(a.counts, b.value, zero), sum)}});
  }
  steps.body.push_back({std::move(terms)});
  return {std::move(steps)};
}

}  // namespace

Block recompute_spoilt_sums(LaunchBuilder& builder, const ProductStep& step, const For& loop, const Boxes& boxes,
                            const Counts& counts) {
  const Type type = step.accumulators[0]->type;
  if (!step.form.masks_terms || !is_float(type)) return {};
  Block block = {
      {Note{"A value behind the mask may have spoilt a sum, since 0 * NaN is NaN. Plain loops leave it out."}}};
  const Expr total = declare_tile(builder, block, "all_sums", type, Space::registers, {});
  block.push_back({Store{total, constant(type, 0)}});
  Block again;
  for (const Expr& sums : step.accumulators) {
    block.push_back({Map{{total}, sums, Op::add}});
    again.push_back({Map{{sums}, constant(type, 0)}});
  }
  const TileChoice& choice = step.choice;
  const int width = choice.atom->reads_shared ? std::gcd(choice.n, columns_at_a_time) : choice.n;
  const Expr axis = width == choice.n ? step.axes[1] : add_axis(builder, builder.names->fresh("column"), width);
  append(again, repeat(builder, "part", choice.n / width, [&](const Expr& part) -> Block {
           return {add_terms_plainly(builder, step, loop, boxes, counts,
                                     {axis, {{step.axes[1]->name, part * width + axis}}})};
         }));
  block.push_back({If{binary(Op::not_equal, total, total), std::move(again)}});
  block.push_back({Call{call("sync_warp", Type::none, {})}});
  return block;
}

}  // namespace warploom
