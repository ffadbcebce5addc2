#pragma once

#include "analysis/loop_forms.h"
#include "common/builders.h"
#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {

// Small questions about loops and their rewriting, which scheduling and lowering share.

inline bool is_grid(Level level) { return level >= Level::grid_x && level <= Level::grid_z; }
/// Which of `Launch::grid` a grid level is.
inline std::size_t grid_axis(Level level) {
  return static_cast<std::size_t>(level) - static_cast<std::size_t>(Level::grid_x);
}

bool reads_memory(const Expr& expr);
/// The loop that is the block's only statement, or null.
const For* only_loop(const Block& block);

/// How often the body runs; never negative.
Expr trip_count(const For& loop, const Ranges& ranges);
/// An expression free of the indices of `enclosing` (outermost first) that is at least `expr` inside those loops.
/// Absent if there is no telling.
Expr upper_bound(const Expr& expr, const std::vector<const For*>& enclosing, const Ranges& ranges);

/// The number of elements, if they are few and fixed enough to live in registers.
std::optional<std::int64_t> register_count(const Buffer& buffer);

/// A register buffer of partial results, and what combines them.
struct Partial {
  Buffer buffer;
  Op op = Op::add;
};
/// Those of `registers`, the buffers declared around the loop, that it updates.
std::vector<Partial> partials_of(const For& loop, const std::map<std::string, Buffer>& registers);

Block renamed(const Block& block, const std::string& from, const std::string& to);
/// Renames what the block itself defines, so that its statements can join another block.
Block with_fresh_names(Block block, Names& names);
/// Applies `rule` to each load of or address in `buffer`, targets included.
Block map_accesses(const Block& block, const std::string& buffer, const std::function<Expr(const Expr&)>& rule);

}  // namespace warploom
