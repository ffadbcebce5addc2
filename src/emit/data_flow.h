#pragma once

#include <set>
#include <string>

#include "ir/kernel.h"

namespace warploom {

/// Tells a launch's data from its indices. Integer data must wrap on overflow. Indices do not overflow, so they get
/// C++'s own operators, which read better and leave the compiler free to fold them into addresses.
///
/// The sets hold the names of variables and buffers.
struct DataFlow {
  std::set<std::string> from_data;  ///< May hold what an argument held.
  std::set<std::string> to_data;    ///< May become part of a result.
};

DataFlow data_flow_of(const Launch& launch);

/// Whether this node, whatever its operands, may give any value of its type.
bool is_data_source(const Expr& expr, const DataFlow& flow);
/// Whether the operand at `position` becomes part of a result, given whether `expr` does.
bool operand_is_data(const Expr& expr, std::size_t position, bool expr_is_data);

}  // namespace warploom
