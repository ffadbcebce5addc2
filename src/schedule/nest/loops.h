#pragma once

#include "analysis/shapes.h"
#include "ir/simplify.h"
#include "ir/traverse.h"

namespace warploom {

// Small questions about loops and small builders, which the scheduling and lowering of nests share.

inline bool is_parallel(const For& loop) { return loop.kind == LoopKind::map || loop.kind == LoopKind::reduction; }
inline bool is_grid(Level level) { return level >= Level::grid_x && level <= Level::grid_z; }

bool any_loop(const Block& block, const std::function<bool(const For&)>& test);
bool mentions(const Block& block, const std::string& name);
/// The indices, lets and buffers that the block defines, at any depth.
std::set<std::string> defined_in(const Block& block);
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
/// Unrolled loops that run `body` for each element of a small buffer.
Block for_each_element(const Buffer& buffer, Names& names, const std::function<Block(const Expr& element)>& body);

Stmt let(const Expr& name, const Expr& value);
Stmt assign(const Expr& target, const Expr& value, std::optional<Op> combine = {});
Stmt declare(std::string name, Type type, std::vector<Expr> shape = {}, Space space = Space::registers);
Stmt effect(std::string primitive, std::vector<Expr> args = {}, std::vector<std::int64_t> constants = {});
Expr address_of(const Expr& element);
/// `if condition { body }`, or just the body or nothing where the condition is a constant.
Block guarded(const Expr& condition, Block body);
/// `for index in begin..end step { body }`, with the bounds cast to the index's type.
For loop_over(const Expr& index, const Expr& begin, const Expr& end, const Expr& step, Block body);
Stmt unrolled(const Expr& index, std::int64_t count, Block body);
/// One iteration for each of the first `count` ids of a level.
Stmt across(Level level, const Expr& index, const Expr& count, Block body, LoopKind kind = LoopKind::map);

Block renamed(const Block& block, const std::string& from, const std::string& to);
/// Renames what the block itself defines, so that its statements can join another block.
Block with_fresh_names(Block block, Names& names);
/// Applies `rule` to each load of or address in `buffer`, targets included.
Block map_accesses(const Block& block, const std::string& buffer, const std::function<Expr(const Expr&)>& rule);

}  // namespace warploom
