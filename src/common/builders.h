#pragma once

#include "ir/traverse.h"

namespace warploom {

// Statements in few words, for the passes that schedule and lower.

Stmt let(const Expr& name, const Expr& value);
Stmt assign(const Expr& target, const Expr& value, std::optional<Op> combine = {});
Stmt declare(std::string name, Type type, std::vector<Expr> shape = {}, Space space = Space::registers);
Stmt effect(std::string primitive, std::vector<Expr> args = {}, std::vector<std::int64_t> constants = {});
Expr address_of(const Expr& element);
/// The bytes by which its address exceeds a multiple of `bytes`, as the device finds them.
Expr misalignment(const Expr& element, int bytes);
/// `if condition { body }`, or just the body or nothing where the condition is a constant.
Block guarded(const Expr& condition, Block body);
/// `for index in begin..end step { body }`, with the bounds cast to the index's type.
For loop_over(const Expr& index, const Expr& begin, const Expr& end, const Expr& step, Block body);
Stmt unrolled(const Expr& index, std::int64_t count, Block body);
/// One iteration for each of the first `count` ids of a level.
Stmt across(Level level, const Expr& index, const Expr& count, Block body, LoopKind kind = LoopKind::map);
/// Unrolled loops that run `body` for each element of a small buffer.
Block for_each_element(const Buffer& buffer, Names& names, const std::function<Block(const Expr& element)>& body);

}  // namespace warploom
