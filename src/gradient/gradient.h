#pragma once

#include "ir/kernel.h"

namespace warploom {

// Reverse-mode differentiation, from Loops to Loops. A derived kernel only reads its parameters: the final value of
// `inout c` is one more result, `c_out`. A name that is taken already gets a suffix, as `d_x_2`.

struct GradientOptions {
  std::vector<std::string> wrt;  ///< The parameters to differentiate by. None stands for all floats.
  std::vector<std::string> of;   ///< The results and `inout` arrays that have a gradient. None stands for all floats.
  bool with_results = false;
};

/// Takes the kernel's parameters and then `d_<result>` for each of `of`. Gives the kernel's results if those are asked
/// for, and then `d_<parameter>` for each of `wrt`. Throws an `Error` for what cannot be differentiated.
Kernel gradient_of(const Kernel& kernel, const GradientOptions& options);

/// A gradient as training needs it.
struct Passes {
  /// Takes the kernel's parameters. Gives its results, and then whatever else is worth saving.
  Kernel forward;
  /// Takes the parameters, those results of `forward` that it needs, and the `d_<result>`. Gives the `d_<parameter>`.
  Kernel backward;
};
Passes passes_of(const Kernel& kernel, const std::vector<std::string>& wrt);

}  // namespace warploom
