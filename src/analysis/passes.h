#pragma once

#include "analysis/shapes.h"

namespace warploom {

// The steps of `analyse`, in the order in which it first takes them. Each keeps the program's meaning, and all but the
// first and the last rely on no two definitions sharing a name.

/// Gives each buffer a name of its own, and each index and let a suffix: `i#3`.
Kernel make_names_unique(Kernel kernel);

enum class Lets : std::uint8_t {
  indices,  ///< Only arithmetic on indices, so that integer sets see through it.
  cheap,    ///< Also those that are cheap to repeat, so that they do not tie statements together.
  free,     ///< Only those that cost nothing more in place.
};
/// Replaces lets by their values.
Kernel inline_lets(Kernel kernel, Lets which);

/// Declares `Space::global` each temporary that the host's statements share.
Kernel place_temporaries(Kernel kernel);

/// Drops the suffixes of `make_names_unique`, wherever that leaves no two names in a scope alike.
Kernel restore_names(Kernel kernel);

}  // namespace warploom
