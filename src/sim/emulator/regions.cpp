#include "sim/emulator/regions.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>

namespace warploom::emulator {

Region::Region(std::string name, const Tensor& tensor, bool writable)
    : run_(bytes_of(tensor.type)), writable_(writable), name_(std::move(name)), tensor_(tensor) {
  const ByteRange footprint = footprint_of(tensor);
  begin_ = reinterpret_cast<std::uintptr_t>(tensor.data) + footprint.begin;
  size_ = footprint.end - footprint.begin;

  std::vector<Axis> axes;
  for (std::size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    if (tensor.shape[axis] < 2 || tensor.strides[axis] == 0) continue;
    axes.push_back({static_cast<std::uintptr_t>(tensor.shape[axis]), std::abs(tensor.strides[axis]) * run_});
  }
  std::ranges::sort(axes, {}, &Axis::stride);
  std::uintptr_t span = run_;
  for (const Axis& axis : axes) {
    // Where axes interleave or overlap, all that they span counts as inside.
    const bool solid = axis.stride < span || (axis.stride == span && axes_.empty());
    span += (axis.extent - 1) * axis.stride;
    if (solid) {
      axes_.clear();
      run_ = span;
    } else {
      axes_.insert(axes_.begin(), axis);
    }
  }
}

bool Region::in_one_run(std::uintptr_t offset, std::size_t bytes) const {
  for (const Axis& axis : axes_) {
    if (offset / axis.stride >= axis.extent) return false;
    offset %= axis.stride;
  }
  return offset + bytes <= run_;
}

std::uintptr_t Region::distance(std::uintptr_t address) const {
  return address < begin_ ? begin_ - address : address - std::min(address, begin_ + size_);
}

std::string Region::place(std::uintptr_t address) const {
  const auto offset = static_cast<std::int64_t>(address - reinterpret_cast<std::uintptr_t>(tensor_.data));
  return fmt::format("offset {} of {}, which is {} with strides [{}]", offset / bytes_of(tensor_.type), name_,
                     describe(tensor_.type, tensor_.shape), fmt::join(tensor_.strides, ", "));
}

}  // namespace warploom::emulator
