#include "schedule/plan/tiling.h"

#include <algorithm>

#include "analysis/graph/conditions.h"
#include "analysis/terms.h"
#include "ir/traverse.h"
#include "schedule/plan/axes.h"
#include "schedule/plan/masks.h"
#include "schedule/tile/factors.h"
#include "schedule/tile/gathers.h"

namespace warploom {
namespace {

/// Adds the values that the expression reads to the task's sets.
void add_reads(const Expr& expr, const Flow& flow, const TileValue* reader, Bits& needs, Bits& follows) {
  if (!expr) return;
  visit(expr, [&](const Expr& node) {
    const auto at = value_in(node);
    if (!at) return;
    const bool is_running = reader != nullptr && reader->online == Online::restarted && reader->extreme == *at;
    (node == flow.values[*at].total && !is_running ? needs : follows) |= bit(*at);
  });
}

void link_tasks(Tiling& tiling) {
  const Flow& flow = tiling.flow;
  for (const TileValue& value : flow.values) {
    Task& task = tiling.tasks.emplace_back();
    add_reads(value.term, flow, &value, task.needs, task.follows);
    add_reads(value.initial, flow, nullptr, task.initial_needs, task.follows);
  }
  for (std::size_t at = 0; at < flow.outputs.size(); ++at) {
    const auto is_alike = [&](const OutputGroup& group) {
      return flow.outputs[group.outputs[0]].dims == flow.outputs[at].dims && !flow.outputs[at].store.combine;
    };
    const auto position =
        static_cast<std::size_t>(std::ranges::find_if(tiling.groups, is_alike) - tiling.groups.begin());
    if (position == tiling.groups.size()) {
      tiling.groups.emplace_back();
      tiling.tasks.emplace_back();
    }
    tiling.groups[position].outputs.push_back(at);
    Task& task = tiling.tasks[flow.values.size() + position];
    add_reads(flow.outputs[at].store.value, flow, nullptr, task.needs, task.follows);
  }
  for (Bits before = ~Bits{0}; before != tiling.live;) {
    before = tiling.live;
    for (std::size_t at = 0; at < tiling.tasks.size(); ++at) {
      const Task& task = tiling.tasks[at];
      if (is_output(tiling, at) || has(tiling.live, at)) tiling.live |= task.needs | task.initial_needs | task.follows;
    }
  }
}

Group untiled_dims(const Tiling& tiling, Bits axes) {
  Group dims;
  for (const std::size_t axis : members_of(axes & ~tiled_axes(tiling)))
    std::ranges::copy(tiling.axes[axis].dims, std::back_inserter(dims));
  return dims;
}

/// Takes the masks off a factor, also from inside a cast that only undoes a widening.
Masked peeled(const Expr& factor) {
  Masked masked = unmasked(factor, constant(factor->type, 0));
  if (masked.term->op != Op::cast) return masked;
  const Expr& inner = masked.term->args[0];
  const Masked more = peeled(inner);
  masked.conditions.insert(masked.conditions.end(), more.conditions.begin(), more.conditions.end());
  const Expr original = unwidened(more.term);
  masked.term = original->type == factor->type ? original : cast(factor->type, more.term);
  return masked;
}

/// Splits a factor that reads only memory into what is staged and the masks that are applied to its tiles.
Operand operand_of(const Masked& factor, std::size_t side, const Tiling& tiling, const Facts& facts, Expr& mask) {
  Expr converted = factor.term;
  while (converted->op == Op::cast) converted = Expr(converted->args[0]);
  const View plain = is_gather(converted) ? View{converted} : source_of(factor.term);
  std::vector<Expr> kept;
  if (plain.element) {
    const Expr padded =
        padded_load(plain.element, facts.buffers.at(plain.element->name), box_of(tiling.flow), facts.ranges);
    kept = unmasked(padded, constant(padded->type, 0)).conditions;
  }
  const std::vector<Expr> bounds = kept;
  std::vector<Expr> masks;
  for (const Expr& condition : factor.conditions) {
    if (as_integer(assuming(condition, bounds)) == 1) continue;
    (is_on_indices(condition, tiling) && !may_fault(factor.term) ? masks : kept).push_back(condition);
  }
  mask = masks.empty() ? Expr() : all_of(masks);
  TileForm own;
  add_operand(own, select(all_of(kept), factor.term, constant(factor.term->type, 0)), side);
  if (kept.size() == bounds.size()) own.operands[0].source = source_of(own.operands[0].factor);
  return own.operands[0];
}

/// Finds how threads hold what an operand is made of. Returns false if its values differ in that.
bool find_source(const Tiling& tiling, const Expr& factor, std::size_t side, TiledProduct& product) {
  Bits read = 0;
  add_reads(factor, tiling.flow, nullptr, read, read);
  const std::size_t rows = product.source_rows.at(side) = tiling.tasks[members_of(read)[0]].rows;
  const Bits shape = bit(axis_of_side(tiling, product, side)) | bit(product.depth);
  product.has_tile.at(side) = std::ranges::any_of(members_of(tiling.live), [&](std::size_t at) {
    const Task& task = tiling.tasks[at];
    return is_kind(tiling, at, TileValue::Kind::product) && task.rows == rows &&
           (bit(rows) | bit(task.columns)) == shape;
  });
  return std::ranges::all_of(members_of(read), [&](std::size_t at) { return tiling.tasks[at].rows == rows; });
}

std::optional<TiledProduct> product_for(const Tiling& tiling, std::size_t at, const Facts& facts) {
  const TileValue& value = tiling.flow.values[at];
  const Task& task = tiling.tasks[at];
  TiledProduct product = {.value = at, .depth = members_of(task.over & tiled_axes(tiling)).at(0)};
  TileForm& form = product.form;
  form = {.batch = untiled_dims(tiling, task.axes | task.over),
          .sides = {tiling.axes[task.rows].dims, tiling.axes[task.columns].dims},
          .depth = tiling.axes[product.depth].dims,
          .products = {{value.total, {0, 1}}}};
  std::array<Expr, 2> factors = value.factors;
  if (!has(axes_in(factors[0], tiling), task.rows)) std::swap(factors[0], factors[1]);
  product.on_chip = {reads_value(factors[0]), reads_value(factors[1])};
  std::array<Masked, 2> parts = {peeled(factors[0]), peeled(factors[1])};
  if (!product.on_chip[0] && !product.on_chip[1] && !may_fault(value.term)) {
    const auto [a, b, scale] = narrowed({value.total, parts[0].term, parts[1].term}, form.depth[0].name, *facts.target);
    // A scale behind a mask would meet the zeros that stand for the masked terms.
    if (!scale || (parts[0].conditions.empty() && parts[1].conditions.empty()))
      std::tie(parts[0].term, parts[1].term, form.products[0].scale) = std::tuple(a, b, scale);
  }
  // Bytes are widened only as far as the operand on chip that they meet.
  for (std::size_t side = 0; side < 2; ++side) {
    const Expr own = unwidened(parts.at(side).term);
    const Expr other = unwidened(parts.at(1 - side).term);
    if (!product.on_chip.at(side) || product.on_chip.at(1 - side) || own->type == other->type ||
        !holds_exactly(own->type, other->type))
      continue;
    factors.at(side) = select(all_of(parts.at(side).conditions), own, constant(own->type, 0));
    std::tie(parts.at(side).term, parts.at(1 - side).term) = std::pair(own, cast(own->type, cast(Type::f32, other)));
  }
  form.type = parts[0].term->type;
  if (parts[1].term->type != form.type) return std::nullopt;
  for (std::size_t side = 0; side < 2; ++side) {
    if (product.on_chip.at(side)) {
      form.operands.push_back({"terms", side, factors.at(side)});
      if (!find_source(tiling, factors.at(side), side, product)) return std::nullopt;
      continue;
    }
    form.operands.push_back(operand_of(parts.at(side), side, tiling, facts, product.masks.at(side)));
    find_raw(form, form.operands.back());
    find_gather(form.operands.back());
  }
  return product;
}

/// Blocks run at once, so an array that is written may be read only by the store to that very element, or as a staged
/// operand. The latter is safe only for some nestings.
bool find_rereads(Tiling& tiling) {
  const Flow& flow = tiling.flow;
  bool is_safe = true;
  const auto inspect = [&](const Expr& expr, const std::function<bool(const Expr&, const Expr&)>& allows) {
    if (!expr) return;
    visit(expr, [&](const Expr& node) {
      for (const FlowOutput& output : flow.outputs) {
        if (node->op == Op::load && node->name == output.store.target->name)
          is_safe = is_safe && allows(node, output.store.target);
      }
    });
  };
  const auto never = [](const Expr&, const Expr&) { return false; };
  const auto later = [&](const Expr& element, const Expr& target) {
    tiling.rereads.emplace_back(element, target);
    return true;
  };
  for (const OutputGroup& group : tiling.groups) {
    for (const std::size_t at : group.outputs) {
      inspect(flow.outputs[at].store.value, [&](const Expr& element, const Expr&) {
        return std::ranges::any_of(group.outputs,
                                   [&](std::size_t own) { return flow.outputs[own].store.target == element; });
      });
    }
  }
  for (const std::size_t at : members_of(tiling.live)) {
    const TileValue& value = flow.values[at];
    inspect(value.initial,
            [&](const Expr& element, const Expr& target) { return element == target && later(element, target); });
    if (value.kind != TileValue::Kind::product) inspect(value.term, never);
  }
  for (const TiledProduct& product : tiling.products) {
    inspect(product.form.products[0].scale, never);
    for (const Operand& operand : product.form.operands) {
      inspect(product.masks.at(operand.side), never);
      inspect(operand.factor, [&](const Expr& element, const Expr& target) {
        return element == operand.source.element && later(element, target);
      });
    }
  }
  return is_safe;
}

/// The depth of a shared sum must be the main rows, and the only axis that blocks share out but the sum lacks. Nothing
/// else may read its parts.
bool fits_shared_sum(const Tiling& tiling) {
  const std::optional<std::size_t> shared = shared_value(tiling);
  if (!shared) return true;
  const std::size_t rows = main_task(tiling).rows;
  const auto reads_it = [&](const Task& task) { return has(task.needs | task.initial_needs | task.follows, *shared); };
  const auto is_shared_out = [](const PlanAxis& axis) { return axis.is_tiled && axis.is_parallel; };
  // A part is repaired from the shared tiles, with nothing else at hand.
  const TileValue& value = tiling.flow.values[*shared];
  const Expr mask = all_of(unmasked(value.term, constant(value.term->type, 0)).conditions);
  const Operand& second = tiling.products[product_at(tiling, *shared)].form.operands[1];
  if (value.may_leak && (reads_value(mask) || may_fault(mask) || second.raw)) return false;
  return tiling.tasks[*shared].over == bit(rows) && tiling.axes[rows].is_parallel &&
         tiling.axes[rows].dims.size() == 1 && std::ranges::count_if(tiling.axes, is_shared_out) == 1 &&
         std::ranges::count_if(tiling.tasks, reads_it) == 1;
}

/// A round's range must lie along the rows of every output's tile, with nothing else in that axis.
bool fits_rounds(const Tiling& tiling) {
  if (!tiling.flow.rounds) return true;
  const Bits along = axes_in(variable(tiling.flow.rounds->range.index), tiling);
  const PlanAxis& axis = tiling.axes[members_of(along).at(0)];
  return axis.is_parallel && axis.dims.size() == 1 &&
         std::all_of(tiling.tasks.end() - std::ssize(tiling.groups), tiling.tasks.end(),
                     [&](const Task& task) { return has(along, task.rows); });
}

}  // namespace

std::optional<Tiling> tile_flow(Flow flow, const Facts& facts, const Integers& values) {
  Tiling tiling = {std::move(flow)};
  link_tasks(tiling);
  const std::vector<std::size_t> live = members_of(tiling.live);
  const auto is_product = [&](std::size_t at) { return is_kind(tiling, at, TileValue::Kind::product); };
  if (std::ranges::none_of(live, is_product) || !find_axes(tiling, facts, values)) return std::nullopt;
  for (std::size_t at = 0; at < tiling.tasks.size(); ++at) {
    const bool stores = is_output(tiling, at);
    tiling.tasks[at].axes = axes_of(
        tiling, stores ? tiling.flow.outputs[group_of(tiling, at).outputs[0]].dims : tiling.flow.values[at].dims);
    tiling.tasks[at].over = stores ? 0 : axes_of(tiling, tiling.flow.values[at].over);
  }
  if (!orient_tiles(tiling, facts)) return std::nullopt;
  for (const std::size_t at : live) {
    if (!is_product(at)) continue;
    std::optional<TiledProduct> product = product_for(tiling, at, facts);
    if (!product) return std::nullopt;
    tiling.products.push_back(std::move(*product));
  }
  for (std::size_t at = 0; at < tiling.groups.size(); ++at) {
    const Task& task = tiling.tasks[tiling.flow.values.size() + at];
    TileForm& form = tiling.groups[at].form;
    form = {.batch = untiled_dims(tiling, task.axes),
            .sides = {tiling.axes[task.rows].dims, task.columns == no_axis ? Group() : tiling.axes[task.columns].dims},
            .type = tiling.products[0].form.type};
    if (tiling.flow.rounds) form.rounds = tiling.flow.rounds->range;
    for (const std::size_t output : tiling.groups[at].outputs)
      form.results.push_back(tiling.flow.outputs[output].store);
  }
  if (!find_rereads(tiling) || !fits_rounds(tiling) || !fits_shared_sum(tiling)) return std::nullopt;
  // A tile that a leak has spoilt is computed again from memory, by plain reductions.
  const bool has_state =
      std::ranges::any_of(live, [&](std::size_t at) { return is_kind(tiling, at, TileValue::Kind::state); });
  if (may_leak(tiling) && (has_state || !tiling.rereads.empty())) return std::nullopt;
  return tiling;
}

Bits axes_of(const Tiling& tiling, Bits dims) {
  Bits axes = 0;
  for (std::size_t at = 0; at < tiling.axes.size(); ++at) axes |= (tiling.axes[at].dim_set & dims) != 0 ? bit(at) : 0;
  return axes;
}

Bits tiled_axes(const Tiling& tiling) {
  Bits axes = 0;
  for (std::size_t at = 0; at < tiling.axes.size(); ++at) axes |= tiling.axes[at].is_tiled ? bit(at) : 0;
  return axes;
}

std::vector<Index> box_of(const Flow& flow) {
  std::vector<Index> box;
  for (const FormIndex& dim : flow.dims) box.push_back({dim.name, dim.extent});
  return box;
}

std::size_t product_at(const Tiling& tiling, std::size_t value) {
  return std::ranges::find(tiling.products, value, &TiledProduct::value) - tiling.products.begin();
}

std::optional<std::size_t> shared_value(const Tiling& tiling) {
  const std::vector<TileValue>& values = tiling.flow.values;
  const auto shared = std::ranges::find_if(values, &TileValue::is_shared);
  return shared == values.end() ? std::nullopt : std::optional<std::size_t>(shared - values.begin());
}

bool may_leak(const Tiling& tiling) {
  return std::ranges::any_of(tiling.products, [&](const TiledProduct& product) {
    const TileValue& value = tiling.flow.values[product.value];
    return value.may_leak && !value.is_shared;
  });
}

}  // namespace warploom
