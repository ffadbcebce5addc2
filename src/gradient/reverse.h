#pragma once

#include "gradient/steps.h"

namespace warploom::gradient {

struct Ends {
  /// From each array whose gradient is given, to the array that holds that.
  std::map<std::string, std::string> seeds;
  /// From each parameter whose gradient is wanted, to the array that receives it.
  std::map<std::string, std::string> gradients;
  /// The results that are precise enough to be read in place of their formulas.
  NameSet results;
};

struct Reversed {
  Steps forward;  ///< The steps that were given, and those that keep what they overwrite.
  Steps backward;
  /// The arrays that keep a state for each iteration of a loop, and that loop without its body.
  std::map<std::string, Step> tapes;
  NameSet checkpoints;  ///< The tapes that keep a state only now and then.
};

/// Differentiates the steps in reverse mode. Much of the result may be dead code.
Reversed reversed(const Steps& steps, const Ends& ends, Symbols& symbols);

}  // namespace warploom::gradient
