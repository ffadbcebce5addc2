#pragma once

#include <cstdint>
#include <vector>

namespace warploom {

/// What a digit of a coordinate selects.
enum class Place : std::uint8_t {
  warp,    ///< A warp. In shared memory: each such group of warps has the remaining digits to itself.
  lane,    ///< A lane of a warp.
  slot,    ///< An element of a thread's register array.
  byte,    ///< An offset in shared memory.
  opaque,  ///< A position in a library's fragment, of which each thread holds `stride` slots; see `Atom::opaque`.
};

/// `lane 8:4`: a digit of 8 values, 4 lanes apart.
struct Digit {
  Place place = Place::slot;
  std::int64_t size = 1;
  std::int64_t stride = 1;
  bool operator==(const Digit&) const = default;
};

/// `xor 7..10 into 4..7`: `bits` bits of a byte offset, starting at `from`, are xored into those starting at `into`.
struct Swizzle {
  int bits = 0;
  int from = 0;
  int into = 0;
  bool operator==(const Swizzle&) const = default;
};

/// Where each element of a tile lives: each dimension is a mixed-radix number, most significant digit first.
/// Warps and lanes that no digit tells apart hold duplicates.
///
///   layout (warp 8:1, slot 2:2, lane 8:4) (slot 32:4, lane 4:1, slot 2:1)
///   layout (byte 128:128) (byte 64:2) xor 7..10 into 4..7
struct Layout {
  std::vector<std::vector<Digit>> dimensions;  ///< Empty until a pass has laid the tile out.
  Swizzle swizzle;
  bool operator==(const Layout&) const = default;
};

}  // namespace warploom
