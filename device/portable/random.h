// Philox-4x32-10, which gives a block of four random words for each key and block number.
#pragma once

#include "numbers.h"

namespace wl {

//@ PhiloxBlock
struct PhiloxBlock {
  u32 a, b, c, d;
};

//@ multiply_to_64_bits
WL_INLINE void multiply_to_64_bits(u32 a, u32 b, u32& low, u32& high) {
  low = a * b;
  high = u32(u64(a) * b >> 32);
}

//@ philox_block
template <int Round = 0>
WL_INLINE PhiloxBlock philox_block(u64 key, PhiloxBlock x) {
  if constexpr (Round == 10) {
    return x;
  } else {
    PhiloxBlock next;
    multiply_to_64_bits(0xCD9E8D57u, x.c, next.b, next.a);
    multiply_to_64_bits(0xD2511F53u, x.a, next.d, next.c);
    next.a ^= x.b ^ (u32(key) + Round * 0x9E3779B9u);
    next.c ^= x.d ^ (u32(key >> 32) + Round * 0xBB67AE85u);
    return philox_block<Round + 1>(key, next);
  }
}
// A stream has 2^64 words, so a block's number has 62 bits.
WL_INLINE PhiloxBlock philox_block(i64 seed, u64 number) {
  return philox_block(u64(seed), PhiloxBlock{u32(number), u32(number >> 32) & 0x3FFFFFFFu, 0, 0});
}

//@ philox_words
// The word at `place` in the low half, and its neighbour in the high half.
WL_INLINE i64 philox_words(PhiloxBlock x, u32 place) {
  const u32 even = place & 2 ? x.c : x.a, odd = place & 2 ? x.d : x.b;
  return i64(u64(place & 1 ? even : odd) << 32 | (place & 1 ? odd : even));
}

//@ philox
WL_INLINE i64 philox(i64 seed, i64 counter) {
  return philox_words(philox_block(seed, u64(counter) >> 2), u32(counter));
}

//@ philox_near
// philox(seed, base + offset). Calls that differ only in a constant offset compute each block once between them.
template <int Aligned>
WL_INLINE i64 philox_near(i64 seed, i64 base, i32 offset) {
  const u64 number = u64(base) >> 2;
  const u32 place = (Aligned ? 0 : u32(base) & 3) + (offset & 3);
  const PhiloxBlock own = philox_block(seed, number + offset / 4);
  const PhiloxBlock next = philox_block(seed, number + (Aligned ? offset : offset + 3) / 4);
  const i64 within = philox_words(own, place), beyond = philox_words(next, place);
  return place < 4 ? within : beyond;
}

//@
}  // namespace wl
