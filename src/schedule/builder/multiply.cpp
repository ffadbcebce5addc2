#include <limits>

#include "schedule/builder/product_step.h"

namespace warploom {
namespace {

/// A step, cut along the depth.
struct Slices {
  const ProductStep* step = nullptr;
  Expr axis;
  int extent = 0;
  int count = 1;
  std::vector<Expr> sums;  ///< By product: what its `mma` adds to.
  std::vector<Held> held;  ///< By operand, for those that are computed.
};

Block multiply(const Slices& slices, const std::vector<Expr>& operands) {
  const ProductStep& step = *slices.step;
  Block block;
  for (std::size_t at = 0; at < slices.sums.size(); ++at) {
    const auto along = [&](std::size_t axis) {
      return operands[step.form.products[at].operands.at(side_of(step.choice, axis))];
    };
    block.push_back({Mma{slices.sums[at], along(0), along(1), step.choice.atom->name, step.choice.warps}});
  }
  return block;
}

/// By operand; absent for those that the atom reads from shared memory itself.
std::vector<Expr> declare_fragments(LaunchBuilder& builder, Block& block, const Slices& slices) {
  const ProductStep& step = *slices.step;
  std::vector<Expr> fragments(step.fetches.size());
  for (std::size_t at = 0; at < fragments.size(); ++at) {
    if (step.choice.atom->reads_shared && !step.fetches[at].computed) continue;
    fragments[at] =
        declare_tile(builder, block, step.form.operands[at].name + "_frag", step.form.type, Space::registers,
                     {step.axes.at(side_of(step.choice, step.form.operands[at].side)), slices.axis});
  }
  return fragments;
}

/// Appends what reads slice `index` into the fragments, and returns what stands for each operand there.
std::vector<Expr> read(LaunchBuilder& builder, Block& block, const Slices& slices, const Expr& index,
                       std::vector<Expr> fragments) {
  const Slice slice = {index * slices.extent, slices.axis, slices.extent};
  for (std::size_t at = 0; at < fragments.size(); ++at) {
    const Expr& tile = slices.step->tiles[at];
    const Expr part = substitute(tile, {{slices.step->depth->name, slice.first + slice.axis}});
    if (slices.step->fetches[at].computed) {
      append(block, compute_slice(builder, *slices.step, at, slices.held[at], slice, fragments[at]));
    } else if (fragments[at]) {
      block.push_back(slices.step->fetches[at].held ? Stmt{Map{{fragments[at]}, part}}
                                                    : Stmt{Copy{{fragments[at]}, {part}}});
    } else {
      fragments[at] = part;
    }
  }
  return fragments;
}

/// Reads slice `index` into `into`, then multiplies `ready`.
Block read_and_multiply(LaunchBuilder& builder, const Slices& slices, const Expr& index, const std::vector<Expr>& into,
                        const std::vector<Expr>& ready) {
  Block block;
  read(builder, block, slices, index, into);
  append(block, multiply(slices, ready));
  return block;
}

/// Two sets of fragments alternate. A step's last slice is multiplied in the next step, just after the barrier, where
/// the matrix unit would else be idle. The first step multiplies zeros there.
void multiply_rotated(LaunchBuilder& builder, const Slices& slices, Products& products) {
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
  products.after = multiply(slices, odd);
}

/// For an atom that runs asynchronously. Two sets of fragments alternate, so one is computed while the other is in use.
void multiply_in_flight(LaunchBuilder& builder, const Slices& slices, Products& products) {
  std::array<std::vector<Expr>, 2> fragments;
  for (int index = 0; index < slices.count; ++index) {
    if (index < 2) fragments.at(index) = declare_fragments(builder, products.before, slices);
    const std::vector<Expr> operands = read(builder, products.step, slices, index, fragments.at(index % 2));
    append(products.step, multiply(slices, operands));
  }
}

/// Adds a step's scaled sum to the whole. Scales meet the sum one by one, since their product may be out of range
/// where no term is. If they are the same all along a row, only such a row need pay for that.
Block add_scaled(LaunchBuilder& builder, const Expr& whole, const Expr& step_sum, Factors scale) {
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
  if (all == last || type != Type::f32 || mentions(all, step_sum->args[1]->name)) return {{Map{{whole}, in_turn}}};

  const Expr size = unary(Op::abs, all);
  // Rows past the edge have a scale of zero. Operators that short-circuit would become branches.
  const Expr too_small = binary(Op::bit_and, less(size, real_constant(type, std::numeric_limits<float>::min())),
                                binary(Op::not_equal, first, 0));
  const Expr is_out = binary(Op::bit_or, less(real_constant(type, std::numeric_limits<float>::max()), size), too_small);
  // Statements that do not touch the sums run while the product does.
  Block block;
  const Expr flag = declare_tile(builder, block, "is_out_of_range", type, Space::registers, {whole->args[0]});
  const Expr joint = declare_tile(builder, block, "joint_scale", type, Space::registers, {whole->args[0]});
  append(block, {{Map{{flag}, cast(type, is_out)}},
                 {Map{{joint}, select(is_out, 0, all)}},
                 {Map{{whole}, fused_multiply_add(sum, joint, whole)}},
                 {Map{{whole, binary(Op::not_equal, flag, 0)}, in_turn}}});
  return block;
}

/// A sum that has a scale, or whose atom loses bits, starts anew in each step and is then added to the whole. Loads of
/// scales go to `loads`.
Block promote(LaunchBuilder& builder, const ProductStep& step, const Expr& whole, const Expr& step_sum,
              const Expr& scale, Block& loads, Held& held) {
  if (!scale) return {{Map{{whole}, step_sum, Op::add}}};
  return add_scaled(builder, whole, step_sum, hold_scale(builder, step, scale, loads, held));
}

/// One short sum serves the tile's columns a part at a time, which leaves the registers for a wider tile.
Block multiply_in_parts(LaunchBuilder& builder, const ProductStep& whole) {
  const Atom& atom = *whole.choice.atom;
  const Frame outer = builder.frame;
  const Group& columns = whole.form.sides[1];
  ProductStep step = whole;
  step.axes[1] = add_axis(builder, builder.names->fresh("part_column"), atom.n);
  Block block;
  const Expr sum =
      declare_tile(builder, block, "short_sum", atom.accumulator, Space::registers, {step.axes[0], step.axes[1]});
  Held held;
  for (int first = 0; first < step.choice.n; first += atom.n) {
    const Substitution in_part = {{whole.axes[1]->name, step.axes[1] + first}};
    block.push_back({Map{{sum}, constant(sum->type, 0)}});
    block.push_back({Mma{sum, step.tiles[0], substitute(step.tiles[1], in_part), atom.name, step.choice.warps}});
    place_group(builder.frame, columns, {atom.n}, {outer.places.at(columns[0].name).origin + first}, step.axes[1],
                true);
    std::erase_if(held, [&](const auto& entry) { return mentions(entry.first, columns); });
    Block promotion = promote(builder, step, substitute(whole.accumulators[0], in_part), sum,
                              step.form.products[0].scale, block, held);
    append(block, std::move(promotion));
  }
  builder.frame = outer;
  return block;
}

}  // namespace

Products build_products(LaunchBuilder& builder, const ProductStep& step) {
  const Atom& atom = *step.choice.atom;
  if (atom.reads_shared && atom.n * step.choice.warps[1] < step.choice.n)
    return {.step = multiply_in_parts(builder, step)};
  Slices slices = {.step = &step, .axis = step.depth, .extent = step.slice, .sums = step.accumulators};
  slices.count = step.choice.k / slices.extent;
  if (slices.count > 1) slices.axis = add_axis(builder, builder.names->fresh("term"), slices.extent);
  Products products;
  for (std::size_t at = 0; at < step.tiles.size(); ++at)
    slices.held.push_back(step.fetches[at].computed ? hold_for_step(builder, step, at, products) : Held());

  Block promotions;
  // Loads that went ahead of an asynchronous product would hold it up, and behind it they are hidden.
  Block& scales = atom.reads_shared ? promotions : products.step;
  for (std::size_t at = 0; at < slices.sums.size(); ++at) {
    const Expr& scale = step.form.products[at].scale;
    if (!scale && atom.promote_every == 0) continue;
    Expr& sum = slices.sums[at];
    sum = declare_tile(builder, products.step, "short_sum", atom.accumulator, Space::registers, sum->args);
    products.step.push_back({Map{{sum}, constant(sum->type, 0)}});
    Held held;
    Block promotion = promote(builder, step, step.accumulators[at], sum, scale, scales, held);
    append(promotions, std::move(promotion));
  }
  if (atom.reads_shared) {
    multiply_in_flight(builder, slices, products);
  } else if (step.rotated) {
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
