#pragma once

#include <vector>

#include "ir/number.h"
#include "runtime/tensor.h"

namespace warploom {

inline std::vector<double> values_of(const Tensor& tensor) {
  std::vector<double> values;
  for_each_element(tensor, [&](const std::byte* element) { values.push_back(read_real(tensor.type, element)); });
  return values;
}

inline std::vector<double> values_of(const Array& array) { return values_of(array.tensor); }

}  // namespace warploom
