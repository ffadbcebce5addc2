#include "ir/type.h"

#include <array>

namespace warploom {
namespace {

struct TypeRow {
  std::string_view name;
  int bytes;
};

/// In the order of `Type`.
constexpr auto type_rows = std::to_array<TypeRow>({{"none", 0},
                                                   {"tensor_map", 128},
                                                   {"bool", 1},
                                                   {"u8", 1},
                                                   {"i8", 1},
                                                   {"u16", 2},
                                                   {"i16", 2},
                                                   {"i32", 4},
                                                   {"u32", 4},
                                                   {"i64", 8},
                                                   {"u64", 8},
                                                   {"f8e4m3", 1},
                                                   {"f8e5m2", 1},
                                                   {"f16", 2},
                                                   {"bf16", 2},
                                                   {"tf32", 4},
                                                   {"f32", 4},
                                                   {"f64", 8}});

}  // namespace

std::string_view name_of(Type type) { return type_rows.at(static_cast<std::size_t>(type)).name; }

std::optional<Type> type_named(std::string_view name) {
  for (std::size_t row = 0; row < type_rows.size(); ++row) {
    if (type_rows.at(row).name == name) return static_cast<Type>(row);
  }
  return std::nullopt;
}

int bytes_of(Type type) { return type_rows.at(static_cast<std::size_t>(type)).bytes; }

Type wide(Type type) {
  if (is_float(type)) return type == Type::f64 ? Type::f64 : Type::f32;
  if (is_integer(type)) return type > Type::i32 ? Type::i64 : Type::i32;
  return type;
}

}  // namespace warploom
