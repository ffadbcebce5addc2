#include <algorithm>
#include <utility>

#include "schedule/builder/product_step.h"
#include "schedule/tile/gathers.h"
#include "schedule/tile/traits.h"

namespace warploom {
namespace {

/// Reads a tile of `element` straight into registers, along those of `axes` that move it.
Expr read_tile(LaunchBuilder& builder, Block& block, const Expr& element, const TileForm& form, const Frame& frame,
               std::vector<Expr> axes) {
  const View gather = gather_in(element);
  View view = point_view(gather.element ? gather.element : element, form, frame, builder.facts.ranges);
  const Expr guard = gather.element ? in_frame(gather.where, frame, builder.facts.ranges) : boolean(true);
  if (gather.element) view.where = view.where ? both(view.where, guard) : guard;
  const std::string stem = view.element->name + "_in";
  Substitution first;
  std::erase_if(axes, [&](const Expr& axis) {
    return !mentions(view.element, axis->name) && !mentions(guard, axis->name) && (first[axis->name] = 0);
  });
  const Expr where = substitute(view.where, first);
  if (axes.empty()) {
    const Expr value = where ? select(where, view.element, constant(element->type, 0)) : view.element;
    return cast(element->type, name_value(builder, block, stem, cast(wide(element->type), value)));
  }
  Expr held = declare_tile(builder, block, stem, element->type, Space::registers, axes);
  block.push_back({Copy{{held}, {view.element, where}}});
  return held;
}

/// What the factor reads beside its raw load.
std::vector<Expr> side_loads(const Operand& operand, const TileForm& form) {
  const Expr raw = variable("the raw load", operand.raw->type);
  const Expr rest = rewrite(operand.factor, [&](const Expr& node) { return node == operand.raw ? raw : node; });
  std::vector<Expr> loads = sure_gathers_in(rest);
  add_sure_loads(rest, form, loads);
  // A table of codes is read at places that the raw load names.
  std::erase_if(loads, [&](const Expr& load) { return mentions(load, raw->name); });
  return loads;
}

std::vector<Expr> sure_loads(const Expr& expr, const TileForm& form) {
  std::vector<Expr> loads;
  add_sure_loads(expr, form, loads);
  return loads;
}

/// `value` for the points that exist, and zero for the others.
Expr clipped(const Expr& inside, const Expr& value) {
  return inside ? select(inside, value, constant(value->type, 0)) : value;
}

Expr clip_for_memory(const LaunchBuilder& builder, const Expr& value, const std::vector<const Group*>& sides) {
  return reads_at_each_point(value, builder.facts) ? clip_of(sides, builder.frame) : Expr();
}

}  // namespace

Held hold_for_step(LaunchBuilder& builder, const ProductStep& step, std::size_t at, Products& products) {
  const TileForm& form = step.form;
  const Operand& operand = form.operands[at];
  const Expr& side = step.axes.at(side_of(step.choice, operand.side));
  Held held;
  for (const Expr& element : side_loads(operand, form)) {
    if (mentions(in_frame(element, builder.frame, builder.facts.ranges), step.depth->name)) continue;
    Block& block = mentions(element, form.depth) ? products.step : products.before;
    held.emplace_back(element, read_tile(builder, block, element, form, builder.frame, {side, step.depth}));
  }
  return held;
}

Block compute_slice(LaunchBuilder& builder, const ProductStep& step, std::size_t at, Held held, const Slice& slice,
                    const Expr& into) {
  const TileForm& form = step.form;
  const Operand& operand = form.operands[at];
  const Expr& tile = step.tiles[at];
  const std::vector<Expr> axes = {into->args[0], slice.axis};
  Frame frame = builder.frame;
  const Expr origin = frame.places.at(form.depth[0].name).origin + slice.first;
  place_group(frame, {form.depth[0]}, {slice.extent}, {origin}, slice.axis);

  Block block;
  Expr raw = with_args(tile, {udiv(axes[0], operand.side_packing), udiv(slice.first + slice.axis, operand.packing)});
  const bool is_packed = operand.packing * operand.side_packing > 1;
  if (!is_packed) {
    const Expr copied = declare_tile(builder, block, operand.name + "_raw", tile->type, Space::registers, axes);
    block.push_back({Copy{{copied}, {std::exchange(raw, copied)}}});
  }
  held.emplace_back(operand.raw, raw);
  for (const Expr& element : side_loads(operand, form)) {
    if (std::ranges::count(held, element, &Held::value_type::first) > 0) continue;
    held.emplace_back(element, read_tile(builder, block, element, form, frame, axes));
  }
  Expr value = over_tiles(operand.factor, frame, builder.facts.ranges, held);
  value = clipped(clip_for_memory(builder, value, {&form.sides.at(operand.side)}), value);
  // The tile holds zeros past the end, and a mere conversion keeps them.
  if (only_converts(operand) || step.has_whole_steps) {
    block.push_back({Map{{into}, value}});
    return block;
  }
  const Expr term_exists = frame.clips.at(form.depth[0].name);
  block.push_back({If{substitute(term_exists, {{slice.axis->name, slice.extent - 1}}),
                      {{Map{{into}, value}}},
                      {{Map{{into}, clipped(term_exists, value)}}}}});
  return block;
}

Factors hold_scale(LaunchBuilder& builder, const ProductStep& step, const Expr& scale, Block& block, Held& held) {
  const TileForm& form = step.form;
  // The scale is the same for all of a step's terms.
  Frame frame = builder.frame;
  place_group(frame, {form.depth[0]}, {1}, {frame.places.at(form.depth[0].name).origin}, 0);
  frame.clips.erase(form.depth[0].name);
  for (const Expr& element : sure_loads(scale, form)) {
    if (std::ranges::count(held, element, &Held::value_type::first) > 0) continue;
    held.emplace_back(element, read_tile(builder, block, element, form, frame, {step.axes[0], step.axes[1]}));
  }
  Factors parts = factors_of(scale);
  for (std::vector<Expr>* list : {&parts.factors, &parts.divisors}) {
    for (Expr& part : *list) {
      const Expr value = over_tiles(part, frame, builder.facts.ranges, held);
      const Expr inside = clip_for_memory(builder, value, {form.sides.data(), &form.sides[1]});
      const Substitution corner = {{step.axes[0]->name, 0}, {step.axes[1]->name, 0}};
      // What is the same for the whole tile is read once, and ahead of the product.
      part = inside && substitute(value, corner) == value
                 ? name_value(builder, block, "scale", clipped(substitute(inside, corner), value))
                 : clipped(inside, value);
    }
  }
  return parts;
}

}  // namespace warploom
