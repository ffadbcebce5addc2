#pragma once

#include "gradient/terms.h"

namespace warploom::gradient {

/// Whether a gradient passes through the operation on floats. It does not through a rounding to a whole number.
bool has_slope(const Expr& expr);

/// The gradient of operand `position`, given that of the operation. Ties and kinks follow PyTorch. `known` may replace
/// a part of the forward formula by something that is cheaper to get.
Term chained(const Expr& operation, std::size_t position, Term gradient, const ExprRule& known);

}  // namespace warploom::gradient
