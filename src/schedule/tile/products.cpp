#include <limits>

#include "schedule/tile/builder.h"

namespace warploom {
namespace {

/// A step, cut along the depth.
struct Slices {
  const DepthStep* step = nullptr;
  Expr axis;
  int extent = 0;
  int count = 1;
  std::vector<Expr> sums;  ///< By product: what its `mma` adds to.
  std::vector<Held> held;  ///< By operand, for those that are computed.
};

Block multiply(TileBuilder& builder, const Slices& slices, const std::vector<Expr>& operands) {
  const TileSchedule& schedule = *builder.schedule;
  Block block;
  for (std::size_t at = 0; at < slices.sums.size(); ++at) {
    const auto along = [&](std::size_t axis) {
      return operands[schedule.form.products[at].operands.at(side_of(schedule.choice, axis))];
    };
    block.push_back({Mma{slices.sums[at], along(0), along(1), schedule.choice.atom->name, schedule.choice.warps}});
  }
  return block;
}

/// By operand; absent for those that the atom reads from shared memory itself.
std::vector<Expr> declare_fragments(TileBuilder& builder, Block& block, const Slices& slices) {
  const TileSchedule& schedule = *builder.schedule;
  std::vector<Expr> fragments(schedule.fetches.size());
  for (std::size_t at = 0; at < fragments.size(); ++at) {
    if (schedule.choice.atom->reads_shared && !schedule.fetches[at].computed) continue;
    fragments[at] = declare_tile(builder, block, schedule.form.operands[at].name + "_frag", schedule.form.type,
                                 Space::registers, {slices.step->tiles[at]->args[0], slices.axis});
  }
  return fragments;
}

/// Appends what reads slice `index` into the fragments, and returns what stands for each operand there.
std::vector<Expr> read(TileBuilder& builder, Block& block, const Slices& slices, const Expr& index,
                       std::vector<Expr> fragments) {
  const Slice slice = {index * slices.extent, slices.axis, slices.extent};
  for (std::size_t at = 0; at < fragments.size(); ++at) {
    const Expr& tile = slices.step->tiles[at];
    const Expr part = with_args(tile, {tile->args[0], slice.first + slice.axis});
    if (builder.schedule->fetches[at].computed) {
      append(block, compute_slice(builder, *slices.step, at, slices.held[at], slice, fragments[at]));
    } else if (fragments[at]) {
      block.push_back(builder.schedule->fetches[at].held ? Stmt{Map{{fragments[at]}, part}}
                                                         : Stmt{Copy{{fragments[at]}, {part}}});
    } else {
      fragments[at] = part;
    }
  }
  return fragments;
}

/// Reads slice `index` into `into`, then multiplies `ready`.
Block read_and_multiply(TileBuilder& builder, const Slices& slices, const Expr& index, const std::vector<Expr>& into,
                        const std::vector<Expr>& ready) {
  Block block;
  read(builder, block, slices, index, into);
  append(block, multiply(builder, slices, ready));
  return block;
}

/// Two sets of fragments alternate. A step's last slice is multiplied in the next step, just after the barrier, where
/// the matrix unit would else be idle. The first step multiplies zeros there.
void multiply_rotated(TileBuilder& builder, const Slices& slices, Products& products) {
  const std::vector<Expr> even = declare_fragments(builder, products.before, slices);
  const std::vector<Expr> odd = declare_fragments(builder, products.before, slices);
  for (const Expr& fragment : odd) products.before.push_back({Map{{fragment}, constant(fragment->type, 0)}});
  append(products.step, read_and_multiply(builder, slices, 0, even, odd));
  append(products.step, repeat(builder, "slice", slices.count / 2 - 1, [&](const Expr& pair) {
           Block block = read_and_multiply(builder, slices, pair * 2 + 1, odd, even);
           append(block, read_and_multiply(builder, slices, pair * 2 + 2, even, odd));
           return block;
         }));
  append(products.step, read_and_multiply(builder, slices, slices.count - 1, odd, even));
  products.after = multiply(builder, slices, odd);
}

/// For an atom that runs asynchronously. Two sets of fragments alternate, so one is computed while the other is in use.
void multiply_in_flight(TileBuilder& builder, const Slices& slices, Products& products) {
  std::array<std::vector<Expr>, 2> fragments;
  for (int index = 0; index < slices.count; ++index) {
    if (index < 2) fragments.at(index) = declare_fragments(builder, products.before, slices);
    const std::vector<Expr> operands = read(builder, products.step, slices, index, fragments.at(index % 2));
    append(products.step, multiply(builder, slices, operands));
  }
}

/// Adds a step's scaled sum to the whole. Scales meet the sum one by one, since their product may be out of range
/// where no term is. If they are the same all along a row, only such a row need pay for that.
Block add_scaled(const TileBuilder& builder, const Expr& whole, const Expr& step_sum, Factors scale) {
  const Type type = whole->type;
  const Expr sum = scale.negated ? unary(Op::negate, cast(type, step_sum)) : cast(type, step_sum);
  const auto divided = [&](Expr value) {
    for (const Expr& divisor : scale.divisors) value = binary(Op::div, value, divisor);
    return value;
  };
  const Expr all = divided(product_of(scale.factors, type));
  const Expr first = scale.factors.front();
  const Expr last = scale.factors.back();
  scale.factors.pop_back();
  scale.factors.insert(scale.factors.begin(), sum);
  const Expr in_turn = fused_multiply_add(divided(product_of(scale.factors, type)), last, whole);
  if (all == last || type != Type::f32 || mentions(all, builder.axes[1]->name)) return {{Map{{whole}, in_turn}}};

  const Expr size = unary(Op::abs, all);
  // Rows past the edge have a scale of zero. Operators that short-circuit would become branches.
  const Expr too_small = binary(Op::bit_and, less(size, real_constant(type, std::numeric_limits<float>::min())),
                                binary(Op::not_equal, first, 0));
  const Expr is_out = binary(Op::bit_or, less(real_constant(type, std::numeric_limits<float>::max()), size), too_small);
  return {{Map{{whole, is_out}, in_turn}}, {Map{{whole}, fused_multiply_add(sum, select(is_out, 0, all), whole)}}};
}

}  // namespace

Products build_products(TileBuilder& builder, const DepthStep& step) {
  const TileSchedule& schedule = *builder.schedule;
  const Atom& atom = *schedule.choice.atom;
  Slices slices = {.step = &step, .axis = step.axis, .extent = schedule.slice, .sums = builder.accumulators};
  slices.count = schedule.choice.k / slices.extent;
  if (slices.count > 1) slices.axis = add_axis(builder, builder.names->fresh("term"), slices.extent);
  Products products;
  for (std::size_t at = 0; at < step.tiles.size(); ++at)
    slices.held.push_back(schedule.fetches[at].computed ? hold_for_step(builder, step, at, products) : Held());

  // A sum that has a scale, or whose atom loses bits, starts anew in each step and is then added to the whole.
  Block promotions;
  // Loads that went ahead of an asynchronous product would hold it up, and behind it they are hidden.
  Block& scales = atom.reads_shared ? promotions : products.step;
  for (std::size_t at = 0; at < slices.sums.size(); ++at) {
    const Expr& scale = schedule.form.products[at].scale;
    if (!scale && atom.promote_every == 0) continue;
    Expr& sum = slices.sums[at];
    sum = declare_tile(builder, products.step, "short_sum", atom.accumulator, Space::registers, sum->args);
    products.step.push_back({Map{{sum}, constant(sum->type, 0)}});
    const Expr& whole = builder.accumulators[at];
    append(promotions, scale ? add_scaled(builder, whole, sum, hold_scale(builder, step, scale, scales))
                             : Block{{Map{{whole}, sum, Op::add}}});
  }
  if (atom.reads_shared) {
    multiply_in_flight(builder, slices, products);
  } else if (schedule.rotated) {
    multiply_rotated(builder, slices, products);
  } else {
    append(products.step, repeat(builder, "slice", slices.count, [&](const Expr& index) {
             Block block;
             const std::vector<Expr> fragments = declare_fragments(builder, block, slices);
             append(block, read_and_multiply(builder, slices, index, fragments, fragments));
             return block;
           }));
  }
  append(products.step, std::move(promotions));
  return products;
}

}  // namespace warploom
