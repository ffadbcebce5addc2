#pragma once

#include <cstddef>

#include "ir/error.h"

/// Bounds on what the front end accepts, far above real use. They keep every later pass's recursion and time in hand.
namespace warploom::limits {

constexpr std::size_t text_bytes = 8 << 20;
constexpr std::size_t tokens = 1'000'000;
constexpr std::size_t name_bytes = 255;
constexpr std::size_t rank = 64;
constexpr int expression_depth = 400;
constexpr int block_depth = 100;
/// Printed IR spells out what the language implies, so it is allowed more.
constexpr int printed_expression_depth = 2000;
constexpr int printed_block_depth = 400;
/// Loops, indices on the left and indices of reductions that enclose one another.
constexpr std::size_t nested_indices = 128;
/// Expression nodes in one file, once `pad`, `argmax` and their kin have repeated their operands.
constexpr std::size_t nodes = 500'000;
constexpr std::size_t einsum_operands = 64;

}  // namespace warploom::limits

namespace warploom::frontend {

[[noreturn]] void refuse_depth(const SourceSpan& span, int limit);
[[noreturn]] void refuse_size(const SourceSpan& span);

}  // namespace warploom::frontend
