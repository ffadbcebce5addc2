#include "common/realign.h"

#include <algorithm>

namespace warploom {

Block shift_words(const std::string& window, int words, const Expr& shift, int unit, const Expr& place,
                  const Expr& first) {
  const auto own = [&](int ahead) { return load(window, Type::i32, {first + place + ahead}); };
  const auto each = [&](int count, const Expr& value) -> Stmt {
    const auto bound = [&](int integer) { return constant(place->type, integer); };
    return {For{.index = place,
                .begin = bound(0),
                .end = bound(count),
                .step = bound(1),
                .body = {{Store{own(0), value}}},
                .unrolled = true}};
  };
  Block block;
  for (int step = words / 2; step * word_bytes >= std::max(unit, word_bytes); step /= 2)
    block.push_back(
        each(words + step, select(equal(binary(Op::bit_and, shift, step * word_bytes), 0), own(0), own(step))));
  if (unit >= word_bytes) return block;
  const Expr low = binary(Op::bit_and, cast(Type::i64, own(0)), 0xFFFFFFFF);
  const Expr pair = binary(Op::bit_or, binary(Op::shift_left, cast(Type::i64, own(1)), 32), low);
  const Expr bits = binary(Op::bit_and, shift, word_bytes - 1) * 8;
  block.push_back(each(words, cast(Type::i32, binary(Op::shift_right, pair, bits))));
  return block;
}

}  // namespace warploom
