#include "sim/emulator/tensor_map.h"

#include <fmt/format.h>

#include <cstring>

#include "ir/error.h"

namespace warploom::emulator {
namespace {

static_assert(sizeof(BulkTensor) <= sizeof(EncodedTensorMap));

void require(bool holds, std::string_view rule, std::uint64_t value) {
  if (!holds) throw Error(fmt::format("emulator: invalid tensor map: {}, not {}", rule, value));
}

void check_axis(const TensorMapShape& shape, int axis) {
  const std::uint64_t extent = shape.extents[axis];
  const std::uint64_t stride = shape.byte_strides[axis];
  require(extent >= 1 && extent <= 1ULL << 32, "an extent must be 1 to 2^32", extent);
  require(shape.box[axis] >= 1 && shape.box[axis] <= 256, "a box must span 1 to 256 elements", shape.box[axis]);
  require(shape.steps[axis] >= 1 && shape.steps[axis] <= 8, "a step must be 1 to 8", shape.steps[axis]);
  if (axis > 0) {
    require(stride % 16 == 0 && stride < 1ULL << 40, "a stride must be a multiple of 16 bytes below 2^40", stride);
  }
}

void check_rows(const TensorMapShape& shape) {
  const std::uint64_t element = bytes_of(shape.type);
  const std::uint64_t row = shape.box[0] * element;
  const std::uint64_t swizzle = shape.swizzle_bytes;
  require(shape.byte_strides[0] == element, "the innermost stride must be one element", shape.byte_strides[0]);
  require(shape.steps[0] == 1, "the innermost step must be 1", shape.steps[0]);
  require(row % 16 == 0, "a box's rows must be a multiple of 16 bytes", row);
  require(swizzle == 0 || swizzle == 32 || swizzle == 64 || swizzle == 128, "the swizzle must be 0, 32, 64 or 128",
          swizzle);
  // The driver also takes shorter rows, but does not say where they go.
  require(swizzle == 0 || row == swizzle, "a box's rows must have as many bytes as its swizzle", row);
}

EncodedTensorMap pack(BulkTensor tensor, void* address) {
  const std::uintptr_t excess = reinterpret_cast<std::uintptr_t>(address) % 16;
  require(excess == 0, "the address modulo 16 must be 0", excess);
  tensor.address = static_cast<std::byte*>(address);
  EncodedTensorMap map{};
  std::memcpy(map.bytes.data(), &tensor, sizeof tensor);
  return map;
}

}  // namespace

EncodedTensorMap encode(const TensorMapShape& shape, void* address) {
  require(shape.rank >= 1 && shape.rank <= 5, "it must have 1 to 5 axes", shape.rank);
  BulkTensor tensor{.extents = shape.extents,
                    .byte_strides = shape.byte_strides,
                    .rank = static_cast<std::uint8_t>(shape.rank),
                    .swizzle_bytes = static_cast<std::uint8_t>(shape.swizzle_bytes),
                    .type = shape.type};
  for (int axis = 0; axis < shape.rank; ++axis) {
    check_axis(shape, axis);
    tensor.box[axis] = (shape.box[axis] + shape.steps[axis] - 1) / shape.steps[axis];
    tensor.steps[axis] = shape.steps[axis];
  }
  check_rows(shape);
  return pack(tensor, address);
}

void repoint(EncodedTensorMap& map, void* address) { map = pack(decode(&map), address); }

BulkTensor decode(const void* map) {
  BulkTensor tensor;
  std::memcpy(&tensor, map, sizeof tensor);
  return tensor;
}

}  // namespace warploom::emulator
