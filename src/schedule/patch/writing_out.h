#pragma once

#include "common/loops.h"

namespace warploom {

/// The arrays that the block declares, by name. Registers cannot be subscripted, so these need constant subscripts.
std::map<std::string, Buffer> private_arrays(const Block& block);
/// Whether the loop is marked as unrolled, or has an index that the subscripts of those arrays depend on.
bool must_be_written_out(const For& loop, const std::map<std::string, Buffer>& arrays);
/// The statements of the block with those loops written out. Absent if a subscript would still not be a constant.
std::optional<std::int64_t> written_size(const Block& block);

/// Replaces by copies of its body each loop that must be written out, and each with constant bounds that comes to at
/// most `budget` statements.
Block write_out(const Block& block, std::int64_t budget, Names& names);

/// Runs the body for several points in step: unroll-and-jam. No loop's bounds may depend on the point.
///
///   before: decl s; for j in 0..N { s += f(x[i], x[j]) }
///   after:  decl s; decl s_2; for j in 0..N { s += f(x[first], x[j]); s_2 += f(x[first + 1], x[j]) }
Block jam_points(const Block& body, const std::vector<Substitution>& points, Names& names);

}  // namespace warploom
