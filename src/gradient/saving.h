#pragma once

#include "gradient/reverse.h"

namespace warploom::gradient {

/// How many times larger the array is than the largest of `others`, at sizes that are all alike.
double size_beside(const Buffer& array, const std::vector<Buffer>& others, const Symbols& symbols);

/// Whether at no sizes the array is much larger than the largest of `others`.
bool stays_small(const Buffer& array, const std::vector<Buffer>& others, const Symbols& symbols);
/// The arrays that reach a comparison, a rounding to an integer or an exponent. Storing one in a narrow type could
/// change that by far more than it changes the array.
NameSet sensitive_arrays(const Steps& steps);

/// A gradient as two programs.
struct Split {
  Steps forward;  ///< Computes the results and all that is saved, among dead code.
  Steps backward;
  /// From each array that goes from one to the other, to the type that it goes in.
  std::map<std::string, Type> saved;
};

/// Decides what the forward pass saves. Of what the backward pass reads, that is each of `results`, each checkpoint,
/// and each reduction and tape that is at no sizes much larger than a parameter. Elementwise values and larger arrays
/// are computed again.
Split split(Reversed whole, const Ends& ends, const NameSet& results, const std::vector<Buffer>& parameters,
            const Symbols& symbols);

}  // namespace warploom::gradient
