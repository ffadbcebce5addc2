#pragma once

#include "schedule/plan/flow.h"

namespace warploom {

/// Adds a reduction to the flow. If its terms read the maximum or minimum over the same dimensions, it takes a form
/// that needs only the running one, so that both share one pass. Returns its value in terms of finished totals.
///
///   before: sum(bf16(exp(s[j] - top) / total) * v[j] for j)
///   after:  sum(bf16(weight[j]) * v[j] for j) / total, rescaled whenever top moves
Expr add_reduction(Flow& flow, Op op, const Expr& term, Bits over);

/// Leaves one multiplication for each weight, where the formula has a scale and `exp` another.
///
///   before: top = max(s * c);  weight = exp(s * c - top)
///   after:  top = max(s);      weight = exp2((s - top) * (c * log2(e)))
void join_scales(Flow& flow);

/// Whether the number is sure to be positive and finite.
bool is_positive_scale(const Expr& number, const Ranges& ranges);

}  // namespace warploom
