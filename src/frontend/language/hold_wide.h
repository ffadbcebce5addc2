#pragma once

#include "ir/kernel.h"

namespace warploom::frontend {

/// Removes `+=` and its kin on narrow arrays. Through the outermost loop in which an array appears only as the target
/// of one such operator, a wide temporary stands in for it; any other update rounds at once. The temporary is kept as
/// small as the subscripts allow.
///
///   before: for i in 0..M { for k in 0..K { y[i] += x[i, k] } }
///   after:  for i in 0..M {
///             decl y_wide: f32; y_wide = f32(y[i])
///             for k in 0..K { y_wide += x[i, k] }
///             y[i] = bf16(y_wide)
///           }
Kernel hold_wide(Kernel kernel);

}  // namespace warploom::frontend
