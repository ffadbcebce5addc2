#pragma once

#include "runtime/device.h"

namespace warploom::emulator {

/// What the emulator keeps in the bytes of an `EncodedTensorMap`.
struct BulkTensor {
  std::byte* address = nullptr;
  std::array<std::uint64_t, 5> extents = {};
  std::array<std::uint64_t, 5> byte_strides = {};
  std::array<std::uint16_t, 5> box = {};  ///< The elements taken.
  std::array<std::uint8_t, 5> steps = {};
  std::uint8_t rank = 0;
  std::uint8_t swizzle_bytes = 0;
  Type type = Type::none;
};

/// These throw an `Error` for whatever the driver's `cuTensorMapEncodeTiled` refuses.
EncodedTensorMap encode(const TensorMapShape& shape, void* address);
void repoint(EncodedTensorMap& map, void* address);

BulkTensor decode(const void* map);

}  // namespace warploom::emulator
