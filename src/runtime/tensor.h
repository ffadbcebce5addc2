#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <variant>

#include "ir/type.h"

namespace warploom {

/// The language's 64 axes, and one for the parts of complex numbers.
inline constexpr std::size_t max_rank = 65;

/// A number for each axis, held without the heap so that a call allocates nothing. Only the numbers in use are
/// written or copied.
class Extents {
 public:
  Extents() {}  // NOLINT(modernize-use-equals-default): a defaulted one would let `{}` zero every number.
  Extents(const Extents& other) { *this = other; }
  Extents& operator=(const Extents& other) {
    if (this != &other) size_ = static_cast<std::size_t>(std::ranges::copy(other, values_.data()).out - begin());
    return *this;
  }
  /// Throws an `Error` past `max_rank`, as does `push_back`.
  explicit Extents(std::span<const std::int64_t> values);
  Extents(std::initializer_list<std::int64_t> values) : Extents(std::span(values.begin(), values.size())) {}

  void push_back(std::int64_t value);
  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t& operator[](std::size_t axis) { return values_[axis]; }
  std::int64_t operator[](std::size_t axis) const { return values_[axis]; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + size_; }
  bool operator==(const Extents& other) const { return std::equal(begin(), end(), other.begin(), other.end()); }

 private:
  std::size_t size_ = 0;
  std::array<std::int64_t, max_rank> values_;
};

enum class Platform : std::uint8_t { host, cuda, hip };

/// Whose memory an address is in.
struct Location {
  Platform platform = Platform::host;
  int ordinal = 0;
  bool operator==(const Location&) const = default;
};

/// A strided view of memory that someone else owns.
struct Tensor {
  void* data = nullptr;  ///< The element whose indices are all zero.
  Type type = Type::none;
  Extents shape;
  Extents strides;  ///< In elements, one for each axis; they may be zero or negative.
  Location location;
};

/// What a call passes for one parameter: an array, a number for a scalar, or nothing for a result that is yet to be
/// allocated.
using Argument = std::variant<std::monostate, Tensor, std::int64_t, double>;

/// A dense row-major array in host memory, aligned to 256 bytes. Copies share the memory.
struct Array {
  Tensor tensor;
  std::shared_ptr<void> storage;
};

/// Filled with zeros. Throws an `Error` if it does not fit in memory.
Array make_array(Type type, const Extents& shape);
/// A dense copy of a host tensor.
Array copy_of(const Tensor& tensor);
/// Between host tensors of one type and shape.
void copy_elements(const Tensor& to, const Tensor& from);

std::int64_t element_count(const Extents& shape);
/// Of a dense array. Throws an `Error` if an extent is negative or the size overflows.
std::size_t byte_count(Type type, const Extents& shape);
Extents dense_strides(const Extents& shape);
bool is_dense(const Tensor& tensor);
/// Visits the address of each element, in row-major order.
void for_each_element(const Tensor& tensor, const std::function<void(std::byte*)>& visitor);

/// The bytes from a tensor's lowest element to the end of its highest, as offsets from `data`. Empty if it has none.
struct ByteRange {
  std::int64_t begin = 0;
  std::int64_t end = 0;
};
ByteRange footprint_of(const Tensor& tensor);

/// Whether `value` is past the range of the float `type`, so that a cast would saturate or make it infinite.
bool overflows(Type type, double value);

/// `f32[2, 3]`
std::string describe(Type type, const Extents& shape);
/// `host`, `cuda:0`
std::string describe(Location location);

}  // namespace warploom
