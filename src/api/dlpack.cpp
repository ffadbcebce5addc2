#include "api/dlpack.h"

#include <fmt/format.h>

#include <cstring>

#include "ir/error.h"

namespace warploom {
namespace {

// From DLPack 0.7, 0.8 and 1.1, which the installed header may predate.
constexpr std::uint8_t bool_code = 6;
constexpr std::uint8_t f8e4m3_code = 10;  // kDLFloat8_e4m3fn
constexpr std::uint8_t f8e5m2_code = 12;  // kDLFloat8_e5m2

struct TypeRow {
  Type type;
  std::uint8_t code;
  std::uint8_t bits;
};

constexpr auto type_rows = std::to_array<TypeRow>({{Type::bf16, kDLBfloat, 16},
                                                   {Type::f16, kDLFloat, 16},
                                                   {Type::f32, kDLFloat, 32},
                                                   {Type::f64, kDLFloat, 64},
                                                   {Type::i64, kDLInt, 64},
                                                   {Type::i32, kDLInt, 32},
                                                   {Type::i16, kDLInt, 16},
                                                   {Type::i8, kDLInt, 8},
                                                   {Type::u64, kDLUInt, 64},
                                                   {Type::u32, kDLUInt, 32},
                                                   {Type::u16, kDLUInt, 16},
                                                   {Type::u8, kDLUInt, 8},
                                                   {Type::boolean, bool_code, 8},
                                                   {Type::f8e4m3, f8e4m3_code, 8},
                                                   {Type::f8e5m2, f8e5m2_code, 8},
                                                   {Type::tf32, kDLFloat, 32}});

Type type_of(DLDataType type) {
  for (const TypeRow& row : type_rows) {
    if (row.code == type.code && row.bits == type.bits && type.lanes == 1) return row.type;
  }
  constexpr auto kinds = std::to_array<const char*>({"int", "uint", "float", "handle", "bfloat", "complex"});
  const std::string name = type.code < kinds.size() ? fmt::format("{}{}", kinds.at(type.code), type.bits)
                                                    : fmt::format("DLPack type {} of {} bits", type.code, type.bits);
  throw Error(fmt::format("arrays of {}{} are not supported", name, type.lanes == 1 ? "" : " vectors"));
}

Location location_of(const DLDevice& device) {
  // Read as a number, since newer producers have values that this header's enumeration lacks.
  std::int32_t kind = 0;
  std::memcpy(&kind, &device.device_type, sizeof kind);
  switch (kind) {
    case kDLCPU:
    case kDLCUDAHost:
    case kDLROCMHost: return {};
    case kDLCUDA:
    case kDLCUDAManaged: return {Platform::cuda, device.device_id};
    case kDLROCM: return {Platform::hip, device.device_id};
    default: throw Error(fmt::format("arrays on DLPack device type {} are not supported", kind));
  }
}

}  // namespace

Tensor from_dlpack(const DLTensor& tensor) {
  if (tensor.ndim < 0 || (tensor.ndim > 0 && tensor.shape == nullptr)) throw Error("a DLPack tensor has no shape");
  const auto rank = static_cast<std::size_t>(tensor.ndim);
  Tensor result = {.data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
                   .type = type_of(tensor.dtype),
                   .shape = Extents(std::span(tensor.shape, rank)),
                   .location = location_of(tensor.device)};
  result.strides = tensor.strides != nullptr ? Extents(std::span(tensor.strides, rank)) : dense_strides(result.shape);
  return result;
}

DLDevice dlpack_device(Location location) {
  if (location.platform == Platform::host) return {kDLCPU, 0};
  return {location.platform == Platform::cuda ? kDLCUDA : kDLROCM, location.ordinal};
}

}  // namespace warploom
