#pragma once

#include "ir/expr.h"

namespace warploom {

/// An integer expression as `constant + sum of coefficient * factor`, where no factor is a sum or a constant.
struct Linear {
  struct Term {
    Expr factor;
    std::int64_t coefficient = 1;
  };
  std::vector<Term> terms;  ///< In order of first appearance; no factor twice, no coefficient zero.
  std::int64_t constant = 0;
};

Linear linear_form(const Expr& expr);
Expr to_expr(const Linear& form, Type type);
/// The coefficient of the variable `name` as a term of its own, or 0.
std::int64_t coefficient_of(const Linear& form, const std::string& name);

}  // namespace warploom
