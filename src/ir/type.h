#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace warploom {

/// Within integers and within floats, a later type is at least as wide as an earlier one.
enum class Type : std::uint8_t {
  none,        ///< What a primitive with no result returns.
  tensor_map,  ///< A variable defined by a `TensorMap` statement.
  boolean,
  u8,
  i8,
  u16,
  i16,
  i32,
  u32,
  i64,
  u64,  ///< Held as the `i64` of the same bits.
  f8e4m3,
  f8e5m2,
  f16,
  bf16,
  tf32,  ///< Stored as an `f32` whose low 13 bits may be ignored.
  f32,
  f64,
};

std::string_view name_of(Type type);
std::optional<Type> type_named(std::string_view name);
int bytes_of(Type type);

inline bool is_float(Type type) { return type >= Type::f8e4m3; }
inline bool is_integer(Type type) { return type >= Type::u8 && type <= Type::u64; }
inline bool is_unsigned(Type type) {
  return type == Type::u8 || type == Type::u16 || type == Type::u32 || type == Type::u64;
}

/// The type that arithmetic on `type` is carried in: `f32` for narrower floats, `i32` for narrower integers, and `i64`
/// for `u32` and `u64`.
Type wide(Type type);

}  // namespace warploom
