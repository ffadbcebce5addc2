#include <algorithm>

#include "lower/tile/expand.h"
#include "lower/tile/strategies.h"

namespace warploom {
namespace {

constexpr std::int64_t fragment_side = 16;
constexpr std::int64_t fragment_alignment = 32;

bool is_first_operand(const TileLaunch& tiles, const std::string& tile) {
  bool found = false;
  visit(tiles.launch.body, [&](const Stmt& stmt) {
    const auto* mma = as<Mma>(stmt);
    found |= mma != nullptr && mma->a->name == tile;
  });
  return found;
}

/// A library's B is k by n, where a tile is n by k.
std::int64_t is_column_major(const TileLaunch& tiles, const std::string& fragments) {
  bool depth_is_inner = true;
  visit(tiles.launch.body, [&](const Stmt& stmt) {
    const auto* copy = as<Copy>(stmt);
    if (copy == nullptr || copy->target.element->name != fragments) return;
    const Layout& layout = buffer_of(tiles, copy->source.element).layout;
    depth_is_inner = contiguous_dimension(layout) + 1 == layout.dimensions.size();
  });
  return depth_is_inner != is_first_operand(tiles, fragments) ? 1 : 0;
}

/// The elements between neighbours along `axis`, if one subscript is that axis plus an origin; else absent.
Expr stride_along(const Expr& element, const Buffer& array, const std::string& axis) {
  Expr stride;
  for (std::size_t at = 0; at < element->args.size(); ++at) {
    if (!mentions(element->args[at], axis)) continue;
    if (stride || mentions(simplify(element->args[at] - variable(axis, Type::i32)), axis)) return {};
    stride = strides_of(array)[at];
  }
  return stride;
}

/// Whether a clip that holds at a fragment's last element holds for all of it.
bool only_cuts_ends(const Expr& where, const Spread& spread) {
  return std::ranges::all_of(conjuncts(where), [&](const Expr& condition) {
    return std::ranges::all_of(spread.axes, [&](const std::string& axis) {
      if (!mentions(condition, axis)) return true;
      if (condition->op != Op::less) return false;
      const Expr margin = cast(Type::i32, condition->args[1] - condition->args[0]);
      return !mentions(simplify(margin + variable(axis, Type::i32)), axis);
    });
  });
}

/// Runs `body` with each fragment's first slot, and the axes' values at its first and last element.
Block for_each_fragment(TileLaunch& tiles, const Spread& spread,
                        const std::function<Block(const Expr&, const Substitution&, const Substitution&)>& body) {
  const std::int64_t slots = opaque_slots(spread.layout);
  return unrolled(tiles, "i", slots_of(spread.layout) / slots, [&](const Expr& index) {
    const auto corner = [&](std::int64_t within) {
      return axes_at(spread, coordinates_of(spread.layout, {tiles.warp, 0, index * slots, {within, within}}));
    };
    return body(index * slots, corner(0), corner(fragment_side - 1));
  });
}

}  // namespace

Block multiply_fragments(TileLaunch& tiles, const Mma& mma) {
  const std::vector<std::int64_t> orders = {is_column_major(tiles, mma.a->name), is_column_major(tiles, mma.b->name)};
  return for_each_atom(tiles, mma, [&](const AtomPosition& at) -> Block {
    return {effect("fragment_mma", {at.accumulator, at.a, at.b}, orders)};
  });
}

Block load_fragments(TileLaunch& tiles, const Copy& copy) {
  const Expr& held = copy.target.element;
  const Layout& layout = buffer_of(tiles, copy.source.element).layout;
  const std::size_t last = layout.dimensions.size() - 1;
  const Digits& lines = layout.dimensions[contiguous_dimension(layout) == last ? last - 1 : last];
  const char* primitive = is_first_operand(tiles, held->name) ? "fragment_load_a" : "fragment_load_b";
  return for_each_fragment(
      tiles, spread_of(tiles, held), [&](const Expr& slot, const Substitution& first, const Substitution&) -> Block {
        const Expr origin = in_shared(tiles, simplify(substitute(copy.source.element, first), tiles.scope.ranges));
        return {effect(
            primitive,
            {address(held->name, held->type, {slot}), address_of(origin), lines.back().stride / bytes_of(held->type)},
            {is_column_major(tiles, held->name)})};
      });
}

Block store_fragments(TileLaunch& tiles, const Copy& copy, const std::function<Block(const Expr&)>& elements) {
  const Expr& held =
      (buffer_of(tiles, copy.target.element).space == Space::registers ? copy.target : copy.source).element;
  const Spread spread = spread_of(tiles, held);
  const Buffer& array = buffer_of(tiles, copy.target.element);

  // The library's own store takes `f32`s, to a matrix with one unit stride, at an address aligned to 32 bytes.
  Expr leading;
  std::int64_t column_major = 0;
  for (std::size_t inner = 0; inner < 2 && array.space == Space::global && array.type == Type::f32; ++inner) {
    if (!is_aligned_run(copy.target.element, array, spread.axes[inner], 4, tiles.scope)) continue;
    leading = stride_along(copy.target.element, array, spread.axes[1 - inner]);
    column_major = inner == 0 ? 1 : 0;
  }
  if (!leading || !only_cuts_ends(copy.target.where, spread)) {
    return for_each_fragment(
        tiles, spread, [&](const Expr& slot, const Substitution&, const Substitution&) { return elements(slot); });
  }
  return for_each_fragment(
      tiles, spread, [&](const Expr& slot, const Substitution& first, const Substitution& last) -> Block {
        const Expr origin = address_of(substitute(copy.target.element, first));
        const Expr inside = copy.target.where ? substitute(copy.target.where, last) : boolean(true);
        const Expr addressable = both(less(0, leading), less(leading, 1 << 26));
        const Expr aligned = both(addressable, call("is_aligned", Type::boolean, {origin}, {fragment_alignment}));
        return {only_if(
            both(inside, aligned),
            {effect("fragment_store_accumulator",
                    {origin, address(held->name, held->type, {slot}), cast(Type::i32, leading)}, {column_major})},
            elements(slot))};
      });
}

}  // namespace warploom
