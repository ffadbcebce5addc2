#pragma once

#include "analysis/statements.h"

namespace warploom {

// Small questions about the form of loop nests, shared by analysis, scheduling and lowering.

bool has_loop(const Block& block);
/// Whether the user bound any loop in the statement to a level.
bool has_binding(const Stmt& stmt);

inline bool is_parallel(const For& loop) { return loop.kind == LoopKind::map || loop.kind == LoopKind::reduction; }
/// The loops from `stmt` inwards, for as long as each is all of the one before.
std::vector<const For*> perfect_nest(const Stmt& stmt);
bool bounds_mention(const For& loop, const std::set<std::string>& names);
bool bounds_load(const For& loop);
bool same_range(const For& a, const For& b);
/// Whether the loop runs over exactly `0..extent`.
bool spans(const For& loop, const Expr& extent);
/// How many iterations the loop makes; its step must be a constant.
Expr trip_count(const For& loop);
/// Whether the statement is sure to assign every element of `buffer`.
bool overwrites(const Stmt& stmt, const Buffer& buffer);
/// The store of a perfect nest that only sets elements to a constant; null for any other statement.
const Store* fill_of(const Stmt& stmt);
/// Whether a sum in the block multiplies by a matrix that `index` picks.
bool multiplies_by_choice(const Block& block, const std::string& index);
/// `body` inside copies of the loops, the first outermost.
Block wrap(const std::vector<const For*>& loops, Block body, const SourceSpan& span);
/// Throws the `Error` for a bound loop whose binding cannot hold.
[[noreturn]] void refuse_binding(const For& loop, const SourceSpan& span, const std::string& reason,
                                 const std::string& advice = {});

}  // namespace warploom
