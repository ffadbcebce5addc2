#pragma once

#include "schedule/plan/flow.h"
#include "schedule/tile/model.h"

namespace warploom {

/// Dimensions that every value treats alike, and that are therefore cut into tiles together.
struct PlanAxis {
  Group dims;
  Bits dim_set = 0;
  bool is_tiled = false;     ///< Else it is taken one value at a time.
  bool is_parallel = false;  ///< Every output has it and nothing reduces it, so blocks may share it out.
};

constexpr std::size_t no_axis = -1;

/// One value, or the outputs that have the same axes.
struct Task {
  Bits axes = 0;  ///< That a value varies along, or that outputs run over.
  Bits over = 0;
  /// The axes of its tile. Warps share the rows out. A reduction's tile is that of its terms.
  std::size_t rows = no_axis;
  std::size_t columns = no_axis;
  Bits needs = 0;          ///< The finished values that it reads.
  Bits initial_needs = 0;  ///< Those that it starts from.
  Bits follows = 0;        ///< The extremes and states that it reads while they run.
};

/// A product value as tiles see it. Its form's sides are the task's rows and columns, with an operand for each.
struct TiledProduct {
  std::size_t value = 0;
  std::size_t depth = no_axis;
  TileForm form;
  std::array<bool, 2> on_chip = {};  ///< The operand is made of other values.
  /// For such an operand, the rows of the values that it reads, and whether some product has a tile of its shape.
  std::array<std::size_t, 2> source_rows = {no_axis, no_axis};
  std::array<bool, 2> has_tile = {};
  /// Conditions on indices, which are not in the operand's factor. Tiles on their edge are zeroed where they fail.
  std::array<Expr, 2> masks;
};

struct OutputGroup {
  std::vector<std::size_t> outputs;
  TileForm form;
};

/// A flow with its dimensions sorted into axes. It holds for every choice of tile sizes.
struct Tiling {
  Flow flow;
  std::vector<PlanAxis> axes;
  Bits live = 0;            ///< The values that some output needs.
  std::vector<Task> tasks;  ///< One for each value, then one for each group of outputs.
  std::vector<TiledProduct> products;
  std::vector<OutputGroup> groups;
  /// Each operand that reads an array which the launch writes, with that store's target.
  std::vector<std::pair<Expr, Expr>> rereads;
};

/// Empty unless the flow has a product, and each of its values fits a tile of two axes.
std::optional<Tiling> tile_flow(Flow flow, const Facts& facts, const Integers& values);

Bits axes_of(const Tiling& tiling, Bits dims);
inline Bits axes_in(const Expr& expr, const Tiling& tiling) { return axes_of(tiling, dims_in(expr, tiling.flow)); }
Bits tiled_axes(const Tiling& tiling);
/// The flow's dimensions, as the box that its expressions range over.
std::vector<Index> box_of(const Flow& flow);

inline bool is_rounds(const Tiling& tiling, std::size_t axis) {
  return tiling.flow.rounds && has(tiling.axes[axis].dim_set, tiling.flow.rounds->dim);
}
inline bool is_output(const Tiling& tiling, std::size_t task) { return task >= tiling.flow.values.size(); }
inline const OutputGroup& group_of(const Tiling& tiling, std::size_t task) {
  return tiling.groups[task - tiling.flow.values.size()];
}
inline bool is_kind(const Tiling& tiling, std::size_t task, TileValue::Kind kind) {
  return !is_output(tiling, task) && tiling.flow.values[task].kind == kind;
}
/// The position among `products` of a value that is one.
std::size_t product_at(const Tiling& tiling, std::size_t value);
inline std::size_t axis_of_side(const Tiling& tiling, const TiledProduct& product, std::size_t side) {
  return side == 0 ? tiling.tasks[product.value].rows : tiling.tasks[product.value].columns;
}
/// A shared sum does not count, since each of its parts is repaired at once.
bool may_leak(const Tiling& tiling);
/// Whether the task is a group of outputs that blocks add their parts to.
inline bool adds_parts(const Tiling& tiling, std::size_t task) {
  return is_output(tiling, task) && group_of(tiling, task).form.results[0].combine;
}
/// The value that they add; empty if the plan has none.
std::optional<std::size_t> shared_value(const Tiling& tiling);
/// The task of the outputs whose tiles the blocks share out.
inline const Task& main_task(const Tiling& tiling) {
  return tiling.tasks[tiling.tasks.size() - (adds_parts(tiling, tiling.tasks.size() - 1) ? 2 : 1)];
}

}  // namespace warploom
