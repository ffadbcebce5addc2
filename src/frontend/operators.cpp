#include "frontend/operators.h"

#include <algorithm>
#include <array>

namespace warploom::frontend {
namespace {

using enum Precedence;

struct Operator {
  std::string_view text;
  Op op;
  Precedence precedence;
};

constexpr auto operators = std::to_array<Operator>({
    {"or", Op::logical_or, disjunction},
    {"and", Op::logical_and, conjunction},
    {"==", Op::equal, comparison},
    {"!=", Op::not_equal, comparison},
    {"<", Op::less, comparison},
    {"<=", Op::less_equal, comparison},
    {">", Op::less, comparison},
    {">=", Op::less_equal, comparison},
    {"|", Op::bit_or, bit_or},
    {"^", Op::bit_xor, bit_xor},
    {"&", Op::bit_and, bit_and},
    {"<<", Op::shift_left, shift},
    {">>", Op::shift_right, shift},
    {"+", Op::add, sum},
    {"-", Op::sub, sum},
    {"*", Op::mul, product},
    {"/", Op::div, product},
    {"//", Op::floor_div, product},
    {"%", Op::floor_mod, product},
    {"**", Op::pow, power},
});

}  // namespace

Precedence precedence_of(std::string_view text) {
  const auto* found = std::ranges::find(operators, text, &Operator::text);
  return found == operators.end() ? none : found->precedence;
}

Op operator_named(std::string_view text) { return std::ranges::find(operators, text, &Operator::text)->op; }

}  // namespace warploom::frontend
