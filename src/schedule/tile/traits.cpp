#include "schedule/tile/traits.h"

#include <algorithm>
#include <numeric>

#include "analysis/statements.h"
#include "common/decoding.h"
#include "common/facts.h"
#include "ir/linear.h"
#include "schedule/tile/factors.h"
#include "schedule/tile/gathers.h"
#include "schedule/tile/packing.h"
#include "schedule/tile/windows.h"

namespace warploom {
namespace {

/// For each element of a factor that is decoded two at a time.
constexpr int operations_in_pairs = 3;

/// A frame over made-up variables, which is all that questions about alignment need.
struct Trial {
  Frame frame;
  TileScope scope;
  std::array<std::string, 3> axes = {"a row", "a column", "a term"};
  std::int64_t pool = 1;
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
  trial.pool *= pool_of(group);
  add_axis(trial.scope, {axis, extent});
  place_group(trial.frame, group, boxes, origins, variable(axis, Type::i32));
}

bool is_bulk(const View& view, const Buffer& array, const Trial& trial, const std::array<std::size_t, 2>& groups,
             const Facts& facts) {
  if (!facts.target->bulk_copy) return false;
  const auto dimensions =
      (groups[1] == depth_group ? bulk_dimensions : bulk_store_dimensions)(view, array, trial.scope);
  if (!dimensions) return false;
  std::int64_t elements = groups[1] == depth_group ? 1 : trial.pool;
  for (const BulkDimension& dimension : *dimensions) {
    if (!dimension.shifts && range_of(dimension.stride, facts.ranges).high < 0) return false;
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
    for (const Expr& subscript : element->args) {
      const std::string& index = (group == depth_group ? form.depth : form.sides.at(group))[0].name;
      std::int64_t page = 0;
      visit(subscript, [&](const Expr& node) {
        if (node->op == Op::load) page = std::gcd(page, period_along(node, index));
      });
      traits.page += page;
    }
    if ((group == depth_group ? form.depth : form.sides.at(group))[0].name != inner) continue;
    traits.inner = group;
    const std::int64_t row_bytes =
        (group == depth_group ? form.depth : form.sides.at(group))[0].size * bytes_of(array.type);
    traits.splits_sectors = row_bytes < 128 && row_bytes % 32 != 0;
    const std::string& axis = trial.axes.at(group);
    const bool is_row = clip_of_row(view, array, axis, trial.scope).has_value();
    for (std::int64_t width = facts.target->vector_bytes / bytes_of(array.type); width > 1; width /= 2) {
      if (!is_aligned_run(view.element, array, axis, width, trial.scope) ||
          !clip_of_run(view.where, axis, width, trial.scope))
        continue;
      traits.run_bytes = width * bytes_of(array.type);
      break;
    }
    // Rows that are shifted into place must be evenly spaced.
    traits.in_rows = is_row && (is_grid(view.element, trial.scope) || (is_gather(element) && traits.run_bytes >= 8));
  }
  traits.bulk = traits.bulk && traits.inner.has_value();
  return traits;
}

/// How many elements a subscript names, if no two values of its indices name the same; else 1.
std::int64_t reach_of(const Expr& subscript, const TileForm& form) {
  const Linear linear = linear_form(subscript);
  double span = 1;
  double points = 1;
  for (const Group* group : {&form.batch, form.sides.data(), &form.sides[1], &form.depth}) {
    for (const FormIndex& index : *group) {
      const auto step = static_cast<double>(std::abs(coefficient_of(linear, index.name)));
      span += step * static_cast<double>(index.size - 1);
      points *= step == 0 ? 1 : static_cast<double>(index.size);
    }
  }
  return span >= points ? static_cast<std::int64_t>(std::min(points, 0x1p40)) : 1;
}

/// Indices that share a subscript, as a convolution's do, move over the same elements.
double bytes_in(const Expr& expr, const TileForm& form) {
  double total = 0;
  visit(expr, [&](const Expr& node) {
    if (node->op != Op::load) return;
    double bytes = bytes_of(node->type);
    // The digits of one index, as in `w[k // 3, k % 3]`, reach no more elements than it has values.
    double most = bytes;
    for (const Group* group : {&form.batch, form.sides.data(), &form.sides[1], &form.depth}) {
      for (const FormIndex& index : *group) {
        most *= mentions(node, index.name) ? static_cast<double>(index.size) : 1;
        const std::int64_t period = is_gather(node) ? period_along(node, index.name) : 0;
        bytes *= period > 0 ? static_cast<double>(divide_up(index.size, period)) : 1;
      }
    }
    for (const Expr& subscript : is_gather(node) ? std::vector<Expr>() : node->args) {
      std::int64_t longest = 1;
      for (const Group* group : {&form.batch, form.sides.data(), &form.sides[1], &form.depth}) {
        for (const FormIndex& index : *group) {
          const std::int64_t period = period_along(subscript, index.name);
          longest = std::max(longest, period == 0 ? 1 : index.size / period);
        }
      }
      bytes *= static_cast<double>(std::max(longest, reach_of(subscript, form)));
    }
    total += std::min(bytes, is_gather(node) ? bytes : most);
  });
  return total;
}

double bytes_of_arrays(const Expr& expr, const Facts& facts, const Integers& values) {
  double total = 0;
  visit(expr, [&](const Expr& node) {
    if (node->op == Op::load)
      total += static_cast<double>(estimate(span_of(facts.buffers.at(node->name)), values)) * bytes_of(node->type);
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

/// The factor at the first term of a word, which settles any choice between that word's fields.
Expr at_first_of_word(const Operand& operand, const TileForm& form) {
  const Expr term = variable(form.depth[0].name);
  // Tiles hold what is gathered, so its guards are no part of the arithmetic.
  const Expr bare = rewrite(operand.factor, [](const Expr& node) {
    const Expr element = gather_in(node).element;
    return element ? element : node;
  });
  return simplify(substitute(bare, {{term->name, term * operand.packing}}), {{term->name, {0, small_limit}}});
}

/// For each element. What does not depend on the raw load, as a scale does not, is worked out once for many.
int operations_of(const Operand& operand) {
  std::vector<Expr> seen;
  int operations = 2;
  visit(operand.factor, [&](const Expr& node) {
    if (!contains(node, [&](const Expr& part) { return part == operand.raw; }) || std::ranges::count(seen, node) > 0)
      return;
    std::vector<Expr> leaves;
    for (const Expr& arg : seen.emplace_back(node)->args) leaves.push_back(variable("an operand", arg->type));
    operations += cost_of(with_args(node, std::move(leaves)));
  });
  return operations;
}

bool is_joined(const TileForm& form, const Operand& operand) {
  return form.depth[0].pitch != 0 || form.sides.at(operand.side)[0].pitch != 0;
}

/// Whether the side leads with a few elements that lie between the steps of the other side's first index in the
/// result, as the residues of a transposed convolution do.
bool is_residue(const TileForm& form, std::size_t side) {
  if (form.results.empty()) return false;
  const Expr& target = form.results[0].target;
  const FormIndex& inner = form.sides.at(side)[0];
  return inner.size * bytes_of(target->type) < bulk_alignment &&
         std::ranges::any_of(
             target->args,
             [&](const Expr& subscript) {
               return mentions(subscript, inner.name) &&
                      coefficient_of(linear_form(subscript), form.sides.at(1 - side)[0].name) > 0;
             });
}

/// A window's rows are never contiguous, so an operand that has one is repacked along the other group.
void add_packing(Traits& traits, const TileForm& form, const Operand& operand, const Facts& facts) {
  if (traits.inner == operand.side && is_residue(form, operand.side)) traits = {.run_bytes = bytes_of(form.type)};
  if (is_joined(form, operand) || (form.spreads_depth && traits.inner != operand.side)) traits = {};
  const bool has_windows = !windows_of(form, operand).empty();
  if (!has_windows && packed_rank(form, operand) <= bulk_rank) return;
  const Packing packing = packing_of(form, operand, !form.spreads_depth, 1, facts);
  traits.packs_for_bulk = packing.suits_bulk;
  if (!has_windows && packing.shape.size() == packing.loops.size()) return;
  for (const Expr& subscript : packing.read) traits.windows = (traits.windows * 31 + subscript->hash) | 1;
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
  if (expr->op == Op::select) {
    std::array<std::vector<Expr>, 2> arms;
    for (std::size_t arm = 0; arm < 2; ++arm) add_sure_loads(expr->args[arm + 1], form, arms.at(arm));
    for (const Expr& load : arms[0]) {
      if (std::ranges::count(arms[1], load) > 0) add_sure_loads(load, form, loads);
    }
  }
  for (std::size_t at = 0; at < (is_lazy ? 1 : expr->args.size()); ++at) add_sure_loads(expr->args[at], form, loads);
}

std::vector<Expr> epilogue_loads(const TileForm& form) {
  std::vector<Expr> loads;
  for (const Store& result : form.results) add_sure_loads(result.value, form, loads);
  std::erase_if(loads,
                [&](const Expr& load) { return !mentions(load, form.sides[0]) && !mentions(load, form.sides[1]); });
  return loads;
}

FormTraits orders_of(const TileForm& form, const Facts& facts) {
  const auto order_of = [&](const Expr& element, std::size_t side) {
    const bool leads = element && contiguous_index(element, form, facts) == form.sides.at(side)[0].name;
    return leads ? Traits{.inner = side, .interleaves = is_residue(form, side)} : Traits();
  };
  FormTraits traits;
  for (const Operand& operand : form.operands) {
    const Traits own =
        order_of((operand.raw ? staged_form(form, operand).operands[0] : operand).source.element, operand.side);
    traits.operands.push_back(own.interleaves ? Traits() : own);
  }
  for (const Store& result : form.results) {
    const Traits columns = order_of(result.target, 1);
    traits.results.push_back(columns.inner ? columns : order_of(result.target, 0));
  }
  return traits;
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
      measure(traits.operands[at], (operand.raw ? staged_form(form, operand).operands[0] : operand).source.element);
    // The digits of a joined index do not tell how much of an array they reach.
    if (is_joined(form, operand)) traits.operands[at].bytes = bytes_of_arrays(operand.factor, facts, values);
    if (traits.operands[at].windows == 0) continue;
    traits.operands[at].packed_elements = 1;
    for (const FormIndex& loop : packing_of(form, operand, !form.spreads_depth, 1, facts).loops)
      traits.operands[at].packed_elements *= static_cast<double>(estimate(loop.extent, values));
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
      std::array<Boxes, 2> sides = side_boxes;
      sides.at(operand.side)[0] = divide_up(sides.at(operand.side)[0], operand.side_packing);
      own = traits_of_read(staged.operands[0], staged, trial_of(staged, sides, boxes, facts), facts);
      const auto decoding =
          facts.target->pair_arithmetic ? decoding_of(at_first_of_word(operand, form), facts.ranges) : std::nullopt;
      own.operations = decoding ? operations_in_pairs : operations_of(operand);
    }
    add_packing(own, form, operand, facts);
    own.bytes = bytes_in(operand.factor, form);
  }
  for (const Store& result : form.results) {
    const View view = point_view(result.target, form, trial.frame, trial.scope.ranges);
    traits.results.push_back(traits_of(result.target, view, form, trial, {0, 1}, facts));
    Traits& own = traits.results.back();
    own.bytes = bytes_in(result.target, form);
    own.interleaves = own.inner && is_residue(form, *own.inner);
    // A bulk store cannot start before its array.
    own.bulk = own.bulk && !form.stored;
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
