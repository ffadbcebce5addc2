#include "schedule/tile/frame.h"

#include <algorithm>

namespace warploom {
namespace {

/// Tries every way to give `extent` to the indices from `at` on: powers of two, and the rest to the last that takes
/// any.
void search_boxes(const Group& group, std::size_t at, std::int64_t extent, std::int64_t least, Boxes& boxes,
                  Boxes& best) {
  boxes[at] = extent;
  if (best.empty() || tile_count(group, boxes) < tile_count(group, best)) best = boxes;
  constexpr std::size_t most_boxed = 4;
  for (std::int64_t box = extent & -extent; box >= least && at + 1 < std::min(group.size(), most_boxed); box /= 2) {
    if (box == extent) continue;
    boxes[at] = box;
    search_boxes(group, at + 1, extent / box, 1, boxes, best);
  }
  boxes[at] = 1;
}

Expr narrow_subscripts(const Expr& node, const Ranges& ranges) {
  if (node->op != Op::load) return node;
  std::vector<Expr> subscripts;
  for (const Expr& subscript : node->args) subscripts.push_back(simplify(cast(Type::i32, subscript), ranges));
  return with_args(node, std::move(subscripts));
}

/// `index // c` or `index % c`, where tiles start so evenly that a place in one never carries into its origin.
Expr digits_of_index(const Expr& expr, const Frame& frame, const Ranges& ranges) {
  const bool divides = expr->op == Op::floor_div || expr->op == Op::udiv;
  if ((!divides && expr->op != Op::floor_mod && expr->op != Op::umod) || expr->args[0]->op != Op::variable) return {};
  const auto found = frame.places.find(expr->args[0]->name);
  const std::int64_t divisor = as_integer(expr->args[1]).value_or(0);
  if (found == frame.places.end() || divisor < 1 || divisor > std::numeric_limits<std::int32_t>::max()) return {};
  const auto& [origin, within, box] = found->second;
  if (range_of(origin, ranges).multiple % box != 0) return {};
  if (divisor % box == 0) return divides ? udiv(origin, divisor) : umod(origin, divisor) + within;
  if (box % divisor != 0) return {};
  return divides ? udiv(origin, divisor) + udiv(within, divisor) : umod(within, divisor);
}

void add_new(std::vector<Expr>& conditions, const Expr& condition) {
  for (const Expr& term : conjuncts(condition)) {
    if (std::ranges::find(conditions, term) == conditions.end()) conditions.push_back(term);
  }
}

}  // namespace

std::int64_t tile_count(const Group& group, const Boxes& boxes) {
  std::int64_t count = 1;
  for (std::size_t at = 0; at < group.size(); ++at) count *= divide_up(group[at].size, boxes[at]);
  return count;
}

Boxes boxes_for(const Group& group, std::int64_t extent, std::int64_t run) {
  Boxes boxes(group.size(), 1);
  Boxes best;
  search_boxes(group, 0, extent, run, boxes, best);
  return best;
}

void place_group(Frame& frame, const Group& group, const Boxes& boxes, const std::vector<Expr>& origins,
                 const Expr& axis, bool may_overrun) {
  std::int64_t extent = 1;
  for (const std::int64_t box : boxes) extent *= box;
  std::int64_t radix = 1;
  for (std::size_t at = 0; at < group.size(); ++at) {
    const FormIndex& index = group[at];
    Expr within = boxes[at] == 1 ? 0 : udiv(axis, radix);
    radix *= boxes[at];
    if (radix < extent) within = umod(within, boxes[at]);
    frame.places[index.name] = {origins[at], within, boxes[at]};
    frame.indices[index.name] = origins[at] + within;
    if (boxes[at] > 1 || index.merged || (may_overrun && at + 1 == group.size())) {
      frame.clips[index.name] = less(origins[at] + within, cast(Type::i32, index.extent));
    }
  }
}

Expr over_tiles(const Expr& expr, const Frame& frame, const Ranges& ranges, const Held& held) {
  if (!expr) return expr;
  const auto found = std::ranges::find(held, expr, &Held::value_type::first);
  if (found != held.end()) return found->second;
  if (const Expr digits = digits_of_index(expr, frame, ranges)) return cast(expr->type, digits);
  if (expr->args.empty()) return substitute(expr, frame.indices);
  std::vector<Expr> args;
  for (const Expr& arg : expr->args) args.push_back(over_tiles(arg, frame, ranges, held));
  return with_args(expr, std::move(args));
}

bool reads_at_each_point(const Expr& value, const Facts& facts) {
  return contains(value, [&](const Expr& node) {
    const bool moves = !std::ranges::all_of(node->args, [](const Expr& arg) { return as_integer(arg).has_value(); });
    return node->op == Op::call || (node->op == Op::load && facts.buffers.contains(node->name) && moves);
  });
}

Expr in_frame(const Expr& expr, const Frame& frame, const Ranges& ranges) {
  return rewrite(over_tiles(expr, frame, ranges, {}),
                 [&](const Expr& node) { return narrow_subscripts(node, ranges); });
}

Expr clip_of(const std::vector<const Group*>& groups, const Frame& frame) {
  std::vector<Expr> conditions;
  for (const Group* group : groups) {
    for (const FormIndex& index : *group) {
      if (frame.clips.contains(index.name)) conditions.push_back(frame.clips.at(index.name));
    }
  }
  return conditions.empty() ? Expr() : all_of(conditions);
}

View point_view(const Expr& element, const TileForm& form, const Frame& frame, const Ranges& ranges) {
  Group used;
  for (const Group* group : {&form.batch, form.sides.data(), &form.sides[1], &form.depth}) {
    std::ranges::copy_if(*group, std::back_inserter(used),
                         [&](const FormIndex& index) { return mentions(element, index.name); });
  }
  return {in_frame(element, frame, ranges), clip_of({&used}, frame)};
}

View operand_view(const View& source, const Buffer& array, const TileForm& form, const Frame& frame,
                  const Ranges& ranges) {
  const Expr element = in_frame(source.element, frame, ranges);
  std::vector<Expr> conditions;
  add_new(conditions, in_frame(source.where, frame, ranges));
  add_new(conditions, clip_of({&form.depth}, frame));
  for (const Group* group : {&form.batch, form.sides.data(), &form.sides[1]}) {
    for (const FormIndex& index : *group) {
      for (std::size_t at = 0; at < array.shape.size() && frame.clips.contains(index.name); ++at) {
        const Expr& subscript = source.element->args[at];
        if (subscript == variable(index.name)) {
          add_new(conditions, frame.clips.at(index.name));
        } else if (mentions(subscript, index.name)) {
          add_new(conditions,
                  both(less_equal(0, element->args[at]), less(element->args[at], cast(Type::i32, array.shape[at]))));
        }
      }
    }
  }
  return {element, conditions.empty() ? Expr() : all_of(conditions)};
}

}  // namespace warploom
