#pragma once

#include "analysis/access.h"

namespace warploom {

/// Makes every access safe. One that is not proven in bounds becomes a `Check` on the sizes, at the top of the kernel,
/// or where that cannot be exact a guard that reports a fault.
///
///   before: for i in 0..N { y[i] = x[i + 1] + t[ids[i]] }
///   after:  check N == 0 or N + 1 <= M "..."
///           for i in 0..N { y[i] = x[i + 1] + (t[ids[i]] if inside else report_fault(&faults[0], 1)) }
Kernel guard_accesses(Kernel kernel);

/// That each subscript lies within the buffer's shape: two conditions for each.
std::vector<Expr> bounds_of(const std::vector<Expr>& subscripts, const Buffer& buffer);

/// Whether the premises alone keep every access of the statement inside its buffer.
bool proven_in_bounds(const Stmt& stmt, const Premises& premises, const std::map<std::string, Buffer>& buffers);

}  // namespace warploom
