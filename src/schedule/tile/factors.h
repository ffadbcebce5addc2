#pragma once

#include "analysis/graph/factoring.h"
#include "target/target.h"

namespace warploom {

/// Whether `to` has every value of `from`.
bool holds_exactly(Type to, Type from);

/// How many neighbouring values of `index` give the expression one value, as `index // period` does.
/// 0 if it does not mention the index.
std::int64_t period_along(const Expr& expr, const std::string& index);
/// The expression with `index` in the place of `index // period`; absent if it uses the index in any other way.
Expr per_period(const Expr& expr, const std::string& index, std::int64_t period);

/// The terms `a * b * scale`.
struct ScaledProduct {
  Expr a;
  Expr b;
  Expr scale;  ///< Of the sum's type; absent if there is none.
};

/// The product with its factors in the narrowest type that holds them exactly and that the target multiplies. What
/// keeps them wide, but is constant over blocks of terms along `index`, becomes the scale.
///
///   f32(a[m, k]) * s[m, k // 128], f32(b[n, k])   ->   a[m, k], b[n, k], s[m, k // 128]
ScaledProduct narrowed(const Product& product, const std::string& index, const Target& target);
/// The factors as they are. Floats that the GPU has no instruction for, such as `bf16` on a T4, are widened, so that
/// they still get tiles of plain multiply-adds.
ScaledProduct unscaled(const Product& product, const Target& target);

}  // namespace warploom
