#include "schedule/explain_products.h"

#include "ir/traverse.h"
#include "schedule/explain_places.h"

namespace warploom {
namespace {

std::string multiplier_of(const Atom& atom) { return atom.scalar ? "in order" : "matrix units"; }

}  // namespace

std::vector<Decision> loops_of(const TileSchedule& schedule, const Block& nest) {
  ClippedContraction product = match_clipped_contraction(nest.front()).value();
  std::vector<Expr> premises;
  split_divided_index(product, schedule.values, premises);
  std::vector<Decision> lines;
  if (!product.segments) {
    add_placed(lines, product.batch, "grid", "a map over separate products");
  } else if (as_integer(product.batch[0].extent) != 1) {
    add_placed(lines, product.batch, "in order", "each tile takes the ranges that reach into it");
  }
  add_placed(lines, product.rows, "grid, warp", "a map over the product's rows, cut into tiles");
  add_placed(lines, product.columns, "grid, warp", "a map over the product's columns, cut into tiles");
  add_placed(lines, product.pool, "matrix units", "a window that is pooled in registers");
  if (schedule.choice.split_k > 1 || schedule.choice.stream_k) {
    add_placed(lines, product.depth, "grid, " + multiplier_of(*schedule.atom),
               "the product's sum, cut into parts for several blocks");
  } else {
    add_placed(lines, product.depth, multiplier_of(*schedule.atom), "the product's sum, taken a tile at a time");
  }
  return lines;
}

}  // namespace warploom
