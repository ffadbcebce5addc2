#include "schedule/tile/frame.h"

#include <algorithm>

#include "schedule/tile/gathers.h"

namespace warploom {
namespace {

/// The tiles that cover the group. Those that must be clipped inside a window are slower, and count double.
std::int64_t weighted_count(const Group& group, const Boxes& boxes) {
  return tile_count(group, boxes) * (divides_windows(group, boxes) ? 1 : 2);
}

/// Tries every way to give `extent` to the indices from `at` on: powers of two, and the rest to the last that takes
/// any.
void search_boxes(const Group& group, std::size_t at, std::int64_t extent, std::int64_t least, Boxes& boxes,
                  Boxes& best) {
  boxes[at] = extent;
  if (best.empty() || weighted_count(group, boxes) < weighted_count(group, best)) best = boxes;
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

std::int64_t tiles_in_rounds(std::int64_t tiles, std::int64_t rows, std::int64_t rounds) {
  // A range wastes half a tile on average, and at least one row makes a range that counts.
  const std::int64_t used = std::min(rows, rounds);
  return std::max(tiles + used / 2, used + tiles / 4);
}

bool divides_windows(const Group& group, const Boxes& boxes) {
  for (std::size_t at = 0; at < group.size(); ++at) {
    if (group[at].multiple % boxes[at] != 0) return false;
  }
  return true;
}

Boxes boxes_for(const Group& group, std::int64_t extent, std::int64_t run) {
  const Group tiled = without_pool(group);
  Boxes boxes(tiled.size(), 1);
  Boxes best;
  search_boxes(tiled, 0, std::max<std::int64_t>(extent / pool_of(group), 1), run, boxes, best);
  for (std::size_t at = tiled.size(); at < group.size(); ++at) best.push_back(group[at].size);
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
    const Expr origin = index.is_pooled ? 0 : origins[at];
    frame.places[index.name] = {origin, within, boxes[at]};
    frame.indices[index.name] = origin + within;
    if (index.is_pooled) continue;
    const bool is_even = boxes[at] == 1 || (index.multiple != 0 && index.multiple % boxes[at] == 0);
    if (!is_even || index.merged || (may_overrun && at + 1 == origins.size())) {
      frame.clips[index.name] = less(origin + within, cast(Type::i32, index.extent));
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

Expr clip_of_results(const TileForm& form, const Frame& frame, const Ranges& ranges) {
  Expr inside = clip_of({form.sides.data(), &form.sides[1]}, frame);
  if (!form.stored) return inside;
  const Expr stored = in_frame(form.stored, frame, ranges);
  return inside ? both(inside, stored) : stored;
}

View point_view(const Expr& element, const TileForm& form, const Frame& frame, const Ranges& ranges) {
  Group used;
  Group unused;
  for (const Group* group : {&form.batch, form.sides.data(), &form.sides[1], &form.depth}) {
    for (const FormIndex& index : *group) (mentions(element, index.name) ? used : unused).push_back(index);
  }
  std::vector<Expr> conditions = conjuncts(clip_of({&used}, frame));
  for (const Expr& condition : conjuncts(form.stored)) {
    if (!mentions(condition, unused) && !mentions(element, form.depth))
      conditions.push_back(in_frame(condition, frame, ranges));
  }
  return {in_frame(element, frame, ranges), conditions.empty() ? Expr() : all_of(conditions)};
}

View operand_view(const View& source, const Buffer& array, const TileForm& form, const Frame& frame,
                  const Ranges& ranges) {
  if (is_gather(source.element)) return gathered_view(source, array, form, frame, ranges);
  const Expr element = in_frame(source.element, frame, ranges);
  std::vector<Expr> conditions;
  add_new(conditions, in_frame(source.where, frame, ranges));
  // An index that has one value in a tile never overruns. Its clip only tells how long an axis of its own is.
  Group terms = form.depth;
  std::erase_if(terms, [&](const FormIndex& index) {
    return frame.places.contains(index.name) && frame.places.at(index.name).box == 1 &&
           std::ranges::count(source.element->args, variable(index.name)) == 0;
  });
  add_new(conditions, clip_of({&terms}, frame));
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
