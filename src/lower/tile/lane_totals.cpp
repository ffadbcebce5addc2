#include <algorithm>

#include "lower/tile/expand.h"

namespace warploom {
namespace {

bool reduces_into(const Stmt& stmt, const std::string& total, const TileLaunch& tiles) {
  const auto is_matrix = [&](const Expr& node) {
    return node->op == Op::load && buffer_of(tiles, node).layout.dimensions.size() > 1 &&
           buffer_of(tiles, node).space == Space::registers;
  };
  return any_statement({stmt}, [&](const Stmt& inner) {
    const auto* map = as<Map>(inner);
    return map != nullptr && map->combine && map->target.element->name == total && contains(map->value, is_matrix);
  });
}

/// Whether each lane may keep a total of its own terms through the statement. `op` is how it reduces, once known.
bool keeps_lanes_apart(const Stmt& stmt, const std::string& total, const TileLaunch& tiles, std::optional<Op>& op,
                       bool& scales) {
  const auto* map = as<Map>(stmt);
  if (map == nullptr) {
    const auto reads = [&](const Expr* expr) { return *expr && mentions(*expr, total); };
    return std::ranges::none_of(expressions_of(stmt), reads) &&
           std::ranges::all_of(blocks_of(stmt), [&](const Block* block) {
             return std::ranges::all_of(
                 *block, [&](const Stmt& inner) { return keeps_lanes_apart(inner, total, tiles, op, scales); });
           });
  }
  const Expr& target = map->target.element;
  if (target->name != total || (map->target.where && mentions(map->target.where, total))) return !touches(stmt, total);
  if (!map->combine) {
    scales = true;
    return !map->target.where && map->value->op == Op::mul && map->value->args[0] == target &&
           !mentions(map->value->args[1], total);
  }
  if (op.value_or(*map->combine) != map->combine || mentions(map->value, total)) return false;
  op = map->combine;
  return reduces_into(stmt, total, tiles);
}

void defer_in(Block& block, TileLaunch& tiles) {
  for (std::size_t at = 0; at < block.size(); ++at) {
    for (Block* inner : blocks_of(block[at])) defer_in(*inner, tiles);
    const auto* fill = as<Map>(block[at]);
    if (fill == nullptr || fill->combine || fill->target.where || fill->target.element->args.size() != 1) continue;
    const Expr total = fill->target.element;
    const auto declares = [&](const Stmt& stmt) {
      return as<Decl>(stmt) && as<Decl>(stmt)->buffer.name == total->name;
    };
    if (fill->value->op != Op::constant || at == 0 || !declares(block[at - 1])) continue;
    std::optional<Op> op;
    bool scales = false;
    auto end = block.begin() + static_cast<std::ptrdiff_t>(at) + 1;
    for (; end != block.end(); ++end) {
      auto [own_op, own_scales] = std::pair(op, scales);
      if (!keeps_lanes_apart(*end, total->name, tiles, own_op, own_scales)) break;
      std::tie(op, scales) = std::pair(own_op, own_scales);
    }
    if (!op || fill->value != identity_of(*op, total->type) || (scales && op != Op::add)) continue;
    if (std::any_of(end, block.end(), [&](const Stmt& stmt) { return reduces_into(stmt, total->name, tiles); }))
      continue;
    tiles.lane_totals[total->name];
    block.insert(end, effect(lanes_marker, {total}));
  }
}

}  // namespace

void defer_shuffles(TileLaunch& tiles) { defer_in(tiles.launch.body, tiles); }

}  // namespace warploom
