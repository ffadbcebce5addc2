#pragma once

#include <string>
#include <string_view>

#include "runtime/tensor.h"

namespace warploom::cli {

/// How a file holds one element.
struct Encoding {
  enum class Kind : std::uint8_t { real, signed_integer, unsigned_integer, boolean, raw };
  Kind kind = Kind::real;
  int bytes = 4;
  Type real = Type::none;  ///< Which float, for `Kind::real`.
  bool big_endian = false;
};

/// An array inside the bytes of a file, which must outlive it.
struct StoredArray {
  Encoding encoding;
  Extents shape;
  bool column_major = false;
  std::string_view data;
};

/// The bytes that the shape needs. Throws an `Error` if that overflows.
std::size_t stored_bytes(const Encoding& encoding, const Extents& shape);

/// A dense array of `type`. Floats are rounded; a value that the type cannot hold is an `Error`.
/// `Type::none` asks for a float's own type, or `i64`.
Array convert(const StoredArray& stored, Type type);

/// The elements of a host tensor, dense and little-endian, as `type`.
std::string element_bytes(const Tensor& tensor, Type type);

}  // namespace warploom::cli
