#pragma once

#include "frontend/cursor.h"
#include "ir/kernel.h"

namespace warploom::frontend {

// The inverse of `print`; the grammar is in docs/ir.md. Nothing is verified here.

/// Reads from the word `ir` to the end of the kernel.
Kernel read_printed_kernel(Cursor& cursor);
/// Reads statements up to the end of the text; see `parse_block`.
Block read_printed_block(Cursor& cursor, Stage stage);

}  // namespace warploom::frontend
