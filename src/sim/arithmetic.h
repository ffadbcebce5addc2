#pragma once

#include "ir/expr.h"

namespace warploom::sim {

// What each operator means. Floats are not yet rounded to their type, nor integers wrapped to theirs.

double real_operation(Op op, double x);
double real_operation(Op op, double x, double y);
/// `x // y`, given `x / y`, which may have been rounded up to a whole number.
double floor_quotient(double x, double y, double quotient);
std::int64_t integer_operation(Op op, std::int64_t x);
/// `width` is the operands', in bits.
std::int64_t integer_operation(Op op, std::int64_t x, std::int64_t y, int width);

template <class Number>
bool compare(Op op, Number x, Number y) {
  if (op == Op::equal) return x == y;
  if (op == Op::not_equal) return x != y;
  return op == Op::less ? x < y : x <= y;
}

}  // namespace warploom::sim
