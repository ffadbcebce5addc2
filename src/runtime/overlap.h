#pragma once

#include "ir/error.h"
#include "runtime/tensor.h"

namespace warploom {

/// Thrown, before anything runs, when a written array overlaps itself or another argument.
class OverlapError : public Error {
 public:
  using Error::Error;
};

// Both are exact, so interleaved views such as `x[::2]` and `x[1::2]` are apart. Where strides are so tangled that the
// search runs long, the answer is yes.

/// Whether two tensors in one address space share a byte.
bool may_overlap(const Tensor& a, const Tensor& b);
/// Whether two elements of a tensor share an address.
bool may_overlap_itself(const Tensor& tensor);

}  // namespace warploom
