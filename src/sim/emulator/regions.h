#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/tensor.h"

namespace warploom::emulator {

/// The bytes of one array in global memory. The gaps between a strided array's elements are not among them.
class Region {
 public:
  Region(std::string name, const Tensor& tensor, bool writable);

  bool holds(std::uintptr_t address, std::size_t bytes) const {
    const std::uintptr_t offset = address - begin_;
    return offset < size_ && bytes <= size_ - offset && (axes_.empty() || in_one_run(offset, bytes));
  }
  bool writable() const { return writable_; }
  const std::string& name() const { return name_; }
  /// How far an address lies from the array's span.
  std::uintptr_t distance(std::uintptr_t address) const;
  /// `element 12 of x, which is f32[3, 4]`
  std::string place(std::uintptr_t address) const;

 private:
  struct Axis {
    std::uintptr_t extent = 0;
    std::uintptr_t stride = 0;  ///< In bytes.
  };

  bool in_one_run(std::uintptr_t offset, std::size_t bytes) const;

  std::uintptr_t begin_ = 0;
  std::uintptr_t size_ = 0;
  std::uintptr_t run_ = 0;  ///< Bytes that lie together.
  std::vector<Axis> axes_;  ///< That repeat the run, outermost first.
  bool writable_;
  std::string name_;
  Tensor tensor_;
};

}  // namespace warploom::emulator
