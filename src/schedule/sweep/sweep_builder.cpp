#include "schedule/sweep/sweep_builder.h"

#include <algorithm>

#include "schedule/tile/model.h"

namespace warploom {

Expr in_tiles(const SweepBuilder& builder, const Expr& expr, const Held& held, const Expr& inside) {
  const auto found = std::ranges::find(held, expr, &Held::value_type::first);
  if (found != held.end()) return found->second;
  if (expr->op == Op::variable) return substitute(expr, builder.frame.indices);
  std::vector<Expr> args;
  for (const Expr& arg : expr->args) args.push_back(in_tiles(builder, arg, held, inside));
  const Expr placed = with_args(expr, std::move(args));
  return expr->op == Op::load && inside ? select(inside, placed, constant(expr->type, 0)) : placed;
}

Expr declare_scores(SweepBuilder& builder, Block& block, const std::string& stem, Type type, const Expr& axis) {
  const bool swapped = builder.schedule->choice.swapped;
  return declare_tile(builder, block, stem, type, Space::registers,
                      {swapped ? axis : builder.row, swapped ? builder.row : axis});
}

Block multiply(SweepBuilder& builder, const Atom& atom, const Expr& sums, const Expr& left, const Expr& right,
               bool left_is_held) {
  const SweepChoice& choice = builder.schedule->choice;
  const auto product = [&](const Expr& rows, const Expr& columns) -> Stmt {
    if (choice.swapped) return {Mma{sums, columns, rows, atom.name, {1, choice.warps}}};
    return {Mma{sums, rows, columns, atom.name, {choice.warps, 1}}};
  };
  if (atom.reads_shared) return {product(left, right)};
  const Expr depth = right->args[1];
  const auto terms = static_cast<int>(builder.facts.ranges.at(depth->name).high + 1);
  const int extent = depth_slice(atom, terms, *builder.facts.target);
  const Expr axis = add_axis(builder, builder.names->fresh("term"), extent);
  return repeat(builder, "slice", terms / extent, [&](const Expr& index) {
    Block block;
    const auto fragment = [&](const Expr& tile, const Expr& side, bool is_held) {
      Expr held = declare_tile(builder, block, tile->name + "_frag", tile->type, Space::registers, {side, axis});
      const Expr part = substitute(tile, {{depth->name, index * extent + axis}});
      block.push_back(is_held ? Stmt{Map{{held}, part}} : Stmt{Copy{{held}, {part}}});
      return held;
    };
    const Expr rows = fragment(left, builder.row, left_is_held);
    const Expr columns = fragment(right, right->args[0], false);
    block.push_back(product(rows, columns));
    return block;
  });
}

Expr weight_of(const RowFold& leader, const Expr& value, const Expr& total) {
  // Until the leader has met a finite term, the only values are infinite too, and must weigh 0.
  const Expr shift = select(equal(total, identity_of(leader.op, total->type)), constant(total->type, 0), total);
  const Expr shortfall = leader.op == Op::max ? value - shift : shift - value;
  return substitute(leader.decay, {{shortfall_variable(total->type)->name, shortfall}});
}

Expr decay_of(const RowFold& leader, const Expr& before, const Expr& total) {
  return select(equal(before, total), constant(leader.weight->type, 1), weight_of(leader, before, total));
}

Expr has_stayed(const Expr& before, const Expr& total) {
  return binary(Op::logical_or, equal(before, total), binary(Op::not_equal, before, before));
}

}  // namespace warploom
