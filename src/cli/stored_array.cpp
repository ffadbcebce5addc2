#include "cli/stored_array.h"

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <utility>

#include "ir/error.h"
#include "ir/number.h"

namespace warploom::cli {
namespace {

using Kind = Encoding::Kind;

std::uint64_t bits_at(const char* element, const Encoding& encoding) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, element, encoding.bytes);
  return encoding.big_endian ? __builtin_bswap64(bits) >> (64 - 8 * encoding.bytes) : bits;
}

template <class Number>
[[noreturn]] void refuse(Number value, Type type) {
  throw Error(fmt::format("it holds {}, which is not a value of type {}", value, name_of(type)));
}

void store_integer(std::int64_t value, Type type, std::byte* to) {
  if (is_float(type) ? overflows(type, static_cast<double>(value)) : wrap_to(type, value) != value) refuse(value, type);
  if (type == Type::u64 && value < 0) refuse(value, type);
  write_integer(type, to, value);
}

void store_real(double value, Type type, std::byte* to) {
  if (type == Type::f8e5m2 && std::isinf(value)) {
    *to = static_cast<std::byte>(encode(Type::f16, value) >> 8U);  // The type has infinities, but a cast saturates.
  } else if (is_float(type)) {
    if (overflows(type, value)) refuse(value, type);
    write_real(type, to, value);
  } else if (value == std::floor(value) && std::abs(value) < 0x1p63) {
    store_integer(static_cast<std::int64_t>(value), type, to);
  } else {
    refuse(value, type);
  }
}

void store(std::uint64_t bits, const Encoding& encoding, Type type, std::byte* to) {
  const int unused_bits = 64 - 8 * encoding.bytes;
  const bool is_u64 = encoding.kind == Kind::unsigned_integer && encoding.bytes == 8 && type == Type::u64;
  if (encoding.kind == Kind::raw || encoding.real == type || is_u64) {
    std::memcpy(to, &bits, encoding.bytes);
  } else if (encoding.kind == Kind::boolean) {
    store_integer(bits != 0 ? 1 : 0, type, to);
  } else if (encoding.kind == Kind::real) {
    store_real(decode(encoding.real, bits), type, to);
  } else if (encoding.kind == Kind::signed_integer) {
    store_integer(static_cast<std::int64_t>(bits << unused_bits) >> unused_bits, type, to);
  } else if (std::in_range<std::int64_t>(bits)) {
    store_integer(static_cast<std::int64_t>(bits), type, to);
  } else {
    store_real(static_cast<double>(bits), type, to);
  }
}

Type own_type(const Encoding& encoding) {
  if (encoding.kind == Kind::raw) return encoding.bytes == 1 ? Type::f8e4m3 : Type::bf16;
  return encoding.kind == Kind::real ? encoding.real : Type::i64;
}

/// The same memory, with the axes in the opposite order.
Tensor transposed(const Tensor& tensor) {
  Tensor result = tensor;
  for (std::size_t axis = 0, rank = tensor.shape.size(); axis < rank; ++axis) {
    result.shape[axis] = tensor.shape[rank - 1 - axis];
    result.strides[axis] = tensor.strides[rank - 1 - axis];
  }
  return result;
}

}  // namespace

std::size_t stored_bytes(const Encoding& encoding, const Extents& shape) {
  return byte_count(Type::i64, shape) / sizeof(std::int64_t) * encoding.bytes;
}

Array convert(const StoredArray& stored, Type type) {
  const Encoding& encoding = stored.encoding;
  if (type == Type::none) type = own_type(encoding);
  // This is how NumPy saves two types of ml_dtypes. It saves `float8_e5m2` as a float of one byte.
  const bool lacks_numpy_name = type == Type::bf16 || type == Type::f8e4m3;
  if (encoding.kind == Kind::raw && !(lacks_numpy_name && encoding.bytes == bytes_of(type))) {
    throw Error(fmt::format(
        "it holds raw {}-byte records, as NumPy saves bfloat16 and float8_e4m3fn, which cannot be read as {}",
        encoding.bytes, name_of(type)));
  }
  Array array = make_array(type, stored.shape);
  const char* from = stored.data.data();
  for_each_element(stored.column_major ? transposed(array.tensor) : array.tensor, [&](std::byte* to) {
    store(bits_at(from, encoding), encoding, type, to);
    from += encoding.bytes;
  });
  return array;
}

std::string element_bytes(const Tensor& tensor, Type type) {
  std::string bytes(byte_count(type, tensor.shape), '\0');
  if (type == tensor.type) {
    copy_elements({bytes.data(), type, tensor.shape, dense_strides(tensor.shape)}, tensor);
    return bytes;
  }
  char* to = bytes.data();
  for_each_element(tensor, [&](const std::byte* from) {
    write_real(type, to, read_real(tensor.type, from));
    to += bytes_of(type);
  });
  return bytes;
}

}  // namespace warploom::cli
