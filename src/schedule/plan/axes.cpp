#include "schedule/plan/axes.h"

#include <algorithm>
#include <bit>

#include "analysis/graph/conditions.h"
#include "common/facts.h"
#include "ir/traverse.h"

namespace warploom {
namespace {

constexpr std::int64_t widest_whole_axis = 256;
/// Beyond this size, one axis makes tiles as good as another does.
constexpr std::int64_t ample_size = 128;

/// The dimensions that only the first factor has, that only the second has, and that the product sums.
std::array<Bits, 3> sides_of(const TileValue& product, const Flow& flow) {
  const Bits first = dims_in(product.factors[0], flow);
  const Bits second = dims_in(product.factors[1], flow);
  return {first & ~second & product.dims, second & ~first & product.dims, first & second & product.over};
}

/// The dimensions that number ranges such as `starts[b]..starts[b + 1]`. Their values have no terms in common, so a
/// tile of several would be mostly empty.
Bits dims_of_ranges(const Expr& term, const Flow& flow) {
  Bits found = 0;
  visit(term, [&](const Expr& node) {
    std::vector<Expr> bounds;
    if (node->op != Op::select) return;
    visit(node->args[0], [&](const Expr& part) {
      if (part->op == Op::load && is_integer(part->type) && part->args.size() == 1) bounds.push_back(part);
    });
    for (const Expr& bound : bounds) {
      const Expr next = with_args(bound, {simplify(bound->args[0] + 1)});
      const bool is_in_order = bound->args[0]->op == Op::variable && std::ranges::count(bounds, next) > 0;
      const auto compares = [&](const Expr& part) {
        return is_comparison(part->op) && part->op != Op::equal && part->op != Op::not_equal &&
               mentions(part, bound->name) && (dims_in(part, flow) & ~dims_in(bound, flow)) != 0;
      };
      if (is_in_order && contains(node->args[0], compares)) found |= dims_in(bound, flow);
    }
  });
  return found;
}

/// Every load and target in the flow's live parts, the products' factors first.
std::vector<Expr> elements_in(const Tiling& tiling) {
  std::vector<Expr> elements;
  const auto add = [&](const Expr& node) {
    if (node->op == Op::load) elements.push_back(node);
  };
  for (const std::size_t at : members_of(tiling.live)) {
    for (const Expr& factor : tiling.flow.values[at].factors) {
      if (factor) visit(factor, add);
    }
  }
  for (const FlowOutput& output : tiling.flow.outputs) add(output.store.target);
  return elements;
}

/// Puts first the dimension that is nearest to contiguous in the first array that tells them apart. Arrays that have
/// them all go before those that are only scales.
void sort_by_stride(Group& dims, std::vector<Expr> elements, const Facts& facts, const Integers& values) {
  std::ranges::stable_partition(elements, [&](const Expr& element) {
    return std::ranges::all_of(dims, [&](const FormIndex& dim) { return mentions(element, dim.name); });
  });
  std::ranges::stable_sort(dims, {}, [&](const FormIndex& dim) {
    std::vector<std::int64_t> strides;
    for (const Expr& element : elements) {
      std::int64_t stride = 0;
      for (std::size_t axis = 0; axis < element->args.size(); ++axis) {
        const Expr& subscript = element->args[axis];
        if (!mentions(subscript, dim.name)) continue;
        // In `64 * table[n] + c`, the step from page to page is the longer one.
        const bool turns_page = has_load(subscript) && coefficient_of(linear_form(subscript), dim.name) == 0;
        stride += std::abs(estimate(facts.buffers.at(element->name).strides[axis], values)) + (turns_page ? 1 : 0);
      }
      strides.push_back(stride == 0 || dim.size == 1 ? Range::unbounded : stride);
    }
    return strides;
  });
}

/// How much better tiles are with this axis as their rows than as their columns.
int claim_to_rows(const Tiling& tiling, std::size_t axis, const Facts& facts) {
  constexpr int reduced_within_warps = 100;
  constexpr int operand_in_registers = 10;
  const Flow& flow = tiling.flow;
  const Bits tiled = tiled_axes(tiling);
  int claim = 0;
  for (const std::size_t at : members_of(tiling.live)) {
    const TileValue& value = flow.values[at];
    const Task& task = tiling.tasks[at];
    if (value.kind == TileValue::Kind::reduction && (task.over & tiled) != 0 && has(task.axes, axis))
      claim += reduced_within_warps;
    for (const Expr& factor : value.factors) {
      if (!factor || !has(axes_in(factor, tiling), axis) || !has(task.axes, axis)) continue;
      const Expr inner = unmasked(factor, constant(factor->type, 0)).term;
      if (!source_of(inner).element) claim += operand_in_registers;
    }
  }
  const Expr& target = flow.outputs[0].store.target;
  const std::vector<Expr>& strides = facts.buffers.at(target->name).strides;
  for (std::size_t at = 0; at < strides.size(); ++at)
    claim -= as_integer(strides[at]) == 1 && has(axes_in(target->args[at], tiling), axis) ? 1 : 0;
  return claim;
}

}  // namespace

bool find_axes(Tiling& tiling, const Facts& facts, const Integers& values) {
  const Flow& flow = tiling.flow;
  std::vector<Bits> sets;  // Two dimensions share an axis if no set has only one of them.
  std::vector<Bits> sides;
  Bits untiled = flow.rounds ? bit(flow.rounds->dim) : 0;
  sets.push_back(untiled);
  Bits reduced = 0;
  for (const std::size_t at : members_of(tiling.live)) {
    const TileValue& value = flow.values[at];
    sets.insert(sets.end(), {value.dims, value.over});
    reduced |= value.is_shared ? 0 : value.over;
    if (value.kind == TileValue::Kind::state) untiled |= value.over;
    if (const Bits ranges = dims_of_ranges(value.term, flow) & ~value.over; ranges != 0) {
      untiled |= ranges;
      sets.push_back(ranges);
    }
    if (value.kind != TileValue::Kind::product) continue;
    const std::array<Bits, 3> own = sides_of(value, flow);
    sides.insert(sides.end(), own.begin(), own.end());
    untiled |= (value.dims | value.over) & ~(own[0] | own[1] | own[2]);
    // Masks and the products that feed this one follow a single dimension best, so shorter ones go around it.
    const std::size_t longest =
        std::ranges::max(members_of(own[2]), {}, [&](std::size_t dim) { return flow.dims[dim].size; });
    if (flow.dims[longest].size >= ample_size && std::ranges::any_of(value.factors, reads_value))
      sets.push_back(bit(longest));
  }
  Bits in_all = ~Bits{0};
  Bits in_any = 0;
  for (const FlowOutput& output : flow.outputs) {
    sets.push_back(output.dims);
    in_all &= output.dims | (output.store.combine ? flow.values[*value_in(output.store.value)].over : 0);
    in_any |= output.dims;
  }
  sets.insert(sets.end(), sides.begin(), sides.end());

  for (const std::size_t dim : members_of(in_any | reduced)) {
    const auto is_alike = [&](const PlanAxis& axis) {
      return std::ranges::all_of(sets, [&](Bits set) { return has(set, dim) == ((set & axis.dim_set) != 0); });
    };
    auto axis = std::ranges::find_if(tiling.axes, is_alike);
    if (axis == tiling.axes.end()) {
      const bool is_a_side = std::ranges::any_of(sides, [&](Bits side) { return has(side, dim); });
      axis = tiling.axes.insert(
          axis, {.is_tiled = is_a_side && !has(untiled, dim), .is_parallel = has(in_all & ~reduced, dim)});
    }
    axis->dims.push_back(flow.dims[dim]);
    axis->dim_set |= bit(dim);
  }
  const std::vector<Expr> elements = elements_in(tiling);
  for (PlanAxis& axis : tiling.axes) {
    if (axis.dims.size() > 1) sort_by_stride(axis.dims, elements, facts, values);
    if (size_of(axis.dims) >= small_limit) return false;
  }

  // An axis that is both reduced and stored saves a second pass if one tile holds all of it.
  const auto merit = [&](std::size_t at) {
    const PlanAxis& axis = tiling.axes[at];
    const std::int64_t size = size_of(axis.dims);
    const bool saves_pass = (axis.dim_set & in_any & reduced) != 0 && size >= 16 && size <= widest_whole_axis;
    return std::tuple(saves_pass, std::min(size, ample_size), axis.is_parallel, size);
  };
  for (const Bits side : sides) {
    const std::vector<std::size_t> rivals = members_of(axes_of(tiling, side) & tiled_axes(tiling));
    if (rivals.empty()) return false;
    const std::size_t best = std::ranges::max(rivals, {}, merit);
    for (const std::size_t at : rivals) tiling.axes[at].is_tiled = at == best;
  }
  return std::ranges::all_of(sides, [&](Bits side) { return (axes_of(tiling, side) & tiled_axes(tiling)) != 0; });
}

bool orient_tiles(Tiling& tiling, const Facts& facts) {
  const Bits tiled = tiled_axes(tiling);
  std::vector<int> claims(tiling.axes.size());
  for (const std::size_t axis : members_of(tiled)) claims[axis] = claim_to_rows(tiling, axis, facts);
  const auto is_active = [&](std::size_t at) { return is_output(tiling, at) || has(tiling.live, at); };
  for (std::size_t at = 0; at < tiling.tasks.size(); ++at) {
    if (!is_active(at)) continue;
    Task& task = tiling.tasks[at];
    const bool is_reduction = is_kind(tiling, at, TileValue::Kind::reduction);
    std::vector<std::size_t> own = members_of((task.axes | (is_reduction ? task.over : 0)) & tiled);
    if (own.empty() || own.size() > 2) return false;
    if (own.size() == 2 && claims[own[1]] > claims[own[0]]) std::swap(own[0], own[1]);
    task.rows = own[0];
    task.columns = own.size() == 2 ? own[1] : no_axis;
    if (!has(task.axes, task.rows)) return false;
  }
  // Only a product says how threads hold a tile, so every other tile must be like a product's, or like its rows.
  const auto is_like_a_product = [&](const Task& task) {
    return std::ranges::any_of(members_of(tiling.live), [&](std::size_t at) {
      const Task& product = tiling.tasks[at];
      return is_kind(tiling, at, TileValue::Kind::product) && product.rows == task.rows &&
             (task.columns == no_axis || product.columns == task.columns);
    });
  };
  for (std::size_t at = 0; at < tiling.tasks.size(); ++at) {
    if (!is_active(at)) continue;
    const Task& task = tiling.tasks[at];
    if (!is_like_a_product(task)) return false;
    const bool is_product = is_kind(tiling, at, TileValue::Kind::product);
    const Bits read = task.initial_needs | (is_product ? 0 : task.needs | task.follows);
    if (std::ranges::any_of(members_of(read), [&](std::size_t other) { return tiling.tasks[other].rows != task.rows; }))
      return false;
    if (is_product && tiling.flow.values[at].online != Online::no &&
        tiling.tasks[tiling.flow.values[at].extreme].rows != task.rows) {
      return false;
    }
  }
  return true;
}

}  // namespace warploom
