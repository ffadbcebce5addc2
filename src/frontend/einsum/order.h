#pragma once

#include <array>
#include <bitset>
#include <utility>
#include <vector>

namespace warploom::frontend {

/// A set of labels; see `Label`.
using Labels = std::bitset<192>;
using LabelExtents = std::array<double, Labels().size()>;

/// Pairs to contract, in turn, until one operand is left. Each result is numbered after the operands and the results
/// before it. The order has the fewest multiplications for up to ten operands, and is chosen greedily for more.
std::vector<std::pair<std::size_t, std::size_t>> contraction_order(const std::vector<Labels>& operands,
                                                                   const Labels& output, const LabelExtents& extents);

}  // namespace warploom::frontend
