#include "schedule/explain_products.h"

#include "analysis/segments.h"
#include "ir/traverse.h"
#include "schedule/explain_places.h"

namespace warploom {
namespace {

std::string multiplier_of(const Atom& atom) { return atom.scalar ? "in order" : "matrix units"; }

/// A sweep has a name of its own for that index. The user's is on the innermost map of that length.
std::string written_name_of_width(const Sweep& sweep, const Block& nest) {
  std::string name = sweep.width->name;
  visit(nest, [&](const Stmt& stmt) {
    const auto* loop = as<For>(stmt);
    if (loop != nullptr && loop->kind == LoopKind::map && loop->end == sweep.width->extent) name = loop->index->name;
  });
  return name;
}

}  // namespace

std::vector<Decision> loops_of(const TileSchedule& schedule, const Block& nest) {
  const Contraction product = match_whole_or_segments(nest.front()).value();
  std::vector<Decision> lines;
  if (!product.segments) {
    add_placed(lines, product.batch, "grid", "a map over separate products");
  } else if (as_integer(product.batch[0].extent) != 1) {
    add_placed(lines, product.batch, "in order", "each tile takes the ranges that reach into it");
  }
  add_placed(lines, product.rows, "grid, warp", "a map over the product's rows, cut into tiles");
  add_placed(lines, product.columns, "grid, warp", "a map over the product's columns, cut into tiles");
  if (schedule.choice.split_k > 1 || schedule.choice.stream_k) {
    add_placed(lines, product.depth, "grid, " + multiplier_of(*schedule.atom),
               "the product's sum, cut into parts for several blocks");
  } else {
    add_placed(lines, product.depth, multiplier_of(*schedule.atom), "the product's sum, taken a tile at a time");
  }
  return lines;
}

std::vector<Decision> loops_of(const SweepSchedule& schedule, const Block& nest) {
  const Sweep& sweep = schedule.form.sweep;
  const SweepChoice& choice = schedule.choice;
  std::vector<Decision> lines;
  add_placed(lines, sweep.batch, "grid", "a map over separate products");
  add_placed(lines, sweep.rows, "grid, warp", "a map over the product's rows, cut into tiles");
  lines.push_back(placed(sweep.column.name, choice.split > 1 ? "grid, in order" : "in order",
                         "each tile of the product's columns is reduced at once, and never reaches memory"));
  add_placed(lines, sweep.depth, multiplier_of(choice.first), "the product's sum");
  if (sweep.width) {
    lines.push_back(placed(written_name_of_width(sweep, nest), multiplier_of(choice.second),
                           "a map over the columns of a second product, whose sums stay in registers"));
  }
  return lines;
}

}  // namespace warploom
