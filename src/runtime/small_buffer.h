#pragma once

#include <array>
#include <cstddef>
#include <vector>

namespace warploom {

/// Uninitialised room for `size` values, on the stack if there are at most `Usual`.
template <class T, std::size_t Usual>
class SmallBuffer {
 public:
  explicit SmallBuffer(std::size_t size) : heap_(size > Usual ? size : 0) {}
  T* data() { return heap_.empty() ? stack_.data() : heap_.data(); }
  T& operator[](std::size_t index) { return data()[index]; }

 private:
  std::array<T, Usual> stack_;
  std::vector<T> heap_;
};

}  // namespace warploom
