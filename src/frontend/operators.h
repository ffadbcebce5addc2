#pragma once

#include "ir/expr.h"

namespace warploom::frontend {

/// As in Python, loosest first.
enum class Precedence : std::uint8_t {
  none,
  disjunction,
  conjunction,
  negation,
  comparison,
  bit_or,
  bit_xor,
  bit_and,
  shift,
  sum,
  product,
  sign,
  power,
};

inline Precedence tighter(Precedence precedence) { return static_cast<Precedence>(static_cast<int>(precedence) + 1); }

/// `none` unless the text is an infix operator.
Precedence precedence_of(std::string_view text);
Op operator_named(std::string_view text);
/// Whether it is `>` or `>=`, which the IR writes the other way round.
inline bool swaps_operands(std::string_view text) { return text == ">" || text == ">="; }

}  // namespace warploom::frontend
