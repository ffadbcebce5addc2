#include "schedule/tile/builder.h"

namespace warploom {
namespace {

/// One `mma` for each product. An atom whose sums lose bits starts anew each time, and a map adds its sum up.
Block multiply(TileBuilder& builder, const std::vector<Expr>& operands) {
  const TileSchedule& schedule = *builder.schedule;
  const Atom& atom = *schedule.choice.atom;
  Block block;
  Block promotions;
  for (std::size_t at = 0; at < builder.accumulators.size(); ++at) {
    const auto along = [&](std::size_t axis) {
      return operands[schedule.form.products[at].operands.at(side_of(schedule.choice, axis))];
    };
    Mma mma = {builder.accumulators[at], along(0), along(1), atom.name, schedule.choice.warps};
    if (atom.promote_every != 0) {
      mma.accumulator =
          declare_tile(builder, block, "short_sum", atom.accumulator, Space::registers, mma.accumulator->args);
      mma.accumulate = boolean(false);
      promotions.push_back({Map{{builder.accumulators[at]}, mma.accumulator, Op::add}});
    }
    block.push_back({mma});
  }
  append(block, std::move(promotions));
  return block;
}

/// The shared tiles of a step, cut along the depth.
struct Slices {
  std::vector<Expr> tiles;
  Expr depth_axis;
  Expr axis;
  int extent = 0;
};

std::vector<Expr> declare_fragments(TileBuilder& builder, Block& block, const Slices& slices) {
  std::vector<Expr> fragments;
  for (std::size_t at = 0; at < slices.tiles.size(); ++at) {
    const Expr& tile = slices.tiles[at];
    const std::string stem = builder.schedule->form.operands[at].name + "_frag";
    fragments.push_back(declare_tile(builder, block, stem, tile->type, Space::registers, {tile->args[0], slices.axis}));
  }
  return fragments;
}

/// Reads slice `index` into `into`, then multiplies `ready`.
Block read_and_multiply(TileBuilder& builder, const Slices& slices, const Expr& index, const std::vector<Expr>& into,
                        const std::vector<Expr>& ready) {
  Block block;
  for (std::size_t at = 0; at < into.size(); ++at) {
    const Expr part = substitute(slices.tiles[at], {{slices.depth_axis->name, index * slices.extent + slices.axis}});
    block.push_back({Copy{{into[at]}, {part}}});
  }
  append(block, multiply(builder, ready));
  return block;
}

/// Two sets of fragments alternate. A step's last slice is multiplied in the next step, just after the barrier, where
/// the matrix unit would else be idle. The first step multiplies zeros there.
Products rotated(TileBuilder& builder, const Slices& slices, int count) {
  Products products;
  const std::vector<Expr> even = declare_fragments(builder, products.before, slices);
  const std::vector<Expr> odd = declare_fragments(builder, products.before, slices);
  for (const Expr& fragment : odd) products.before.push_back({Map{{fragment}, constant(fragment->type, 0)}});
  products.step = read_and_multiply(builder, slices, 0, even, odd);
  append(products.step, repeat(builder, "slice", count / 2 - 1, [&](const Expr& pair) {
           Block block = read_and_multiply(builder, slices, pair * 2 + 1, odd, even);
           append(block, read_and_multiply(builder, slices, pair * 2 + 2, even, odd));
           return block;
         }));
  append(products.step, read_and_multiply(builder, slices, count - 1, odd, even));
  products.after = multiply(builder, odd);
  return products;
}

}  // namespace

Products build_products(TileBuilder& builder, const std::vector<Expr>& tiles, const Expr& depth_axis) {
  const TileChoice& choice = builder.schedule->choice;
  if (choice.atom->reads_shared) return {.step = multiply(builder, tiles)};
  const int extent = depth_slice(*choice.atom, choice.k, *builder.facts.target);
  const Expr axis = extent == choice.k ? depth_axis : add_axis(builder, builder.names->fresh("term"), extent);
  const Slices slices = {tiles, depth_axis, axis, extent};
  if (builder.schedule->rotated) return rotated(builder, slices, choice.k / extent);
  return {.step = repeat(builder, "slice", choice.k / extent, [&](const Expr& index) {
            Block block;
            const std::vector<Expr> fragments = declare_fragments(builder, block, slices);
            append(block, read_and_multiply(builder, slices, index, fragments, fragments));
            return block;
          })};
}

}  // namespace warploom
