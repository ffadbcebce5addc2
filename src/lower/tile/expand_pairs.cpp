#include "common/decoding.h"
#include "lower/tile/expand.h"

namespace warploom {
namespace {

/// Two neighbouring values are rounded and packed by one instruction.
Block convert_pair(TileLaunch& tiles, const Expr& pair, const std::function<Expr(const Expr&)>& wide_value) {
  Buffer wide = {.name = "pair", .type = Type::f32, .shape = {2}, .space = Space::registers};
  Block block = {declare(tiles, wide)};
  const auto half = [&](const Expr& which) { return load(wide.name, Type::f32, {which}); };
  append(block, unrolled(tiles, "e", 2,
                         [&](const Expr& which) -> Block { return {{Store{half(which), wide_value(which)}}}; }));
  block.push_back(effect("convert_pair", {pair, half(0), half(1)}));
  return block;
}

Stmt widen(const TileLaunch& tiles, const Expr& pair, const Decoding& low, const Decoding& high) {
  if (low.bits != 0)
    return effect("widen_fields", {pair, low.word, low.shift, low.addend, high.word, high.shift, high.addend},
                  {low.bits});
  const Expr& byte = low.word;
  const bool in_words = byte->op == Op::load && high.word->name == byte->name &&
                        buffer_of(tiles, byte).space == Space::registers &&
                        slots_of(buffer_of(tiles, byte).layout) % 4 == 0;
  if (!in_words) return effect("widen_pair", {pair, byte, high.word});
  return effect("widen_bytes", {pair, address(byte->name, byte->type, {0}), byte->args[0], high.word->args[0]});
}

Block decode_pair(const TileLaunch& tiles, const Expr& pair, const Decoding& low, const Decoding& high) {
  Block block = {widen(tiles, pair, low, high)};
  if (low.scale) block.push_back(effect("scale_pair", {pair, low.scale, high.scale}));
  return block;
}

}  // namespace

Block expand_in_pairs(TileLaunch& tiles, const Map& map, const Spread& spread) {
  const Type type = map.value->type;
  if ((type != Type::f16 && type != Type::bf16) || map.value->op != Op::cast || map.value->args[0]->type != Type::f32 ||
      map.target.where || compacted(buffer_of(tiles, map.target.element).layout) != spread.layout ||
      slots_of(spread.layout) % 2 != 0) {
    return {};
  }
  return unrolled(tiles, "i", slots_of(spread.layout) / 2, [&](const Expr& index) {
    const auto value_at = [&](const Expr& value, const Expr& which) {
      return at_slot(tiles, value, spread, index * 2 + which);
    };
    const auto decoding_at = [&](int which) {
      return tiles.target->pair_arithmetic
                 ? decoding_of(simplify(value_at(map.value, which), tiles.scope.ranges), tiles.scope.ranges)
                 : std::nullopt;
    };
    const Expr pair = address_of(value_at(map.target.element, 0));
    const std::optional<Decoding> low = decoding_at(0);
    const std::optional<Decoding> high = low ? decoding_at(1) : std::nullopt;
    if (high && low->bits == high->bits && low->word->type == high->word->type && !low->scale == !high->scale)
      return decode_pair(tiles, pair, *low, *high);
    return convert_pair(tiles, pair, [&](const Expr& which) { return value_at(map.value->args[0], which); });
  });
}

}  // namespace warploom
