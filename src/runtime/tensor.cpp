#include "runtime/tensor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <cstdlib>
#include <cstring>

#include "ir/error.h"
#include "ir/number.h"

namespace warploom {
namespace {

constexpr std::size_t array_alignment = 256;

void walk(const Tensor& tensor, std::size_t axis, std::byte* origin, const std::function<void(std::byte*)>& visitor) {
  if (axis == tensor.shape.size()) {
    visitor(origin);
    return;
  }
  const std::int64_t step = tensor.strides[axis] * bytes_of(tensor.type);
  for (std::int64_t i = 0; i < tensor.shape[axis]; ++i) walk(tensor, axis + 1, origin + i * step, visitor);
}

void copy_axis(const Tensor& to, const Tensor& from, std::size_t axis, std::byte* target, const std::byte* source) {
  const std::int64_t bytes = bytes_of(to.type);
  if (axis == to.shape.size()) {
    std::memcpy(target, source, bytes);
  } else if (axis + 1 == to.shape.size() && to.strides[axis] == 1 && from.strides[axis] == 1) {
    std::memcpy(target, source, bytes * to.shape[axis]);
  } else {
    for (std::int64_t i = 0; i < to.shape[axis]; ++i) {
      copy_axis(to, from, axis + 1, target + i * to.strides[axis] * bytes, source + i * from.strides[axis] * bytes);
    }
  }
}

bool is_empty(const Extents& shape) { return std::find(shape.begin(), shape.end(), 0) != shape.end(); }

}  // namespace

Extents::Extents(std::span<const std::int64_t> values) {
  for (const std::int64_t value : values) push_back(value);
}

void Extents::push_back(std::int64_t value) {
  if (size_ == max_rank) throw Error(fmt::format("an array may have at most {} axes", max_rank));
  values_[size_++] = value;
}

Array make_array(Type type, const Extents& shape) {
  const std::size_t bytes = byte_count(type, shape);
  // calloc leaves fresh pages untouched, which an aligned allocation and a memset would not.
  std::size_t space = bytes + array_alignment;
  void* data = std::calloc(space, 1);
  if (data == nullptr) throw Error(fmt::format("out of memory: {} takes {} bytes", describe(type, shape), bytes));
  std::shared_ptr<void> storage(data, [](void* memory) { std::free(memory); });
  std::align(array_alignment, bytes, data, space);
  return {{.data = data, .type = type, .shape = shape, .strides = dense_strides(shape)}, std::move(storage)};
}

Array copy_of(const Tensor& tensor) {
  Array copy = make_array(tensor.type, tensor.shape);
  copy_elements(copy.tensor, tensor);
  return copy;
}

void copy_elements(const Tensor& to, const Tensor& from) {
  if (is_empty(to.shape)) return;
  copy_axis(to, from, 0, static_cast<std::byte*>(to.data), static_cast<const std::byte*>(from.data));
}

std::int64_t element_count(const Extents& shape) {
  if (is_empty(shape)) return 0;
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  return count;
}

std::size_t byte_count(Type type, const Extents& shape) {
  std::int64_t bytes = bytes_of(type);
  for (const std::int64_t extent : shape) {
    if (extent < 0) throw Error(fmt::format("{} has a negative extent", describe(type, shape)));
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(extent, 1), &bytes)) {
      throw Error(fmt::format("{} is too large to address", describe(type, shape)));
    }
  }
  return is_empty(shape) ? 0 : bytes;
}

Extents dense_strides(const Extents& shape) {
  Extents strides = shape;
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

bool is_dense(const Tensor& tensor) {
  if (is_empty(tensor.shape)) return true;
  const Extents dense = dense_strides(tensor.shape);
  for (std::size_t axis = 0; axis < dense.size(); ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != dense[axis]) return false;
  }
  return true;
}

void for_each_element(const Tensor& tensor, const std::function<void(std::byte*)>& visitor) {
  if (!is_empty(tensor.shape)) walk(tensor, 0, static_cast<std::byte*>(tensor.data), visitor);
}

ByteRange footprint_of(const Tensor& tensor) {
  if (is_empty(tensor.shape)) return {};
  const std::int64_t bytes = bytes_of(tensor.type);
  ByteRange footprint = {0, bytes};
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const std::int64_t reach = (tensor.shape[axis] - 1) * tensor.strides[axis] * bytes;
    (reach < 0 ? footprint.begin : footprint.end) += reach;
  }
  return footprint;
}

bool overflows(Type type, double value) {
  if (!(std::abs(value) > 256)) return false;  // Every type reaches this far.
  const double rounded = round_to(type, value);
  if (std::isinf(rounded)) return std::isfinite(value);
  // Half the value rounds to the same digits, unless one of the two saturates.
  return rounded != 2 * round_to(type, value / 2);
}

std::string describe(Type type, const Extents& shape) {
  return fmt::format("{}[{}]", name_of(type), fmt::join(shape.begin(), shape.end(), ", "));
}

std::string describe(Location location) {
  if (location.platform == Platform::host) return "host";
  return fmt::format("{}:{}", location.platform == Platform::cuda ? "cuda" : "hip", location.ordinal);
}

}  // namespace warploom
