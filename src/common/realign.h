#pragma once

#include "ir/stmt.h"

namespace warploom {

constexpr int word_bytes = 4;

/// Moves `words` words from `shift` bytes into the `i32` registers from `window[first]` on, which are twice as many, to
/// their start: by whole words in halving steps, then by bytes. `unit` bytes divide the shift, and `place` is a free
/// variable.
Block shift_words(const std::string& window, int words, const Expr& shift, int unit, const Expr& place,
                  const Expr& first = 0);

}  // namespace warploom
