#include "schedule/plan/inputs.h"

#include <algorithm>

#include "analysis/graph/conditions.h"
#include "common/views.h"
#include "ir/traverse.h"
#include "schedule/plan/masks.h"

namespace warploom {
namespace {

/// A product with fewer terms is over before a copy has paid for its launch.
constexpr double worth_a_launch = 1e9;

/// Whether each of the dimensions is a subscript of its own, and one of them is contiguous.
bool suits_bulk_engine(const Expr& element, const Group& dims, const Flow& flow, const Facts& facts) {
  const Buffer& array = facts.buffers.at(element->name);
  if (array.alignment % bulk_alignment != 0 || element->args.size() > bulk_rank ||
      padded_in(flow, element, facts) != element)
    return false;
  std::size_t plain = 0;
  int contiguous = 0;
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
    const Expr& subscript = element->args[axis];
    const bool is_along = mentions(subscript, dims);
    const bool is_unit = as_integer(array.strides[axis]) == 1;
    if (range_of(array.strides[axis], facts.ranges).low < 1 || (is_along ? subscript->op != Op::variable : is_unit))
      return false;
    plain += is_along ? 1 : 0;
    contiguous += is_unit ? 1 : 0;
  }
  return plain == dims.size() && contiguous == 1;
}

double terms_of_first_product(const Tiling& tiling) {
  const TileForm& form = tiling.products[0].form;
  double terms = 1;
  for (const Group* group : {&form.batch, form.sides.data(), &form.sides[1], &form.depth})
    terms *= static_cast<double>(size_of(*group));
  return terms;
}

void find_readers(const Tiling& tiling, StagedInput& input) {
  const auto reads = [&](const Expr& expr) { return expr && mentions(expr, input.element->name); };
  for (std::size_t at = 0; at < tiling.tasks.size(); ++at) {
    if (is_output(tiling, at)) {
      input.updates |= std::ranges::any_of(group_of(tiling, at).form.results, reads, &Store::value) ? bit(at) : 0;
      continue;
    }
    const TileValue& value = tiling.flow.values[at];
    input.updates |= reads(value.term) ? bit(at) : 0;
    input.finishes |= reads(value.epilogue) || reads(value.initial) ? bit(at) : 0;
  }
}

}  // namespace

std::vector<StagedInput> inputs_to_stage(const Tiling& tiling, const Facts& facts) {
  std::vector<StagedInput> inputs;
  const auto add_element = [&](const Expr& element, std::size_t rows, std::size_t columns) {
    const auto is_data = [](const Expr& subscript) { return has_load(subscript) || reads_value(subscript); };
    const auto writes_it = [&](const FlowOutput& output) { return output.store.target->name == element->name; };
    const Bits axes = axes_in(element, tiling);
    if (!has(axes, columns) || element->type == Type::boolean || std::ranges::any_of(element->args, is_data) ||
        std::ranges::any_of(tiling.flow.outputs, writes_it) ||
        std::ranges::count(inputs, element, &StagedInput::element) > 0) {
      return;
    }
    StagedInput input = {element, has(axes, rows) ? rows : no_axis, columns, axes};
    Group dims = tiling.axes[columns].dims;
    if (input.rows != no_axis) std::ranges::copy(tiling.axes[rows].dims, std::back_inserter(dims));
    input.is_packed = !suits_bulk_engine(element, dims, tiling.flow, facts);
    const bool may_pack = input.rows == no_axis && members_of(dims_in(element, tiling.flow)).size() <= bulk_rank &&
                          terms_of_first_product(tiling) > worth_a_launch;
    if (dims.size() == (input.rows == no_axis ? 1 : 2) && (!input.is_packed || may_pack))
      inputs.push_back(std::move(input));
  };
  const auto add = [&](const Expr& expr, std::size_t rows, std::size_t columns) {
    if (!expr || columns == no_axis) return;
    // Only the few tiles on its edge read what a mask's bounds are made of.
    const Expr inside = rewrite(expr, [&](const Expr& node) {
      return node->op == Op::select && all_bound_tiles(node->args[0], tiling) ? node->args[1] : node;
    });
    visit(inside, [&](const Expr& node) {
      if (node->op == Op::load) add_element(node, rows, columns);
    });
  };
  for (const std::size_t at : members_of(tiling.live)) {
    const TileValue& value = tiling.flow.values[at];
    add(value.kind == TileValue::Kind::product ? value.epilogue : value.term, tiling.tasks[at].rows,
        tiling.tasks[at].columns);
  }
  for (const TiledProduct& product : tiling.products) {
    if (!product.on_chip[0]) continue;
    const std::size_t rows = product.source_rows[0];
    add(product.form.operands[0].factor, rows,
        rows == product.depth ? tiling.tasks[product.value].rows : product.depth);
  }
  for (StagedInput& input : inputs) find_readers(tiling, input);
  return inputs;
}

int loops_reading(const StagedInput& input, const Nesting& nesting) {
  using Kind = PlanStep::Kind;
  const auto reads = [&](const PlanStep& step) {
    const bool works = step.kind == Kind::update || step.kind == Kind::prepare || step.kind == Kind::store;
    return step.kind == Kind::finish ? has(input.finishes, step.item) : works && has(input.updates, step.item);
  };
  int loops = 0;
  visit(nesting.steps, [&](const PlanStep& step) { loops += std::ranges::any_of(step.body, reads) ? 1 : 0; });
  return loops;
}

}  // namespace warploom
