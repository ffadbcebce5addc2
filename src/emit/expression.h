#pragma once

#include "emit/data_flow.h"
#include "emit/identifiers.h"
#include "target/target.h"

namespace warploom {

/// C++'s operators, from the loosest to the tightest.
enum class Precedence : std::uint8_t {
  select,
  logical_or,
  logical_and,
  bit_or,
  bit_xor,
  bit_and,
  equality,
  relation,
  shift,
  sum,
  product,
  prefix,
  primary,
};

struct Code {
  std::string text;
  Precedence precedence = Precedence::primary;
  bool is_data = false;  ///< Its value may be anything, so arithmetic on it must wrap.
};

std::string type_name(Type type);
/// Of an array's elements. A `bool` is held as a byte, since any byte but zero is true and C++ allows only 0 and 1.
std::string element_type_name(Type type);

/// Prints expressions in the C++ that all dialects share.
struct ExpressionPrinter {
  const Identifiers& names;
  const DataFlow& flow;
  bool approximate = false;
  Dialect dialect = Dialect::cpp;
  std::set<std::string> scalars;  ///< The 0-d buffers that are plain variables; any other buffer takes a subscript.

  /// C++ of exactly the expression's type. `to_data` says that its value becomes part of a result.
  Code code(const Expr& expr, bool to_data = false) const;
  /// For a place that converts to the expression's type by itself, so that a literal needs no suffix.
  std::string text(const Expr& expr, bool to_data = false) const;
  /// The element that a load names, as the target of an assignment.
  std::string target(const Expr& element) const;
};

}  // namespace warploom
