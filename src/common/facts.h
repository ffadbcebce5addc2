#pragma once

#include "common/problem.h"
#include "ir/traverse.h"

namespace warploom {

/// Below this, an offset and the sum of two fit an `i32`.
constexpr std::int64_t small_limit = std::int64_t{1} << 30;

/// Writes into the kernel what passes may assume about `problem`: sizes of 0 and 1 become constants, parameters get
/// strides and an alignment, and leading checks state the rest. `values` receives every size and stride variable.
/// Of the size `batch` they learn only that it is positive, and `values` gives it a typical value.
Kernel state_facts(const Kernel& analysed, const Problem& problem, Integers& values, const std::string& batch);

/// Reads back what `state_facts` wrote.
Facts facts_of(const Kernel& stated, const Target& target);
/// Only what its leading checks say.
Ranges stated_ranges(const Kernel& stated);

/// For a trial on one nest: names that clash neither with its own nor with any that the facts speak of.
Names names_around(const Block& nest, const Facts& facts);

/// A check that the sizes are of the kind that the code was made for.
Stmt assumption(const Expr& condition);

/// How many elements lie between a buffer's first and last, or more.
Expr span_of(const Buffer& buffer);
/// States that 32-bit offsets reach the whole buffer.
Stmt check_small(const Buffer& buffer);
bool is_checked_small(const Buffer& buffer, const Kernel& kernel);

/// Whether the node is a load of, or an address in, a global buffer.
bool is_global_access(const Expr& node, const Facts& facts);
/// The offset in elements of an access to a global buffer.
Expr offset_of(const Expr& access, const Facts& facts);
/// How many elements an access moves when `index` grows by one; absent unless that is the same everywhere.
Expr stride_along(const Expr& access, const std::string& index, const Facts& facts);

/// Bytes that divide a global buffer's address and all its strides but a unit one.
int alignment_of(const Buffer& buffer, const Ranges& ranges);

/// A likely value, for cost models only: indices that `values` lacks are taken to be halfway through their loops.
std::int64_t estimate(const Expr& expr, const Integers& values);

}  // namespace warploom
