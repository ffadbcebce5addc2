#include "schedule/tile/traits.h"

#include <algorithm>
#include <numeric>

#include "analysis/statements.h"
#include "schedule/tile/factors.h"

namespace warploom {
namespace {

/// A frame over made-up variables, which is all that questions about alignment need.
struct Trial {
  Frame frame;
  TileScope scope;
  std::array<std::string, 3> axes = {"a row", "a column", "a term"};
};

void add_group(Trial& trial, const Group& group, const Boxes& boxes, const std::string& axis) {
  std::vector<Expr> origins;
  std::int64_t extent = 1;
  for (std::size_t at = 0; at < group.size(); ++at) {
    origins.push_back(variable("first " + group[at].name, Type::i32));
    trial.scope.locals.insert(origins.back()->name);
    trial.scope.ranges[origins.back()->name] = {0, 1 << 30, boxes[at]};
    extent *= boxes[at];
  }
  add_axis(trial.scope, {axis, extent});
  place_group(trial.frame, group, boxes, origins, variable(axis, Type::i32));
}

bool is_bulk(const View& view, const Buffer& array, const Trial& trial, const std::array<std::size_t, 2>& groups,
             const Facts& facts) {
  if (!facts.target->bulk_copy) return false;
  const auto dimensions =
      (groups[1] == depth_group ? bulk_dimensions : bulk_store_dimensions)(view, array, trial.scope);
  if (!dimensions) return false;
  std::int64_t elements = 1;
  for (const BulkDimension& dimension : *dimensions) {
    const Range stride = range_of(dimension.stride, facts.ranges);
    if (stride.high < 0) return false;
    elements *= dimension.size;
  }
  return elements == trial.scope.axes.at(trial.axes.at(groups[0])) * trial.scope.axes.at(trial.axes.at(groups[1]));
}

Traits traits_of(const Expr& element, const View& view, const TileForm& form, const Trial& trial,
                 const std::array<std::size_t, 2>& groups, const Facts& facts) {
  const Buffer& array = facts.buffers.at(element->name);
  Traits traits = {.run_bytes = bytes_of(array.type), .bulk = is_bulk(view, array, trial, groups, facts)};
  const std::string inner = contiguous_index(element, form, facts);
  for (const std::size_t group : groups) {
    if ((group == depth_group ? form.depth : form.sides.at(group))[0].name != inner) continue;
    traits.inner = group;
    const std::int64_t row_bytes =
        (group == depth_group ? form.depth : form.sides.at(group))[0].size * bytes_of(array.type);
    traits.splits_sectors = row_bytes < 128 && row_bytes % 32 != 0;
    const std::string& axis = trial.axes.at(group);
    traits.in_rows = is_grid(view.element, trial.scope) && clip_of_row(view, array, axis, trial.scope);
    for (std::int64_t width = facts.target->vector_bytes / bytes_of(array.type); width > 1; width /= 2) {
      if (!is_aligned_run(view.element, array, axis, width, trial.scope) ||
          !clip_of_run(view.where, axis, width, trial.scope))
        continue;
      traits.run_bytes = width * bytes_of(array.type);
      break;
    }
  }
  traits.bulk = traits.bulk && traits.inner.has_value();
  return traits;
}

/// Indices that share a subscript, as a convolution's do, move over the same elements.
double bytes_in(const Expr& expr, const TileForm& form) {
  double total = 0;
  visit(expr, [&](const Expr& node) {
    if (node->op != Op::load) return;
    double bytes = bytes_of(node->type);
    for (const Expr& subscript : node->args) {
      std::int64_t longest = 1;
      for (const Group* group : {&form.batch, form.sides.data(), &form.sides[1], &form.depth}) {
        for (const FormIndex& index : *group) {
          const std::int64_t period = period_along(subscript, index.name);
          longest = std::max(longest, period == 0 ? 1 : index.size / period);
        }
      }
      bytes *= static_cast<double>(longest);
    }
    total += bytes;
  });
  return total;
}

Trial trial_of(const TileForm& form, const std::array<Boxes, 2>& side_boxes, const Boxes& depth_boxes,
               const Facts& facts) {
  Trial trial;
  trial.scope.ranges = facts.ranges;
  add_group(trial, form.batch, Boxes(form.batch.size(), 1), "a batch");
  for (std::size_t side = 0; side < 2; ++side)
    add_group(trial, form.sides.at(side), side_boxes.at(side), trial.axes.at(side));
  add_group(trial, form.depth, depth_boxes, trial.axes[depth_group]);
  return trial;
}

Traits traits_of_read(const Operand& operand, const TileForm& form, const Trial& trial, const Facts& facts) {
  const Expr& element = operand.source.element;
  const View view =
      operand_view(operand.source, facts.buffers.at(element->name), form, trial.frame, trial.scope.ranges);
  return traits_of(element, view, form, trial, {operand.side, depth_group}, facts);
}

}  // namespace

void add_sure_loads(const Expr& expr, const TileForm& form, std::vector<Expr>& loads) {
  const auto is_data = [&](const Expr& node) {
    return node->op == Op::load || node->op == Op::call ||
           std::ranges::any_of(form.products, [&](const FormProduct& product) { return node == product.sum; });
  };
  if (expr->op == Op::load &&
      std::ranges::none_of(expr->args, [&](const Expr& arg) { return contains(arg, is_data); })) {
    if (std::ranges::find(loads, expr) == loads.end()) loads.push_back(expr);
    return;
  }
  const bool is_lazy = expr->op == Op::select || expr->op == Op::logical_and || expr->op == Op::logical_or;
  for (std::size_t at = 0; at < (is_lazy ? 1 : expr->args.size()); ++at) add_sure_loads(expr->args[at], form, loads);
}

std::vector<Expr> epilogue_loads(const TileForm& form) {
  std::vector<Expr> loads;
  for (const Store& result : form.results) add_sure_loads(result.value, form, loads);
  std::erase_if(loads,
                [&](const Expr& load) { return !mentions(load, form.sides[0]) && !mentions(load, form.sides[1]); });
  return loads;
}

void measure_rows(FormTraits& traits, const TileForm& form, const Facts& facts, const Integers& values) {
  const auto measure = [&](Traits& own, const Expr& element) {
    std::int64_t pitch = Range::unbounded;
    for (const Expr& stride : facts.buffers.at(element->name).strides) {
      const std::int64_t elements = std::abs(evaluate(stride, values).value_or(0));
      if (elements <= 1) continue;
      own.row_alignment = std::gcd(own.row_alignment, elements * bytes_of(element->type));
      pitch = std::min(pitch, elements * bytes_of(element->type));
    }
    own.straddles = own.bulk && own.row_alignment < 64 && pitch > 256;
  };
  for (std::size_t at = 0; at < form.operands.size(); ++at) {
    const Operand& operand = form.operands[at];
    if (operand.raw || operand.source.element)
      measure(traits.operands[at], operand.raw ? operand.raw : operand.source.element);
  }
  for (std::size_t at = 0; at < form.results.size(); ++at) measure(traits.results[at], form.results[at].target);
}

FormTraits traits_of(const TileForm& form, const std::array<Boxes, 2>& side_boxes, const Boxes& depth_boxes,
                     const Facts& facts) {
  const Trial trial = trial_of(form, side_boxes, depth_boxes, facts);
  FormTraits traits;
  for (const Operand& operand : form.operands) {
    Traits& own = traits.operands.emplace_back();
    if (operand.source.element) own = traits_of_read(operand, form, trial, facts);
    if (operand.raw) {
      const TileForm staged = staged_form(form, operand);
      Boxes boxes = depth_boxes;
      boxes[0] /= operand.packing;
      own = traits_of_read(staged.operands[0], staged, trial_of(staged, side_boxes, boxes, facts), facts);
      own.operations = 2 + cost_of(operand.factor);
    }
    own.bytes = bytes_in(operand.factor, form);
  }
  for (const Store& result : form.results) {
    const View view = point_view(result.target, form, trial.frame, trial.scope.ranges);
    traits.results.push_back(traits_of(result.target, view, form, trial, {0, 1}, facts));
    traits.results.back().bytes = bytes_in(result.target, form);
    visit(result.value, [&](const Expr& node) {
      traits.epilogue_operations += node->op >= Op::exp && node->op != Op::relu    ? 8
                                    : is_float(node->type) && node->op >= Op::cast ? 1
                                                                                   : 0;
    });
  }
  for (const Expr& element : epilogue_loads(form)) {
    const bool both_sides = mentions(element, form.sides[0]) && mentions(element, form.sides[1]);
    traits.epilogue_bytes.at(both_sides ? 2 : mentions(element, form.sides[0]) ? 0 : 1) += bytes_of(element->type);
  }
  return traits;
}

}  // namespace warploom
