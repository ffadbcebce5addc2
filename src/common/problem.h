#pragma once

#include <functional>

#include "ir/evaluate.h"
#include "ir/kernel.h"
#include "ir/simplify.h"
#include "target/target.h"

namespace warploom {

/// How one argument of a call lies in memory.
struct ArrayPlacement {
  std::vector<std::int64_t> strides;  ///< In elements.
  int address_alignment = 16;         ///< The largest power of two up to 16 that divides its address.
};

/// The numbers of one call. Cost models read them; passes see only the facts drawn from them.
struct Problem {
  Integers sizes;                                ///< Every size, and each integer scalar that is fixed.
  std::map<std::string, ArrayPlacement> arrays;  ///< An array that is missing is dense, row-major and aligned.
};

/// `--set key=value`
using Settings = std::map<std::string, std::string>;

/// One line of `explain`. Setting `key=value` gives the same choice.
struct Decision {
  std::string key;
  std::string value;
  std::string reason;
};

/// The microseconds that one schedule is expected to take on a target, which may have other costs than its own had.
using Estimator = std::function<double(const Target&)>;

/// What a pass may rely on, wherever it is in the host program.
struct Facts {
  const Target* target = nullptr;
  std::map<std::string, Buffer> buffers;  ///< Global ones, with their strides and alignment.
  Ranges ranges;                          ///< Of sizes and strides.
  bool small_offsets = false;             ///< Every size, and every offset into a global buffer, is below 2^30.
  bool approximate = false;               ///< As `Kernel::approximate`.
  std::vector<Expr> premises;             ///< What the leading checks make sure of.
};

}  // namespace warploom
