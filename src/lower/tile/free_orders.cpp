#include "lower/tile/free_orders.h"

#include <algorithm>

#include "ir/digits.h"
#include "lower/tile/layouts.h"

namespace warploom {
namespace {

template <class Kind>
std::vector<const Kind*> all_of_kind(const TileLaunch& tiles) {
  std::vector<const Kind*> found;
  visit(tiles.launch.body, [&](const Stmt& stmt) {
    if (const auto* own = as<Kind>(stmt)) found.push_back(own);
  });
  return found;
}

/// The shared tile of bytes or of packed words that a register operand is worked out from; absent if there is none.
Expr narrow_source(const TileLaunch& tiles, const Expr& operand) {
  const std::vector<const Copy*> copies = all_of_kind<Copy>(tiles);
  Expr source;
  for (const Map* map : all_of_kind<Map>(tiles)) {
    if (map->target.element->name != operand->name) continue;
    visit(map->value, [&](const Expr& node) {
      if (node->op != Op::load || node->args.size() != 2) return;
      const auto fill =
          std::ranges::find(copies, node->name, [](const Copy* copy) { return copy->target.element->name; });
      const bool is_packed = buffer_of(tiles, node).space == Space::shared && is_integer(node->type);
      if (is_packed) source = node;
      if (!is_packed && fill != copies.end() && bytes_of(node->type) == 1 &&
          buffer_of(tiles, (*fill)->source.element).space == Space::shared)
        source = (*fill)->source.element;
    });
  }
  return source;
}

/// Whether the sums are only ever used whole, and never become an operand.
bool stay_sums(const TileLaunch& tiles, const Expr& sums) {
  std::set<std::string> derived = {sums->name};
  for (std::size_t known = 0; known != derived.size();) {
    known = derived.size();
    for (const Map* map : all_of_kind<Map>(tiles)) {
      if (mentions_any(map->value, derived)) derived.insert(map->target.element->name);
    }
  }
  const auto takes_them = [&](const Mma* mma) {
    return derived.contains(mma->a->name) || derived.contains(mma->b->name);
  };
  return std::ranges::none_of(all_of_kind<Mma>(tiles), takes_them);
}

bool is_side_free(const TileLaunch& tiles, const Mma& mma, std::size_t side) {
  const Expr& axis = mma.accumulator->args[side];
  const auto gains = [&](const Mma* other) {
    if (std::ranges::count(other->accumulator->args, axis) == 0) return true;
    const Expr source = narrow_source(tiles, side == 0 ? other->a : other->b);
    return source && inner_dimension(tiles, source->name) == 0 && other->accumulator->args == mma.accumulator->args &&
           stay_sums(tiles, other->accumulator);
  };
  // A chunk of the sums must be whole slots of each lane.
  const auto is_chunk = [&](const Expr& node) {
    return node->op == Op::load && buffer_of(tiles, node).space == Space::registers && node->args.size() == 2 &&
           node->args[1 - side] == mma.accumulator->args[1 - side] && node->args[side]->op != Op::variable &&
           buffer_of(tiles, node).shape == buffer_of(tiles, mma.accumulator).shape;
  };
  return std::ranges::all_of(all_of_kind<Mma>(tiles), gains) && !any_node(tiles.launch.body, is_chunk);
}

bool are_terms_free(const TileLaunch& tiles, const Mma& mma, const Atom& atom) {
  std::set<std::string> operands;
  for (const Mma* other : all_of_kind<Mma>(tiles)) {
    if (other->a->name == mma.a->name || other->b->name == mma.b->name)
      operands.insert({other->a->name, other->b->name});
  }
  bool gains = !tiles.target->matrix_load;
  for (const Map* map : all_of_kind<Map>(tiles)) {
    if (!operands.contains(map->target.element->name)) continue;
    const Expr source = narrow_source(tiles, map->target.element);
    const bool widens = source && bytes_of(source->type) == 1 && inner_dimension(tiles, source->name) == 1;
    // An operand that is made of other registers must keep their order, and so must those that it meets.
    if (!widens && contains(map->value, [&](const Expr& node) { return is_register_tile(tiles, node); })) return false;
    gains = gains || widens;
  }
  return gains && !atom.reads_shared && same_threads(atom.a.dimensions[1], atom.b.dimensions[1]);
}

}  // namespace

FreeOrders free_orders_of(const TileLaunch& tiles, const Mma& mma) {
  const Atom& atom = atom_named(*tiles.target, mma.atom);
  if (atom.opaque) return {};
  return {!atom.scalar && is_side_free(tiles, mma, 0), !atom.scalar && is_side_free(tiles, mma, 1),
          are_terms_free(tiles, mma, atom)};
}

}  // namespace warploom
